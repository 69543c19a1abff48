"""The collector's slots: our drones, and the free room on other machines."""

import math
import re
from collections.abc import Set

import htcondor2
from classad2 import ClassAd, ExprTree
from msgspec.structs import replace

from overlay.config.start import WITHOUT_ORDERS
from overlay.model.gang import Address, address_in
from overlay.model.resources import ANY_DISK_MB, Resources
from overlay.model.snapshot import ForeignSlot
from overlay.pool import ads
from overlay.pool.messages import DroneSlot, Interest

AMOUNTS = ("Cpus", "Memory", "Disk", "GPUs")
BOOKKEEPING = (
    "Name",
    "LastHeardFrom",
    "JobStarts",
    "OverlayNode",
    "OverlayHost",
    "OverlayFailures",
    "ClassAdLifetime",
    "DedicatedScheduler",
    "DynamicSlot",
    "MyCurrentTime",
    *(f"TotalSlot{a}" for a in AMOUNTS),
)
PROJECTION = (*AMOUNTS, *BOOKKEEPING, "Start", "State", "Activity", "PartitionableSlot", "OverlayEndsAt")
# As drones/sick.sh and brake.sh write them. A job could write anything there, and a host's name goes to its site.
HOST = re.compile(r"\w[\w.-]{0,252}", re.ASCII)
FAILURE = re.compile(r"([0-9.]{3,21}),([\w.@-]{1,256}),([0-9]{1,10})", re.ASCII)


