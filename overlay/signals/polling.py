"""Keeping each feed's record up to date, in a task of its own."""

import asyncio
import logging
import time
from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from overlay.config.schema import Signal
from overlay.config.signals import Kind, every_s
from overlay.signals.cache import Cache, CacheError, Record, endpoint, feed_name, service_name
from overlay.signals.feeds.feed import Feed
from overlay.signals.feeds.registry import FEEDS
from overlay.signals.points import DAY_S, HOUR_S, Point, overlaid, thinned
from overlay.signals.threads import off_loop
from overlay.signals.web import FeedError, Web

log = logging.getLogger(__name__)

HISTORY_S = 56 * DAY_S  # asked for at the first start
CATCH_UP_S = 6 * HOUR_S  # so often, measurements replace the forecasts that stood in for them
FIRST_RETRY_S = 60
LONGEST_NAP_S = 5


class Pollers:
    """Sites that ask the same question share a poller, and all feeds of a service share its pauses."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._webs: dict[str, Web] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self.by_name: dict[str, Poller] = {}

    def follow(self, feeds: Iterable[tuple[Kind, Signal]]) -> None:
        """These, and no others."""
        keenest_last = sorted(feeds, key=lambda feed: -every_s(feed[1]))
        wanted = {feed_name(*feed): feed for feed in keenest_last}
        for name in self.by_name.keys() - wanted.keys():
            del self.by_name[name]
            self._tasks.pop(name).cancel()
        for name, (kind, signal) in wanted.items():
            feed = _open(kind, signal, self._webs)
            if name not in self.by_name:
                self.by_name[name] = Poller(feed, self._cache)
                self._tasks[name] = asyncio.create_task(self.by_name[name].run())
            elif self.by_name[name].feed.signal != signal:
                self.by_name[name].feed = feed

    async def close(self) -> None:
        tasks = list(self._tasks.values())
        self.follow(())
        await asyncio.gather(*tasks, return_exceptions=True)


class Poller:
    def __init__(self, feed: Feed, cache: Cache) -> None:
        self.feed = feed
        self.record = Record()
        self.cache_trouble: str | None = None
        # Its cache has been read. A cap is worth asking for too, since its fallback may drain drones.
        self.ready = asyncio.Event()
        self._cache = cache
        self._name = feed_name(feed.kind, feed.signal)
        self._saved_pause = 0.0

    async def run(self) -> None:
        await _recall_pause(self.feed, self._cache)
        try:
            self.record = await off_loop(lambda: self._cache.read(self._name, Record) or Record())
        except CacheError as error:
            log.warning("%s", error)
        while True:
            wait_s = await off_loop(self.due_at) - time.time()
            if wait_s > 0 or self.feed.kind != "power":
                self.ready.set()
            await (asyncio.sleep(min(wait_s, LONGEST_NAP_S)) if wait_s > 0 else self._poll())

    def due_at(self) -> float:
        """Blocks. After failures the wait doubles, unless there is a new key to try."""
        record, signal, now = self.record, self.feed.signal, time.time()
        wait_s: float = every_s(signal)
        if record.failures:
            doublings = min(record.failures - 1, 20)
            with suppress(OSError):
                if signal.key_file and record.asked_at < signal.key_file.stat().st_mtime <= now:
                    doublings = 0
            wait_s = min(min(wait_s, FIRST_RETRY_S) * 2**doublings, 8 * wait_s, max(wait_s, HOUR_S))
        return max(record.asked_at + wait_s if record.asked_at <= now else now, self.feed.web.paused_until)

    async def _poll(self) -> None:
        # A failure until it has worked, so that a daemon which keeps crashing asks less and less.
        await self._save(replace(self.record, asked_at=(now := time.time()), failures=self.record.failures + 1))
        try:
            latest = await self.feed.latest(now)
            await self._save(await off_loop(_renewed, self.record, latest, now, every_s(self.feed.signal)))
        except Exception as error:  # whatever a service sends, its feed lives to ask again
            cause = str(error) if isinstance(error, FeedError) else f"reading it failed ({type(error).__name__})"
            await self._save(replace(self.record, error=cause))
            return
        self.ready.set()
        if not now - CATCH_UP_S < self.record.history_until <= now and now >= self.record.history_due_at:
            await self._catch_up(latest, now)

    async def _catch_up(self, latest: list[Point], now: float) -> None:
        """From the oldest on, so that what a failure leaves is one stretch."""
        present = [point for point in latest if point.end > now]
        start = max(now - HISTORY_S, min(now, self.record.history_until) - CATCH_UP_S)
        while start < now:
            end = min(now, start + self.feed.stretch_s)
            try:
                past = overlaid(await self.feed.history(start, end), present)
                points = await off_loop(_merged, self.record.points, past, now)
            except Exception as error:
                cause = error if isinstance(error, FeedError) else type(error).__name__
                log.warning(
                    "%s gave no history of %s, and is asked again later: %s",
                    self.feed.signal.feed,
                    self.feed.kind,
                    cause,
                )
                await self._save(replace(self.record, history_due_at=now + min(HOUR_S, 4 * every_s(self.feed.signal))))
                return
            await self._save(replace(self.record, points=points, history_until=end))
            start = end

    async def _save(self, record: Record) -> None:
        self.record = record
        try:
            if (until := self.feed.web.paused_until) > max(self._saved_pause, time.time()):
                await off_loop(self._cache.write, service_name(self.feed.signal), until)
                self._saved_pause = until
            await off_loop(self._cache.write, self._name, record)
            self.cache_trouble = None
        except CacheError as error:
            self.cache_trouble = f"it is not cached: {error}"


async def try_feeds(feeds: Iterable[tuple[Kind, Signal]], cache: Cache) -> dict[tuple[Kind, Signal], float | str]:
    """When each last had a fresh value, or why it gives none. The daemon's pauses hold, and nothing is written."""
    webs: dict[str, Web] = {}

    async def attempt(feed: Feed) -> float | str:
        await _recall_pause(feed, cache)
        try:
            return _fresh_at(await feed.latest(now := time.time()), now)
        except FeedError as error:
            return str(error)

    distinct = list(dict.fromkeys(feeds))
    return dict(zip(distinct, await asyncio.gather(*(attempt(_open(*feed, webs)) for feed in distinct)), strict=True))


def _open(kind: Kind, signal: Signal, webs: dict[str, Web]) -> Feed:
    web = webs.setdefault(service_name(signal), Web(endpoint(signal), is_public=signal.feed != "prometheus"))
    return FEEDS[signal.feed or ""](kind, signal, web)


async def _recall_pause(feed: Feed, cache: Cache) -> None:
    with suppress(CacheError):  # the service will say so again
        feed.web.pause(await off_loop(lambda: cache.read(service_name(feed.signal), float) or 0.0))


def _fresh_at(points: list[Point], now: float) -> float:
    return min(now, max(point.end for point in points if point.start <= now))


def _renewed(record: Record, latest: list[Point], now: float, every_s: float) -> Record:
    """A forecast passes for history only if it was new when its time came."""
    past = [point for point in record.points if point.start <= min(now, record.fresh_at + 2 * every_s)]
    fresh_at = min(now, max(record.fresh_at, _fresh_at(latest, now)))
    return replace(record, points=_merged(past, latest, now), fresh_at=fresh_at, failures=0, error=None)


def _merged(old: Iterable[Point], new: list[Point], now: float) -> tuple[Point, ...]:
    return tuple(thinned(overlaid(old, new), now))
