"""The back end `htcondor`, against a second real pool."""

import signal
import sys
from contextlib import contextmanager
from typing import ClassVar

import pytest

from overlay.config.reader import ConfigError
from overlay.lab.waiting import wait_for
from overlay.model.drone import Outcome
from overlay.model.lifecycle import Phase
from overlay.sites.backend import DroneSpec, Full, Refused, SiteError
from tests.sites.contract import AWKWARD, SECRET, Contract, Rig, Trial, opened
from tests.sites.host_pool import second_pool, trust_an_issuer

SMALL = {"cores": 1, "memory": "256MiB", "walltime": "1h"}


class PoolRig(Rig):
    cannot: ClassVar = {"paging": "a schedd streams all the ads of one query"}
    crowd = 3

    def __init__(self, pool, folder):
        self.pool, self.folder = pool, folder
        self.host, self.shape = {}, {}

    def open(self, *, pending=False, text=None):
        options = ({"requirements": "false"} if pending else {}) | ({"description": text} if text else {})
        site = self.pool.site(shapes={"node": SMALL | {"options": options} | self.shape})
        host = site["htcondor"] | ({"attributes": {"Project": text}} if text else {}) | self.host
        site["htcondor"] = {key: value for key, value in host.items() if value is not None}
        config = {"name": "lab", "pool": {"collector": "127.0.0.1:1"}, "sites": {"hpc": site}}
        return opened(config | {"state": "sqlite:///state.db"}, self.folder / "overlay.yaml")

    def read(self, remote_id, *attributes):
        return self.pool.run("condor_q", remote_id, "-af:t", *attributes).rstrip("\n").split("\t")

    def text_of(self, remote_id):
        as_option, as_attribute = self.read(remote_id, "JobDescription", "Project")
        assert as_option == as_attribute
        return as_option

    def status_calls(self):
        return (self.pool.log_dir / "schedd.log").read_text().count("Calling HandleReq <command_query_job_ads>")

    def vanish(self, remote_id):
        self.pool.run("condor_qedit", remote_id, "LeaveJobInQueue", "false")
        self.pool.run("condor_rm", remote_id)

    def lost_reply(self):
        return self._around_calls("real >/dev/null; kill -9 $$")

    def unknown_state(self, remote_id):
        """A real schedd has none."""
        cluster = remote_id.partition(".")[0]
        return self._around_calls(f"""real | sed 's/"ClusterId":{cluster},"JobStatus":2/&2/'""")

    @contextmanager
    def outage(self):
        self.pool.stop("collector")
        try:
            yield
        finally:
            self.pool.start("collector")
            wait_for(lambda: self.pool.run("condor_status", "-schedd", "-af", "Name"), "the schedd's ad")

    def full(self):
        return self.pool.configured("MAX_JOBS_PER_OWNER", "0")

    @contextmanager
    def _around_calls(self, body):
        shim = self.folder / "python"
        shim.write_text(f'#!/bin/sh\nwords="$*"\nreal() {{ {sys.executable} $words; }}\n{body}\n')
        shim.chmod(0o755)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "executable", str(shim))
            yield


@pytest.fixture(scope="module")
def pool():
    with second_pool(cores=16, extra_config="SCHEDD_DEBUG = D_COMMAND\nMAX_SCHEDD_LOG = 0") as pool:
        yield pool


@pytest.fixture
def rig(pool, tmp_path):
    return PoolRig(pool, tmp_path)


@pytest.fixture
async def trial(rig):
    await (trial := Trial(rig)).open()
    yield trial
    await trial.close()


class TestHostPool(Contract):
    pass


def test_a_job_runs_in_a_drone_of_the_other_pool_whose_ads_hold_no_token(overlay, pool):
    overlay.config["sites"] = {"other": pool.site()}
    assert "ok       shape other/node" in overlay.command("check", "--connect")
    overlay.start()
    cluster = overlay.submit_gated()
    overlay.wait_for_starts(1)
    (drone,) = overlay.drones()
    token = overlay.lab.drone_token.read_text().strip().rpartition(".")[2]
    seen = pool.run("condor_q", "-long") + pool.run("condor_status", "-long") + pool.run("ps", "-eww", "-o", "args")
    assert drone["name"] in seen and token not in seen
    overlay.open_gate()
    assert drone["name"] in overlay.finished(cluster)[0]
    overlay.says("ended, done: exit 0")
    wait_for(lambda: "leaving: idle" in overlay.command("explain", drone["name"]), "the drone's log")
    wait_for(lambda: [drone["name"]] not in pool.jobs(), "its job to leave the site's queue")


async def test_each_way_to_end_is_told_apart_and_leaves_nothing_in_the_queue(trial, pool):
    failed = trial.name()
    script = "#!/bin/sh\necho out\necho err >&2\nexit 3\n"
    trial.ids[failed] = await trial.backend.launch(DroneSpec(name=failed, design=trial.design, script=script))
    evicted, held = await trial.running(), await trial.running()
    trial.design = trial.design.lasting(1, None)
    overdue = await trial.launch()
    wait_for(lambda: trial.rig.read(trial.ids[evicted], "NumJobStarts") == ["1"], "the drone's process")
    pool.run("condor_vacate_job", trial.ids[evicted])
    pool.run("condor_hold", trial.ids[held])
    ends = {failed: Outcome.FAILED, evicted: Outcome.PREEMPTED, held: Outcome.CANCELLED, overdue: Outcome.WALLTIME}
    assert {name: (await trial.until(name, Phase.ENDED)).outcome for name in ends} == ends
    assert (await trial.backend.collect_logs(list(ends)))[failed] == "out\nerr\n"
    for name in ends:
        await trial.until(name, None)


