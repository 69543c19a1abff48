"""Another package's policies, installed as pip would."""

import sys

import pytest

from overlay.policy import registry

SOURCE = """
import os, pathlib, re
from overlay.policy import Launch, Plan

print("loading")

class Eager:
    options = {"drones": 1}
    def plan(self, snapshot):
        print("thinking")
        shape = snapshot.sites[-1].shapes[0]
        count = int(snapshot.policy.options.get("drones", 1)) if snapshot.jobs else 0
        return Plan(launches=(Launch(site=shape.site, shape=shape.name, reason="I say so"),) * count)

class Moody(Eager):
    def plan(self, snapshot):
        return eval(pathlib.Path(__file__).with_name("mood").read_text())
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Its folder. The policy `moody` returns the expression in the file `mood` there."""
    (record := tmp_path / "site/theirs-1.0.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: theirs\nVersion: 1.0\n")
    points = ["eager = theirs:Eager", "moody = theirs:Moody", "lost = theirs:Gone", "overlay = theirs:Eager"]
    (record / "entry_points.txt").write_text("\n".join(["[overlay.policies]", *points]))
    (record.parent / "theirs.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(record.parent)
    monkeypatch.setenv("PYTHONPATH", str(record.parent))
    _forget()
    yield record.parent
    _forget()


def set_mood(package, expression):
    (package / "draft").write_text(expression)
    (package / "draft").rename(package / "mood")


def _forget():
    sys.modules.pop("theirs", None)
    registry._plugged_in.cache_clear()
    registry.open_policy.cache_clear()
