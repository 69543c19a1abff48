"""Amounts of a machine: what a job asks for, a drone holds, or a slot has free."""

from typing import Final

from msgspec import Struct

# The disk of a shape that declares none: more than any job asks for, and still exact in a ClassAd or in JSON.
ANY_DISK_MB: Final = 2**40


class Resources(Struct, frozen=True, gc=False):
    cores: int = 0
    memory_mb: int = 0
    disk_mb: int = 0
    gpus: int = 0

    def plus(self, other: "Resources", times: int = 1) -> "Resources":
        return Resources(
            self.cores + other.cores * times,
            self.memory_mb + other.memory_mb * times,
            self.disk_mb + other.disk_mb * times,
            self.gpus + other.gpus * times,
        )

    def share(self, parts: int) -> "Resources":
        return Resources(self.cores // parts, self.memory_mb // parts, self.disk_mb // parts, self.gpus // parts)

    def charged_cores(self, need: "Resources") -> float:
        """What a job pays for. The price of a core includes its part of the GPUs, so one with GPUs pays for theirs."""
        return max(need.cores or 1, need.gpus * self.cores / self.gpus if self.gpus else 0)

    def holds(self, need: "Resources") -> int:
        """How many jobs with this need fit side by side."""
        count = self.cores // (need.cores or 1)
        # Without `min`, which would double the time of the planner's commonest call.
        if need.memory_mb and (most := self.memory_mb // need.memory_mb) < count:
            count = most
        if need.disk_mb and (most := self.disk_mb // need.disk_mb) < count:
            count = most
        if need.gpus and (most := self.gpus // need.gpus) < count:
            count = most
        return count if count > 0 else 0


NOTHING: Final = Resources()

# The least that a drone hands a job, as set in drones/startd.conf.
LEAST_MEMORY_MB: Final = 128
