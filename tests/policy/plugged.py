"""Another package's policies, installed as pip would."""

import sys
from contextlib import contextmanager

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
def package(tmp_path):
    """Its folder. The policy `moody` returns the expression in the file `mood` there."""
    points = {"eager": "theirs:Eager", "moody": "theirs:Moody", "lost": "theirs:Gone", "overlay": "theirs:Eager"}
    with installed(tmp_path / "site", "theirs", SOURCE, points):
        yield tmp_path / "site"


@contextmanager
def installed(folder, module, source, points):
    (record := folder / f"{module}-1.0.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
    lines = [f"{name} = {target}" for name, target in points.items()]
    (record / "entry_points.txt").write_text("\n".join(["[overlay.policies]", *lines]))
    (folder / f"{module}.py").write_text(source)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setenv("PYTHONPATH", str(folder))
        _forget(module)
        try:
            yield
        finally:
            _forget(module)


def set_mood(package, expression):
    (package / "draft").write_text(expression)
    (package / "draft").rename(package / "mood")


def _forget(module):
    sys.modules.pop(module, None)
    registry._plugged_in.cache_clear()
    registry.open_policy.cache_clear()
