"""Keeps what this version stores, in tests/released/VERSION/, for later versions to open. It takes a minute."""

import json
import os
import re
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import click

from overlay.lab.lab import Lab
from overlay.lab.waiting import wait_for
from overlay.predict import training
from overlay.store.model_file import ModelFile
from overlay.store.store import Store
from tests.harness import Overlay
from tests.predict.logs import sweep, taught
from tests.released.files import answers, neutral_words
from tests.store.books import APRIL, DAY, Books


def give_it_a_past(state):
    """Months cannot be waited for."""
    with Store(state, write=True) as store:
        books = Books(store, state.parent)
        for start, name in (APRIL, "lab.hpc.node.0000000001"), (APRIL + 40 * DAY, "lab.hpc.node.0000000002"):
            books.run(books.drone(start, 5, name=name), "ann", start + 600, 2, cores=2, group="cms")
        books.record(APRIL + 41 * DAY)
        books.roll_up(APRIL + 41 * DAY, keep_s=20 * DAY)
    runs = sweep(400, shape="hpc/node", joules=5000, energy_source="rapl")
    with patch.multiple(training, RUNTIME_ROUNDS=8, ENERGY_ROUNDS=4):  # to keep the file small
        ModelFile(state).write(taught(runs, runs[-1].ended_at + DAY).models.to_bytes())


def run_for_a_while(overlay, recorded):
    """Until one drone has ended, one is busy, and jobs of several kinds wait."""
    lab = overlay.lab
    overlay.config |= {"accounting": {"keep": "3650d"}, "policy": {"prices": {"carbon": 5}}}
    overlay.config["drone"]["idle_exit"] = "10m"
    overlay.site |= {"limits": {"cores": 4}, "carbon": 300, "electricity": 0.25, "pue": 1.2}
    overlay.shape["watts"] = {"idle": 5, "busy": 15}
    overlay.config["sites"]["spare"] = overlay.site | {"limits": {"cores": 0}}
    overlay.shim("sbatch", f'tee {lab.work_dir}/drone.sh | real "$@"')
    overlay.start("--record", recorded)
    overlay.command("pause", "spare", "--reason", "new kernel")
    overlay.finished(overlay.submit("accounting_group = cms\naccounting_group_user = ann"))
    overlay.command("drain", overlay.drones()[0]["name"])
    overlay.wait_until_empty()
    (lab.work_dir / "node.sub").write_text("executable = /bin/sleep\narguments = 600\n+MaxRuntime = 600\nqueue\n")
    nodes = "".join(f"JOB b{number} node.sub\nPARENT a CHILD b{number}\n" for number in range(20))
    (lab.work_dir / "work.dag").write_text(f"JOB a node.sub\n{nodes}")
    lab.run("condor_submit_dag", "work.dag")
    wait_for(lambda: lab.run("condor_q", "-run", "-af", "RemoteHost").count("@lab."), "its first node to run")
    overlay.submit_gated("request_cpus = 3", count=3)
    overlay.wait_for_starts(1)
    overlay.submit("+OverlayMaxDelay = 43200\n+MaxRuntime = 600\n+OverlayReducedRuntime = 0.5")
    overlay.submit("universe = parallel\nmachine_count = 20")
    wait_for(lambda: json.loads(recorded.read_text().split("\n")[-2])["gangs"], "the last job to be seen")
    overlay.wait_for_surveys(2)
    overlay.stop()


@click.command(help=__doc__)
@click.argument("version")
def main(version):
    if (folder := Path(__file__).with_name(version)).exists():
        raise click.UsageError(f"{folder} exists, and a release's files never change.")
    with Lab() as lab:
        overlay, state, recorded = Overlay(lab), lab.dir / "state.db", lab.dir / "recorded"
        give_it_a_past(state)
        try:
            run_for_a_while(overlay, recorded)
        finally:
            overlay.kill()
        with closing(sqlite3.connect(state)) as database:
            texts = {"state.sql": "\n".join(database.iterdump()) + "\n"}
        texts["overlay.yaml"] = overlay.path.read_text()
        texts["snapshot.json"] = recorded.read_text().splitlines()[-1] + "\n"
        texts["drone.txt"] = (lab.work_dir / "drone.sh").read_text()
        texts["answers.json"] = json.dumps(answers(overlay.path, time.time())) + "\n"
        folder.mkdir()
        for name, text in texts.items():
            for real, neutral in neutral_words(lab).items():
                text = text.replace(real, neutral)
            (folder / name).write_text(re.sub(rf"\b{re.escape(os.uname().nodename)}\b", "worker", text))
        (folder / "state.db.model").write_bytes(ModelFile(state).read())


if __name__ == "__main__":
    main()
