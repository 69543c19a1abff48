"""`overlay` in a process of its own, forked from one that has made the daemon's imports. That saves a second."""

import multiprocessing
import os
import subprocess
import sys
from contextlib import suppress

from overlay.cli.main import main

SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(
    [
        *("overlay.cli.main", "overlay.policy.overlay", "overlay.sites.slurm", "overlay.web.server"),
        *("sqlalchemy.dialects.sqlite", "alembic.op"),
    ]
)


class Forked:
    """As much of `Popen` as the tests use."""

    def __init__(self, words, log_file):
        words = [str(word) for word in words]
        os.umask(umask := os.umask(0o022))
        self._process = SERVER.Process(target=_run, args=(words, log_file, dict(os.environ), umask), daemon=True)
        self._process.start()
        self.pid, self.args = self._process.pid, [sys.executable, "-m", "overlay", *words]

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


def _run(words, log_file, environment, umask):
    with log_file.open("a") as log:
        os.dup2(log.fileno(), 2)
    os.environ.clear()
    os.environ.update(environment)
    os.umask(umask)
    main(words, prog_name="overlay")
