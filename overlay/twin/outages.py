"""Something that fails now and then, at random."""

import math
import random

from overlay.config.schema import Outages


class Downtime:
    def __init__(self, outages: Outages | None, seed: str, epoch: float) -> None:
        self._outages, self._dice = outages, random.Random(seed)
        self._began_at = epoch + self._dice.expovariate(1 / outages.every_s) if outages else math.inf

    def since(self, now: float) -> float | None:
        """When the present outage began. Time must not go back between calls."""
        while self._outages and now >= (ended_at := self._began_at + self._outages.lasting_s):
            self._began_at = ended_at + self._dice.expovariate(1 / self._outages.every_s)
        return self._began_at if now >= self._began_at else None
