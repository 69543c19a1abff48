"""CP-SAT runs in a process of its own, as OR-Tools' dependencies conflict with those of TARDIS."""

import json
import os
import subprocess
import sys

import pytest

from tests import programs
from tests.config.files import ROOT
from tests.twin.solvers.cases import drawn, optimum_s

SOLVE = """
from overlay.twin.solvers.contest import attempt
from tests.twin.solvers.cases import AMPLE, drawn, makespan_s
for seed in range(12):
    answer = attempt(drawn(seed), "cp-sat", AMPLE).answer
    print(makespan_s(answer), answer.bound_ms / 1000)
"""


def with_ortools(*arguments):
    env = os.environ | {"PYTHONPATH": str(programs.ortools())}
    return subprocess.run([sys.executable, *arguments], env=env, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout


@pytest.mark.timeout(1200)
def test_cp_sat_proves_the_optimum_and_agrees_with_the_milp():
    found = [tuple(map(float, line.split())) for line in with_ortools("-c", SOLVE).splitlines()]
    assert found == [(optimum_s(drawn(seed)),) * 2 for seed in range(12)]

    words = "-m overlay bench solvers --solver milp --solver cp-sat --time-limit 5m --processes 1 --json"
    cases = json.loads(with_ortools(*words.split()))["cases"]
    assert [case["is_optimum"] for case in cases] == [True, True]
    for case in cases:
        assert [result["bound_s"] for result in case["results"]] == pytest.approx([case["bound_s"]] * 2, rel=1e-4)
