"""Configurations with their units and credentials, TARDIS's files, and manifests."""

import io
import math
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from overlay.config import units
from overlay.config.data import _rate
from overlay.config.reader import ConfigError
from overlay.manifests.condor import bundle
from overlay.manifests.read import read_runs
from overlay.model.errors import BadInput
from overlay.setup import load_setup
from overlay.tardis.importer import import_tardis
from tests.cli.test_import import JDL, PIPELINE, SETTINGS
from tests.config.files import AWS_CREDENTIALS, CLOUDS, KUBECONFIG, ROOT, save
from tests.fuzz.mutations import cases, mutated, only
from tests.manifests.test_mutations import SAMPLES

CONFIGS = {path.stem: re.sub(r"(?m)(^| +)#.*", "", path.read_text()) for path in ROOT.glob("site-configs/*.yaml")}
UNITS = {
    **{units.duration: "1h30m", units.delay: "2-12:00:00", units.size: "1.5 GiB", units.energy: "1.5 kWh"},
    **{units.power: "20 kW", units.signed: "-0.5", units.share: "0.2", units.speed: "2", units.count: "1_000"},
    **{units.instant: "2027-03-31T18:00+02:00", units.switch: "on", _rate: "1 Gbit/s"},
}


@pytest.mark.parametrize("name", sorted(CONFIGS))
@cases(25)
@given(data=st.data())
def test_a_configuration(tmp_path, name, data):
    path = save(tmp_path, data.draw(mutated(CONFIGS[name])))
    with only(ConfigError):
        assert load_setup(path, credentials=data.draw(st.booleans())).policy


@pytest.mark.parametrize("parse", UNITS, ids=lambda parse: parse.__name__)
@cases(25)
@given(data=st.data())
def test_a_unit(parse, data):
    text = data.draw(mutated(UNITS[parse])).decode(errors="replace")
    try:
        with only():
            assert math.isfinite(parse(text))
    except ValueError as error:
        assert re.search(r"\. (Write|Give|Use|Remove) ", str(error))


@pytest.mark.parametrize(
    ("config", "name", "sample"),
    [
        ("ec2", "aws-credentials", AWS_CREDENTIALS),
        ("openstack", "clouds.yaml", CLOUDS),
        ("kubernetes", "kubeconfig", KUBECONFIG),
    ],
    ids=["ec2", "openstack", "kubernetes"],
)
@cases(25)
@given(data=st.data())
def test_a_clouds_credentials(tmp_path, config, name, sample, data):
    path = save(tmp_path, CONFIGS[config])
    (tmp_path / name).write_bytes(data.draw(mutated(sample)))
    with only(ConfigError):
        assert load_setup(path).designs


@pytest.mark.parametrize("name", ["cobald.yml", "tardis.yml", "pilot.jdl"])
@cases(25)
@given(data=st.data())
def test_a_tardis_file(tmp_path, name, data):
    for each, text in {"cobald.yml": PIPELINE, "tardis.yml": SETTINGS, "pilot.jdl": JDL}.items():
        (tmp_path / each).write_bytes(data.draw(mutated(text)) if each == name else text.encode())
    with only(ConfigError):
        text, _ = import_tardis(tmp_path / "cobald.yml")
        assert yaml.safe_load(text).keys() <= {"name", "pool", "drone", "sites"}


@pytest.mark.parametrize("sample", [yaml.safe_dump(sample) for sample in SAMPLES], ids=range(len(SAMPLES)))
@cases(25)
@given(data=st.data())
def test_a_manifest(sample, data):
    file = io.BytesIO(data.draw(mutated(sample)))
    with only(BadInput):
        assert all(bundle(run).folders for run in read_runs(file, "file", {})[0])
