"""What the startd of a gang's drone is told beside the usual."""

from collections.abc import Sequence

from overlay.config import start
from overlay.model.gang import PARALLEL, Address


def gang_attributes(gang: Address, instance: str, site: str) -> dict[str, str | int]:
    return {
        "DedicatedScheduler": f"DedicatedScheduler@{gang.schedd}",
        "ParallelSchedulingGroup": f"{instance}.{site}.{gang.cluster}",
        "OverlayGang": gang.cluster,
    }


def gang_settings(idle_exit_s: int) -> dict[str, int]:
    """For drones/gang.conf. `idle_exit` outlasts a negotiation cycle, so a short one tells of a hasty negotiator."""
    return {"OVERLAY_MATCH_EVERY": 7 if idle_exit_s <= 30 else 1, "OVERLAY_LONGEST_CLAIM": max(45, 2 * idle_exit_s)}


def gang_start(groups: Sequence[str]) -> str:
    """drones/gang.conf adds whose turn it is.

    A parallel job has no route, and the daemon has seen to its time before it lets it in. For any other job the drone
    ends with its gap, which is what the policy has been told.
    """
    ends_at = "ifThenElse(MY.OverlayGapEndsAt > 0 && !MY.OverlayDraining, MY.OverlayGapEndsAt, MY.OverlayEndsAt)"
    has_room = f"(!MY.OverlayDraining || {start.HAS_ROOM})"
    has_time = start.HAS_TIME.replace("MY.OverlayEndsAt", ends_at)
    filler = " && ".join((has_room, start.IS_EXPECTED, start.IS_ROUTED_HERE, has_time, start.FILLS_ITS_SLOT))
    anyone = start.in_groups(groups), start.OWNER_ALLOWS_SITE, start.HAS_RUNTIME, start.HAS_REPOSITORY
    return " && ".join((f"(TARGET.JobUniverse =?= {PARALLEL} || ({filler}))", *anyone))
