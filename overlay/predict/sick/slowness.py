"""A node on which jobs take far longer than their like, of the same hours and shape, say that they should."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from overlay.model.wording import counted
from overlay.predict.sick.evidence import QUICK_S, Attempt, Attempts, Finding

# Against the median of its peers.
SLOW, NORMAL = 2.5, 1.5
LEAST_PEERS, LEAST_PEER_NODES = 4, 2
# Peers whose times lie further apart than this, leaving out a tenth at each end, predict nothing.
MOST_SPREAD = 2
AROUND_S = 3600
LEAST_JOBS, LEAST_BATCHES = 5, 3


class Comparison(NamedTuple):
    attempt: Attempt
    ratio: float


def ratio(attempt: Attempt, attempts: Attempts) -> float | None:
    """Of its time to the predicted one, once it has ended. None if that says nothing."""
    assert attempt.ended_at is not None
    if (took_s := attempt.ended_at - attempt.started_at) < QUICK_S or attempt.result == "failed":
        return None
    # A peer that still runs has then run for half as long at least, which is too long for this one to seem slow.
    since, until = attempt.started_at - max(took_s, AROUND_S), attempt.started_at + took_s / 2
    peers = [
        peer
        for peer in attempts.beside(attempt.node, attempt.owner, [attempt.kind])
        if since <= peer.started_at <= until and peer.shape == attempt.shape and peer.result == "done"
    ]
    if len(peers) < LEAST_PEERS or len({peer.node for peer in peers}) < LEAST_PEER_NODES:
        return None
    times_s = sorted(max(1, (peer.ended_at or attempt.ended_at) - peer.started_at) for peer in peers)
    tenth = len(times_s) // 10
    if times_s[-1 - tenth] > MOST_SPREAD * times_s[tenth] or median(times_s) < QUICK_S / 2:
        return None
    found = took_s / median(times_s)
    return found if found >= SLOW or (found <= NORMAL and attempt.result == "done") else None


def judge(slow: Sequence[Comparison]) -> Finding | None:
    """`slow` are those since its last job of normal speed. Alike jobs that ran together may have had alike inputs."""
    batches, ends = 0, dict[object, float]()
    for attempt in sorted((each.attempt for each in slow), key=lambda attempt: attempt.started_at):
        if attempt.started_at >= ends.get(key := (attempt.owner, attempt.kind), 0):
            batches, ends[key] = batches + 1, attempt.ended_at or 0
    if len(slow) < LEAST_JOBS or batches < LEAST_BATCHES:
        return None
    users, times = counted(len({each.attempt.owner for each in slow}), "user"), median(each.ratio for each in slow)
    return Finding(f"{len(slow)} jobs of {users} in a row took {times:.1f} times as long as on other nodes", sure=True)
