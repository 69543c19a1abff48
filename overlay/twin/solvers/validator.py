"""Whether a schedule could be run. It works from the workflow and the sites, and shares no code with any solver."""

from collections import Counter
from collections.abc import Iterator, Sequence

from overlay.twin.solvers.problem import Lender, Placed
from overlay.twin.solvers.workflow import Workflow

ROUNDING = 1 - 1e-12


def faults(
    workflow: Workflow, sites: Sequence[Lender], schedule: Sequence[Placed], *, transfers: bool
) -> Iterator[str]:
    if Counter(each.task for each in schedule) != Counter(task.id for task in workflow.tasks):
        yield "it does not hold each task exactly once"
        return
    placed, by_name = {each.task: each for each in schedule}, {site.name: site for site in sites}
    changes: dict[str, list[tuple[int, int]]] = {name: [] for name in by_name}
    for task in workflow.tasks:
        own = placed[task.id]
        if (site := by_name.get(own.site)) is None or not any(shape.holds(task.need) for shape in site.shapes):
            yield f"{task.id} is at {own.site}, which has no shape for it"
            continue
        if own.start_ms < 0:
            yield f"{task.id} starts before time 0"
        if (own.end_ms - own.start_ms) * site.speed < 1000 * task.runtime_s * ROUNDING:
            yield f"{task.id} has too little time to run"
        for name, files in task.after.items():
            fetch_ms = 1000 * site.link.seconds(files, site.name)
            if (gap_ms := own.start_ms - placed[name].end_ms) < 0:
                yield f"{task.id} starts before {name} has ended"
            elif transfers and placed[name].site != own.site and gap_ms < fetch_ms * ROUNDING:
                yield f"{task.id} starts before the files of {name} have arrived"
        changes[own.site] += (own.start_ms, task.need.cores), (own.end_ms, -task.need.cores)
    for name, site in by_name.items():
        busy = 0
        for at_ms, cores in sorted(changes[name]):
            if (busy := busy + cores) > site.cores:
                yield f"{name} has {busy} busy cores at {at_ms} ms, and lends {site.cores}"
                break
