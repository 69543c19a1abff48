"""The detector, told of jobs and drones by hand."""

import pytest

from overlay.predict.sick.detector import Detector
from overlay.predict.sick.evidence import Attempt, Life

KIND = ("analyse", 1, 0, 128)


class Site:
    def __init__(self, nodes=6):
        self.detector, self.record, self.now, self.jobs = Detector(), {}, 1e6, 0
        self.peers = [f"hpc/n{n}" for n in range(1, nodes)]
        for node in ("hpc/n0", *self.peers):
            self.drone(node, "lives", 10)

    def job(self, node, owner="ann", *, took_s=5, result="done", count=1, kind=KIND):
        for _ in range(count):
            self.jobs += 1
            job = Attempt(node, str(self.jobs), owner, kind, "hpc/s", self.now, self.now + took_s, result)
            self.detector.note_job(job)

    def fail(self, node, owner="ann", **more):
        self.job(node, owner, took_s=1, result="failed", **more)

    def elsewhere(self, owner="ann", nodes=None, **more):
        self.now += 30
        for node in self.peers if nodes is None else nodes:
            self.job(node, owner, count=4, **more)
        self.now += 30

    def drone(self, node, fate, lasted_s=30, owners=()):
        self.jobs += 1
        self.now += lasted_s
        life = Life(node, str(self.jobs), "hpc/s", self.now - lasted_s, self.now, fate, frozenset(owners))
        self.detector.note_drone(life)

    def judge(self):
        self.verdicts = self.detector.judge(self.record, self.now, first_pause_s=600)
        self.record |= {node.key: node for node in self.verdicts.sick}
        return [(node.key, node.symptom) for node in self.verdicts.sick]

    def eat(self, *nodes, peers=None):
        for count in (4, 1, 1):
            self.elsewhere(nodes=peers)
            for node in nodes:
                self.fail(node, count=count)


def test_one_burst_of_failures_holds_the_brake_and_a_third_after_peers_did_well_condemns():
    site = Site()
    site.elsewhere()
    site.fail("hpc/n0", count=30)
    assert site.judge() == []
    assert site.verdicts.braked == site.verdicts.avoided == site.verdicts.doubted == {"hpc/n0"}
    site.elsewhere()
    assert (site.judge(), site.verdicts.braked) == ([], set())
    site.fail("hpc/n0")
    assert site.judge() == []
    site.elsewhere()
    site.fail("hpc/n0")
    assert site.judge() == [("hpc/n0", "eats jobs")]
    assert "ann" not in str(site.record["hpc/n0"])
    assert site.judge() == []


def test_one_failure_each_of_three_users_condemns_even_if_only_the_drone_tells():
    site = Site()
    for owner in "abc":
        site.fail("hpc/n0", owner, kind=None)
    assert site.judge() == []
    for owner in "abc":
        site.elsewhere(owner)
    assert (site.judge(), site.verdicts.braked) == ([], {"hpc/n0"}), "20 good jobs each leave a chance of 1 in 74,000"
    for owner in "abc":
        site.elsewhere(owner)
    assert site.judge() == [("hpc/n0", "eats jobs")]


@pytest.mark.parametrize("story", ["alone", "everywhere", "another program", "whole site", "others do well", "removed"])
def test_failures_that_are_not_the_nodes_fault_condemn_none(story):
    site = Site()
    site.elsewhere("bob")
    for _ in range(6):
        site.job("hpc/n0", took_s=1, result="cut" if story == "removed" else "failed", count=5)
        match story:
            case "alone":
                site.elsewhere("bob")
            case "everywhere":
                site.elsewhere(result="failed")
            case "another program":
                site.elsewhere(kind=("plot", 1, 0, 128))
            case "whole site":
                site.elsewhere(result="failed")
                site.elsewhere(nodes=["far/n1", "far/n2"])
            case _:
                site.elsewhere()
                site.job("hpc/n0", "bob", count=story == "others do well")
        assert site.judge() == []


def test_at_most_half_of_a_site_is_out_and_one_sick_node_does_not_cover_for_another():
    site = Site(12)
    site.eat("hpc/n0", "hpc/n1", peers=site.peers[1:])
    assert (site.judge(), site.verdicts.braked) == ([], {"hpc/n0", "hpc/n1"})
    site.eat("hpc/n0", "hpc/n1", peers=site.peers[1:])
    assert sorted(site.judge()) == [("hpc/n0", "eats jobs"), ("hpc/n1", "eats jobs")]
    site = Site(3)
    site.eat("hpc/n0")
    assert site.judge()
    site.eat("hpc/n1", peers=["hpc/n2"])
    assert site.judge() == []
    assert site.verdicts.spared == site.verdicts.braked == {"hpc/n1"}
    assert not site.verdicts.avoided


def test_a_sites_only_known_node_is_never_condemned_for_deaths():
    site = Site(1)
    for _ in range(5):
        site.drone("hpc/n0", "died")
    assert (site.judge(), site.verdicts.avoided, site.verdicts.alone) == ([], set(), {"hpc/n0"})


def test_a_node_comes_back_on_trial_and_each_relapse_doubles_its_pause():
    site, pauses = Site(), []
    for _ in range(10):
        site.eat("hpc/n0")
        assert site.judge()
        node = site.record["hpc/n0"]
        pauses.append(node.until - node.since)
        site.now = node.until + 1
        assert (site.judge(), site.verdicts.doubted) == ([], {"hpc/n0"})
    assert pauses == [600, 1200, 2400, 4800, 9600, 19200, 38400, 76800, 86400, 86400]
    site.job("hpc/n0")
    assert (site.judge(), site.verdicts.doubted) == ([], set())


@pytest.mark.parametrize(("batches", "peers_s", "sick"), [(3, 600, True), (1, 600, False), (3, 1500, False)])
def test_a_node_is_slow_if_batch_after_batch_takes_far_longer_than_its_like(batches, peers_s, sick):
    site = Site()
    for _ in range(batches):
        site.elsewhere(took_s=peers_s)
        site.job("hpc/n0", took_s=2400, count=8)
        site.now += 2400
    assert site.judge() == [("hpc/n0", "is slow")] * sick


@pytest.mark.parametrize(
    ("owners", "peers_fate", "sick"), [((), "left", True), (("ann",), "left", False), ((), "died", False)]
)
def test_a_node_kills_drones_if_its_peers_do_not_and_no_one_user_may_be_the_cause(owners, peers_fate, sick):
    site = Site()
    site.drone("hpc/n0", "died", owners=owners)
    site.drone("hpc/n0", "died", owners=owners)
    assert (site.judge(), site.verdicts.avoided) == ([], {"hpc/n0"})
    site.drone("hpc/n1", peers_fate, owners=["bob"])
    site.drone("hpc/n0", "died", owners=owners)
    assert site.judge() == [("hpc/n0", "kills drones")] * sick
