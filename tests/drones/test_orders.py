"""Real drones under routes and orders that are made by hand."""

import time

from overlay.lab.waiting import wait_for
from overlay.model.plan import Gap, Order
from tests.drones.test_launcher import Drone
from tests.harness import Helm

A, B = "lab.hpc.node.aaaaaaaaaa", "lab.hpc.fast.bbbbbbbbbb"
FILLER = {"runtime_s": 3000, "runtimes_s": {"hpc/node": 3}, "fills": ("hpc/node",)}
STUBBORN = "max_job_retirement_time = 9999\njob_max_vacate_time = 9999\nkill_sig = SIGCONT\nkeep_claim_idle = 9999"


def submit(overlay, **users):
    """A job for each user, which runs until the gate opens unless its lines give it a time."""
    clusters = {}
    for user, lines in users.items():
        command = overlay.submit if "arguments" in lines else overlay.submit_gated
        clusters[user] = command(f"accounting_group_user = {user}\n{lines}")
    return clusters


def running(helm):
    return {run.submission.owner: run.drone for run in helm.view.running}


def advertised(lab, name):
    return lab.run("condor_status", "-constraint", "PartitionableSlot", "-af", name).split()


def test_drones_keep_to_routes_and_take_every_job_once_the_daemon_is_dead(overlay):
    lab = overlay.lab
    overlay.site["shapes"]["fast"] = dict(overlay.shape)
    jobs = submit(
        overlay,
        unrouted="",
        own="+OverlayRuntime = 60",
        named="",
        quick="+MaxRuntime = 9000",
        elsewhere='+Sites = "hpc"',
        withdrawn="",
        risky="+MaxRuntime = 9000",
        hurt="+OverlayLeastRuntime = 600",
    )
    with Helm(overlay) as helm:
        helm.routes = {
            "named": {"runtime_s": 60, "sites": ("far", "hpc"), "drones": (A,)},
            "quick": {
                "runtime_s": 9000,
                "runtimes_s": {"hpc/fast": 600},
                "guess_within_s": {"hpc/fast": 900},
                "safe_s": {"hpc/fast": 1200},
            },
            "risky": {"runtime_s": 600, "guess_within_s": {"hpc/fast": 900, "hpc/node": 900}},
            "elsewhere": {"runtime_s": 60, "sites": ("far",)},
            "withdrawn": {"runtime_s": 60},
        }
        helm.orders = [Order(drone=name, reason="", routed_only=True) for name in (A, B)]
        helm.until(lambda: helm.read(jobs["withdrawn"], "OverlayRuntime") == ["60"], "the routes")
        submissions = {owner: helm.view.submissions[job.id] for owner, job in helm.jobs.items()}
        assert [len(helm.obstacles(jobs["quick"])[key]) for key in ("hpc/node", "hpc/fast")] == [1, 0]
        assert "as it declares" in helm.obstacles(jobs["risky"])["hpc/fast"][0]
        del helm.routes["withdrawn"]
        helm.steer()
        drones = [Drone(overlay, name=name, idle_exit="20s") for name in (A, B)]
        helm.until(
            lambda: len(overlay.starts()) >= 3 and len(running(helm)) >= 3 and len(helm.view.slots) == 2,
            "the routed jobs to start",
        )
        assert running(helm).items() >= {("named", A), ("quick", B)}
        assert all(run.submission == submissions[run.submission.owner] for run in helm.view.running)
        assert {run.shape for run in helm.view.running if run.drone == B} == {"hpc/fast"}
        assert all(len(job.kinds) == len(job.shapes) == 2 for job in helm.view.jobs)

        # The last word from the daemon gives a lease that outlasts idle_exit. An order that is not numbers is none.
        helm.steer(cycle_s=7)
        order = f'MyType = "OverlayOrder"\nName = "{A}"\nOverlayDrain = true\nOverlayGapEndsAt = "x[$(touch ran)]"\n'
        lab.run("condor_advertise", "UPDATE_AD_GENERIC", input=order)

        # Its route has not expired, and no daemon is there to withdraw it.
        wait_for(lambda: helm.read(jobs["quick"], "JobCurrentStartDate < time() - 1") == ["true"], "a second's work")
        lab.run("condor_vacate_job", "-fast", str(jobs["quick"]))
        wait_for(lambda: helm.read(jobs["quick"], "JobStatus") == ["1"], "the eviction")
        assert sorted(overlay.starts()) == sorted(f"{jobs[user]}.0" for user in ("own", "named", "quick"))
        overlay.open_gate()
        for user in ("unrouted", "elsewhere", "withdrawn", "hurt"):
            overlay.finished(jobs[user])
        wait_for(lambda: all("no word" in drone.log for drone in drones), "both drones to have waited")
        assert "draining" not in drones[0].log
        assert helm.read(jobs["quick"], "JobStatus", "NumJobStarts", "OverlayRouteExpires > time()") == [
            "1",
            "1",
            "true",
        ]
        assert helm.read(jobs["risky"], "NumJobStarts") == ["0"]
        helm.look()
        helm.look()
        assert [(run.submission.owner, run.shape, run.finished) for run in helm.cut_short] == [
            ("quick", "hpc/fast", False)
        ]
        assert (helm.jobs["quick"].runtime_s, helm.jobs["quick"].least_s) == (9000, 0)


