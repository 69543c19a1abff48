"""Looking at one drone in the collector, which troubles no schedd."""

import htcondor2
from classad2 import quote

from overlay.config.software import LACKS
from overlay.pool import ads
from overlay.pool.messages import AskLacks, Visit
from overlay.pool.orders import Posted, order_ad

ORDER_LIFETIME_S = 60


def visit(collector: htcondor2.Collector, request: Visit) -> int:
    """The number of its startds."""
    if request.drain:
        collector.advertise([order_ad(request.drone, Posted(OverlayDrain=True)._asdict(), ORDER_LIFETIME_S)])
    its = f"OverlayDrone =?= {quote(request.drone)} && SlotID =?= 1 && DynamicSlot =!= true"
    return len(collector.query(htcondor2.AdType.Startd, its, ["Name"]))


def lacks(collector: htcondor2.Collector, request: AskLacks) -> list[str]:
    found = collector.query(htcondor2.AdType.Startd, f"OverlayDrone =?= {quote(request.drone)}", [LACKS])
    return sorted({ads.text(ad, LACKS) for ad in found} - {""})
