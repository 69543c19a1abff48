"""The real daemon beside the lab's schedd: with a long queue, and with none."""

import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random
from statistics import median
from typing import NamedTuple

import psutil
import yaml

from benchmarks.scale import work
from benchmarks.scale.figure import Figure
from benchmarks.scale.probe import Beat, cpu_s, peak_mb, read_beats
from overlay.lab.lab import Lab
from overlay.lab.waiting import wait_for
from overlay.setup import load_setup
from overlay.store.runs import Runs
from overlay.store.store import Store

CYCLE_S, CYCLES, ARRIVING = 10, 8, 100
JOBS_IN_A_CLASS = 100
IDLE_WARM_UP_S, IDLE_S = 40, 90
UNSETTLED = "isUndefined(OverlayReason) || isUndefined(OverlayRoute)"


class Followed(NamedTuple):
    settled_s: float
    beats: list[Beat]  # all of them
    steady: list[Beat]
    arriving: list[Beat]
    cycle_cpu_s: float
    schedd_cpu_s: float  # for each cycle, with its own work
    peak_mb: float


def long_queue() -> Iterator[Figure]:
    large = follow(100_000)
    last, cycle_s = large.steady[-1], median(beat.took_s for beat in large.steady)
    note = f"CPU {large.cycle_cpu_s:.2f} s, the schedd's {large.schedd_cpu_s:.2f} s; {last.routes:,} classes routed"
    yield Figure("follow a schedd with 100,000 jobs: a steady cycle", cycle_s, "s", 1, note)
    all_s = " ".join(f"{beat.took_s:.2f}" for beat in large.steady)
    yield Figure("  the longest steady cycle", max(beat.took_s for beat in large.steady), "s", note=all_s)
    yield Figure(f"  a cycle in which {ARRIVING} jobs are new", median(beat.took_s for beat in large.arriving), "s")
    yield Figure("  from the start until every job has its route and reason", large.settled_s, "s")
    yield Figure("  memory of all our processes, at their peaks", large.peak_mb, "MB", 500)
    stall_s, busy_s = max(beat.stall_s for beat in large.beats), max(beat.busy_s for beat in large.beats)
    yield Figure(
        "  the event loop's longest stall, from the start", 1000 * stall_s, "ms", 100, f"CPU {1000 * busy_s:.0f} ms"
    )
    small = follow(10_000)
    before_s = median(beat.took_s for beat in small.steady)
    note = f"CPU {large.cycle_cpu_s / small.cycle_cpu_s:.1f} x; from {before_s:.2f} s"
    yield Figure("  against 10,000 jobs: time", cycle_s / before_s, "x", 12, note)
    yield Figure(
        "  against 10,000 jobs: memory", large.peak_mb / small.peak_mb, "x", 12, f"from {small.peak_mb:.0f} MB"
    )


def follow(jobs: int) -> Followed:
    with Lab(extra_condor_config="MAX_JOBS_PER_OWNER = 10000000\nMAX_JOBS_PER_SUBMISSION = 1000000") as lab:
        config, dice, classes = _configured(lab, f"{CYCLE_S}s"), Random("queue"), jobs // JOBS_IN_A_CLASS
        _submit(lab, zip(work.kinds(classes, dice), work.counts(jobs, classes), strict=True))
        (file := lab.dir / "beats").touch()

        def next_beat() -> Beat:
            seen = len(read_beats(file))
            wait_for(lambda: len(read_beats(file)) > seen, "a cycle", 600)
            return read_beats(file)[seen]

        with _running("-m", "benchmarks.scale.probe", config, file) as daemon:
            began = time.monotonic()
            while not next_beat().by_model or lab.run("condor_q", "-constraint", UNSETTLED, "-limit", "1", "-af", "1"):
                if time.monotonic() - began > 1800:
                    raise TimeoutError("After half an hour, some jobs still have no route or no reason.")
            settled_s, _, used_s = time.monotonic() - began, next_beat(), cpu_s(daemon)
            schedd = psutil.Process(lab.pid("schedd"))
            schedd_s = sum(schedd.cpu_times()[:4])
            steady = [next_beat() for _ in range(CYCLES)]
            cycle_cpu_s, arriving = (cpu_s(daemon) - used_s) / CYCLES, []
            schedd_s = (sum(schedd.cpu_times()[:4]) - schedd_s) / CYCLES
            for kind in work.kinds(CYCLES // 2, dice):
                _submit(lab, [(kind, ARRIVING)])
                arriving.append(next_beat())
            return Followed(settled_s, read_beats(file), steady, arriving, cycle_cpu_s, schedd_s, peak_mb(daemon))


def idle() -> Iterator[Figure]:
    with Lab() as lab, _running("-m", "overlay", "run", "-c", _configured(lab, "30s")) as daemon:
        time.sleep(IDLE_WARM_UP_S)
        before_s = cpu_s(daemon)
        time.sleep(IDLE_S)
        share, note = (cpu_s(daemon) - before_s) / IDLE_S, f"{peak_mb(daemon):.0f} MB"
        if daemon.status() == psutil.STATUS_ZOMBIE:
            raise ChildProcessError("The daemon has ended.")
    yield Figure("an idle daemon and its workers, of a core", 100 * share, "%", 1, note)


def _configured(lab: Lab, cycle: str) -> Path:
    """With a past to train on, and two shapes, so that jobs need routes. Drones pend for ever, so the queue stays."""
    config = lab.config(cycle=cycle)
    shape = {"price": 0.01, "options": {"partition": "closed"}}
    config["sites"]["hpc"]["limits"] = {"cores": 256}
    config["sites"]["hpc"]["shapes"] = {
        "small": shape | {"cores": 8, "memory": "32GiB", "walltime": "12h"},
        "large": shape | {"cores": 32, "memory": "128GiB", "walltime": "48h"},
    }
    (path := lab.dir / "overlay.yaml").write_text(yaml.safe_dump(config))
    with Store(load_setup(path).state, write=True) as store:
        Runs(store).add(work.past(time.time()))
    return path


def _submit(lab: Lab, clusters: Iterable[tuple[tuple[work.Program, int], int]]) -> None:
    lines = ["transfer_executable = false", "arguments = input$(Process).dat"]
    for (program, memory_mb), count in clusters:
        lines += f"executable = {program.name}", f"accounting_group_user = {program.owner}"
        lines += f"request_cpus = {program.cores}", f"request_memory = {program.cores * memory_mb}"
        lines += f"+MaxRuntime = {program.declared_s or 'undefined'}", f"queue {count}"
    lab.submit("\n".join(lines))


@contextmanager
def _running(*arguments: str | Path) -> Iterator[psutil.Process]:
    command = [sys.executable, "-W", "ignore", *arguments]
    # Like a service: Linux shares the processors out by session.
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True) as daemon:
        try:
            yield psutil.Process(daemon.pid)
        finally:
            daemon.terminate()
