"""How long the standby takes to act after the leader is killed, frozen or stopped, on the lab with a real PostgreSQL.

Run it with `python -m benchmarks.failover [ROUNDS]`.
"""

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
    """Until the successor's first survey reaches the site."""
    surveys, terms, waits = leader.lab.work_dir / "surveys", standby.terms, standby.log.count("standing by")
    standby.spawn()
    wait_for(lambda: standby.log.count("standing by") > waits, "a standby", 120)
    time.sleep(random.uniform(0, 2))  # any moment between two renewals
    began = time.monotonic()
    leader.process.send_signal(number)
    while standby.terms == terms and time.monotonic() - began < 120:
        surveys.unlink(missing_ok=True)
        time.sleep(0.02)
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
        for number in (signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM):
            times_s = []
            for _ in range(rounds):
                times_s.append(takeover_s(leader, standby, number))
                leader, standby = standby, leader
            known, real = sorted(drone["name"] for drone in leader.drones()), sorted(leader.slurm_jobs())
            state = "the same" if known == real else "NOT the same"
            print(
                f"{number.name}: {min(times_s):.1f} to {max(times_s):.1f} s; {len(real)} drones, {state} in the state"
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
