"""The back end `tardis`, with TARDIS's real adapters."""

import asyncio
import base64
import gzip
import json
import uuid
from contextlib import asynccontextmanager, nullcontext
from typing import ClassVar

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer
from tardis.configuration.configuration import Configuration
from tardis.interfaces.siteadapter import ResourceStatus, SiteAdapter
from tardis.utilities.attributedict import AttributeDict

from overlay.config.reader import ConfigError
from overlay.lab.lab import Lab
from overlay.lab.waiting import wait_for
from overlay.model.drone import Outcome
from overlay.model.lifecycle import Phase
from overlay.setup import load_setup
from overlay.sites.backend import Refused, Unsure
from tests.sites.contract import SCRIPT, SECRET, Contract, Rig, Trial, opened
from tests.sites.host_pool import second_pool
from tests.sites.test_contract import CommandsRig

SMALL = {"cores": 1, "memory": "1GiB", "walltime": "1h"}
SLURM = """
Sites:
  - {name: hpc, adapter: Slurm, quota: 8}
hpc:
  executor: !TardisSSHExecutor {host: unused.invalid}
  MachineTypes: [node, waiting]
  MachineTypeConfiguration:
    node: {Partition: batch, Walltime: 5, StartupCommand: pilot.sh}
    waiting: {Partition: closed, Walltime: 5, StartupCommand: pilot.sh}
"""


def a_site(folder, adapter, block, shape=SMALL, tardis=None, **site):
    """Opened, with a TARDIS file of one machine type."""
    block = {"MachineTypeConfiguration": {"node": {}}} | block
    (folder / "tardis.yml").write_text(yaml.safe_dump({"Sites": [{"name": "hpc", "adapter": adapter}], "hpc": block}))
    site = {"backend": "tardis", "tardis": {"file": "tardis.yml"} | (tardis or {}), "shapes": {"node": shape}} | site
    config = {"name": "lab", "state": "sqlite:///state.db", "pool": {"collector": "127.0.0.1:1"}}
    return opened(config | {"sites": {"hpc": site}}, folder / "overlay.yaml")


class AdapterContract(Contract):
    async def test_a_drone_whose_reply_was_lost_is_found_by_name_and_has_no_twin(self, trial):
        """Only the second half holds: an adapter finds nothing by name."""
        name = trial.name()
        async with trial.during("lost_reply"):
            with pytest.raises(Unsure) as caught:
                await trial.launch(name)
        assert SECRET not in str(caught.value)
        assert name not in await trial.survey()
        assert trial.rig.remove_by_name(name) == 1


class SlurmAdapterRig(CommandsRig):
    cannot: ClassVar = {"paging": "squeue has no pages", "unknown_state": "the adapter calls it an error"}
    crowd = 3

    def open(self, *, pending=False, text=None):
        (file := self.lab.dir / "tardis.yml").write_text(SLURM)
        options = {"machine-type": "waiting" if pending else "node"} | ({"comment": text} if text else {})
        self.overlay.shape.update(SMALL, options={})
        return self.opened(options, backend="tardis", tardis={"file": str(file)})

    def lost_reply(self):
        """The connection breaks, after which TARDIS's own executor would submit again."""
        session = 'p=$PPID; until ps -o comm= -p "$p" | grep -q sshd; do p=$(($(ps -o ppid= -p "$p"))); done'
        return self.shim("sbatch", f'real "$@" >/dev/null; {session}; kill -9 "$p"')

    def remove_by_name(self, name):
        count = self.overlay.slurm_jobs().count(name)
        self.lab.run("scancel", f"--name={name}")
        return count

    def vanish(self, remote_id):
        super().vanish(remote_id)
        self.overlay.shim("squeue", f'echo >>{self._calls}; real "$@" | sed "/^{remote_id}|/d"')


class GoneIsEnded:
    async def test_a_drone_that_vanishes_is_no_error_and_hides_no_other(self, trial):
        """An adapter reports what is gone as deleted."""
        lost, other = await trial.running(), await trial.running()
        trial.rig.vanish(trial.ids[lost])
        await trial.until(lost, Phase.ENDED)
        await trial.cancel(lost, only_pending=False)
        assert (await trial.survey())[other].phase is Phase.RUNNING


