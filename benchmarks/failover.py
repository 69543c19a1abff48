"""How long the standby takes to act after the leader is killed, frozen or stopped, on the lab with a real PostgreSQL.

Run it with `python -m benchmarks.failover [ROUNDS]`.
"""

import os
import random
import signal
import sys
import time

from overlay.lab.lab import Lab
from overlay.lab.waiting import wait_for
from tests.store.pair import Member, pair
from tests.store.postgres import Server

DRONES = 2


def takeover_s(leader: Member, standby: Member, number: signal.Signals) -> float:
    """Until the successor's survey reaches the site."""
    surveys, terms, waits = leader.lab.work_dir / "surveys", standby.terms, standby.log.count("standing by")
    standby.spawn()
    wait_for(lambda: standby.log.count("standing by") > waits, "a standby", 120)
    time.sleep(random.uniform(0, 2))  # any moment between two renewals
    began = time.monotonic()
    leader.process.send_signal(number)
    wait_for(lambda: standby.terms > terms, "a takeover", 120)
    surveys.unlink(missing_ok=True)  # a survey that the old leader began does not count
    wait_for(surveys.exists, "a survey")
    took_s = time.monotonic() - began
    leader.kill()
    return took_s


def main(rounds: int = 3) -> None:
    with Lab() as lab, Server() as server, pair(lab, server.database()) as (leader, standby):
        leader.shim("squeue", f'touch {lab.work_dir}/surveys; real "$@"')
        leader.submit_gated(count=4 * DRONES)
        leader.start()
        leader.wait_for_starts(4 * DRONES)
        drones = sorted(leader.slurm_jobs())
        for number in (signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM):
            times_s = []
            for _ in range(rounds):
                times_s.append(takeover_s(leader, standby, number))
                leader, standby = standby, leader
                known, real = sorted(drone["name"] for drone in leader.drones()), sorted(leader.slurm_jobs())
                if not drones == known == real:
                    sys.exit(f"{number.name}: there were {drones}. Now the state has {known}, and Slurm {real}")
            took = f"{min(times_s):.1f} to {max(times_s):.1f} s"
            print(f"{number.name}: {took}, with the same {len(drones)} drones; load {os.getloadavg()[0]:.0f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
