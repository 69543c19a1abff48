"""The pool as a whole: the collector and all of its schedds, read into one view."""

import time
from collections.abc import Iterator
from itertools import chain

import htcondor2
from classad2 import ClassAd

from overlay.model.data import mean_of
from overlay.model.history import Submission
from overlay.model.job import JobClass
from overlay.model.mode import Mode, Reducible, reducible_by, together
from overlay.model.resources import NOTHING, Resources
from overlay.model.runtime import band
from overlay.pool import ads, leeway
from overlay.pool.gangs import Seen, gangs_in
from overlay.pool.inputs import Homes
from overlay.pool.matching import Matcher
from overlay.pool.messages import FORGET_SCHEDD_S, Interest, Leeway, Members, NodeJobs, PoolView, WorkflowView
from overlay.pool.queue import Queue, Running, Waiting
from overlay.pool.scan import JobId
from overlay.pool.slots import Slots


class Watcher:
    def __init__(self, address: str) -> None:
        self.address = address
        self.queues: dict[str, Queue] = {}
        self.matcher = Matcher(Interest(instance="", offers={}, default_runtime_s=0))
        self.members: dict[str, tuple[JobClass, Queue, list[JobId]]] = {}  # by class, as last observed
        self.gangs: dict[tuple[str, int], Seen] = {}  # by schedd and cluster, likewise
        self.drones = 0  # as last observed
        self.drained: frozenset[str] = frozenset()  # by our last orders
        self.braked: frozenset[str] = frozenset()  # likewise
        self.homes = Homes()
        self._asked_by_jobs: set[str] = set()

    @property
    def instance(self) -> str:
        return self.matcher.interest.instance

    @property
    def collector(self) -> htcondor2.Collector:
        return htcondor2.Collector(self.address)

    def observe(self, interest: Interest, patience_s: float, token_file: str = "", *, once: bool = False) -> PoolView:
        if interest != self.matcher.interest:
            self.matcher = Matcher(interest)
        deadline = time.monotonic() + patience_s
        self._find_schedds()
        began = time.monotonic()
        failed = (queue for queue in self.queues.values() if queue.failures and queue.next_try_at <= began)
        retried = sorted(failed, key=lambda queue: queue.next_try_at)[:1]
        # Slots come before jobs, so that a job which starts in between is not seen as both busy there and waiting.
        for _ in range(2):
            slots = Slots(self.collector, interest, asked := self._asked_by_jobs, self.drained, self.braked)
            asked_by_slots = slots.asked_of_jobs()
            # One that hangs costs 20 s, which the bindings do not let us shorten. Those that last answered go first.
            healthy = sorted(
                (q for q in self.queues.values() if not q.failures), key=lambda q: (bool(q.error), q.answered_at)
            )
            for queue in (*healthy, *retried):
                if time.monotonic() < deadline:
                    queue.refresh(asked_by_slots, interest.instance, with_inputs=bool(interest.federation))
                elif queue.answered_at < began:
                    queue.error = queue.error or "the collector or other schedds left no time to ask it"
            retried = []
            profiles = {job.profile for queue in self.queues.values() for job in queue.waiting.values()}
            self._asked_by_jobs = {name for profile in profiles for name in profile.asks_of_slots}
            if self._asked_by_jobs <= asked:
                break
        self.homes.follow(self.queues.values(), interest.federation, token_file, once=once)
        self.members = {
            job.id: (job, q, ids) for q in self.queues.values() for job, ids in self.classes(q, slots.kinds)
        }
        self.drones = len(slots.drones)
        self.find_gangs()
        silent = {name: queue.error for name, queue in self.queues.items() if queue.error}
        stale = None
        if len(silent) == len(self.queues):
            stale = f"no schedd answers: {next(iter(silent.values()))}" if silent else "the collector lists no schedd"
        used, used_on = self._used(slots, interest.instance)
        return PoolView(
            jobs=tuple(job for job, _, _ in self.members.values()),
            submissions={key: queue.waiting[ids[0]].submission for key, (_, queue, ids) in self.members.items()},
            members={key: Members(queue.name, _stretches(ids)) for key, (_, queue, ids) in self.members.items()},
            running=tuple(job.run for queue in self.queues.values() for job in queue.running.values()),
            cut_short=tuple(run for queue in self.queues.values() for run in queue.take_cut_short()),
            slots=slots.drones,
            used=used,
            used_on=used_on,
            dead_nodes=tuple(slots.dead_nodes),
            foreign=tuple(slots.foreign),
            workflows=self._workflows(),
            silent_schedds=silent,
            silent_redirectors=self.homes.troubles(),
            unreadable=tuple(self._unreadable()),
            stale=stale,
            gangs=tuple(seen.gang for seen in self.gangs.values()),
            schedds=tuple(name for name in self.queues if name not in silent),
        )

    def find_gangs(self) -> None:
        found = ((queue.name, seen) for queue in self.queues.values() for seen in gangs_in(queue, self.matcher))
        self.gangs = {(schedd, min(seen.members)[0]): seen for schedd, seen in found}

    def leeway(self, queue: Queue, job: Waiting | Running, group: str) -> Leeway | None:
        lineage = queue.dagmen.lineage(job.link)
        given = lineage.leeway_for(job.leeway, job.queued_at) if lineage else job.leeway
        return given or leeway.by_default(self.matcher.interest.max_delays_s, group)

    def reducible(self, queue: Queue, job: Waiting) -> Reducible | None:
        if not isinstance(job.mode, Mode) or job.keeps_its_mode:
            return None
        its = self.leeway(queue, job, job.submission.group)
        return reducible_by(job.mode, its.deadline if its else None)

    def _find_schedds(self) -> None:
        listed = {ads.text(ad, "Name"): ad for ad in self.collector.locateAll(htcondor2.DaemonType.Schedd)}
        for name, location in listed.items():
            self.queues.setdefault(name, Queue(name, location)).location = location
        for name, queue in list(self.queues.items()):
            if name not in listed and time.monotonic() - queue.answered_at > FORGET_SCHEDD_S:
                del self.queues[name]

    def classes(self, queue: Queue, slots: dict[str, ClassAd]) -> Iterator[tuple[JobClass, list[JobId]]]:
        now = time.time()
        alike: dict[tuple[object, ...], list[JobId]] = {}
        limits: dict[JobId, tuple[float | None, float | None]] = {}
        reducible: dict[JobId, Reducible] = {}
        has_defaults, inputs = bool(self.matcher.interest.max_delays_s), self.homes.of(queue)
        # The first of the jobs that share a record stands for them all.
        stands_for = {ids[0]: ids for _, ids in queue.alike(queue.waiting)}
        for job_id in stands_for:
            job = queue.waiting[job_id]
            timing: tuple[object, ...] = ()
            if job.link and (lineage := queue.dagmen.lineage(job.link)):
                timing = (lineage.workflow,)  # the daemon, which has the graph, tells its nodes apart
            elif (has_defaults or job.leeway) and (its := self.leeway(queue, job, job.submission.group)) and its.allows:
                limits[job_id] = its.max_delay_s and job.queued_at + its.max_delay_s, its.deadline
                timing = tuple(band(limit, job.queued_at) for limit in limits[job_id])
            if job.mode and (terms := self.reducible(queue, job)):
                reducible[job_id] = terms
                timing = (*timing, terms.runtime, band(terms.first_deadline, job.queued_at))
            if inputs and job_id in inputs:
                timing = (*timing, inputs[job_id].sort)
            alike.setdefault((timing, job.profile, *job[5:]), []).append(job_id)
        classes: dict[tuple[object, ...], list[JobId]] = {}
        for (apart, *_), ids in alike.items():
            job = queue.waiting[ids[0]]
            runtime = self.matcher.runtime(job, self.matcher.fit(job.profile), now)
            key = job.profile.digest, *runtime, job.submission, job.may_guess, job.least_s, self._is_ours(job, now)
            classes.setdefault((*key, apart) if apart else key, []).extend(ids)
        kinds: dict[str, tuple[str, ...]] = {}
        for alike_in, ids in classes.items():
            job = queue.waiting[ids[0]]
            profile, fit = job.profile, self.matcher.fit(job.profile)
            runtime_s, basis = self.matcher.runtime(job, fit, now)
            if profile.digest not in kinds:
                kinds[profile.digest] = self.matcher.kinds(profile, slots)
            lineage = queue.dagmen.lineage(job.link)
            start_by = deadline = None
            if ids[0] in limits:
                start_by, deadline = (min(filter(None, (limits[i][n] for i in ids)), default=None) for n in (0, 1))
            job_class = JobClass(
                id=ads.digest(queue.name, alike_in),
                count=sum(len(stands_for[job_id]) for job_id in ids),
                need=fit.need or Resources(1),
                runtime_s=runtime_s,
                basis=basis,
                waiting_since=min(queue.waiting[job_id].since for job_id in ids),
                owner=profile.owner,
                shapes=fit.shapes,
                kinds=kinds[profile.digest],
                stale=queue.error is not None,
                routable=self._is_ours(job, now) and queue.refused_at is None,
                own_route=not self._is_ours(job, now),
                may_guess=job.may_guess,
                least_s=job.least_s,
                start_by=start_by,
                deadline=deadline,
                workflow=lineage.workflow if lineage else "",
                inputs=mean_of([inputs[job_id] for job_id in ids]) if ids[0] in inputs else None,
                reducible=together([reducible[job_id] for job_id in ids]) if ids[0] in reducible else None,
            )
            yield job_class, list(chain.from_iterable(map(stands_for.__getitem__, ids)))

    def _workflows(self) -> dict[str, WorkflowView]:
        views: dict[str, WorkflowView] = {}
        nodes: dict[tuple[str, int, str], NodeJobs] = {}

        def add(queue: Queue, cluster: int, job: Waiting | Running, submission: Submission, job_class: str) -> None:
            if not (job.link and (lineage := queue.dagmen.lineage(job.link))):
                return
            since, shape = (job.since, "") if isinstance(job, Waiting) else (job.run.started_at, job.run.shape)
            allowed = self.leeway(queue, job, submission.group)
            if (node := nodes.get(key := (lineage.workflow, cluster, job_class))) is None:
                node = nodes[key] = NodeJobs(
                    cluster=cluster,
                    within=lineage.within,
                    name=job.link.name,
                    parents=tuple(filter(None, job.link.parents.split(","))),
                    leeway=allowed,
                    submission=submission,
                    since=since,
                    job_class=job_class,
                    shape=shape,
                )
                views[lineage.workflow].nodes.append(node)
            node.count += 1
            node.leeway = leeway.tighter(node.leeway, allowed)
            if since < node.since if job_class else since > node.since:
                node.since, node.shape = since, shape

        for queue in (queue for queue in self.queues.values() if queue.dagmen):
            views |= queue.dagmen.workflows(self.matcher.interest.max_delays_s)
            for (cluster, _), running in queue.running.items():
                add(queue, cluster, running, running.run.submission, "")
        for job_class, queue, ids in self.members.values():
            for job_id in ids if job_class.workflow else ():
                add(queue, job_id[0], waiting := queue.waiting[job_id], waiting.submission, job_class.id)
        return views

    def _is_ours(self, job: Waiting, now: float) -> bool:
        """To route: neither its owner nor another instance has done so."""
        route = job.marks.route
        taken = route is not None and route.by != self.instance and job.marks.holds(now)
        return not (taken or job.marks.is_owners)

    def _unreadable(self) -> Iterator[str]:
        found = [(queue, list(queue.unreadable)) for queue in self.queues.values()]
        found += [
            (q, ids) for _, q, ids in self.members.values() if self.matcher.fit(q.waiting[ids[0]].profile).unreadable
        ]
        return (f"{queue.name}#{cluster}.{proc}" for queue, ids in found for cluster, proc in ids)

    def _used(self, slots: Slots, instance: str) -> tuple[dict[str, Resources], dict[str, Resources]]:
        """By drone and by node. A slot that is claimed but runs nothing is free: its job still counts as waiting."""
        running = {job.slot: job.need for queue in self.queues.values() for job in queue.running.values()}
        used: dict[str, Resources] = {}
        used_on = {node: NOTHING for drone in slots.drones.values() for node in drone.nodes}
        for slot, need in (running | slots.busy).items():
            if drone := ads.drone_in(slot, instance):
                used[drone] = used.get(drone, NOTHING).plus(need)
                if (node := ads.startd_in(slot)) in used_on:
                    used_on[node] = used_on[node].plus(need)
        return used, used_on


def _stretches(ids: list[JobId]) -> tuple[int, ...]:
    flat: list[int] = []
    for cluster, proc in ids:
        if flat and flat[-3] == cluster and flat[-1] == proc - 1:
            flat[-1] = proc
        else:
            flat += cluster, proc, proc
    return tuple(flat)
