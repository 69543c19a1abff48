"""Bugs to plant in the daemon, each as an edit of one function's source."""

import inspect
import textwrap
from contextlib import contextmanager
from typing import NamedTuple

from overlay.daemon.loop import Daemon
from overlay.daemon.runner import SiteRunner
from overlay.model import lifecycle
from overlay.policy.allowance import Allowance


class Bug(NamedTuple):
    function: object
    right: str
    wrong: str
    breaks: str  # the invariant
    first_seed: int  # where the search begins. It only saves time
    needs: tuple[str, ...] = ()  # faults, if it is too rare among ordinary seeds

    @contextmanager
    def planted(self):
        source = textwrap.dedent(inspect.getsource(self.function))
        assert source.count(self.right) == 1, f"{self.function.__qualname__} has changed. Plant this bug anew"
        made = {}
        exec(source.replace(self.right, self.wrong), self.function.__globals__, made)
        right, self.function.__code__ = self.function.__code__, made[self.function.__name__].__code__
        try:
            yield
        finally:
            self.function.__code__ = right


BUGS = {
    "a launch without a reply is taken for refused": Bug(
        SiteRunner._launch, "Unanswered(str(error))", "Rejected(str(error))", "lost", 30
    ),
    "a budget forgets what live drones may still spend": Bug(
        Allowance._count, "self.committed += sign * self._commitment(drone)", "pass", "budget", 2
    ),
    "a machine is deleted by an old view of the pool": Bug(
        Daemon._cycle,
        "pool_seen_at = looked_at",
        "pool_seen_at = float('inf')",
        "killed",
        15,
        ("freeze", "lost request"),
    ),
    "booting drones do not count against a limit": Bug(
        Allowance._count, "self.drones += sign", "self.drones += sign * (drone.state != 'booting')", "limit", 10
    ),
    "a refused exclusion is tried again under the same name": Bug(
        SiteRunner._launch,
        "self._ask_for_any_node(drone, avoid)",
        "await backend.launch(replace(spec, avoid=()))",
        "doubled",
        1,
        ("sick node", "false refusal"),
    ),
    "a grace period runs on the wall clock": Bug(
        SiteRunner._miss,
        "self._watch.missing_s(drone.name, asked_at)",
        "now - (drone.missing_since or now)",
        "lost",
        23,
        ("clock step", "late request", "partial listing"),
    ),
    "a machine is overdue by the wall clock": Bug(
        SiteRunner._is_overdue,
        "min(elapsed_s, self._watch.running_s(drone.name))",
        "elapsed_s",
        "killed",
        4,
        ("clock step",),
    ),
    "a hung drone is never cancelled": Bug(
        SiteRunner._is_overdue, "return running and", "return False and", "stuck", 1, ("hung drone",)
    ),
    "the run before a requeue is not charged": Bug(
        lifecycle._listed, "max(drone.ran_before_s, ran_s)", "0", "uncharged", 0, ("requeue",)
    ),
}
