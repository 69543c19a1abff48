"""The twin: the daemon's own policy code, driven by a simulated pool and sites."""

import math
import time
from collections.abc import Callable

from overlay.model.drone import Outcome, drone_name
from overlay.model.plan import Plan
from overlay.model.site import shape_key
from overlay.model.snapshot import PolicySettings, Snapshot
from overlay.model.wording import span
from overlay.policy.allowance import is_proven
from overlay.policy.decide import decide
from overlay.predict.health import Health
from overlay.twin.cluster import Cluster
from overlay.twin.negotiator import negotiate, reuse_claims
from overlay.twin.pilot import Claim
from overlay.twin.queue import Queue
from overlay.twin.records import Run
from overlay.twin.resume import Start
from overlay.twin.sites import SiteBooks
from overlay.twin.traces.trace import Trace
from overlay.twin.world import World

# While there is neither a job nor a drone, only one cycle in so many is planned.
QUIET_CYCLES = 20
# Longer than a month, for a budget to renew.
GIVE_UP_AFTER_S = 35 * 86400

Watch = Callable[[Snapshot, Plan, int], object]  # also gets the number of jobs that are settled


def simulate(
    world: World,
    trace: Trace,
    policy: PolicySettings,
    *,
    seed: int = 0,
    start: Start | None = None,
    closed_loop_slo_s: float | None = None,
    watch: Watch | None = None,
) -> Run:
    """Run until every job is done or known never to be. The same arguments give the same run.

    In a closed loop, an owner's submissions pause while one of their jobs has waited longer than the SLO.
    """
    start = start or Start()
    queue = Queue(world, trace, start, closed_loop_slo_s)
    cluster = Cluster(world, trace, queue, seed)
    driver = _Driver(world, trace.epoch, policy, seed, start, queue, cluster)
    pilots = {drone.name: cluster.adopt(drone) for drone in start.drones}
    queue.skip(len(start.running))
    for index, drone in start.running.items():
        cluster.start_job(Claim(pilots[drone.name], "", drone.used, 0.0, 0), index, 0.0, speed=1.0)

    cycle_s = world.setup.config.cycle_s
    # A log may begin long before its first job, and no policy should be billed for that time.
    cycle = math.floor(trace.jobs[0].submit_s / cycle_s) if trace.jobs and not start.drones else 0
    planned_in, settled, progress_s = -QUIET_CYCLES, 0, cycle * cycle_s
    while True:
        now = float(cycle * cycle_s)
        changed = cluster.run_until(now) | queue.admit(now)
        if changed and queue.lines:
            _match(queue, cluster, now)
        if queue.settled > settled or not (queue.lines or queue.all_submitted) or cluster.in_first_run():
            settled, progress_s = queue.settled, cycle * cycle_s
        elif now - progress_s > GIVE_UP_AFTER_S:
            queue.give_up_all(f"no job finished for {span(GIVE_UP_AFTER_S)}: is a budget spent, or a site broken?")
        if queue.settled == len(trace.jobs):
            break
        if changed or queue.lines or cluster.pilots or cycle - planned_in >= QUIET_CYCLES:
            planned_in = cycle
            snapshot, plan = driver.plan(now)
            if watch:
                watch(snapshot, plan, queue.settled)
        cycle += 1
    cluster.wind_down(now)
    return Run(
        world=world,
        trace=trace,
        policy=policy,
        drones=sorted(cluster.drones, key=lambda drone: (drone.requested, drone.drone)),
        attempts=cluster.attempts,
        ready_s=queue.ready_s,
        unfinished=dict(queue.unfinished),
        decision_s=driver.decision_s,
    )


def _match(queue: Queue, cluster: Cluster, now: float) -> None:
    for line, claim in reuse_claims(queue.lines.values(), cluster.freed, now):
        cluster.start_job(claim, queue.take(line), now)
    for line, pilot in negotiate(queue.lines.values(), cluster.pilots.values(), cluster.running_cores, now):
        cluster.start_job(Claim(pilot, line.view.owner, line.view.need, now, len(pilot.jobs)), queue.take(line), now)


class _Driver:
    """Stands where the daemon stands: it knows only what the pool and the sites would show."""

    def __init__(
        self,
        world: World,
        epoch: float,
        policy: PolicySettings,
        seed: int,
        start: Start,
        queue: Queue,
        cluster: Cluster,
    ) -> None:
        self.decision_s: list[float] = []
        self._setup, self._epoch, self._policy, self._seed = world.setup, epoch, policy, seed
        self._queue, self._cluster = queue, cluster
        self._books = {name: SiteBooks(world, name, epoch, seed, start.budgets.get(name)) for name in world.sites}
        self._digests = {key: design.digest for key, design in world.setup.designs.items()}
        self._health = Health()
        self._memory = start.memory
        self._launched = 0

    def plan(self, now_s: float) -> tuple[Snapshot, Plan]:
        now, health = self._epoch + now_s, self._health
        drones, jobs = self._cluster.records(), self._queue.classes()
        self._learn(now, {job.id: job.waiting_since for job in jobs} if self._cluster.just_ended else {})
        if health.failing or health.shunned:
            for drone in (drone for drone in drones if is_proven(drone, now)):
                health.proved(drone)
            health.forget_old(now)
            jobs = [health.without_shunned(job, self._digests, now) for job in jobs]
        snapshot = Snapshot(
            now=now,
            seed=self._seed,
            policy=self._policy,
            sites=tuple([books.view(drones, health, now) for books in self._books.values()]),
            drones=drones,
            jobs=tuple(jobs),
            memory=self._memory,
        )
        began = time.perf_counter()
        plan = decide(snapshot)
        self.decision_s.append(time.perf_counter() - began)
        self._apply(plan, now_s)
        return snapshot, plan

    def _learn(self, now: float, waiting_since: dict[str, float]) -> None:
        for drone in self._cluster.just_ended:
            self._books[drone.site].close(drone)
            if drone.died_young:
                self._health.died_young(drone, "a drone died while booting", now)
            elif drone.outcome is Outcome.DONE:
                self._health.proved(drone)
                if drone.was_passed_over(waiting_since.get(drone.job_class)):
                    self._health.shun(drone, drone.job_class, "its drone got none of these jobs", now)
        self._cluster.just_ended.clear()

    def _apply(self, plan: Plan, now_s: float) -> None:
        now = self._epoch + now_s
        self._memory = plan.memory
        for step in (*plan.cancels, *plan.drains):
            site = self._cluster.pilots[step.drone].record.site
            self._cluster.retire(step.drone, step.reason, now_s, reachable=not self._books[site].is_down(now))
        for launch in plan.launches:
            key, self._launched = shape_key(launch.site, launch.shape), self._launched + 1
            name = drone_name(self._setup.config.name, launch.site, launch.shape, f"{self._launched:010x}")
            self._cluster.launch(launch.drone(name, self._setup.designs[key].shape, self._digests[key], now), now_s)
        if plan.routes:
            self._queue.route(plan.routes)
