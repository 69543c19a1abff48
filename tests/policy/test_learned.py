"""The policy `learned`, and its training."""

import json
import random

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from overlay.cli.main import main
from overlay.config.reader import ConfigError
from overlay.model.workflow import Standing
from overlay.policy.decide import decide
from overlay.policy.learned.features import STEP_S, Features
from overlay.policy.learned.network import INPUTS, SIZE
from overlay.policy.packing import Packing
from overlay.twin.bench import learn
from overlay.twin.bench.federations import load_federation
from overlay.twin.bench.load import generate
from overlay.twin.engine import simulate
from overlay.twin.figures import figures
from tests.builders import a_drone, a_site, a_snapshot, jobs
from tests.twin.worlds import a_site as a_twin_site
from tests.twin.worlds import a_world


@pytest.mark.parametrize("seed", range(20))
def test_no_weights_pass_a_limit_or_starve_a_job(seed):
    dice = random.Random(seed)
    snapshot = a_snapshot([jobs(500, waited_s=3600)], [a_site(limits={"cores": 12})], policy="learned")
    weights = tuple(dice.gauss(0, 100) for _ in range(SIZE))
    assert len(decide(replace(snapshot, policy=replace(snapshot.policy, weights=weights))).launches) == 3


def inputs(snapshot):
    packing = Packing(snapshot)
    return Features(packing).of(shape := packing.shapes["hpc/node"], packing.fill(shape))


def test_it_is_told_of_recent_states_and_of_workflows():
    plain = inputs(a_snapshot([jobs(4)]))
    assert len(plain) == INPUTS
    assert inputs(a_snapshot([jobs(4, standing=Standing(critical=True, tail_s=99))])) != plain
    memory, told = decide(a_snapshot(drones=[a_drone(used=4)], policy="learned")).memory, []
    for step in range(1, 5):
        told.append(inputs(a_snapshot([jobs(4)], memory=memory)))
        later = a_snapshot(policy="learned", memory=memory)
        memory = decide(replace(later, now=later.now + step * STEP_S)).memory
    assert len({tuple(row) for row in told}) == 4
    assert (told[-1], memory) == (plain, {})


def test_the_weights_that_ship_beat_untrained_ones_on_jobs_that_they_never_saw():
    world = load_federation("unlike")
    trace = generate(world, "step", 0.3, 0, 12).trace
    trained, untrained = (
        figures(simulate(world, trace, replace(world.setup.policy, name="learned", weights=weights))).bill
        for weights in ((), (0.0,) * SIZE)
    )
    assert trained < 0.9 * untrained


def test_training_repeats_itself_and_its_file_can_be_configured(tmp_path, monkeypatch):
    monkeypatch.setattr(learn, "PAIRS", 2)
    monkeypatch.setattr(learn, "HOURS", 0.5)
    for name in "ab":
        done = CliRunner().invoke(main, f"bench learn --generations 2 --processes 1 --out {tmp_path / name}")
        assert done.exit_code == 0, done.output
    assert (tmp_path / "a").read_text() == (tmp_path / "b").read_text()
    weights = json.loads((tmp_path / "a").read_text())["weights"]
    sites, policy = {"a": a_twin_site()}, {"name": "learned", "weights": "a"}
    assert a_world(tmp_path, sites, policy=policy).setup.policy.weights == tuple(weights)
    (tmp_path / "a").write_text(json.dumps({"version": 1, "weights": weights[1:]}))
    with pytest.raises(ConfigError, match="these are no weights"):
        a_world(tmp_path, sites, policy=policy)
