"""What every back end must do. A back end's tests subclass `Contract`, and give it a fixture `rig` with a `Rig`.

The fixture may last for the whole class: each test has drones of its own, and cancels them when it ends.
"""

import asyncio
import inspect
import secrets
import time
from contextlib import AsyncExitStack, asynccontextmanager
from typing import ClassVar

import pytest
import yaml

from overlay.model.drone import Outcome, drone_name
from overlay.model.lifecycle import Phase
from overlay.setup import load_setup
from overlay.sites.backend import DroneSpec, Full, SiteError, Unsure
from overlay.sites.registry import open_backend

AWKWARD = """a b'c"d $(echo e) `echo f` ${HOME}; * é"""
SECRET = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJjb250cmFjdCJ9.c2VjcmV0LW9mLXRoZS1jb250cmFjdA"
SCRIPT = f"#!/bin/sh\n# {SECRET}\necho 'the drone speaks'\nexec sleep 300\n"
CASES = {"pending", "paging", "lost_reply", "outage", "full", "unknown_state", "vanish", "text", "status_calls", "logs"}
PATIENCE_S = 120


class Rig:
    """A site, and the means to make it misbehave. Any method may be async, and so may any context manager."""

    instance, site = "lab", "hpc"
    # Why a case, one of CASES, cannot apply to this back end. Its tests are skipped, with this as the reason.
    cannot: ClassVar[dict[str, str]] = {}
    # How many drones make a crowd. Within `paging` they must need several pages.
    crowd = 5

    def open(self, *, pending=False, text=None):
        """Return a new back end and the design of one of its shapes; see `opened`.

        With `pending`, its drones wait for ever. With `text`, that is in an option or name which reaches the site.
        """
        raise NotImplementedError

    def start(self, remote_id):
        """Make this drone run, if the site does not do that by itself."""

    def settle(self, remote_id):
        """Finish what a cancel began, if the site does not do that by itself."""

    def text_of(self, remote_id):
        """The `text` of `open`, as the site has it."""
        raise NotImplementedError

    def status_calls(self):
        """How many calls for the state of drones the site has had so far."""
        raise NotImplementedError

    def vanish(self, remote_id):
        """Make the site forget this drone, as if it had never been."""
        raise NotImplementedError

    def paging(self):
        """A context in which the site lists two or so drones a page."""
        raise NotImplementedError

    def lost_reply(self):
        """A context in which the site starts what is launched, but its answer never arrives."""
        raise NotImplementedError

    def outage(self):
        """A context in which the site is down, while its drones live on."""
        raise NotImplementedError

    def full(self):
        """A context in which the site's quota or capacity is used up."""
        raise NotImplementedError

    def unknown_state(self, remote_id):
        """A context in which the site lists this drone in a state that nobody has heard of."""
        raise NotImplementedError


def opened(config, path, site="hpc"):
    """Save a whole configuration, and return what `Rig.open` does, for the site's first shape."""
    path.write_text(yaml.safe_dump(config))
    setup = load_setup(path)
    design = next(design for design in setup.designs.values() if design.shape.site == site)
    return open_backend(setup.place(site, setup.config.sites[site])), design


async def _done(result):
    return await result if inspect.isawaitable(result) else result


