"""A first start on the lab with a long history and a long queue: how long it takes, and how long the loop stalls.

Run it with `python -m benchmarks.history [ENDED [WAITING]]`.
"""

import asyncio
import logging
import sys
import time

from overlay.daemon.fleet import Fleet
from overlay.daemon.loop import Daemon
from overlay.lab.lab import Lab
from overlay.setup import Setup, load_setup
from overlay.store.store import Store
from tests.daemon.past import write_history
from tests.harness import Overlay

TICK_S = 0.005


async def stalls_until_trained(setup: Setup) -> list[float]:
    with Store(setup.state_file, write=True) as store:
        fleet, stalls_s = Fleet(store), []
        running = asyncio.create_task(Daemon(setup, fleet).run())
        while not fleet.notes.trained and not running.done():
            before = time.monotonic()
            await asyncio.sleep(TICK_S)
            stalls_s.append(time.monotonic() - before - TICK_S)
        running.cancel()
        await asyncio.wait([running])
    return stalls_s


def main(ended: int = 30_000, waiting: int = 100_000) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(message)s")
    logging.getLogger("overlay").setLevel(logging.INFO)
    with Lab(extra_condor_config="HISTORY_HELPER_MAX_HISTORY = 1000000\nMAX_JOBS_PER_SUBMISSION = 1000000") as lab:
        overlay = Overlay(lab)
        overlay.site["limits"] = {"cores": 0}
        write_history(lab, ended)
        overlay.submit(seconds="$(Process)", count=waiting)
        began = time.monotonic()
        stalls_s = asyncio.run(stalls_until_trained(load_setup(overlay.save())))
        print(f"a model after {time.monotonic() - began:.1f} s; the longest stall was {1000 * max(stalls_s):.0f} ms")
        began = time.monotonic()
        overlay.command("model", "show")
        print(f"`overlay model show` took {time.monotonic() - began:.1f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
