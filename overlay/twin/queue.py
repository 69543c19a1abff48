"""The simulated schedd: jobs arrive, wait for their parents, and stand in classes as the pool would show them."""

import math
from collections import Counter, deque
from collections.abc import Mapping
from heapq import heappop, heappush
from itertools import islice

from msgspec.structs import replace

from overlay.model.data import mean_of
from overlay.model.gang import Gang
from overlay.model.history import Submission
from overlay.model.job import JobClass, RuntimeBasis
from overlay.model.mode import Reducible, Reduction, reducible_by, together
from overlay.model.plan import Route
from overlay.model.resources import Resources
from overlay.model.runtime import band, most_to_ask, needed_runtime
from overlay.model.workflow import Stage
from overlay.twin.allowances import Allowances, Terms
from overlay.twin.resume import Start
from overlay.twin.traces.trace import Trace, TraceJob, need_of, submission_of
from overlay.twin.world import World

FRESH = "not routed yet"
STAGES_LAST_S = 120
MOST_AVERAGED = 100  # jobs of a class, for its inputs


class Line:
    """Alike waiting jobs with the same route, the oldest first."""

    __slots__ = ("asks_s", "jobs", "key", "route", "shapes", "submission", "view")

    def __init__(self, key: tuple[object, ...], view: JobClass, submission: Submission | None, asks_s: float) -> None:
        self.key = key
        self.view = view  # all but `count` and `waiting_since` is current
        self.submission = submission
        self.shapes = frozenset(view.kinds)
        self.asks_s = asks_s  # the run time that a drone's START reads from the jobs when they have no route
        self.route: Route | None = None
        self.jobs: deque[tuple[int, float]] = deque()  # index in the trace, and since when


