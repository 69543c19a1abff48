"""The board: one ad in the collector with all that researchers' commands need, so that they read nothing else."""

import base64
import zlib
from collections.abc import Iterable

import msgspec
from classad2 import ClassAd
from msgspec import Struct, field

from overlay.model.errors import Failure
from overlay.model.signal import Curve
from overlay.model.site import Shape, Site
from overlay.model.snapshot import PolicySettings
from overlay.pool import ads, tools
from overlay.pool.messages import Interest

# It outlasts the daemon, so that a run can still be priced.
LIFETIME_S = 7 * 86400
MOST_PACKED, MOST_UNPACKED = 2**19, 2**25
EVERY_CYCLES, LEAST_STALE_S = 4, 300
MISSING = "Overlay has published nothing in this pool: its daemon is not running, or has pool.publish turned off"


class Crowd(Struct, frozen=True, kw_only=True):
    """What a new job finds at a site, in cores and their mean time."""

    free: dict[str, int] = field(default_factory=dict)  # in drones that take jobs, by shape key
    busy: int = 0
    busy_s: float = 0.0
    waiting: float = 0.0  # its share of what waiting jobs ask for
    waiting_s: float = 0.0


class Board(Struct, frozen=True, kw_only=True):
    made_at: float
    interest: Interest
    policy: PolicySettings
    sites: tuple[Site, ...]  # without budgets, and without what a site has said
    crowds: dict[str, Crowd] = field(default_factory=dict)  # by site
    past_carbon: dict[str, Curve] = field(default_factory=dict)  # likewise
    foreign_cores: int = 0  # that are free on the pool's own machines

    @property
    def shapes(self) -> dict[str, tuple[Site, Shape]]:
        return {shape.key: (site, shape) for site in self.sites for shape in site.shapes}

    def is_stale(self, now: float) -> bool:
        return now - self.made_at > max(LEAST_STALE_S, 3 * EVERY_CYCLES * self.policy.cycle_s)


def packed(board: Board) -> str | None:
    """None if it is too large even without the past."""
    for each in (board, msgspec.structs.replace(board, past_carbon={})):
        plain = msgspec.json.encode(each)
        if len(text := base64.b64encode(zlib.compress(plain)).decode()) <= MOST_PACKED and len(plain) < MOST_UNPACKED:
            return text
    return None


def board_ad(instance: str, text: str) -> ClassAd:
    """With no text, it withdraws the board."""
    lifetime_s = LIFETIME_S if text else 1
    return ClassAd({"MyType": "OverlayBoard", "Name": instance, "ClassAdLifetime": lifetime_s, "OverlayBoard": text})


def read_boards() -> dict[str, Board]:
    """By instance."""
    found = tools.listed("condor_status", "-any", "-constraint", 'MyType == "OverlayBoard" && size(OverlayBoard) > 0')
    return {ads.text(ad, "Name"): _unpacked(ad) for ad in found}


def chosen(boards: Iterable[Board], now: float) -> Board | None:
    """Where instances share a pool: the first by name that is alive."""
    return min(boards, key=lambda board: (board.is_stale(now), board.interest.instance), default=None)


def _unpacked(ad: ClassAd) -> Board:
    try:
        plain = zlib.decompressobj().decompress(base64.b64decode(ads.text(ad, "OverlayBoard")), MOST_UNPACKED)
        return msgspec.json.decode(plain, type=Board)
    except (ValueError, zlib.error, msgspec.DecodeError) as error:
        raise Failure(f"Cannot read what overlay has published ({error}). Install the daemon's version.") from None
