"""Simulated jobs fetch their inputs before they compute, each at its site's true rate for one job."""

from msgspec import Struct
from msgspec.structs import replace

from overlay.config.schema import Config
from overlay.model.data import GB, Link, Read
from overlay.model.wording import one_line
from overlay.predict.throughput import Throughput
from overlay.twin.records import Run
from overlay.twin.traces.trace import Trace, TraceJob
from overlay.twin.world import World


class Moved(Struct):
    """By the jobs of one site."""

    near_gb: float = 0.0
    far_gb: float = 0.0
    hours: float = 0.0
    money: float = 0.0


def at_sites(trace: Trace, world: World) -> Trace:
    """With the holders of inputs spelled as the configuration spells them. Other holders are far from every site."""
    if not (named := {site for job in trace.jobs if job.inputs for site, _ in job.inputs.held}) - world.sites.keys():
        return trace
    ours = {name.lower(): name for name in world.sites}
    if unknown := sorted(site for site in named if site.lower() not in ours):
        note = f"Inputs at {one_line(', '.join(unknown[:20]))} count as far from every site, as no site has that name."
        if note not in trace.notes:
            trace.notes.append(note)

    def spelled(job: TraceJob) -> TraceJob:
        if job.inputs is None:
            return job
        held = tuple((ours[site.lower()], share) for site, share in job.inputs.held if site.lower() in ours)
        return replace(job, inputs=replace(job.inputs, held=held))

    return replace(trace, jobs=list(map(spelled, trace.jobs)))


def true_link(world: World, site: str) -> Link:
    config = world.sites[site].config
    told = config.data.link if config.data else Link()
    return replace(told, near=config.twin.near or told.near, far=config.twin.far or told.far)


def learn(throughput: Throughput, config: Config, job: TraceJob, site: str, read_s: float, at: float) -> None:
    """What the plug-in would report."""
    if (inputs := job.inputs) and (data := config.sites[site].data) and (share := inputs.share_at(site)) in (0, 1):
        read = Read(server="", files=round(inputs.files), size=round(inputs.size), seconds=read_s)
        throughput.observe(site, data.link, read, at, near=share == 1)


def moved(run: Run) -> dict[str, Moved]:
    """By site. An attempt that is killed has fetched what it had time for."""
    site_of = {drone.drone: drone.site for drone in run.drones}
    sums: dict[str, Moved] = {}
    for attempt in run.attempts:
        if inputs := run.trace.jobs[attempt.job].inputs:
            link, its = true_link(run.world, site := site_of[attempt.drone]), sums.setdefault(site, Moved())
            part = min(1.0, (attempt.end - attempt.start) / (read_s := link.seconds(inputs, site) or 1))
            its.near_gb += part * inputs.size / GB * inputs.share_at(site)
            its.far_gb += part * inputs.size / GB * (1 - inputs.share_at(site))
            its.hours += part * read_s / 3600
            its.money += part * link.money(inputs, site)
    return sums