def test_a_slot_goes_straight_to_the_next_routed_job_though_the_last_ones_route_has_expired(overlay):
    route = '+OverlayRoute = [By = "another"; Starts = 0; Runtime = 60]'
    # Of the first job's copies, only the drone's has a JobPid, and only once it runs.
    first = overlay.submit_gated(f"{route}\n+OverlayRouteExpires = isUndefined(MY.JobPid) ? time() + 60 : 0")
    with Helm(overlay) as helm:
        helm.orders = [Order(drone=A, reason="", routed_only=True)]
        helm.look()
        helm.steer(cycle_s=60)
        Drone(overlay, name=A, idle_exit="60s")
        overlay.wait_for_starts(1)
        assert advertised(overlay.lab, "OverlayRoutedOnly") == ["true"]
        overlay.lab.stop("negotiator")
        unrouted = overlay.submit_gated()
        routed = overlay.submit_gated(f"{route}\n+OverlayRouteExpires = time() + 60")
        overlay.open_gate()
        assert overlay.finished(first) == overlay.finished(routed, timeout_s=60)
        assert overlay.read(unrouted, "JobStatus", "NumShadowStarts ?: 0") == ["1", "0"]


def test_a_filler_that_overruns_gives_way_to_the_wide_job_with_no_daemon(overlay):
    lab = overlay.lab
    overlay.shape["cores"] = 6
    jobs = submit(overlay, before="")
    with Helm(overlay) as helm:
        helm.routes = dict.fromkeys(("before", "short", "overrun"), FILLER)
        helm.routes |= {"long": FILLER | {"runtimes_s": {}}, "unfit": FILLER | {"fills": ("hpc/other",)}}
        helm.until(lambda: helm.read(jobs["before"], "OverlayRuntime") == ["3000"], "a route")
        Drone(
            overlay,
            "-c6",
            name=A,
            idle_exit="22s",
            condor_config={"NETWORK_INTERFACE": "127.0.0.1", "WANT_HOLD": "true"},
        )
        helm.until(lambda: overlay.starts(), "a job to start before the gap")
        gap = Gap(began_at=time.time() - 60, ends_at=int(time.time()) + 32, for_cores=5)
        helm.orders = [Order(drone=A, reason="", gap=gap)]
        helm.until(lambda: advertised(lab, "OverlayGapCores") == ["5"], "the drone to fetch its order")
        jobs |= submit(
            overlay, overrun=STUBBORN + "\n+MaxRuntime = 9000", short="arguments = 1\nkeep_claim_idle = 9999"
        )
        jobs |= submit(overlay, long="", unfit="", unrouted="")
        helm.until(lambda: "overrun" in running(helm) and "short" not in helm.jobs, "the fillers to start")
        assert helm.jobs["unrouted"].kinds == (helm.view.slots[A].kind,)
        jobs |= submit(overlay, wide="request_cpus = 5")

        overlay.finished(jobs["short"])
        overlay.wait_for_starts(3)
        assert overlay.starts() == [f"{jobs[user]}.0" for user in ("before", "overrun", "wide")]
        status, left_at = helm.read(jobs["overrun"], "JobStatus", "JobCurrentStartDate + LastRemoteWallClockTime")
        assert status == "1"
        assert float(left_at) >= gap.ends_at

        overlay.open_gate()
        for user in ("before", "wide", "long", "unfit", "unrouted"):
            overlay.finished(jobs[user])

        del helm.routes["overrun"]
        helm.orders = []
        helm.until(lambda: helm.read(jobs["overrun"], "OverlayRouteExpires") == ["0"], "the filler to be told")
        least_s, fallback_s, note = helm.read(
            jobs["overrun"], "OverlayLeastRuntime", "OverlayFallbackRuntime", "OverlayNote"
        )
        assert (least_s, fallback_s) == ("6", "6")
        assert all(
            words in note for words in ("guessed that this job needs 3s", "at least 6s", "+OverlayGuess = false")
        )
        helm.restart()
        helm.look()
        assert (helm.jobs["overrun"].least_s, helm.jobs["overrun"].runtime_s) == (6, 9000)


