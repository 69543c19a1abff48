"""Small federations and traces."""

import yaml

from overlay.setup import load_setup
from overlay.twin.engine import simulate
from overlay.twin.traces.trace import Trace, TraceJob
from overlay.twin.tuned import with_options
from overlay.twin.world import load_world

EPOCH = 1_640_995_200.0  # 2022-01-01


def a_site(*, cores=4, walltime="1h", price=0.01, shape=None, twin=None, **rest):
    node = {"cores": cores, "memory": "8GiB", "walltime": walltime, "price": price} | (shape or {})
    return {"backend": "slurm", "shapes": {"node": node}, "twin": {"boot": "60s"} | (twin or {})} | rest


def write_config(folder, sites=None, **rest):
    config = {"name": "t", "pool": {"collector": "cm.example.org"}, "sites": sites or {"hpc": a_site()}} | rest
    (path := folder / "overlay.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return path


def a_world(folder, sites=None, **rest):
    return load_world(load_setup(write_config(folder, sites, **rest), credentials=False))


def a_job(submit_s=0, runtime_s=100, cores=1, **rest):
    return {"submit_s": submit_s, "runtime_s": runtime_s, "cores": cores} | rest


def run(world, jobs, policy="overlay", options=None, **rest):
    jobs = [TraceJob(**{"id": str(n)} | job) for n, job in enumerate(sorted(jobs, key=lambda job: job["submit_s"]))]
    return simulate(world, Trace(EPOCH, jobs), with_options(world.setup.policy, policy, options or {}), **rest)
