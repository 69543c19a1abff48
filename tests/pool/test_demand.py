"""What counts as demand, on a real schedd."""

import os
import signal
import time

import pytest
from classad2 import ClassAd

from overlay.daemon import queries
from overlay.daemon.fleet import Fleet
from overlay.daemon.observer import Observer
from overlay.lab.waiting import wait_for
from overlay.policy.decide import decide
from overlay.pool.client import Pool
from overlay.pool.queue import Profile
from overlay.setup import load_setup
from overlay.store.store import Store

FITTING = [
    "",
    "request_cpus = 4\nrequest_memory = 8GB\nrequest_disk = 10GB",
    "+MaxRuntime = 3000",
    "+MaxRuntime = 7200\nallowed_execute_duration = 600",
    '+MaxRuntime = "long"',
    'requirements = OpSysAndVer == "AlmaLinux9" && OpSysMajorVer >= 9 && HasMatlab && Flavour == "a \\"b\\""',
    'requirements = Machine != "bad.example.org" && Microarch >= "x86_64-v2"',
    "+Least = Half * 2\n+Half = 2\nrequirements = TARGET.Cpus >= MY.Least",
    "requirements = TARGET.Cpus > MY.ProcId",
    "request_cpus = TARGET.Cpus",
    "transfer_input_files = https://example.org/data",
    "requirements = " + " && ".join(f'(Machine != "h{n}")' for n in range(400)),
    "requirements = " + " || ".join(f"Cpus == {n}" for n in range(400)),
    "request_memory = ifThenElse(NumJobStarts > 0, 2 * RequestMemory, 512)",
    "requirements = 'x y' =?= undefined",
]
MISFITS = {
    "request_cpus = 5": "cores: it asks for 5, and the shape has 4",
    "request_memory = 9GB": "memory: it asks for 9216 MiB",
    "request_disk = 11GB": "disk: it asks for 11264 MiB",
    "request_gpus = 1": "GPUs: it asks for 1",
    "+MaxRuntime = 3600": "run time: it needs 1h",
    "allowed_execute_duration = 7200": "run time: it needs 2h",
    'requirements = Arch == "aarch64"': 'Arch == "aarch64" is not true (the shape has Arch = "X86_64")',
    'requirements = HasMatlab && (OpSysAndVer == "Debian12" || HasFoo)': '"Debian12" || HasFoo is not true',
    "+Least = Half * 2\n+Half = 3\nrequirements = TARGET.Cpus >= MY.Least": "TARGET.Cpus >= MY.Least",
    "should_transfer_files = NO": "FileSystemDomain",
    "requirements = 1 / 0": "Requirements: 1 / 0",
    "requirements = MY.ProcId > 0": "MY.ProcId > 0 is not true",
    "requirements = " + " && ".join(f"Cpus != {n}" for n in range(400)): "Cpus != 4 is not true",
    "request_memory = NoSuchAttribute": "is not a number",
    "request_cpus = 1e30": "is not a number",
    '+OverlaySites = "elsewhere"': "route:",
    "+OverlayRuntime = 9000": "run time",
}


def snapshot(overlay):
    return queries.snapshot(load_setup(overlay.save()))


async def test_jobs_are_demand_if_they_would_match_and_explain_says_why_not(overlay):
    attributes = {"HasMatlab": True, "Flavour": 'a "b"', "Microarch": "x86_64-v3"}
    overlay.shape |= {"disk": "10GiB", "os": "AlmaLinux9", "attributes": attributes}
    misfits = {overlay.submit(lines): words for lines, words in MISFITS.items()}
    overlay.submit("hold = true")
    for universe in ("local", "scheduler"):
        overlay.submit(f"universe = {universe}\nrequirements = false")
    taken = await snapshot(overlay)
    assert sum(job.count for job in taken.jobs) == len(MISFITS)
    assert decide(taken).launches == ()

    for lines in FITTING:
        overlay.submit(lines)
    taken = await snapshot(overlay)
    waits = decide(taken).waits
    assert sum(job.count for job in taken.jobs if waits.get(job.id) != "no shape takes them") == len(FITTING)

    async with Pool((setup := load_setup(overlay.path)).config.pool) as pool:
        with Store(setup.state_file, write=False) as store:
            await Observer(Fleet(store)).look(setup, pool)
        for cluster, words in misfits.items():
            (report,) = await pool.inspect(None, cluster, 0)
            assert words in report.obstacles["hpc/node"][0]
            assert "has no )" not in report.obstacles["hpc/node"][0]
            assert len(report.obstacles["hpc/node"]) == 1 or "number" in words


def test_an_odd_job_is_matched_or_reported_and_hides_no_other(overlay):
    latin = b'executable = /bin/true\nrequirements = Machine != "caf\xe9"\n+OverlaySites = "hpc,caf\xe9"\nqueue'
    (file := overlay.lab.work_dir / "latin.sub").write_bytes(latin)
    overlay.lab.run("condor_submit", file)
    deep = overlay.submit("requirements = 0 < " + " + ".join(["Cpus"] * 600))
    assert "cannot be evaluated" in overlay.command("explain", deep)
    overlay.start()
    overlay.says("1 waiting job cannot be read")
    overlay.finished(deep - 1)


@pytest.mark.parametrize(
    ("written", "resumes"),
    [("SuccessCheckpointExitCode = 85", True), ('WhenToTransferOutput = "ON_EXIT_OR_EVICT"', False)],
)
def test_only_a_job_that_checkpoints_itself_survives_a_drones_end(written, resumes):
    assert Profile(ClassAd(f"[{written}]")).resumes is resumes


