"""The default policy, with each cycle's launches and placements solved to the optimum where that can be done."""

from collections.abc import Mapping
from typing import ClassVar

from overlay.model.job import JobClass
from overlay.model.plan import Plan
from overlay.model.site import shape_key
from overlay.model.snapshot import Snapshot
from overlay.policy.common import options_of
from overlay.policy.exact.problem import Choice, Problem
from overlay.policy.exact.program import Program
from overlay.policy.market import OPTIONS
from overlay.policy.overlay import keep_to
from overlay.policy.packing import Load, describe
from overlay.policy.placement import Placement
from overlay.policy.timetable import timetable

LEAST_GAIN = 0.002  # a smaller share is not worth a change
SOLVING_SHARE = 0.5  # of the time limit


class ExactPolicy:
    options: ClassVar[Mapping[str, float]] = OPTIONS | {"most_choices": 400, "most_nodes": 200}

    def plan(self, snapshot: Snapshot) -> Plan:
        return keep_to(snapshot, timetable(snapshot), self._improve)

    def _improve(self, usual: Placement) -> Placement:
        options, limit_s = options_of(usual.snapshot, self.options), usual.settings.time_limit_s
        if (problem := problem_of(usual, options["most_choices"])) is None:
            return usual
        enough = (1 - LEAST_GAIN) * problem.cost(problem.usual)
        if least_cost(problem) >= enough:
            return usual
        choice, _ = Program(problem).solve(
            most_nodes=max(1, int(min(options["most_nodes"], 1e9))), time_limit_s=limit_s and SOLVING_SHARE * limit_s
        )
        if choice is None or problem.cost(choice) >= enough:
            return usual
        return carried_out(usual, problem, choice) or usual


def problem_of(usual: Placement, most_choices: float, *, last_jobs: bool = False) -> Problem | None:
    """None if there is nothing to choose, or too much, or drones are making way for a job that has waited long."""
    if not usual.jobs or usual.retirements or usual.held or len(usual.jobs) > most_choices:
        return None
    if len(usual.jobs) * len(usual.rooms) > 50 * most_choices:
        return None
    problem = Problem(usual, last_jobs=last_jobs)
    return problem if 0 < sum(len(berth.stays) for berth in problem.berths) <= most_choices else None


def least_cost(problem: Problem) -> float:
    """A bound that is quick to have: every job where it alone costs least, with its share of the drone's boot."""
    total = 0.0
    for demand in problem.demands:
        prices = [
            stay.price + berth.opening * stay.cores / berth.free.cores
            for berth in problem.berths
            if (stay := berth.stays.get(demand.job.id))
        ]
        lowest = min(prices, default=demand.waiting)
        total += demand.least * lowest + (demand.most - demand.least) * min(lowest, demand.waiting)
    return total


def carried_out(usual: Placement, problem: Problem, choice: Choice) -> Placement | None:
    """None if a site refuses a launch after all: the program knows budgets and caps only roughly."""
    jobs, laid = {job.id: job for job in usual.jobs}, list(problem.kept)
    loads: dict[int, Load] = {}
    for (number, key), count in choice.items():
        if (room := problem.berths[number].room) is None:
            loads.setdefault(number, []).append((jobs[key], count))
        else:
            laid.append((room, jobs[key], count))
    placement = _Given(usual, laid)
    for number in problem.kept_launches:
        placement.repeat(usual, number)
    for number, load in loads.items():
        shape = problem.berths[number].shape
        quotes = {job.id: placement.quotes_for(job)[shape.key] for job, _ in load}
        load.sort(key=lambda pair: quotes[pair[0].id].fresh_s != problem.berths[number].fresh_s)
        short = any(placement.allowances[shape.site].lack_of_power(shape, quote.mean_s) for quote in quotes.values())
        if short or placement.refusal(shape) or (walltimes := placement.walltimes(shape, load)) is None:
            return None
        placement.launch(shape, load, describe(load, shape, placement.now), walltimes=walltimes)
    for job in placement.jobs:
        placement.leave_waiting(job)
    return placement


class _Given(Placement):
    def __init__(self, usual: Placement, laid: list[tuple[int, JobClass, int]]) -> None:
        self._laid = laid
        super().__init__(usual.snapshot, usual.bookings)
        self.ceilings, self.passed_over = usual.ceilings, usual.passed_over

    def repeat(self, usual: Placement, number: int) -> None:
        launch = usual.launches[number]
        shape = self.shapes[shape_key(launch.site, launch.shape)]
        walltime_s = launch.walltime_s or shape.walltime_s
        walltimes = walltime_s, launch.least_walltime_s or walltime_s
        self.launch(shape, usual.loads[number], launch.reason, standing=launch.standing, walltimes=walltimes)

    def _lay_by_price(self, job: JobClass) -> None:
        self.placed[job.id], self.declined[job.id], rooms = [], [], self.rooms
        for number, theirs, count in self._laid:
            if theirs.id == job.id:
                self.lay(job, rooms[number], count)
