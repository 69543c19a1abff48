"""A PBS site in a lab: stand-in commands behind its real sshd, whose jobs really run."""

import os
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

COMMANDS = ("qsub", "qstat", "qselect", "qhold", "qdel", "pbsdsh", "mom")


class PbsSite:
    def __init__(self, lab, dialect="pbs"):
        self._lab, self._dialect = lab, dialect
        self.bin, self.state = (lab.work_dir / dialect / name for name in ("bin", "state"))
        lab.run("mkdir", "-p", self.bin, self.state)
        for command in COMMANDS:
            Path(shutil.copy(Path(__file__).with_name("pbs_stand_in.sh"), self.bin / command)).chmod(0o755)
        shutil.copytree(self.bin, self.bin.with_name("real"))
        lab.run("touch", self.state / "calls", self.state / dialect)

    def site(self, **keys):
        return {
            "backend": "pbs",
            "pbs": {"dialect": self._dialect},
            "ssh": dict(self._lab.ssh),
            "command_dir": str(self.bin),
            "limits": {"cores": 32},
            "shapes": {"node": {"cores": 4, "memory": "8GiB", "walltime": "1h", "price": 0.01}},
            **keys,
        }

    def job(self, remote_id):
        return self.state / remote_id.partition(".")[0]

    def go_down(self):
        """Stop answering, and end every job."""
        (self.state / "down").touch()
        for pid in self.state.glob("*/pid"):
            if not pid.with_name("exit").exists():
                os.killpg(int(pid.read_text()), signal.SIGTERM)

    @contextmanager
    def file(self, path, text=""):
        """One of the files that steer the stand-in, for a while."""
        (self.state / path).write_text(text)
        try:
            yield
        finally:
            (self.state / path).unlink()

    @contextmanager
    def shim(self, command, body):
        """Put a script in a command's place. `real` runs the stand-in."""
        path = self.bin / command
        original, real = path.read_text(), self.bin.with_name("real")
        path.write_text(f'#!/bin/sh\nreal() {{ {real}/{command} "$@"; }}\n{body}\n')
        try:
            yield
        finally:
            path.write_text(original)
