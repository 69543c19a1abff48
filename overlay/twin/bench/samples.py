"""A run, reduced to what comparisons need: its bill, and the jobs that met the SLO."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from overlay.twin.bench.modes import Service, service
from overlay.twin.figures import allowed_s, figures, waits
from overlay.twin.records import Attempt, DroneRecord, Run


class Slo(Struct, frozen=True):
    limit_s: float  # on a job's wait
    window_s: float  # left out of the steady state after the start, and after each change of load
    changes_s: tuple[float, ...] = ()


class Sample(Struct, frozen=True, kw_only=True):
    """A run, or a stretch of one."""

    bill: float
    jobs: int
    met: int
    steady_jobs: int
    steady_met: int


class Result(Struct, frozen=True, kw_only=True):
    samples: list[Sample]
    unfinished: dict[str, int]  # jobs, by reason
    decision_mean_ms: float
    decision_p99_ms: float
    failed_plans: int = 0  # which the default policy made instead
    service: Service | None = None  # if jobs have deadlines


def measure(
    run: Run, slo: Slo, cuts_s: Sequence[float] = (), *, max_delay_s: float = 0.0, carbon_price: float | None = None
) -> Result:
    """The run is cut at `cuts_s`. A job counts where it was submitted; money and carbon, where they were spent."""
    jobs = run.trace.jobs
    # By the trace's own times, so that every policy is judged on the same jobs, in a closed loop too.
    submitted = np.array([job.submit_s for job in jobs])
    block = np.searchsorted(cuts_s, submitted, "right")
    steady = np.ones(len(jobs), dtype=bool)
    for change_s in (*submitted[:1], *slo.changes_s):
        steady &= (submitted < change_s) | (submitted >= change_s + slo.window_s)
    done, waited = waits(run)
    met, core_s_waited = np.zeros(len(jobs), dtype=bool), np.zeros(len(jobs))
    met[done] = waited <= slo.limit_s
    beyond_s = np.maximum(waited - allowed_s(run, max_delay_s)[done], 0)
    core_s_waited[done] = beyond_s * [jobs[index].cores * (jobs[index].machines or 1) for index in done]
    samples = []
    for number, stretch in enumerate(_stretches(run, cuts_s)):
        spent, own = figures(stretch, carbon_price=carbon_price), block == number
        wait_cost = run.world.setup.billed_wait_price * float(core_s_waited[own].sum()) / 3600
        sample = Sample(
            bill=spent.money + spent.carbon_cost + wait_cost,
            jobs=int(own.sum()),
            met=int(met[own].sum()),
            steady_jobs=int(steady[own].sum()),
            steady_met=int((met & steady)[own].sum()),
        )
        samples.append(sample)
    decision_ms = 1000 * np.array(run.decision_s or [0.0])
    return Result(
        samples=samples,
        unfinished=run.unfinished,
        service=service(run),
        failed_plans=sum(run.failures.values()),
        decision_mean_ms=float(decision_ms.mean()),
        decision_p99_ms=float(np.percentile(decision_ms, 99)),
    )


def _stretches(run: Run, cuts_s: Sequence[float]) -> list[Run]:
    """The run's drones and attempts, clipped to each stretch. Only what they spend is meaningful."""
    if not cuts_s:
        return [run]
    edges = [-np.inf, *cuts_s, np.inf]

    def pieces(start: float, end: float) -> Iterator[tuple[int, float, float]]:
        for number in range(bisect_right(cuts_s, start), bisect_right(cuts_s, end) + 1):
            yield number, max(start, edges[number]), min(end, edges[number + 1])

    drones: list[list[DroneRecord]] = [[] for _ in edges[1:]]
    attempts: list[list[Attempt]] = [[] for _ in edges[1:]]
    for drone in run.drones:
        for number, start, end in pieces(drone.started, drone.ended) if drone.started is not None else ():
            drones[number].append(drone._replace(started=start, ended=end))
    for attempt in run.attempts:
        for number, start, end in pieces(attempt.start, attempt.end):
            attempts[number].append(attempt._replace(start=start, end=end))
    return [replace(run, drones=held, attempts=ran) for held, ran in zip(drones, attempts, strict=True)]
