"""What is expected of a site's carbon intensity, price of electricity or available power."""

from bisect import bisect_right
from itertools import pairwise

from msgspec import Struct

HORIZON_S = 48 * 3600


class Curve(Struct, frozen=True, gc=False):
    """Each value holds from its Unix time until the next. The first and the last also hold beyond the ends."""

    times: tuple[float, ...]
    values: tuple[float, ...]

    def is_sound(self) -> bool:
        return 0 < len(self.times) == len(self.values) and all(a < b for a, b in pairwise(self.times))

    def at(self, time: float) -> float:
        return self.values[bisect_right(self.times, time, 1) - 1]

    def mean(self, start: float, end: float) -> float:
        if end <= start:
            return self.at(start)
        edges = (start, *self.times[bisect_right(self.times, start, 1) : bisect_right(self.times, end, 1)], end)
        steps = zip(self.between(start, end), pairwise(edges), strict=True)
        return sum(value * (b - a) for value, (a, b) in steps) / (end - start)

    def between(self, start: float, end: float) -> tuple[float, ...]:
        return self.values[bisect_right(self.times, start, 1) - 1 : bisect_right(self.times, end, 1)]
