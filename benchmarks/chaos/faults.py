"""Which process is killed or frozen when, and the doing of it."""

import random
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import psutil

from overlay.lab.lab import Lab
from overlay.lab.waiting import wait_for
from tests.harness import Overlay

TARGETS = ("daemon", "collector", "schedd", "sshd", "slurmctld")
MEAN_CALM_S = 60
SHORTEST_S, LONGEST_S = 2, 60


class Fault(NamedTuple):
    begins_s: float
    ends_s: float
    target: str
    kind: str  # kill or freeze


def schedule(seed: int, length_s: float) -> Iterator[Fault]:
    """Each target has dice of its own, so faults overlap, and a short run is the start of a long one."""
    for target in TARGETS:
        dice, at_s = random.Random(f"{seed} {target}"), 0.0
        while (begins_s := at_s + 1 + dice.expovariate(1 / MEAN_CALM_S)) < length_s:
            at_s = begins_s + SHORTEST_S * (LONGEST_S / SHORTEST_S) ** dice.random()
            yield Fault(begins_s, min(at_s, length_s), target, dice.choice(("kill", "freeze")))


class Saboteur:
    def __init__(self, overlay: Overlay) -> None:
        self._overlay, self._lab = overlay, overlay.lab
        self._frozen: dict[Fault, list[psutil.Process]] = {}

    def begin(self, fault: Fault) -> None:
        if fault.kind == "freeze":
            process = psutil.Process(
                self._overlay.process.pid if fault.target == "daemon" else self._lab.pid(fault.target)
            )
            process.suspend()
            # An open connection is served by children, and would not notice a frozen listener.
            sessions = process.children(recursive=True) if fault.target == "sshd" else []
            for session in sessions:
                with suppress(psutil.NoSuchProcess):
                    session.suspend()
            self._frozen[fault] = [process, *sessions]
        elif fault.target == "daemon":
            self._overlay.kill()
        elif fault.target == "slurmctld":
            # The lab's own stop would let it save its state.
            (process := psutil.Process(self._lab.pid("slurmctld"))).kill()
            wait_for(lambda: not process.is_running(), "slurmctld to die")
        else:
            self._lab.stop(fault.target)

    def end(self, fault: Fault) -> None:
        if fault.kind == "freeze":
            for process in self._frozen.pop(fault):
                with suppress(psutil.NoSuchProcess):
                    process.resume()
        elif fault.target == "daemon":
            self._overlay.spawn()
        else:
            self._lab.start(fault.target, wait=False)


def resume_node(lab: Lab) -> bool:
    """As the site's admin. A slurmctld that has forgotten starting a job starts it again, and then drains the node."""
    if "Duplicate jobid" not in lab.run("sinfo", "--noheader", "--list-reasons", "--format=%E", check=False):
        return False
    lab.run("scontrol", "update", "nodename=node1", "state=resume", admin=True, check=False)
    return True
