"""One site's task: survey it, cancel, launch, and fetch logs. Nothing that it waits for delays another site."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from msgspec.structs import replace

from overlay.config.token import redact
from overlay.daemon.absences import Absences
from overlay.daemon.downtimes import Announcements, by_shape, present
from overlay.daemon.fleet import Fleet
from overlay.daemon.nurse import Nurse
from overlay.daemon.watch import Watch
from overlay.model.backoff import Backoff, back_off
from overlay.model.drone import Drone, Outcome, State, drone_name, shape_in_name
from overlay.model.gang import address_in
from overlay.model.history import EnergySource
from overlay.model.lifecycle import (
    Accepted,
    Listed,
    Phase,
    Rejected,
    Retire,
    Submitting,
    Unanswered,
    Unlisted,
    overrules,
)
from overlay.model.resources import Resources
from overlay.model.site import shape_key
from overlay.model.wording import one_line
from overlay.predict.sick.detector import brake_pause_s
from overlay.setup import Setup
from overlay.sites.backend import Accounting, Backend, DroneSpec, Full, Machines, Place, Refused, SiteError
from overlay.sites.energy import is_plausible, split_rapl
from overlay.sites.registry import open_backend
from overlay.sites.script import drone_script
from overlay.sites.staging import Stager
from overlay.store.store import StoreError

log = logging.getLogger(__name__)

# A site without drones is surveyed only for strays, once in this many cycles.
QUIET_CYCLES = 10
BATCH = 200
# How long after its whole walltime a drone that still runs is taken to be stuck.
OVERDUE_S = 300
# How long a cloud may deny knowing a machine that it has just made.
NEW_VM_S = 300


class SiteRunner:
    def __init__(
        self,
        name: str,
        fleet: Fleet,
        setup: Setup,
        is_advertised: Callable[[str], bool],
        replan: Callable[[], None],
        sees_pool: Callable[[], bool] = lambda: True,
        nurse: Nurse | None = None,
    ) -> None:
        self.name = name
        self.setup = setup
        self.reconciled = False
        self.wake = asyncio.Event()
        self._fleet = fleet
        self._is_advertised = is_advertised
        self._replan = replan
        self._sees_pool = sees_pool
        self._nurse = nurse
        self._absences, self._watch = Absences(), Watch()
        self._ends_known: set[str] = set()  # of the last listing
        self._for_any_node: set[str] = set()
        self._announcements = Announcements(name)
        self._open: tuple[Place, Backend] | None = None
        self._stager: Stager | None = None
        self._trouble: Backoff | None = None
        self._no_accounting: Backoff | None = None
        self._surveyed_at = float("-inf")

    def reconfigure(self, setup: Setup) -> None:
        self.setup, self._trouble, self._no_accounting, self._surveyed_at = setup, None, None, float("-inf")
        self._announcements = Announcements(self.name)
        self.wake.set()

    async def run(self) -> None:
        try:
            while True:
                self.wake.clear()
                if self._trouble is None or time.monotonic() >= self._trouble.until:
                    await self._try_round()
                due_at = self._trouble.until if self._trouble else self._survey_due_at()
                with suppress(TimeoutError):
                    async with asyncio.timeout(due_at - time.monotonic()):
                        await self.wake.wait()
        finally:
            await self._close()

    async def _close(self) -> None:
        if self._stager:
            await self._stager.close()
        if self._open:
            await self._open[1].close()

    async def _try_round(self) -> None:
        known = self._fleet.notes.sites[self.name]
        try:
            await self._round()
        except Exception as error:  # a back end may be anyone's code, and must not end the daemon
            cause = one_line(redact(str(error)) or "no answer in time")
            downtime = present(by_shape(known.config, known, time.time()), time.time())
            if downtime and not isinstance(error, StoreError):
                if (cause := f"it is silent in its {downtime}") != known.error:
                    log.info("site %s: %s", self.name, cause)
            elif cause != known.error:
                foreseen = isinstance(error, SiteError | StoreError | TimeoutError)
                log.warning("site %s: %s", self.name, cause, exc_info=not foreseen)
            known.error = cause
            first_s = min(self.setup.config.cycle_s, 30)
            self._trouble = back_off(self._trouble, cause, time.monotonic(), first_s=first_s, longest_s=300)
            for drone in self._planned():
                self._fleet.report(drone.name, Retire("its site does not answer"), time.time())
            return
        if known.error:
            log.info("site %s answers again", self.name)
        if known.error or not self.reconciled:
            self._replan()
        known.error, self._trouble, self.reconciled = None, None, True

    async def _round(self) -> None:
        place = self.setup.place(self.name, self._fleet.notes.sites[self.name].config)
        if self._open is None or self._open[0] != place:
            await self._close()
            self._open, self._stager = (place, open_backend(place)), Stager(place, self.wake.set)
        backend = self._open[1]
        # A back end has its own deadline for each command. This one is for a back end that misses it.
        deadline_s = 4 * place.config.timeout_s
        if self._trouble or time.monotonic() >= self._survey_due_at():
            self._surveyed_at = time.monotonic()
            async with asyncio.timeout(deadline_s):
                await self._tend(backend, grace_s=2.5 * place.config.timeout_s)
            await self._close_ended(backend, deadline_s)
            await self._announcements.follow(backend, self._fleet.notes.sites[self.name], self.setup.config.cycle_s)
        # Launches go one by one, so that a refusal stops the rest, and give way to the next survey.
        for drone in self._planned():
            await self._launch(backend, drone.name, deadline_s)
            if time.monotonic() >= self._survey_due_at():
                break
        await self._fleet.flush()

    async def _tend(self, backend: Backend, grace_s: float) -> None:
        asked_at = time.monotonic()
        try:
            rows = await backend.survey([drone.remote_id for drone in self._fleet.live(self.name) if drone.remote_id])
        except BaseException:
            self._absences.interrupt()
            raise
        machine = backend.machine if isinstance(backend, Machines) else None
        await self._reconcile(rows, machine)
        self._miss(rows, asked_at, grace_s, machine)
        self._retire_outwaited(rows)
        listed = [(drone, rows[drone.name]) for drone in self._fleet.live(self.name) if drone.name in rows]
        doomed = [row.remote_id for drone, row in listed if drone.retiring and row.phase is Phase.PENDING]
        if doomed:
            await self._cancel(backend, doomed[:BATCH], only_pending=True)
        if stuck := [(drone, row) for drone, row in listed if self._is_overdue(drone, row, machine)][:BATCH]:
            for drone, _ in stuck:
                self._fleet.report(drone.name, Retire("it has outlived its walltime"), time.time())
            await self._cancel(backend, [row.remote_id for _, row in stuck], only_pending=False)
        # What is left of an ended drone goes with its log, if we know the drone.
        spent = [
            row.remote_id
            for name, row in rows.items()
            if row.remains and (row.phase is not Phase.ENDED or name not in self._fleet.drones)
        ]
        if spent := spent + (self._deserted(listed, machine) if machine else []):
            await self._cancel(backend, spent[:BATCH], only_pending=False)

    def _is_overdue(self, drone: Drone, row: Listed, machine: str | None) -> bool:
        """By the site's own count, which a requeue resets. The walltime of an adopted drone is only a guess."""
        elapsed_s = row.elapsed_s or 0
        if machine or self._fleet.notes.sites[self.name].config.backend == "tardis":
            # These keep no count, and their back ends go by our clock. If that is wrong, it must kill no job.
            elapsed_s = min(elapsed_s, self._watch.running_s(drone.name))
        running = row.phase is Phase.RUNNING and not row.suspended
        return running and drone.submitted_at is not None and elapsed_s > drone.walltime_s + OVERDUE_S

    async def _cancel(self, backend: Backend, remote_ids: list[str], *, only_pending: bool) -> None:
        self._fleet.store.check_lead()
        await backend.cancel(remote_ids, only_pending=only_pending)

    def _retire_outwaited(self, rows: Mapping[str, Listed]) -> None:
        """A drone whose own token no longer covers its walltime. That is no fault of its shape's."""
        notes, now = self._fleet.notes, time.time()
        notes.start_by = {name: at for name, at in notes.start_by.items() if name in self._fleet.drones}
        for name, at in notes.start_by.items():
            if now > at and name in rows and rows[name].phase is Phase.PENDING:
                self._fleet.report(name, Retire("it has waited longer than its token allows for"), now)

    def _deserted(self, listed: list[tuple[Drone, Listed]], machine: str) -> list[str]:
        """The ids of the machines that never joined the pool, or have left it."""
        exempt = (Phase.LEAVING, Phase.PENDING) if machine == "pod" else (Phase.LEAVING,)
        absent = [(drone, row) for drone, row in listed if row.phase not in exempt and self._sees_pool()]
        unseen = (drone.name for drone, _ in absent if not self._is_advertised(drone.name))
        self._absences.note(unseen, time.monotonic(), self._fleet.pool_seen_at)
        found = []
        for drone, row in absent:
            design = self.setup.designs.get(drone.shape_key)
            if cause := self._absences.verdict(drone, design.boot_timeout_s if design else 600):
                found.append(row.remote_id)
                if drone.joined_at is None and not drone.retiring:
                    self._fleet.give_up(drone, cause, time.time())
                self._fleet.report(drone.name, Retire(cause), time.time())
        return found

    async def _close_ended(self, backend: Backend, deadline_s: float) -> None:
        if not (ended := self._fleet.awaiting_logs(self.name)[:BATCH]):
            return
        # Fetching a log may remove the last trace of its drone, so the end is stored first.
        await self._fleet.flush()
        accounted = await self._accounted(backend, ended, deadline_s)
        submitted = [drone.name for drone in ended if drone.submitted_at or drone.remote_id]
        self._fleet.store.check_lead()
        async with asyncio.timeout(deadline_s):
            logs = await backend.collect_logs(submitted) if submitted else {}
        for drone in ended:
            metered, text = split_rapl(logs.get(drone.name, ""))
            self._keep_energy(drone, {"slurm": accounted.get(drone.name), "rapl": metered})
            if self._nurse:
                self._nurse.closed(drone, text)
            self._fleet.keep_log(drone.name, text, time.time())

    async def _accounted(self, backend: Backend, ended: list[Drone], deadline_s: float) -> dict[str, float]:
        """Many sites keep no accounts, so a failure is no trouble of the site's."""
        ran = {drone.name: drone.remote_id for drone in ended if drone.remote_id and drone.started_at is not None}
        resting = self._no_accounting and time.monotonic() < self._no_accounting.until
        if resting or not ran or not isinstance(backend, Accounting):
            return {}
        try:
            async with asyncio.timeout(deadline_s):
                joules = {name: float(figure) for name, figure in (await backend.measure_energy(ran)).items()}
        except Exception as error:
            cause = one_line(str(error) or "no answer in time")
            if self._no_accounting is None:
                log.info("site %s gives no measured energy: %s", self.name, cause)
            self._no_accounting = back_off(self._no_accounting, cause, time.monotonic(), first_s=600, longest_s=21600)
            return {}
        self._no_accounting = None
        return joules

    def _keep_energy(self, drone: Drone, best_first: dict[EnergySource, float | None]) -> None:
        for source, joules in best_first.items():
            if joules and is_plausible(joules, drone):
                self._fleet.keep_energy(drone.name, joules, source)
                return
            if joules:
                self._fleet.tell(drone.name, f"cannot have drawn the {joules:.3g} J that {source} gives", time.time())

    async def _reconcile(self, rows: Mapping[str, Listed], machine: str | None) -> None:
        now = time.time()
        ended = [name for name, row in rows.items() if row.phase is Phase.ENDED]
        # A drone that was written off may have come, run and ended between two listings.
        if closed := [name for name in ended if name not in self._ends_known and name not in self._fleet.drones]:
            for name, outcome in (await asyncio.to_thread(self._fleet.store.outcomes, closed)).items():
                if overrules(rows[name], outcome):
                    await self._fleet.recall(name)
                    self._fleet.report(name, rows[name], now)
        self._ends_known = set(ended)
        for name, row in rows.items():
            if name not in self._fleet.drones and row.phase is not Phase.ENDED and not await self._fleet.recall(name):
                self._fleet.add(self._stray(name, row, now), now)
            if machine == "vm" and (drone := self._fleet.drones.get(name)) and _stopped_unseen(drone, row):
                row = replace(row, outcome=Outcome.FAILED, detail="it powered off without having joined the pool")
            self._fleet.report(name, row, now)
            if row.hopeless and (drone := self._fleet.drones.get(name)) and not drone.retiring:
                self._fleet.give_up(drone, f"can never start at its site: {one_line(row.detail)}", now)

    def _miss(self, rows: Mapping[str, Listed], asked_at: float, grace_s: float, machine: str | None) -> None:
        now, missing = time.time(), [drone for drone in self._fleet.live(self.name) if drone.name not in rows]
        self._watch.note(rows, missing)
        for drone in missing:
            unlisted = Unlisted(
                max(NEW_VM_S, 0 if drone.remote_id else grace_s) if machine == "vm" else grace_s,
                self._is_advertised(drone.name),
                evicted=machine == "pod",
                missing_s=self._watch.missing_s(drone.name, asked_at),
                new=machine == "vm" and now - (drone.submitted_at or 0) < NEW_VM_S,
                never_came=self._watch.never_came(drone.name),
            )
            self._fleet.report(drone.name, unlisted, now)

    def _stray(self, name: str, row: Listed, now: float) -> Drone:
        shape_name = shape_in_name(name, self.setup.config.name, self.name) or ""
        design = self.setup.designs.get(shape_key(self.name, shape_name))
        size = design.shape.whole_size if design else Resources(row.cores)
        return Drone(
            name=name,
            site=self.name,
            shape=shape_name,
            size=size,
            held_cores=size.cores,
            price=design.shape.price if design else 0.0,
            walltime_s=design.shape.walltime_s if design else 0,
            requested_at=now - (row.elapsed_s or 0),
            reason="found at its site without a record, and adopted",
            state=State.SUBMITTED,
        )

    async def _launch(self, backend: Backend, name: str, deadline_s: float) -> None:
        fleet = self._fleet
        refusal = await fleet.refusal(fleet.drones[name]) if name in fleet.drones else None
        if (drone := fleet.drones.get(name)) is None or drone.state is not State.PLANNED:
            return
        if refusal:
            fleet.report(name, Retire(f"its site has no room for it after all: {refusal}"), time.time())
            return
        if fleet.notes.health.pause(drone.design, time.time()):
            full = fleet.notes.health.is_full(drone.design, time.time())
            fleet.report(name, Retire("its site is full" if full else "its shape has been paused"), time.time())
            return
        design, default_runtime_s = self.setup.designs[drone.shape_key], self.setup.default_runtime_s
        # A reload may have shortened the shape since the drone was planned.
        design = design.lasting(min(drone.walltime_s, design.shape.walltime_s), drone.least_walltime_s)
        fleet.store.check_lead()
        try:
            if (prepared := self._stager.ready(design) if self._stager else design) is None:
                return
        except Refused as error:
            fleet.report(name, Rejected(str(error)), time.time())
            return
        if key := (design := prepared).signing_key:
            fleet.notes.start_by[name] = time.time() + key.queue_wait_s
        fleet.report(name, Submitting(), time.time())
        try:
            await fleet.flush()
        except StoreError:
            fleet.report(name, Retire("it could not be stored"), time.time())
            fleet.report(name, Rejected("never submitted"), time.time())
            raise
        self._watch.submitted(name)
        avoid: tuple[str, ...] = ()
        try:
            script = drone_script(
                name,
                design,
                idle_exit_s=drone.idle_exit_s,
                default_runtime_s=default_runtime_s,
                brake_s=brake_pause_s(self.setup.config.cycle_s) if self.setup.config.sick_nodes.enabled else 0,
                sick=self._nurse.sick_at(self.name) if self._nurse else (),
                doubted=self._nurse.doubted_at(self.name) if self._nurse else (),
                gang=address_in(drone.job_class),
            )
            if self._nurse and name not in self._for_any_node:
                avoid = tuple(self._nurse.avoided_at(self.name))
            spec = DroneSpec(name=name, design=design, script=script, avoid=avoid)
            async with asyncio.timeout(deadline_s):
                remote_id = await backend.launch(spec)
        except Refused as error:
            if avoid and not isinstance(error, Full):
                self._ask_for_any_node(drone, avoid)
            fleet.report(name, Rejected(str(error), full=isinstance(error, Full)), time.time())
        except SiteError as error:
            fleet.report(name, Unanswered(str(error)), time.time())
            fleet.tell(name, f"may or may not have been submitted: {error}", time.time(), logging.WARNING)
            raise
        else:
            fleet.report(name, Accepted(remote_id), time.time())

    def _ask_for_any_node(self, drone: Drone, avoided: tuple[str, ...]) -> None:
        """A site refuses to exclude a node that it no longer has, or the only one that would do.

        Another drone asks: were the refusal a mistake, one name would stand for two jobs, and hide one of them.
        """
        fleet, now = self._fleet, time.time()
        if not fleet.drones[drone.name].retiring:
            name = drone_name(self.setup.config.name, self.name, drone.shape, secrets.token_hex(5))
            reason = f"it is refused without {', '.join(avoided)}, and {name} asks for any node"
            fleet.report(drone.name, Retire(reason), now)
            fleet.add(replace(drone, name=name), now)
            self._for_any_node = {name, *(self._for_any_node & fleet.drones.keys())}
            self.wake.set()

    def _planned(self) -> list[Drone]:
        return [drone for drone in self._fleet.live(self.name) if drone.state is State.PLANNED]

    def _survey_due_at(self) -> float:
        quiet = all(drone.site != self.name or drone.state is State.PLANNED for drone in self._fleet.drones.values())
        return self._surveyed_at + self.setup.config.cycle_s * (QUIET_CYCLES if quiet else 1)


def _stopped_unseen(drone: Drone, row: Listed) -> bool:
    """A VM powers off in the same way whether its drone failed or not."""
    unseen = drone.joined_at is None and drone.submitted_at is not None and not drone.retiring
    return unseen and row.phase is Phase.ENDED and row.outcome is Outcome.DONE
