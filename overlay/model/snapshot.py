"""Everything that a policy may know."""

import json
from collections import Counter
from typing import Annotated, BinaryIO, Literal

import msgspec
from msgspec import Meta, Struct, field

from overlay.model.drone import Drone
from overlay.model.errors import BadInput
from overlay.model.gang import Gang, GangSettings
from overlay.model.job import JobClass
from overlay.model.resources import Resources
from overlay.model.site import Site
from overlay.model.timetable import Timetable
from overlay.model.wording import one_line
from overlay.model.workflow import Stage

MOST_BYTES = 256 * 2**20


class ForeignSlot(Struct, frozen=True, kw_only=True):
    """Free room on a machine that is not ours."""

    kind: str
    free: Resources
    partitionable: bool = True


class PolicySettings(Struct, frozen=True, kw_only=True):
    name: str = "overlay"
    theta: float = 0.5
    wait_price: float = 0.02  # per core-hour waited
    thrifty: bool = False  # the admin has priced waiting, so jobs may be kept waiting to save money
    ageing_s: Annotated[int, Meta(gt=0)] = 3600  # a job that has waited this long counts double
    patience_s: int = 300  # a drone that is pending for longer may be backed up by one elsewhere
    options: dict[str, float] = field(default_factory=dict)  # the policy's own
    carbon_price: float = 0.0  # per kg CO2e
    energy_price: float = 0.0  # per kWh
    prediction: bool = True
    routing: bool = True
    backfill: bool = True
    locality: bool = True
    gangs: GangSettings = GangSettings()
    cycle_s: float = 30
    time_limit_s: float | None = None  # for a plan; without one, only work bounds a solver, and its plans repeat
    weights: tuple[float, ...] = ()  # of `learned`, instead of those that ship


class Snapshot(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: Literal[1] = 1
    now: float
    seed: int = 0
    policy: PolicySettings = PolicySettings()
    sites: tuple[Site, ...]
    drones: tuple[Drone, ...] = ()  # those that have not ended
    jobs: tuple[JobClass, ...] = ()
    foreign: tuple[ForeignSlot, ...] = ()
    stale: str | None = None  # why the view of the pool is not current
    memory: dict[str, float] = field(default_factory=dict)  # from the previous plan
    timetable: Timetable | None = None  # likewise
    stages: tuple[Stage, ...] = ()
    gangs: tuple[Gang, ...] = ()  # waiting or running. No policy is shown them
    unheard_of: tuple[str, ...] = ()  # ids of further gangs that may still be there: their schedds have not answered


def checked(value: object) -> Snapshot:
    """A snapshot from parsed JSON, which someone may have edited. Raises ValueError."""
    try:
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise ValueError("a \\u escape gives half a character") from None
    except ValueError:
        raise ValueError("it holds a number that is not finite") from None
    snapshot = msgspec.convert(value, Snapshot)
    times = [snapshot.now, *(job.waiting_since for job in snapshot.jobs), *(d.requested_at for d in snapshot.drones)]
    if odd := [time for time in times if not 1e8 < time < 1e10]:
        raise ValueError(f"{odd[0]} is not a Unix time in seconds")
    if any(not site.shapes or any(shape.site != site.name for shape in site.shapes) for site in snapshot.sites):
        raise ValueError("a site has no shape, or one that names another site")
    if crooked := [job.id for job in snapshot.jobs if job.estimate and not job.estimate.is_sound()]:
        raise ValueError(f"the estimate of {crooked[0]!r} is no curve that falls from a chance of 1 to 0")
    for site in snapshot.sites:
        if not all(curve.is_sound() for curve in (site.carbon_ahead, site.electricity_ahead, site.power_w) if curve):
            raise ValueError(f"a curve of {site.name!r} needs rising times, and one value for each")
    keys = [shape.key for site in snapshot.sites for shape in site.shapes]
    ids = [job.id for job in snapshot.jobs] + [gang.id for gang in snapshot.gangs]
    for names in (keys, ids, [drone.name for drone in snapshot.drones]):
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"{twice[0]!r} is listed twice")
    return snapshot


def read_snapshot(file: BinaryIO) -> Snapshot:
    name = getattr(file, "name", "-")
    if len(data := file.read(MOST_BYTES + 1)) > MOST_BYTES:
        raise BadInput(f"{name}: larger than {MOST_BYTES // 2**20} MiB, which no snapshot is.")
    try:
        # The standard parser takes every encoding in which JSON is saved, and says on which line it stopped.
        return checked(json.loads(data))
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise BadInput(f"{name}: not a snapshot: {one_line(str(error))}. Save one with `overlay snapshot`.") from None
