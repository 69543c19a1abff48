"""The daemon's state and decisions as people read them."""

import time
from collections import Counter
from collections.abc import Sequence

import click

from overlay.cli.model_printing import print_runs
from overlay.cli.nodes import print_sick_nodes
from overlay.cli.signal_printing import print_signals
from overlay.cli.tables import print_json, print_table
from overlay.daemon.expiry import expiry_warning
from overlay.daemon.queries import JobExplanation, SiteStatus, Status
from overlay.daemon.rehearsal import signal_remarks, tokenless_shapes
from overlay.model.data import Inputs
from overlay.model.drone import Drone
from overlay.model.gang import Gang
from overlay.model.job import JobClass
from overlay.model.plan import Plan, Route
from overlay.model.snapshot import Snapshot
from overlay.model.wording import counted, moment, one_line, span
from overlay.policy.bill import Bill
from overlay.pool.messages import Right
from overlay.setup import Setup
from overlay.store.store import Story


def print_check(setup: Setup, rights: Sequence[Right], as_json: bool) -> None:
    if shapes := tokenless_shapes(setup):
        click.echo(
            f"Without drone.token_file, drones of {', '.join(shapes)} cannot prove themselves to the pool.", err=True
        )
    for remark in filter(None, [*signal_remarks(setup), expiry_warning(setup, time.time())]):
        click.echo(remark, err=True)
    if as_json:
        print_json({"sites": list(setup.config.sites), "shapes": list(setup.designs), "checks": rights})
        return
    sizes = f"{counted(len(setup.config.sites), 'site')}, {counted(len(setup.designs), 'shape')}"
    click.echo(f"{setup.source.path} is valid: {sizes}.")
    for right in rights:
        click.echo(f"MISSING  {right.what}: {right.problem}" if right.problem else f"ok       {right.what}")


def print_status(status: Status) -> None:
    running = "running" if status.daemon_running else "not running; this is what it last knew"
    click.echo(f"{status.name}: the daemon is {running}\n")
    print_table(
        ("SITE", "STATE", "DRONES", "PENDING", "CORES", "BUDGET"),
        (
            (
                name,
                site.state,
                _of(site.drones, site.limits.drones),
                site.pending,
                _of(site.cores, site.limits.cores),
                _budget(site),
            )
            for name, site in status.sites.items()
        ),
    )
    click.echo()
    _print_holds(status)
    print_sick_nodes(status.sick_nodes)
    _print_downtimes(status)
    print_signals(status)
    if status.drones:
        print_table(("DRONE", "STATE", "AGE", "ID AT SITE", "NOTE"), map(_drone_row, status.drones))
    else:
        click.echo("No drones.")
    if (deferred := status.deferred).next_at:
        click.echo(f"\nPut off: {counted(deferred.jobs, 'job')}. The next release is at {moment(deferred.next_at)}.")
    warnings = [*status.warnings, *(f"{name}: {text}" for name, site in status.sites.items() for text in site.warnings)]
    for warning in warnings:
        click.echo(f"\nwarning: {warning}")


def _print_holds(status: Status) -> None:
    # Drones that are drained say so in their own rows, and there may be thousands.
    held = status.holds.sites | {name: hold for name, hold in status.holds.drones.items() if not hold.drain}
    rows = [(name, "drained" if h.drain else "paused", moment(h.at), h.by, h.reason) for name, h in held.items()]
    if rows:
        print_table(("HELD", "HOW", "SINCE", "BY", "REASON"), rows)
        click.echo()


def _print_downtimes(status: Status) -> None:
    rows = [
        (name, moment(each.starts_at), moment(each.ends_at), ", ".join(shapes), each.reason)
        for name, site in status.sites.items()
        for each in sorted({each for its in site.downtimes.values() for each in its})
        if (shapes := [shape for shape, its in site.downtimes.items() if each in its])
    ]
    if rows:
        print_table(("SITE", "DOWN FROM", "UNTIL", "SHAPES", "REASON"), rows)
        click.echo()


def _of(amount: int, most: int | None) -> str:
    return str(amount) if most is None else f"{amount} of {most}"


def _budget(site: SiteStatus) -> str:
    if (budget := site.budget) is None:
        return "none"
    unit = " core-hours" if budget.unit == "core_hours" else ""
    return f"{budget.spent:.2f} spent + {site.committed:.2f} committed of {budget.amount:.10g}{unit}"


def _drone_row(drone: Drone) -> tuple[str, ...]:
    note = drone.retiring or (f"ends in {span(drone.ends_at - time.time())}" if drone.ends_at else drone.detail)
    note = f"paused; {note}".rstrip("; ") if drone.paused and not drone.retiring else note
    return drone.name, drone.state, span(time.time() - drone.requested_at), drone.remote_id or "", one_line(note)


def print_plan(plan: Plan, snapshot: Snapshot) -> None:
    waiting = counted(
        sum(job.count for job in snapshot.jobs) + sum(g.runs_on is None for g in snapshot.gangs), "waiting job"
    )
    click.echo(
        f"Policy {snapshot.policy.name} at {moment(snapshot.now)}: {waiting}, {counted(len(snapshot.drones), 'drone')}."
    )
    if plan.failure:
        click.echo(f"warning: {plan.failure}", err=True)
    jobs = {job.id: _jobs(job) for job in snapshot.jobs}
    jobs |= {gang.id: f"{gang.id} ({_machines(gang)})" for gang in snapshot.gangs}
    launches = Counter((f"{launch.site}/{launch.shape}", launch.reason) for launch in plan.launches)
    rows = [
        *(("launch", f"{count} x {shape}", reason) for (shape, reason), count in launches.items()),
        *(("cancel", step.drone, step.reason) for step in plan.cancels),
        *(("drain", step.drone, step.reason) for step in plan.drains),
        *(("route", jobs[route.job_class], _route(route)) for route in plan.routes),
        *(("reduce", jobs[step.job_class], step.reason) for step in plan.reductions),
        *(("gap", o.drone, f"{o.reason}, until {moment(o.gap.ends_at)}") for o in plan.orders if o.gap),
        *(("wait", jobs[job_class], reason) for job_class, reason in plan.waits.items()),
    ]
    if rows:
        print_table(("STEP", "WHAT", "WHY"), ([one_line(cell, 2000) for cell in row] for row in rows))
    else:
        click.echo("Nothing to do.")


