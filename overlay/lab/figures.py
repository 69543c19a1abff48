"""How a run went, from Slurm's and HTCondor's own records instead of overlay's."""

from collections.abc import Callable

from msgspec import Struct


class Figures(Struct, frozen=True, kw_only=True):
    jobs_done: int
    jobs_started_twice: int
    first_start_s: int  # after the first submission
    makespan_s: int
    drones: int  # that Slurm started
    drones_unused: int
    allocated_core_s: int
    job_core_s: int
    last_drone_gone_s: int  # after the last job's end

    @property
    def efficiency(self) -> float:
        return self.job_core_s / self.allocated_core_s


def measure(run: Callable[..., str], clusters: list[int], drone_prefix: str) -> Figures:
    """`run` runs a client command and returns its output. Call this within five minutes of the first drone's end."""
    chosen = f"member(ClusterId, {{{', '.join(map(str, clusters))}}}) && JobStatus == 4"
    # The start of the program itself, so that file transfer counts as waste.
    columns = (
        "QDate",
        "JobCurrentStartExecutingDate",
        "CompletionDate",
        "RequestCpus",
        "NumJobStarts",
        "LastRemoteHost",
    )
    history = [line.split() for line in run("condor_history", "-constraint", chosen, "-af", *columns).splitlines()]
    submitted, began, ended, cores, starts = ([int(job[n]) for job in history] for n in range(5))
    hosts = {job[5].split("@")[1] for job in history}
    listing = run("env", "SLURM_TIME_FORMAT=%s", "squeue", "--noheader", "--states=all", "--format=%j %S %e %C %M")
    drones = [
        (name, int(start), int(end), int(held))
        for name, start, end, held, elapsed in map(str.split, listing.splitlines())
        if name.startswith(drone_prefix) and elapsed != "0:00" and int(start) >= min(submitted)
    ]
    return Figures(
        jobs_done=len(history),
        jobs_started_twice=sum(count > 1 for count in starts),
        first_start_s=min(began) - min(submitted),
        makespan_s=max(ended) - min(submitted),
        drones=len(drones),
        drones_unused=sum(name not in hosts for name, *_ in drones),
        allocated_core_s=sum((end - start) * held for _, start, end, held in drones),
        job_core_s=sum((end - start) * held for start, end, held in zip(began, ended, cores, strict=True)),
        last_drone_gone_s=max(end for _, _, end, _ in drones) - max(ended),
    )
