"""What overlay has written on a job, and what its owner has written in the same attributes.

A route is one nested ad, so that one edit replaces all of it. OverlayRuntime and OverlaySites repeat two of its values.
They are the owner's whenever they say anything else.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from classad2 import ClassAd, quote

from overlay.model.history import JobRun
from overlay.pool import ads, modes


class WrittenRoute(NamedTuple):
    by: str  # the instance
    starts: int  # the job's NumJobStarts, which ends the route when it changes
    tries: int  # its NumShadowStarts, which also counts a run that ended while its input was on the way
    runtime_s: int
    runtimes_s: tuple[tuple[str, int], ...] = ()
    guess_within_s: tuple[tuple[str, int], ...] = ()
    safe_s: tuple[tuple[str, int], ...] = ()
    sites: str = ""
    drones: str = ""
    fills: str = ""
    needed_s: int = 0  # what earlier runs have shown it to need, if nothing is guessed
    not_before: int = 0

    def time_on(self, shape: str) -> int:
        return dict(self.runtimes_s).get(shape, self.runtime_s)

    @property
    def source(self) -> str:
        times, within, safe = (
            "; ".join(f"'{quote(shape)[1:-1]}' = {time_s}" for shape, time_s in by_shape)
            for by_shape in (self.runtimes_s, self.guess_within_s, self.safe_s)
        )
        # All are always there: a name that a nested ad lacks is looked up in the job's.
        return (
            f"[By = {quote(self.by)}; Starts = {self.starts}; Tries = {self.tries}; Runtime = {self.runtime_s};"
            f" Runtimes = [{times}]; GuessWithin = [{within}]; Safe = [{safe}]; Sites = {quote(self.sites)};"
            f" Drones = {quote(self.drones)}; Fills = {quote(self.fills)}; Needed = {self.needed_s};"
            f" NotBefore = {self.not_before}]"
        )


class Marks(NamedTuple):
    route: WrittenRoute | None = None
    expires_at: float | None = None
    runtime_s: int = 0  # OverlayRuntime
    sites: str | None = None  # OverlaySites
    least_s: int = 0
    fallback_s: int = 0
    reduced: bool = False

    @property
    def owners_runtime_s(self) -> int:
        if self.route:
            return 0 if self.runtime_s == self.route.runtime_s else self.runtime_s
        return self.runtime_s if self.expires_at is None else 0

    @property
    def has_owners_sites(self) -> bool:
        return self.sites is not None and not (self.route and self.sites == self.route.sites)

    @property
    def is_owners(self) -> bool:
        return self.owners_runtime_s > 0 or self.has_owners_sites

    def holds(self, now: float) -> bool:
        return (self.expires_at or 0) >= now

    def needed_s(self, now: float) -> int:
        """Before there was OverlayRoute, OverlayRuntime was never a guess."""
        if self.route:
            return self.route.needed_s
        return self.runtime_s if self.holds(now) else 0


ATTRIBUTES = (
    *("OverlayRoute", "OverlayRouteExpires", "OverlayRuntime", "OverlaySites"),
    *("OverlayLeastRuntime", "OverlayFallbackRuntime", modes.CHOICE),
)


def marks_of(values: Mapping[str, object], route_source: str) -> Marks:
    sites = values.get("OverlaySites")
    return Marks(
        _route(route_source),
        ads.as_number(values.get("OverlayRouteExpires")),
        ads.as_count(values.get("OverlayRuntime")),
        sites if isinstance(sites, str) else None,
        ads.as_count(values.get("OverlayLeastRuntime")),
        ads.as_count(values.get("OverlayFallbackRuntime")),
        values.get(modes.CHOICE) == modes.REDUCED,
    )


def outrun_s(marks: Marks, run: JobRun, *, starts: int, tries: int) -> int:
    """The time of the route by which a job's last run started, if that run outlasted it. Otherwise 0."""
    route = marks.route
    if not (route and run.drone.startswith(f"{route.by}.") and marks.holds(run.started_at)):
        return 0
    if tries <= route.tries or starts > route.starts + 1:
        return 0
    # A run's clock starts before the drone takes the job, so an evicted filler has always had its time, give or take
    # the rounding of two clocks.
    slack_s = 2 if run.shape in route.fills.split(",") else 0
    allowed_s = route.time_on(run.shape)
    return allowed_s if (run.ended_at or 0) - run.started_at + slack_s >= allowed_s else 0


@lru_cache(2**12)
def _route(source: str) -> WrittenRoute | None:
    if not source.lstrip().startswith("["):
        return None
    try:
        ad = ClassAd(source)
        return WrittenRoute(
            by=ads.text(ad, "By"),
            starts=ads.as_count(ads.value(ad, "Starts")),
            tries=ads.as_count(ads.value(ad, "Tries")),
            runtime_s=ads.as_count(ads.value(ad, "Runtime")),
            runtimes_s=_by_shape(ad.get("Runtimes")),
            guess_within_s=_by_shape(ad.get("GuessWithin")),
            safe_s=_by_shape(ad.get("Safe")),
            sites=ads.text(ad, "Sites"),
            drones=ads.text(ad, "Drones"),
            fills=ads.text(ad, "Fills"),
            needed_s=ads.as_count(ads.value(ad, "Needed")),
            not_before=ads.as_count(ads.value(ad, "NotBefore")),
        )
    except ads.UNREADABLE:
        return None


def _by_shape(times: object) -> tuple[tuple[str, int], ...]:
    if not isinstance(times, ClassAd):
        return ()
    return tuple(sorted((shape, ads.as_count(ads.value(times, shape))) for shape in times))
