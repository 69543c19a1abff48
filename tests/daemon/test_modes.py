"""Reduced modes on a real pool, read by the job in both of the manual's ways."""

from overlay.lab.waiting import wait_for

SCRIPT = """#!/bin/sh
if grep -q '^OverlayMode = "reduced"' "$_CONDOR_JOB_AD"; then mode=reduced; else mode=full; fi
echo "$1 $2 $mode" >>{}
"""
MODE = "+OverlayReducedRuntime = 0.1\n+OverlayReducedQuality = 0.8"


def submit(overlay, name, lines, runtime_s=3000):
    script = overlay.lab.work_dir / "mode.sh"
    if not script.exists():
        script.write_text(SCRIPT.format(overlay.lab.work_dir / "starts"))
        script.chmod(0o755)
    given = f'executable = {script}\narguments = {name} $$([OverlayMode])\n+OverlayMode = "full"\n'
    return overlay.lab.submit(f"{given}+MaxRuntime = {runtime_s}\n{lines}\nqueue")


def modes(overlay):
    words = overlay.starts()
    return {name: (first, second) for name, first, second in zip(words[::3], words[1::3], words[2::3], strict=False)}


def wait_for_mode(overlay, job, mode):
    wait_for(lambda: overlay.read(job, "OverlayMode") == [mode], f"job {job} to be {mode}")


def test_only_a_job_that_would_be_late_is_told_to_run_reduced(overlay):
    overlay.site["limits"] = {"cores": 0}
    soon = f"{MODE}\n+OverlayDeadline = QDate + 2000"
    late = submit(overlay, "late", soon)
    spared = submit(overlay, "spared", soon)
    submit(overlay, "early", f"{MODE}\n+OverlayDeadline = QDate + 90000")
    choosy = submit(overlay, "choosy", f"{soon}\n+OverlayMinQuality = 0.9")
    odd = submit(overlay, "odd", f'{soon}\n+OverlayMinQuality = "high"')
    # The lab's drones last an hour, so this one starts only if they go by its reduced time.
    submit(overlay, "long", soon, runtime_s=7200)
    overlay.start()
    wait_for_mode(overlay, late, "reduced")
    wait_for_mode(overlay, spared, "reduced")
    assert "That is chosen for now: in full they would end at about" in overlay.command("explain", late)
    assert "never chosen, as its OverlayMinQuality is 0.9" in overlay.command("explain", choosy)
    assert "never reduced, as its OverlayMinQuality is not a number" in overlay.command("explain", odd)
    assert "\nreduce " in overlay.command("plan")

    overlay.lab.run("condor_qedit", str(spared), "OverlayDeadline", "QDate + 90000")
    wait_for_mode(overlay, spared, "full")
    overlay.site["limits"] = {"cores": 8}
    overlay.save()
    overlay.reload()
    wait_for(lambda: len(modes(overlay)) == 6, "all jobs to run", 240)
    whole = dict.fromkeys(("spared", "early", "choosy", "odd"), ("full", "full"))
    assert modes(overlay) == whole | dict.fromkeys(("late", "long"), ("reduced", "reduced"))
    overlay.finished(late)
    assert overlay.read(late, "Args") == ["late $$([OverlayMode])"]
    (run,) = wait_for(lambda: overlay.json("explain", late)[0]["runs"], "the run to be stored")
    assert run["submission"]["reduced"] == 0.1
    assert "It was started in its reduced mode." in overlay.command("explain", late)


def test_under_a_rival_the_choice_outlasts_the_daemon(overlay):
    overlay.config["policy"] = {"name": "threshold"}
    overlay.site["min_drones"] = 1
    overlay.start()
    job = submit(overlay, "late", f"{MODE}\n+OverlayDeadline = QDate + 1000\n+Go = false\nrequirements = MY.Go", 2000)
    wait_for_mode(overlay, job, "reduced")
    overlay.says("predicting by")
    wait_for(lambda: overlay.drones("serving"), "a drone", 180)
    overlay.kill()
    overlay.lab.run("condor_qedit", str(job), "Go", "true")
    overlay.finished(job)
    assert modes(overlay) == {"late": ("reduced", "reduced")}
