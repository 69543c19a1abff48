"""How the twin's time grows with the jobs: for ten times as long, and on a federation ten times as large."""

import time

from msgspec.structs import replace

from overlay.twin.bench.federations import load_federation
from overlay.twin.bench.load import generate
from overlay.twin.engine import simulate
from overlay.twin.world import World, load_world


def enlarged(world: World, times: int) -> World:
    config = world.setup.config
    sites = {
        name: replace(site, limits=replace(site.limits, cores=times * (site.limits.cores or 0)))
        for name, site in config.sites.items()
    }
    return load_world(replace(world.setup, config=replace(config, sites=sites)))


def timed(world: World, hours: int) -> tuple[int, float]:
    trace = generate(world, "constant", 0.6, seed=0, hours=hours).trace
    began = time.process_time()
    simulate(world, trace, world.setup.policy)
    return len(trace.jobs), time.process_time() - began


if __name__ == "__main__":
    small = load_federation("unlike")
    base_jobs, base_s = timed(small, 96)
    print(f"four days: {base_jobs} jobs in {base_s:.2f} s")
    for what, world, hours in (("ten times as long", small, 960), ("ten times as large", enlarged(small, 10), 96)):
        jobs, took_s = timed(world, hours)
        print(f"{what}: {jobs / base_jobs:.1f} times the jobs in {took_s / base_s:.1f} times the time")