class TestSlurmAdapter(GoneIsEnded, AdapterContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def rig():
        with Lab() as lab:
            yield SlurmAdapterRig(lab)


class CloudStackRig(Rig):
    """A small server with the three calls that the adapter makes."""

    cannot: ClassVar = dict.fromkeys(("paging", "status_calls"), "the adapter asks about each machine alone")

    def __init__(self, folder):
        self.folder, self.machines, self.fault, self.answering = folder, {}, None, asyncio.Event()
        self.answering.set()
        self.secret, self.keys = "hunter2", []

    async def serve(self, request):
        assert not request.query_string
        form = await request.post()
        self.keys.append(form["apikey"])
        if self.fault == "outage":
            return web.Response(status=503, text="down")
        if form["command"] == "deployVirtualMachine":
            if self.fault == "full":
                return web.json_response({"r": {"errorcode": 535, "errortext": "too many"}}, status=535)
            machine = {**form, "id": str(uuid.uuid4()), "state": "Present"}
            self.machines[machine["id"]] = machine
            await self.answering.wait()
            return web.Response(status=502) if self.fault == "lost" else self.reply(machine)
        if (machine := self.machines.get(form["id"])) is None:
            return web.json_response({"r": {"errorcode": 431, "errortext": "entity does not exist"}}, status=431)
        if form["command"] == "destroyVirtualMachine":
            machine["state"] = "Destroyed"
            return self.reply(machine)
        return self.reply([machine], count=1)

    def reply(self, machine, **more):
        return web.Response(
            text=json.dumps({"r": {"virtualmachine": machine, **more}}), content_type="application/json"
        )

    def open(self, *, pending=False, text=None, **site):
        block = {"end_point": self.url, "api_key": "key", "api_secret": self.secret}
        shape = SMALL | {"options": {"displayname": text} if text else {}}
        return a_site(self.folder, "CloudStack", block, shape, **site)

    def start(self, remote_id):
        self.machines[remote_id]["state"] = "Running"

    def text_of(self, remote_id):
        return self.machines[remote_id]["displayname"]

    def vanish(self, remote_id):
        del self.machines[remote_id]

    def remove_by_name(self, name):
        return sum(name.rpartition(".")[2] in machine["name"] for machine in self.machines.values())

    @asynccontextmanager
    async def failing(self, fault):
        self.fault = fault
        yield
        self.fault = None

    def lost_reply(self):
        return self.failing("lost")

    def outage(self):
        return self.failing("outage")

    def full(self):
        return self.failing("full")

    @asynccontextmanager
    async def unknown_state(self, remote_id):
        self.machines[remote_id]["state"] = "Pondering"
        yield


class TestCloudStackAdapter(GoneIsEnded, AdapterContract):
    @pytest.fixture
    async def rig(self, tmp_path):
        rig, app = CloudStackRig(tmp_path), web.Application()
        app.router.add_post("/api", rig.serve)
        async with TestServer(app, host="127.0.0.1") as server:
            rig.url = str(server.make_url("/api"))
            yield rig

    async def test_a_machine_gets_the_drone_as_user_data_and_is_destroyed_once_it_is_off(self, trial, rig):
        machine = rig.machines[trial.ids[name := await trial.running()]]
        assert SECRET in gzip.decompress(base64.b64decode(machine["userdata"])).decode()
        assert trial.backend.machine == "vm"
        machine["state"] = "Stopped"
        assert (await trial.until(name, Phase.ENDED)).outcome is Outcome.DONE
        await trial.backend.collect_logs([name])
        assert machine["state"] == "Destroyed" and not await trial.survey()

    async def test_an_answer_that_comes_after_the_caller_has_given_up_still_names_the_drone(self, trial, rig):
        rig.answering.clear()
        launch = asyncio.create_task(trial.launch(name := trial.name()))
        while not rig.machines:
            await asyncio.sleep(0.01)
        launch.cancel()
        rig.answering.set()
        assert [(await trial.until(name, Phase.PENDING)).remote_id] == list(rig.machines)

    async def test_new_credentials_are_used_and_a_missing_one_shows_no_other(self, trial, rig):
        await trial.running()
        text = (file := rig.folder / "tardis.yml").read_text()
        file.write_text(text.replace("api_key: key", "api_key: renewed"))
        await trial.survey()
        assert rig.keys[-1] == "renewed"
        file.write_text(text.replace("api_key: key", ""))
        with pytest.raises(Refused, match="api_key is missing") as caught:
            await trial.launch()
        assert rig.secret not in str(caught.value)
        file.write_text(text)


def test_a_job_runs_in_a_drone_of_the_slurm_adapter(overlay):
    (file := overlay.lab.dir / "tardis.yml").write_text(SLURM)
    overlay.site |= {"backend": "tardis", "tardis": {"file": str(file)}}
    overlay.shape["options"] = {}
    assert "ok       shape hpc/node" in overlay.command("check", "--connect")
    overlay.start()
    cluster = overlay.submit_gated()
    overlay.wait_for_starts(1)
    (drone,) = overlay.drones()
    assert overlay.lab.run("squeue", "--noheader", "--format=%j %C %m %l").split() == [
        drone["name"],
        "4",
        "8G",
        "1:00:00",
    ]
    overlay.kill()
    overlay.start()
    overlay.open_gate()
    assert drone["name"] in overlay.finished(cluster)[0]
    overlay.says("ended, done")
    wait_for(lambda: "leaving: idle" in overlay.command("explain", drone["name"]), "the drone's log")
    assert not list(overlay.lab.work_dir.glob(".overlay/*")) and not list(overlay.lab.dir.glob("tardis/*/*"))


class OneSite(Rig):
    def __init__(self, *arguments, **keys):
        self.open = lambda: a_site(*arguments, **keys)


async def test_the_moab_adapter_gets_the_drones_name_size_and_script(tmp_path):
    """Three scripts stand in for Moab."""
    job = '<job JobID=\\"7\\" State=\\"$(cat state)\\"/>'
    for name, body in {
        "msub": 'printf "%s\\n" "$@" >arguments; echo Running >state; echo 7',
        "showq": f'[ "$1" = -c ] && echo "<Data></Data>" || echo "<Data><queue>{job}</queue></Data>"',
        "canceljob": "echo Removed >state",
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    block = {"MachineTypeConfiguration": {"node": {"NodeType": "1:ppn=1", "Walltime": "1:00"}}}
    shape = SMALL | {"walltime": "26h", "memory": "1.5GiB"}
    folders = {"command_dir": str(tmp_path), "work_dir": str(tmp_path / "a b")}
    await (trial := Trial(OneSite(tmp_path, "Moab", block, shape, **folders))).open()
    name = await trial.running()
    *arguments, script = (tmp_path / "arguments").read_text().splitlines()
    assert {name, "walltime=26:00:00,mem=2gb,nodes=1:ppn=1"} <= {*arguments}
    assert SECRET in (file := tmp_path / script).read_text() and file.stat().st_mode & 0o077 == 0
    await trial.close()
    assert (await trial.gone(name)).outcome is Outcome.CANCELLED


async def test_the_htcondor_adapter_runs_the_drone_with_the_sites_own_template(tmp_path):
    with second_pool() as pool:
        folder = pool.host.home
        (folder / "pilot.jdl").write_text("executable = old.sh\nrequest_memory = ${Memory}\n+Own = 1\nqueue 1\n")
        as_account = (
            "" if pool.host.account == pool.host.admin else "setpriv --reuid=nobody --clear-groups --regid=65534"
        )
        for name in ("condor_submit", "condor_q", "condor_rm"):
            lend = f"chown -R {pool.host.account.pw_name} {folder}"
            real = f"CONDOR_CONFIG={pool.host.env['CONDOR_CONFIG']} exec {as_account} {pool.host.bin_dir / name}"
            (tmp_path / name).write_text(f'#!/bin/sh\n{lend}\n{real} "$@"\n')
            (tmp_path / name).chmod(0o755)
        block = {"MachineTypeConfiguration": {"node": {"jdl": "pilot.jdl"}}}
        folders = {"command_dir": str(tmp_path), "work_dir": str(folder / "drones")}
        await (trial := Trial(OneSite(folder, "HTCondor", block, **folders))).open()
        name = await trial.running()
        assert pool.jobs("Cmd", "RequestMemory", "Own") == [[f"{folder}/drones/{name}.sh", "1024", "1"]]
        await trial.close()
        await trial.gone(name)


async def test_tardis_leaves_no_trace_in_how_our_file_is_read_nor_we_in_its_singleton(tmp_path):
    fake = (
        "{api_response_delay: !TardisRandomGauss {mu: 0, sigma: 0}, resource_boot_time: !RandomGauss {mu: 0, sigma: 0}"
    )
    await (trial := Trial(OneSite(tmp_path, "FakeSite", {}))).open()
    (tmp_path / "tardis.yml").write_text(
        f"Sites: [{{name: hpc, adapter: FakeSite}}]\nhpc: {fake}, MachineTypeConfiguration: {{node: null}}}}"
    )
    name = await trial.running()
    await trial.close()
    assert (await trial.gone(name)).outcome is Outcome.CANCELLED
    assert not hasattr(Configuration(), "hpc") and "!SSHExecutor" in yaml.SafeLoader.yaml_constructors
    (path := tmp_path / "overlay.yaml").write_text(path.read_text().replace("name: lab", "name: !ShellExecutor lab"))
    with pytest.raises(ConfigError, match="tags such as"):
        load_setup(path)


class OwnAdapter(SiteAdapter):
    """A user's, which starts what it finds under a key of its own."""

    started: ClassVar = []
    handle_exceptions = nullcontext

    def __init__(self, machine_type, site_name):
        self._machine_type, self._site_name = machine_type, site_name

    async def deploy_resource(self, resource_attributes):
        self.started.append((self.machine_type_configuration, self.machine_meta_data.Cores, self.configuration.retries))
        return AttributeDict(remote_resource_uuid=len(self.started))

    async def resource_status(self, resource_attributes):
        return AttributeDict(resource_status=ResourceStatus.Running)

    async def terminate_resource(self, resource_attributes):
        self.started.pop(resource_attributes.remote_resource_uuid - 1)

    stop_resource = terminate_resource


async def test_a_users_own_adapter_gets_the_drone_where_the_configuration_says(tmp_path):
    tardis = {"adapter": f"{__name__}:OwnAdapter", "script": {"key": "Boot", "form": "text"}}
    await (trial := Trial(OneSite(tmp_path, "Own", {"retries": 3}, tardis=tardis, options={"zone": "b"}))).open()
    await trial.running()
    assert OwnAdapter.started == [({"Boot": SCRIPT, "zone": "b"}, 1, 3)]
    await trial.close()
    assert not OwnAdapter.started


@pytest.mark.parametrize(
    ("adapter", "block", "site", "complaint"),
    [
        ("Slurn", {}, {}, "the adapter Slurn cannot be loaded"),
        ("os:system", {}, {}, "not an adapter's name"),
        ("Slurm", {}, {"tardis": {"adapter": "pathlib:Path"}}, "not a SiteAdapter"),
        ("Slurm", {}, {"tardis": {"site": "hcp"}}, 'Did you mean "hpc"'),
        ("Kubernetes", {}, {}, "Use the back end kubernetes"),
        ("Slurm", {"executor": {"__type__": "tardis.SSHExecutor"}}, {}, 'Add "ssh"'),
        ("Slurm", {"x": {"__type__": "os.system", "command": "true"}}, {}, "hpc.x: overlay makes no such object"),
        ("Slurm", {"MachineTypeConfiguration": {"m1.big": {}}}, {}, 'no machine type "node"'),
        ("Slurm", {"MachineTypeConfiguration": ["node"]}, {}, "a section for each machine type"),
        ("Slurm", {}, {"options": {"job-name": "x"}}, "sets this itself"),
        ("Slurm", {}, {"options": {"clusters": "other"}}, "would not find the drone"),
        (
            "Slurm",
            {"MachineTypeConfiguration": {"node": {"StatusOptions": {"short": {"p": "batch"}}}}},
            {"options": {"partition": "other"}},
            "would not find the drone",
        ),
    ],
)
def test_a_mistake_is_named(tmp_path, adapter, block, site, complaint):
    with pytest.raises(ConfigError, match=complaint):
        a_site(tmp_path, adapter, block, **site)
