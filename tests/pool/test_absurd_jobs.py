"""Jobs whose attributes make no sense, or take for ever to evaluate, beside one that is plain."""

import random
import re
import subprocess
import time

import pytest
from classad2 import ClassAd

from overlay.lab.waiting import wait_for
from overlay.model.drone import State
from overlay.pool import ads, dagmen, effort, history, inspection, queue, trial
from overlay.pool.messages import ReadHistory
from overlay.setup import load_setup
from overlay.store.runs import Runs
from overlay.store.store import Store
from tests.builders import a_drone
from tests.daemon.test_deferral import dirty_until
from tests.daemon.test_learner import a_run
from tests.fuzz.mutations import THOROUGH
from tests.harness import Helm
from tests.web.rig import reserved_port
from tests.web.test_in_the_lab import get_from


def doubling(times):
    return "; ".join(["a0 = 1", *(f"a{n + 1} = a{n} + a{n}" for n in range(times))])


# A schedd follows the references of each attribute that it is asked for, but not those in a string.
ENDLESS = f'eval("[{doubling(60)}].a60")'
ROUTE_KEYS = "Starts", "Tries", "Runtime", "GuessWithin", "Safe", "Sites", "Drones", "Fills", "Needed", "NotBefore"
VALUES = [
    *("1e14", "999999999999999", "-1e14", "1e300", "1e-300", "0", "5", "time() + 80000", 'real("NaN")', 'real("INF")'),
    *("true", "error", "undefined", '"30m"', '""', '"a\\"b\\n%s{0}$(x)"', "{1, {2}}", "[a = 1]", "absTime(1e18)"),
    *("{name} + {name}", "TARGET.Cpus", ENDLESS, f"[x = {ENDLESS}]", '"' + "x" * 120_000 + '"'),
    "(" * 150 + "false" + ")" * 150,
]
ROUTES = [
    f'[By = "{by}"; ' + "; ".join(f"{key} = {value}" for key in ROUTE_KEYS) + f"; Runtimes = ['hpc/node' = {value}]]"
    for by in ("lab", "other")
    for value in ("1e14", "-1", '"x"', "[a = 1]", "Runtime", ENDLESS)
]
PAGES = "overview snapshot plan sites history timelines jobs jobs?state=running jobs?state=ended"
# The schedd keeps the first four to itself, and aborts over a MaxHosts of billions.
FIXED = {"ClusterId", "ProcId", "Owner", "ServerTime", "MaxHosts"}
# It evaluates all but these itself, and a slow one would stop it.
OURS = ("Overlay", "MaxRuntime", "ChirpOverlay", "DAG_", "DAGMan_")
READ = sorted(
    {*queue.MATCHED, *queue.PERSONAL, *queue.DESCRIPTIVE, *queue.OF_GANGS, *history.PROJECTION, *dagmen.PROJECTION}
    .union(inspection.PROJECTION)
    .difference(FIXED)
)  # fmt: skip


@pytest.mark.parametrize(
    "written",
    [
        f"{doubling(60)}; X = a60",
        f"{doubling(60)}; X = TARGET.Cpus > 0 ? a60 : 0",
        f"X = [{doubling(60)}].a60",
        f"X = {{[y = [{doubling(60)}].a60]}}",
        f"X = {ENDLESS}",
        f"X = [y = [z = {ENDLESS}]]",
        f'S = "[{doubling(60)}].a60"; X = EVAL(S)',
        f'{doubling(60)}; X = MY["a60"]',
        "; ".join([*(f"b{n} = {' + '.join(f'b{m}' for m in range(20))}" for n in range(20)), "X = b0"]),
        "X = " + " || ".join([f'regexp("(a+)+$", "{"a" * 40}b") =?= 1'] * 100),
        f'S = "{"s" * 100_000}"; X = size(strcat({", ".join(["S"] * 20_000)}))',
        "X = " + " && ".join(f'Machine != "host{n}"' for n in range(10_000)),
    ],
    ids=range(12),
)
def test_a_slow_or_giant_expression_becomes_an_error_and_the_rest_stays(written):
    for _ in range(2):  # the second time, from memory
        ad = ClassAd(f'[{written}; Cmd = "a"; QDate = 5]')
        assert effort.tame(ad)
        assert (ads.source(ad, "X"), ad["Cmd"], ad["QDate"]) == ("error", "a", 5)


