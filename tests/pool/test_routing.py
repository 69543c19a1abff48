"""What is read from waiting jobs and written on them, on a real schedd with no drones."""

from types import SimpleNamespace

from classad2 import ClassAd, ExprTree
from hypothesis import given
from hypothesis import strategies as st

from overlay.pool import orders
from overlay.pool.selection import selecting
from overlay.pool.submissions import submission_of
from tests.harness import Helm

IDS = st.tuples(st.integers(1, 6), st.integers(0, 6))
ROUTE = {"runtime_s": 60, "runtimes_s": {"hpc/node": 30}, "sites": ("far",), "drones": ("a",), "fills": ("far/x",)}


@given(st.sets(IDS, min_size=1))
def test_a_selection_picks_its_jobs_and_no_other(ids):
    constraint = ExprTree(selecting(ids))
    every = [(cluster, proc) for cluster in range(8) for proc in range(8)]
    assert {job for job in every if constraint.eval(ClassAd({"ClusterId": job[0], "ProcId": job[1]}))} == ids


def test_a_submission_does_not_follow_the_jobs_usage():
    ad = '[Owner = "ann"; AccountingGroup = "cms.prod.ann"; MaxRuntime = "long"; AllowedExecuteDuration = 60; {}]'
    request = "RequestMemory = ifThenElse(MemoryUsage =!= undefined, 2 * MemoryUsage, 512); "
    idle, running = (submission_of(ClassAd(ad.format(request + usage))) for usage in ("", "MemoryUsage = 900"))
    assert idle == running
    assert (idle.owner, idle.group, idle.memory_mb, idle.declared_s) == ("ann", "cms.prod", 512, 60)


def as_user(overlay, user, lines="", **more):
    return overlay.submit(f"accounting_group_user = {user}\n{lines}", **more)


def test_routes_are_written_once_change_no_class_and_leave_the_owners_alone(overlay):
    lab = overlay.lab
    ann = as_user(overlay, "ann", "arguments = --key hunter$(Process) $(Process)\n+MaxRuntime = 600", count=300)
    own = as_user(overlay, "own", '+OverlaySites = "hpc"')
    hurt = as_user(overlay, "hurt", '+OverlaySites = "hpc"\n+LastRemoteWallClockTime = 100')
    earlier = as_user(overlay, "earlier", "+OverlayRuntime = 900\n+OverlayRouteExpires = 4000000000")
    as_user(overlay, "odd", '+OverlayRoute = [Runtimes = 1; By = 2]\n+OverlayLeastRuntime = "x"\n+OverlayRuntime = {}')
    for n, word in enumerate(("false", "0", '"No"', '" false"')):
        as_user(overlay, f"careful{n}", f"+OverlayGuess = {word}")
    with Helm(overlay) as helm, Helm(overlay, "other") as other:
        before = helm.look()
        assert 10 < sum(before.submissions[job.id].owner == "ann" for job in before.jobs) < 20
        assert "hunter" not in repr(before)
        assert {owner for owner, job in helm.jobs.items() if not job.routable} == {"own", "hurt"}
        assert {owner for owner, job in helm.jobs.items() if not job.may_guess} == {f"careful{n}" for n in range(4)}
        assert (helm.jobs["earlier"].runtime_s, helm.jobs["earlier"].basis) == (900, "restarted")

        helm.routes = dict.fromkeys(("ann", "own", "hurt", "earlier", "odd"), ROUTE)
        helm.steer()
        shown = ("OverlayRuntime", "OverlaySites", 'OverlayRoute.Runtimes["hpc/node"]', "OverlayRoute.Fills")
        assert lab.run("condor_q", str(ann), "-af", *shown).splitlines() == ["60 far 30 far/x"] * 300
        assert 100 < int(helm.read(ann, "OverlayRouteExpires - time()")[0]) <= 180
        assert helm.read(earlier, *shown) == ["60", "far", "30", "far/x"]
        assert helm.read(own, *shown) == ["undefined", "hpc", "undefined", "undefined"]
        assert helm.read(hurt, "OverlayFallbackRuntime", "OverlayRoute") == ["300", "undefined"]

        lab.stop("schedd")
        lab.start("schedd")
        helm.restart()
        written = (journal := lab.dir / "condor/spool/job_queue.log").read_text().count("Overlay")
        helm.until(lambda: not helm.view.stale, "the schedd")
        assert set(helm.view.jobs) == set(before.jobs)
        assert helm.obstacles(ann) == {"hpc/node": ()}
        other.routes = {"ann": {"runtime_s": 15}}
        other.until(lambda: not other.jobs["ann"].routable, "another instance to see the route")
        assert journal.read_text().count("Overlay") == written

        # Each of these happens after the look that the next routes are made from.
        helm.look()
        lab.run("condor_qedit", f"{ann}.0", "NumShadowStarts", "1")
        lab.run("condor_qedit", f"{ann}.1", "OverlaySites", '"hpc"')
        lab.run("condor_rm", f"{ann}.2")
        helm.routes = {"ann": {"runtime_s": 120}}
        helm.steer()
        assert [helm.read(f"{ann}.{proc}", *shown[:2], "OverlayRoute.Runtime") for proc in (0, 1, 3)] == [
            ["60", "far", "60"],
            ["60", "hpc", "60"],
            ["120", "undefined", "120"],
        ]
        assert helm.read(earlier, "OverlayRouteExpires") == ["0"]
        helm.until(lambda: helm.read(f"{ann}.1", "OverlayRouteExpires") == ["0"], "the owner's route to replace ours")
        assert helm.problems == []


def test_the_jobs_of_a_schedd_that_refuses_edits_are_not_routable(overlay):
    overlay.config["pool"]["token_file"] = str(overlay.lab.token("overlay", "READ"))
    as_user(overlay, "ann")
    with Helm(overlay) as helm:
        (before,) = helm.look().jobs
        helm.routes = {"ann": ROUTE}
        helm.drains = ["lab.hpc.node.0123456789"]
        helm.until(lambda: any("takes no orders" in problem for problem in helm.problems), "the missing right")
        assert sum("cannot edit jobs" in problem for problem in helm.problems) == 1
        assert (before.routable, helm.jobs["ann"].routable, helm.jobs["ann"].id) == (True, False, before.id)


def test_a_collector_that_is_slow_to_take_the_first_pulse_is_not_blamed(monkeypatch):
    moments = [100.0]
    monkeypatch.setattr(orders, "time", SimpleNamespace(monotonic=lambda: moments[-1], time_ns=lambda: 0))
    collector = SimpleNamespace(query=lambda *_: [], advertise=lambda _: moments.append(moments[-1] + 5))
    posting = orders.Orders()
    assert [posting.post(collector, "lab", {}, cycle_s=1, drones=0, screening=0) for _ in range(2)] == [True, False]
