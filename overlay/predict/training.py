"""Fitting candidates, and judging them on what has become known since. Pure, and too slow for the loop."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from overlay.predict import kin
from overlay.predict.curves import Curves
from overlay.predict.hazards import Steps
from overlay.predict.kin import Floats
from overlay.predict.models import EnergyModel, Models, RuntimeModel, energy_features
from overlay.predict.trees import fit

FEWEST_RUNS = 100
FEWEST_MEASURED = 30  # on one shape
FEWEST_TO_JUDGE = 15
HELD_BACK = 0.1
RUNS_PER_BIN = 2500
BATCH = 500
RUNTIME_ROUNDS, ENERGY_ROUNDS = 30, 100
RUNTIME_SETTINGS: dict[str, float | str] = {
    "objective": "binary:logistic",
    "base_score": 0.5,
    "max_depth": 5,
    "eta": 0.15,
    "min_child_weight": 15,
    "lambda": 60,
    "max_bin": 32,
    "colsample_bytree": 0.5,
}
ENERGY_SETTINGS: dict[str, float | str] = {
    "objective": "reg:pseudohubererror",
    "base_score": 0.0,
    "max_depth": 6,
    "eta": 0.15,
    "lambda": 5,
    "max_bin": 64,
}


class Measurement(Struct, frozen=True, gc=False):
    facts: bytes
    shape: str
    ended_at: float
    wall_s: float
    joules: float


class Lesson(Struct, frozen=True, kw_only=True):
    now: float
    since: float  # runs that ended earlier have been dropped
    # By run, whether it has ended or not.
    facts: list[bytes]
    started_at: list[float]
    time_s: list[float]  # so far, at speed 1
    speed: list[float]
    finished: list[bool]
    measurements: list[Measurement]
    speeds: dict[str, float]
    models: Models | None
    bound_chance: float


class Verdict(Struct, frozen=True, kw_only=True):
    models: Models | None  # to use from now on
    promoted: bool
    reason: str


def train(lesson: Lesson) -> Verdict:
    current = lesson.models or Models()
    runtime, reason = _runtime(lesson, current.runtime)
    reason, energy = f"Run time: {reason}.", current.energy
    if lesson.measurements:
        energy, why = _energy(lesson, current.energy, runtime)
        reason += f" Energy: {why}."
    if runtime is current.runtime and energy is current.energy:
        return Verdict(models=lesson.models, promoted=False, reason=reason)
    models = Models(runtime=runtime, energy=energy, bound_chance=lesson.bound_chance)
    promoted = runtime not in (None, current.runtime) or energy not in (None, current.energy)
    return Verdict(models=models, promoted=promoted, reason=reason)


def _runtime(lesson: Lesson, current: RuntimeModel | None) -> tuple[RuntimeModel | None, str]:
    if (runs := sum(lesson.finished)) < FEWEST_RUNS:
        return current, f"{runs} finished runs are too few to train on; it takes {FEWEST_RUNS}"
    features, ends, log_odds, from_s, known_at = _rows(lesson)
    until = _cut(known_at, current.fitted_until if current else None)
    old, new = known_at <= until, known_at > until
    if min(new.sum(), old.sum()) < FEWEST_TO_JUDGE:
        return current, "too few recent jobs to judge a new model by"
    candidate = RuntimeModel(
        trees=fit(features[old], ends[old], log_odds[old], RUNTIME_ROUNDS, **RUNTIME_SETTINGS),
        trained_at=lesson.now,
        fitted_until=until,
        rows=int(old.sum()),
        reach_s=float(np.sort(from_s[old])[-FEWEST_TO_JUDGE]) + 1,
    )

    def loss(model: RuntimeModel | None) -> float:
        odds = log_odds[new] + (model.corrections(features[new]) * (from_s[new] < model.reach_s) if model else 0)
        return float(np.mean(np.logaddexp(0, odds) - ends[new] * odds))

    ours, theirs = loss(candidate), loss(current)
    figures = f"log loss {ours:.4f} on recent jobs, against {theirs:.4f} for the {'old one' if current else 'rules'}"
    if ours < theirs:
        return candidate, f"the new model is promoted, with {figures}"
    return current, f"the new model is rejected, with {figures}"


def _rows(lesson: Lesson) -> list[Floats]:
    """A row for each step that a run entered: features, whether it ended there, the rules' view, and two times."""
    started_at, time_s, speed = np.array(lesson.started_at), np.array(lesson.time_s), np.array(lesson.speed)
    finished = np.array(lesson.finished)
    # Early steps abound, so they are thinned. That needs no weights, as a row's lot does not depend on its outcome.
    grid_s = np.array(kin.GRID_S)
    last_bins = grid_s.searchsorted(time_s)
    reaching = np.bincount(last_bins, minlength=len(grid_s))[::-1].cumsum()[::-1]
    kept = RUNS_PER_BIN * np.clip(grid_s / 3600, 0.3, 1) / np.maximum(reaching, 1)
    lots = np.random.default_rng(0).random(len(time_s))
    chosen = np.flatnonzero(lots < kept[last_bins])
    parts = []
    for runs in np.array_split(chosen, len(chosen) // BATCH + 1):
        steps = Steps([lesson.facts[n] for n in runs])
        low_s, high_s, ran_s = steps.edges_s[:, :-1], steps.edges_s[:, 1:], time_s[runs, None]
        known_at = started_at[runs, None] + high_s / speed[runs, None]
        entered = np.where(finished[runs, None], ran_s > low_s, ran_s > (low_s + high_s) / 2)
        # A step counts only once it would be over either way: else ends would be seen sooner than survivals.
        fair = (known_at <= lesson.now) & (started_at[runs, None] + low_s / speed[runs, None] >= lesson.since)
        rows = steps.real & entered & fair & (lots[runs, None] < kept[grid_s[:-1].searchsorted(low_s)])
        ends = (finished[runs, None] & (ran_s <= high_s)).astype(np.float32)
        parts.append([column[rows] for column in (steps.features(), ends, steps.log_odds, low_s, known_at)])
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _cut(known_at: Floats, fitted_until: float | None) -> float:
    """What became known later is held back. The current model has not seen it either."""
    latest = float(np.quantile(known_at, 1 - HELD_BACK)) if len(known_at) else 0.0
    return latest if fitted_until is None else max(latest, fitted_until)


def _energy(
    lesson: Lesson, current: EnergyModel | None, runtime: RuntimeModel | None
) -> tuple[EnergyModel | None, str]:
    facts = [m.facts for m in lesson.measurements]
    shapes = np.array([m.shape for m in lesson.measurements])
    ended_at, wall_s, joules = np.array([(m.ended_at, m.wall_s, m.joules) for m in lesson.measurements]).T
    own, _ = kin.unpack(facts)
    until = _cut(ended_at, current.fitted_until if current else None)
    old, core_s = ended_at <= until, wall_s * np.maximum(own[:, kin.CORES], 1)
    fitted: dict[str, NDArray[np.bool_]] = {str(shape): old & (shapes == shape) for shape in np.unique(shapes)}
    watts = {
        s: float(np.median((joules / core_s)[rows])) for s, rows in fitted.items() if rows.sum() >= FEWEST_MEASURED
    }
    judged = {shape: ~old & (shapes == shape) for shape in watts}
    if sum(rows.sum() for rows in judged.values()) < FEWEST_TO_JUDGE:
        return current, "too few measured runs to train and judge a model"
    batches = (facts[n : n + BATCH] for n in range(0, len(facts), BATCH))
    expected_s = np.concatenate([Curves(batch, runtime).times_with(0.5)[:, 0] for batch in batches])

    def table(shape: str, rows: NDArray[np.bool_]) -> tuple[Floats, Floats]:
        return energy_features(own[rows], expected_s[rows] / lesson.speeds.get(shape, 1), shape, watts)

    features, plain = map(np.concatenate, zip(*(table(shape, fitted[shape]) for shape in watts), strict=True))
    labels = np.log(np.concatenate([joules[fitted[shape]] for shape in watts]))
    candidate = EnergyModel(
        trees=fit(features, labels, np.log(plain), ENERGY_ROUNDS, **ENERGY_SETTINGS),
        trained_at=lesson.now,
        fitted_until=until,
        rows=len(labels),
        watts=watts,
    )

    def error(model: EnergyModel | None) -> float:
        errors = [
            model.joules(own[rows], expected_s[rows], shape, lesson.speeds.get(shape, 1)) - joules[rows]
            if model and shape in model.watts
            else table(shape, rows)[1] - joules[rows]
            for shape, rows in judged.items()
            if rows.any()
        ]
        return float(np.abs(np.concatenate(errors)).mean())

    ours, theirs, simple = error(candidate), error(current), error(None)
    figures = f"an error of {ours:.0f} J on recent jobs, against {simple:.0f} J for watts x predicted time"
    figures += f" and {theirs:.0f} J for the old one" if current else ""
    if ours < min(theirs, simple):
        return candidate, f"the new model is promoted, with {figures}"
    return (current if theirs < simple else None), f"the new model is rejected, with {figures}"
