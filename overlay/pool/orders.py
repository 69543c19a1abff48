"""The ads that drones fetch from the collector: an order for each that has one, and the instance's pulse.

An order holds for as long as the pulse beats, so one write a cycle renews them all. drones/orders.sh reads both.
"""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import htcondor2
from classad2 import ClassAd, quote

from overlay.model.plan import Order
from overlay.pool import ads

ORDER_LIFETIME_S = 600
# It outlasts the routes, so that a drone which boots after the daemon has died finds out.
PULSE_LIFETIME_S = 3600
LEASE_CYCLES = 4
SHORTEST_LEASE_S = 10
MOST_POLLS_PER_S = 50


class Posted(NamedTuple):
    OverlayDrain: bool = False
    OverlayRoutedOnly: bool = False
    OverlayGapBeganAt: int = 0
    OverlayGapEndsAt: int = 0
    OverlayGapCores: int = 0
    OverlayHoldBrake: bool = False  # for drones/brake.sh


NO_ORDER = Posted()


class Orders:
    def __init__(self) -> None:
        self._unseen_since: float | None = None

    def post(
        self,
        collector: htcondor2.Collector,
        instance: str,
        orders: dict[str, Posted],
        *,
        cycle_s: float,
        drones: int,
        screening: int,
    ) -> bool:
        """False if the collector drops what we post, which it may do without a word."""
        ours = f"Name == {quote(instance)} || substr(Name, 0, {len(instance) + 1}) == {quote(f'{instance}.')}"
        found = posted_orders(collector, ours)
        self._unseen_since = None if instance in found else self._unseen_since or time.monotonic()
        is_taken = self._unseen_since is None or time.monotonic() - self._unseen_since < 3
        # By the collector's clock.
        old_at = found.pop(instance, (NO_ORDER, math.inf))[1] - ORDER_LIFETIME_S / 2
        due = []
        for name in sorted(orders.keys() | found.keys()):
            order, (before, heard_at) = orders.get(name, NO_ORDER), found.get(name, (NO_ORDER, 0))
            if order != before or (order != NO_ORDER and heard_at < old_at):
                due.append(order_ad(name, order._asdict(), 1 if order == NO_ORDER else ORDER_LIFETIME_S))
        pulse = {
            "OverlayBeat": time.time_ns() // 10**6,
            "OverlayCycle": math.ceil(cycle_s),
            "OverlayLease": max(SHORTEST_LEASE_S, math.ceil(LEASE_CYCLES * cycle_s)),
            "OverlayPoll": max(2, math.ceil(cycle_s), drones // MOST_POLLS_PER_S),
            "OverlayScreening": int(screening),
        }
        # The pulse goes last: a drone believes its order only with a new beat.
        with suppress(htcondor2.HTCondorException):  # the pulse then goes missing, and routes must still be written
            collector.advertise([*due, order_ad(instance, pulse, PULSE_LIFETIME_S)])
        return is_taken


def wanted_orders(orders: Sequence[Order], drains: Sequence[str], braked: Sequence[str] = ()) -> dict[str, Posted]:
    wanted = {}
    for order in orders:
        gap = (int(order.gap.began_at), int(order.gap.ends_at), order.gap.for_cores) if order.gap else (0, 0, 0)
        wanted[order.drone] = Posted(False, order.routed_only, max(0, gap[0]), max(0, gap[1]), max(0, gap[2]))
    wanted |= {name: wanted.get(name, NO_ORDER)._replace(OverlayHoldBrake=True) for name in braked}
    return wanted | {name: wanted.get(name, NO_ORDER)._replace(OverlayDrain=True) for name in drains}


def order_ad(name: str, values: dict[str, int], lifetime_s: int) -> ClassAd:
    return ClassAd({"MyType": "OverlayOrder", "Name": name, "ClassAdLifetime": lifetime_s, **values})


def posted_orders(collector: htcondor2.Collector, constraint: str) -> dict[str, tuple[Posted, float]]:
    """By name, each with the time at which the collector got it."""
    projection = ["Name", "LastHeardFrom", *Posted._fields]
    posted = {}
    for ad in collector.query(htcondor2.AdType.Any, f'MyType == "OverlayOrder" && ({constraint})', projection):
        order = Posted._make(ads.value(ad, name) or 0 for name in Posted._fields)
        posted[ads.text(ad, "Name")] = order, ads.number(ad, "LastHeardFrom") or 0
    return posted
