"""The application: what every request passes through, from its turn to its reply."""

import logging
from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import Any, cast

import msgspec
from aiohttp import web

from overlay.config.reader import suggest
from overlay.config.token import redact
from overlay.daemon.live import Live
from overlay.model.wording import one_line
from overlay.store.store import StoreError
from overlay.web import (
    access,
    dashboard,
    fleet,
    health,
    history,
    jobs,
    metrics,
    nodes,
    openapi,
    overview,
    plans,
    timelines,
)
from overlay.web.connection import HEADERS, Connection, problem
from overlay.web.derived import Derived
from overlay.web.peers import client_address, local_caller
from overlay.web.rates import Pace, Rates
from overlay.web.reading import Reader
from overlay.web.route import Call, Caller, Refusal, Role, Route, Routes
from overlay.web.tokens import Tokens

log = logging.getLogger(__name__)

API = "/api/"
CALLER = web.RequestKey("caller", Caller)
NEEDS = {Role.ADMIN: "This is for admins.", Role.LOCAL: "This works only on the daemon's Unix socket."}

routes = Routes(Derived, Pace, Reader)
MODULES = (
    routes,
    access.routes,
    jobs.routes,
    nodes.routes,
    fleet.routes,
    plans.routes,
    dashboard.routes,
    health.routes,
    history.routes,
    metrics.routes,
    overview.routes,
    timelines.routes,
)


@routes.add("GET", "/openapi.json", Role.ANYONE, reply=dict[str, Any])
async def get_openapi(call: Call) -> web.Response:
    """This document."""
    return web.Response(body=_document(), content_type="application/json")


def all_routes() -> list[Route]:
    return [route for module in MODULES for route in module.table]


@cache
def _document() -> bytes:
    return msgspec.json.encode(openapi.document(all_routes()))


class Application:
    def __init__(self, live: Live) -> None:
        self._live, self._rates = live, Rates()
        self.kept: dict[type, Any] = {kind: kind(live) for module in MODULES for kind in module.keeps}
        self.pace: Pace = self.kept[Pace]
        self.app = web.Application(middlewares=[self._guard])
        self.app.on_response_prepare.append(_add_headers)
        for route in all_routes():
            # Load balancers and uptime checks ask with HEAD.
            for method in (route.method,) if route.role else (route.method, "HEAD"):
                self.app.router.add_route(method, route.path, partial(self._answer, route))

    async def close(self) -> None:
        for kept in self.kept.values():
            if hasattr(kept, "close"):
                await kept.close()

    @web.middleware
    async def _guard(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        try:
            request[CALLER] = caller = await self._admit(request)
            cast(Connection, request.protocol).admit(may_upload=caller.role >= Role.ADMIN)
            response = await handler(request)
        except Refusal as refusal:
            headers = {"Retry-After": str(refusal.retry_s)} if refusal.retry_s else {}
            headers |= {"WWW-Authenticate": "Bearer"} if refusal.status == 401 else {}
            return problem(refusal.status, str(refusal), headers)
        except web.HTTPError as error:
            allowed = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else {}
            return problem(error.status, f"{error.reason}. /openapi.json lists the routes.", allowed)
        except StoreError as error:
            log.debug("%s", error)
            return problem(503, "The daemon cannot use its state. See its log.", {"Retry-After": "10"})
        except Exception:
            log.exception("%s %s failed", request.method, one_line(redact(request.path)))
            return problem(500, "The daemon failed to answer. See its log.")
        self.pace.moved(response.content_length or 0)
        return response

    async def _admit(self, request: web.Request) -> Caller:
        if local := local_caller(request.transport):
            return local
        await self.pace.turn()
        if (config := self._live.setup.config.web) is None:
            raise Refusal(503, "The daemon is being reloaded. Try again.", retry_s=1)
        address = client_address(request, config)
        if not request.path.startswith(API):
            # By route, as all of a login node's users and its monitoring have one address.
            self._rates.charge(f"{address} {id(request.match_info.route.resource)}", config.rate)
            return Caller(name=address, role=Role.ANYONE)
        try:
            caller: Caller = await self.kept[Tokens].verify(request.headers.get("Authorization", ""))
        except Refusal:
            self._rates.charge(address, config.rate)
            raise
        self._rates.charge(caller.name, config.rate)
        return msgspec.structs.replace(caller, name=f"{caller.name} from {address}")

    async def _answer(self, route: Route, request: web.Request) -> web.StreamResponse:
        caller: Caller = request[CALLER]
        call = Call(request, caller, self._live, self.kept)
        if caller.role < route.role:
            if route.method != "GET":
                call.audit(f"was refused {route.method} {one_line(redact(request.path))}", logging.WARNING)
            raise Refusal(403, NEEDS.get(route.role, "This needs a token."))
        if request.body_exists and route.body is None:
            raise Refusal(400, "This route takes no body. Put its parameters into the query, like ?name=value.")
        reply = await route.handler(call, *_parameters(route, request))
        if isinstance(reply, web.StreamResponse):
            return reply
        return web.Response(body=msgspec.json.encode(reply), content_type="application/json")


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update({key: value for key, value in HEADERS.items() if key not in response.headers})
    response.headers["Server"] = "overlay"


def _parameters(route: Route, request: web.Request) -> tuple[msgspec.Struct, ...]:
    if route.asked is None and not request.path.startswith(API):
        return ()
    known = (
        [name for name in route.asked.__struct_encode_fields__ if name not in request.match_info] if route.asked else []
    )
    for name in request.query:
        if name not in known:
            cure = suggest(name[:40], known) if known else "This route takes none"
            raise Refusal(400, f'Unknown parameter "{name[:40]}". {cure}')
        if len(request.query.getall(name)) > 1:
            raise Refusal(400, f'"{name}" is given twice. Keep one.')
    given = {**request.query, **request.match_info}
    if not all(value.isprintable() for value in given.values()):
        raise Refusal(400, "A parameter holds a control character, or is not UTF-8.")
    try:
        return (msgspec.convert(given, route.asked, strict=False),) if route.asked else ()
    except msgspec.ValidationError as error:
        raise Refusal(400, f"Wrong parameter: {str(error).replace('$.', '')}.") from None
