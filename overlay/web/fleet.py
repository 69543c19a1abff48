"""The routes about sites and drones, and the admin's verbs."""

import logging
import time
from bisect import bisect_right
from operator import attrgetter
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import asdict, replace

from overlay.config.reader import suggest
from overlay.config.signals import Kind
from overlay.daemon import verbs
from overlay.daemon.holds import Hold
from overlay.daemon.queries import site_status
from overlay.model.drone import Drone, State
from overlay.model.resources import Resources
from overlay.model.site import Budget, Downtime, Limits, Site
from overlay.model.wording import counted
from overlay.pool.messages import CANNOT_ORDER
from overlay.signals.track import Reading
from overlay.store.store import StoreError, Story
from overlay.web.derived import Derived
from overlay.web.paging import Page, Paged, page
from overlay.web.rates import Pace
from overlay.web.reading import Reader
from overlay.web.route import Call, Refusal, Role, Routes

log = logging.getLogger(__name__)
routes = Routes()

MOST_REASON = 200


class ShapeView(Struct, frozen=True, kw_only=True):
    name: str
    size: Resources
    nodes: int
    longest_job_s: int
    price: float
    paused: bool


class SiteView(Struct, frozen=True, kw_only=True):
    """The fields from `drones` on are for admins: they tell of other people's work, and of the site's accounts."""

    name: str
    state: str
    note: str
    shapes: list[ShapeView]
    carbon: float | None
    downtimes: dict[str, list[Downtime]]
    limits: Limits
    drones: int | UnsetType = UNSET
    pending: int | UnsetType = UNSET
    cores: int | UnsetType = UNSET
    budget: Budget | UnsetType | None = UNSET
    committed: float | UnsetType = UNSET
    warnings: list[str] | UnsetType = UNSET
    signals: dict[Kind, Reading] | UnsetType = UNSET
    most_draw_w: float | UnsetType = UNSET
    hold: Hold | UnsetType | None = UNSET


class Named(Struct):
    name: Annotated[str, Meta(min_length=1, max_length=200)]


class Verb(Named):
    reason: Annotated[str, Meta(max_length=MOST_REASON, description="Researchers may see it.")] = ""


class DronesAsked(Paged, kw_only=True):
    site: Annotated[str, Meta(max_length=200)] = ""
    state: State | None = None


class Done(Struct, frozen=True):
    changed: bool
    message: str


@routes.add("GET", "/api/v1/sites", Role.USER)
async def list_sites(call: Call, asked: Paged) -> Page[SiteView]:
    """The state of the sites, by name."""
    sites = await call.kept(Derived).get(_sites, call)
    following = (_shown(site, call) for name, site in sites.items() if name > asked.after)
    return page(following, asked.limit, attrgetter("name"))


@routes.add("GET", "/api/v1/sites/{name}", Role.USER)
async def get_site(call: Call, asked: Named) -> SiteView:
    """One site."""
    if asked.name not in (sites := await call.kept(Derived).get(_sites, call)):
        raise Refusal(404, f'No site is called "{asked.name}". {suggest(asked.name, sites)}')
    return _shown(sites[asked.name], call)


@routes.add("GET", "/api/v1/drones", Role.ADMIN)
async def list_drones(call: Call, asked: DronesAsked) -> Page[Drone]:
    """The drones that have not ended, by name."""
    drones, fleet = await call.kept(Derived).get(_drones, call), call.active.fleet
    following = (
        replace(seen, state=now.state, retiring=now.retiring, paused=seen.name in fleet.notes.holds.drones)
        for seen in drones[bisect_right(drones, asked.after, key=attrgetter("name")) :]
        if asked.site in ("", seen.site)
        if (now := fleet.drones.get(seen.name)) and now.state is not State.ENDED and asked.state in (None, now.state)
    )
    return page(following, asked.limit, attrgetter("name"))


@routes.add("GET", "/api/v1/drones/{name}", Role.ADMIN)
async def get_drone(call: Call, asked: Named) -> Story:
    """A drone's story, and the end of its log once it has ended."""
    holds = call.active.fleet.notes.holds
    if (story := await call.kept(Reader).read(lambda store: store.story(asked.name))) is None:
        raise Refusal(404, f'No drone is called "{asked.name}".')
    return replace(story, drone=replace(story.drone, paused=asked.name in holds.drones))


