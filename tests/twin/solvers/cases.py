"""Small problems, and their optimum by trying everything."""

from itertools import permutations, product
from random import Random

from overlay.model.data import Inputs, Link
from overlay.model.resources import Resources
from overlay.twin.solvers.contest import Case
from overlay.twin.solvers.problem import Effort, Lender
from overlay.twin.solvers.workflow import Task, Workflow

AMPLE = Effort(time_limit_s=300, evaluations=600, seed=0)


def a_site(name, cores=1, speed=1.0, memory_mb=1000):
    """A file from another site takes 1 s to open, and 1 s for each 1,000 bytes."""
    return Lender(name, cores, speed, Link(far=1000), (Resources(8, memory_mb),))


def a_task(id, runtime_s, cores=1, memory_mb=1, **sizes):
    return Task(id, runtime_s, Resources(cores, memory_mb), {key: Inputs(size=size) for key, size in sizes.items()})


def a_case(tasks, sites, transfers=True):
    return Case(Workflow("test", tasks), sites, transfers)


def drawn(seed, count=5):
    """With wide tasks, and some that only one site takes."""
    dice = Random(seed)
    tasks = [
        a_task(
            f"t{n}",
            dice.randint(1, 9),
            dice.choice((1, 1, 2)),
            dice.choice((1, 1, 1, 2000)),
            **{f"t{parent}": 1000 * dice.randint(0, 3) for parent in range(n) if dice.random() < 1.5 / count},
        )
        for n in range(count)
    ]
    return a_case(tasks, [a_site("fast", 1, 2.0), a_site("wide", 2, 1.0, 4000)], transfers=seed % 2 == 0)


def makespan_s(answer):
    return max(each.end_ms for each in answer.schedule) / 1000


def optimum_s(case):
    """Every order and every choice of sites, each task on the cores that are free first and never before the last."""
    tasks, found = case.workflow.tasks, []
    able = [[site for site in case.sites if site.takes(task)] for task in tasks]
    for order, chosen in product(permutations(tasks), product(*able)):
        where, ends, start = {task.id: site for task, site in zip(tasks, chosen, strict=True)}, {}, 0
        free = {site.name: [0] * site.cores for site in case.sites}
        for task in order:
            if not task.after.keys() <= ends.keys():
                break
            site, cores = where[task.id], task.need.cores
            lags = {p: (1 + f.size / 1000) * (case.transfers and where[p] != site) for p, f in task.after.items()}
            start = max(start, free[site.name][cores - 1], *(ends[parent] + lag for parent, lag in lags.items()))
            ends[task.id] = start + task.runtime_s / site.speed
            free[site.name] = sorted(free[site.name][cores:] + [ends[task.id]] * cores)
        else:
            found.append(max(ends.values()))
    return min(found)