@pytest.mark.parametrize(
    ("written", "trials"),
    [
        ("ImageSize = {n}; X = ifThenElse(MemoryUsage =!= undefined, MemoryUsage, (ImageSize + 1023) / 1024)", 0),
        ("X = [By = \"lab\"; Runtime = {n}; Runtimes = ['hpc/node' = 60]; NotBefore = 0]", 0),
        (f'Arguments = "{"a " * 200_000}"; N = {{n}}; X = N + 1', 0),
        ('N = {n}; X = regexp("^node[0-9]+", TARGET.Machine) && TARGET.Memory > N', 1),
        ('N = {n}; X = eval(strcat("TARGET.Has", "Matlab"))', 1),
        ("N = {n}; X = ifThenElse(N > 0, 2 * X, 512)", 1),
    ],
    ids=range(6),
)
def test_usual_expressions_stay_and_alike_jobs_share_one_trial(written, trials, monkeypatch):
    tried, is_quick = [], trial.is_quick
    monkeypatch.setattr(trial, "is_quick", lambda *given: tried.append(given) or is_quick(*given))
    for n in range(5):
        before = repr(ad := ClassAd(f"[{written.replace('{n}', str(n))}]"))
        assert (effort.tame(ad), repr(ad)) == ("", before)
    assert len(tried) == trials


def test_jobs_that_differ_in_their_text_start_few_processes(monkeypatch):
    started, start = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *given, **named: started.append(given) or start(*given, **named))
    assert not any(effort.tame(ClassAd(f'[Set = "run{n}"; X = regexp(Set, TARGET.Sets)]')) for n in range(300))
    assert len(started) <= 1
    assert all(effort.tame(ClassAd(f'[Set = "run{n}"; X = {ENDLESS} + size(Set)]')) for n in range(300))
    assert len(started) <= effort.MOST_SLOW_TRIALS


def test_explain_names_what_is_ignored_or_too_slow(overlay):
    worded = overlay.submit('+MaxRuntime = "30m"\n+OverlaySites = hpc')
    said = overlay.command("explain", worded)
    assert 'Its MaxRuntime = "30m" is ignored. Give a number of seconds' in said
    assert "Its OverlaySites = hpc is ignored" in said
    slow = overlay.submit(f"+OverlayMaxDelay = {ENDLESS}")
    assert "evaluating its overlaymaxdelay takes more than" in overlay.command("explain", slow).lower()
    assert "ignored" not in overlay.command("explain", overlay.submit('+MaxRuntime = 30 * 60\n+OverlaySites = "hpc"'))


def test_jobs_that_the_bindings_cannot_receive_hide_no_other_in_the_queue_or_the_history(overlay):
    now, deep = int(time.time()), "(" * 300 + "600" + ")" * 300
    ran = f"+JobCurrentStartDate = {now - 50}\n+LastRemoteWallClockTime = 20\n+NumJobStarts = 1"
    clusters = [overlay.submit(f"{ran}\n+MaxRuntime = {deep if n % 4 == 1 else 600}", count=2) for n in range(12)]
    overlay.lab.run("condor_rm", *map(str, clusters[:6]))
    wait_for(lambda: len(overlay.lab.run("condor_q", "-af", "ProcId").split()) == 12, "them to leave")
    assert sum(job["count"] for job in overlay.json("snapshot")["jobs"]) == 2 * 5
    assert "nested too deeply" in overlay.command("explain", clusters[9])
    with Helm(overlay) as helm:
        assert sorted(helm.look().unreadable) == [f"schedd@lab#{clusters[9]}.{proc}" for proc in (0, 1)]
        runs, _ = helm._runner.run(helm._pool.history(ReadHistory(schedd="schedd@lab", instance="lab")))
    assert {int(run.job.split("#")[1][:-2]) for run in runs} == set(clusters[:6]) - {clusters[1], clusters[5]}


def guises(overlay, drone, count):
    """Clusters of jobs that wait, seem to run, seem to have ended, are parallel, run a DAG and are its nodes."""
    now, slot = int(time.time()), f'"slot1_1@{drone}@node"'
    ran = f"+JobCurrentStartDate = {now - 500}\n+NumJobStarts = 1\n+NumShadowStarts = 2\n+LastRemoteHost = {slot}\n"
    ran += f"+LastRemoteWallClockTime = 100\n+JobLastStartDate = {now - 900}\n+RemoteWallClockTime = 200\n"
    asks = "+OverlayMaxDelay = 7200\n+OverlayDeadline = QDate + 9000\n+MaxRuntime = 600\n"
    asks += f"+OverlayRouteExpires = {now + 9000}\n+OverlayReducedRuntime = 0.5\n+OverlayReducedQuality = 0.9\n"
    ended = f"+JobStatus = 4\n+CompletionDate = {now - 400}\n+RemoteUserCpu = 9\nleave_in_queue = true"
    kinds = ["", ran + asks, f"{ran}+JobStatus = 2\n+RemoteHost = {slot}", ran + ended]
    clusters = [overlay.submit(lines, count=count) for lines in (*kinds, "universe = parallel\nmachine_count = 2")]
    dagman = overlay.submit(f"universe = scheduler\nrequirements = false\n{asks}+DAG_NodesUnready = 3", count=count)
    return [*clusters, dagman, overlay.submit(f'+DAGManJobId = {dagman}\n+DAGNodeName = "n$(Process)"', count=count)]


