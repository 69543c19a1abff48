"""A site's downtimes: those in its configuration, and those that it announces itself."""

import asyncio
import logging
import math
import time

from overlay.config.schema import SiteConfig
from overlay.daemon.fleet import KnownSite
from overlay.model.site import Downtime
from overlay.model.wording import one_line
from overlay.sites.backend import Backend, Calendar

log = logging.getLogger(__name__)

READ_EVERY_CYCLES = 20
MOST_KEPT = 20  # of a shape's announced ones


def by_shape(config: SiteConfig, known: KnownSite | None, now: float) -> dict[str, list[Downtime]]:
    """Those that are not over, in order."""
    given, announced = [each.downtime for each in config.downtimes], known.downtimes if known else {}
    return {
        shape: sorted(each for each in (*given, *announced.get(shape, ())) if each.ends_at > now)
        for shape in config.shapes
    }


def present(downtimes: dict[str, list[Downtime]], now: float) -> Downtime | None:
    """If every shape is in one."""
    begun = [its[0] for its in downtimes.values() if its and its[0].starts_at <= now]
    return begun[0] if begun and len(begun) == len(downtimes) else None


class Announcements:
    """Asks a site now and then. One that will not say is still of use, and what it last said holds."""

    def __init__(self, site: str) -> None:
        self._site = site
        self._read_at = -math.inf
        self._failing = False

    async def follow(self, backend: Backend, known: KnownSite, cycle_s: float) -> None:
        if not isinstance(backend, Calendar) or time.monotonic() < self._read_at + READ_EVERY_CYCLES * cycle_s:
            return
        self._read_at = time.monotonic()
        try:
            async with asyncio.timeout(4 * known.config.timeout_s):
                found = {shape: sorted(its)[:MOST_KEPT] for shape, its in (await backend.downtimes()).items() if its}
        except Exception as error:  # a back end may be anyone's code
            if not self._failing:
                log.info("site %s does not tell its downtimes: %s", self._site, one_line(str(error) or "no answer"))
            self._failing = True
            return
        for downtime in sorted(_all(found) - _all(known.downtimes)):
            log.info("site %s announces a %s", self._site, downtime)
        known.downtimes, self._failing = found, False


def _all(downtimes: dict[str, list[Downtime]]) -> set[Downtime]:
    return {each for its in downtimes.values() for each in its}