async def test_a_site_kept_for_groups_sees_only_their_jobs(overlay):
    overlay.site["groups"] = ["atlas", "cms"]
    inside = ["accounting_group = ATLAS", "accounting_group = cms.prod", '+AccountingGroup = "cms.ann"']
    outside = ["", "accounting_group = atlassian", "accounting_group_user = atlas", "+AcctGroup = 3"]
    for count, group in [(1, inside), (100, outside)]:
        for lines in group:
            overlay.submit(lines, count=count)
    assert sum(job.count for job in (await snapshot(overlay)).jobs if job.shapes) == len(inside)


async def test_gpu_properties_are_matched(overlay):
    overlay.shape |= {"gpus": 2, "attributes": {"GPUs_Capability": 8.0}}
    overlay.submit("request_gpus = 1\nrequire_gpus = Capability >= 7.5", count=3)
    overlay.submit("request_gpus = 1\nrequire_gpus = Capability >= 9", count=50)
    assert len(decide(await snapshot(overlay)).launches) == 2


@pytest.fixture
async def look(overlay):
    overlay.config["pool"]["timeout"] = "30s"
    setup = load_setup(overlay.save())
    with Store(setup.state_file, write=False) as store:
        observer = Observer(Fleet(store))
        async with Pool(setup.config.pool) as pool:

            async def look_until(condition):
                deadline = time.monotonic() + 120
                while time.monotonic() < deadline:
                    await observer.look(setup, pool)
                    if condition(observer.view):
                        return observer.view
                raise AssertionError(observer.view)

            yield look_until


def counts(view):
    return sorted((job.count, job.stale) for job in view.jobs)


async def test_all_schedds_are_followed_and_a_dead_one_hides_no_other(overlay, look):
    overlay.lab.add_schedd("second")
    overlay.submit(count=2, schedd="second")
    cluster = overlay.submit(count=300)
    assert counts(await look(bool)) == [(2, False), (300, False)]
    overlay.lab.run("condor_hold", f"{cluster}.0")
    overlay.lab.run("condor_rm", f"{cluster}.1")
    overlay.lab.run("condor_qedit", f"{cluster}.2", "RequestCpus", "2")
    await look(lambda view: counts(view) == [(1, False), (2, False), (297, False)])
    overlay.lab.stop("second")
    view = await look(lambda view: view.silent_schedds)
    assert (counts(view), view.stale) == ([(1, False), (2, True), (297, False)], None)


async def test_frozen_schedds_do_not_use_up_the_timeout(overlay, look):
    frozen = {overlay.lab.add_schedd(name): overlay.lab.pid(name) for name in ("second", "third")}
    overlay.submit(count=3)
    await look(lambda view: view.jobs and not view.silent_schedds)
    for pid in frozen.values():
        os.kill(pid, signal.SIGSTOP)
    view = await look(bool)
    assert (counts(view), view.stale, view.silent_schedds.keys()) == ([(3, False)], None, frozen.keys())


async def test_a_failed_query_leaves_the_last_view_marked_stale(overlay, look):
    overlay.submit(count=3)
    await look(bool)
    overlay.lab.stop("collector")
    assert counts(await look(lambda view: view.stale)) == [(3, False)]
    overlay.lab.start("collector")
    assert counts(await look(lambda view: not view.stale)) == [(3, False)]


async def test_a_frozen_pool_is_given_up_at_the_deadline(overlay):
    overlay.config["pool"]["timeout"] = "3s"
    os.kill(overlay.lab.pid("collector"), signal.SIGSTOP)
    with pytest.raises(queries.PoolError, match="no answer in 3s"):
        await snapshot(overlay)


async def test_other_machines_count_and_their_unreadable_values_are_unknown(overlay, look):
    def advertise(name, **changes):
        ad = {"MyType": '"Machine"', "Name": f'"{name}"', "MyAddress": '"<127.0.0.1:0>"', "State": '"Unclaimed"'}
        ad |= {"Cpus": 4, "Memory": 8000, "Disk": 10**6, "PartitionableSlot": "true", "HasFileTransfer": "true"}
        ad |= {"Arch": '"X86_64"', "OpSys": '"LINUX"', "Start": "Welcome", "Welcome": 'TARGET.Project == "ours"'}
        (file := overlay.lab.work_dir / "ad").write_text("".join(f"{k} = {v}\n" for k, v in (ad | changes).items()))
        overlay.lab.run("condor_advertise", "UPDATE_STARTD_AD", file)
        wait_for(lambda: name in overlay.lab.run("condor_status", "-af", "Name"), name)

    advertise("slot1@desk")
    advertise("slot1@odd", Memory="error", Disk="undefined")
    broken = dict.fromkeys(("OverlayEndsAt", "TotalSlotMemory", "JobStarts"), "1 / 0")
    advertise("slot1@lab.hpc.node.0123456789@vm", OverlayDrone='"lab.hpc.node.0123456789"', TotalSlotCpus=4, **broken)
    view = await look(bool)
    (ours,) = view.slots.values()
    assert (ours.size.cores, ours.size.memory_mb, ours.ends_at, ours.worked) == (4, 0, None, False)
    assert sorted((slot.free.cores, slot.free.memory_mb) for slot in view.foreign) == [(4, 0), (4, 8000)]
    overlay.submit('+Project = "ours"', count=4)
    assert decide(await snapshot(overlay)).launches == ()
    overlay.submit('+Project = "theirs"')
    assert len(decide(await snapshot(overlay)).launches) == 1
