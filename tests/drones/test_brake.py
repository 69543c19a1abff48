"""drones/brake.sh, which reads a story in place of the startd's history and of the clock."""

import subprocess
from pathlib import Path

import pytest
from classad2 import ClassAd, ExprTree

from overlay.pool.slots import FAILURE

SCRIPT = Path(__file__).parents[2] / "drones/brake.sh"
PAUSE_S = 80
STARTD = "4242"


class Story:
    def __init__(self, folder):
        self.folder, self.lines, self.now, self.jobs, self.environment = folder, [], 1_000_000, 0, {}
        for name in ("bin", "log", "execute"):
            (folder / name).mkdir()
        for name, body in {"tail": "cat story", "grep": "cat", "sleep": "false", "condor_status": "cat held"}.items():
            (folder / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
            (folder / "bin" / name).chmod(0o755)

    def job(self, owner="ann", *, code=0, signal=None, took_s=0, ago_s=0, count=1):
        for _ in range(count):
            self.jobs += 1
            start = self.now - ago_s
            self.lines += [
                'Owner = "pilot"',
                f'AcctGroupUser = "{owner}"',
                f"JobCurrentStartDate = {start}",
                f"CompletionDate = {start + took_s}",
                f"JobDuration = {took_s}.5",
                f"ExitBySignal = {'true' if signal else 'false'}",
                f"ExitSignal = {signal}" if signal else f"ExitCode = {code}",
                f'*** Offset = 0 ClusterId = 7 ProcId = {self.jobs} Owner = "pilot" CompletionDate = 0',
            ]

    def wait(self, seconds):
        self.lines += ["tick"] * (seconds // 2)
        self.now += seconds

    def printed(self):
        (self.folder / "story").write_text("".join(f"{line}\n" for line in self.lines))
        env = {"PATH": f"{self.folder}/bin:/usr/bin:/bin"} | self.environment
        # Signals are noted, not sent. A startd splits the path at its blanks.
        kill = 'kill() { echo "$*" >>signals; }'
        words = ["lab.hpc.node.0", str(PAUSE_S), STARTD, *str(self.folder).split()]
        command = ["sh", "-c", f'{kill}; . "$0"', SCRIPT, *words]
        (self.folder / "signals").write_text("")
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, check=True)
        assert not done.stderr
        return [line.split(" = ", 1) for line in done.stdout.splitlines() if line != "-"]

    def room(self, *owners):
        """How many jobs of each an empty drone of four cores would start."""
        admits = dict(self.printed()).get("OverlayAdmits", "true")

        def takes(owner, running):
            job = f'[Owner = "pilot"; AcctGroupUser = "{owner}"]'
            return ExprTree(admits).eval(ClassAd({"NumDynamicSlots": running}), ClassAd(job)) is True

        return [sum(takes(owner, running) for running in range(4)) for owner in owners]

    def reconfigurations(self):
        self.printed()
        signals = (self.folder / "signals").read_text().splitlines()
        assert set(signals) <= {f"-s HUP {STARTD}"}
        return len(signals)

    def outlast_pauses(self):
        self.job(code=1, count=2)
        for _ in range(3):
            self.job(code=1)
            self.wait(PAUSE_S)


@pytest.fixture
def story(tmp_path):
    (folder := tmp_path / "condor 23").mkdir()
    return Story(folder)


@pytest.mark.parametrize("end", [{}, {"code": 1, "took_s": 60}, {"signal": 9}, {"signal": 15}])
def test_short_jobs_late_failures_and_removals_change_nothing(story, end):
    for _ in range(20):
        story.job(count=10, **end)
        story.wait(2)
    assert story.printed() == []


@pytest.mark.parametrize("end", [{"code": 127}, {"signal": 11}])
@pytest.mark.parametrize("owner", ["ann", "Zoë O'Neil * $(id)"])
def test_three_failures_bar_their_owner_and_leave_a_trial_to_others(story, owner, end):
    story.job(owner, count=2, **end)
    assert story.room(owner, "bob") == [4, 4]
    story.job(owner, **end)
    story.wait(PAUSE_S - 2)
    assert story.room(owner, "bob") == [0, 1]
    story.wait(2)
    assert story.room(owner, "bob") == [1, 1]


def test_failures_of_three_users_close_the_drone_and_a_job_from_before_them_does_not_open_it(story):
    for owner in ("ann", "bob", "cy"):
        story.job(owner, code=1)
    story.job("dee", ago_s=500, took_s=500)
    story.wait(2)
    assert story.room("ann", "dee") == [0, 0]


def test_a_later_job_that_does_well_excuses_for_an_hour(story):
    story.job(code=1, count=3)
    story.wait(2)
    story.job("bob")
    for _ in range(5):
        story.job(code=1, count=10)
        story.wait(2)
        assert story.room("ann", "bob") == [4, 4]
        story.job()
    story.wait(3600)
    story.job(code=1, count=3)
    assert story.room("ann") == [0]


def test_a_job_that_started_with_the_failures_opens_the_drone_but_excuses_nobody(story):
    story.job(code=1, count=3)
    story.job()
    assert story.room("ann") == [4]
    story.job(code=1, count=3)
    assert story.room("ann") == [0]


def test_a_user_whose_jobs_all_fail_waits_for_three_pauses(story):
    story.outlast_pauses()
    story.job(code=1, count=50)
    story.wait(20)
    assert story.room("ann", "bob") == [4, 4]


def test_the_daemon_prolongs_a_pause_and_withdraws_an_excuse(story):
    story.outlast_pauses()
    # It answers from the fourth time that it is asked.
    (story.folder / "bin/condor_status").write_text("#!/bin/sh\necho >>asked; sed -n '4,$s/^/held/p' asked\n")
    for _ in range(2):
        story.job(code=1, count=3)
        story.wait(2 * PAUSE_S)
    assert story.room("ann", "bob") == [0, 1]


@pytest.mark.parametrize("failed_after_s", [0, 40])
def test_a_trial_ends_when_its_job_has_outlived_the_failures(story, failed_after_s):
    story.job(code=1, count=3, took_s=failed_after_s)
    story.wait(4)
    # The trial's job has its folder from the second tick on.
    (story.folder / "bin/touch").write_text("#!/bin/sh\nmkdir -p execute/dir_1\n")
    (story.folder / "bin/touch").chmod(0o755)
    story.wait(16 + failed_after_s)
    assert story.room("bob") == [1]
    (story.folder / "execute/dir_1").rmdir()
    story.wait(2)
    assert story.room("ann", "bob") == [0, 4]


def test_a_doubted_node_starts_one_job_and_is_trusted_if_that_does_well(story):
    story.environment["OVERLAY_ON_TRIAL"] = "1"
    assert story.room("ann") == [1]
    story.job()
    assert story.room("ann") == [4]


def test_a_flood_of_failures_is_told_once_a_tick(story):
    story.outlast_pauses()
    before = len(story.printed())
    story.job(code=1, count=100)
    story.wait(4)
    (_, (_, told)) = story.printed()[before:]
    assert FAILURE.findall(told) == [(f"7.{job}", "ann", str(story.now - 4)) for job in range(90, 106)]


def test_the_startd_is_reconfigured_a_tick_after_a_pause_has_begun_or_ended(story):
    story.job(code=1, count=3)
    story.wait(2)
    assert story.reconfigurations() == 0
    story.wait(PAUSE_S - 2)
    assert story.reconfigurations() == 1
    story.wait(PAUSE_S)
    assert story.reconfigurations() == 2


def test_a_brake_that_lets_go_within_a_tick_is_told_of_too(story):
    story.job(code=1, count=3)
    story.job()
    story.wait(10)
    assert story.reconfigurations() == 1


def test_jobs_that_end_during_a_pause_cost_no_reconfiguration(story):
    for job in range(8):
        (story.folder / f"execute/dir_{job}").mkdir()
    # One ends at each tick.
    (story.folder / "bin/touch").write_text('#!/bin/sh\nset -- execute/dir_*\nrm -df "$1"\n')
    (story.folder / "bin/touch").chmod(0o755)
    story.job(code=1, count=3)
    story.wait(30)
    assert story.reconfigurations() == 1
    assert not list((story.folder / "execute").iterdir())
