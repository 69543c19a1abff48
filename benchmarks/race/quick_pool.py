"""Runs in TARDIS's environment. Its pools start and end drones every 30 s, and it has no setting for that."""

from functools import partial

from cobald.composite.factory import FactoryPool
from tardis.resources import poolfactory


def create(configuration: str, interval: float) -> object:
    poolfactory.FactoryPool = partial(FactoryPool, interval=interval)
    return poolfactory.create_composite_pool(configuration)
