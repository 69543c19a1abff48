"""Four searches over the shared encoding. Each starts from random keys, and learns only their makespans."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import numpy as np
from pymoo.algorithms.soo.nonconvex.brkga import BRKGA
from pymoo.algorithms.soo.nonconvex.pso import PSO
from pymoo.config import Config
from pymoo.core.problem import Problem as PymooProblem
from pymoo.core.termination import NoTermination
from pymoo.operators.sampling.rnd import FloatRandomSampling
from pymoo.optimize import minimize

from overlay.twin.solvers.encoding import Judge, Keys, Spent
from overlay.twin.solvers.problem import Answer, Effort, Problem

Config.warnings["not_compiled"] = False  # it would go to stdout

# Annealing's temperature, as a share of the makespan.
HOT, COLD = 0.01, 0.0001
ANTS, BANDS, EVAPORATION = 10, 12, 0.1


def _until_spent(search: Callable[[Judge, int], None]) -> Callable[[Problem, Effort], Answer]:
    @wraps(search)
    def solve(problem: Problem, effort: Effort) -> Answer:
        judge = Judge(problem, effort)
        with suppress(Spent):
            search(judge, effort.seed)
        return judge.answer()

    return solve


class _Judged(PymooProblem):  # type: ignore[misc]
    def __init__(self, judge: Judge) -> None:
        super().__init__(n_var=judge.size, xl=0.0, xu=1.0)
        self._judge = judge

    def _evaluate(self, population: Keys, out: dict[str, Any], *_: object, **__: object) -> None:
        out["F"] = np.array([float(self._judge.makespan(keys)) for keys in population])


class _Unfenced(_Judged):
    def has_bounds(self) -> bool:
        """Among hundreds of keys some always leave their range, and pymoo would draw each such move again."""
        return False


@_until_spent
def genetic(judge: Judge, seed: int) -> None:
    algorithm = BRKGA(n_elites=10, n_offsprings=35, n_mutants=5)
    minimize(_Judged(judge), algorithm, NoTermination(), seed=seed)


@_until_spent
def swarm(judge: Judge, seed: int) -> None:
    # Clerc and Kennedy's constriction.
    algorithm = PSO(40, FloatRandomSampling(), w=0.729, c1=1.494, c2=1.494, adaptive=False, pertube_best=False)
    minimize(_Unfenced(judge), algorithm, NoTermination(), seed=seed)


@_until_spent
def annealing(judge: Judge, seed: int) -> None:
    """A move draws one key afresh, or swaps the ranks or the sites of two tasks."""
    dice, tasks = np.random.default_rng(seed), judge.size // 2
    makespan = judge.makespan(keys := dice.random(judge.size))
    while True:
        moved, one = keys.copy(), int(dice.integers(judge.size))
        if dice.random() < 0.5:
            moved[one] = dice.random()
        else:
            other = one - one % tasks + int(dice.integers(tasks))
            moved[one], moved[other] = keys[other], keys[one]
        tried, temperature = judge.makespan(moved), makespan * HOT * (COLD / HOT) ** judge.progress
        if tried <= makespan or dice.random() < math.exp((makespan - tried) / temperature):
            keys, makespan = moved, tried


@_until_spent
def ant_colony(judge: Judge, seed: int) -> None:
    """MAX-MIN Ant System. An ant picks a band for each key by its pheromone, and the best so far lays more."""
    dice, every = np.random.default_rng(seed), np.arange(judge.size)
    pheromone, least = np.ones((judge.size, BANDS)), 2 / (judge.size * BANDS)
    shortest, best = math.inf, np.zeros(judge.size, dtype=int)
    while True:
        totals = pheromone.cumsum(axis=1)
        for _ in range(ANTS):
            bands = (totals < dice.random((judge.size, 1)) * totals[:, -1:]).sum(axis=1)
            if (makespan := judge.makespan((bands + dice.random(judge.size)) / BANDS)) <= shortest:
                shortest, best = makespan, bands
        pheromone *= 1 - EVAPORATION
        pheromone[every, best] += EVAPORATION
        pheromone = pheromone.clip(least, 1)
