"""What feeds, Slurm and PBS reply. Each reply is handed straight to the code that reads it."""

import asyncio
import json
import math
import time

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from overlay.config.signals import sources
from overlay.setup import load_setup
from overlay.signals.cache import Record
from overlay.signals.feeds.registry import FEEDS as CLASSES
from overlay.signals.points import thinned
from overlay.signals.web import FeedError, Refused, Web, _retry_after_s
from overlay.sites.backend import SiteError
from overlay.sites.discovery import discover
from overlay.sites.registry import open_backend
from overlay.sites.shell import Reply
from tests.config.files import save
from tests.fuzz.mutations import cases, mutated, only
from tests.signals.conftest import Rig
from tests.signals.services import FEEDS, HOUR, a44, a44_series, acknowledgement, iso

URL = "https://feed.invalid"
T0 = int(time.time() // HOUR * HOUR)
NOW, NEXT = (iso(T0 + later, "%Y-%m-%dT%H:%M:%SZ") for later in (0, HOUR))
HALF_HOURS = [{"from": NOW, "to": NEXT, "intensity": {"forecast": 1, "actual": 2}}]
MOER = {
    "region": "CAISO_NORTH",
    "signal_type": "co2_moer",
    "units": "lbs_co2_per_mwh",
    "data_point_period_seconds": 300,
}
ROW = {"datetime": NOW, "carbonIntensity": 5}
# One body serves each of a feed's requests.
BODIES = {
    "electricity-maps": {"zone": "DE", **ROW, "forecast": [ROW]},
    "uk": {"data": HALF_HOURS},
    "uk-region": {"data": [{"regionid": 13, "data": HALF_HOURS}]},
    "watttime": {"token": "bearer", "data": [{"point_time": NOW, "value": 5}], "meta": MOER},
    "entsoe": a44(a44_series(T0, T0 + HOUR, 15, {1: 5, 3: -6}, sequence=1)),
    "charts-price": {"unix_seconds": [T0, T0 + 900], "price": [5, None], "unit": "EUR / MWh"},
    "charts-carbon": {"unix_seconds": [T0, T0 + 900], "co2eq": [5, None], "co2eq_forecast": [None, 6]},
    "prometheus": {"status": "success", "data": {"resultType": "vector", "result": [{"value": [T0, "5"]}]}},
}
PAST = {"prometheus": {"status": "success", "data": {"resultType": "matrix", "result": [{"values": [[T0, "5"]]}]}}}
COMPLAINTS = {"entsoe": acknowledgement("No"), "prometheus": {"status": "error", "error": "No"}}

DRONE = "lab.hpc.node.0123456789"
CONFIG = """\
name: lab
state: sqlite:///state.db
pool: {collector: cm.invalid}
sites:
  hpc: {backend: %s, shapes: {node: {cores: 4, memory: 8GiB, walltime: 1h}}}
"""
SET = {"set": True, "infinite": False}
TIMES = {"start_time": SET | {"number": T0}, "end_time": T0 + 60}
QUEUE = {"enabled": "True", "started": "True", "max_run": "[u:PBS_GENERIC=9]"}
# By words of the command or path.
REPLIES = {
    "slurm": {
        "squeue": f"drone|12|RUNNING|1-02:03:04|4|{DRONE}|None\ndrone|13|PENDING|0:00|4|other|Priority\n",
        "sacct ": f"12|{DRONE}|COMPLETED|4|n[01-02]|9000\n12.batch|batch|COMPLETED|4|n01|4000\n",
        "show reservation": f"ReservationName=a StartTime={T0} EndTime={T0 + 60} X=1 Nodes=n[01-02] Flags=MAINT\n",
        "node|": "node|n01|8\nnode|n02|8\n",
        "member|": "member|cpu*|n[01-02]\n",
        "--test-only": "sbatch: Job 14 to start at 2027-03-31T12:00:00 on nodes n01 in partition cpu",
        "limit|": "limit|2-00:00:00\n",
        "kind|": "kind|cpu*|up|2-00:00:00|10|8|64000+|gpu:a100:4(S:0)\n",
        "show partition": "PartitionName=cpu MinNodes=1 MaxCPUsPerNode=8 MaxMemPerCPU=4000 QoS=normal\n",
        "show qos": "normal|10|20|1-00:00:00|cpu=100\n",
        "show assoc": "physics|10|20|1-00:00:00|cpu=100|normal\n",
        "id -un": "pilot\n",
    },
    "pbs": {
        "qselect": f"asked: 12.pbs\nJob Id: 12.pbs\n    Job_Name = {DRONE}\n    job_state = F\n    Exit_status = 0\n"
        "    resources_used.walltime = 01:02:03\n    Resource_List.nodes = 2:ppn=4\n    comment = Job r\n\tun\n",
        "-Bf": "Server: pbs\n    default_queue = work\n",
        "-Qf work": "Queue: work\n    enabled = True\n    resources_max.walltime = 2:00:00\n"
        "    resources_max.ncpus = 8\n",
        "-Qf -F": {"Queue": {"work": QUEUE | {"resources_max": {"ncpus": 8, "mem": "8gb", "walltime": "24:00:00"}}}},
        "pbsnodes": {"nodes": {"n1": {"resources_available": {"ncpus": 8, "mem": "64gb", "ngpus": 1}}}},
    },
    "slurm-rest": {
        "openapi": {"paths": {"/slurm/v0.0.41/jobs/": {}}},
        "jobs/": {"jobs": [{"job_id": 12, "name": DRONE, "job_state": ["RUNNING"], "cpus": 4, **TIMES}], "errors": []},
        "partitions/": {"partitions": [{"name": "cpu", "nodes": {"configured": "n[1-2]"}, "maximums": {"time": 600}}]},
        "reservations/": {"reservations": [{"name": "a", "node_list": "n[1-2]", "flags": ["MAINT"], **TIMES}]},
    },
}


def text_of(reply):
    return reply if isinstance(reply, str) else json.dumps(reply)


class Service(Web):
    def __init__(self, body, status=200):
        super().__init__(URL, is_public=False)
        self.body, self.status = body, status

    async def get(self, *_):
        if self.status != 200:
            raise Refused(self.status, self.body)
        return self.body


@pytest.mark.parametrize("name", BODIES)
def test_a_feeds_reply(tmp_path, name):
    (rig := Rig(tmp_path)).configure(hpc={FEEDS[name][0]: FEEDS[name][1] | {"url": URL}})
    ((kind, signal),) = sources(rig.setup.config)
    bodies = {"latest": BODIES[name], "history": PAST.get(name, BODIES[name])}
    bodies["refused"] = COMPLAINTS.get(name, {"error": {"message": "No"}})

    def points(question, body):
        feed = CLASSES[signal.feed](kind, signal, Service(body, 500 if question == "refused" else 200))
        return asyncio.run(feed.history(T0 - HOUR, T0 + HOUR) if question == "history" else feed.latest(T0 + 1))

    assert all(points(question, text_of(bodies[question]).encode()) for question in ("latest", "history"))

    @cases(40)
    @given(st.sampled_from(list(bodies)), st.data())
    def check(question, data):
        body = bytes(data.draw(mutated(text_of(bodies[question]))))
        with only(FeedError):
            found = points(question, body)
            assert all(math.isfinite(point.value) for point in found)
            assert msgspec.json.encode(Record(points=tuple(thinned(found, T0))))

    check()


@cases(40)
@given(mutated("120") | mutated("Wed, 31 Mar 2027 07:28:00 +0100"))
def test_retry_after(header):
    with only():
        assert _retry_after_s(header.decode(errors="replace")) >= 0


class Site:
    """Stands for a shell, and for the exchange with slurmrestd."""

    def __init__(self, replies):
        self.replies, self.asked = replies, set()

    async def run(self, words, stdin=""):
        if not (key := next((key for key in self.replies if key in " ".join(words)), None)):
            return Reply(1, "", "no such queue")
        self.asked.add(key)
        return Reply(0, self.replies[key], self.replies[key] if key == "--test-only" else "")

    async def exchange(self, method, path, *_):
        return 200, (await self.run([path])).stdout


async def ask_everything(setup, site):
    place = setup.place("hpc", config := setup.config.sites["hpc"])
    backend = open_backend(place)
    if config.rest:
        backend._client._exchange = site.exchange
    else:
        backend._shell = site
        found = await discover(config.backend, site, None)
        assert all(0 < each.cores < 2**63 and each.memory_mb > 0 for each in found.partitions)
        assert all(type(each.cores) is type(each.memory_mb) is int for each in found.partitions)
    # What the state keeps must fit its columns.
    for row in (rows := await backend.survey([])).values():
        assert 0 <= row.cores < 2**63 and 0 <= (row.elapsed_s or 0) < 2**63
    await backend.rehearse(setup.designs["hpc/node"])
    if config.backend != "pbs":
        assert all(0 <= d.starts_at < d.ends_at < 2**63 for d in (await backend.downtimes()).get("node", ()))
    if config.backend == "slurm":
        assert all(map(math.isfinite, (await backend.measure_energy({DRONE: "12"})).values()))
    return rows


@pytest.mark.parametrize("backend", REPLIES)
def test_a_batch_systems_reply(tmp_path, backend):
    rest = ", rest: {url: 'https://rest.invalid', token_file: overlay.token}" * (backend == "slurm-rest")
    setup = load_setup(save(tmp_path, CONFIG % (backend + rest)), credentials=False)
    replies = {key: text_of(reply) for key, reply in REPLIES[backend].items()}
    assert DRONE in asyncio.run(ask_everything(setup, site := Site(replies)))
    assert site.asked == replies.keys()

    @cases(120)
    @given(st.sampled_from(list(replies)), st.data())
    def check(key, data):
        site = Site(replies | {key: data.draw(mutated(replies[key])).decode(errors="replace")})
        with only(SiteError):
            asyncio.run(ask_everything(setup, site))

    check()
