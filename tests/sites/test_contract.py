"""The contract, for `slurm` and `local`. The other back ends run it in their own files."""

from pathlib import Path
from typing import ClassVar

import psutil
import pytest

from overlay.lab.lab import Lab
from tests.sites.contract import Contract, Rig, opened
from tests.sites.contract_lab import SlurmRig


class CommandsRig(SlurmRig):
    cannot: ClassVar = {"paging": "squeue has no pages"}

    def __init__(self, lab):
        super().__init__(lab)
        self._calls = lab.work_dir / "calls"
        self.overlay.shim("squeue", f'echo >>{self._calls}; real "$@"')

    def status_calls(self):
        return len(self._calls.read_text())

    def lost_reply(self):
        lost = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
        return self.shim("sbatch", f'real "$@" >/dev/null; echo "{lost}" >&2; exit 1')

    def outage(self):
        return self.stopped("sshd")

    def full(self):
        """Limits for each account need Slurm's database, which the lab lacks."""
        policy = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
        lines = ("AssocMaxSubmitJobLimit", f"Batch job submission failed: {policy}")
        return self.shim("sbatch", "".join(f'echo "sbatch: error: {line}" >&2; ' for line in lines) + "exit 1")

    def unknown_state(self, remote_id):
        return self.shim("squeue", f'real "$@" | sed "s/|{remote_id}|RUNNING|/|{remote_id}|PONDERING|/"')


class TestSlurm(Contract):
    @pytest.fixture(scope="class")
    @staticmethod
    def rig():
        with Lab() as lab:
            yield CommandsRig(lab)


class LocalRig(Rig):
    cannot: ClassVar = {
        "pending": "a process starts at once",
        "paging": "a folder has no pages",
        "lost_reply": "nothing lies between the daemon and the process",
        "outage": "the site is the daemon's own machine",
        "full": "only the site's `limits` bound it",
        "unknown_state": "a lock is held or it is not",
        "status_calls": "it reads a folder, and calls nothing",
    }

    def __init__(self, folder):
        self._folder = folder
        self._work_dir = folder / "drones"

    def open(self, *, pending=False, text=None):
        # The configuration refuses ${NAME} in a folder, since it would not be expanded.
        self._work_dir = self._folder / (text or "drones").replace("${", "$_{")
        shapes = {"node": {"cores": 1, "memory": "1GiB", "walltime": "1h"}}
        site = {"backend": "local", "work_dir": str(self._work_dir), "limits": {"cores": 8}, "shapes": shapes}
        config = {"name": "lab", "pool": {"collector": "127.0.0.1:1"}, "sites": {"hpc": site}}
        return opened(config, self._folder / "overlay.yaml")

    def text_of(self, remote_id):
        (log,) = self._folder.glob(f"*/{remote_id}.log")
        return log.parent.name.replace("$_{", "${")

    def vanish(self, remote_id):
        log = str(self._work_dir / f"{remote_id}.log")
        for child in psutil.Process().children():
            if child.status() != psutil.STATUS_ZOMBIE and log in (file.path for file in child.open_files()):
                child.kill()
        Path(log).unlink()


class TestLocal(Contract):
    @pytest.fixture
    def rig(self, tmp_path):
        return LocalRig(tmp_path)
