"""A node on which drone after drone fails."""

from collections.abc import Iterable, Sequence

from overlay.model.wording import counted
from overlay.predict.sick.evidence import Finding, Life

SUSPECT_AT, LEAST_DEATHS = 2, 3
CHANCE = 1e-4
SUSPECT_FOR_S = 3600


def judge(deaths: Sequence[Life], lives: Iterable[Life], now: float) -> Finding | None:
    """`deaths` are those since a drone last left it in good order. Drones that ran together die as one."""
    apart: list[Life] = []
    for death in sorted(deaths, key=lambda death: death.until):
        if not apart or (death.started_at >= apart[-1].until - 1 and death.until > apart[-1].until + 1):
            apart.append(death)
    if len(apart) < SUSPECT_AT:
        return None
    shapes, lasted_s = {death.shape for death in apart}, max(death.until - death.started_at for death in apart)
    # The jobs of a user who was there each time may be what kills.
    present = frozenset.intersection(*(death.owners for death in apart))
    peers = [life for life in lives if life.shape in shapes and life.node != apart[0].node]
    dead = [life for life in peers if life.fate == "died"]
    well = [
        life
        for life in peers
        if life.fate == "left" or (life.fate == "lives" and life.until - life.started_at > lasted_s)
    ]
    witnesses = [life for life in well if life.started_at >= apart[0].until and present <= life.owners]
    cause = (
        f"{len(apart)} drones died on it one after the other, against {len(dead)} of {len(dead) + len(well)} on"
        f" {counted(len({life.node for life in (*dead, *well)}), 'other node')}"
    )
    lately = sum(life.until >= apart[0].until for life in dead)
    if witnesses and len(apart) >= LEAST_DEATHS:
        share = max(len(dead) / (len(dead) + len(well)), lately / (lately + len(witnesses)))
        if share ** len(apart) <= CHANCE:
            return Finding(cause, sure=True)
    return Finding(cause, sure=False) if not (witnesses or lately) and now - apart[-1].until < SUSPECT_FOR_S else None
