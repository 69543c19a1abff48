"""The parent of every lab process, and the owner of the run folder.

It has its own session, out of reach of Ctrl-C, and cleans up when its input ends. The kernel ends that input however
the lab's user dies. As a subreaper it inherits the processes that detach, such as slurmstepd, so its descendants
are exactly what the lab started.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from overlay.lab.errors import LabError

PR_SET_CHILD_SUBREAPER = 36


class Supervisor:
    """The lab's end of the pipe."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
            umask=0o022,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        )

    def folder(self) -> Path:
        return Path(self._ask({}))

    def spawn(self, log: Path, **popen: Any) -> int:
        """Start a process with these arguments of `Popen`, and return its pid."""
        return int(self._ask({"log": log, **popen}))

    def close(self) -> None:
        """Return when everything is gone, however often Ctrl-C is pressed meanwhile."""
        assert self._process.stdin and self._process.stdout
        interruption, ended = None, False
        # Not `communicate`, which after an interruption may neither send its input nor close the pipe.
        while not ended:
            try:
                # A word, not just the end of input: a fork of this process may hold the pipe open.
                with suppress(BrokenPipeError):
                    os.write(self._process.stdin.fileno(), b"null\n")
                self._process.stdout.read()
                ended = True
            except (KeyboardInterrupt, SystemExit) as error:
                interruption = error
        self._process.communicate()
        if interruption:
            raise interruption

    def _ask(self, request: dict[str, Any]) -> str:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(json.dumps(request, default=str).encode() + b"\n")
        if not (reply := self._process.stdout.readline()):
            raise LabError("the lab's supervisor ended early")
        return reply.decode().strip()


def kill(processes: Iterable[psutil.Process]) -> None:
    """SIGKILL, because it also ends a frozen process."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _reap(*_: object) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _serve(folder: str) -> None:
    for line in sys.stdin:
        if (request := json.loads(line)) is None:
            return
        reply: object = folder
        if request:
            with Path(request.pop("log")).open("a") as log:
                reply = subprocess.Popen(
                    **request, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
                ).pid
        os.write(sys.stdout.fileno(), f"{reply}\n".encode())


def _main() -> None:
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        sys.exit("this kernel has no subreapers")
    signal.signal(signal.SIGCHLD, _reap)
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:
        # Not SIG_IGN, which the daemons would inherit.
        signal.signal(number, lambda *_: None)
    # Not TMPDIR: that may be private, or too long for a socket's path.
    with tempfile.TemporaryDirectory(prefix="lab-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        try:
            Path(folder).chmod(0o755)
            with suppress(BrokenPipeError):
                _serve(folder)
        finally:
            while descendants := psutil.Process().children(recursive=True):
                kill(descendants)
                time.sleep(0.01)


if __name__ == "__main__":
    _main()