async def test_a_ce_gets_its_attributes_and_a_scitoken_that_is_read_anew(tmp_path):
    """The schedd stands for a CE's. No job router is behind it."""
    with second_pool() as pool:
        sign, ca_file = trust_an_issuer(pool)
        (token := tmp_path / "scitoken").write_text(sign(lasting_s=-60))
        rig = PoolRig(pool, tmp_path)
        rig.host = {"ce": True, "token_file": None, "scitoken_file": str(token), "ca_file": str(ca_file)}
        rig.host["collector"] = pool.collector.replace("127.0.0.1", "localhost")  # a certificate is for a name
        rig.shape = {"cores": 2, "memory": "3GiB", "walltime": "90m", "options": {"batch_queue": AWKWARD}}
        await (trial := Trial(rig)).open()
        with pytest.raises(Refused, match="the token") as caught:
            await trial.launch()
        assert token.read_text() not in str(caught.value) and not pool.jobs()
        token.write_text(sign(lasting_s=3600))
        name = await trial.running()
        wanted = ["2", "3072", "90", AWKWARD, "pilot"]
        assert rig.read(trial.ids[name], "xcount", "maxMemory", "maxWallTime", "queue", "AuthTokenSubject") == wanted
        assert SECRET not in pool.run("condor_q", "-long")
        await trial.cancel(name, only_pending=False)
        await trial.gone(name)


async def test_a_schedds_rule_is_a_refusal_and_its_own_limit_a_full_site(tmp_path):
    """In a pool of its own: after this limit, HTCondor 23.9 also refuses the next submission."""
    rule = 'SUBMIT_REQUIREMENT_Wide = RequestCpus > 1\nSUBMIT_REQUIREMENT_Wide_REASON = "Too small"'
    with second_pool(extra_config=f"SUBMIT_REQUIREMENT_NAMES = Wide\n{rule}") as pool:
        await (trial := Trial(PoolRig(pool, tmp_path))).open()
        with pytest.raises(Refused, match="Too small"):
            await trial.launch()
        with pool.configured("MAX_JOBS_SUBMITTED", "0"), pytest.raises(Full):
            await trial.launch()


async def test_another_owners_job_under_one_of_our_names_is_not_listed(trial, pool):
    await trial.open(pending=True)
    await trial.launch()
    backend = trial.backend
    trial.rig.host = {"token_file": str(pool.pool.token("other", "READ"))}
    await trial.open()
    assert not await trial.survey()
    trial.backend = backend


async def test_a_schedd_that_hangs_costs_one_timeout(rig, pool):
    site = pool.site(timeout="3s")
    config = {"name": "lab", "pool": {"collector": "127.0.0.1:1"}, "sites": {"hpc": site}}
    backend, _ = opened(config, rig.folder / "overlay.yaml")
    schedd = pool.host.running["schedd"]
    schedd.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(SiteError, match="no answer in 3s"):
            await backend.survey([])
    finally:
        schedd.send_signal(signal.SIGCONT)


async def test_a_rehearsal_finds_a_token_that_may_not_submit_a_wrong_schedd_and_a_bad_option(rig, pool):
    reader = pool.pool.token(pool.host.account.pw_name, "READ")
    for rig.host, rig.shape, cause in (
        ({"token_file": str(reader)}, {}, "may not submit"),
        ({"schedd": "nowhere"}, {}, "Correct htcondor.schedd"),
        ({}, {"options": {"requirements": "(("}}, "requirements"),
    ):
        backend, design = rig.open()
        with pytest.raises(Refused, match=f"(?i){cause}"):
            await backend.rehearse(design)
    with pytest.raises(Refused, match="requirements"):
        await backend.launch(DroneSpec(name="lab.hpc.node.0123456789", design=design, script="#!/bin/sh\n"))


@pytest.mark.parametrize(
    ("site", "complaint"),
    [
        ({"options": {"Executable": "x"}}, "options.Executable: overlay sets this itself"),
        ({"options": {"accounting-group": "x"}}, "Write it with _"),
        ({"options": {"description": "x\\"}}, "a submit command is one line"),
        ({"htcondor": {"attributes": {"A": "x\nqueue 9"}}}, "a submit command is one line"),
        ({"htcondor": {"ce": True}}, '"collector" is missing'),
        ({"htcondor": {"collector": "cm", "token_file": "overlay.yaml"}}, "holds no token"),
        ({"ssh": {"host": "login"}}, "ssh: the htcondor back end has no use for this"),
    ],
)
def test_a_mistake_is_named(tmp_path, site, complaint):
    site = {"backend": "htcondor", "shapes": {"node": SMALL}} | site
    with pytest.raises(ConfigError, match=complaint):
        opened({"name": "lab", "pool": {"collector": "cm"}, "sites": {"hpc": site}}, tmp_path / "overlay.yaml")


async def test_without_a_token_this_machines_configuration_names_the_schedd(monkeypatch, trial, pool, tmp_path):
    (tokens := tmp_path / "tokens").mkdir()
    (tokens / "own").touch(mode=0o600)
    (tokens / "own").write_text(pool.token.read_text())
    monkeypatch.setenv("CONDOR_CONFIG", pool.host.env["CONDOR_CONFIG"])
    settings = dict.fromkeys(("SEC_TOKEN_DIRECTORY", "SEC_TOKEN_SYSTEM_DIRECTORY"), str(tokens))
    settings["SEC_CLIENT_AUTHENTICATION_METHODS"] = "IDTOKENS"
    trial.rig.host = {"collector": None, "token_file": None, "condor_config": settings}
    await trial.open()
    assert [await trial.running()] in pool.jobs()