def submit_absurd_jobs(overlay, drone):
    """Each has one absurd attribute. Returns the ids of those in the first guise."""
    lab, dice = overlay.lab, random.Random(1)
    others = min(THOROUGH or 1, len(VALUES) - 1)
    edits = [(name, value) for name in READ for value in (VALUES[0], *dice.sample(VALUES[1:], others))]
    edits += [("MaxHosts", value) for value in ("1000000", "0", '"many"')]
    edits += [("OverlayRoute", route) for route in ROUTES]
    edits += [("Requirements", VALUES[-1]), ("GlobalJobId", VALUES[-2]), ("JobCurrentStartDate", "-1e14")]
    edits = [(name, value) for name, value in edits if name.startswith(OURS) or ENDLESS not in value]
    clusters = guises(overlay, drone, len(edits))
    for proc, (name, value) in enumerate(edits):
        lab.run("condor_qedit", "-constraint", f"ProcId == {proc}", name, value.replace("{name}", name), check=False)
    assert len(lab.run("condor_q", "-constraint", "MaxRuntime =?= 1e14", "-af", "ProcId").split()) == len(clusters)
    return [(clusters[0], proc) for proc in range(len(edits))]


@pytest.mark.timeout(900)
def test_absurd_jobs_stop_neither_plans_nor_routes_nor_history_nor_the_dashboard(overlay):
    lab, now = overlay.lab, time.time()
    lab.stop("negotiator")  # it would evaluate them too
    holder, port = reserved_port()
    overlay.config["web"] = {"listen": f"127.0.0.1:{port}"}
    overlay.shape["options"] = {"partition": "closed"}
    overlay.site["limits"] = {"drones": 1}
    overlay.config["sites"]["other"] = overlay.site | {"shapes": {"wide": overlay.shape | {"cores": 16}}}
    overlay.config["sites"]["other"]["groups"] = ["plain"]
    dirty_until(overlay, now + 3600)
    state, drone = load_setup(overlay.save()).state_file, "lab.hpc.node.0123456789"
    with Store(state, write=True) as store:
        store.save([(a_drone(State.ENDED, name=drone, started_at=now - 999, ended_at=now - 1), "")], [], {})
        Runs(store).add([old := a_run(0, started_at=now - 9000)])

    absurd = submit_absurd_jobs(overlay, drone)
    plain = overlay.submit("accounting_group = plain\nrequest_cpus = 16")
    patient = overlay.submit("+OverlayMaxDelay = 43200\n+MaxRuntime = 60")
    done = overlay.submit(f"+JobStatus = 4\n+JobCurrentStartDate = {now - 50:.0f}\n+CompletionDate = {now - 9:.0f}")
    with holder:
        overlay.start()
    wait_for(lambda: any(".other.wide." in name for name in overlay.slurm_jobs()), "a drone for the plain job", 300)
    wait_for(lambda: "on its way" in overlay.read(plain, "OverlayReason")[0], "its reason", 300)
    wait_for(lambda: overlay.read(patient, "OverlayRoute.By") == ["lab"], "a route", 300)
    overlay.says("from the history of", 300)
    admin = overlay.json("token", "--admin")["token"]
    for path in PAGES.split():
        assert "status" not in get_from(port, path, admin), path
    assert get_from(port, f"jobs/{done}.0", admin)["state"] == "ended"
    with Store(state, write=False) as store:
        assert old in (runs := Runs(store).all())
        assert max(len(run.job + run.drone + run.submission.owner + run.submission.group) for run in runs) <= 2000
    assert overlay.stop() == 0
    assert re.findall(".*(?:Traceback|failed|cannot be kept|cannot edit).*", overlay.log) == []

    assert overlay.json("report")
    (saved := lab.dir / "snapshot.json").write_text(overlay.command("snapshot"))
    assert overlay.json("plan", "--snapshot", saved)["routes"]
    with Helm(overlay) as helm:
        assert helm.look().unreadable
        for cluster, proc in absurd[:: 1 if THOROUGH else 9]:
            assert helm._runner.run(helm._pool.inspect(None, cluster, proc))