@routes.add("POST", "/api/v1/sites/{name}/pause", Role.ADMIN)
async def pause_site(call: Call, asked: Verb) -> Done:
    """Launch no drone at a site until it is resumed. Those that it has go on taking jobs."""
    changed = verbs.hold_site(call.active.fleet, _site(call, asked.name), _hold(call, asked, drain=False))
    effect = f"It gets no new drone until `overlay resume {asked.name}`. Those that it has go on taking jobs"
    return await _done(call, changed, "paused", f"site {asked.name}", effect, asked.reason)


@routes.add("POST", "/api/v1/sites/{name}/drain", Role.ADMIN)
async def drain_site(call: Call, asked: Verb) -> Done:
    """Pause a site, and drain all its drones. No job is killed."""
    changed = verbs.hold_site(call.active.fleet, _site(call, asked.name), _hold(call, asked, drain=True))
    drones = counted(len(call.active.fleet.live(asked.name)), "drone")
    effect = f"Its {drones} will leave as their jobs end, and it gets no new one until `overlay resume {asked.name}`"
    effect += _caveat(call, call.active.fleet.live(asked.name))
    return await _done(call, changed, "drained", f"site {asked.name}", effect, asked.reason)


@routes.add("POST", "/api/v1/sites/{name}/resume", Role.ADMIN)
async def resume_site(call: Call, asked: Named) -> Done:
    """Let a site that was paused or drained have drones again."""
    changed = verbs.resume_site(call.active.fleet, _site(call, asked.name))
    return await _done(call, changed, "resumed", f"site {asked.name}", "It gets drones again")


GONE = {409: "The drone has ended, is draining, or follows no order."}


@routes.add("POST", "/api/v1/drones/{name}/pause", Role.ADMIN, refusals=GONE)
async def pause_drone(call: Call, asked: Verb) -> Done:
    """Keep a drone from new jobs until it is resumed. Its jobs run on, and it still leaves when it is idle."""
    name = await _drone(call, asked.name, staying=True)
    if _is_deaf(call, drone := call.active.fleet.drones[name]):
        raise Refusal(409, f"Drone {name} runs drone.command, and so follows no order. Pause site {drone.site}.")
    changed = verbs.hold_drone(call.active.fleet, name, _hold(call, asked, drain=False))
    effect = "It takes no new job until it is resumed. Its jobs run on, and it still leaves when it is idle"
    effect += _caveat(call, [drone])
    return await _done(call, changed, "paused", f"drone {name}", effect, asked.reason)


@routes.add("POST", "/api/v1/drones/{name}/drain", Role.ADMIN, refusals={409: "The drone has ended."})
async def drain_drone(call: Call, asked: Verb) -> Done:
    """Have a drone take no new job, and leave when its jobs have ended. This cannot be undone."""
    name = await _drone(call, asked.name, staying=False)
    changed = verbs.hold_drone(call.active.fleet, name, _hold(call, asked, drain=True))
    effect = "It takes no new job, and leaves when its jobs have ended"
    effect += _caveat(call, [call.active.fleet.drones[name]])
    return await _done(call, changed, "drained", f"drone {name}", effect, asked.reason)


@routes.add("POST", "/api/v1/drones/{name}/resume", Role.ADMIN, refusals=GONE)
async def resume_drone(call: Call, asked: Named) -> Done:
    """Let a paused drone take jobs again."""
    name = await _drone(call, asked.name, staying=True)
    changed = verbs.resume_drone(call.active.fleet, name, call.caller.name, time.time())
    return await _done(call, changed, "resumed", f"drone {name}", "It takes jobs again")


