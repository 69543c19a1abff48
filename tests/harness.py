"""The real `overlay` command against a lab."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import yaml
from click.testing import CliRunner

from overlay.cli.main import main
from overlay.lab.waiting import wait_for
from overlay.model.plan import Route
from overlay.pool.client import Pool
from overlay.pool.messages import Interest, Screening, Steer
from overlay.pool.offer import offer
from overlay.setup import load_setup
from overlay.store.browse import find_drones
from overlay.store.store import Store
from tests.forked import Forked


class Overlay:
    forks = False  # the tests set it; a benchmark measures the command as users start it

    def __init__(self, lab):
        self.lab = lab
        self.config = lab.config(cycle="1s")
        self.config["drone"]["idle_exit"] = "16s"  # a drone's first match must come within it, on a busy machine
        self.config["drone"]["condor_config"]["JAVA"] = ""  # or each drone starts a JVM, to learn its version
        self.site = self.config["sites"]["hpc"]
        self.shape = self.site["shapes"]["node"]
        self.path = lab.dir / "overlay.yaml"
        self.log_file = lab.log_dir / "overlay.log"
        self.process = None

    def save(self):
        self.path.write_text(yaml.safe_dump(self.config))
        return self.path

    def spawn(self, *flags, **environment):
        words = ["run", "-c", self.save(), *flags]
        if self.forks and not environment:
            self.process = Forked(words, self.log_file)
            return
        with self.log_file.open("a") as log:
            command = [sys.executable, "-m", "overlay", *words]
            self.process = subprocess.Popen(command, stderr=log, env=os.environ | environment)

    def start(self, *flags, **environment):
        starts = self.log.count("is watching")
        self.spawn(*flags, **environment)
        wait_for(lambda: self.log.count("is watching") > starts, "the daemon to start", 180)

    def stop(self, number=signal.SIGTERM):
        if self.process:
            self.process.send_signal(number)
            return self.process.wait(60)
        return None

    def kill(self):
        self.stop(signal.SIGKILL)

    def reload(self):
        reloads = self.log.count("reloaded")
        self.process.send_signal(signal.SIGHUP)
        wait_for(lambda: self.log.count("reloaded") > reloads, "the reload")

    @property
    def log(self):
        return self.log_file.read_text() if self.log_file.exists() else ""

    def stored_bytes(self):
        """Of the state and the files beside it."""
        return b"".join(path.read_bytes() for path in self.lab.dir.glob("state.db*") if path.is_file())

    def says(self, text, timeout_s=90):
        wait_for(lambda: text in self.log, f"the daemon to log {text!r}", timeout_s)

    def command(self, *words, status=0):
        if not self.path.exists():
            self.save()
        # In this process, because starting Python for every look would starve the lab.
        done = CliRunner().invoke(main, [*map(str, words), "-c", str(self.path)], catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.output if status else done.stdout

    def json(self, *words):
        return json.loads(self.command(*words, "--json"))

    def drones(self, state=None):
        return [drone for drone in self.json("status")["drones"] if state in (None, drone["state"])]

    def every_drone(self):
        """Those that have ended too, as they are stored."""
        with Store(load_setup(self.path).state, write=False) as store:
            return find_drones(store, "all", "", "", 0, 1000)[1]

    def slurm_jobs(self, states="all"):
        return self.lab.run("squeue", "--noheader", f"--states={states}", "--format=%j").split()

    def submit(self, lines="", *, seconds=1, count=1, schedd=None):
        return self.lab.submit(f"executable = /bin/sleep\narguments = {seconds}\n{lines}\nqueue {count}", schedd)

    def submit_gated(self, lines="", *, count=1):
        """Jobs that run until `open_gate`, and note each start."""
        work = self.lab.work_dir
        script = work / "gated.sh"
        script.write_text(f'#!/bin/sh\necho "$1" >>{work}/starts\nuntil [ -e {work}/gate ]; do sleep 0.3; done\n')
        script.chmod(0o755)
        return self.lab.submit(f"executable = {script}\narguments = $(Cluster).$(Process)\n{lines}\nqueue {count}")

    def starts(self):
        file = self.lab.work_dir / "starts"
        return file.read_text().split() if file.exists() else []

    def wait_for_starts(self, count):
        wait_for(lambda: len(self.starts()) >= count, f"{count} jobs to start", 120)

    def open_gate(self):
        (self.lab.work_dir / "gate").touch()

    def finished(self, cluster, count=1, timeout_s=150):
        """The slot on which each job ran, once all have ended well and none was started twice."""

        def history():
            rows = self.lab.run("condor_history", str(cluster), "-af", "ExitCode", "NumJobStarts", "LastRemoteHost")
            return len(rows.splitlines()) == count and [row.split() for row in rows.splitlines()]

        rows = wait_for(history, f"the jobs of cluster {cluster} to end", timeout_s)
        assert [row[:2] for row in rows] == [["0", "1"]] * count
        return [row[2] for row in rows]

    def read(self, job, *expressions):
        """Of a job that is in the queue or has left it."""
        for tool in ("condor_q", "condor_history"):
            if found := self.lab.run(tool, str(job), "-af:t", *expressions).splitlines():
                return found[0].split("\t")
        return []

    def wait_until_empty(self):
        wait_for(lambda: not self.slurm_jobs("PD,R,CG") and not self.drones(), "all drones to go", 120)

    def shim(self, command, body):
        """Put a script in front of one of the site's commands. `real` runs the real one."""
        path = self.lab.shim_dir / command
        draft = path.with_suffix(".new")
        draft.write_text(f'#!/bin/sh\nreal() {{ {self.lab.bin_dir}/{command} "$@"; }}\n{body}\n')
        draft.chmod(0o755)
        draft.rename(path)
        return path

    def slow_down(self, site, delay):
        """Run this shell line before each of one site's commands. A shim would apply to all sites."""
        (slow := self.lab.work_dir / "slow").mkdir()
        for program in ("sbatch", "scancel", "scontrol", "sinfo", "sacct", "squeue"):
            (slow / program).write_text(f'#!/bin/sh\n{delay}\nexec {program} "$@"\n')
            (slow / program).chmod(0o755)
        site["command_dir"] = str(slow)

    def wait_for_surveys(self, count):
        """Let the daemon go round, for a test of something that it must not do."""
        file = self.lab.work_dir / "surveys"
        self.shim("squeue", f'echo >>{file}; real "$@"')
        seen = len(file.read_text()) if file.exists() else 0
        wait_for(lambda: file.exists() and len(file.read_text()) >= seen + count, f"{count} surveys")


