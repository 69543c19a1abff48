"""One HTTP connection, with its limits, and the form of an error."""

import asyncio
from typing import Any

import msgspec
from aiohttp import web

from overlay.config.token import redact
from overlay.model.wording import one_line
from overlay.web.rates import Pace
from overlay.web.route import Problem

HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer"}
IDLE_S = 75
LINGER_S = 2
LONGEST_HEADER = 16_384  # a token with many groups is long
# More than is read ahead of a request's admission. Only an admin has a route with a body.
MOST_UNASKED_BYTES = 2**21


def problem(status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
    body = msgspec.json.encode(Problem(one_line(redact(message), 1000)))
    return web.Response(status=status, body=body, content_type="application/json", headers=HEADERS | (headers or {}))


class Connection(web.RequestHandler):
    def __init__(self, server: web.Server, pace: Pace) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            keepalive_timeout=IDLE_S,
            max_field_size=LONGEST_HEADER,
            auto_decompress=False,
            lingering_time=LINGER_S,
        )
        self.lost = asyncio.Event()
        self._pace, self._may_upload, self._unasked = pace, False, 0

    def admit(self, *, may_upload: bool) -> None:
        self._may_upload, self._unasked = may_upload, 0

    def data_received(self, data: bytes) -> None:
        """aiohttp reads a refused body to its end, so that the refusal arrives. That must not keep the loop busy."""
        if not self._may_upload:
            self._pace.moved(len(data))
            self._unasked += len(data)
        if self._unasked > MOST_UNASKED_BYTES:
            self.force_close()
        else:
            super().data_received(data)

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self.lost.set()

    def handle_error(self, request: web.BaseRequest, status: int = 500, *_: Any, **__: Any) -> web.StreamResponse:
        """For what is not HTTP. aiohttp's own would log the offending line and send it back, token and all."""
        response = problem(status, f"Not an HTTP request, or one with a line of more than {LONGEST_HEADER} bytes.")
        response.force_close()
        return response

    def log_exception(self, *args: Any, **kw: Any) -> None:
        """Likewise. The routes' own failures are logged where they are caught."""