def _jobs(job: JobClass) -> str:
    return f"{counted(job.count, 'job')} of {job.owner or 'nobody'} ({_needs(job)})"


def _machines(gang: Gang) -> str:
    return f"{counted(gang.count, 'machine')}, each with {_needs(gang)}"


def _needs(job: JobClass | Gang) -> str:
    gpus = f", {counted(job.need.gpus, 'GPU')}" if job.need.gpus else ""
    return f"{counted(job.need.cores, 'core')}, {job.need.memory_mb} MiB{gpus}, {span(job.runtime_s)} {job.basis}"


def print_jobs(explanations: Sequence[JobExplanation]) -> None:
    for number, explained in enumerate(explanations):
        job = explained.job
        needs = f" ({_needs(job.job_class)})" if job.job_class else f" ({_machines(job.gang)})" if job.gang else ""
        click.echo(("\n" if number else "") + f"Job {job.id} at {job.schedd} is {job.status}{needs}.")
        if explained.summary:
            click.echo(f"{explained.summary[0].upper()}{explained.summary[1:].rstrip('.')}.")
        for sentence in job.ignored:
            click.echo(sentence)
        if explained.allowance:
            click.echo(explained.allowance)
        if explained.modes:
            click.echo(explained.modes)
        for key, obstacles in explained.shapes.items():
            for obstacle in obstacles or ["fits"]:
                click.echo(f"  {key}: {obstacle}")
        verb = "runs" if job.status == "running" else "last ran"
        if story := explained.drone:
            click.echo(
                f"It {verb} on drone {story.drone.name} at {story.drone.site}, launched because {story.drone.reason}."
            )
            if story.drone.retiring:
                click.echo(f"That drone was told to go: {story.drone.retiring}.")
        elif job.drone:
            click.echo(f"It {verb} on drone {job.drone} at {job.drone.split('.')[1]}.")
        elif job.host:
            click.echo(f"It {verb} on {job.host}, which is not a drone of this instance.")
        print_runs(explained.runs)
        if job.job_class and explained.bills:
            _print_bills(job.job_class, explained.bills, explained.route)


def _print_bills(job: JobClass, bills: Sequence[Bill], route: Route | None) -> None:
    if (estimate := job.estimate) and not job.least_s:
        by = "the model" if estimate.source == "model" else "simple rules"
        times = f"{span(estimate.expected_s)} at speed 1, and 19 in 20 within {span(estimate.bound_s)}"
        click.echo(f"By {by}, half of such jobs end within {times}.")
    if route:
        click.echo(f"Its route: {_route(route)}.")
    if job.inputs:
        click.echo(_inputs(job.inputs))
    click.echo("On a new drone, with its bill from MONEY on in the currency of `price`:")
    print_table(
        (
            *("SHAPE", "MEAN TIME", *(["FETCHING"] if job.inputs else []), "KWH", "STARTS IN", "MONEY"),
            *(["+DATA"] if job.inputs else []),
            *("+ENERGY", "+CARBON", "+RISK", "+WAIT", "=TOTAL", "NOTE"),
        ),
        (
            (
                bill.shape,
                span(bill.expected_s),
                *([span(bill.moving_s)] if job.inputs else []),
                "unknown" if bill.energy_source == "unknown" else f"{bill.kwh:.2g} {bill.energy_source}",
                span(bill.wait_s),
                *(f"{part:.3g}" for part in ((bill.money, bill.data) if job.inputs else (bill.money,))),
                *(f"{part:.3g}" for part in (bill.energy, bill.carbon, bill.risk, bill.waiting, bill.total)),
                one_line(bill.note),
            )
            for bill in bills
        ),
    )


def _inputs(inputs: Inputs) -> str:
    where = ", ".join(f"{share:.0%} at {site}" for site, share in inputs.held) or "none at a site of ours"
    doubt = "" if inputs.located else ", as far as is known: no configured redirector has told of all of them"
    return f"Such a job reads {inputs.size / 1e6:,.1f} MB in {counted(round(inputs.files), 'file')}, {where}{doubt}."


def _route(route: Route) -> str:
    times = ", ".join(f"{span(time_s)} on {key}" for key, time_s in route.runtimes_s.items()) or span(route.runtime_s)
    when = f", not before {moment(route.not_before)}" if route.not_before else ""
    return f"to {', '.join(route.sites) or 'any site'}{when}, allowing {times}; {route.reason}"


def print_story(story: Story) -> None:
    drone = story.drone
    size = f"{counted(drone.size.cores, 'core')}, {drone.size.memory_mb} MiB, {span(drone.walltime_s)}"
    click.echo(f"Drone {drone.name} ({drone.shape_key}: {size}) is {drone.state}.")
    for at, text in story.events:
        click.echo(f"  {moment(at)}  {text}")
    if story.log:
        click.echo("The end of its log:")
        for line in story.log.splitlines():
            click.echo(f"  {line}")
