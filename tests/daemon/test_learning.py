"""Learning from a real schedd's history."""

import json
import time

import pytest

from overlay.lab.waiting import wait_for
from overlay.store.runs import Runs
from overlay.store.store import Store
from tests.daemon.past import write_history


def stored(overlay, cluster=None):
    with Store(overlay.lab.dir / "state.db", write=False) as store:
        return [run for run in Runs(store).all() if cluster is None or f"#{cluster}." in run.job]


def restart_schedd(lab, settings):
    lab.stop("schedd")
    with (lab.dir / "condor.conf").open("a") as file:
        file.write(settings + "\n")
    lab.start("schedd")


def remove_in_a_second_of_its_own(lab, job):
    """A rotated history is named by the second, and replaces one that has the same name."""
    lab.run("condor_rm", job)
    wait_for(lambda: lab.run("condor_history", job, "-af", "ProcId").strip(), "the removal")
    second = int(time.time())
    wait_for(lambda: time.time() >= second + 1, "the next second")


def test_each_run_is_stored_once_through_a_restart_and_rotations(overlay):
    lab = overlay.lab
    write_history(lab, 5)
    restart_schedd(lab, "MAX_HISTORY_LOG = 6000\nMAX_HISTORY_ROTATIONS = 100")
    overlay.shape["watts"] = {"idle": 10, "busy": 30}
    (lab.dir / "grid.csv").write_text(f"utc,de\n{time.strftime('%Y-%m-%dT00:00:00', time.gmtime())},321\n")
    overlay.site["carbon"] = {"file": "grid.csv", "column": "de"}
    overlay.start()
    overlay.says("read 5 runs from the history of schedd@lab")

    never_ran, local = overlay.submit("hold = true"), overlay.submit("universe = local")
    short, gated = (
        overlay.submit("arguments = 2 --password=hunter2\nexecutable = /bin/echo"),
        overlay.submit_gated(count=3),
    )
    overlay.wait_for_starts(3)
    overlay.wait_for_surveys(2)
    (run,) = wait_for(lambda: stored(overlay, short), "the short job's run")
    assert (run.finished, run.shape, run.energy_source) == (True, "hpc/node", "modelled")
    assert run.joules == pytest.approx(10 * (run.ended_at - run.started_at) + 20 * run.cpu_s)
    assert overlay.json("explain", short)[0]["runs"][0]["joules"] == run.joules

    taken = json.loads(overlay.command("snapshot"))
    assert sum(len(drone["jobs"]) for drone in taken["drones"]) == 3
    assert taken["sites"][0]["carbon"] == 321
    assert overlay.json("model", "show")["shapes"]["hpc/node"]["queue_wait_s"] is not None

    lab.run("condor_hold", f"{gated}.0")
    (held,) = wait_for(lambda: stored(overlay, gated), "the held job's run")
    overlay.kill()
    for job in (f"{gated}.0", f"{gated}.1", f"{never_ran}.0"):
        remove_in_a_second_of_its_own(lab, job)
    overlay.open_gate()
    overlay.start()
    wait_for(lambda: len(stored(overlay, gated)) == 3, "the other runs")
    runs = sorted(stored(overlay, gated), key=lambda run: run.job)
    assert ([run.finished for run in runs], runs[0]) == ([False, False, True], held)
    assert (len(stored(overlay)), stored(overlay, local)) == (9, [])
    assert list((lab.dir / "condor/spool").glob("history.*"))
    assert "WARNING" not in overlay.log
    assert b"hunter2" not in overlay.stored_bytes()
    assert "modelled from watts" in overlay.command("model", "show")


def test_a_model_is_trained_with_or_without_the_daemon_and_rules_replace_a_damaged_one(overlay):
    lab, file, record = overlay.lab, overlay.lab.dir / "state.db.model", overlay.lab.dir / "snapshots"
    overlay.site["limits"] = {"cores": 0}
    assert "nothing to train on" in overlay.command("model", "train")
    write_history(lab, 600)
    trained = overlay.json("model", "train")
    assert (trained["promoted"], trained["stored_runs"], trained["pool_runs"]) == (True, 0, 600)
    assert [path.name for path in lab.dir.glob("*state.db*")] == [file.name]
    assert "Nothing was promoted" in overlay.command("model", "train")

    def estimates(source):
        """Of the daemon's last snapshot, once they all come from there."""
        lines = record.read_text().split("\n")[:-1] if record.exists() else []
        found = [job["estimate"] for job in json.loads(lines[-1])["jobs"]] if lines else []
        return [e and e["source"] for e in found] == [source] * 2 and sorted(e["expected_s"] for e in found)

    file.write_bytes(file.read_bytes()[:-100])
    assert "damaged" in overlay.json("model", "show")["warnings"][0]
    for seconds in (10, 400):
        overlay.submit(seconds=seconds)
    overlay.start("--record", record)
    overlay.says("promoted a model")
    short_s, long_s = wait_for(lambda: estimates("model"), "estimates by the model")
    assert short_s < 30 < 200 < long_s
    wait_for(lambda: not overlay.json("status")["warnings"], "the warning to go")
    offline = sorted(job["estimate"]["expected_s"] for job in json.loads(overlay.command("snapshot"))["jobs"])
    assert offline == pytest.approx([short_s, long_s], rel=0.1)
    assert overlay.log.count("cannot use the model") == 1
    shown = overlay.json("model", "show")["predictor"]
    assert shown["source"] == "model"
    assert shown["error_s"] < shown["baseline_error_s"]

    (draft := lab.dir / "draft").write_bytes(file.read_bytes())
    draft.replace(file)
    overlay.says(f"predicting by the model in {file}, from 600 stored runs")


def test_a_schedd_without_history_gives_one_warning_and_its_jobs_run(overlay):
    lab = overlay.lab
    restart_schedd(lab, "HISTORY = /nonexistent/history")
    with (lab.dir / "condor.conf").open("a") as file:
        file.write("HISTORY_HELPER_MAX_CONCURRENCY = 0\n")
    closed = lab.add_schedd("closed")
    overlay.start()
    overlay.says(f"cannot read the history of {closed}")
    overlay.submit_gated()
    overlay.wait_for_starts(1)
    wait_for(lambda: any(drone["worked"] for drone in overlay.drones()), "the daemon to see it run")
    overlay.open_gate()
    overlay.says("its history stays empty")
    assert overlay.log.count("WARNING") == 2
    wait_for(lambda: len(overlay.json("status")["warnings"]) == 2, "`status` to show both")
