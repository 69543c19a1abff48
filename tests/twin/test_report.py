import pickle
import subprocess
import sys
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest
from msgspec.structs import replace

from overlay.model.snapshot import PolicySettings
from overlay.setup import load_setup
from overlay.twin.engine import simulate
from overlay.twin.figures import figures
from overlay.twin.records import Attempt, DroneRecord, Run
from overlay.twin.report.page import Table, write_report
from overlay.twin.report.summary import summarise
from overlay.twin.traces.trace import Trace, TraceJob
from overlay.twin.world import load_world

pytestmark = pytest.mark.filterwarnings("error")

EPOCH = 1_650_000_000  # 2022-04-15 05:20 UTC
PRICED = ", price: 0.05, watts: {idle: 3, busy: 10}"


@pytest.fixture
def make_run(tmp_path):
    """At each site, job 0 is killed once and job 1 runs straight through. It all takes 120 times `unit_s`."""

    def make(names=("farm", "cloud"), shape=PRICED, unit_s=60.0):
        (tmp_path / "carbon.csv").write_text(f"utc,g\n{EPOCH},100\n{EPOCH + 1234},500\n{EPOCH + 5000},50\n")
        site = (
            "{backend: slurm, limits: {cores: 8}, pue: 1.5, carbon: {file: carbon.csv, column: g},"
            f" shapes: {{node: {{cores: 8, memory: 8GiB, walltime: 60d{shape}}}}}}}"
        )
        sites = "".join(f"  {name}: {site}\n" for name in names)
        (tmp_path / "overlay.yaml").write_text(f"name: test\npool: {{collector: cm.example.org}}\nsites:\n{sites}")
        jobs, drones, attempts = [], [], []
        for name in names:
            first = len(jobs)
            jobs += [TraceJob(id=f"{name}{n}", submit_s=0, runtime_s=50 * unit_s, cores=n) for n in (2, 3)]
            drones += [DroneRecord(name, name, "node", 0, 7 * unit_s, 120 * unit_s)]
            drones += [DroneRecord(f"{name}-cancelled", name, "node", 0, None, unit_s)]
            for job, start, end, outcome in ((0, 10, 30.1, "killed"), (1, 11, 61, "done"), (0, 43, 93, "done")):
                attempts.append(Attempt(first + job, name, start * unit_s, end * unit_s, outcome))
        return Run(
            world=load_world(load_setup(tmp_path / "overlay.yaml", credentials=False)),
            trace=Trace(EPOCH, jobs),
            policy=PolicySettings(),
            drones=drones,
            attempts=attempts,
            ready_s=[0.0] * len(jobs),
            unfinished={},
            decision_s=[],
        )

    return make


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source, self.tags, self.attributes, self.texts, self.marked = source, [], [], [], []
        self.feed(source)
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.texts.append(data)
        if self.tags[-2:] == ["td", "mark"] and data.strip():
            self.marked.append(data)


@pytest.fixture
def report(tmp_path):
    def write(*summaries, title="Title", **more):
        write_report(tmp_path / "report.html", title, summaries, **more)
        return Page((tmp_path / "report.html").read_text(encoding="utf-8"))

    return write


def summary_of(run, label="run"):
    return summarise(run, figures(run), label)


def idle(run):
    return replace(run, drones=[], attempts=[], unfinished={"nothing fits": len(run.trace.jobs)})


@pytest.mark.parametrize("simulated", [False, True])
def test_series_integrate_to_the_figures(make_run, simulated):
    run = make_run()
    summary = pickle.loads(pickle.dumps(summary_of(simulate(run.world, run.trace, run.policy) if simulated else run)))
    hours = np.diff(summary.edges) / 3600
    assert summary.figures.carbon_kg > 0
    for name, total in summary.figures.sites.items():
        site = summary.sites[name]
        assert site.held @ hours == pytest.approx(total.core_hours)
        assert site.busy @ hours == pytest.approx(total.useful_core_hours + total.killed_core_hours)
        assert (site.money[-1], site.carbon_kg[-1]) == pytest.approx((total.money, total.carbon_kg))
    assert summary.wait_quantiles_s[-1] == summary.figures.wait_max_s


