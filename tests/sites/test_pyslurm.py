"""The back end against the lab's Slurm, through a stand-in for the library.

For the real library, set OVERLAY_PYSLURM_PYTHON to a Python that has one built for the lab's Slurm.
"""

import os
import re
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar

import pytest

from overlay.config.reader import ConfigError
from overlay.lab.lab import Lab
from overlay.model.drone import Outcome
from overlay.model.lifecycle import Phase
from overlay.sites import pyslurm
from overlay.sites.backend import DroneSpec, Refused, SiteError
from tests.sites.contract import Contract, Trial
from tests.sites.contract_lab import SlurmRig

REAL_PYTHON = os.environ.get("OVERLAY_PYSLURM_PYTHON")
# Runs the call as the back end would, after a few lines that make the library misbehave.
WRAPPER = """\
#!{python} -P
import runpy, sys, types
sys.path[:0] = {path!r}
import pyslurm
def fail(number, text):
    raise pyslurm.RPCError(number, text)
def load(real=pyslurm.Jobs.load):
    with open({calls!r}, "a") as calls:
        calls.write("x")
    return real()
pyslurm.Jobs = types.SimpleNamespace(load=load)
Description = pyslurm.JobSubmitDescription
def on_submit(action):
    pyslurm.JobSubmitDescription = lambda **keys: types.SimpleNamespace(submit=lambda: action(Description(**keys)))
{fault}
runpy.run_path(sys.argv[-1], run_name="__main__")
"""


class LibraryRig(SlurmRig):
    cannot: ClassVar = {"paging": "the controller sends all jobs at once"}

    def __init__(self, lab, folder):
        super().__init__(lab)
        self.python, self._calls, self._folder = folder / "python", folder / "calls", folder
        (folder / "pyslurm.py").symlink_to(Path(__file__).with_name("pyslurm_stand_in.py"))
        del self.overlay.site["ssh"]
        self.overlay.site |= {"backend": "pyslurm", "work_dir": f"{lab.work_dir}/a 'b'"}
        self._write("")

    def _write(self, fault):
        python, path = (REAL_PYTHON, []) if REAL_PYTHON else (sys.executable, [str(self._folder)])
        self.python.write_text(WRAPPER.format(python=python, path=path, calls=str(self._calls), fault=fault))
        self.python.chmod(0o755)

    @contextmanager
    def fault(self, code):
        self._write(code)
        try:
            yield
        finally:
            self._write("")

    def status_calls(self):
        return len(self._calls.read_text())

    def lost_reply(self):
        return self.fault("on_submit(lambda job: (job.submit(), fail(5004, 'Socket timed out on send/recv')))")

    def outage(self):
        down = "lambda *_, **__: fail(1800, 'Unable to contact slurm controller')"
        return self.fault(f"pyslurm.Jobs.load = pyslurm.Job = pyslurm.JobSubmitDescription = {down}")

    def full(self):
        return self.fault("on_submit(lambda job: fail(2050, 'Job violates accounting/QOS policy'))")

    def unknown_state(self, remote_id):
        keys = "'id name user_id state_reason run_time cpus'.split()"
        odd = f"types.SimpleNamespace(state='PONDERING', **{{key: getattr(jobs[{remote_id}], key) for key in {keys}}})"
        loaded = "jobs = {job.id: job for job in load().values()}"
        return self.fault(f"{loaded}\npyslurm.Jobs.load = lambda: jobs | {{{remote_id}: {odd}}}")


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Lab() as lab, pytest.MonkeyPatch.context() as patch:
        rig = LibraryRig(lab, folder := tmp_path_factory.mktemp("pyslurm"))
        patch.syspath_prepend(folder)
        patch.setattr(pyslurm, "sys", SimpleNamespace(executable=str(rig.python)))
        for name, value in lab.env.items():
            patch.setenv(name, value)
        yield rig


@pytest.fixture
async def trial(rig):
    await (trial := Trial(rig)).open()
    yield trial
    await trial.close()


class TestPySlurm(Contract):
    pass


async def test_the_shape_and_the_options_reach_slurm(rig, trial):
    options = {"partition": "closed", "mem": "2g", "nice": 7, "exclusive": True, "nodelist": "node1"}
    trial.backend, design = rig.opened(options)
    trial.design = design.lasting(1800, 1500)
    name = await trial.launch()
    expected = {"TimeLimit": "00:30:00", "TimeMin": "00:25:00", "MinMemoryNode": "2G", "CPUs/Task": "4", "Nice": "7"}
    expected |= {"Requeue": "0", "OverSubscribe": "NO", "ReqNodeList": "node1", "Partition": "closed"}
    assert expected.items() <= set(re.findall(r"(\S+?)=(\S*)", rig.lab.run("scontrol", "show", "job", trial.ids[name])))


async def test_what_slurm_would_not_take_is_refused_and_a_failure_leaves_its_log(rig, trial):
    with pytest.raises(Refused, match="partition batch allows 1d at most"):
        await trial.backend.rehearse(trial.design.lasting(2 * 86400, None))
    script = f"# {'as long as a real one ' * 1000}\necho oh; exit 3"
    await trial.backend.launch(DroneSpec(name=(name := trial.name()), design=trial.design, script=script))
    assert (await trial.until(name, Phase.ENDED)).outcome is Outcome.FAILED
    assert await trial.backend.collect_logs([name]) == {name: "oh\n"}
    trial.backend, trial.design = rig.opened({"partition": "none"})
    with pytest.raises(Refused, match="Invalid partition"):
        await trial.launch()


async def test_a_library_that_hangs_or_ends_its_process_is_only_an_error(rig, trial):
    with rig.fault("sys.exit('fatal: no slurm.conf')"), pytest.raises(SiteError, match=r"fatal: no slurm\.conf"):
        await trial.survey()
    trial.backend, _ = rig.opened(timeout="2s")
    with rig.fault("import time; time.sleep(300)"), pytest.raises(SiteError, match="no answer in 2s"):
        await trial.survey()


def test_without_the_library_the_check_says_what_to_install(rig, monkeypatch):
    monkeypatch.setattr(pyslurm, "find_spec", lambda _: None)
    with pytest.raises(ConfigError, match=r"pip install 'overlay\[slurm\]'"):
        rig.open()
