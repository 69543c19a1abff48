"""Training the policy `learned`, by evolution strategies on generated loads."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import product
from random import Random
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy.stats import rankdata

from overlay.policy.learned.network import HIDDEN, INPUTS, SIZE
from overlay.twin.bench.federations import FEDERATIONS, load_federation
from overlay.twin.bench.load import PATTERNS, generate
from overlay.twin.bench.matrix import LOADS
from overlay.twin.engine import simulate
from overlay.twin.figures import figures
from overlay.twin.traces.trace import Trace
from overlay.twin.world import World

FIRST_SEED = 10_000  # `overlay bench` and `bench tune` stay below it
HOURS = 6  # of an episode's submissions
PAIRS = 16  # of opposite changes to the weights, in a generation
EPISODES = 5  # for each: one on each federation
NOISE, RATE = 0.15, 0.06
CHAINED_SHARE = 0.3  # of the episodes, whose jobs are made into workflows

Runner = Callable[[Sequence[Callable[[], float]]], list[float]]


class Generation(NamedTuple):
    weights: tuple[float, ...]
    relative_bill: float  # to `threshold`'s on the same episodes, before this generation's step


def train(generations: int, seed: int, run: Runner) -> Iterator[Generation]:
    """OpenAI's evolution strategy: mirrored noise, ranks for rewards, and Adam's steps. Every episode is new."""
    dice = np.random.default_rng(seed)
    weights = np.concatenate([dice.normal(0, 0.3, INPUTS * HIDDEN), np.zeros(SIZE - INPUTS * HIDDEN)])
    mean, square = np.zeros(SIZE), np.zeros(SIZE)
    for step in range(1, generations + 1):
        noise = dice.normal(0, 1, (PAIRS, SIZE))
        tried = [
            tuple(row.round(4).tolist()) for row in (weights, *(weights + NOISE * noise), *(weights - NOISE * noise))
        ]
        first = FIRST_SEED + (seed * generations + step) * EPISODES
        runs = [partial(_bill, first + n, own) for n in range(EPISODES) for own in (None, *tried)]
        bills = np.log(run(runs)).reshape(EPISODES, -1)
        relative = (bills[:, 1:] - bills[:, :1]).mean(axis=0)
        ranks = rankdata(relative[1:]) / (2 * PAIRS)
        slope = (ranks[:PAIRS] - ranks[PAIRS:]) @ noise / PAIRS
        mean, square = 0.7 * mean + 0.3 * slope, 0.95 * square + 0.05 * slope**2
        rate = RATE * min(1.0, 2 * (1 - (step - 1) / generations))
        weights = weights - rate * (mean / (1 - 0.7**step)) / (np.sqrt(square / (1 - 0.95**step)) + 1e-9)
        yield Generation(tuple(weights.round(4).tolist()), float(np.exp(relative[0])))


def _bill(episode: int, weights: tuple[float, ...] | None) -> float:
    """Without weights, that of `threshold`."""
    world, trace = _episode(episode)
    name = "learned" if weights else "threshold"
    policy = replace(world.setup.policy, name=name, options={}, weights=weights or ())
    return figures(simulate(world, trace, policy, seed=episode)).bill


@lru_cache(maxsize=1)
def _episode(number: int) -> tuple[World, Trace]:
    world, dice = load_federation(FEDERATIONS[number % len(FEDERATIONS)]), Random(number)
    pattern, load = dice.choice(list(product(PATTERNS, LOADS)))
    trace = generate(world, pattern, load, number, HOURS).trace
    return world, _chained(trace, dice) if dice.random() < CHAINED_SHARE else trace


def _chained(trace: Trace, dice: Random) -> Trace:
    """Each owner's batches in runs of up to three, of which each waits for the one before it."""
    batches: dict[tuple[str, float], list[int]] = {}
    for index, job in enumerate(trace.jobs):
        batches.setdefault((job.owner, job.submit_s), []).append(index)
    jobs, open_flows = list(trace.jobs), dict[str, tuple[int, tuple[str, ...], int]]()
    for (owner, _), indices in batches.items():
        first, parents, left = open_flows.pop(owner, (indices[0], (), dice.randint(1, 3)))
        for index in indices:
            jobs[index] = replace(jobs[index], workflow=f"flow-{first}", parents=parents, submit_s=jobs[first].submit_s)
        if left > 1:
            open_flows[owner] = first, tuple(jobs[index].id for index in indices), left - 1
    return replace(trace, jobs=sorted(jobs, key=lambda job: job.submit_s))
