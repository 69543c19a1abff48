"""The daemon's two tasks that learn: one stores the runs that end, and one trains. Planning waits for neither."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence, Set
from contextlib import suppress
from functools import partial
from typing import TypeVar

from overlay.daemon import data, energy
from overlay.daemon.fleet import Fleet
from overlay.daemon.historian import Historian, Question
from overlay.daemon.predictions import Forecast, Predictions, read_models, replayed
from overlay.model.history import JobRun, Submission
from overlay.model.site import Shape
from overlay.model.wording import counted
from overlay.policy.decide import predicts
from overlay.pool.client import Pool, PoolError
from overlay.pool.messages import PoolView, ReadHistory
from overlay.predict.predictor import Accuracy, Predictor, train
from overlay.predict.training import Lesson
from overlay.setup import Setup
from overlay.store.model_file import ModelFile
from overlay.store.runs import Runs
from overlay.store.store import StoreError

log = logging.getLogger(__name__)
T = TypeVar("T")

# Planning may use the predictor after each such batch of runs.
BATCH = 2000
# The first plan after a start waits this long for the stored runs, as one without estimates withdraws the routes.
FIRST_WAIT_S = 5
RETRY_CYCLES = 10


class Learner:
    def __init__(self, setup: Setup, fleet: Fleet, warn: Callable[[str, str | None], None]) -> None:
        self._setup, self._fleet, self._warn = setup, fleet, warn
        self._runs, self._file = Runs(fleet.store), ModelFile(setup.state_file)
        self._historian = Historian()
        self._pool = Pool(setup.config.pool)  # a worker of its own: a first reading takes many seconds
        self._predictions, self._plain = Predictions(), Predictions()
        self._made_from: object = None
        self._model_trouble: str | None = None
        self._told: set[str] = set()  # the schedds whose trouble has been warned of
        self._cut_short: list[JobRun] = []
        self._settled = -1
        self._seen = self._has_modes = self._owes_a_lesson = False
        self.on_runs: list[Callable[[Sequence[JobRun]], None]] = []  # each is told of the runs that are news
        self._loaded, self._may_read, self._may_train = asyncio.Event(), asyncio.Event(), asyncio.Event()
        # One is held while the predictor is in use, and one while it and the stored runs differ.
        self._using, self._storing = asyncio.Lock(), asyncio.Lock()

    def reconfigure(self, setup: Setup) -> None:
        self._setup, self._historian, self._told = setup, Historian(), set()
        self._warn("model", self._model_trouble)

    async def run(self) -> None:
        self._may_train.set()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._repeat("training", self._may_train, self._tend_models))
                tasks.create_task(self._repeat("learning", self._may_read, self._tend_history))
        finally:
            await self._pool.close()

    async def forecast(self, view: PoolView, nodes: Set[Submission] = frozenset()) -> Forecast:
        """Once a cycle."""
        self._seen = not view.stale
        self._has_modes |= any(job.reducible for job in view.jobs)
        self._cut_short += view.cut_short
        self._historian.notice(view)
        self._may_read.set()
        self._may_train.set()
        if not self._loaded.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(FIRST_WAIT_S):
                    await self._loaded.wait()
            self._loaded.set()
        try:
            forecast = await self._use(self._predictions.forecast, self._setup, view, time.time(), nodes)
        except Exception as error:  # models advise, and planning does without them
            log.debug("prediction failed", exc_info=True)
            self._warn("prediction", f"prediction failed, so jobs are planned by their declared times: {error!r}")
            with suppress(Exception):
                return await self._use(self._plain.forecast, self._setup, view, time.time(), nodes)
            return Forecast()
        self._warn("prediction", None)
        return forecast

    async def accuracy(self) -> Accuracy | None:
        return await self._use(predictor.accuracy) if (predictor := self._predictions.predictor) else None

    async def _repeat(self, topic: str, wake: asyncio.Event, step: Callable[[], Awaitable[bool]]) -> None:
        """A step says whether it had work. One that had none does not show that a trouble is over."""
        while True:
            await wake.wait()
            wake.clear()
            try:
                worked = await step()
            except Exception as error:
                self._warn(topic, f"{topic} failed: {error if isinstance(error, StoreError) else repr(error)}")
                self._loaded.set()
                await asyncio.sleep(RETRY_CYCLES * self._setup.config.cycle_s)
            else:
                if worked:
                    self._warn(topic, None)

    async def _use(self, call: Callable[..., T], *arguments: object) -> T:
        async with self._using:
            return await asyncio.to_thread(call, *arguments)

    async def _tend_history(self) -> bool:
        worked = False
        if cut_short := list(self._cut_short):
            await self._keep(cut_short)
            del self._cut_short[: len(cut_short)]
            worked = True
        if self._settled != self._fleet.measured:
            await self._settle()
            worked = True
        if not self._seen:
            return worked
        if self._pool.config != self._setup.config.pool:
            await self._pool.close()
            self._pool = Pool(self._setup.config.pool)
        historian, cycle_s = self._historian, self._setup.config.cycle_s
        if historian.wants_list(cycle_s):
            with suppress(PoolError):  # planning says so
                historian.listed(await self._pool.schedds())
        for question in historian.questions(cycle_s):
            worked |= await self._ask(historian, question)
        troubles = historian.troubles()
        for name in self._told - troubles.keys():
            self._warn(f"history of {name}", None)
        for name in troubles.keys() - self._told:
            cure = "Nothing is learnt from its jobs. Check its HISTORY file, and HISTORY_HELPER_MAX_CONCURRENCY"
            self._warn(f"history of {name}", f"cannot read the history of {name}: {troubles[name].rstrip('.')}. {cure}")
        self._told = set(troubles)
        return worked

    async def _ask(self, historian: Historian, question: Question) -> bool:
        """Whether it answered."""
        name, config = question.schedd, self._setup.config
        last = (await asyncio.to_thread(self._runs.cursors)).get(name)
        try:
            request = ReadHistory(schedd=name, instance=config.name, cursor=last, missed=question.missed)
            runs, cursor = await self._pool.history(
                request, lambda reads: data.learn(self._fleet.notes.throughput, config, reads, time.time())
            )
        except PoolError as error:
            historian.failed(question, str(error), config.cycle_s)
            return False
        historian.answered(question, {run.job for run in runs}, config.cycle_s)
        if runs and (news := await self._keep(runs, first=last is None)) and last is None:
            log.info("read %s from the history of %s", counted(news, "run"), name)
        if cursor != last:
            await asyncio.to_thread(self._runs.move_cursor, name, cursor)
        return True

    async def _keep(self, runs: Sequence[JobRun], *, first: bool = False) -> int:
        """Returns how many were news. A schedd's `first` runs are older than what is known, so all is learnt anew."""
        async with self._storing:
            news = await asyncio.to_thread(
                lambda: self._runs.add([energy.modelled(run, self._shape(run.shape)) for run in runs])
            )
            for listener in self.on_runs:
                listener(news)
            if first and news:
                self._made_from = None
                self._may_train.set()
            for start in () if first else range(0, len(news), BATCH):
                await self._use(self._predictions.ended, news[start : start + BATCH])
        if any(run.drone and run.drone not in self._fleet.drones for run in news):
            await self._settle()
        return len(news)

    async def _settle(self) -> None:
        """A drone's measurement and its runs arrive in either order."""

        def share() -> list[JobRun]:
            first = []
            for drone, runs in self._runs.unsettled():
                self._runs.replace(shares := energy.shared(drone, runs, self._shape(drone.shape_key)))
                first += [new for old, new in zip(runs, shares, strict=True) if old.energy_source != new.energy_source]
            return first

        async with self._storing:
            measured = self._fleet.measured
            await self._use(self._predictions.measured, await asyncio.to_thread(share))
            self._settled = measured

    def _shape(self, key: str) -> Shape | None:
        return design.shape if (design := self._setup.designs.get(key)) else None

    async def _tend_models(self) -> bool:
        if (source := await self._source()) != self._made_from:
            await self._load(source)
        self._loaded.set()
        predictions = self._predictions
        if predictor := predictions.predictor:
            # A lesson is given once, so after a failure none would be due, and nothing would be tried.
            if lesson := await self._use(partial(predictor.lesson, force=self._owes_a_lesson), time.time()):
                self._owes_a_lesson = True
                await self._train(predictions, predictor, lesson, source)
            self._owes_a_lesson = False
        return True

    async def _train(
        self, predictions: Predictions, predictor: Predictor, lesson: Lesson, source: tuple[object, ...]
    ) -> None:
        verdict = await asyncio.to_thread(train, lesson)
        if await self._source() != self._made_from:
            return  # `overlay model train` was quicker, or a schedd's history has come
        await self._use(predictor.adopt, verdict)
        log.info("trained, and %s. %s", "promoted a model" if verdict.promoted else "promoted none", verdict.reason)
        if (models := verdict.models) and models is not lesson.models:
            await self._use(predictions.renew)
            await asyncio.to_thread(lambda: self._file.write(models.to_bytes()))
            version = await asyncio.to_thread(self._file.version)
            self._made_from = self._made_from and (*source[:-1], version)
            self._note_model(found=True, trouble=None)

    def _predicts(self) -> bool:
        """Modes are chosen by predictions under any policy."""
        return predicts(self._setup.policy) or (self._has_modes and self._setup.policy.prediction)

    async def _source(self) -> tuple[object, ...]:
        """What a predictor is made from, beside the runs."""
        return self._predicts(), self._setup.speed_hints, await asyncio.to_thread(self._file.version)

    async def _load(self, source: tuple[object, ...]) -> None:
        setup, predictor = self._setup, None
        async with self._storing:
            if self._predicts():
                models, trouble = await asyncio.to_thread(read_models, self._file, expected=self._fleet.notes.trained)
                self._note_model(found=models is not None, trouble=trouble)
                runs = await asyncio.to_thread(self._runs.all)
                predictor = await asyncio.to_thread(replayed, setup, models, runs)
                by = f"the model in {self._file.path}" if models else "rules"
                log.info("predicting by %s, from %s", by, counted(len(runs), "stored run"))
            self._predictions, self._made_from = Predictions(predictor), source

    def _note_model(self, *, found: bool, trouble: str | None) -> None:
        self._fleet.notes.trained |= found
        self._model_trouble = trouble
        self._warn("model", trouble)
