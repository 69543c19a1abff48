"""Jobs with inputs in the twin."""

import json

import pytest
from click.testing import CliRunner

from overlay.cli.main import main
from overlay.model.data import GB, Inputs, Link, Read
from overlay.predict.throughput import HALF_LIFE_S, Throughput
from overlay.twin.figures import figures
from tests.twin.worlds import a_job, a_site, a_world, run, write_config

DATA = {"near": "100MB/s", "far": "10MB/s", "price": 0.05}


def test_a_job_fetches_at_the_true_rate_and_the_policy_learns_it(tmp_path):
    world = a_world(tmp_path, {"a": a_site(data=DATA, twin={"far": "2MB/s"}), "bare": a_site(price=0)})
    believed = []
    done = run(
        world,
        [a_job(n * 100, inputs=Inputs(size=GB, held=(("tape", 1),))) for n in range(30)],
        watch=lambda snapshot, *_: believed.append(snapshot.sites[0].link.far),
    )
    assert {round(a.end - a.start) for a in done.attempts if a.outcome == "done"} == {100 + 1 + 500}
    assert (believed[0], believed[-1]) == (10e6, pytest.approx(2e6, rel=0.15))
    found = figures(done)
    assert (found.jobs_done, found.local_share, found.sites["bare"].drones) == (30, 0, 0)
    assert found.money == pytest.approx(found.core_hours["a"] * 0.01 + found.sites["a"].data.far_gb * 0.05)
    assert found.sites["a"].data.far_gb >= 30
    assert "tape" in done.trace.notes[0]


def test_locality_shows_on_a_trace(tmp_path):
    config = write_config(tmp_path, {name: a_site(data=DATA, limits={"cores": 16}) for name in ("Left", "right")})
    rows = [f"{n},1700000000,{200 + n * 37 % 200},1,100,{('left', 'RIGHT')[n * n // 7 % 2]}" for n in range(400)]
    (trace := tmp_path / "t.csv").write_text("\n".join(["job,submit,runtime,cores,input_mb,input_sites", *rows]))

    def simulate(*flags):
        return CliRunner().invoke(main, ["simulate", "-c", str(config), "--trace", str(trace), *flags])

    on, off = (json.loads(simulate("--json", *flags).stdout) for flags in ([], ["--without", "locality"]))
    assert on["local_share"] > 0.9 and 0.35 < off["local_share"] < 0.65 and on["money"] < off["money"]
    assert "of the bytes were read where they lie" in simulate().stdout
    for cells in ",,left", ",3,":
        trace.write_text(f"job,submit,runtime,cores,input_mb,input_files,input_sites\n1,1700000000,5,1,{cells}\n")
        assert (refused := simulate()).exit_code == 2 and "has inputs, but no size" in refused.output


def test_only_large_reads_count_and_none_counts_for_long_or_without_bound():
    learnt, link = Throughput(), Link(near=100e6, far=10e6)
    learnt.observe("a", link, Read(server="s", files=100, size=10**6, seconds=100), 0, near=True)
    learnt.observe("a", link, Read(server="s", files=1, size=10**15, seconds=0.01), 0, near=False)
    assert learnt.marked("a", link, 0) == Link(near=100e6, far=100e6)
    assert learnt.marked("a", link, 20 * HALF_LIFE_S) == learnt.marked("b", link, 0) == link
