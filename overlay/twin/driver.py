"""The twin's stand-in for the daemon."""

import time
from collections import Counter

from overlay.model.drone import Outcome, drone_name
from overlay.model.plan import Plan
from overlay.model.site import shape_key
from overlay.model.snapshot import PolicySettings, Snapshot
from overlay.model.timetable import Timetable
from overlay.policy.allowance import is_proven
from overlay.policy.decide import decide
from overlay.predict.health import Health
from overlay.twin.cluster import Cluster
from overlay.twin.learner import Learner
from overlay.twin.queue import Queue
from overlay.twin.resume import Start
from overlay.twin.sites import SiteBooks
from overlay.twin.world import World


class Driver:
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
        learner: Learner,
    ) -> None:
        self.decision_s: list[float] = []
        self.failures: Counter[str] = Counter()
        self.steered = False  # the last plan has changed what drones take
        self.acted = False  # it has launched or retired a drone
        self._steps: tuple[object, ...] = ((), ())
        self._setup, self._epoch, self._policy, self._seed = world.setup, epoch, policy, seed
        self._queue, self._cluster, self._learner = queue, cluster, learner
        self._books = {
            name: SiteBooks(world, name, epoch, seed, start.budgets.get(name), forecasts=queue.allows_delays)
            for name in world.sites
        }
        self._digests = {key: design.digest for key, design in world.setup.designs.items()}
        self._health = Health()
        self._memory = start.memory
        self._timetable: Timetable | None = None
        self._launched = 0

    def plan(self, now_s: float) -> tuple[Snapshot, Plan]:
        now, health = self._epoch + now_s, self._health
        drones, lines = self._cluster.records(now_s), self._queue.classes()
        self._learner.observe((*drones, *self._cluster.just_ended), now)
        began = time.perf_counter()
        jobs = self._learner.estimated(lines, now)
        predicting_s = time.perf_counter() - began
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
            sites=tuple(
                [b.timed(self._learner.marked(b.view(drones, health, now), now), now) for b in self._books.values()]
            ),
            drones=drones,
            jobs=tuple(jobs),
            memory=self._memory,
            timetable=self._timetable,
            stages=self._queue.stages(now, self._learner.ends_at),
            gangs=self._queue.gangs(),
        )
        began = time.perf_counter()
        plan = decide(snapshot)
        self.decision_s.append(time.perf_counter() - began + predicting_s)
        if plan.failure:
            self.failures[plan.failure] += 1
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
        self._memory, self._timetable = plan.memory, plan.timetable
        for step in (*plan.cancels, *plan.drains):
            site = self._cluster.pilots[step.drone].record.site
            self._cluster.retire(step.drone, step.reason, now_s, reachable=not self._books[site].is_down(now))
        for launch in plan.launches:
            key, self._launched = shape_key(launch.site, launch.shape), self._launched + 1
            name = drone_name(self._setup.config.name, launch.site, launch.shape, f"{self._launched:010x}")
            self._cluster.launch(launch.drone(name, self._setup.designs[key].shape, self._digests[key], now), now_s)
        self.steered, self._steps = (plan.routes, plan.orders) != self._steps, (plan.routes, plan.orders)
        self.acted = bool(plan.launches or plan.cancels or plan.drains)
        self._queue.route(plan.routes)
        self._queue.reduce(plan.reductions)
        self._cluster.order(plan.orders)
