"""A state with a past, and the command that reads it."""

import json
from datetime import UTC, datetime
from pathlib import Path

import yaml
from click.testing import CliRunner

from overlay.cli.main import main
from overlay.daemon import accounts
from overlay.model.drone import Outcome, State
from overlay.model.history import JobRun, Submission
from overlay.setup import load_setup
from overlay.store.rates import read_rates, record_rates
from overlay.store.rollup import RollUp
from overlay.store.runs import Runs
from tests.builders import HOUR, a_drone
from tests.store.postgres import settings

DAY = 24 * HOUR
APRIL = datetime(2024, 4, 1, tzinfo=UTC).timestamp()


class Books:
    def __init__(self, store, folder):
        self.store, self.runs, self.path = store, Runs(store), folder / "overlay.yaml"
        shape = {"cores": 4, "memory": "8GiB", "walltime": "9h", "watts": {"idle": 5, "busy": 15}}
        self.site = {"backend": "slurm", "pue": 2, "carbon": 100, "electricity": 0.5, "shapes": {"node": shape}}
        self.config = {"name": "lab", "pool": {"collector": "cm.invalid"}, "sites": {"hpc": self.site}}
        self.config |= {"state": f"sqlite:///{store.where}"} if isinstance(store.where, Path) else settings(store.where)
        self._jobs = 0

    @property
    def setup(self):
        self.path.write_text(yaml.safe_dump(self.config))
        return load_setup(self.path, credentials=False)

    def drone(self, start, hours=None, **rest):
        """Without `hours` it lives."""
        facts = {"started_at": start, "price": 0.5} | rest
        if hours is not None:
            facts |= {"ended_at": start + hours * HOUR, "outcome": Outcome.DONE}
        drone = a_drone(State.SERVING if hours is None else State.ENDED, **facts)
        self.store.save([(drone, None if hours is None else "bye")], [], {})
        return drone

    def a_run(self, drone, owner, start, hours, *, cores=1, gpus=0, group="", **rest):
        self._jobs += 1
        who = Submission(owner=owner, group=group, cores=cores, gpus=gpus)
        where = {"drone": drone.name, "shape": drone.shape_key}
        end = hours and start + hours * HOUR
        return JobRun(job=f"s#{self._jobs}.0#1", submission=who, started_at=start, ended_at=end, **where | rest)

    def run(self, *facts, **rest):
        self.runs.add([run := self.a_run(*facts, **rest)])
        return run

    def record(self, now):
        with self.store.transaction() as connection:
            first_at = accounts.first_start(connection, now)
        record_rates(self.store, accounts.unrecorded(self.setup, read_rates(self.store, now), first_at, now), now)

    def roll_up(self, now, *, keep_s=DAY, audited=False, cuts=None):
        roll_up = RollUp(self.store, now, keep_s=keep_s, audited=audited, cuts=cuts or {})
        while roll_up.step():
            pass
        roll_up.finish()

    def report(self, *by, now=APRIL + 9 * DAY, **rest):
        return accounts.report(self.store, self.setup, by=by or accounts.KEYS, now=now, **rest)

    def column(self, name, *by, **rest):
        return {" ".join(row[key] for key in by): row[name] for row in self.report(*by, **rest).rows}

    def command(self, *words, status=0):
        self.path.write_text(yaml.safe_dump(self.config))
        done = CliRunner().invoke(main, [*map(str, words), "-c", str(self.path)], catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.output if status else done.stdout

    def json(self, *words):
        return json.loads(self.command(*words, "--json"))
