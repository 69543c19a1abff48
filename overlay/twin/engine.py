"""The twin: the daemon's own policy code, driven by a simulated pool and sites."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from overlay.model.plan import Plan
from overlay.model.snapshot import PolicySettings, Snapshot
from overlay.model.wording import span
from overlay.policy.decide import defers, plans_by_ends, plans_by_graphs, predicts
from overlay.twin.allowances import Allowances
from overlay.twin.cluster import Cluster
from overlay.twin.driver import Driver
from overlay.twin.gangs import GangCluster, GangQueue
from overlay.twin.learner import Learner
from overlay.twin.negotiator import filled_gap, negotiate, reuse_claims
from overlay.twin.pilot import Claim, Tenant
from overlay.twin.queue import Line, Queue
from overlay.twin.records import Run
from overlay.twin.resume import Start
from overlay.twin.traces.trace import Trace
from overlay.twin.transfers import at_sites
from overlay.twin.world import World

# While there is neither a job nor a drone, only one cycle in so many is planned.
QUIET_CYCLES = 20
# A policy that prices every job is dear to run. While nothing happens and it has taken no step, it rests this long.
REST_S = 120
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
    max_delay_s: float = 0.0,
    watch: Watch | None = None,
) -> Run:
    """Run until every job is done or known never to be. The same arguments give the same run.

    In a closed loop, an owner's submissions pause while one of their jobs has waited longer than the SLO.
    `max_delay_s` is allowed by every job, instead of its group's default.
    """
    start, trace = start or Start(), at_sites(trace, world)
    learner = Learner(world.setup, trace, policy)
    policy, allowances = replace(policy, time_limit_s=None), None
    if defers(policy) or plans_by_graphs(policy):
        allowances = Allowances(world.setup, trace, learner.estimates, max_delay_s, defers=defers(policy))
    has_gangs = any(job.machines for job in trace.jobs)
    queue = (GangQueue if has_gangs else Queue)(
        world, trace, start, closed_loop_slo_s, allowances, predicted=predicts(policy), located=policy.locality
    )
    cluster = (GangCluster if has_gangs else Cluster)(world, trace, queue, learner, seed)
    driver = Driver(world, trace.epoch, policy, seed, start, queue, cluster, learner)
    pilots = {drone.name: cluster.adopt(drone) for drone in start.drones}
    queue.skip(len(start.running))
    for index, drone in start.running.items():
        cluster.start_job(index, Tenant(0.0, pilots[drone.name].claim("", drone.used, 0.0), 0, None), speed=1.0)

    cycle_s = world.setup.config.cycle_s
    rest_s = REST_S if plans_by_ends(policy) else 0
    # A log may begin long before its first job, and no policy should be billed for that time.
    cycle = math.floor(trace.jobs[0].submit_s / cycle_s) if trace.jobs and not start.drones else 0
    planned_in, settled, progress_s = -QUIET_CYCLES, 0, cycle * cycle_s
    while True:
        now = float(cycle * cycle_s)
        changed = cluster.run_until(now) | queue.admit(now)
        if (changed or driver.steered) and queue.lines:
            changed |= _match(queue, cluster, now, trace.epoch)
        driver.steered = False
        if queue.settled > settled or not (queue.lines or queue.all_submitted) or cluster.in_first_run():
            settled, progress_s = queue.settled, cycle * cycle_s
        elif now - progress_s > GIVE_UP_AFTER_S:
            queue.give_up_all(f"no job finished for {span(GIVE_UP_AFTER_S)}: is a budget spent, or a site broken?")
        if queue.settled == len(trace.jobs):
            break
        resting = not driver.acted and (cycle - planned_in) * cycle_s < rest_s
        if changed or ((queue.lines or cluster.pilots) and not resting) or cycle - planned_in >= QUIET_CYCLES:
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
        reduced=frozenset(queue.reduced),
        failures=dict(driver.failures),
    )


def _match(queue: Queue, cluster: Cluster, now: float, epoch: float) -> bool:
    """Returns whether a job has started."""
    starts = cluster.starts

    def start(line: Line, claim: Claim) -> None:
        routed_s = line.route.runtime_on(claim.pilot.key) if line.route else 0
        cluster.start_job(queue.take(line), Tenant(now, claim, routed_s, filled_gap(claim.pilot, line)))

    for line, claim in reuse_claims(queue.lines.values(), cluster.freed, now, epoch):
        start(line, claim)
    for line, pilot in negotiate(queue.lines.values(), cluster.pilots.values(), cluster.running_cores, now, epoch):
        start(line, pilot.claim(line.view.owner, line.view.need, now))
    return cluster.starts > starts
