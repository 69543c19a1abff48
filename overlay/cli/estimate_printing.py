"""An estimate as people read it."""

import click

from overlay.cli.tables import print_table
from overlay.client.estimate import Delay, Kind, Outlook
from overlay.client.projection import Share
from overlay.model.wording import counted, span

MOST_LISTED = 5
BASES = {
    "given": "as given",
    "predicted": "going by earlier runs",
    "declared": "at most, as declared",
    "assumed": "by the pool's default",
}


def print_outlook(outlook: Outlook) -> None:
    now, total = outlook.now, outlook.total
    for kind in outlook.kinds[:MOST_LISTED]:
        click.echo(_kind(kind))
    if rest := outlook.kinds[MOST_LISTED:]:
        click.echo(f"{counted(sum(kind.jobs for kind in rest), 'job')} of {counted(len(rest), 'other kind')}.")
    if total:
        metered = any(share.electricity for share in (total, *(delay.total for delay in outlook.delays)))
        headings = ("STARTS IN", "DONE IN", "MONEY", *["ELECTRICITY"] * metered, "KWH", "KG CO2E")
        rows = {**outlook.shapes, "in all": total} if len(outlook.shapes) > 1 else outlook.shapes
        click.echo()
        print_table(
            ("WHERE", "JOBS", *headings), ((key, its.jobs, *_cells(its, now, metered)) for key, its in rows.items())
        )
        if any(_saving(delay, outlook.delays[0].total) for delay in outlook.delays):
            click.echo("\nIf the jobs allowed a delay, with +OverlayMaxDelay:")
            print_table(
                ("DELAY", "WHERE", *headings, "SAVES"),
                (
                    (
                        span(delay.max_delay_s) if delay.max_delay_s else "none",
                        ", ".join(delay.sites),
                        *_cells(delay.total, now, metered),
                        _saving(delay, outlook.delays[0].total),
                    )
                    for delay in outlook.delays
                ),
            )
        elif outlook.delays:
            click.echo(f"\nAllowing a delay of up to {span(outlook.delays[-1].max_delay_s)} would save nothing.")
    for stranded in outlook.stranded[:MOST_LISTED]:
        click.echo(
            f"\n{counted(stranded.jobs, 'job')}, from {stranded.first} on, would start no drone: {stranded.reason}."
        )
        for key, obstacles in stranded.shapes.items():
            for obstacle in obstacles:
                click.echo(f"  {key}: {obstacle}")
    if more := sum(stranded.jobs for stranded in outlook.stranded[MOST_LISTED:]):
        click.echo(f"\nNor would {counted(more, 'other job')}: see --json.")
    if outlook.notes:
        click.echo("\n" + "\n".join(outlook.notes))


def _kind(kind: Kind) -> str:
    need = kind.need
    size = f"{counted(need.cores, 'core')}, {need.memory_mb} MiB" + (f", {counted(need.gpus, 'GPU')}" * bool(need.gpus))
    return f"{counted(kind.jobs, 'job')} of {size}: {span(kind.time_s)} each, {BASES[kind.basis]}."


def _cells(share: Share, now: float, metered: bool) -> list[str]:
    amounts = share.money, *[share.electricity] * metered, share.kwh, share.co2e_kg
    return [span(share.starts_at - now), span(share.ends_at - now), *map(_amount, amounts)]


def _amount(amount: float | None) -> str:
    return "unknown" if amount is None else f"{amount:,.0f}" if abs(amount) >= 100 else f"{amount:.3g}"


def _saving(delay: Delay, base: Share) -> str:
    parts = (
        (delay.saves_money, abs(base.money + base.electricity), "money"),
        (delay.saves_co2e_kg, base.co2e_kg, "CO2e"),
    )
    return ", ".join(
        f"{saved / whole:.0%} of {what}"
        for saved, whole, what in parts
        if saved and whole and abs(saved) >= whole / 200
    )
