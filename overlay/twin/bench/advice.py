"""`overlay tune`: the default policy's best options on the earlier part of a history, judged on the later part."""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from overlay.model.errors import BadInput
from overlay.model.snapshot import PolicySettings
from overlay.model.wording import counted, span
from overlay.policy.market import OPTIONS
from overlay.policy.registry import DEFAULT
from overlay.twin.bench.samples import Result, Slo, measure
from overlay.twin.bench.significance import Estimate, estimate
from overlay.twin.bench.tune import NOISE, best_of, first_days, search, whole_bill
from overlay.twin.engine import simulate
from overlay.twin.traces.trace import Trace
from overlay.twin.tuned import Trial, settings_for
from overlay.twin.world import World

LADDERS: dict[str, tuple[float, ...]] = {
    "haste": (0.25, 0.5, 1, 2, 4),
    "caution": (0.1, 0.3, 1, 3, 10),
    "spare": (0, 0.5, 1, 2, 4),
    "idle_minutes": (1, 2, 0, 10, 20),  # 0 stands for the configured `idle_exit`, by default 5 minutes
}
SEARCHED_SHARE = 2 / 3  # of the jobs
LEAST_JOBS, LEAST_SPAN_S = 100, 12 * 3600
BLOCKS = 6  # into which the later part is cut, for the intervals
CONFIGURED, TUNED = "as configured", "tuned"


class Verdict(Struct, frozen=True, kw_only=True):
    """On the later part."""

    name: str
    bill: float
    gain: Estimate  # the share of the configured policy's bill that it saves
    unfinished: int  # jobs
    met_slo: float  # the share of jobs
    failed_plans: int  # which the default policy made instead

    @property
    def is_sure(self) -> bool:
        return self.gain.mean > (self.gain.margin or 0)


class Advice(Struct, frozen=True, kw_only=True):
    searched_jobs: int
    judged_jobs: int
    trials: list[Trial]  # on the earlier part
    verdicts: list[Verdict]  # the lowest bill first
    change: dict[str, object] | None  # to the configuration, if tuning gains
    better: Verdict | None  # another policy that gains more
    better_change: dict[str, object] | None


class Tuning:
    def __init__(self, world: World, trace: Trace, others: Sequence[str], slo_s: float) -> None:
        jobs = trace.jobs
        if len(jobs) < LEAST_JOBS or (span_s := jobs[-1].submit_s - jobs[0].submit_s) < LEAST_SPAN_S:
            raise BadInput(
                f"Tuning needs {counted(LEAST_JOBS, 'job')} over {span(LEAST_SPAN_S)}. Give a longer history"
            )
        cut_s = min(jobs[int(SEARCHED_SHARE * len(jobs))].submit_s - jobs[0].submit_s, 0.8 * span_s)
        self._earlier = first_days(trace, max(cut_s, 0.2 * span_s) / 86400)
        self._later = _rest_of(trace, self._earlier)
        if not self._later.jobs:
            raise BadInput("Every workflow of this history begins early on, so nothing is left to judge by")
        self._world, self._slo_s, configured = world, slo_s, world.setup.policy
        self._default = replace(
            configured, name=DEFAULT, options=configured.options if configured.name == DEFAULT else {}
        )
        self._policies = {CONFIGURED: configured}
        self._policies |= {name: settings_for(name, configured) for name in others if name != configured.name}

    def tasks(self) -> list[Callable[[], tuple[list[Trial], Result]]]:
        """The search, which is the longest, comes first."""
        return [self._search, *(partial(self._judge, policy, []) for policy in self._policies.values())]

    def conclude(self, outcomes: Sequence[tuple[list[Trial], Result]]) -> Advice:
        trials, results = outcomes[0][0], dict(zip((TUNED, *self._policies), (r for _, r in outcomes), strict=True))
        verdicts = {name: _verdict(name, result, results[CONFIGURED]) for name, result in results.items()}
        policies = self._policies | {TUNED: replace(self._default, options=_changed(best_of(trials).options))}
        ranked = sorted(verdicts.values(), key=lambda verdict: verdict.bill)
        # Losing jobs is no way to save, and the gain of a policy that fails is not its own.
        sound = [v for v in ranked if v.unfinished <= verdicts[CONFIGURED].unfinished and not v.failed_plans]
        gaining = [v for v in sound if v.gain.mean > NOISE]
        best = gaining[0] if gaining and gaining[0].gain.mean > verdicts[TUNED].gain.mean + NOISE else None
        return Advice(
            searched_jobs=len(self._earlier.jobs),
            judged_jobs=len(self._later.jobs),
            trials=trials,
            verdicts=ranked,
            change=_as_configuration(policies[TUNED]) if verdicts[TUNED] in gaining else None,
            better=best,
            better_change=_as_configuration(policies[best.name]) if best else None,
        )

    def _search(self) -> tuple[list[Trial], Result]:
        def bill(options: dict[str, float]) -> float:
            return whole_bill(self._world, self._earlier, replace(self._default, options=options))

        trials = search(LADDERS, OPTIONS | self._default.options, bill)
        return self._judge(replace(self._default, options=best_of(trials).options), trials)

    def _judge(self, policy: PolicySettings, trials: list[Trial]) -> tuple[list[Trial], Result]:
        first_s, last_s = self._later.jobs[0].submit_s, self._later.jobs[-1].submit_s
        cuts_s = [first_s + (last_s - first_s) * n / BLOCKS for n in range(1, BLOCKS)]
        return trials, measure(simulate(self._world, self._later, policy), Slo(self._slo_s, 0), cuts_s)


def last_days(trace: Trace, days: float) -> Trace:
    return _rest_of(trace, first_days(trace, (trace.jobs[-1].submit_s - trace.jobs[0].submit_s) / 86400 - days))


def _rest_of(trace: Trace, earlier: Trace) -> Trace:
    ids = {job.id for job in earlier.jobs}
    rest = [job for job in trace.jobs if job.id not in ids]
    return replace(trace, jobs=[replace(job, parents=tuple(p for p in job.parents if p not in ids)) for job in rest])


def _verdict(name: str, result: Result, configured: Result) -> Verdict:
    usual = sum(sample.bill for sample in configured.samples) or 1
    pairs = zip(configured.samples, result.samples, strict=True)
    gain = estimate([BLOCKS * (theirs.bill - own.bill) / usual for theirs, own in pairs])
    assert gain
    return Verdict(
        name=name,
        bill=sum(sample.bill for sample in result.samples),
        gain=gain,
        unfinished=sum(result.unfinished.values()),
        met_slo=sum(sample.met for sample in result.samples) / sum(sample.jobs for sample in result.samples),
        failed_plans=result.failed_plans,
    )


def _changed(options: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in options.items() if value != OPTIONS[name]}


def _as_configuration(policy: PolicySettings) -> dict[str, object]:
    theta = {"theta": policy.theta} if policy.name == "threshold" else {}
    return {"policy": {"name": policy.name, **theta, "options": policy.options}}
