"""The back end against stand-in commands behind the real sshd."""

import os
import signal
from typing import ClassVar

import pytest
from msgspec.structs import replace

from overlay.config.reader import ConfigError
from overlay.lab.lab import Lab
from overlay.lab.waiting import wait_for
from overlay.model.drone import Outcome
from overlay.model.lifecycle import Phase
from overlay.sites.backend import DroneSpec, Refused, SiteError
from overlay.sites.script import drone_script
from tests.sites.contract import SECRET, Contract, Trial, opened
from tests.sites.contract_lab import LabRig
from tests.sites.pbs_site import PbsSite


class PbsRig(LabRig):
    cannot: ClassVar = {"paging": "qstat has no pages"}

    def __init__(self, lab, dialect):
        super().__init__(lab)
        self.pbs = PbsSite(lab, dialect)
        self.overlay.config["sites"]["hpc"] = self.pbs.site(work_dir="~/odd $(name) 'here'")

    def open(self, *, pending=False, text=None):
        return self.opened({"queue": "closed" if pending else "workq"} | ({"account": text} if text else {}))

    def text_of(self, remote_id):
        return (self.pbs.job(remote_id) / "account").read_text().removesuffix("\n")

    def arguments(self, remote_id):
        return " ".join((self.pbs.job(remote_id) / "arguments").read_text().splitlines())

    def status_calls(self):
        return (self.pbs.state / "calls").read_text().count("qstat")

    def vanish(self, remote_id):
        job = self.pbs.job(remote_id)
        os.killpg(int((job / "pid").read_text()), signal.SIGKILL)
        wait_for(lambda: (job / "state").read_text() == "F\n", "the job to end")
        (job / "state").unlink()

    def lost_reply(self):
        return self.pbs.shim("qsub", 'real "$@" >/dev/null; echo "qsub: End of File" >&2; exit 1')

    def outage(self):
        return self.pbs.file("down")

    def full(self):
        return self.pbs.file("full")

    def unknown_state(self, remote_id):
        return self.pbs.file(self.pbs.job(remote_id) / "shown", "Z")


@pytest.fixture(scope="module")
def one_lab():
    with Lab() as lab:
        yield lab


@pytest.fixture(scope="module")
def rigs(one_lab):
    return {dialect: PbsRig(one_lab, dialect) for dialect in ("pbs", "torque")}


@pytest.fixture
def rig(rigs, request):
    return rigs[getattr(request, "param", "pbs")]


@pytest.fixture
async def trial(rig):
    await (trial := Trial(rig)).open()
    yield trial
    await trial.close()


in_both_dialects = pytest.mark.parametrize("rig", ["pbs", "torque"], indirect=True)


@in_both_dialects
class TestPbs(Contract):
    pass


async def run(trial, script):
    name = trial.name()
    trial.ids[name] = await trial.backend.launch(DroneSpec(name=name, design=trial.design, script=script))
    return name


@in_both_dialects
async def test_an_ended_pbs_job_is_seen_to_end_beside_one_that_is_unknown(trial):
    names = [await run(trial, f"echo last words; exit {status}") for status in (0, 3)]
    trial.ids["purged"] = "9999.pbs"
    assert [(await trial.until(name, Phase.ENDED)).outcome for name in names] == [Outcome.DONE, Outcome.FAILED]
    assert await trial.backend.collect_logs(names) == dict.fromkeys(names, "last words\n")


async def test_a_server_without_history_still_lists_its_live_jobs(rig, trial):
    ended, live = await run(trial, "exit"), await trial.running()
    with rig.pbs.file("no_history"):
        await trial.until(ended, None)
        calls = rig.status_calls()
        assert (await trial.survey())[live].phase is Phase.RUNNING
        assert rig.status_calls() == calls + 1


async def test_a_shortened_pbs_id_names_the_same_job(rig, trial):
    await trial.open(pending=True)
    name = await trial.launch()
    number = rig.pbs.job(full := trial.ids[name]).name
    assert full == f"{number}.pbs.lab.example.org"
    for short in (number, f"{number}.pb"):
        assert (await trial.backend.survey([short]))[name].remote_id == full
    await trial.backend.cancel([f"{number}.pb"], only_pending=True)
    assert (await trial.survey())[name].outcome is Outcome.CANCELLED


async def test_a_pbs_failure_in_new_words_is_no_information(rig, trial):
    await trial.running()
    for command, body in [
        ("qselect", "echo 'The flux capacitor is resting' >&2; exit 7"),
        ("qstat", "echo 'The flux capacitor is resting' >&2; exit 7"),
        ("qstat", "echo 'The flux capacitor is resting' >&2; exit 153"),
        ("qstat", "echo 'The flux capacitor is resting' >&2"),
    ]:
        with rig.pbs.shim(command, body), pytest.raises(SiteError, match="flux capacitor"):
            await trial.survey()


