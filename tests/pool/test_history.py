import pytest
from classad2 import ClassAd

from overlay.pool.history import runs_in

BEGAN = 1_700_000_000
REMOVED = "JobStatus = 3; LastJobStatus = 2; EnteredCurrentStatus = B + 40"
COMPLETED = "JobStatus = 4; CompletionDate = B + 100"
RESTARTED = f"{COMPLETED}; NumShadowStarts = 2; JobLastStartDate = B - 5000"


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        (f"{COMPLETED}; ExitCode = 1", [(100, True)]),
        ("JobStatus = 4; CompletionDate = B", [(1, True)]),
        (f"{COMPLETED}; ExitBySignal = true", [(100, False)]),
        (REMOVED, [(40, False)]),
        (f"{REMOVED}; NumJobStarts = 0", []),
        (
            "JobStatus = 3; LastJobStatus = 5; EnteredCurrentStatus = B + 9000; LastRemoteWallClockTime = 7",
            [(7, False)],
        ),
        (
            "JobStatus = 3; LastJobStatus = 1; LastRemoteWallClockTime = 2430; LastJobLeaseRenewal = B + 30",
            [(30, False)],
        ),
        (f"{RESTARTED}; RemoteWallClockTime = 130", [(30, False), (100, True)]),
        (f"{RESTARTED}; RemoteWallClockTime = 2500", [(100, False), (100, True)]),
        (f"{RESTARTED}; RemoteWallClockTime = 130; SuccessCheckpointExitCode = 85", [(30, False), (100, False)]),
        ("JobStatus = 4; CompletionDate = B - 5", []),
        ("JobStatus = 4; CompletionDate = B + 1e7", []),
        ('JobStatus = 4; CompletionDate = "soon"', []),
        (f'{COMPLETED}; RequestCpus = real("NaN"); RemoteUserCpu = "much"; Owner = 3', [(100, True)]),
    ],
)
def test_what_an_ad_says_of_run_times(attributes, expected):
    ad = ClassAd(f"[B = {BEGAN}; JobCurrentStartDate = B; ClusterId = 1; ProcId = 0; {attributes}]")
    assert [(run.ended_at - run.started_at, run.finished) for run in runs_in(ad, "s", "lab", BEGAN + 9000)] == expected
