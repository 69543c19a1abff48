"""Waiting for a condition rather than for a time."""

import time
from collections.abc import Callable
from typing import TypeVar

from overlay.lab.errors import LabError

T = TypeVar("T")


def wait_for(condition: Callable[[], T | None], what: str, timeout_s: float = 60) -> T:
    """Return the first truthy value of `condition`, or raise `LabError` naming `what`."""
    deadline = time.monotonic() + timeout_s
    pause_s = 0.02
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise LabError(f"waited {timeout_s:g} s in vain for {what}")
        time.sleep(pause_s)
        # Most conditions run a command, and polling hard would starve what they wait for.
        pause_s = min(pause_s * 1.5, 0.5)
    return value
