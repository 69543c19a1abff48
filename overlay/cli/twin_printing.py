"""A simulation's results as people read them."""

from collections import Counter
from collections.abc import Sequence

import click
import msgspec

from overlay.cli.tables import print_json, print_table
from overlay.model.wording import counted, moment, one_line, span
from overlay.twin.figures import Figures
from overlay.twin.records import Run
from overlay.twin.replay import Comparison, Decision

MOST_ROWS = 30


def print_run(title: str, run: Run, figures: Figures, as_json: bool) -> None:
    trace = run.trace
    last_s = max((drone.ended for drone in run.drones), default=0)
    first_s = min((drone.requested for drone in run.drones), default=0)
    notes = [*trace.notes, *run.world.notes(trace.epoch + first_s, trace.epoch + last_s), *run.failure_notes]
    for note in (
        *(f"Left out {counted(count, 'row')}: {reason}." for reason, count in trace.left_out.items()),
        *(f"{counted(count, 'job')} never finished: {reason}." for reason, count in run.unfinished.items()),
        *notes,
    ):
        click.echo(one_line(note, 1000), err=True)
    if as_json:
        more = {"policy": run.policy, "left_out": trace.left_out, "unfinished": run.unfinished, "notes": notes}
        print_json(msgspec.to_builtins(figures) | more)
        return
    f = figures
    click.echo(f"\n{one_line(title)}, under policy {run.policy.name}\n")
    rows = [
        ("Jobs", f"{f.jobs_done} of {len(trace.jobs)} done in {span(f.makespan_s)}"),
        ("Bill", f"{f.bill:,.2f} = {f.money:,.2f} money + {f.carbon_cost:,.2f} carbon + {f.wait_cost:,.2f} waiting"),
        ("Waits", f"mean {span(f.wait_mean_s)}, 95% within {span(f.wait_p95_s)}, longest {span(f.wait_max_s)}"),
        ("Efficiency", f"{f.efficiency:.1%} of the allocated core-hours ran jobs to their end"),
        ("Killed", f"{f.killed_jobs_share:.2%} of the jobs had to start again"),
        ("Drones", f"{f.drones}, of which {f.futile_share:.0%} were cancelled or ran no job"),
        ("Footprint", f"{f.energy_kwh:,.1f} kWh, {f.carbon_kg:,.1f} kg CO2e"),
    ]
    if f.local_share is not None:
        paid = sum(site.data.money for site in f.sites.values() if site.data)
        rows.append(("Inputs", f"{f.local_share:.1%} of the bytes were read where they lie; the rest cost {paid:,.2f}"))
    if f.late_share:
        rows.append(("Late", f"{f.late_share:.2%} passed the delay that they allow"))
    if f.delay_fairness < 1:
        rows.append(("Fairness", f"Jain's index of the owners' mean delays is {f.delay_fairness:.2f}"))
    if f.workflow_median_s is not None and f.workflow_p95_s is not None:
        rows.append(("Workflows", f"median {span(f.workflow_median_s)}, 95% within {span(f.workflow_p95_s)}"))
    for name, text in rows:
        click.echo(f"{name:<12}{text}")
    click.echo()
    print_table(
        ("SITE", "DRONES", "CORE-HOURS", "USEFUL", "MONEY", "KWH", "KG CO2E"),
        (
            (
                name,
                s.drones,
                f"{s.core_hours:,.1f}",
                f"{s.useful_core_hours:,.1f}",
                f"{s.money:,.2f}",
                f"{s.energy_kwh:,.1f}",
                f"{s.carbon_kg:,.1f}",
            )
            for name, s in f.sites.items()
        ),
    )


def print_replay(comparisons: Sequence[Comparison], as_json: bool) -> None:
    failures = Counter(made.failure for c in comparisons for made in (c.recorded, c.other) if made.failure)
    for cause, count in failures.most_common(3):
        click.echo(one_line(f"In {counted(count, 'plan')}, {cause}.", 1000), err=True)
    if as_json:
        print_json(comparisons)
        return
    differing = [comparison for comparison in comparisons if comparison.differs]
    recorded, other = comparisons[0].recorded.policy, comparisons[0].other.policy
    share = f"{len(differing)} of {counted(len(comparisons), 'snapshot')}"
    click.echo(f"Policy {other} differs from the recorded {recorded} in {share}.")
    if differing:
        click.echo("Its plans change nothing, so a launch that it keeps wanting appears again and again.\n")
        print_table(
            ("TIME", "WAITING", f"RECORDED: {recorded}", f"REPLAYED: {other}"),
            ((moment(c.now), c.waiting_jobs, _steps(c.recorded), _steps(c.other)) for c in differing[:MOST_ROWS]),
        )
    if len(differing) > MOST_ROWS:
        click.echo(f"...and {len(differing) - MOST_ROWS} more, which --json lists.")


def _steps(decision: Decision) -> str:
    steps = []
    if decision.launches:
        shapes = ", ".join(f"{count} x {key}" for key, count in decision.launches.items())
        steps.append(f"launch {shapes} ({decision.money_per_hour:.3g} an hour)")
    if decision.retired:
        steps.append(f"retire {len(decision.retired)}")
    return one_line("; ".join(steps)) or "nothing"
