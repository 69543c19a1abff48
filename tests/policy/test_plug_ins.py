"""A third party's policy, and what happens when it fails."""

import json

import msgspec
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from overlay.cli.main import main
from overlay.daemon.apart import Apart
from overlay.lab.waiting import wait_for
from overlay.policy.decide import decide
from overlay.twin.bench import advice
from tests.builders import a_site, a_snapshot, jobs, launched
from tests.policy.plugged import set_mood
from tests.twin.worlds import a_job, a_world, run, write_config
from tests.twin.worlds import a_site as a_twin_site

SITES = [a_site("cheap"), a_site("dear", price=1, limits={"drones": 2})]


def given(policy, **settings):
    snapshot = a_snapshot([jobs(4)], SITES, policy=policy)
    return replace(snapshot, policy=replace(snapshot.policy, **settings))


def test_it_plans_within_the_limits_and_cannot_take_a_name_of_ours(package, capsys):
    plan = decide(given("eager", options={"drones": 50}))
    assert (launched(plan), plan.failure) == (["dear/node"] * 2, None)
    assert capsys.readouterr() == ("", "loading\nthinking\n")
    assert launched(decide(given("overlay"))) == ["cheap/node"]


@pytest.mark.parametrize(
    ("mood", "cause"),
    [
        ("1 / 0", "raised ZeroDivisionError('division by zero') in <string>, line 1"),
        ("exit(3)", "raised SystemExit(3)"),
        ("None", "returned NoneType, not a Plan"),
        ("Plan(launches=['dear'])", "returned a faulty plan"),
        ("Plan(memory={'x': float('nan')})", "returned a faulty plan"),
        ("Plan(memory={'x': object()})", "returned a faulty plan"),
    ],
)
def test_the_default_plans_instead_of_one_that_fails(package, mood, cause):
    set_mood(package, mood.replace("exit", "__import__('sys').exit"))
    plan = decide(given("moody"))
    assert launched(plan) == ["cheap/node"]
    assert plan.failure.startswith(f"policy moody {cause}")


@pytest.mark.parametrize(
    ("mood", "cause", "limit_s"),
    [
        ("re.match('(a+)+b', 'a' * 99)", "took more than its time limit of 2s", 2),
        ("os.abort()", "ended its process", 100),
    ],
)
async def test_one_that_hangs_or_crashes_is_replaced_for_that_cycle_only(package, mood, cause, limit_s):
    apart = Apart()
    try:
        set_mood(package, "Eager().plan(snapshot)")
        assert launched(await apart.plan(given("moody", time_limit_s=100))) == ["dear/node"]
        set_mood(package, mood)
        plan = await apart.plan(given("moody", time_limit_s=limit_s))
        assert (launched(plan), cause in plan.failure) == (["cheap/node"], True)
        set_mood(package, "Eager().plan(snapshot)")
        assert launched(await apart.plan(given("moody", time_limit_s=100))) == ["dear/node"]
    finally:
        await apart.close()


def test_the_twin_finishes_its_jobs_and_says_how_often_it_failed(package, tmp_path):
    set_mood(package, "1 / 0")
    done = run(a_world(tmp_path, {"a": a_twin_site()}), [a_job(0, 100, 1)], "moody")
    assert [attempt.outcome for attempt in done.attempts] == ["done"]
    assert sum(done.failures.values()) == len(done.decision_s)
    assert "policy moody raised ZeroDivisionError" in done.failure_notes[0]


@pytest.mark.parametrize("command", ["simulate --trace", "simulate --replay", "compare --trace", "tune --trace"])
def test_no_command_passes_the_defaults_work_off_as_that_of_one_that_fails(package, tmp_path, monkeypatch, command):
    set_mood(package, "1 / 0")
    monkeypatch.setattr(advice, "LADDERS", {"spare": (1,)})
    config = write_config(tmp_path, cycle="5m", policy={"options": {"idle_minutes": 30}})
    trace = "\n".join(["job,submit,runtime,cores", *(f"{n},{1640995200 + 3600 * n},300,1" for n in range(100))])
    (file := tmp_path / "input").write_bytes(
        msgspec.json.encode(given("overlay")) if "replay" in command else trace.encode()
    )
    more = [] if "simulate" in command else ["--processes", "1"]
    done = CliRunner().invoke(
        main, [*command.split(), str(file), "-c", str(config), "--policy", "moody", "--json", *more]
    )
    assert done.exit_code == 0, done.output
    assert ("policy moody raised ZeroDivisionError" if "simulate" in command else "moody failed to make") in done.output
    if "tune" in command:
        found = json.loads(done.stdout)
        assert (found["verdicts"][0]["name"], found["better"]) == ("moody", None)


def test_the_daemon_runs_it_warns_while_it_fails_and_serves_jobs_all_the_same(package, overlay):
    for name, options, complaint in (("lost", {}, "cannot be loaded"), ("eager", {"drone": 2}, '"drones"')):
        overlay.config["policy"] = {"name": name, "options": options}
        overlay.save()
        assert complaint in overlay.command("check", status=2)
    overlay.config["policy"] = {"name": "moody", "time_limit": "3s"}
    set_mood(package, "__import__('time').sleep(999)")
    overlay.start()
    overlay.finished(overlay.submit())
    overlay.says("policy moody took more than its time limit of 3s, so the default policy planned instead")
    assert any("policy moody" in warning for warning in overlay.json("status")["warnings"])
    set_mood(package, "Plan()")
    wait_for(lambda: "the trouble with the policy is over" in overlay.log, "the warning to end", 180)
