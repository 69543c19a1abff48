"""What `overlay run` does, with a line in a file for each cycle."""

import asyncio
import sys
import time
from pathlib import Path

import msgspec
import psutil

from overlay.daemon import loop
from overlay.daemon.live import Cycle, Live
from overlay.setup import load_setup
from overlay.web.server import serving

TICK_S = 0.005


class Beat(msgspec.Struct):
    took_s: float
    routes: int
    by_model: bool
    # The longest since the cycle before: by the clock, and by what the daemon's threads computed meanwhile.
    stall_s: float
    busy_s: float


def cpu_s(daemon: psutil.Process) -> float:
    """With its workers', also of those that have ended."""
    return sum(sum(process.cpu_times()[:4]) for process in (daemon, *daemon.children(recursive=True)))


def peak_mb(daemon: psutil.Process) -> float:
    """The sum of each process's highest resident size, which psutil does not give."""
    texts = [Path(f"/proc/{process.pid}/status").read_text() for process in (daemon, *daemon.children(recursive=True))]
    return sum(int(text.partition("VmHWM:")[2].split()[0]) for text in texts) * 1024 / 1e6


def read_beats(file: Path) -> list[Beat]:
    return [msgspec.json.decode(line, type=Beat) for line in file.read_bytes().split(b"\n")[:-1]]


async def _run(config: Path, beats: Path) -> None:
    stall_s = busy_s = 0.0

    async def tick() -> None:
        nonlocal stall_s, busy_s
        while True:
            began, used_s = time.monotonic(), time.process_time()
            await asyncio.sleep(TICK_S)
            stall_s, busy_s = max(stall_s, time.monotonic() - began - TICK_S), max(busy_s, time.process_time() - used_s)

    def note(cycle: Cycle) -> None:
        nonlocal stall_s, busy_s
        by_model = any(job.estimate and job.estimate.source == "model" for job in cycle.snapshot.jobs)
        with beats.open("ab") as file:
            beat = Beat(cycle.took_s, len(cycle.plan.routes), by_model, stall_s, busy_s)
            file.write(msgspec.json.encode(beat) + b"\n")
        stall_s = busy_s = 0.0

    async with serving(live := Live(load_setup(config))):
        live.on_cycle.append(note)
        ticking = asyncio.create_task(tick())
        await loop.serve(live, None)
        ticking.cancel()


if __name__ == "__main__":
    asyncio.run(_run(*map(Path, sys.argv[1:])))