async def _sites(call: Call) -> dict[str, SiteView]:
    cycle, active, now = call.cycle, call.active, time.time()
    readings = active.observer.signals.readings(cycle.setup.config, now)
    sites = {drone.site: None for drone in cycle.snapshot.drones} | {site.name: site for site in cycle.snapshot.sites}
    views = {}
    for name in sorted(sites):
        site, signals = sites[name] or Site(name=name, shapes=()), readings.get(name, {})
        status = asdict(site_status(cycle.setup, active.fleet, site, signals, now))
        shapes = [
            ShapeView(
                name=s.name, size=s.size, nodes=s.nodes, longest_job_s=s.usable_s, price=s.price, paused=bool(s.paused)
            )
            for s in site.shapes
        ]
        views[name] = SiteView(
            name=name,
            note=str(status["hold"] or ""),
            shapes=shapes,
            carbon=site.carbon if "carbon" in signals else None,
            **{key: value for key, value in status.items() if key in SiteView.__struct_fields__},
        )
        await call.kept(Pace).give_way()
    return views


def _shown(site: SiteView, call: Call) -> SiteView:
    if call.caller.role >= Role.ADMIN:
        return site
    return replace(site, **dict.fromkeys(site.__struct_fields__[site.__struct_fields__.index("drones") :], UNSET))


async def _drones(call: Call) -> list[Drone]:
    """Those that the cycle has launched are not in its snapshot."""
    seen = {drone.name: drone for drone in call.cycle.snapshot.drones}
    return [seen.get(name) or call.active.fleet.drones[name] for name in sorted(call.active.fleet.drones)]


def _hold(call: Call, asked: Verb, *, drain: bool) -> Hold:
    return Hold(by=call.caller.name, at=time.time(), reason=asked.reason.strip(), drain=drain)


def _is_deaf(call: Call, drone: Drone) -> bool:
    return bool((design := call.live.setup.designs.get(drone.shape_key)) and design.command)


def _caveat(call: Call, drones: list[Drone]) -> str:
    started = [drone for drone in drones if drone.started_at is not None]
    if started and any(CANNOT_ORDER in warning for warning in call.active.warnings.values()):
        return ". But the collector takes no orders from the daemon, so drones go on taking jobs. See `overlay status`"
    deaf = sum(_is_deaf(call, drone) for drone in started)
    return (
        f". But {counted(deaf, 'drone')} of drone.command will follow no order, and go on taking jobs" if deaf else ""
    )


def _site(call: Call, name: str) -> str:
    """One that has left the configuration may still have a hold to lift, or drones to drain."""
    fleet, configured = call.active.fleet, call.live.setup.config.sites
    if name not in configured and name not in fleet.notes.holds.sites and not fleet.live(name):
        raise Refusal(404, f'No site is called "{name}". {suggest(name, configured)}')
    return name


async def _drone(call: Call, name: str, *, staying: bool) -> str:
    drone = call.active.fleet.drones.get(name)
    if drone is None and not await call.kept(Reader).read(lambda store: store.story(name)):
        raise Refusal(404, f'No drone is called "{name}". Give a name from `overlay status`.')
    if drone is None or drone.state is State.ENDED:
        raise Refusal(409, f"Drone {name} has ended.")
    if staying and drone.retiring:
        raise Refusal(409, f"Drone {name} is on its way out, which cannot be undone: {drone.retiring}.")
    return name


async def _done(call: Call, changed: bool, verb: str, what: str, effect: str, reason: str = "") -> Done:
    await settle(call, verb, what, reason, changed=changed)
    if changed:
        return Done(True, f"{verb.capitalize()} {what}. {effect}.")
    return Done(False, f"No admin had paused {what}." if verb == "resumed" else f"The {what} was already {verb}.")


async def settle(call: Call, verb: str, what: str, reason: str = "", *, changed: bool = True) -> None:
    """Log an admin's change, and return only when it is stored."""
    active = call.active
    call.audit(f"{verb} {what}{f': {reason}' if reason else ''}{'' if changed else ' (no change)'}")
    if changed:
        call.kept(Derived).forget()
        active.wake()
    try:
        await active.fleet.flush()
    except StoreError as error:
        log.warning("%s", error)
        raise Refusal(
            503, f"The {what} is {verb}, but that is not stored, and a restart may undo it. See the log."
        ) from None
