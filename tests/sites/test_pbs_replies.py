"""The reading of PBS's replies, and a replay of what a real OpenPBS printed, where that recording is at hand."""

import json
import os
from pathlib import Path

import pytest

from overlay.model.drone import Outcome
from overlay.model.lifecycle import Phase
from overlay.sites import pbs_replies as replies
from overlay.sites.backend import Full, Refused, SiteError, Unsure
from overlay.sites.shell import Reply

SHARED = Path(os.environ.get("OVERLAY_SHARED") or Path(__file__).parents[3] / "shared")
CAPTURES = SHARED / "captures/openpbs.json"
# By the end of a capture's name: the first job's phase, outcome, cores and seconds.
EXPECTED = {
    "queued": (Phase.PENDING, None, 16, None),
    "running": (Phase.RUNNING, None, 4, 7),
    "held": (Phase.PENDING, None, 1, None),
    "exiting": (Phase.LEAVING, None, 1, 0),
    "finished_exit_0": (Phase.ENDED, Outcome.DONE, 1, 0),
    "finished_exit_3": (Phase.ENDED, Outcome.FAILED, 1, 0),
    "finished_walltime_exceeded": (Phase.ENDED, Outcome.WALLTIME, 1, 7),
    "finished_vars_quotes_corrupted": (Phase.ENDED, Outcome.DONE, 1, 0),
    "finished_deleted_while_queued": (Phase.ENDED, Outcome.CANCELLED, 16, None),
    "finished_deleted_while_running": (Phase.ENDED, Outcome.CANCELLED, 4, 18),
    "known_and_unknown_ids": (Phase.PENDING, None, 1, None),
    "several_ids_all_returned": (Phase.PENDING, None, 1, None),
}


@pytest.mark.parametrize(
    ("dialect", "lines", "expected"),
    [
        ("pbs", "job_state = S", {"phase": Phase.RUNNING, "suspended": True}),
        ("pbs", "job_state = M", {"phase": Phase.UNKNOWN}),
        ("pbs", "job_state = M;substate = 92", {"outcome": Outcome.DONE}),
        ("pbs", "job_state = Q;comment = Can Ne\n\tver Run: Insufficient amount of resource", {"hopeless": True}),
        ("pbs", "job_state = Q;comment = Not Running: Insufficient amount of resource", {"hopeless": False}),
        ("pbs", "job_state = F;Exit_status = -11", {"outcome": Outcome.FAILED}),
        ("pbs", "job_state = F;Exit_status = 143;comment = terminated by Scheduler@a", {"outcome": Outcome.PREEMPTED}),
        ("torque", "job_state = C;exit_status = -11", {"outcome": Outcome.WALLTIME}),
        ("torque", "job_state = C;exit_status = 271", {"outcome": Outcome.CANCELLED}),
        ("torque", "job_state = R;Resource_List.nodes = 3:ppn=8:fast", {"cores": 24, "elapsed_s": None}),
        ("torque", "job_state = R;resources_used.walltime = 100:02:03", {"elapsed_s": 360123}),
    ],
)
def test_states_and_ends_are_read(dialect, lines, expected):
    text = "Job Id: 1.a\r\n" + "".join(f"    {line}\r\n" for line in ["Job_Name = x", *lines.split(";")])
    row = replies.listed("1.a", replies.jobs(Reply(0, text, ""), ["1"])["1.a"], dialect)
    assert {key: getattr(row, key) for key in expected} == expected


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (Reply(32, "", "qsub: Please name a project"), Refused),
        (Reply(1, "", "qsub: Maximum number of jobs already in queue for user"), Full),
        (Reply(1, "", "qsub: request rejected: timed out"), Unsure),
        (Reply(1, "", "qsub: something new"), Unsure),
        (Reply(1, "12.pbs\n", "qsub: invalid afterthought"), Unsure),
        (Reply(0, "12.pbs\n13.pbs\n", ""), Unsure),
    ],
)
def test_only_a_plain_refusal_is_taken_for_one(reply, kind):
    with pytest.raises(SiteError) as caught:
        replies.submitted(reply)
    assert type(caught.value) is kind


def test_every_capture_of_a_real_openpbs_is_read_rightly():
    if not CAPTURES.exists():
        pytest.skip(f"the recording {CAPTURES} is not part of the project. OVERLAY_SHARED names its folder")
    seen = set()
    for case in json.loads(CAPTURES.read_text())["cases"]:
        name, (command, *arguments) = case["name"], case["argv"]
        reply = Reply(case["exit"], case["stdout"], case["stderr"])
        asked = [word for word in arguments if replies.JOB_ID.fullmatch(word)]
        if command == "qsub" and not reply.status:
            assert replies.submitted(reply) == reply.stdout.strip(), name
        elif command == "qsub":
            with pytest.raises(Refused) as caught:
                replies.submitted(reply)
            assert isinstance(caught.value, Full) == (name == "qsub_over_max_queued"), name
        elif command == "qdel" and "down" in name:
            with pytest.raises(SiteError):
                replies.check_deleted(reply)
        elif command == "qdel":
            replies.check_deleted(reply)
        elif "history_off" in name:
            with pytest.raises(replies.NoHistory):
                replies.jobs(reply, asked)
        elif command == "qselect" and not reply.status:
            assert all(map(replies.JOB_ID.fullmatch, reply.stdout.split())), name
        elif (kind := name.removeprefix("qstat_text_")) in EXPECTED:
            rows = [replies.listed(key, job, "pbs") for key, job in replies.jobs(reply, asked).items()]
            assert [row.remote_id for row in rows] == [key for key in asked if key != "9999.pbs"], name
            assert (rows[0].phase, rows[0].outcome, rows[0].cores, rows[0].elapsed_s) == EXPECTED[kind], name
            assert not any(row.hopeless or row.suspended for row in rows), name
            seen.add(kind)
        elif name.endswith(("no_jobs", "unknown_id", "finished_without_x")):
            assert replies.jobs(reply, asked) == {}, name
        else:
            # An outage, JSON, or another command's output: none of it may pass for word that a job is gone.
            with pytest.raises(SiteError):
                replies.jobs(reply, asked or ["1.pbs"])
    assert seen == EXPECTED.keys()
