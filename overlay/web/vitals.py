"""What the dashboard and the metrics share beside a cycle: each site's state, and how well run times are predicted."""

import asyncio
import logging
import time

from overlay.daemon.live import Active, Cycle, Live
from overlay.daemon.queries import SiteStatus, site_status
from overlay.model.sickness import SickNode
from overlay.model.site import Site
from overlay.predict.predictor import Accuracy
from overlay.web.rates import Pace
from overlay.web.route import Call
from overlay.web.tally import tally

log = logging.getLogger(__name__)

# Scoring the model takes the predictor away from planning for a moment.
SCORED_EVERY_CYCLES, SCORED_EVERY_S = 5, 120


async def site_statuses(call: Call) -> dict[str, SiteStatus]:
    """For `Derived`. With them are the sites that have left the configuration, and still have drones."""
    cycle, active, now = call.cycle, call.active, time.time()
    readings = active.observer.signals.readings(cycle.setup.config, now)
    configured, statuses = {site.name: site for site in cycle.snapshot.sites}, {}
    for name in tally(cycle).sites:
        site = configured.get(name) or Site(name=name, shapes=())
        statuses[name] = site_status(cycle.setup, active.fleet, site, readings.get(name, {}), now)
        await call.kept(Pace).give_way()
    return statuses


def sick_nodes(active: Active) -> list[SickNode]:
    """Those that are out of service now."""
    return [node for node in active.fleet.notes.sick_nodes.values() if time.time() < node.until]


class Scorer:
    def __init__(self, live: Live) -> None:
        self._live = live
        self.accuracy: Accuracy | None = None  # None if the policy does not predict
        self._scored_at = float("-inf")
        self._scoring: asyncio.Task[None] | None = None
        live.on_cycle.append(self._score_if_due)

    async def close(self) -> None:
        if self._scoring:
            self._scoring.cancel()

    def _score_if_due(self, cycle: Cycle) -> None:
        every_s = min(SCORED_EVERY_S, SCORED_EVERY_CYCLES * cycle.setup.config.cycle_s)
        is_due = cycle.setup.config.web and (not self.accuracy or time.monotonic() - self._scored_at >= every_s)
        if is_due and (active := self._live.active) and (self._scoring is None or self._scoring.done()):
            self._scoring, self._scored_at = asyncio.create_task(self._score(active)), time.monotonic()

    async def _score(self, active: Active) -> None:
        try:
            self.accuracy = await active.learner.accuracy() if active.learner else None
        except Exception:  # planning meets the same failure, and warns of it
            log.debug("scoring the model failed", exc_info=True)
            self.accuracy = None
