"""Stands in for what overlay uses of the pyslurm library, by way of the real Slurm's commands."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

FLAGS = {
    "comment": "comment",
    "cpus_per_task": "cpus-per-task",
    "memory_per_node": "mem",
    "name": "job-name",
    "nice": "nice",
    "nodes": "nodes",
    "ntasks": "ntasks",
    "partitions": "partition",
    "required_nodes": "nodelist",
    "standard_output": "output",
    "time_limit": "time",
    "time_limit_min": "time-min",
    "working_directory": "chdir",
}
SWITCHES = {
    ("is_requeueable", False): ["--no-requeue"],
    ("kill_on_node_fail", True): [],
    ("resource_sharing", "no"): ["--exclusive"],
}
NUMBERS = {"Invalid partition": 2000, "Invalid job id": 2017}


class RPCError(Exception):
    def __init__(self, errno, msg):
        super().__init__(msg)
        self.errno = errno


def _run(*words, stdin=""):
    done = subprocess.run(words, input=stdin, capture_output=True, text=True)
    if done.returncode:
        raise RPCError(next((number for text, number in NUMBERS.items() if text in done.stderr), -1), done.stderr)
    return [line.split("|") for line in done.stdout.splitlines()]


class JobSubmitDescription:
    def __init__(self, script, **fields):
        self._script, self._flags = Path(script).read_text(), []
        for key, value in fields.items():
            self._flags += [f"--{FLAGS[key]}={value}"] if key in FLAGS else SWITCHES[key, value]

    def submit(self):
        return int(_run("sbatch", "--parsable", *self._flags, stdin=self._script)[0][0])


class Job:
    def __init__(self, job_id):
        self.id = job_id

    def hold(self):
        _run("scontrol", "hold", str(self.id))

    def cancel(self):
        _run("scancel", str(self.id))


class Jobs:
    @staticmethod
    def load():
        jobs = {}
        for number, user, cpus, time, *texts in _run("squeue", "-h", "-t", "all", "-o", "%A|%U|%C|%M|%j|%T|%r"):
            job = jobs[int(number)] = Job(int(number))
            job.user_id, job.cpus, job.run_time = int(user), int(cpus), 60 * int(time[:-3]) + int(time[-2:])
            job.name, job.state, job.state_reason = texts
        return jobs


class Partitions:
    @staticmethod
    def load():
        rows = _run("sinfo", "-h", "-o", "%R|%l")
        return {name: SimpleNamespace(name=name, max_time=1440 * int(time.split("-")[0])) for name, time in rows}
