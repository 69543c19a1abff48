import pytest

from overlay.twin.bench.federations import load_federation
from overlay.twin.bench.samples import Slo, measure
from overlay.twin.figures import figures
from overlay.twin.records import Attempt, DroneRecord, Run
from overlay.twin.traces.trace import Trace, TraceJob


def a_run(*jobs):
    """Each job is its time of submission and its wait, which is None if it never finishes."""
    world = load_federation("one-site")
    trace = Trace(0, [TraceJob(id=str(at), submit_s=at, runtime_s=300, cores=2) for at, _ in jobs])
    return Run(
        world=world,
        trace=trace,
        policy=world.setup.policy,
        drones=[DroneRecord("d", "campus", "node", 0, 0, 9000), DroneRecord("e", "campus", "node", 0, None, 60)],
        attempts=[Attempt(n, "d", at + w, at + w + 300, "done") for n, (at, w) in enumerate(jobs) if w is not None],
        ready_s=[at for at, _ in jobs],
        unfinished={},
        decision_s=[0.001, 0.003],
    )


RUN = a_run((500, 61), (1499, 0), (1500, 60), (2000, None), (4999, 0), (5000, 900), (6000, 0))


def test_a_job_meets_the_slo_up_to_the_limit_and_never_if_it_is_unfinished():
    result = measure(RUN, Slo(60, 0))
    (sample,) = result.samples
    assert (sample.jobs, sample.met, sample.steady_jobs, sample.steady_met) == (7, 4, 7, 4)
    assert result.decision_mean_ms == pytest.approx(2)


def test_the_steady_state_leaves_out_a_window_after_the_first_job_and_after_each_change():
    (sample,) = measure(RUN, Slo(60, 1000, (5000,))).samples
    assert (sample.met, sample.steady_jobs, sample.steady_met) == (4, 4, 3)


def test_the_blocks_of_a_run_add_up_to_its_bill():
    terms = {"max_delay_s": 30, "carbon_price": 5}
    samples = measure(RUN, Slo(60, 0), [1600, 3000, 4000], **terms).samples
    assert [sample.jobs for sample in samples] == [3, 1, 0, 3]
    assert sum(sample.bill for sample in samples) == pytest.approx(figures(RUN, **terms).bill)
    assert samples[2].bill == pytest.approx(32 * 1000 / 3600 * (0.012 + 5 * 1.4 * 3.5 * 350e-6))
