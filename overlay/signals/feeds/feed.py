"""What the services have in common."""

import base64
import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, TypeVar
from urllib.parse import quote, quote_plus

import msgspec
from yarl import URL

from overlay.config.schema import Signal
from overlay.config.signals import Kind, every_s
from overlay.config.token import read_key, redact
from overlay.config.units import LARGEST
from overlay.model.wording import one_line
from overlay.signals.points import DAY_S, KEPT_S, Point, in_order
from overlay.signals.threads import off_loop
from overlay.signals.web import FeedError, Refused, Web

AHEAD_S = 4 * DAY_S
EARLY_S = 900  # a forecast that starts so soon stands for the present too
BAN_S = 600  # ENTSO-E's, which is the longest
MALFORMED = (ValueError, OverflowError, RecursionError, SyntaxError, msgspec.DecodeError)  # XML's is a SyntaxError
Instant = Annotated[datetime, msgspec.Meta(tz=True)]
T = TypeVar("T")


class Feed(ABC):
    """One question to one service. Its errors are FeedErrors that hold no secret."""

    stretch_s = 56 * DAY_S  # the most history that one request gives

    def __init__(self, kind: Kind, signal: Signal, web: Web) -> None:
        self.kind, self.signal, self.web = kind, signal, web
        self.zone = (signal.zone or "").upper()
        self.key = ""
        self._secrets: set[str] = set()

    async def latest(self, now: float) -> list[Point]:
        """The present, and the service's own forecast."""
        points = await self._checked(lambda: self._latest(now))
        if not points or points[0].start > now + EARLY_S:
            raise FeedError("it has no value for the present. Check the zone or query")
        return [points[0]._replace(start=min(points[0].start, now)), *points[1:]]

    async def history(self, start: float, end: float) -> list[Point]:
        """Empty if the service, or the account's plan, has none."""
        return [point for point in await self._checked(lambda: self._offered(start, end)) if point.start < end]

    @abstractmethod
    async def _latest(self, now: float) -> list[Point]: ...

    @abstractmethod
    async def _history(self, start: float, end: float) -> list[Point]: ...

    def _complaint(self, body: bytes) -> str | None:
        """The service's own words in a refusal."""
        return None

    async def _get(self, path: str, query: Mapping[str, str], headers: Mapping[str, str] | None = None) -> bytes:
        return await self.web.get(path, query, headers or {}, min(BAN_S, 10 * every_s(self.signal)))

    def _basic(self) -> dict[str, str]:
        pair = base64.b64encode(f"{self.signal.user}:{self.key}".encode()).decode()
        return {"Authorization": f"Basic {self._secret(pair)}"}

    def _secret(self, text: str) -> str:
        as_sent = URL.build(query={"k": text}).raw_query_string[2:]
        self._secrets |= {text, as_sent, quote(text, safe=""), quote_plus(text), repr(text)[1:-1]} - {""}
        return text

    def _require(self, what: str, given: object, wanted: str) -> None:
        if str(given).upper() != wanted.upper():
            raise FeedError(f'its reply has the {what} "{given}" and not "{wanted}", so it is not used')

    async def _offered(self, start: float, end: float) -> list[Point]:
        try:
            return await self._history(start, end)
        except Refused as refusal:
            if refusal.is_final:
                return []
            raise

    async def _checked(self, ask: Callable[[], Awaitable[list[Point]]]) -> list[Point]:
        self._secrets.clear()
        if self.signal.key_file:
            try:
                self.key = self._secret(await off_loop(read_key, self.signal.key_file))
            except ValueError as error:
                raise FeedError(str(error)) from None
        try:
            return self._usable(await ask())
        except Refused as refusal:
            said = str(refusal)
            with suppress(*MALFORMED):
                if refusal.status not in (401, 403) and (words := self._complaint(refusal.body)):
                    said += f'. It says "{self._clean(words, 200)}"'
        except FeedError as error:
            said = str(error)
        except MALFORMED as error:
            said = f"its reply is not as documented ({self._clean(str(error), 200)}). Check `url`"
        raise FeedError(self._clean(said, 500))

    def _clean(self, text: str, limit: int) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = re.sub(re.escape(secret), "[key]", text, flags=re.IGNORECASE)
        return redact(one_line(text, limit))

    def _usable(self, points: list[Point]) -> list[Point]:
        now = time.time()
        least = 0 if self.kind == "carbon" else -LARGEST
        floor = 0.0 if self.kind == "power" else -math.inf  # a deficit leaves no power
        return in_order(
            Point(max(point.start, now - KEPT_S), min(point.end, now + AHEAD_S), max(point.value, floor))
            for point in points
            if least <= point.value <= LARGEST
        )


def stamp(unix_time: float, form: str = "%Y-%m-%dT%H:%MZ") -> str:
    return datetime.fromtimestamp(unix_time, UTC).strftime(form)


def decoded(body: bytes, kind: type[T]) -> T:
    return msgspec.json.decode(body, type=kind)
