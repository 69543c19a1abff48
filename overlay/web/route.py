"""How a route is declared. The router, the checks of role and parameters, and the OpenAPI document follow from it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from enum import IntEnum
from typing import Any, Literal, TypeVar, cast, get_type_hints

from aiohttp import web
from msgspec import Struct

from overlay.daemon.live import Active, Cycle, Live
from overlay.model.wording import span

audit_log = logging.getLogger("overlay.audit")

T = TypeVar("T")
Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])

BODY_PATIENCE_S = 30


class Role(IntEnum):
    ANYONE = 0  # needs no token, so it gets no job or drone data
    USER = 1
    ADMIN = 2
    LOCAL = 3  # the daemon's own account, on the Unix socket


class Caller(Struct, frozen=True, kw_only=True):
    name: str  # for the log
    role: Role
    owner: str | None = None  # whose jobs are its own
    expires_at: float | None = None


class Problem(Struct, frozen=True):
    """The body of every error."""

    error: str


class Refusal(Exception):
    """Ends a request with this status. The message names cause and cure, and no secret."""

    def __init__(self, status: int, message: str, *, retry_s: int | None = None) -> None:
        super().__init__(message)
        self.status, self.retry_s = status, retry_s


class Call:
    """One request, from a caller who has the route's role."""

    def __init__(self, request: web.Request, caller: Caller, live: Live, kept: dict[type, Any]) -> None:
        self.request, self.caller, self.live, self._kept = request, caller, live, kept

    @property
    def active(self) -> Active:
        if self.live.active is None:
            raise Refusal(503, "This daemon stands by. Ask the active one.", retry_s=10)
        return self.live.active

    @property
    def cycle(self) -> Cycle:
        if self.active and self.live.cycle is None:
            raise Refusal(503, "The daemon has not finished its first cycle. Try again in a moment.", retry_s=2)
        return cast(Cycle, self.live.cycle)

    def kept(self, kind: type[T]) -> T:
        """The one object of a class that was given to some `Routes`."""
        return cast(T, self._kept[kind])

    def audit(self, deed: str, level: int = logging.INFO) -> None:
        audit_log.log(level, "%s %s", self.caller.name, deed, extra={"caller": self.caller.name})

    async def body(self, most_bytes: int) -> bytearray:
        too_large = Refusal(413, f"The body is larger than {most_bytes} bytes.")
        if (self.request.content_length or 0) > most_bytes:
            raise too_large
        body = bytearray()
        try:
            async with asyncio.timeout(BODY_PATIENCE_S):
                async for chunk in self.request.content.iter_chunked(2**16):
                    body += chunk
                    if len(body) > most_bytes:
                        raise too_large
        except TimeoutError:
            raise Refusal(408, f"The body did not arrive within {span(BODY_PATIENCE_S)}.") from None
        except Exception as error:  # aiohttp has many for a broken upload, with no common base
            raise too_large if error is too_large else Refusal(400, "The body broke off. Send it again.") from None
        return body


class Route(Struct, frozen=True, kw_only=True):
    method: str
    path: str
    role: Role
    handler: Callable[..., Awaitable[Any]]
    asked: type[Struct] | None
    body: type[Struct] | None
    reply: Any
    media: str
    refusals: dict[int, str]


class Routes:
    """A module's routes.

    Each class in `keeps` is made once, from the `Live`, when the server starts. Its `async close()`, if it has one,
    is called at the end.
    """

    def __init__(self, *keeps: type) -> None:
        self.keeps = keeps
        self.table: list[Route] = []

    def add(
        self,
        method: Literal["GET", "POST", "DELETE"],
        path: str,
        role: Role,
        *,
        body: type[Struct] | None = None,
        reply: Any = None,
        media: str = "application/json",
        refusals: dict[int, str] | None = None,
    ) -> Callable[[Handler], Handler]:
        """Decorates `async def name(call: Call[, asked: SomeStruct]) -> Reply`, whose docstring is published.

        The fields of `asked` are the path's {placeholders} and the query's parameters. A `Reply` is sent as JSON. A
        `web.Response` is sent as it is, and `media` and `reply` then describe it. `body` only describes what the
        handler reads, and `refusals` the statuses that are its own.
        """

        def declare(handler: Handler) -> Handler:
            hints = get_type_hints(handler)
            returned = None if hints["return"] in (web.Response, web.StreamResponse) else hints["return"]
            self.table.append(
                Route(
                    method=method,
                    path=path,
                    role=role,
                    handler=handler,
                    asked=hints.get("asked"),
                    body=body,
                    reply=reply or returned,
                    media=media,
                    refusals=refusals or {},
                )
            )
            return handler

        return declare