class Trial:
    """One test's use of a rig."""

    def __init__(self, rig):
        self.rig = rig
        self.ids = {}
        self._backends = []

    def needs(self, case):
        if reason := self.rig.cannot.get(case):
            pytest.skip(f"{case}: {reason}")

    async def open(self, **how):
        self.backend, self.design = await _done(self.rig.open(**how))
        self._backends.append(self.backend)

    def name(self, instance=None, site=None):
        site = site or self.rig.site
        return drone_name(instance or self.rig.instance, site, self.design.shape.name, secrets.token_hex(5))

    async def launch(self, name=None):
        name = name or self.name()
        self.ids[name] = await self.backend.launch(DroneSpec(name=name, design=self.design, script=SCRIPT))
        return name

    async def running(self):
        name = await self.launch()
        await _done(self.rig.start(self.ids[name]))
        await self.until(name, Phase.RUNNING)
        return name

    async def cancel(self, *names, only_pending):
        await self.backend.cancel([self.ids[name] for name in names], only_pending=only_pending)

    async def survey(self):
        return await self.backend.survey(list(self.ids.values()))

    async def until(self, name, *phases):
        """The drone's row once it is in one of these phases, of which None is not being listed."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            try:
                if ((row := (await self.survey()).get(name)) and row.phase) in phases:
                    return row
            except Unsure as error:  # a busy site may miss an answer, and the daemon would ask again too
                row = error
            assert time.monotonic() < deadline, f"{name} is {row}, and not {phases}"
            await asyncio.sleep(0.2)

    async def gone(self, name):
        await _done(self.rig.settle(self.ids[name]))
        return await self.until(name, Phase.ENDED, None)

    @asynccontextmanager
    async def during(self, case, *arguments):
        self.needs(case)
        context = getattr(self.rig, case)(*arguments)
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context if hasattr(context, "__aenter__") else stack.enter_context
            await _done(enter(context))
            yield

    async def close(self):
        try:
            if self.ids:
                await self.cancel(*self.ids, only_pending=False)
        finally:
            for backend in self._backends:
                await backend.close()


class Contract:
    @pytest.fixture
    async def trial(self, rig):
        assert rig.cannot.keys() <= CASES and all(rig.cannot.values())
        await (trial := Trial(rig)).open()
        yield trial
        await trial.close()

    async def test_a_rehearsal_launches_nothing(self, trial):
        assert list(trial.backend.problems()) == []
        before = await trial.survey()
        await trial.backend.rehearse(trial.design)
        assert (await trial.survey()).keys() <= before.keys()

    async def test_a_drone_is_launched_listed_and_cancelled(self, trial):
        name = await trial.running()
        row = (await trial.survey())[name]
        assert (row.remote_id, row.outcome, row.hopeless, row.suspended) == (trial.ids[name], None, False, False)
        assert row.elapsed_s is None or 0 <= row.elapsed_s < 3 * PATIENCE_S
        await trial.cancel(name, only_pending=False)
        row = await trial.gone(name)
        assert row is None or row.outcome is not None
        await trial.cancel(name, only_pending=False)

    async def test_a_daemon_that_has_lost_its_state_finds_a_drone_by_name(self, trial):
        name = await trial.running()
        await trial.backend.close()
        await trial.open()
        row = (await trial.backend.survey([]))[name]
        assert (row.remote_id, row.phase) == (trial.ids[name], Phase.RUNNING)

    async def test_the_log_of_an_ended_drone_is_collected_once(self, trial):
        name = await trial.running()
        await trial.cancel(name, only_pending=False)
        await trial.gone(name)
        # A site may start a drone and kill it before its first word, so only the removal is certain.
        logs = await trial.backend.collect_logs([name, unheard_of := trial.name()])
        assert logs.keys() <= {name, unheard_of} and not logs.get(unheard_of) and SECRET not in logs.get(name, "")
        trial.needs("logs")
        assert not (await trial.backend.collect_logs([name])).get(name)

    async def test_cancelling_only_the_pending_spares_a_drone_that_runs(self, trial):
        name = await trial.running()
        await trial.cancel(name, only_pending=True)
        assert (await trial.survey())[name].phase is Phase.RUNNING

    async def test_cancelling_only_the_pending_ends_a_drone_that_waits(self, trial):
        trial.needs("pending")
        running = await trial.running()
        await trial.open(pending=True)
        waiting = await trial.launch()
        assert not (await trial.until(waiting, Phase.PENDING)).hopeless
        await trial.cancel(running, waiting, only_pending=True)
        row = await trial.gone(waiting)
        assert row is None or row.outcome is Outcome.CANCELLED
        assert (await trial.survey())[running].phase is Phase.RUNNING

    async def test_every_page_is_read(self, trial):
        trial.needs("paging")
        names = {await trial.launch() for _ in range(trial.rig.crowd)}
        async with trial.during("paging"):
            assert names <= (await trial.survey()).keys()

    async def test_one_status_call_covers_all_drones(self, trial):
        trial.needs("status_calls")
        names = {await trial.launch() for _ in range(trial.rig.crowd)}
        await trial.survey()  # the first may also log in, or ask for a version
        before = await _done(trial.rig.status_calls())
        assert names <= (await trial.survey()).keys()
        assert await _done(trial.rig.status_calls()) == before + 1

    async def test_a_drone_whose_reply_was_lost_is_found_by_name_and_has_no_twin(self, trial):
        name = trial.name()
        async with trial.during("lost_reply"):
            with pytest.raises(Unsure) as caught:
                await trial.launch(name)
        assert SECRET not in str(caught.value)
        trial.ids[name] = (await trial.until(name, Phase.PENDING, Phase.RUNNING)).remote_id
        # A twin would live on under the same name.
        await trial.cancel(name, only_pending=False)
        await trial.gone(name)

    async def test_an_outage_is_an_error_and_never_an_empty_list(self, trial):
        trial.needs("outage")
        name = await trial.running()
        async with trial.during("outage"):
            for call in (trial.survey, trial.launch, lambda: trial.cancel(name, only_pending=False)):
                with pytest.raises(SiteError) as caught:
                    await call()
                assert str(caught.value) and SECRET not in str(caught.value)
                assert not isinstance(caught.value, Full)
        assert (await trial.survey())[name].phase is Phase.RUNNING

    async def test_a_full_site_says_so_starts_nothing_and_takes_drones_again_later(self, trial):
        name = trial.name()
        async with trial.during("full"):
            with pytest.raises(Full) as caught:
                await trial.launch(name)
        assert str(caught.value) and SECRET not in str(caught.value)
        assert name not in await trial.survey()
        await trial.running()

    async def test_an_unknown_state_ends_nothing(self, trial):
        trial.needs("unknown_state")
        odd, other = await trial.running(), await trial.running()
        async with trial.during("unknown_state", trial.ids[odd]):
            rows = await trial.survey()
        assert (rows[odd].phase, rows[odd].outcome, rows[other].phase) == (Phase.UNKNOWN, None, Phase.RUNNING)

    async def test_a_drone_that_vanishes_is_no_error_and_hides_no_other(self, trial):
        trial.needs("vanish")
        lost, other = await trial.running(), await trial.running()
        await _done(trial.rig.vanish(trial.ids[lost]))
        await trial.until(lost, None)
        assert (await trial.survey())[other].phase is Phase.RUNNING
        await trial.cancel(lost, only_pending=True)
        await trial.cancel(lost, other, only_pending=False)
        await trial.gone(other)

    async def test_quotes_spaces_and_substitutions_stay_text(self, trial):
        trial.needs("text")
        await trial.open(text=AWKWARD)
        name = await trial.running()
        assert await _done(trial.rig.text_of(trial.ids[name])) == AWKWARD

    async def test_the_jobs_of_others_are_not_ours(self, trial):
        instance, site = trial.rig.instance, trial.rig.site
        others = [
            trial.name(instance=f"{instance}-2"),
            trial.name(instance=f"x{instance}"),
            trial.name(site=f"{site}2"),
        ]
        for name in others:
            await trial.launch(name)
        ours = await trial.running()
        assert (await trial.backend.survey([trial.ids[ours]])).keys() & {ours, *others} == {ours}
