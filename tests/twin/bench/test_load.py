import hashlib

import msgspec
import pytest

from overlay.twin.bench.federations import FEDERATIONS, load_federation
from overlay.twin.bench.load import PATTERNS, generate


def work(jobs, start_h=0, end_h=float("inf")):
    return sum(job.cores * job.runtime_s / 3600 for job in jobs if start_h <= job.submit_s / 3600 < end_h)


@pytest.mark.parametrize(("name", "pattern"), list(zip(FEDERATIONS, PATTERNS, strict=True)))
@pytest.mark.parametrize("load", [0.3, 0.8])
def test_the_offered_load_is_the_one_asked_for_and_every_job_fits(name, pattern, load):
    world = load_federation(name)
    jobs = generate(world, pattern, load, 1).trace.jobs
    cores = sum(site.config.limits.cores for site in world.sites.values())
    assert work(jobs, 0, 24) == work(jobs) == pytest.approx(load * cores * 24, rel=0.03)
    assert [job.submit_s for job in jobs] == sorted(job.submit_s for job in jobs)
    assert len({job.id for job in jobs}) == len(jobs)
    assert any(job.gpus for job in jobs) == (name == "gpu-mix")
    assert {job.declared_s is None for job in jobs} == {True, False}
    shapes = [design.shape for design in world.setup.designs.values()]
    for job in jobs:
        assert job.runtime_s <= (longest := job.declared_s or job.runtime_s)
        assert any(s.size.cores >= job.cores and s.size.gpus >= job.gpus and s.usable_s > longest for s in shapes)


def test_a_seed_gives_the_same_jobs_everywhere():
    def digest(seed):
        jobs = generate(load_federation("gpu-mix"), "random-walk", 0.3, seed).trace.jobs
        facts = [(job.submit_s, job.runtime_s, job.cores, job.declared_s) for job in jobs]
        return hashlib.sha256(msgspec.json.encode(facts)).hexdigest()[:12]

    assert digest(0) == "3c368742117d" != digest(1)


@pytest.mark.parametrize(
    ("pattern", "changes_h", "high", "low", "ratio"),
    [
        ("constant", [], (0, 12), (12, 24), 1),
        ("burst", [6, 7.5, 18, 19.5], (6, 7.5), (7.5, 9), 3),
        ("step", [8, 16], (8, 16), (0, 8), 1.4 / 0.6),
        ("sine", [], (5, 7), (17, 19), 3),
    ],
)
def test_the_rate_follows_the_pattern(pattern, changes_h, high, low, ratio):
    load = generate(load_federation("alike"), pattern, 20, 0)
    assert [change / 3600 for change in load.changes_s] == changes_h
    assert work(load.trace.jobs, *high) / work(load.trace.jobs, *low) == pytest.approx(ratio, rel=0.2)
