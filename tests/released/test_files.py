"""Whatever a release has stored is opened whole."""

import json
import sqlite3
from contextlib import closing

import msgspec
import pytest

from overlay.daemon.fleet import Fleet
from overlay.model.snapshot import read_snapshot
from overlay.store.runs import Runs
from overlay.store.store import Store
from tests.released.files import FOLDER, RELEASES, answers, ask, unpack

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def losses(old, new, place="", within=1e-6):
    """Where the new value lacks something of the old one. It may have more keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [at for key in old for at in losses(old[key], new.get(key, ...), f"{place}.{key}", within)]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [at for pair in zip(old, new, strict=True) for at in losses(*pair, f"{place}[]", within)]
    return [] if new == (pytest.approx(old, rel=within) if isinstance(old, float) else old) else [place]


def as_json(value):
    return json.loads(msgspec.json.encode(value, enc_hook=str))


def tables_in(state):
    with closing(sqlite3.connect(state)) as database:
        database.row_factory = sqlite3.Row
        names = [row[0] for row in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        rows = {name: [dict(row) for row in database.execute(f'SELECT * FROM "{name}"')] for name in names}
    return rows | {"alembic_version": []}


@pytest.fixture
def config(release, tmp_path):
    unpack(release, tmp_path)
    text = (release / "overlay.yaml").read_text().replace(FOLDER, str(tmp_path))
    (path := tmp_path / "overlay.yaml").write_text(text)
    return path


def test_there_is_a_release_and_a_loss_would_be_seen():
    assert RELEASES
    assert losses({"a": [1.0, {"b": None}], "c": [1]}, {"a": [1.1, {}], "c": [], "d": 1}) == [".a[]", ".a[].b", ".c"]


@each_release
def test_a_daemon_keeps_every_row_and_reads_every_note(release, tmp_path):
    before = tables_in(state := unpack(release, tmp_path))
    with Store(state, write=True) as store:
        notes, runs = Fleet(store).notes, Runs(store).all()
    assert losses(before, tables_in(state)) == []
    assert losses({row["key"]: json.loads(row["value"]) for row in before["notes"]}, as_json(notes)) == []
    stored = {row["job"]: json.loads(row["submission"]) for row in before["runs"]}
    assert stored and losses(stored, {run.job: as_json(run.submission) for run in runs}) == []


@each_release
def test_the_commands_and_the_models_answer_as_they_did(release, config):
    before = json.loads((release / "answers.json").read_text())
    after = answers(config, before["now"])
    # The rules, which a model corrects, may get better.
    assert losses(before.pop("estimates"), after["estimates"], within=0.25) == []
    assert losses(before, after) == []
    shown = ask(config, "model", "show")
    assert (shown["warnings"], shown["predictor"]["source"]) == ([], "model")


@each_release
def test_the_snapshot_is_read_and_planned(release, config):
    with (release / "snapshot.json").open("rb") as file:
        assert losses(json.loads((release / "snapshot.json").read_text()), as_json(read_snapshot(file))) == []
    plan = ask(config, "plan", "--snapshot", release / "snapshot.json")
    assert plan["routes"] and not plan.get("failure")
