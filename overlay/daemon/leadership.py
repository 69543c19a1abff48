"""One daemon acts at a time. On SQLite a second is refused, and on PostgreSQL it stands by."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path

from overlay.config.reader import ConfigError
from overlay.config.state import Postgres, PostgresConfig
from overlay.daemon import systemd
from overlay.daemon.live import Live
from overlay.setup import Setup, load_setup
from overlay.store.lease import Lease
from overlay.store.lock import sole_daemon
from overlay.store.model_copy import share_model
from overlay.store.model_file import ModelFile
from overlay.store.store import NewerSchema, Store, StoreError, prepare

log = logging.getLogger(__name__)
Work = Callable[[Store], Coroutine[None, None, None]]

POLL_S = 0.5
RENEWALS = 8  # in the time of one lease
# A leader whose event loop has not turned for this long lets its lease run out.
HUNG_S = 60


async def lead(live: Live, work: Work) -> None:
    """Does the work whenever this daemon may, until it is cancelled."""
    setup = live.setup
    if isinstance(database := setup.state, Path):
        with sole_daemon(database), Store(database, write=True) as store:
            return await work(store)
    try:
        setup.state_file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cure = "Make it writable, or change postgres.dir"
        raise StoreError(f"cannot write {error.filename}: {error.strerror}. {cure}") from None
    # Only here is a database that does not answer fatal: its address or password may well be wrong.
    await asyncio.to_thread(prepare, database)
    first = True
    while True:
        lease = Lease(database, (live.setup.config.postgres or PostgresConfig()).lease_s)
        try:
            if await _stand_by(lease) or not first:
                live.setup = await asyncio.to_thread(_reread, live.setup)
            log.info("leading, in epoch %s", lease.epoch)
            await _term(setup, database, lease, work)
        finally:
            with suppress(StoreError):  # then it runs out
                await asyncio.to_thread(lease.release)
        first = False
        await asyncio.sleep(2 * POLL_S)  # another daemon may fare better


def reload_later() -> None:
    """A standby's answer to SIGHUP."""
    log.info("standing by: the configuration is read again at a takeover")
    systemd.notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
    systemd.notify("READY=1")


async def _stand_by(lease: Lease) -> bool:
    """Until the lease is ours. Returns whether it had to wait."""
    said, feeding = None, asyncio.create_task(_feed_watchdog())
    try:
        while True:
            try:
                if await asyncio.to_thread(lease.take):
                    return said is not None
                news, level = await asyncio.to_thread(lease.holder), logging.INFO
                news = news and f"standing by, while {news} leads"
            except StoreError as error:
                news, level = f"standing by, without the database: {error}", logging.WARNING
            if news and news != said:
                log.log(level, "%s", said := news)
                systemd.notify(f"READY=1\nSTATUS={news}")
            await asyncio.sleep(POLL_S)
    finally:
        feeding.cancel()


async def _feed_watchdog() -> None:
    while interval_s := systemd.watchdog_interval_s():
        systemd.notify("WATCHDOG=1")
        await asyncio.sleep(interval_s)


def _reread(setup: Setup) -> Setup:
    try:
        new = load_setup(setup.source.path)
        if (new.config.name, new.state, new.state_file) == (setup.config.name, setup.state, setup.state_file):
            return new
        cause = "its name or state has changed, which takes a restart"
    except ConfigError as error:
        cause = str(error)
    log.warning("the configuration was not read again, and the old one stays:\n%s", cause)
    return setup


async def _term(setup: Setup, database: Postgres, lease: Lease, work: Work) -> None:
    """Until the lease is lost. What was not stored by then is found again at the sites, as after a crash."""

    async def open_and_work() -> None:
        store = await asyncio.to_thread(Store, database, write=True, lease=lease)
        try:
            try:
                await asyncio.to_thread(share_model, store, ModelFile(setup.state_file))
            except StoreError as error:
                log.warning("%s", error)
            await work(store)
        finally:
            # It waits for a call that hangs, and the loop must still hear a signal.
            await asyncio.to_thread(store.close)

    def renew() -> None:
        """In a thread, so that a long plan does not cost the lease."""
        while not over.wait(lease.lasts_s / RENEWALS):
            if time.monotonic() - turned_at < HUNG_S:
                with suppress(StoreError):  # the work says so
                    lease.renew()

    over, turned_at = threading.Event(), time.monotonic()
    threading.Thread(target=renew, daemon=True).start()
    working = asyncio.create_task(open_and_work())
    try:
        while lease.held and not working.done():
            turned_at = time.monotonic()
            await asyncio.wait([working], timeout=POLL_S)
        if not lease.held:
            log.warning("the lease of epoch %s has run out, so this daemon no longer leads", lease.epoch)
    finally:
        working.cancel()
        try:
            await asyncio.wait([working])
        finally:
            over.set()
        # Also when the daemon is stopped while its database is away.
        if not working.cancelled() and (failure := working.exception()):
            if not isinstance(failure, StoreError) or isinstance(failure, NewerSchema):
                raise failure
            log.warning("%s", failure)