class Queue:
    def __init__(
        self,
        world: World,
        trace: Trace,
        start: Start,
        slo_s: float | None,
        allowances: Allowances | None,
        *,
        predicted: bool,
        located: bool = True,
    ) -> None:
        """With `slo_s`, an owner submits nothing while one of their jobs has waited for longer than that.

        If run times are `predicted`, jobs that a prediction can tell apart are in different classes. So are
        those whose inputs lie apart, if inputs are `located`.
        """
        self._predicted, self._located, self._allowances = predicted, located, allowances
        self.allows_delays = allowances is not None and allowances.any
        self._terms: dict[int, Terms] = {}  # by waiting job
        self._stages: tuple[float, tuple[Stage, ...]] = (-math.inf, ())
        self.lines: dict[tuple[object, ...], Line] = {}
        self.ready_s: list[float | None] = [None] * len(trace.jobs)
        self._reducible: dict[int, Reducible] = {}
        self.reduced: set[int] = set()  # the jobs that are told so
        self.unfinished: Counter[str] = Counter()
        self.settled = 0  # done, or given up
        self._world, self._trace, self._start, self._slo_s = world, trace, start, slo_s
        self._default_runtime_s = world.setup.default_runtime_s
        self._fits: dict[tuple[object, ...], tuple[tuple[str, ...], int, float]] = {}
        self._class_ids: dict[tuple[object, ...], str] = {}
        self._arrived = 0
        self._held_back: dict[str, deque[int]] = {}
        self._lag_s: dict[str, float] = {}
        self._due: list[tuple[float, int]] = []
        # Killed jobs, until the next plan. With a fixed order in each cycle, one could else be matched unseen for ever.
        self._returning: list[tuple[int, float, int]] = []
        self._starts: Counter[int] = Counter()
        self._allowed_s: dict[int, int] = {}  # for jobs that were cut short, so that it never falls again
        self._least_s: dict[int, int] = {}
        self._blockers = {n: len(set(job.parents)) + 1 for n, job in enumerate(trace.jobs) if job.parents}
        self._children: dict[str, list[int]] = {}
        for child in self._blockers:
            for parent in set(trace.jobs[child].parents):
                self._children.setdefault(parent, []).append(child)

    @property
    def all_submitted(self) -> bool:
        return self._arrived == len(self._trace.jobs) and not self._held_back

    def skip(self, count: int) -> None:
        """The trace's first jobs are running already."""
        self._arrived = count
        self.ready_s[:count] = [0.0] * count

    def admit(self, now: float) -> bool:
        """Take in what has become ready by now. Returns whether anything has."""
        jobs = self._trace.jobs
        while self._arrived < len(jobs) and (job := jobs[self._arrived]).submit_s <= now:
            if self._slo_s is None:
                self._unblock(self._arrived, job.submit_s)
            else:
                self._held_back.setdefault(job.owner, deque()).append(self._arrived)
            self._arrived += 1
        if self._held_back:
            self._submit_in_closed_loop(now)
        any_ready = bool(self._due)
        while self._due:
            ready_s, index = heappop(self._due)
            self.ready_s[index] = ready_s
            self._enqueue(index, ready_s - self._start.waited_s.get(jobs[index].id, 0), ran_s=0)
        return any_ready

    def take(self, line: Line) -> int:
        index, _ = line.jobs.popleft()
        self._terms.pop(index, None)
        if not line.jobs:
            del self.lines[line.key]
        return index

    def finish(self, index: int, at: float) -> None:
        self.settled += 1
        if self._allowances:
            self._allowances.workflows.finish(index)
        for child in self._children.pop(self._trace.jobs[index].id, ()):
            self._unblock(child, at)

    def requeue(self, index: int, at: float, ran_s: float, outran_s: float) -> None:
        """`outran_s` is the time of its route, if it ran for longer or was evicted as a filler, and else 0."""
        self._starts[index] += 1
        if outran_s:
            self._least_s[index] = max(self._least_s.get(index, 0), round(2 * outran_s))
        self._returning.append((index, at, int(ran_s)))

    def route(self, routes: tuple[Route, ...]) -> None:
        by_class = {route.job_class: route for route in routes}
        for line in self.lines.values():
            line.route = by_class.get(line.view.id)

    def reduce(self, reductions: tuple[Reduction, ...]) -> None:
        due_before = {step.job_class: step.due_before for step in reductions}
        for line in self.lines.values() if self._reducible else ():
            for index, _ in line.jobs if line.view.reducible else ():
                late = self._reducible[index].first_deadline < due_before.get(line.view.id, 0)
                (self.reduced.add if late else self.reduced.discard)(index)

    def classes(self) -> list[Line]:
        """A plan routes a class as a whole, so `route` must follow before the next match."""
        for returning in self._returning:
            self._enqueue(*returning)
        self._returning.clear()
        for key in [key for key in self.lines if key[-1] is FRESH]:
            fresh = self.lines.pop(key)
            if (line := self.lines.setdefault(key[:-1], fresh)) is fresh:
                line.key = key[:-1]
            else:
                line.jobs += fresh.jobs
        for line in self.lines.values():
            if line.view.reducible:
                line.view = replace(line.view, reducible=together([self._reducible[index] for index, _ in line.jobs]))
            since = self._trace.epoch + line.jobs[0][1]
            if line.view.count != len(line.jobs) or line.view.waiting_since != since:
                line.view = replace(line.view, count=len(line.jobs), waiting_since=since)
                if line.view.inputs:
                    first = (self._trace.jobs[index].inputs for index, _ in islice(line.jobs, MOST_AVERAGED))
                    line.view = replace(line.view, inputs=mean_of([inputs for inputs in first if inputs]))
                if line.jobs[0][0] in self._terms:
                    limits = [self._terms[index].start_by for index, _ in line.jobs]
                    start_by = min([limit for limit in limits if limit is not None], default=None)
                    standings = [standing for index, _ in line.jobs if (standing := self._terms[index].standing)]
                    standing = max(standings, key=lambda standing: standing.tail_s, default=None)
                    line.view = replace(line.view, start_by=start_by, standing=standing)
        return list(self.lines.values())

    def stages(self, now: float, ends_at: Mapping[int, float]) -> tuple[Stage, ...]:
        if self._allowances and now - self._stages[0] >= STAGES_LAST_S:
            self._stages = now, tuple(self._allowances.stages(now, ends_at, self._shapes_for))
        return tuple([stage for stage in self._stages[1] if self._allowances and self._allowances.is_to_come(stage)])

    def gangs(self) -> tuple[Gang, ...]:
        return ()

    def give_up_all(self, reason: str) -> None:
        for line in list(self.lines.values()):
            while line.jobs:
                self._give_up(self.take(line), reason)

    def _submit_in_closed_loop(self, now: float) -> None:
        assert self._slo_s is not None
        unhappy = {line.view.owner for line in self.lines.values() if now - line.jobs[0][1] > self._slo_s}
        for owner, held in list(self._held_back.items()):
            lag_s = self._lag_s.get(owner, 0.0)
            if owner in unhappy:
                self._lag_s[owner] = max(lag_s, now - self._trace.jobs[held[0]].submit_s)
                continue
            while held and (at := self._trace.jobs[held[0]].submit_s + lag_s) <= now:
                self._unblock(held.popleft(), at)
            if not held:
                del self._held_back[owner]

    def _unblock(self, index: int, at: float) -> None:
        """A job is blocked by each parent and by its own submission."""
        if index in self._blockers:
            self._blockers[index] -= 1
            if (ready_s := self.ready_s[index]) is not None:
                at = max(at, ready_s)
            if self._blockers[index]:
                self.ready_s[index] = at if self._blockers[index] > 0 else None
                return
        heappush(self._due, (at, index))

    def _enqueue(self, index: int, since: float, ran_s: int) -> None:
        job = self._trace.jobs[index]
        need = need_of(job)
        shapes, longest_s, reachable_s = self._fit(job, need)
        runtime_s, basis = needed_runtime(
            declared_s=job.declared_s,
            default_s=self._default_runtime_s,
            ran_s=ran_s,
            restarts=self._starts.get(index, 0),
            routed_s=self._allowed_s.get(index, 0),
            longest_s=longest_s,
        )
        deadline = None if job.due_in_s is None else self._trace.epoch + job.submit_s + job.due_in_s
        reducible, asks_s = reducible_by(job.mode, deadline), runtime_s
        if reducible and basis == "declared" and runtime_s > longest_s:
            asks_s = math.ceil(runtime_s * reducible.runtime)
        if not shapes or asks_s > min(longest_s, reachable_s):
            self._give_up(index, _why_unfit(shapes, basis, runtime_s <= longest_s, job))
            return
        if basis == "restarted":
            self._allowed_s[index] = runtime_s
        least_s = min(self._least_s.get(index, 0), most_to_ask(longest_s))
        submission = submission_of(job) if self._predicted or reducible else None
        key: tuple[object, ...] = (job.owner, need, shapes, runtime_s, basis, least_s, submission)
        ready_at = self._trace.epoch + (self.ready_s[index] or 0)
        if terms := self._allowances and self._allowances.enter(index, ready_at):
            if deadline is not None and terms.start_by is not None:
                terms = terms._replace(start_by=min(terms.start_by, deadline - runtime_s))
                key = (*key, band(deadline, ready_at))
            self._terms[index], key = terms, (*key, terms.sort)
        if reducible:
            self._reducible[index], key = reducible, (*key, reducible.runtime, band(deadline, ready_at))
        if inputs := job.inputs if self._located else None:
            key = (*key, inputs.sort)
        class_id = self._class_ids.setdefault(key, f"class-{len(self._class_ids)}")
        if key in self.lines and self.lines[key].route:
            key = (*key, FRESH)
        if key not in self.lines:
            view = JobClass(
                id=class_id,
                count=0,
                need=need,
                runtime_s=runtime_s,
                basis=basis,
                waiting_since=0,
                owner=job.owner,
                shapes=shapes,
                kinds=shapes,
                least_s=least_s,
                workflow=job.workflow if terms else "",
                inputs=inputs,
                reducible=reducible,
            )
            self.lines[key] = Line(key, view, submission, max(least_s, job.declared_s or self._default_runtime_s))
        self.lines[key].jobs.append((index, since))

    def _shapes_for(self, job: TraceJob) -> tuple[str, ...]:
        return self._fit(job, need_of(job))[0]

    def _fit(self, job: TraceJob, need: Resources) -> tuple[tuple[str, ...], int, float]:
        """The shapes that match a job, the most time that they promise, and the most that they really have."""
        only = self._start.only_shapes.get(job.id)
        if (key := (need, job.group, only, job.inputs is None)) not in self._fits:
            shapes, longest_s, reachable_s = [], 0, 0.0
            group = f"{job.group.lower()}."
            for shape_key, design in self._world.setup.designs.items():
                site = self._world.sites[design.shape.site].config
                welcome = not design.groups or any(group.startswith(f"{name.lower()}.") for name in design.groups)
                matches = shape_key in only if only is not None else welcome
                matches = matches and (job.inputs is None or site.data is not None)
                if matches and design.shape.size.holds(need) and 0 not in (site.limits.cores, site.limits.drones):
                    shapes.append(shape_key)
                    longest_s = max(longest_s, design.shape.usable_s)
                    # Its first match comes at the first cycle after its boot.
                    lost_s = design.exit_margin_s + site.twin.boot_s + self._world.setup.config.cycle_s - 1
                    reachable_s = max(reachable_s, design.shape.walltime_s - lost_s)
            self._fits[key] = tuple(shapes), longest_s, reachable_s
        return self._fits[key]

    def _give_up(self, index: int, reason: str) -> None:
        doomed = [index]
        while doomed:
            self.settled += 1
            self.unfinished[reason] += 1
            reason = "a parent never finished"
            for child in self._children.pop(self._trace.jobs[doomed.pop()].id, ()):
                if self._blockers[child] > 0:
                    self._blockers[child], self.ready_s[child] = -1, None
                    doomed.append(child)


def _why_unfit(shapes: tuple[str, ...], basis: RuntimeBasis, fits_on_paper: bool, job: TraceJob) -> str:
    if not shapes and job.inputs:
        return "it has inputs, and no site with `data` has a shape that takes it"
    if not shapes:
        return "no shape has its cores, memory and GPUs and takes its group"
    if fits_on_paper:
        return "twin.boot and a cycle take more of a drone's time than drone.boot allows for. Raise drone.boot"
    if basis == "restarted":
        return "it outlasts the longest drone, at that site's speed"
    return f"its {basis} run time is more than any drone has"
