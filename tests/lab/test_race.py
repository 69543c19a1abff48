"""The arithmetic behind docs/race.md."""

import pytest
from msgspec.structs import replace

from benchmarks.race.heat import Result
from benchmarks.race.records import Drone, Figures, Ran, figures, slurm_requests
from benchmarks.race.table import table

JOBS = [Ran(100, 107, 127, 1, 1, "ours"), Ran(110, 130, 160, 4, 2, "slurm-3")]
FIGURES = Figures(
    jobs=2,
    restarts=1,
    allocated=780,
    wasted=640,
    empty=500,
    wasted_before=100,
    drones=3,
    unused=1,
    first_job_s=7,
    makespan_s=60,
)
SDIAG = """Jobs submitted: 9
Remote Procedure Call statistics by message type
	REQUEST_JOB_INFO                        ( 2003) count:14     ave_time:120    total_time:1683
	REQUEST_SUBMIT_BATCH_JOB                ( 4003) count:8      ave_time:1262   total_time:10101
	REQUEST_COMPLETE_BATCH_SCRIPT           ( 5018) count:7      ave_time:389    total_time:2728
	MESSAGE_EPILOG_COMPLETE                 ( 6012) count:7      ave_time:942    total_time:6597
	REQUEST_STATS_INFO                      ( 2035) count:2      ave_time:165    total_time:330

Remote Procedure Call statistics by user
	nobody          (   65534) count:38     ave_time:375    total_time:28894
"""


def test_drones_count_from_the_first_submission_until_30_s_after_the_last_job():
    drones = [
        Drone("1", "of-the-last-run", 0, 50, 4),
        Drone("2", "pilot.sh", 70, 85, 4),  # 15 s before
        Drone("3", "pilot.sh", 90, 165, 4),  # 10 s before, 65 s within
        Drone("4", "ours", 102, 142, 8),  # 40 s
        Drone("5", "pilot.sh", 140, 3740, 4),  # unused, and still running: 50 s
        Drone("6", "pilot.sh", 190, 3790, 4),
    ]
    assert figures(JOBS, drones, tool_started=60) == FIGURES


def test_a_job_without_its_drone_is_an_error_rather_than_less_waste():
    with pytest.raises(ValueError, match="no record of slurm-3"):
        figures(JOBS, [Drone("4", "ours", 102, 142, 8)], tool_started=60)


def test_only_the_requests_of_clients_count():
    assert slurm_requests(SDIAG) == 22


@pytest.mark.parametrize(
    ("wasted", "makespan_s", "verdict"),
    [
        (300, 60, "0.33 of its waste, 1.00 of its makespan. The target is met"),
        (330, 60, "0.36 of its waste, 1.00 of its makespan. The target is missed"),
        (300, 66, "0.33 of its waste, 1.05 of its makespan. The target is missed"),
    ],
)
def test_the_means_are_held_to_both_halves_of_the_target(wasted, makespan_s, verdict):
    def run(tool, **changes):
        calls = {"ssh_commands": 1, "slurm_requests": 2}
        return Result(workload="burst", tool=tool, seed=1, figures=replace(FIGURES, **changes), load=1, **calls)

    ours = [run("overlay", wasted=100), run("overlay", wasted=wasted, makespan_s=makespan_s)]
    text = table([run("leap", wasted=500), *ours, run("leap", wasted=700)])
    assert "| burst | TARDIS `leap` | 780 | 600 (500-700) | 500 | 100 |" in text
    assert verdict in text
