"""CP-SAT runs in a process of its own, as OR-Tools' dependencies conflict with those of TARDIS."""

import json
import os
import subprocess
import sys

import pytest

from tests import containers
from tests.config.files import ROOT
from tests.twin.solvers.cases import drawn, optimum_s

PINS = ("ortools==9.15.6755",)
SOLVE = """
from overlay.twin.solvers.contest import attempt
from tests.twin.solvers.cases import AMPLE, drawn, makespan_s
for seed in range(12):
    answer = attempt(drawn(seed), "cp-sat", AMPLE).answer
    print(makespan_s(answer), answer.bound_ms / 1000)
"""


def with_ortools(*arguments):
    def install(root):
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--target", root]
        numpy = next(pin for pin in (ROOT / "requirements.txt").read_text().split() if pin.startswith("numpy=="))
        subprocess.run([*command, "--no-warn-conflicts", "--no-compile", *PINS, numpy], check=True)

    root = containers._cached(f"{PINS[0].replace('==', '-')}-{sys.implementation.cache_tag}", install)
    env = os.environ | {"PYTHONPATH": str(root)}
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
