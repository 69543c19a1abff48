"""The search for each rival's best settings, so that none is a straw man."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import geometric_mean

import msgspec
from msgspec.structs import replace

from overlay.model.errors import BadInput
from overlay.model.snapshot import PolicySettings
from overlay.policy.registry import open_policy
from overlay.twin.bench.federations import load_federation
from overlay.twin.bench.load import PATTERNS, generate
from overlay.twin.bench.matrix import LOADS
from overlay.twin.engine import simulate
from overlay.twin.figures import figures
from overlay.twin.traces.trace import Trace
from overlay.twin.tuned import Trial, with_options
from overlay.twin.world import World

Searches = dict[str, dict[str, list[Trial]]]  # by scenario and policy

SEED = 1000  # `overlay bench` stays below it
HOURS = 12  # of each generated load
# Bills within this share of each other say too little for the search to turn back, or to go round again.
NOISE = 0.005

_IDLE = (0.25, 1, 2, 0, 10, 20, 40, 80, 160)  # 0 stands for the configured `idle_exit`, by default 5 minutes
_SHARES = (0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 0.9, 1)
# The values that each option may take, in order. The slowest search comes first.
LADDERS: dict[str, dict[str, tuple[float, ...]]] = {
    "cobald": {
        "cores_per_minute": (0.03, 0.125, 0.5, 2, 8, 32, 128),
        "price_ratio": (1, 1.6, 2.5, 4, 0),  # 0 stands for no limit
        "min_drones": (0, 1, 2, 4, 8),
        "high_allocation": (0.3, 0.5, 0.7, 0.9, 0.97, 0.999),
        "low_utilisation": (0.1, 0.3, 0.5, 0.7, 0.9, 0.97),
        "idle_minutes": _IDLE,
    },
    "threshold": {"theta": (0, 0.5, 1.5, 4, 10, 25, 60, 150), "idle_minutes": _IDLE},
    "glidein": {
        "pending_share": (0.01, 0.04, 0.12, 1 / 3, 0.6, 1, 2, 4),
        "retire_minutes": (0, 60, 180, 480, 1440, 2880),
    },
    # With no memory, or no fleet, these two would no longer follow their rules.
    "greedy": {"idle_minutes": _IDLE, "forget_hours": (0.2, 1, 6, 48)},
    "static": {"share": _SHARES[1:], "gpu_share": _SHARES},
    "round-robin": {"idle_minutes": _IDLE},
    "p2eas": {"margin": (0, 0.3, 1, 3, 9), **dict.fromkeys(("time", "energy", "arrival", "size"), (0, 1, 4))},
}


def federation_tasks(name: str, policy: str) -> dict[tuple[str, str], Callable[[], list[Trial]]]:
    """By scenario and policy: every pattern once, at alternating loads. A fixed fleet is also sized to each load."""
    world = load_federation(name)
    scenarios: dict[str, Sequence[float]] = {name: LOADS[::-1]}
    if policy == "static":
        scenarios |= {f"{name} at {load:g}": [load] for load in LOADS}
    return {
        (scenario, policy): task(
            world, [generate(world, *pair, SEED, HOURS).trace for pair in zip(PATTERNS, cycle(loads))], policy
        )
        for scenario, loads in scenarios.items()
    }


def task(world: World, traces: Sequence[Trace], policy: str) -> Callable[[], list[Trial]]:
    defaults = {"theta": world.setup.policy.theta, **open_policy(policy).options}
    start = {option: defaults[option] for option in LADDERS[policy]}
    return partial(search, LADDERS[policy], start, partial(_bill, world, traces, policy))


def first_days(trace: Trace, days: float) -> Trace:
    end_s = trace.jobs[0].submit_s + days * 86400
    # A workflow is kept or left whole, so that no job loses a parent.
    begun = {job.workflow for job in trace.jobs if job.submit_s < end_s and job.workflow}
    jobs = [job for job in trace.jobs if job.submit_s < end_s or job.workflow in begun]
    ids = {job.id for job in jobs}
    return replace(trace, jobs=[replace(job, parents=tuple(p for p in job.parents if p in ids)) for job in jobs])


def search(
    ladders: dict[str, tuple[float, ...]], start: dict[str, float], bill: Callable[[dict[str, float]], float]
) -> list[Trial]:
    """Coordinate descent: walk each option's ladder both ways from the best so far, until the bill clearly rises."""
    trials = [Trial(start, bill(start))]
    while True:
        before = best_of(trials).bill
        for option, ladder in ladders.items():
            origin = best_of(trials)
            at = min(range(len(ladder)), key=lambda rung: abs(ladder[rung] - origin.options[option]))
            for way in ladder[at + 1 :], ladder[:at][::-1]:
                lowest = origin.bill
                for value in way:
                    options = {**origin.options, option: value}
                    if not (trial := next((trial for trial in trials if trial.options == options), None)):
                        trials.append(trial := Trial(options, bill(options)))
                    if trial.bill > (lowest := min(lowest, trial.bill)) * (1 + NOISE):
                        break
        if best_of(trials).bill >= before * (1 - NOISE):
            return trials


def best_of(trials: Sequence[Trial]) -> Trial:
    return min(trials, key=lambda trial: trial.bill)


def read_searches(path: Path) -> Searches:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Searches)
    except FileNotFoundError:
        return {}
    except msgspec.DecodeError as error:
        raise BadInput(f"{path} is not a record of searches ({error}). Choose another --out") from None


def write_searches(path: Path, found: Searches) -> None:
    """What the file holds for other scenarios and policies stays."""
    searches = read_searches(path)
    for scenario, policies in found.items():
        searches.setdefault(scenario, {}).update(policies)
    # A trial a line, for the sake of diffs.
    text = msgspec.json.encode(searches).replace(b'{"options"', b'\n  {"options"').replace(b"],", b"],\n")
    path.write_bytes(text.replace(b"]},", b"]},\n") + b"\n")


def _bill(world: World, traces: Sequence[Trace], policy: str, options: dict[str, float]) -> float:
    """The geometric mean, so that each trace weighs the same, as each cell does in the matrix."""
    bills = [whole_bill(world, trace, with_options(world.setup.policy, policy, options)) for trace in traces]
    return round(geometric_mean(bills), 3) if all(bills) else 0.0


def whole_bill(world: World, trace: Trace, policy: PolicySettings) -> float:
    """Scaled up to all of the work, or a setting could win by losing jobs."""
    run, work = simulate(world, trace, policy, seed=SEED), [job.cores * job.runtime_s for job in trace.jobs]
    if not (done := sum(work[attempt.job] for attempt in run.attempts if attempt.outcome == "done")):
        raise BadInput(f"No job of a trace gets any work done: {'; '.join(run.unfinished)}. Tune on another")
    return figures(run).bill * sum(work) / done
