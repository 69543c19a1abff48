"""Collects the evidence, and says which nodes are to be out of service. The daemon and the twin both drive it."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from overlay.model.sickness import SickNode, Symptom
from overlay.predict.sick import deaths, eating, slowness
from overlay.predict.sick.evidence import Attempt, Attempts, Finding, Life, site_of

MOST_IN_A_ROW = 32
LONGEST_PAUSE_S = 86400
# How long evidence is kept, a node counts as one of its site's, and one that is back in service stays on record.
EVIDENCE_S, KNOWN_S, RECORD_S = 2 * 86400, 7 * 86400, 7 * 86400
TIDY_S = 3600


def brake_pause_s(cycle_s: int) -> int:
    """Of a drone's brake: long enough for the daemon to see it and to answer."""
    return 20 + 2 * cycle_s


class Verdicts(NamedTuple):
    sick: tuple[SickNode, ...] = ()  # found just now
    braked: frozenset[str] = frozenset()  # nodes whose drones are to keep their brakes on
    avoided: frozenset[str] = frozenset()  # suspects, of which new drones are to keep clear
    spared: frozenset[str] = frozenset()  # sick, but half of their site is out already
    doubted: frozenset[str] = frozenset()  # a new drone there starts one job at a time, until one does well
    alone: frozenset[str] = frozenset()  # suspected of killing drones, and the only node that its site has shown


class Detector:
    def __init__(self) -> None:
        self._attempts = Attempts()
        self._lives: dict[tuple[str, str], Life] = {}
        self._seen_at: dict[str, float] = {}
        self._since: dict[str, float] = {}  # by node: what started earlier has been judged, or forgiven
        self._well_at: dict[str, float] = {}  # the last start of a job that did well
        self._failures: dict[str, dict[str, Attempt]] = {}
        self._slow: dict[str, deque[slowness.Comparison]] = {}
        self._deaths: dict[str, deque[Life]] = {}
        self._tidied_at = 0.0

    def note_job(self, attempt: Attempt) -> None:
        """The same one may be noted again, as more is known of it."""
        node = attempt.node
        if attempt.started_at < self._since.get(node, 0) or (attempt.result == "cut" and not attempt.did_well):
            return
        attempt = self._attempts.add(attempt)
        if not attempt.did_well:
            if attempt.started_at > self._well_at.get(node, 0):
                (failures := self._failures.setdefault(node, {}))[attempt.job] = attempt
                if len(failures) > MOST_IN_A_ROW:
                    del failures[next(iter(failures))]
            return
        self._well_at[node] = well_at = max(attempt.started_at, self._well_at.get(node, 0))
        if left := {job: each for job, each in self._failures.pop(node, {}).items() if each.started_at > well_at}:
            self._failures[node] = left
        if attempt.ended_at is not None and (ratio := slowness.ratio(attempt, self._attempts)) is not None:
            if ratio < slowness.SLOW:
                self._slow.pop(node, None)
            else:
                self._slow.setdefault(node, deque(maxlen=MOST_IN_A_ROW)).append(slowness.Comparison(attempt, ratio))

    def note_drone(self, life: Life) -> None:
        self._seen_at[life.node] = life.until
        if life.started_at < self._since.get(life.node, 0):
            return
        self._lives[life.node, life.drone] = life
        if life.fate == "died":
            self._deaths.setdefault(life.node, deque(maxlen=MOST_IN_A_ROW)).append(life)
        elif life.fate == "left":
            self._deaths.pop(life.node, None)

    def forgive(self, node: str, now: float) -> None:
        """It starts afresh, and what has happened on it no longer speaks for or against its peers."""
        self._since[node] = now
        self._attempts.forget(node=node)
        self._lives = {key: life for key, life in self._lives.items() if life.node != node}
        for kept in (self._failures, self._slow, self._deaths):
            kept.pop(node, None)

    def judge(self, record: Mapping[str, SickNode], now: float, first_pause_s: float) -> Verdicts:
        """`record` holds the earlier verdicts by key, and the caller adds the new ones."""
        if now - self._tidied_at > TIDY_S:
            self._tidy(now)
        out = {key for key, node in record.items() if now < node.until}
        doubted = frozenset(self._doubted(record, now)) - out
        if not (findings := [found for found in self._findings(now) if found[0] not in out]):
            return Verdicts(doubted=doubted)
        known = Counter(map(site_of, self._seen_at.keys() | out))
        alone = frozenset(node for node, what, _ in findings if what == "kills drones" and known[site_of(node)] == 1)
        room = Counter({site: count // 2 for site, count in known.items()}) - Counter(map(site_of, out))
        sick, braked, avoided, spared = dict[str, SickNode](), set[str](), set[str](), set[str]()
        for node, symptom, finding in sorted(findings, key=lambda found: not found[2].sure):
            if node in sick:
                continue
            has_room = room[site_of(node)] > 0
            room[site_of(node)] -= has_room and node not in avoided
            if finding.sure and has_room:
                times = record[node].times + 1 if node in record else 1
                pause_s = min(first_pause_s * 2 ** min(times - 1, 30), max(first_pause_s, LONGEST_PAUSE_S))
                site, _, name = node.partition("/")
                sick[node] = SickNode(
                    site=site,
                    node=name,
                    symptom=symptom,
                    cause=finding.cause,
                    since=now,
                    until=now + pause_s,
                    times=times,
                )
                self.forgive(node, now)
                continue
            braked |= {node} if symptom == "eats jobs" else set()
            avoided |= {node} if has_room else set()
            spared |= {node} if finding.sure else set()
        return Verdicts(tuple(sick.values()), frozenset(braked), frozenset(avoided), frozenset(spared), doubted, alone)

    def _doubted(self, record: Mapping[str, SickNode], now: float) -> Iterator[str]:
        for node, failures in self._failures.items():
            if len(failures) >= eating.LEAST_FAILURES and _is_recent(failures, now):
                yield node
        for node, sick in record.items():
            if sick.symptom == "eats jobs" and self._well_at.get(node, 0) < sick.until:
                yield node

    def _findings(self, now: float) -> Iterator[tuple[str, Symptom, Finding]]:
        for node, failures in self._failures.items():
            if _is_recent(failures, now) and (found := eating.judge(node, failures.values(), self._attempts, now)):
                yield node, "eats jobs", found
        for node, slow in self._slow.items():
            if found := slowness.judge(slow):
                yield node, "is slow", found
        for node, dead in self._deaths.items():
            if found := deaths.judge(dead, self._lives.values(), now):
                yield node, "kills drones", found

    def _tidy(self, now: float) -> None:
        self._tidied_at, old = now, now - EVIDENCE_S
        self._attempts.forget(before=old)
        self._lives = {key: life for key, life in self._lives.items() if life.until > old}
        self._seen_at = {node: at for node, at in self._seen_at.items() if at > now - KNOWN_S}
        self._since = {node: at for node, at in self._since.items() if at > now - KNOWN_S}
        self._well_at = {node: at for node, at in self._well_at.items() if at > old}
        self._failures = {
            node: left
            for node, failures in self._failures.items()
            if (left := {job: each for job, each in failures.items() if each.started_at > old})
        }
        self._slow = {node: slow for node, slow in self._slow.items() if (slow[-1].attempt.ended_at or 0) > old}
        self._deaths = {node: dead for node, dead in self._deaths.items() if dead[-1].until > old}


def _is_recent(failures: dict[str, Attempt], now: float) -> bool:
    return now - next(reversed(failures.values())).started_at < eating.SUSPECT_FOR_S
