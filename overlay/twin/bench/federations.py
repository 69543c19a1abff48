"""The bundled federations. Each is an ordinary configuration beside this file."""

from functools import cache
from pathlib import Path

from overlay.config.reader import suggest
from overlay.model.errors import BadInput
from overlay.setup import load_setup
from overlay.twin.world import World, load_world

FEDERATIONS = ("one-site", "alike", "unlike", "tiers", "gpu-mix")


@cache
def load_federation(name: str) -> World:
    if name not in FEDERATIONS:
        raise BadInput(f'Unknown federation "{name}". {suggest(name, FEDERATIONS)}')
    return load_world(load_setup(Path(__file__).with_name(f"{name}.yaml"), credentials=False))
