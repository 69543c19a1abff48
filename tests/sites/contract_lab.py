"""What the rigs that stand on a lab share."""

import copy
from contextlib import contextmanager

from overlay.lab.waiting import wait_for
from tests.harness import Overlay
from tests.sites.contract import Rig, opened


class LabRig(Rig):
    def __init__(self, lab):
        self.lab = lab
        self.overlay = Overlay(lab)

    def opened(self, options=None, **site):
        """With these keys of the site, and these options of its shape, changed."""
        config = copy.deepcopy(self.overlay.config)
        config["sites"]["hpc"] |= site
        config["sites"]["hpc"]["shapes"]["node"].setdefault("options", {}).update(options or {})
        return opened(config, self.overlay.path)

    @contextmanager
    def shim(self, command, body):
        path = self.lab.shim_dir / command
        before = path.read_text() if path.exists() else None
        self.overlay.shim(command, body)
        try:
            yield
        finally:
            path.write_text(before) if before else path.unlink()

    @contextmanager
    def stopped(self, daemon):
        self.lab.stop(daemon)
        try:
            yield
        finally:
            self.lab.start(daemon)


class SlurmRig(LabRig):
    """The lab's Slurm, however it is reached."""

    def open(self, *, pending=False, text=None):
        return self.opened({"partition": "closed" if pending else "batch"} | ({"comment": text} if text else {}))

    def text_of(self, remote_id):
        return self.lab.run("squeue", "--noheader", f"--jobs={remote_id}", "--format=%k").rstrip("\n")

    def vanish(self, remote_id):
        """Slurm purges an ended job only after minutes. One that has another name is as lost to us."""
        self.lab.run("scontrol", "update", f"job={remote_id}", "JobName=gone", admin=True)
        self.lab.run("scancel", remote_id, admin=True)
        wait_for(lambda: remote_id not in self.lab.run("squeue", "--noheader", "--format=%A").split(), "the job to end")
