"""A schedd's DAGMan jobs, and the workflow to which each node's job belongs."""

from collections.abc import Mapping
from typing import NamedTuple

from classad2 import ClassAd
from msgspec.structs import replace

from overlay.pool import ads, effort, leeway
from overlay.pool.messages import Leeway, WorkflowView
from overlay.pool.sieve import Query
from overlay.pool.submissions import requests_of

SCHEDULER_UNIVERSE = 7
MOST_NESTED = 32
LONGEST_TEXT = 8192
THROTTLES = (("DAG_JobsIdle", "DAGMan_MaxIdle"), ("DAG_NodesQueued", "DAGMan_MaxJobs"))
PROJECTION = (
    *("ClusterId", "QDate", "Owner", "AcctGroup", "AcctGroupUser", "AccountingGroup", "Iwd", "Arguments", "Args"),
    *("DAGManJobId", "DAGNodeName", "DAG_NodesUnready", "DAG_NodesReady", "DAG_NodesPrerun", *leeway.ATTRIBUTES),
    *(name for pair in THROTTLES for name in pair),
)


class Link(NamedTuple):
    """What a job says of its place in a workflow."""

    dagman: int  # a cluster
    owner: str
    name: str
    parents: str


class DagMan(NamedTuple):
    link: Link | None  # if it runs a SUBDAG
    leeway: Leeway | None
    queued_at: int
    to_come: int  # nodes that it has yet to submit
    throttled: bool
    most_jobs: int | None
    iwd: str
    arguments: str
    owner: str
    group: str
    user: str


class Lineage(NamedTuple):
    """Of the nodes of one DAGMan job."""

    workflow: str
    began_at: int
    within: tuple[str, ...]  # the names of the SUBDAG nodes above them
    owner: str
    leeway: Leeway | None  # of the nearest DAGMan job that has one

    def leeway_for(self, own: Leeway | None, queued_at: int) -> Leeway | None:
        return _from_the_start(own, queued_at - self.began_at) if own else self.leeway


def link_of(ad: ClassAd) -> Link | None:
    if type(dagman := ads.value(ad, "DAGManJobId")) is not int:
        return None
    texts = (ads.text(ad, name)[:LONGEST_TEXT] for name in ("Owner", "DAGNodeName", "DAGParentNodeNames"))
    return Link(dagman, *texts)


class DagMen:
    def __init__(self, schedd_name: str) -> None:
        self._schedd_name = schedd_name
        self._jobs: dict[int, DagMan] = {}
        self._lineages: dict[int, Lineage] = {}

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def refresh(self, query: Query) -> None:
        found = query(f"JobUniverse == {SCHEDULER_UNIVERSE}", list(PROJECTION))
        self._jobs = {ad["ClusterId"]: _dagman(ad) for ad in found}
        self._lineages = {}
        # A DAGMan job is older than its nodes, so each finds the lineage of the one above it, and there is no circle.
        for cluster, job in sorted(self._jobs.items()):
            own = job.leeway and replace(job.leeway, set_by="workflow")
            if job.link and (above := self.lineage(job.link)) and len(above.within) < MOST_NESTED:
                within = (*above.within, job.link.name)
                self._lineages[cluster] = above._replace(within=within, leeway=above.leeway_for(own, job.queued_at))
            else:
                workflow = ads.digest(self._schedd_name, cluster, job.queued_at)
                self._lineages[cluster] = Lineage(workflow, job.queued_at, (), job.owner, own)

    def lineage(self, link: Link | None) -> Lineage | None:
        """Anyone can name another's DAGMan job, and does not join that workflow by it."""
        found = self._lineages.get(link.dagman) if link else None
        return found if found and link and found.owner == link.owner else None

    def workflows(self, max_delays_s: Mapping[str, int]) -> dict[str, WorkflowView]:
        """With no nodes in them yet."""
        views: dict[str, WorkflowView] = {}
        for cluster, lineage in self._lineages.items():
            job = self._jobs[cluster]
            if view := views.get(lineage.workflow):
                view.to_come += job.to_come
                view.throttled |= job.throttled
            else:
                views[lineage.workflow] = WorkflowView(
                    began_at=job.queued_at,
                    iwd=job.iwd,
                    arguments=job.arguments,
                    owner=job.owner,
                    group=job.group,
                    user=job.user,
                    to_come=job.to_come,
                    throttled=job.throttled,
                    most_jobs=job.most_jobs,
                    leeway=lineage.leeway or leeway.by_default(max_delays_s, job.group),
                )
        return views


def _dagman(ad: ClassAd) -> DagMan:
    def count(name: str) -> int:
        return ads.as_count(ads.value(ad, name))

    effort.tame(ad)
    queued_at = ads.as_time(count("QDate"))
    return DagMan(
        link=link_of(ad),
        leeway=leeway.leeway_of(ad, queued_at),
        queued_at=queued_at,
        to_come=sum(count(f"DAG_Nodes{state}") for state in ("Unready", "Ready", "Prerun")),
        throttled=count("DAG_NodesReady") > 0 and any(0 < count(most) <= count(has) for has, most in THROTTLES),
        most_jobs=count("DAGMan_MaxJobs") or None,
        iwd=ads.text(ad, "Iwd")[:LONGEST_TEXT],
        arguments=(ads.text(ad, "Arguments") or ads.text(ad, "Args"))[:LONGEST_TEXT],
        owner=ads.text(ad, "Owner"),
        group=requests_of(ad).group,
        user=ads.label(ad, "AcctGroupUser"),
    )


def _from_the_start(own: Leeway, later_s: int) -> Leeway:
    """`QDate + 86400` in a node's submit file must not give each node a new day."""
    return replace(own, deadline=own.deadline - later_s) if own.relative and own.deadline else own
