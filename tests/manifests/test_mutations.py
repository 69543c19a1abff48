"""Whatever is done to a manifest, it is translated or refused, and a field that is added is never dropped."""

import copy
import io
import json
import re

import pytest
import yaml

from overlay.manifests.condor import bundle
from overlay.manifests.read import read_runs
from overlay.model.errors import BadInput
from tests.config.files import ROOT
from tests.manifests.samples import SAY, job, step, workflow

OUTPUTS = {"parameters": [{"name": "p", "valueFrom": {"path": "/tmp/p", "default": "d"}}]}
RETRIES = {"limit": 1, "backoff": {"duration": "1s", "factor": 2}}
STEPS = [[step("a"), step("b", withSequence={"end": 1, "format": "%d"})], [step("c", withParam="[1]")]]
CHOSEN = step("a", when="true", continueOn={"failed": True}, arguments={"artifacts": [{"name": "f", "raw": {}}]})
FILES = {
    "inputs": {"artifacts": [{"name": "f", "path": "/tmp/f", "mode": "0755", "raw": {"data": "d"}}]},
    "outputs": {"artifacts": [{"name": "g", "path": "/g"}]},
}
SAMPLES = [
    *(yaml.safe_load(path.read_text()) for path in sorted(ROOT.glob("examples/manifests/*.yaml"))),
    workflow({"name": "main", "steps": STEPS}, SAY | {"outputs": OUTPUTS, "retryStrategy": RETRIES}),
    workflow({"name": "main", "steps": [[CHOSEN]]}, {"name": "say", "container": {"image": "a"}} | FILES),
    job({"env": [{"name": "A", "value": "b"}], "args": ["c"], "workingDir": "/d"}),
]


def spots(value):
    """Each list or mapping, with each of its keys."""
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from spots(value[key])


def complaint(manifest):
    try:
        runs, _ = read_runs(io.BytesIO(json.dumps(manifest).encode()), "file", {})
    except BadInput as error:
        return str(error)
    assert all(bundle(run).folders for run in runs)
    return ""


@pytest.mark.parametrize("sample", SAMPLES, ids=range(len(SAMPLES)))
def test_any_value_anywhere(sample):
    sample = copy.deepcopy(sample)
    assert complaint(sample) == ""
    for parent, key in list(spots(sample)):
        kept = parent[key]
        for parent[key] in (None, "", "-1", "{{item}}", [], [[]], {}, [{}]):
            assert re.match(r"$|file:1: ", complaint(sample))
        if isinstance(kept, dict):
            parent[key] = kept | {"surprise": "x"}
            assert "surprise: this field is not supported" in complaint(sample)
        parent[key] = kept
