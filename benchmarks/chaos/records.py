"""What Slurm and HTCondor wrote down, and what is wrong with it. Nothing here asks overlay."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from datetime import datetime
from itertools import accumulate
from typing import NamedTuple

from overlay.lab.lab import Lab


class SlurmJob(NamedTuple):
    name: str
    state: str
    cores: int
    submitted: datetime
    started: datetime
    ended: datetime


class CondorJob(NamedTuple):
    id: str
    succeeded: bool
    starts: int


class Records(NamedTuple):
    submissions: list[str]  # the name in each request that reached slurmctld
    drones: list[SlurmJob]
    jobs: list[CondorJob]

    @property
    def most_cores(self) -> int:
        """Waiting and running. Times are whole seconds, and within one the ends count first."""
        steps = [step for job in self.drones for step in ((job.submitted, job.cores), (job.ended, -job.cores))]
        return max(accumulate(change for _, change in sorted(steps)), default=0)

    @property
    def forgotten(self) -> set[str]:
        """A killed slurmctld loses the submissions that it has not yet saved."""
        return set(self.submissions) - {job.name for job in self.drones}

    def violations(self, accepted: Collection[str], limit: int) -> Iterator[str]:
        if undone := sorted({*accepted, *(job.id for job in self.jobs)} - {j.id for j in self.jobs if j.succeeded}):
            yield f"jobs did not complete: {' '.join(undone)}"
        if twins := [name for name, count in Counter(self.submissions).items() if count > 1]:
            yield f"drones were submitted twice: {' '.join(twins)}"
        if self.most_cores > limit:
            yield f"drones held {self.most_cores} cores, with a limit of {limit}"
        if cut := [job.name for job in self.drones if job.state == "CANCELLED" and job.ended > job.started]:
            yield f"running drones were cancelled: {' '.join(cut)}"
        if not self.drones or not {job.name for job in self.drones} <= set(self.submissions):
            yield "Slurm's records are incomplete"


def keep_records(lab: Lab, cpus: int) -> None:
    """Resize Slurm's node, and have it log each submission and end: squeue forgets a job after five minutes."""
    lab.stop("slurmd")
    lab.stop("slurmctld")
    file = lab.dir / "slurm/slurm.conf"
    logs = f"JobSubmitPlugins=logging\nJobCompType=jobcomp/filetxt\nJobCompLoc={lab.log_dir}/slurm-ends.log\n"
    file.write_text(re.sub(r"\bCPUs=\d+", f"CPUs={cpus}", file.read_text()) + logs)
    lab.start("slurmctld")
    lab.start("slurmd")


def read_records(lab: Lab) -> Records:
    submissions = re.findall(r"Job submit request: .* name:(\S+)", (lab.log_dir / "slurmctld.log").read_text())
    # slurmd itself cancels a job whose number a killed slurmctld has given out a second time.
    unlaunched = re.findall(r"Could not launch job (\d+)", (lab.log_dir / "slurmd.log").read_text())
    drones: dict[tuple[str, str], SlurmJob] = {}
    for line in (lab.log_dir / "slurm-ends.log").read_text().splitlines():
        row = dict(re.findall(r"(\w+)=(\S*)", line))
        times = (datetime.fromisoformat(row[f"{event}Time"]) for event in ("Submit", "Start", "End"))
        state = "UNLAUNCHED" if row["JobId"] in unlaunched and row["JobState"] == "CANCELLED" else row["JobState"]
        job = SlurmJob(row["Name"], state, int(row["ProcCnt"]), *times)
        # If slurmctld is killed before it has saved an end, it finds the job gone later and writes a second.
        drones.setdefault((row["JobId"], job.name), job)
    history = lab.run("condor_history", "-af", "ClusterId", "ProcId", "JobStatus", "ExitCode", "NumJobStarts")
    jobs = {
        f"{cluster}.{proc}": CondorJob(f"{cluster}.{proc}", (status, code) == ("4", "0"), int(starts))
        for cluster, proc, status, code, starts in map(str.split, history.splitlines())
    }
    return Records(submissions, list(drones.values()), list(jobs.values()))
