"""The figures of a run as a reader meets them: a name, a unit and a sentence each."""

import math
from collections.abc import Callable
from typing import NamedTuple

from overlay.model.wording import span
from overlay.twin.figures import Figures


def amount(value: float) -> str:
    """At least three significant digits, down to a millionth: a short run costs a fraction of a cent."""
    if value < 5e-7:
        return "0"
    return f"{value:,.{min(max(2 - math.floor(math.log10(value)), 0), 6)}f}"


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def count(value: float) -> str:
    return f"{value:,.0f}"


class Measure(NamedTuple):
    name: str
    unit: str
    meaning: str
    value: Callable[[Figures], float | None]  # None where it has no meaning
    form: Callable[[float], str] = amount
    best: Callable[[list[float]], float] = min

    def text(self, figures: Figures) -> str:
        return "\N{EN DASH}" if (value := self.value(figures)) is None else self.form(value)


def _if_done(figures: Figures, value: float) -> float | None:
    return value if figures.jobs_done else None


HEADLINES = (
    Measure("Bill", "", "Money, plus the price put on carbon and on waiting.", lambda f: f.bill),
    Measure("Money", "", "Paid for cores held, in the currency of the sites' prices.", lambda f: f.money),
    Measure("Carbon", "kg CO₂e", "Emitted for the energy that the drones drew.", lambda f: f.carbon_kg),
    Measure(
        "Mean wait", "", "From entering the queue to a job's last start.", lambda f: _if_done(f, f.wait_mean_s), span
    ),
    Measure(
        "Efficiency",
        "",
        "Share of the core-hours held that went into finished jobs.",
        lambda f: f.efficiency if any(f.core_hours.values()) else None,
        percent,
        max,
    ),
    Measure("Jobs done", "", "Jobs that ran to their end.", lambda f: f.jobs_done, count, max),
)
DETAILS = (
    Measure("Energy", "kWh", "Drawn by the drones, with cooling and other overheads.", lambda f: f.energy_kwh),
    Measure("p95 wait", "", "19 jobs in 20 waited no longer.", lambda f: _if_done(f, f.wait_p95_s), span),
    Measure("Longest wait", "", "Of any job that finished.", lambda f: _if_done(f, f.wait_max_s), span),
    Measure(
        "Makespan", "", "From the first submission to the last job's end.", lambda f: _if_done(f, f.makespan_s), span
    ),
    Measure("Jobs killed", "", "Lost their drone, and had to start again.", lambda f: f.killed_jobs_share, percent),
    Measure(
        "Futile drones",
        "",
        "Were cancelled, or ran no job.",
        lambda f: f.futile_share if f.drones else None,
        percent,
    ),
)
# Shown only if some run has a value above zero.
OPTIONAL = (
    Measure("Late", "", "Jobs or workflows that passed the delay allowed.", lambda f: f.late_share, percent),
    Measure("Median workflow", "", "From its submission to its last job's end.", lambda f: f.workflow_median_s, span),
    Measure("p95 workflow", "", "19 workflows in 20 took no longer.", lambda f: f.workflow_p95_s, span),
)
