"""The drone's meter in real shells, and the reading of what it and sacct write."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from importlib.resources import files

import pytest
from msgspec.structs import replace

from overlay.model.resources import Resources
from overlay.sites.energy import Accounted, accounted, is_plausible, split_rapl
from tests.builders import NOW, a_drone
from tests.sites.sysfs import Sysfs

# In place of ten seconds, the meter waits for the test's word.
SCRIPT = """
drone_cores=4
sleep() {{ echo sleeping >&3; read -r _ <&4; }}
exec 3>&1 4<&0
trap '' TERM
{meter}
start_meter
read -r _ <"$1"
stop_meter
echo ended
"""


class Meter:
    def __init__(self, process, gate):
        self.process, self._gate = process, gate

    def has_read(self):
        assert self.process.stdout.readline() == "sleeping\n"

    def read_again(self):
        print(file=self.process.stdin, flush=True)
        self.has_read()

    def stop(self):
        self._gate.write_text("\n")
        output = self.process.stdout.read()
        assert self.process.wait() == 0
        return output


@contextmanager
def metering(folder, shell="sh", **environment):
    os.mkfifo(gate := folder / "gate")
    script = SCRIPT.format(meter=(files("overlay") / "drones/energy.sh").read_text())
    with subprocess.Popen(
        [shell, "-c", script, shell, gate],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={"PATH": os.environ["PATH"], "OVERLAY_SYSFS": str(folder / "sys")} | environment,
        start_new_session=True,
    ) as process:
        try:
            yield Meter(process, gate)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("shell", "environment", "share"),
    [
        ("sh", {}, 4 / 16),
        ("bash", {"SLURM_JOB_ID": "7", "SLURM_CPUS_ON_NODE": "8"}, 8 / 16),
        ("sh", {"SLURM_JOB_ID": "7", "SLURM_CPUS_ON_NODE": "64"}, 1),
    ],
)
def test_the_meter_gives_its_share_through_wrap_arounds_and_signals(tmp_path, shell, environment, share):
    sysfs = Sysfs(tmp_path / "sys", cpus=16)
    with metering(tmp_path, shell, **environment) as meter:
        meter.has_read()
        for _ in range(3):
            sysfs.draw(50_000)
            meter.read_again()
        os.killpg(meter.process.pid, signal.SIGTERM)
        sysfs.draw(2_000)
        assert split_rapl(meter.stop()) == (3 * 152_000 * share, "ended\n")


def test_the_meter_is_silent_without_counters(tmp_path):
    with metering(tmp_path) as meter:
        assert meter.stop() == "ended\n"


@pytest.mark.parametrize("content", ["", "12 $(echo 1)\n"])
def test_one_bad_reading_spoils_the_figure(tmp_path, content):
    counter = Sysfs(tmp_path / "sys", cpus=16).counter("intel-rapl:1")
    with metering(tmp_path) as meter:
        meter.has_read()
        counter.write_text(content)
        meter.read_again()
        counter.write_text("5\n")
        assert meter.stop() == "ended\n"


@pytest.mark.parametrize(
    "log",
    [
        *(f"drone: RAPL measured {figure} J\n" for figure in ("-5", "1e9", "nan", "9" * 5000, "")),
        "echo drone: RAPL measured 5 J\n",
        "drone: RAPL measured 5 J\ndrone: RAPL measured 6 J\n",
    ],
    ids=lambda log: log[:30],
)
def test_only_one_exact_line_is_a_report(log):
    assert split_rapl(log) == (None, log)


def test_a_figure_must_suit_the_drone():
    drone = replace(a_drone(), size=Resources(4), held_cores=4, started_at=NOW - 100, ended_at=NOW)
    figures = (-1, 1, 4000, 200_000, float("nan"), float("inf"))
    assert [joules for joules in figures if is_plausible(joules, drone)] == [4000]
    assert is_plausible(200_000, replace(drone, size=Resources(4, gpus=2)))


def test_sacct_rows_give_one_final_figure_for_each_drone():
    listing = """\
Welcome | to | the cluster
no line break1|d1|COMPLETED|4|n1|900
1.batch|batch|COMPLETED|4|n1|890
1.extern|extern|COMPLETED|4|n1|900
2|d2|CANCELLED by 1000|8|n2.example|0
2.batch|batch|CANCELLED|8|n2.example|700
2.extern|extern|COMPLETED|8|n2.example|710
3|d3|COMPLETED|4|n1|
3.batch|batch|COMPLETED|4|n1|0
4|d4|TIMEOUT|4|n1|18446744073709551614
4.batch|batch|CANCELLED|4|n1|4294967294
5|d5|RUNNING|4|n1|0
5.0|hostname|COMPLETED|4|n1|30
6|another job|COMPLETED|4|n1|900
7|d7|CANCELLED by 1000|0|None assigned|0
8|d8|COMPLETED|4|n1|1.5K
99|d99|COMPLETED|4|n1|900
"""
    names = {str(number): f"d{number}" for number in range(1, 9)}
    assert list(accounted(listing, names)) == [Accounted("d1", 4, "n1", 900), Accounted("d2", 8, "n2.example", 710)]
