"""A node on which job after job fails at once.

Users' failures come in bursts, and a node with a free slot gets a whole burst, so a long run of failures says little.
What counts is each time that jobs fail on the node again after their like have done well on another.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import pairwise
from statistics import fmean

from overlay.model.wording import counted
from overlay.predict.sick.evidence import Attempt, Attempts, Finding, site_of

LEAST_FAILURES = 3
# Two users' bursts, or two of one user's, meet on a healthy node too often. A drone's brake allows no more than three.
LEAST_TURNS = 3
# A healthy node would show such failures less often than this. A busy one has hundreds of occasions a day.
CHANCE = 1e-5
DOUBT = 1e-2
# Failures that start closer together are one burst.
APART_S = 10
# The chance of one more failure in a burst, and how many of these count.
IN_A_BURST, MOST_IN_BURSTS = 0.5, 4
# The least chance of a failure whose owner has had only unlike jobs elsewhere.
UNLIKE = 0.3
PEERS_SINCE_S = 6 * 3600
LATELY_S = 300
SUSPECT_FOR_S = 1800


def judge(node: str, failures: Collection[Attempt], attempts: Attempts, now: float) -> Finding | None:
    """`failures` are those since the last job that did well on it."""
    if len(failures) < LEAST_FAILURES:
        return None
    by_owner: defaultdict[str, list[Attempt]] = defaultdict(list)
    for failure in sorted(failures, key=lambda failure: failure.started_at):
        by_owner[failure.owner].append(failure)
    first_at = min(failure.started_at for failure in failures)
    last_at = max(failure.started_at for failure in failures)
    chance, turns, alike, well_here = 1.0, 0, list[Attempt](), False
    for owner, own in by_owner.items():
        kinds = {failure.kind for failure in own}
        peers = _since(first_at - PEERS_SINCE_S, [*attempts.beside(node, owner)])
        like = [peer for peer in peers if kinds & {peer.kind} or peer.kind is None]
        like += [
            peer for peer in peers if None in kinds and peer.kind not in {None, *kinds} and peer.shape == own[0].shape
        ]
        least = 0.0 if any(peer.did_well for peer in like) else UNLIKE
        if least and len(by_owner) > 1:
            like = peers
        if well := [peer for peer in like if peer.did_well]:
            its_turns = _turns(own, [peer.started_at for peer in well])
            chance *= max(least, _share_failing(like), _share_failing(_since(first_at, like), prior=0)) ** its_turns
            turns += its_turns
            well_here |= any(peer.started_at > first_at and site_of(peer.node) == site_of(node) for peer in well)
        alike += like
    chance *= IN_A_BURST ** min(len(failures) - turns, MOST_IN_BURSTS)
    well = [peer for peer in alike if peer.did_well]
    cause = (
        f"{len(failures)} jobs of {counted(len(by_owner), 'user')} failed at once and in a row, while {len(well)} of"
        f" {len(alike)} like them did well on {counted(len({peer.node for peer in alike}), 'other node')}"
    )
    if turns >= LEAST_TURNS and chance <= CHANCE and well_here:
        return Finding(cause, sure=True)
    # After its third turn the drone would excuse the owner.
    awaited = (turns >= LEAST_TURNS and chance <= DOUBT) or not any(peer.started_at > last_at for peer in well)
    if well and awaited and now - last_at < SUSPECT_FOR_S and not _fails_elsewhere(_since(first_at - LATELY_S, alike)):
        return Finding(cause, sure=False)
    return None


def _since(at: float, attempts: Sequence[Attempt]) -> list[Attempt]:
    return [attempt for attempt in attempts if attempt.started_at >= at]


def _turns(failures: Sequence[Attempt], well_at: Sequence[float]) -> int:
    """The first failure, and each before which a peer has done well again."""
    times = [failure.started_at for failure in failures]
    apart = [(last, then) for last, then in pairwise(times) if then - last >= APART_S]
    return 1 + sum(any(last < at <= then for at in well_at) for last, then in apart)


def _share_failing(peers: Sequence[Attempt], prior: float = 0.5) -> float:
    """Each node has one vote, so that a second sick node does not cover for the first."""
    by_node: defaultdict[str, list[bool]] = defaultdict(list)
    for peer in peers:
        by_node[peer.node].append(not peer.did_well)
    return min(1, fmean(map(fmean, by_node.values())) + prior / (len(peers) + 1)) if peers else 0.0


def _fails_elsewhere(peers: Sequence[Attempt]) -> bool:
    last = {peer.node: peer.did_well for peer in sorted(peers, key=lambda peer: peer.started_at)}
    return bool(last) and 2 * sum(last.values()) <= len(last)
