"""In which cells of the matrix the default policy has the lowest bill."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from msgspec import Struct

from overlay.policy.registry import DEFAULT
from overlay.twin.bench.significance import Estimate, estimate

LEAST_SEEDS = 3


class Cell(Struct, frozen=True, kw_only=True):
    name: str
    first: str
    behind: Estimate  # the share by which the default's bill is above the first's, with its interval over the seeds

    @property
    def is_lost(self) -> bool:
        """By a paired t-test, two-sided, at 5%. There is no correction for the first being the best of many."""
        return self.behind.mean > (self.behind.margin or 0)


def by_cell(bills: Mapping[str, Mapping[str, Sequence[float]]]) -> list[Cell]:
    """Of the bills by cell, policy and seed. There are none without the default, a rival and enough seeds."""
    found = []
    for name, own in bills.items():
        if len(own) > 1 and len(own.get(DEFAULT, ())) >= LEAST_SEEDS:
            first = min(own, key=lambda policy: (fmean(own[policy]), policy != DEFAULT))
            scale = fmean(own[first]) or 1
            if behind := estimate([(a - b) / scale for a, b in zip(own[DEFAULT], own[first], strict=True)]):
                found.append(Cell(name=name, first=first, behind=behind))
    return found
