"""What the lab's daemons share: a folder, an account, ports and a parent."""

import os
import pwd
import random
import shlex
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from overlay.lab.errors import LabError
from overlay.lab.programs import Programs
from overlay.lab.supervisor import Supervisor, kill
from overlay.lab.waiting import wait_for


@dataclass(frozen=True)
class Daemon:
    argv: Sequence[str | Path]
    ready: Callable[[], object]
    env: Mapping[str, str] = field(default_factory=dict)
    admin: bool = False
    # A crash is the harsher test, unless it would lose state that a real site keeps.
    stop_signal: signal.Signals = signal.SIGKILL


class Host:
    def __init__(self, programs: Programs, cleanup: ExitStack) -> None:
        self.programs = programs
        self.daemons: dict[str, Daemon] = {}
        self.running: dict[str, psutil.Process] = {}
        self._cleanup = cleanup
        self._supervisor = Supervisor()
        cleanup.callback(self._supervisor.close)
        self.dir = self._supervisor.folder()
        try:
            self.admin = pwd.getpwuid(os.geteuid())
            self.account = self.admin if os.geteuid() else pwd.getpwnam("nobody")
        except KeyError as error:
            raise LabError(f"Slurm and sshd need an account with a name; add it to /etc/passwd: {error}") from error
        self.home, self.logs, self.bin_dir = self.folder("home"), self.folder("log"), self.folder("bin")
        for name, command in {command.name: command for command in programs.commands()}.items():
            (self.bin_dir / name).symlink_to(command)
        self.env = {
            "PATH": f"{self.bin_dir}:/usr/bin:/bin",
            "CONDOR_CONFIG": str(self.dir / "condor.conf"),
            "SLURM_CONF": str(self.dir / "slurm/slurm.conf"),
        }
        # With these, whatever a killed drone leaves behind is inside the run folder.
        self.login_env = {**self.env, "HOME": str(self.home), "TMPDIR": str(self.folder("tmp"))}

    def folder(self, name: str, admin: bool = False) -> Path:
        path = self.dir / name
        path.mkdir()
        return self._hand_over(path, 0o755, admin)

    def write(self, name: str, content: str | bytes, mode: int = 0o644, admin: bool = False) -> Path:
        path = self.dir / name
        path.touch(mode)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return self._hand_over(path, mode, admin)

    def port(self) -> int:
        """Reserve a port for the lab's life, so that it is still free when a stopped daemon starts again."""
        # Below the range from which the kernel picks ports by itself.
        for port in random.SystemRandom().sample(range(20000, 29000), 200):
            claim = self._cleanup.enter_context(socket.socket(socket.AF_UNIX))
            with suppress(OSError), socket.socket() as probe:
                claim.bind(f"\0overlay-lab-{port}")
                probe.bind(("127.0.0.1", port))
                return port
        raise LabError("no port between 20000 and 29000 is free on 127.0.0.1")

    def run(self, *argv: str | Path, input: str | None = None, check: bool = True, admin: bool = False) -> str:
        command = [str(word) for word in argv]
        # With `user`, Python would copy this whole process for each command, at ten times the cost.
        setpriv = "setpriv", f"--reuid={self.account.pw_uid}", f"--regid={self.account.pw_gid}", "--clear-groups", "--"
        args = [*setpriv, *command] if self._changes_account(admin) else command
        done = subprocess.run(
            args, input=input or "", capture_output=True, text=True, env=self.login_env, cwd=self.home, umask=0o022
        )
        if check and done.returncode:
            raise LabError(f"{shlex.join(command)} exited with {done.returncode}: {done.stderr or done.stdout}".strip())
        return str(done.stdout)

    def start(self, *names: str, wait: bool = True) -> None:
        """Start these daemons side by side, and wait until all of them answer."""
        for name in names:
            if name in self.running and _alive(self.running[name]):
                continue
            daemon = self.daemons[name]
            env = {**self.login_env, **daemon.env}
            pid = self._supervisor.spawn(self.log(name), args=daemon.argv, env=env, **self._as(daemon.admin))
            with suppress(psutil.NoSuchProcess):
                self.running[name] = psutil.Process(pid)
        for name in names if wait else ():
            self._await(name)

    def stop(self, name: str) -> None:
        process = self.running.pop(name)
        family = _freeze(process)
        with suppress(psutil.NoSuchProcess):
            process.send_signal(self.daemons[name].stop_signal)
            process.resume()
        kill(family[1:])
        # Now and then slurmctld hangs, after it has saved its state.
        with suppress(LabError):
            wait_for(lambda: not _alive(process), f"{name} to stop", 30)
        kill(family[:1])
        wait_for(lambda: not any(map(_alive, family)), f"{name} to stop")

    def log(self, name: str) -> Path:
        path = self.logs / f"{name}.log"
        return path if path.exists() else self.write(f"log/{name}.log", "")

    def _await(self, name: str) -> None:
        def ready() -> object:
            if name not in self.running or not _alive(self.running[name]):
                raise LabError(f"{name} ended as it started")
            return self.daemons[name].ready()

        try:
            wait_for(ready, f"{name} to answer")
        except LabError as error:
            # The log is about to be removed with the rest.
            raise LabError(f"{error}. Its log ends:\n{self.log(name).read_text(errors='replace')[-2000:]}") from None

    def _as(self, admin: bool) -> dict[str, Any]:
        who = {"user": self.account.pw_uid, "group": self.account.pw_gid, "extra_groups": []}
        return {"cwd": self.home, "umask": 0o022, **(who if self._changes_account(admin) else {})}

    def _changes_account(self, admin: bool) -> bool:
        return not admin and self.account != self.admin

    def _hand_over(self, path: Path, mode: int, admin: bool) -> Path:
        path.chmod(mode)
        if self._changes_account(admin):
            os.chown(path, self.account.pw_uid, self.account.pw_gid)
        return path


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _freeze(process: psutil.Process) -> list[psutil.Process]:
    """Stop a process and then its descendants, so that none can start a child that the returned list misses."""
    try:
        process.suspend()
        # A process that waits for its vfork child shows as disk sleep, and cannot fork either.
        wait_for(lambda: process.status() not in (psutil.STATUS_RUNNING, psutil.STATUS_SLEEPING), "a process to freeze")
        return [process, *(member for child in process.children() for member in _freeze(child))]
    except psutil.NoSuchProcess:
        return []


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