class Slots:
    """One reading. Slots that no job could tell apart share a kind, and are matched once."""

    def __init__(
        self,
        collector: htcondor2.Collector,
        interest: Interest,
        asked_by_jobs: Set[str],
        drained: Set[str],
        braked: Set[str] = frozenset(),
    ) -> None:
        self.drones: dict[str, DroneSlot] = {}
        self.dead_nodes: list[str] = []  # as in `DroneSlot.nodes`
        self._nodes: dict[str, list[tuple[DroneSlot, float]]] = {}  # by drone, with when each ad expires
        self.busy: dict[str, Resources] = {}  # by slot name
        self.foreign: list[ForeignSlot] = []
        self.kinds: dict[str, ClassAd] = {}
        self._asked = asked_by_jobs
        self._drained, self._braked = drained, braked
        ours = f'substr(OverlayDrone, 0, {len(interest.instance) + 1}) =?= "{interest.instance}."'
        free = 'State == "Unclaimed" && Cpus > 0 && Offline =!= true && Absent =!= true'
        projection = sorted({*map(str.lower, (*PROJECTION, *interest.facts)), *asked_by_jobs})
        for ad in collector.query(htcondor2.AdType.Startd, f"{ours} || {free}", projection):
            name = ads.text(ad, "Name")
            if (drone := ads.drone_in(name, interest.instance)) is None:
                self._add_foreign(ad)
            elif ads.value(ad, "DynamicSlot") is not True:
                self._add_drone(drone, ad, interest)
            elif ads.text(ad, "Activity") != "Idle":
                self.busy[name] = _amounts(ad, "", unknown=Resources(1))
        for drone, nodes in self._nodes.items():
            # The collector removes expired ads only every quarter of an hour, and the site tells of no single node.
            now = max(slot.heard_at or 0 for slot, _ in nodes)
            self.drones[drone] = _together([slot for slot, expires_at in nodes if now <= expires_at])
            self.dead_nodes += [name for slot, expires_at in nodes if now > expires_at for name in slot.nodes]

    def asked_of_jobs(self) -> set[str]:
        return {name for ad in self.kinds.values() for name in ads.references(ad, "Requirements")[1]}

    def _add_foreign(self, ad: ClassAd) -> None:
        free = _amounts(ad, "", unknown=Resources())
        partitionable = ads.value(ad, "PartitionableSlot") is True
        self.foreign.append(ForeignSlot(kind=self._kind(ad), free=free, partitionable=partitionable))

    def _add_drone(self, drone: str, ad: ClassAd, interest: Interest) -> None:
        size = _amounts(ad, "TotalSlot", unknown=Resources(disk_mb=ANY_DISK_MB))
        ends_at, heard_at = ads.number(ad, "OverlayEndsAt"), ads.number(ad, "LastHeardFrom")
        worked = bool(ads.number(ad, "JobStarts"))
        facts = {name: ads.value(ad, name) for name in interest.facts}
        nodes = {ads.startd_in(ads.text(ad, "Name")): size} if ads.source(ad, "OverlayNode") else {}
        expires_at = (heard_at or 0) + max(0, ads.number(ad, "ClassAdLifetime") or math.inf)
        gang = Address(ads.text(ad, "DedicatedScheduler").partition("@")[2], int(ads.number(ad, "OverlayGang") or 0))
        # The planner compares run times with each drone's own end, which would otherwise make every drone a kind.
        ad["OverlayEndsAt"] = ads.LARGEST
        # So would its orders, which the planner knows, and its name, by which only our routes ask for it.
        if ads.source(ad, "OverlayGapEndsAt"):
            ad.update(WITHOUT_ORDERS | ({"OverlayGang": 0} if ads.source(ad, "OverlayGang") else {}))
            if drone in self._drained:
                ad["OverlayDraining"] = False
            if "overlaydrone" not in self._asked:
                ad["OverlayDrone"] = "a-drone"
        # A brake comes off by itself, and starts no other drone, unless we hold it.
        if drone not in self._braked and ads.source(ad, "OverlayAdmits"):
            del ad["OverlayAdmits"]
        host = ads.text(ad, "OverlayHost")
        hosts = {ads.text(ad, "Name").rpartition("@")[2]: host} if HOST.fullmatch(host) else {}
        failed = [(job, owner, int(at)) for job, owner, at in FAILURE.findall(ads.text(ad, "OverlayFailures")[:5000])]
        slot = DroneSlot(
            kind=self._kind(ad),
            size=size,
            ends_at=ends_at,
            heard_at=heard_at,
            worked=worked,
            facts=facts,
            nodes=nodes,
            hosts=hosts,
            failures={host: failed} if hosts and failed else {},
            gang=str(gang) if gang.cluster and address_in(str(gang)) else "",
        )
        self.drones[drone] = slot
        if nodes:
            self._nodes.setdefault(drone, []).append((slot, expires_at))

    def _kind(self, ad: ClassAd) -> str:
        """Whether a job would match the slot when empty. What is free in it now is the planner's business."""
        for amount in AMOUNTS:
            if (total := ads.number(ad, f"TotalSlot{amount}")) is not None:
                step = 10 ** max(0, len(str(int(total))) - 2) if amount == "Disk" else 1
                ad[amount] = int(total) // step * step
        ads.balance(ad, "Start")
        read = self._asked | ads.references(ad, "Start")[0]
        for name in BOOKKEEPING:
            if name.lower() not in read and ads.source(ad, name):
                del ad[name]
        ad["Requirements"] = ExprTree("Start")
        self.kinds.setdefault(kind := ads.digest(ad), ad)
        return kind


def _together(slots: list[DroneSlot]) -> DroneSlot:
    """Nodes of one drone. The same one speaks for them in every reading."""
    return replace(
        min(slots, key=lambda slot: min(slot.nodes, default="")),
        heard_at=max(slot.heard_at or 0 for slot in slots),
        worked=any(slot.worked for slot in slots),
        nodes={name: size for slot in slots for name, size in slot.nodes.items()},
        hosts={name: host for slot in slots for name, host in slot.hosts.items()},
        failures={host: failed for slot in slots for host, failed in slot.failures.items()},
    )


def _amounts(ad: ClassAd, prefix: str, unknown: Resources) -> Resources:
    cores, memory_mb, disk_kb, gpus = (ads.number(ad, prefix + amount) for amount in AMOUNTS)
    return Resources(
        unknown.cores if cores is None else int(cores),
        unknown.memory_mb if memory_mb is None else int(memory_mb),
        unknown.disk_mb if disk_kb is None else math.ceil(disk_kb / 1024),
        unknown.gpus if gpus is None else int(gpus),
    )
