"""A queue that is read in parts and stretches, and whose alike jobs are read once."""

import math
from collections import ChainMap
from itertools import chain

import htcondor2
import pytest
from classad2 import ClassAd

from overlay.lab.waiting import wait_for
from overlay.pool import papers, queue, scan
from overlay.pool.messages import Interest
from tests.harness import Helm

INTEREST = Interest(instance="lab", offers={}, default_runtime_s=60)


def a_job(cluster, proc, lines=""):
    (paper,) = papers.papers(
        f"ClusterId=1\nProcId={proc}\nJobStatus=1\nJobUniverse=5\nEnteredCurrentStatus=1700000000\n"
        f'ServerTime=1700009000\nOwner="ann"\nCmd="run"\nRequestMemory=500\nClusterId={cluster}\n{lines}'
    )
    return paper


class ShortQueue(papers._PaperQueue):
    """Answers as a schedd does, and notes how many whole jobs each answer had."""

    def __init__(self, listed):
        super().__init__("schedd", listed)
        self.answers, self.fails_after = [], math.inf

    def query(self, constraint, projection, limit=None, opts=None):
        if len(self.answers) >= self.fails_after:
            raise htcondor2.HTCondorException("gone")
        found = super().query(constraint, projection)[::-1][:limit]
        self.answers += [len(found)] if len(projection) > 2 else []
        return [ClassAd({"Jobs": len(found)})] if opts else found

    def look(self):
        self.answers.clear()
        self.refresh(set(), "lab")
        return {job: waiting.submission.memory_mb for job, waiting in self.waiting.items()}


@pytest.fixture
def short(monkeypatch):
    for module, name, value in (scan, "STRETCH", 40), (queue, "STRETCH", 40), (scan, "PART", 50):
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(scan, "SCAN_SHARE", math.inf)
    listed = [a_job(cluster, proc) for cluster in (3, 4, 9) for proc in range(50)]
    return ShortQueue(listed), listed


def test_every_edit_and_removal_is_seen_in_one_round_of_short_answers(short):
    schedd, listed = short
    assert len(schedd.look()) == 150
    assert max(schedd.answers) <= 90
    listed[:] = [job | {"requestmemory": "RequestMemory=900"} for job in listed if job is not listed[77]]
    seen = [schedd.look() for _ in range(4)]
    assert [list(each.values()).count(900) for each in seen] == [40, 79, 119, 149]
    assert len(seen[-1]) == 149
    assert max(schedd.answers) <= 40


def test_a_large_removal_is_seen_ahead_of_the_round(short):
    schedd, listed = short
    schedd.look()
    del listed[120:]
    assert len(schedd.look()) == 120


def test_a_job_that_came_and_went_between_two_looks_does_not_wait_for_the_round(short, monkeypatch):
    schedd, listed = short
    monkeypatch.setattr(scan, "SCAN_SHARE", 1e-9)
    del listed[3:]
    schedd.look()
    schedd.look()
    del listed[1]
    assert list(schedd.look()) == [(3, 0), (3, 2)]


def test_one_stalled_answer_does_not_put_off_the_round_and_a_slow_schedd_does():
    sweep = scan.Sweep()
    sweep.rest(0, took_s=15, read=5)
    assert sweep.take([], 15)
    sweep.rest(50, took_s=0.01, read=5)
    sweep.rest(100, took_s=15, read=5)
    assert sweep.take([], 115)
    sweep.rest(200, took_s=15, read=5)
    assert not sweep.take([], 499) and sweep.take([], 501)


def test_a_schedd_that_fails_between_two_parts_loses_no_job(short):
    schedd, listed = short
    listed.append(a_job(10, 0, 'JobStatus=2\nRemoteHost="slot1@there"'))
    before = schedd.look()
    schedd.rescan()
    schedd.fails_after = 2
    assert (schedd.look(), list(schedd.running), schedd.error) == (before, [(10, 0)], "gone")
    schedd.fails_after, listed[149] = math.inf, a_job(9, 49, "RequestMemory=900")
    assert (schedd.look(), schedd.error) == (before | {(9, 49): 900}, None)


@pytest.mark.parametrize(
    "lines",
    [
        'Arguments="--size {n}000"',
        'Args="a \\"{n}\\" {n}"',
        'Args=strcat("{n}", "00")',
        "Requirements=TARGET.Memory > ProcId",
        'Requirements=Args == "2"\nArgs="{n}"',
        "OverlayMaxDelay=3600 * (1 + procid)",
        "OverlayGuess=ProcId > 2",
        'GlobalJobId="s#1.{n}#1"\nNumJobStarts=1\nLastRemoteWallClockTime=50\nJobCurrentStartDate=time() - 99',
    ],
)
def test_a_job_is_read_alike_with_and_without_its_siblings(lines):
    def read(listed):
        _, found = papers.judged(listed, INTEREST, "schedd")
        jobs = {job: waiting._replace(profile=waiting.profile.digest) for job, waiting in found.waiting.items()}
        return jobs, [run.job for run in found.take_cut_short()]

    listed = [a_job(1, n, lines.replace("{n}", str(n))) for n in range(5)]
    jobs, runs = zip(*(read([job]) for job in listed), strict=True)
    assert read(listed) == (dict(ChainMap(*jobs)), [*chain(*runs)])


def test_siblings_share_a_record_although_a_schedd_spells_their_attributes_as_it_was_asked_for_them():
    listed = [a_job(1, n, f'procid={n}\nargs="part{n}.dat"\nglobaljobid="s#1.{n}#1"') for n in range(5)]
    _, found = papers.judged(listed, INTEREST, "schedd")
    assert [ids for _, ids in found.alike([*found.waiting, (9, 9)])] == [[(1, n) for n in range(5)]]


def test_a_real_schedd_is_read_in_parts_and_counted(overlay):
    overlay.submit(count=scan.PART + scan.STRETCH)
    last = overlay.submit("request_memory = 900", count=200)
    with Helm(overlay) as helm:
        assert sorted(job.count for job in helm.look().jobs) == [200, scan.PART + scan.STRETCH]
        overlay.lab.run("condor_rm", str(last))
        wait_for(lambda: not overlay.lab.run("condor_q", str(last), "-af", "ProcId"), "them to leave")
        assert [job.count for job in helm.look().jobs] == [scan.PART + scan.STRETCH]
