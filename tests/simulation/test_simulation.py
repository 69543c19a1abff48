"""docs/simulation.md says what is real here, and how to replay a seed that fails."""

import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from tests.simulation.bugs import BUGS
from tests.simulation.scenario import FAULTS, draw
from tests.simulation.world import simulate

SEEDS = 200
# In these the clock is set back while a pod is deleted, and while a batch job is requeued.
RARE = (1340, 1781)


def test_the_invariants_hold_and_every_fault_is_met():
    results = [simulate(seed) for seed in (*range(SEEDS), *RARE)]
    assert {result.seed: result.violation for result in results if result.violation} == {}
    met = sum((result.counts for result in results), Counter())
    assert {*FAULTS, "launch up to a limit", "launch on a budget", "cancel", "filler", "charge"} <= met.keys()


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_caught(name):
    bug = BUGS[name]

    def run(seed):
        scenario = replace(draw(seed), faults=dict.fromkeys(bug.needs, 1)) if bug.needs else draw(seed)
        return simulate(seed, scenario=scenario)

    with bug.planted():
        caught = next((result for result in map(run, range(bug.first_seed, SEEDS)) if result.violation), None)
    assert caught and caught.violation.invariant == bug.breaks
    assert run(caught.seed).violation is None
    print(f"seed {caught.seed}: {caught.violation.what}")


def test_a_seed_gives_the_same_run_in_another_process_and_after_other_seeds():
    seeds = [seed for seed in range(SEEDS) if {"crash", "stop", "reload"} <= draw(seed).faults.keys()][:4]
    code = f"from tests.simulation.world import simulate; print(*(simulate(seed).digest for seed in {seeds}))"
    other = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "1"}, cwd=Path(__file__).parents[2], text=True
    )
    digests = [simulate(seed, echo=len).digest for seed in reversed(seeds)]
    assert other.split() == digests[::-1]
    assert len(set(digests)) == 4
