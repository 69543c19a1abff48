"""Trying each right that overlay and its drones need, without changing anything."""

import os
import re
import time
from collections.abc import Callable, Iterator

import htcondor2
from classad2 import ClassAd

from overlay.model.wording import one_line
from overlay.pool import ads
from overlay.pool.messages import CANNOT_ORDER, Right
from overlay.pool.orders import order_ad, posted_orders
from overlay.pool.steering import CANNOT_EDIT, CANNOT_WITHDRAW
from overlay.pool.watcher import Watcher


def overlay_rights(watcher: Watcher) -> Iterator[Right]:
    collector = watcher.collector
    schedds: list[ClassAd] = []
    unseen = "no job can be seen"
    yield (read := _try("READ on the collector", unseen, lambda: schedds.extend(_schedds(collector))))
    if read.problem:
        return
    yield _try("DAEMON on the collector, for drain orders and gaps", CANNOT_ORDER, lambda: _order(collector))
    yield _ping(
        "ADVERTISE_STARTD on the collector, for dead drones", CANNOT_WITHDRAW, watcher.address, "ADVERTISE_STARTD"
    )
    if not schedds:
        yield Right("a schedd", "the collector lists none. Start one, or wait for it to report")
    for schedd in schedds:
        yield from _schedd_rights(schedd)


def drone_rights(watcher: Watcher) -> Iterator[Right]:
    for right in ("READ", "ADVERTISE_STARTD", "ADVERTISE_MASTER"):
        yield _ping(f"{right} on the collector, for drones", "no drone can join", watcher.address, right)


def _schedds(collector: htcondor2.Collector) -> list[ClassAd]:
    return list(collector.query(htcondor2.AdType.Schedd))


def _schedd_rights(ad: ClassAd) -> Iterator[Right]:
    name, schedd = ads.text(ad, "Name"), htcondor2.Schedd(ad)
    yield (read := _try(f"READ on schedd {name}", "its jobs start no drones", lambda: schedd.query("false", limit=1)))
    if read.problem:
        return
    yield (write := _try(f"WRITE on schedd {name}", CANNOT_EDIT, lambda: htcondor2.ping(ad, "WRITE")))
    if not write.problem:
        yield _try(f"queue superuser on schedd {name}", CANNOT_EDIT, lambda: _be_superuser(ad))


def _be_superuser(ad: ClassAd) -> None:
    identity = ads.text(htcondor2.ping(ad, "WRITE"), "MyRemoteUserName")
    settings = htcondor2.RemoteParam(ad)
    names = {identity, identity.partition("@")[0]}
    # A schedd without root trusts the account that it runs as.
    if settings.get("USERNAME") in names - {"root"} or settings.get("QUEUE_ALL_USERS_TRUSTED", "").lower() == "true":
        return
    if not names & set(re.split(r"[,\s]+", settings.get("QUEUE_SUPER_USERS", ""))):
        raise PermissionError(f"{identity} is not in QUEUE_SUPER_USERS")
    recorded = (ads.text(user, "User") for user in htcondor2.Schedd(ad).queryUserAds(projection=["User"]))
    if identity not in recorded and not names & {"root", "condor"}:
        raise PermissionError(f"the schedd has no user record of {identity}; see site-configs/htcondor/schedd.conf")


def _order(collector: htcondor2.Collector) -> None:
    """An update has no reply, so it is read back. No drone has this name."""
    collector.advertise([order_ad(name := f"check-{os.urandom(5).hex()}", {}, lifetime_s=10)])
    deadline = time.monotonic() + 3
    while not posted_orders(collector, f'Name == "{name}"'):
        if time.monotonic() > deadline:
            raise PermissionError("the collector dropped a test order")
        time.sleep(0.1)


def _ping(what: str, consequence: str, address: str, right: str) -> Right:
    def ping() -> None:
        found = htcondor2.Collector(address).query(htcondor2.AdType.Collector, projection=["MyAddress"])
        if not found:
            raise PermissionError("the collector has only just started, and cannot be tested yet")
        htcondor2.ping(found[0], right)

    return _try(what, consequence, ping)


def _try(what: str, consequence: str, attempt: Callable[[], object]) -> Right:
    try:
        attempt()
    except (htcondor2.HTCondorException, OSError) as error:
        return Right(what, f"{one_line(str(error)).rstrip('.')}. Without it, {consequence}")
    return Right(what)
