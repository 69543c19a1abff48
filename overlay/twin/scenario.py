"""What is to be simulated: a federation, and jobs from a trace, a snapshot or the generator."""

from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from overlay.model.snapshot import PolicySettings, read_snapshot
from overlay.model.wording import moment
from overlay.setup import load_setup
from overlay.twin.bench.federations import load_federation
from overlay.twin.bench.load import generate
from overlay.twin.resume import Start, resume
from overlay.twin.traces.read import read_trace
from overlay.twin.traces.trace import Trace
from overlay.twin.tuned import LOGS, settings_for
from overlay.twin.world import World, load_world

EXAMPLE = "unlike"


class Scenario(Struct, frozen=True):
    title: str
    world: World
    trace: Trace
    start: Start | None = None
    tuned_on: str = LOGS

    def settings(self, policy: str | None) -> PolicySettings:
        configured = self.world.setup.policy
        return settings_for(policy or configured.name, configured, self.tuned_on)


def choose(
    config: Path | None, trace: Path | None, trace_format: str | None, snapshot: BinaryIO | None, seed: int
) -> Scenario:
    world = load_world(load_setup(config, credentials=False)) if config else load_federation(EXAMPLE)
    name = world.setup.config.name
    if trace:
        return Scenario(f"{trace.name} on {name}", world, read_trace(trace, trace_format))
    if snapshot:
        taken = read_snapshot(snapshot)
        return Scenario(f"{name} from {moment(taken.now)}", world, *resume(taken, world))
    load = generate(world, "sine", 0.5, seed).trace
    if config:
        return Scenario(f"A generated load on {name}", world, load)
    return Scenario("A generated load on the example federation", world, load, tuned_on=EXAMPLE)