def test_a_draining_drone_takes_fillers_and_a_gap_that_is_withdrawn_evicts_nobody(overlay):
    lab = overlay.lab
    jobs = submit(overlay, before="")
    with Helm(overlay) as helm:
        helm.look()
        helm.steer()
        drone = Drone(overlay, name=A, idle_exit="1m", condor_config={"NETWORK_INTERFACE": "127.0.0.1", "DISK": 10**7})
        helm.until(lambda: overlay.starts(), "a job to start")
        gap = Gap(began_at=time.time(), ends_at=int(time.time()) + 32)
        helm.drains, helm.orders = [A], [Order(drone=A, reason="", gap=gap)]
        helm.routes = {"spared": FILLER}
        helm.until(lambda: advertised(lab, "OverlayDraining") == ["true"], "the drain")
        jobs |= submit(overlay, spared="", unrouted="")
        helm.until(lambda: "spared" in running(helm), "a filler to start")
        assert helm.jobs["unrouted"].kinds == (helm.view.slots[A].kind,)

        # The next gap ends after the first would have. Its filler goes to another drone before we see it wait.
        gap = Gap(began_at=time.time(), ends_at=max(gap.ends_at + 3, int(time.time()) + 26))
        helm.orders = [Order(drone=A, reason="", gap=gap)]
        helm.until(lambda: advertised(lab, "OverlayGapEndsAt") == [str(gap.ends_at)], "the next gap")
        helm.routes = {"evicted": FILLER}
        jobs |= submit(overlay, evicted="", hurt="+OverlayLeastRuntime = 9000")
        helm.until(lambda: "evicted" in running(helm), "another filler to start")
        assert running(helm).keys() == {"before", "spared", "evicted"}
        wait_for(lambda: helm.read(jobs["evicted"], "JobStatus") == ["1"], "the eviction")
        Drone(overlay, "--time=30", name=A.replace("aaaa", "cccc"), scratch_dir=str(lab.work_dir))
        overlay.wait_for_starts(5)
        helm.until(lambda: helm.read(jobs["evicted"], "OverlayLeastRuntime") == ["6"], "the filler to be told")
        assert "evicted" in running(helm)
        assert helm.read(jobs["hurt"], "NumJobStarts", "OverlayFallbackRuntime") == ["0", "3105"]
        assert len(helm.view.slots) == 2
        assert len({slot.kind for slot in helm.view.slots.values()}) == 1
        overlay.open_gate()
        for user in ("before", "spared"):
            overlay.finished(jobs[user])
        assert "leaving: drained" in drone.end()[1]