async def test_a_qstat_that_leaves_jobs_out_is_not_believed_and_noise_hides_none(rig, trial):
    first, second = await trial.running(), await trial.running()
    for body in ('real "$1" "$2" "$3"', 'real "$@" | head -n 2', r"""echo '{"Jobs": {"1.pbs": "\q'"""):
        with rig.pbs.shim("qstat", body), pytest.raises(SiteError, match="says nothing of job"):
            await trial.survey()
    with (
        rig.pbs.shim("qstat", r'printf "Maintenance = Friday\n\377 no newline"; real "$@"; echo oops >&2'),
        rig.pbs.shim("qselect", 'echo "Welcome, 42 * users"; echo "7[].pbs"; real "$@"'),
    ):
        assert {first, second} <= (await trial.backend.survey([])).keys()


@pytest.mark.parametrize(
    ("rig", "expected"),
    [
        ("pbs", "-l select=2:ncpus=4:mem=8192mb:ngpus=1:rome -l place=scatter -l min_walltime=00:10:01"),
        ("torque", "-l nodes=2:ppn=4:gpus=1:rome -l mem=16384mb -l walltime=30:00:00"),
    ],
    indirect=["rig"],
)
async def test_each_dialect_asks_for_the_shape_and_runs_it_on_each_node(rig, trial, expected):
    design = trial.design.lasting(30 * 3600, 601)
    shape = replace(design.shape, nodes=2, size=replace(design.shape.size, gpus=1))
    trial.design = replace(design, shape=shape, options={"chunk": "rome", "group_list": "hep", "software": "root"})
    name = await run(trial, f'# {SECRET}\nstat -c "node %a" "$0"')
    row = await trial.until(name, Phase.ENDED)
    arguments = rig.arguments(trial.ids[name])
    assert expected in arguments and arguments.endswith("-W group_list=hep -l software=root")
    assert SECRET not in arguments and (row.cores, row.outcome) == (8, Outcome.DONE)
    assert not list(rig.lab.work_dir.glob(f"*/{name}.sh"))
    assert (await trial.backend.collect_logs([name]))[name] == "node 600\n" * 2


async def test_a_rehearsal_reads_the_queues_limits_and_qsub_refuses_an_unknown_queue(trial):
    design = trial.design
    for wrong, complaint in [
        (replace(design.lasting(3 * 86400, None), options={}), "queue workq allows 2d at most"),
        (replace(design, shape=replace(design.shape, nodes=5)), "allows 16 cores at most"),
        (replace(design, options={"queue": "none"}), "Unknown queue"),
    ]:
        with pytest.raises(SiteError, match=complaint):
            await trial.backend.rehearse(wrong)
    trial.design = wrong
    with pytest.raises(Refused, match="Unknown queue"):
        await trial.launch()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"select": "2:ncpus=1"}, "overlay sets this itself"),
        ({"partition": "long"}, "calls it a queue"),
        ({"queue": "long@other"}, "PBS_SERVER"),
        ({"software": "a,walltime=99:00:00"}, "without commas"),
        ({"chunk": "model=rome+1:ncpus=64"}, "further nodes"),
    ],
)
def test_an_option_that_qsub_would_misread_is_refused(rig, options, complaint):
    with pytest.raises(ConfigError, match=complaint):
        rig.opened(options)


async def test_on_the_login_node_itself_no_ssh_is_needed(rig, monkeypatch, trial):
    name = await trial.running()
    monkeypatch.setenv("PATH", f"{rig.pbs.bin}:{os.environ['PATH']}")
    monkeypatch.delitem(site := rig.overlay.config["sites"]["hpc"], "ssh")
    monkeypatch.delitem(site, "command_dir")
    logins = rig.lab.ssh_log.read_text().count("Accepted")
    await trial.open()
    await trial.cancel(name, only_pending=False)
    assert (await trial.gone(name)).outcome is Outcome.CANCELLED
    assert rig.lab.ssh_log.read_text().count("Accepted") == logins


async def test_a_drone_of_two_nodes_runs_jobs_and_knows_the_time_that_it_was_granted(overlay):
    pbs = PbsSite(overlay.lab)
    (pbs.state / "most_walltime").write_text("00:50:00")
    shape = {"cores": 1, "nodes": 2, "memory": "2GiB", "walltime": "1h"}
    overlay.config["sites"]["hpc"] = pbs.site(shapes={"node": shape})
    backend, design = opened(overlay.config, overlay.path)
    name, design = "lab.hpc.node.0123456789", design.lasting(3600, 600)
    script = drone_script(name, design, idle_exit_s=300, default_runtime_s=60)
    await backend.launch(DroneSpec(name=name, design=design, script=script))
    await backend.close()
    cluster = overlay.submit_gated(count=2)
    overlay.wait_for_starts(2)
    left = overlay.lab.run("condor_status", "-constraint", "PartitionableSlot", "-af", "OverlayEndsAt - time()").split()
    assert len(left) == 2 and all(2000 < int(seconds) <= 3000 for seconds in left)
    overlay.open_gate()
    assert len(set(overlay.finished(cluster, 2))) == 2
