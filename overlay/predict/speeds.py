"""How fast each shape is, from siblings that started one after the other on different shapes.

Means by shape would mislead, because long and short jobs are sent to different shapes. So would siblings that ended
one after the other: those of one burst took equally long, whatever they ran on.
"""

import math
from collections import Counter, deque
from collections.abc import Mapping

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from overlay.model.site import Shape

MOST_COMPARISONS = 300  # for each two shapes
# Standard deviations, of logarithms.
SITE_PRIOR, SHAPE_PRIOR, BEST_COMPARISON, WELL_KNOWN = 0.3, 0.05, 0.03, 0.2
FLUKE = 0.4  # by which a single comparison can be off, however alike such siblings were before
OVERHEAD_S = 3  # that a start may add, on any machine


class Speed(Struct, frozen=True, kw_only=True):
    shape: str
    speed: float
    hint: float | None
    comparisons: int


def paced(shape: Shape, speeds: Mapping[str, float]) -> Shape:
    """With its own speed if that is among `speeds`, and else with that of its site's other shapes."""
    if shape.key in speeds:
        return replace(shape, speed=speeds[shape.key])
    others = [speed for key, speed in speeds.items() if key.startswith(f"{shape.site}/")]
    return replace(shape, speed=min(others)) if others else replace(shape, untried=bool(speeds))


class Speeds:
    def __init__(self, hints: Mapping[str, float]) -> None:
        self._hints = dict(hints)
        self.by_shape = dict(hints)  # leaves out the sites of which too little is known
        self._comparisons: dict[tuple[str, str], deque[tuple[float, float]]] = {}
        self._solve_above: dict[str, int] = dict.fromkeys(hints, 0)  # comparisons, by shape
        self._counts: Counter[str] = Counter()
        self._first_site = ""

    def meet(self, shape: str) -> None:
        """Until it has been compared, a shape is taken to be as fast as the rest of its site."""
        if shape not in self._solve_above:
            self._solve_above[shape] = 0
            self._first_site = self._first_site or shape.partition("/")[0]
            self._solve()

    def compare(self, shapes: tuple[str, str], walls_s: tuple[float, float], spread: float) -> float:
        """`spread` is how much such siblings differed so far, in the logarithm. Returns it, brought up to date."""
        first, second = shapes
        ratio = math.log(walls_s[1] / walls_s[0])
        if first != second:
            variance = BEST_COMPARISON**2 + spread**2 + (OVERHEAD_S / min(walls_s)) ** 2
            key, faster = ((first, second), ratio) if first < second else ((second, first), -ratio)
            self._comparisons.setdefault(key, deque(maxlen=MOST_COMPARISONS)).append((faster, 1 / variance))
            self._counts.update(shapes)
            if any(self._counts[shape] > self._solve_above[shape] for shape in shapes):
                self._solve()
            ratio -= math.log(self.by_shape.get(first, 1) / self.by_shape.get(second, 1))
        return spread + 0.3 * (min(abs(ratio), 1.5) - spread)

    def evidence(self) -> list[Speed]:
        return [
            Speed(
                shape=shape,
                speed=speed,
                hint=self._hints.get(shape),
                comparisons=self._counts[shape],
            )
            for shape, speed in sorted(self.by_shape.items())
        ]

    def _solve(self) -> None:
        """The most likely logarithms of the speeds, if each shape is near its hint and strays with its site."""
        shapes = sorted(self._solve_above)
        self._solve_above = {s: self._counts[s] + min(self._counts[s] // 8, 500) for s in shapes}
        sites = np.array([shape.partition("/")[0] for shape in shapes])
        hinted = np.array([shape in self._hints for shape in shapes])
        prior = np.log([self._hints.get(shape, 1) for shape in shapes])
        # One shape's hint is a hint that the others of its site may differ from it.
        own = np.where(hinted | ~np.isin(sites, sites[hinted]), SHAPE_PRIOR, SITE_PRIOR)
        precision = np.linalg.inv(SITE_PRIOR**2 * (sites[:, None] == sites) + np.diag(own**2))
        pull, support = precision @ prior, np.zeros(len(shapes))
        for (first, second), found in self._comparisons.items():
            ratio, weight = _consensus(found)
            pair = [shapes.index(first), shapes.index(second)]
            precision[np.ix_(pair, pair)] += [[weight, -weight], [-weight, weight]]
            pull[pair] += [weight * ratio, -weight * ratio]
            support[pair] += weight * (sites[pair[0]] != sites[pair[1]])
        logs = np.linalg.solve(precision, pull)
        known = hinted | np.array([support[sites == site].sum() > WELL_KNOWN**-2 for site in sites])
        if not known.any():
            known = sites == self._first_site
        if hinted.any():
            logs -= (logs - prior)[hinted].mean()
        else:  # the shape that is surest to be slow, since every run time that has been learnt hangs on this scale
            logs -= logs[np.argmin(np.where(known, logs + 2 / np.sqrt(support + SITE_PRIOR**-2), np.inf))]
        speeds = np.exp(logs.clip(-4, 4)).round(3).tolist()
        self.by_shape = {shape: speed for shape, speed, sure in zip(shapes, speeds, known, strict=True) if sure}


def _consensus(comparisons: deque[tuple[float, float]]) -> tuple[float, float]:
    """The weighted median, and its precision."""
    ratios, weights = np.array(sorted(comparisons)).T
    cumulated = (weights.cumsum() - weights / 2) / weights.sum()
    count = weights.sum() ** 2 / (weights**2).sum()
    # The median of so many lies this far, in rank, from the true one.
    doubt = 0.5 / math.sqrt(count)
    low, median, high = np.interp([0.5 - 2 * doubt, 0.5, 0.5 + 2 * doubt], cumulated, ratios)
    return float(median), float(1 / (((high - low) / 4) ** 2 + 1 / weights.sum() + (FLUKE / count) ** 2 + 0.005**2))
