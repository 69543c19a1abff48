import pytest

from overlay.config.reader import ConfigError
from overlay.twin.engine import simulate
from overlay.twin.figures import figures
from overlay.twin.resume import resume
from tests.twin.worlds import a_job, a_site, a_world, run


def test_a_job_spans_no_nodes_and_all_of_them_are_paid_for_until_the_last_is_idle(tmp_path):
    world = a_world(tmp_path, {"hpc": a_site(shape={"nodes": 3}, limits={"drones": 1})})
    done = run(world, [a_job(cores=3, runtime_s=300)] * 4 + [a_job(cores=5)])
    assert sorted(attempt.start for attempt in done.attempts) == [60, 60, 60, 360]
    assert list(done.unfinished.values()) == [1]
    ((*_, started, ended),) = done.drones
    assert figures(done, max_delay_s=0).sites["hpc"].core_hours == pytest.approx(12 * (ended - started) / 3600)
    assert ended >= 660


def test_a_run_from_a_snapshot_keeps_each_nodes_load(tmp_path):
    world, seen = a_world(tmp_path, {"hpc": a_site(shape={"nodes": 2}, limits={"drones": 1})}), []
    run(world, [a_job(cores=3, runtime_s=300)] * 2 + [a_job(100, cores=2)], watch=lambda taken, *_: seen.append(taken))
    taken = next(taken for taken in seen if taken.jobs and taken.drones and taken.drones[0].used.cores == 6)
    trace, start = resume(taken, world)
    done = simulate(world, trace, world.setup.policy, start=start)
    assert [job.cores for job in trace.jobs] == [3, 3, 2]
    assert done.attempts[-1].start >= done.attempts[0].end


@pytest.mark.parametrize("policy", ["overlay", "threshold", "cobald", "glidein"])
@pytest.mark.parametrize("queue_wait", ["1s", "25m"])
def test_no_drone_runs_in_a_downtime_and_every_job_is_done_once(tmp_path, policy, queue_wait):
    down = [{"from": "2022-01-01T03:00Z", "until": "2022-01-01T05:00Z"}]
    site = a_site(
        walltime="4h", shape={"nodes": 2}, limits={"cores": 16}, downtimes=down, twin={"queue_wait": queue_wait}
    )
    jobs = [a_job(300 * n, 900, 1 + n % 3, declared_s=1000) for n in range(70)]
    done = run(a_world(tmp_path, {"hpc": site}), jobs, policy)
    assert [attempt.outcome for attempt in done.attempts] == ["done"] * 70
    spans = [(drone.started, drone.ended) for drone in done.drones if drone.started is not None]
    assert all(ended < 3 * 3600 or started >= 5 * 3600 for started, ended in spans)
    assert min(started for started, _ in spans) < 2 * 3600
    assert min(drone.requested for drone in done.drones if drone.requested >= 3 * 3600) <= 5 * 3600 + 120


@pytest.mark.parametrize(
    ("site", "complaint"),
    [
        (a_site(downtimes=[{"from": "2027-01-05", "until": "2027-01-05"}]), "downtimes.0.until: .* give the next day"),
        (a_site(downtimes=[{"from": "2027-01-05"}]), "until"),
        (a_site(shape={"nodes": 3}, limits={"cores": 8}), "12 cores are more than"),
        (a_site(shape={"nodes": 5000}), "at most 1024 nodes"),
        (a_site(shape={"nodes": 2, "drone": {"command": "pilot.sh"}}), "could not leave together"),
    ],
)
def test_mistakes_are_named(tmp_path, site, complaint):
    with pytest.raises(ConfigError, match=complaint):
        a_world(tmp_path, {"hpc": site})
