"""What `overlay model` does. It only reads the state, so it works beside a daemon and without one."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from overlay.daemon.fleet import Fleet
from overlay.daemon.predictions import read_models, replayed
from overlay.model.history import EnergySource, JobRun
from overlay.policy.decide import predicts
from overlay.pool.client import Pool, PoolError
from overlay.pool.messages import Interest, ReadHistory
from overlay.predict.predictor import Report, train
from overlay.setup import Setup
from overlay.store.model_file import ModelFile
from overlay.store.runs import MOST_RUNS, Runs, merged
from overlay.store.store import Store

log = logging.getLogger(__name__)


class Trained(Struct, kw_only=True):
    promoted: bool
    reason: str
    stored_runs: int
    pool_runs: int  # that were not stored
    file: str


class ShapeOutlook(Struct, kw_only=True):
    speed: float
    speed_hint: float | None
    comparisons: int  # of its jobs with their siblings on other shapes
    queue_wait_s: float | None  # None until its site has been asked for a drone
    boot_s: float


class Energy(Struct, kw_only=True):
    runs: int
    kwh: float


class Knowledge(Struct, kw_only=True):
    file: str
    warnings: list[str]
    stored_runs: int
    lower_bounds: int
    predictor: Report
    shapes: dict[str, ShapeOutlook]
    energy: dict[EnergySource, Energy]


async def train_now(setup: Setup) -> Trained:
    file = ModelFile(setup.state_file)
    with Store(setup.state, write=False) as store:
        # The cursors come first: a daemon may store more in between.
        cursors, stored, expected = Runs(store).cursors(), Runs(store).all(), Fleet(store).notes.trained
    found, running = await _from_pool(setup, cursors)
    runs = sorted(merged(stored, found).values(), key=lambda run: run.ended_at or 0)
    models, trouble = read_models(file, expected=expected)
    if trouble:
        log.warning("%s", trouble)
    promoted, reason = False, "No job has ended yet, so there is nothing to train on."
    if lesson := replayed(setup, models, [*runs[-MOST_RUNS:], *running]).lesson(time.time(), force=True):
        verdict = train(lesson)
        promoted, reason = verdict.promoted, verdict.reason
        if verdict.models and verdict.models is not models:
            file.write(verdict.models.to_bytes())
    return Trained(
        promoted=promoted,
        reason=reason,
        stored_runs=len(stored),
        pool_runs=len(runs) - len(stored),
        file=str(file.path),
    )


async def known_runs(setup: Setup) -> list[JobRun]:
    """The stored ones, and those of the pool's history that are newer, in the order of their ends."""

    def read() -> tuple[dict[str, str], list[JobRun]]:
        with Store(setup.state, write=False) as store:
            return Runs(store).cursors(), Runs(store).all()

    cursors, stored = await asyncio.to_thread(read)
    found, _ = await _from_pool(setup, cursors)
    return sorted(merged(stored, found).values(), key=lambda run: run.ended_at or 0)[-MOST_RUNS:]


async def _from_pool(setup: Setup, cursors: dict[str, str]) -> tuple[list[JobRun], Sequence[JobRun]]:
    """The runs that have ended since the cursors, and those that go on: without them, jobs would look short."""
    found: list[JobRun] = []
    async with Pool(setup.config.pool) as pool:
        try:
            schedds = await pool.schedds()
            interest = Interest(instance=setup.config.name, offers={}, default_runtime_s=setup.default_runtime_s)
            view = await pool.observe(interest)
        except PoolError as error:
            log.warning("%s. Only the stored runs are used", str(error).rstrip("."))
            return [], ()
        for name in schedds:
            try:
                request = ReadHistory(schedd=name, instance=setup.config.name, cursor=cursors.get(name))
                found += (await pool.history(request))[0]
            except PoolError as error:
                log.warning("cannot read the history of %s: %s", name, error)
    ended = {(run.job, run.started_at) for run in found}
    return found, [run for run in view.running if (run.job, run.started_at) not in ended]


def knowledge(setup: Setup) -> Knowledge:
    file, now = ModelFile(setup.state_file), time.time()
    with Store(setup.state, write=False) as store:
        runs, notes = Runs(store).all(), Fleet(store).notes
    models, trouble = read_models(file, expected=notes.trained)
    warnings = [trouble] if trouble else []
    if not predicts(setup.policy):
        warnings.append(
            f"policy {setup.policy.name}, as configured, uses no predictions, and the daemon trains no model"
        )
    report = replayed(setup, models, runs).report()
    speeds, shapes = {speed.shape: speed for speed in report.speeds}, {}
    for key, design in setup.designs.items():
        shape, speed = notes.start_times.marked(design.shape, now), speeds.get(key)
        shapes[key] = ShapeOutlook(
            speed=speed.speed if speed else shape.speed,
            speed_hint=setup.speed_hints.get(key),
            comparisons=speed.comparisons if speed else 0,
            queue_wait_s=shape.start_s - shape.boot_s if shape.site in notes.start_times.sites else None,
            boot_s=shape.boot_s,
        )
    return Knowledge(
        file=str(file.path),
        warnings=warnings,
        stored_runs=len(runs),
        lower_bounds=sum(not run.finished for run in runs),
        predictor=report,
        shapes=shapes,
        energy={
            source: Energy(runs=count, kwh=sum(run.joules or 0 for run in runs if run.energy_source == source) / 3.6e6)
            for source, count in Counter(run.energy_source for run in runs if run.energy_source).items()
        },
    )