class Helm:
    """The daemon's side of the pool with no policy: a test gives the routes and orders, and turns each cycle itself."""

    def __init__(self, overlay, instance="lab"):
        self.lab, self.read = overlay.lab, overlay.read
        self.setup = load_setup(overlay.save())
        offers = {key: offer(design, {}) for key, design in self.setup.designs.items()}
        self.interest = Interest(instance=instance, offers=offers, default_runtime_s=10)
        self.routes = {}  # by accounting_group_user: the fields of its jobs' route
        self.orders, self.drains, self.cut_short, self.problems = [], [], [], []
        self.screening = Screening.NONE
        self._runner = asyncio.Runner()
        self._pool = Pool(self.setup.config.pool)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.restart()
        self._runner.close()

    def restart(self):
        self._runner.run(self._pool.close())

    def look(self):
        self.view = self._runner.run(self._pool.observe(self.interest))
        self.cut_short += self.view.cut_short
        self.jobs = {self.view.submissions[job.id].owner: job for job in self.view.jobs}
        return self.view

    def steer(self, cycle_s=1):
        routes = tuple(
            Route(job_class=job.id, reason="by hand", **self.routes[owner])
            for job in self.view.jobs
            if (owner := self.view.submissions[job.id].owner) in self.routes
        )
        self.problems += self._runner.run(
            self._pool.steer(Steer(routes, tuple(self.drains), (), tuple(self.orders), cycle_s, self.screening))
        )

    def until(self, condition, what, timeout_s=90):
        return wait_for(lambda: (self.look(), self.steer(), condition())[-1], what, timeout_s)

    def report(self, cluster):
        return self._runner.run(self._pool.inspect(None, cluster, 0))[0]

    def obstacles(self, cluster):
        return self.report(cluster).obstacles
