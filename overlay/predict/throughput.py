"""How fast each site's jobs have lately read their inputs."""

import math

from msgspec import Struct, field
from msgspec.structs import replace

from overlay.model.data import FAR_OPEN_S, NEAR_OPEN_S, Link, Read

HALF_LIFE_S = 6 * 3600
# The time of a smaller file is mostly that of opening it.
LEAST_BYTES = 8 * 2**20
# A job can report what it likes, so no read counts as further than this factor from the configured rate.
MOST_RATIO = 100


class _Mean(Struct, frozen=True):
    weight: float = 0.0
    log_rates: float = 0.0
    at: float = 0.0

    def faded(self, now: float) -> "_Mean":
        share = 0.5 ** (max(0.0, now - self.at) / HALF_LIFE_S)
        return _Mean(self.weight * share, self.log_rates * share, max(now, self.at))


class Throughput(Struct):
    """A geometric mean, in which the configured rate counts as one read that never fades."""

    near: dict[str, _Mean] = field(default_factory=dict)  # by site
    far: dict[str, _Mean] = field(default_factory=dict)

    def observe(self, site: str, link: Link, read: Read, at: float, *, near: bool) -> None:
        if read.size < LEAST_BYTES * read.files or read.seconds <= 0:
            return
        means, given, open_s = (self.near, link.near, NEAR_OPEN_S) if near else (self.far, link.far, FAR_OPEN_S)
        rate = read.size / max(read.seconds - read.files * open_s, read.seconds / 2)
        log_rate = math.log(min(max(rate, given / MOST_RATIO), given * MOST_RATIO))
        mean = means.get(site, _Mean()).faded(at)
        new = _Mean(1.0, log_rate, at).faded(mean.at)
        means[site] = _Mean(mean.weight + new.weight, mean.log_rates + new.log_rates, mean.at)

    def marked(self, site: str, link: Link, now: float) -> Link:
        near, far = _rate(self.near.get(site), link.near, now), _rate(self.far.get(site), link.far, now)
        return replace(link, near=near, far=far)


def _rate(mean: _Mean | None, given: float, now: float) -> float:
    if mean is None:
        return given
    mean = mean.faded(now)
    return float(f"{math.exp((mean.log_rates + math.log(given)) / (mean.weight + 1)):.2g}")
