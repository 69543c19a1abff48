"""What every solver is asked, and what it answers. Times are whole milliseconds, so that all solve the same problem."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from overlay.files.cells import quoted
from overlay.model.data import Link
from overlay.model.errors import BadInput
from overlay.model.resources import Resources
from overlay.model.wording import counted
from overlay.twin.solvers.workflow import Task, Workflow
from overlay.twin.transfers import true_link
from overlay.twin.world import World

USUAL_CORES = 2


class Lender(NamedTuple):
    """A site that holds some cores ready from the start."""

    name: str
    cores: int
    speed: float
    link: Link
    shapes: tuple[Resources, ...]

    def takes(self, task: Task) -> bool:
        return task.need.cores <= self.cores and any(shape.holds(task.need) for shape in self.shapes)


class Placed(Struct, frozen=True):
    task: str
    site: str
    start_ms: int
    end_ms: int


class Effort(NamedTuple):
    time_limit_s: float
    evaluations: int  # of a search
    seed: int


class Answer(NamedTuple):
    schedule: list[Placed] | None
    bound_ms: float = 0  # it has proved that no schedule is shorter
    cut_short: bool = False  # by the time limit


def lenders(world: World, workflow: Workflow, cores: int | None) -> list[Lender]:
    lent = cores or max(USUAL_CORES, *(task.need.cores for task in workflow.tasks))
    found = []
    for name, site in world.sites.items():
        shapes = tuple(design.shape for design in world.setup.designs.values() if design.shape.site == name)
        own = int(min(lent, world.setup.site(name, shapes, None, None).most_cores))
        found.append(Lender(name, own, site.config.twin.speed, true_link(world, name), tuple(s.size for s in shapes)))
    for task in workflow.tasks:
        if not any(lender.takes(task) for lender in found):
            cure = "Raise --cores" if task.need.cores > lent else "Choose a federation with a shape and a limit for it"
            raise BadInput(
                f"{workflow.name}: no site takes task {quoted(task.id)}, which needs {counted(task.need.cores, 'core')}"
                f" and {task.need.memory_mb} MiB. {cure}"
            )
    return [lender for lender in found if lender.cores]


class Problem:
    """Tasks and sites are numbered, and a task's number is above those of the tasks that it waits for."""

    def __init__(self, workflow: Workflow, sites: Sequence[Lender], *, transfers: bool) -> None:
        self.tasks, self.sites = workflow.tasks, sites
        self.cores = [task.need.cores for task in self.tasks]
        # By task, and then by each site that takes it.
        self.times = [
            {
                s: max(1, math.ceil(1000 * task.runtime_s / site.speed))
                for s, site in enumerate(sites)
                if site.takes(task)
            }
            for task in self.tasks
        ]
        self.least = [min(times.values()) for times in self.times]
        # By task: each parent, with how long its files take to reach each site from any other.
        self.parents: list[list[tuple[int, list[int]]]] = []
        self.children: list[list[int]] = [[] for _ in self.tasks]
        numbers = {task.id: t for t, task in enumerate(self.tasks)}
        for t, task in enumerate(self.tasks):
            self.parents.append([])
            for parent, files in task.after.items():
                lags = [math.ceil(1000 * site.link.seconds(files, site.name)) if transfers else 0 for site in sites]
                self.parents[t].append((numbers[parent], lags))
                self.children[numbers[parent]].append(t)

    def ready_at(self, task: int, site: int, sites: Sequence[int], ends: Sequence[int]) -> int:
        """When its inputs are at `site`, given where its parents run and when they end."""
        ready = 0
        for parent, lags in self.parents[task]:
            at = ends[parent] if sites[parent] == site else ends[parent] + lags[site]
            if at > ready:
                ready = at
        return ready

    def schedule(self, sites: Sequence[int], ends: Sequence[int]) -> list[Placed]:
        placed = (
            Placed(task.id, self.sites[site].name, end - times[site], end)
            for task, times, site, end in zip(self.tasks, self.times, sites, ends, strict=True)
        )
        return sorted(placed, key=lambda each: each.start_ms)
