"""How seldom and how little is written. tests/client/test_estimate.py has the real schedd."""

import math
import time

import pytest
from classad2 import ClassAd, ExprTree

from overlay.pool import ads, reasons
from overlay.pool.messages import Interest, Steer
from overlay.pool.papers import judged, papers
from overlay.pool.routing import Lease


class Writer:
    def __init__(self, monkeypatch, count):
        text = "\n\n".join(f"ClusterId=1\nProcId={n}\nJobStatus=1\nJobUniverse=5" for n in range(count))
        interest = Interest(instance="lab", offers={}, default_runtime_s=60)
        self.watcher, self.queue = judged(list(papers(text)), interest, "schedd")
        self.reasons, self.edits = reasons.Reasons(self.watcher), []
        monkeypatch.setattr(reasons, "edit_jobs", lambda _, edit, ids: self.edits.append((edit.value, len(ids))))

    def cycle(self, reason, now):
        self.edits.clear()
        request = Steer((), (), (), reasons=dict.fromkeys(self.watcher.members, reason))
        self.reasons.write(self.queue, request, Lease(now, now + 60, int(now) + 180), math.inf)
        return [count for _, count in self.edits]


def test_only_changes_are_written_and_a_long_queue_takes_turns(monkeypatch):
    monkeypatch.setattr(reasons, "MOST_JOBS", 600)
    writer = Writer(monkeypatch, 1000)
    assert [writer.cycle("full", now) for now in (0, 0, 1)] == [[600], [400], []]
    assert [writer.cycle("paused", now) for now in (2, 4, 4, 100)] == [[], [600], [400], []]
    assert writer.cycle("paused", 130) == [600]


@pytest.mark.parametrize(
    ("age_s", "job", "shown"),
    [(0, {}, True), (200, {}, False), (0, {"JobStatus": 2}, False), (0, {"NumShadowStarts": 1}, False)],
)
def test_a_reason_ends_with_the_wait_or_the_daemon(monkeypatch, age_s, job, shown):
    writer, reason = Writer(monkeypatch, 1), 'a "quoted", \\ reason'
    writer.cycle(reason, time.time() - age_s)
    ad = ClassAd({"JobStatus": 1, "OverlayReason": ExprTree(writer.edits[0][0])} | job)
    assert ads.value(ad, "OverlayReason") == (reason if shown else None)
