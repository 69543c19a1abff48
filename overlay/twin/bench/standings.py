"""The contenders' results, pooled and ranked."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean

from msgspec import Struct

from overlay.model.wording import counted
from overlay.twin.bench.samples import Result, Sample
from overlay.twin.bench.significance import Estimate, Ranking, estimate, rank


class Standing(Struct, frozen=True, kw_only=True):
    name: str
    bill: float  # of all its runs
    relative_bill: Estimate | None  # 1 is the mean of the contenders
    raw_slo: Estimate | None
    steady_slo: Estimate | None  # None if the windows cover every job
    switch_cost: Estimate | None
    decision_mean_ms: float
    decision_p99_ms: float
    jobs_done: int
    unfinished: dict[str, int]


class Standings(Struct, frozen=True, kw_only=True):
    samples: int
    contenders: list[Standing]  # the lowest bill first
    by_bill: Ranking
    by_steady_slo: Ranking
    warnings: list[str]


def standings(results: Mapping[str, Sequence[Result]], *, parts_of_one_run: bool = False) -> Standings:
    """Each contender has the same samples in the same order. Runs weigh the same; parts of one, by their size."""
    samples = {name: [sample for result in own for sample in result.samples] for name, own in results.items()}
    usual = [fmean(sample.bill for sample in paired) for paired in zip(*samples.values(), strict=True)]
    scales = [fmean(usual)] * len(usual) if parts_of_one_run else usual
    bills = {
        name: [1 + (s.bill - mean) / (scale or 1) for s, mean, scale in zip(own, usual, scales, strict=True)]
        for name, own in samples.items()
    }
    misses = {
        name: [
            (s.steady_jobs - s.steady_met) / (1 if parts_of_one_run else s.steady_jobs) for s in own if s.steady_jobs
        ]
        for name, own in samples.items()
    }
    by_bill = rank(bills)
    contenders = [
        _standing(name, results[name], samples[name], bills[name], parts_of_one_run) for name in by_bill.order
    ]
    return Standings(
        samples=len(usual),
        contenders=contenders,
        by_bill=by_bill,
        by_steady_slo=rank(misses),
        warnings=_warnings(contenders) + _failures(results),
    )


def _standing(name: str, results: Sequence[Result], samples: list[Sample], bills: list[float], parts: bool) -> Standing:
    raw = _shares([(s.met, s.jobs) for s in samples], parts)
    steady = _shares([(s.steady_met, s.steady_jobs) for s in samples], parts)
    unfinished = sum((Counter(result.unfinished) for result in results), Counter[str]())
    return Standing(
        name=name,
        bill=sum(sample.bill for sample in samples),
        relative_bill=estimate(bills),
        raw_slo=estimate(list(raw.values())),
        steady_slo=estimate(list(steady.values())),
        switch_cost=estimate([share - raw[number] for number, share in steady.items()]),
        decision_mean_ms=fmean(result.decision_mean_ms for result in results),
        decision_p99_ms=fmean(result.decision_p99_ms for result in results),
        jobs_done=sum(sample.jobs for sample in samples) - unfinished.total(),
        unfinished=dict(unfinished),
    )


def _shares(counts: list[tuple[int, int]], parts: bool) -> dict[int, float]:
    """By the number of the sample: values whose mean is the share, and whose spread gives its interval."""
    if not parts or not (jobs := sum(whole for _, whole in counts)):
        return {number: met / whole for number, (met, whole) in enumerate(counts) if whole}
    # The usual linearisation of a ratio: a quiet day must not weigh as much as a busy one.
    share = sum(met for met, _ in counts) / jobs
    return {number: share + (met - share * whole) * len(counts) / jobs for number, (met, whole) in enumerate(counts)}


def failure_warning(name: str, plans: int) -> str:
    failed = counted(plans, "plan")
    return f"{name} failed to make {failed}, which the default made instead. `overlay simulate` says why."


def _failures(results: Mapping[str, Sequence[Result]]) -> list[str]:
    return [
        failure_warning(name, count)
        for name, own in results.items()
        if (count := sum(result.failed_plans for result in own))
    ]


def _warnings(contenders: Sequence[Standing]) -> list[str]:
    warnings = []
    if len({contender.jobs_done for contender in contenders}) > 1:
        done = ", ".join(f"{contender.name} {contender.jobs_done}" for contender in contenders)
        warnings.append(
            f"THE BILLS ARE NOT COMPARABLE: the contenders finish different numbers of jobs ({done}),"
            " and a job that never runs costs nothing."
        )
    sufferers: dict[tuple[str, int], list[str]] = {}
    for contender in contenders:
        for cause in contender.unfinished.items():
            sufferers.setdefault(cause, []).append(contender.name)
    return warnings + [
        f"With {', '.join(names)}, {counted(count, 'job')} never finished: {reason}"
        for (reason, count), names in sufferers.items()
    ]
