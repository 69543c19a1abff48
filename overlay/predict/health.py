"""What experience has taught about each shape, so that no mistake is repeated at full speed or for ever."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from overlay.config.design import SIZES, Design
from overlay.config.software import LACKS
from overlay.model.backoff import Backoff, back_off, since_now
from overlay.model.drone import Drone
from overlay.model.job import JobClass
from overlay.model.resources import ANY_DISK_MB, Resources
from overlay.model.site import Shape
from overlay.model.wording import counted, moment, one_line

FORGET_AFTER_S = 86400


class Difference(Struct, frozen=True):
    found: dict[str, Any]
    backoff: Backoff


class Health(Struct):
    """Keyed by the digest of a shape's design, so that changing its configuration gives it a fresh start."""

    failing: dict[str, Backoff] = field(default_factory=dict)
    differing: dict[str, Difference] = field(default_factory=dict)
    shunned: dict[str, Backoff] = field(default_factory=dict)  # by digest and job class
    full: dict[str, Backoff] = field(default_factory=dict)

    def died_young(self, drone: Drone, cause: str, now: float) -> bool:
        """Returns whether this began a pause. Drones that were launched together fail as one."""
        last = self.failing.get(drone.design)
        if last and drone.requested_at <= last.failed_at:
            return False
        self.failing[drone.design] = back_off(last, cause, now, first_s=15, longest_s=1800)
        return True

    def found_full(self, drone: Drone, cause: str, now: float) -> bool:
        """Returns whether this began a wait. It is no failure, so no single drone has to prove the shape after it."""
        last = self.full.get(drone.design)
        if last and drone.requested_at <= last.failed_at:
            return False
        self.full[drone.design] = back_off(last, cause, now, first_s=15, longest_s=600)
        return True

    def found_room(self, drone: Drone) -> None:
        """It has started."""
        if (last := self.full.get(drone.design)) and drone.requested_at > last.failed_at:
            del self.full[drone.design]

    def is_full(self, digest: str, now: float) -> bool:
        return digest in self.full and now < self.full[digest].until

    def explain_failure(self, drone: Drone, cause: str) -> None:
        if last := self.failing.get(drone.design):
            self.failing[drone.design] = replace(last, cause=cause)

    def proved(self, drone: Drone) -> None:
        """Only a drone that started after the trouble says that it is over."""
        started_at = drone.started_at or 0
        if (last := self.failing.get(drone.design)) and started_at >= last.failed_at - 1:
            del self.failing[drone.design]
        last = self.shunned.get(key := _pair(drone.design, drone.job_class))
        if drone.worked and last and drone.requested_at > last.until:
            del self.shunned[key]

    def shun(self, drone: Drone, job_class: str, cause: str, now: float) -> bool:
        """Jobs that should have taken this drone did not. Returns whether that began a pause in launching for them."""
        last = self.shunned.get(key := _pair(drone.design, job_class))
        if last and drone.requested_at <= last.failed_at:
            return False
        self.shunned[key] = back_off(last, cause, now, first_s=300, longest_s=6 * 3600)
        return True

    def shunning(self, digest: str, job_class: str, now: float) -> Backoff | None:
        pause = self.shunned.get(_pair(digest, job_class))
        return pause if pause and now < pause.until else None

    def compare(
        self, drone: Drone, size: Resources, facts: Mapping[str, Any], design: Design, now: float
    ) -> str | None:
        """Take note of a drone that has just joined. Returns how it differs from its shape, if that is news."""
        found = _differences(size, facts, design)
        last = self.differing.get(drone.design)
        if not found:
            self.differing.pop(drone.design, None)
            return None
        if last and last.found == found and now < last.backoff.until:
            return None
        declared = design.detected | {key: getattr(design.shape.size, name) for key, name in SIZES.items()}
        cause = f"drone {drone.name} differs from its shape: " + ", ".join(
            f"{key} is {'undefined' if value is None else value}, not {declared[key]}" for key, value in found.items()
        )
        if lacks := facts.get(LACKS):
            cause = one_line(f"drone {drone.name} differs from its shape: it lacks {lacks}", 1000)
        pause = back_off(last.backoff if last else None, cause, now, first_s=3600, longest_s=86400)
        self.differing[drone.design] = Difference(found, pause)
        return cause

    def corrections(self, digest: str, now: float) -> Mapping[str, Any]:
        difference = self.differing.get(digest)
        return difference.found if difference and now < difference.backoff.until else {}

    def correction_cause(self, digest: str, now: float) -> str | None:
        if not self.corrections(digest, now):
            return None
        pause = self.differing[digest].backoff
        return f"taken as found until {moment(pause.until)}: {pause.cause}"

    def pause(self, digest: str, now: float) -> str | None:
        if (pause := self.failing.get(digest)) and now < pause.until:
            return f"paused until {moment(pause.until)} after {counted(pause.failures, 'failure')}: {pause.cause}"
        if self.is_full(digest, now):
            return f"full, and tried again at {moment(self.full[digest].until)}: {self.full[digest].cause}"
        return None

    def is_probing(self, digest: str, now: float) -> bool:
        return digest in self.failing or (digest in self.differing and not self.corrections(digest, now))

    def marked(self, shape: Shape, digest: str, now: float) -> Shape:
        return replace(shape, paused=self.pause(digest, now), probing=self.is_probing(digest, now))

    def without_shunned(self, job: JobClass, digests: Mapping[str, str], now: float) -> JobClass:
        """`digests` is by shape key."""
        if not self.shunned:
            return job
        return replace(job, shapes=tuple(k for k in job.shapes if not self.shunning(digests.get(k, ""), job.id, now)))

    def warnings(self, digest: str, now: float) -> list[str]:
        found = []
        if paused := self.pause(digest, now):
            found.append(paused)
        elif pause := self.failing.get(digest):
            found.append(f"trying one drone at a time after: {pause.cause}")
        if difference := self.differing.get(digest):
            found.append(f"{difference.backoff.cause}. Correct the shape; until then, demand goes by what was found")
        shunned = {pause.cause for key, pause in self.shunned.items() if key.startswith(digest) and now < pause.until}
        return found + sorted(shunned)[:3]

    def try_again(self, now: float) -> None:
        self.failing = {key: replace(pause, until=min(pause.until, now)) for key, pause in self.failing.items()}
        self.shunned = {key: replace(pause, until=min(pause.until, now)) for key, pause in self.shunned.items()}
        self.full = {}
        for key, each in self.differing.items():
            self.differing[key] = replace(each, backoff=replace(each.backoff, until=min(each.backoff.until, now)))

    def forget_old(self, now: float) -> None:
        old = now - FORGET_AFTER_S
        self.failing, self.shunned, self.full = (
            {key: since_now(pause, now) for key, pause in pauses.items() if pause.until > old}
            for pauses in (self.failing, self.shunned, self.full)
        )
        self.differing = {
            key: replace(found, backoff=since_now(found.backoff, now))
            for key, found in self.differing.items()
            if found.backoff.until > old
        }


def _pair(digest: str, job_class: str) -> str:
    return f"{digest} {job_class}"


def _differences(size: Resources, facts: Mapping[str, Any], design: Design) -> dict[str, Any]:
    # ClassAds compare text without regard to case.
    found = {
        name: facts.get(name)
        for name, declared in design.detected.items()
        if facts.get(name) != declared and str(facts.get(name)).lower() != str(declared).lower()
    }
    for key, name in SIZES.items():
        has, declared = getattr(size, name), getattr(design.shape.size, name)
        if has < declared != ANY_DISK_MB:
            found[key] = has
    return found
