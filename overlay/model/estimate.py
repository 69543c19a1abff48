"""What is expected of a job. Times are for a machine of speed 1."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Literal, Self

from msgspec import Struct

EstimateSource = Literal["model", "rules"]
# A declared time is trusted unless a job is expected to take this many times as long: learnt speeds are not exact.
OUTRUNS = 1.15


class Estimate(Struct, frozen=True, kw_only=True, gc=False):
    expected_s: float  # as likely to be too short as too long
    bound_s: float  # covers 95% of jobs
    # The chance that it runs for longer than each time, with straight lines between. From (0, 1) to a chance of 0.
    times_s: tuple[float, ...]
    chances: tuple[float, ...]
    areas_s: tuple[float, ...]  # under that curve, from each time on
    source: EstimateSource = "rules"
    cpu_share: float = 1.0  # of its cores, over its run
    joules: tuple[tuple[str, float], ...] = ()  # by shape key, where a model has been learnt from measured energy

    @classmethod
    def of_curve(
        cls,
        times_s: Sequence[float],
        chances: Sequence[float],
        *,
        expected_s: float,
        bound_s: float,
        source: EstimateSource = "rules",
    ) -> Self:
        areas_s = [0.0] * len(times_s)
        for n in range(len(times_s) - 2, -1, -1):
            areas_s[n] = areas_s[n + 1] + (times_s[n + 1] - times_s[n]) * (chances[n] + chances[n + 1]) / 2
        return cls(
            expected_s=expected_s,
            bound_s=bound_s,
            times_s=tuple(times_s),
            chances=tuple(chances),
            areas_s=tuple(areas_s),
            source=source,
        )

    def is_sound(self) -> bool:
        times_s, chances = self.times_s, self.chances
        if not 2 <= len(times_s) == len(chances) == len(self.areas_s) or min(self.bound_s, *self.areas_s) < 0:
            return False
        ordered = list(times_s) == sorted(times_s) and list(chances) == sorted(chances, reverse=True)
        return ordered and (times_s[0], chances[0], chances[-1]) == (0, 1, 0)

    @property
    def mean_s(self) -> float:
        return self.areas_s[0]

    def beyond(self, time_s: float) -> tuple[float, float]:
        """The chance that it runs for longer than this, and the mean of the excess, which is 0 when it does not."""
        times_s, chances = self.times_s, self.chances
        if time_s <= 0:
            return 1.0, self.areas_s[0] - time_s
        if (n := bisect_right(times_s, time_s)) == len(times_s):
            return 0.0, 0.0
        left_s = times_s[n] - time_s
        chance = chances[n] + (chances[n - 1] - chances[n]) * left_s / (times_s[n] - times_s[n - 1])
        return chance, self.areas_s[n] + left_s * (chance + chances[n]) / 2

    def time_with_chance(self, chance: float) -> float:
        """The time that it outlasts with this chance."""
        times_s, chances = self.times_s, self.chances
        for n in range(1, len(times_s)):
            if chances[n] <= chance < chances[n - 1]:
                return times_s[n] - (times_s[n] - times_s[n - 1]) * (chance - chances[n]) / (
                    chances[n - 1] - chances[n]
                )
        return 0.0