def test_bins_are_weighted_by_time_and_a_killed_job_waits_again(make_run):
    summary = summary_of(make_run(["farm"]))
    assert summary.edges[[0, 1, -1]].tolist() == [EPOCH, EPOCH + 30, EPOCH + 7200]
    assert summary.waiting[[0, 21, 30, 60, 70, 90]] == pytest.approx([5, 3, 0, 2 * 0.8, 2, 0])
    assert summary.running[[0, 21, 30, 60, 70, 90]] == pytest.approx([0, 2, 5, 3 + 2 * 0.2, 3, 5])


def test_summarising_needs_no_matplotlib():
    code = "import sys, overlay.twin.report.summary; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_text_stays_text(make_run, report):
    def odd(name):
        return f'_{name} <script>"&amp; $\\nosuch$ {{{{ 1 }}}} 東京'

    run = make_run(["farm"])
    run = replace(run, unfinished={odd("reason"): 1}, policy=PolicySettings(options={odd("option"): 1}))
    run.trace.notes, run.trace.left_out = [odd("assumption")], {odd("row"): 2}
    summary = summary_of(run, odd("label"))
    renamed = {field: {odd("site"): getattr(summary.figures, field)["farm"]} for field in ("sites", "core_hours")}
    summary = replace(summary, sites={odd("site"): summary.sites["farm"]}, figures=replace(summary.figures, **renamed))
    table = Table(odd("table"), [odd("heading")], [[odd("cell")]], odd("caption"))
    page = report(summary, summary_of(make_run()), title=odd("title") + "\udcff", notes=[odd("note")], tables=[table])
    assert "script" not in page.tags
    for name in "reason option assumption row label site table heading cell caption title note".split():  # noqa: SIM905
        assert odd(name) in page.text


def test_the_page_is_self_contained_and_repeatable(make_run, report):
    summary = summary_of(make_run())
    page = report(summary)
    assert page.tags.count("svg") == 5
    assert "15 Apr 2022, UTC" in page.text
    assert not {"script", "link", "img", "image", "use", "iframe"} & set(page.tags)
    assert not any(word in page.source for word in ("://", "url(", "@import", "src="))
    with matplotlib.rc_context({"timezone": "Asia/Tokyo", "text.usetex": True, "font.size": 30}):
        assert report(summary).source == page.source


def test_the_best_is_marked_but_not_for_dropping_jobs(make_run, report):
    run = make_run()
    dear, cheap = summary_of(run, "dear"), summary_of(make_run(["other"], ", price: 0.01"), "cheap")
    page = report(dear, summary_of(idle(run), "lazy"), cheap)
    assert "Lowest bill of the runs that finished most jobs: cheap" in page.text
    assert page.marked.count("0.151") == 1  # cheap's money: 8 cores for 113 minutes
    assert "0" not in report(dear, summary_of(idle(run))).marked
    assert not report(dear, dear).marked


@pytest.mark.parametrize("copies", [1, 2])
def test_empty_plots_are_left_out_with_the_reason(make_run, report, copies):
    run = make_run(shape="")
    page = report(*[summary_of(run)] * copies)
    assert page.tags.count("svg") == 1 + 2 * copies
    assert "Not plotted: no core with a price" in page.text
    assert "leave out the shapes without `watts`" in page.text
    for empty in (idle(run), replace(idle(run), trace=Trace(EPOCH, []), ready_s=[])):
        page = report(*[summary_of(empty)] * copies)
        assert "svg" not in page.tags
        assert "Not plotted: no job finished" in page.text


@pytest.mark.parametrize("unit_s", [0.01, 1, 21600])
def test_a_moment_and_a_month(make_run, report, unit_s):
    assert report(summary_of(make_run(unit_s=unit_s))).tags.count("svg") == 5


def test_many_sites_share_a_colour_but_keep_their_rows(make_run, report):
    page = report(summary_of(make_run([f"site{n}" for n in range(50)])))
    assert "40 other sites" in page.text
    assert "site49" in page.text
    assert len(page.source) < 250_000


def test_tables_alone(report):
    page = report(tables=[Table("Ranking", ["Policy", "Bill"], [["greedy", "12"]])])
    assert page.text.endswith("Title Ranking Policy Bill greedy 12")
