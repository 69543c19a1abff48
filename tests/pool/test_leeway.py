"""The delay that jobs allow: as it is read, and as real drones keep to it."""

import shutil
import time

import pytest
from classad2 import ClassAd
from msgspec.structs import replace

from overlay.lab.waiting import wait_for
from overlay.pool.leeway import leeway_of
from overlay.pool.messages import Screening
from tests.conftest import SITE_CONFIGS
from tests.drones.test_launcher import Drone
from tests.drones.test_orders import A, advertised, submit
from tests.harness import Helm

QUEUED_AT = 1_800_000_000


def read(attributes):
    return leeway_of(ClassAd(f"[QDate = {QUEUED_AT}; Hours = 2; {attributes}]"), QUEUED_AT)


@pytest.mark.parametrize(
    "written", ["7200", "7200.0", '" 7200 "', "7.2e3", "2*3600", "Hours * 3600", '"2h"', '"2:00:00"']
)
def test_a_delay_as_people_write_it(written):
    assert read(f"overlaymaxdelay = {written}").max_delay_s == 7200


@pytest.mark.parametrize(
    "written",
    ["1800003600", '"1800003600"', "QDate+3600", "time() + 3600", "MY.CurrentTime + 3600", '"2027-01-15T10:00+01:00"'],
)
def test_a_deadline_as_people_write_it_does_not_move_with_the_clock(written):
    assert read(f"OverlayDeadline = {written}").deadline == QUEUED_AT + 3600


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ("OverlayMaxDelay = -1", "negative"),
        ("OverlayMaxDelay = 3600000", "milliseconds"),
        *((f"OverlayMaxDelay = {odd}", "not a number") for odd in ('"2:00"', '"nan"', "soon", "true", "{1}", "1/0")),
        ("OverlayMaxDelay = OverlayMaxDelay + 1", "not a number"),
        ("OverlayMaxDelay = 60; OverlayDeadline = 86400", "earlier than the submission"),
        ("OverlayDeadline = 1800003600000", "milliseconds"),
        ('OverlayDeadline = "2027-01-16 09:00"', "time zone"),
    ],
)
def test_a_bad_value_allows_nothing(attributes, cause):
    leeway = read(attributes)
    assert cause in leeway.problem
    assert not leeway.allows


def test_no_value_is_not_the_same_as_zero():
    assert read("") is read("OverlayMaxDelay = undefined") is None
    assert not any(read(f"OverlayMaxDelay = {no}; OverlayDeadline = QDate + 9").allows for no in ("0", "false"))
    assert read('OverlayMaxDelay = "0h"') == read("OverlayMaxDelay = 0")


def test_drones_take_a_job_that_allows_a_delay_only_by_its_route(overlay):
    lab = overlay.lab
    overlay.shape["cores"] = 8
    with Helm(overlay) as helm:
        helm.interest = replace(helm.interest, max_delays_s={"cms": 7200})
        helm.screening = Screening.GROUPS
        helm.look()
        helm.steer()
        Drone(overlay, "-c8", name=A, idle_exit="2m")
        helm.until(lambda: helm.view.slots, "a free drone")
        # The daemon lives, and has not looked since these came.
        helm.steer(cycle_s=10)
        jobs = submit(
            overlay,
            patient="+OverlayMaxDelay = 12 * 3600",
            due="+OverlayDeadline = QDate + 86400",
            member="accounting_group = cms.prod",
            odd='accounting_group = cms\n+OverlayMaxDelay = "soon"',
            unwilling="accounting_group = cms\n+OverlayMaxDelay = 0",
            plain="",
        )
        overlay.submit("accounting_group_user = many\n+OverlayMaxDelay = 40000 + $(Process)", count=200)
        overlay.wait_for_starts(2)
        assert sorted(overlay.starts()) == [f"{jobs[user]}.0" for user in ("unwilling", "plain")]

        before = helm.look().jobs
        queued_at = {user: int(*helm.read(cluster, "QDate")) for user, cluster in jobs.items()}
        assert {user: (job.start_by, job.deadline) for user, job in helm.jobs.items() if user != "many"} == {
            "patient": (queued_at["patient"] + 43200, None),
            "due": (None, queued_at["due"] + 86400),
            "member": (queued_at["member"] + 7200, None),
            "odd": (None, None),
        }
        assert len(before) <= 6
        assert "not a number of seconds" in helm.report(jobs["odd"]).leeway.problem

        far = int(time.time()) + 3600
        helm.routes = {user: {"runtime_s": 60, "not_before": far} for user in ("patient", "member", "many", "due")}
        helm.steer(cycle_s=10)
        shown = ("OverlayNotBefore", "OverlayWaitReason")
        assert helm.read(jobs["due"], *shown) == [str(far), "by hand"]
        table = lab.run("condor_q", "-pr", shutil.copy(SITE_CONFIGS / "deferred.cpf", lab.work_dir))
        assert table.count("by hand") == 203
        assert "1 reject your job" in lab.run("condor_q", "-better-analyze", str(jobs["patient"]))
        lab.run("condor_hold", str(jobs["member"]))
        lab.run("condor_release", str(jobs["member"]))
        helm.look()
        assert {(job.id, job.start_by) for job in helm.view.jobs} <= {(job.id, job.start_by) for job in before}

        helm.until(lambda: len(overlay.starts()) == 3, "the job with no route")
        helm.routes["due"]["not_before"] = soon = int(time.time()) + 12
        helm.until(lambda: len(overlay.starts()) == 4, "the job whose time has come")
        assert overlay.starts()[2:] == [f"{jobs[user]}.0" for user in ("odd", "due")]
        assert int(*helm.read(jobs["due"], "JobCurrentStartDate")) >= soon
        del helm.routes["patient"]
        helm.until(lambda: len(overlay.starts()) == 5, "the job that is released")
        assert [helm.read(jobs[user], *shown) for user in ("due", "patient")] == [["undefined"] * 2] * 2

    lab.run("condor_rm", "-constraint", 'AcctGroupUser == "many"')
    overlay.config["pool"]["token_file"] = str(lab.token("overlay", "READ", "DAEMON"))
    late = submit(overlay, late="+OverlayMaxDelay = 3600")["late"]
    with Helm(overlay) as helm:
        helm.screening = Screening.OWNERS
        helm.until(lambda: f"{late}.0" in overlay.starts(), "a job that the daemon cannot route")
        wait_for(lambda: advertised(lab, "OverlayJobIsScreened") == ["false"], "the screening to end")
