"""Deferral under wrong forecasts, a sudden spike and dead feeds, each beside the same run with no deferral."""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import numpy as np
from msgspec.structs import replace

from overlay.config.schema import Outages
from overlay.signals.series import Series
from overlay.twin import scenario
from overlay.twin.engine import simulate
from overlay.twin.figures import Figures, figures

HOUR, DAY = 3600, 86400
FAULTS = {
    "none": {},
    "forecasts wrong by 10%": {"forecast_error": 0.1},
    "forecasts wrong by 25%": {"forecast_error": 0.25},
    "forecasts wrong by 50%": {"forecast_error": 0.5},
    "each feed dead for a day in three": {"feed_outages": Outages(every_s=2 * DAY, lasting_s=DAY)},
    "intensity trebles for 6 hours in every 55": {},
}


def spiked(series: Series) -> Series:
    return Series(series.times, np.where(series.times // HOUR % 55 < 6, 3, 1) * series.values)


def run(config: Path, trace: Path, carbon_price: float, fault: str, delay_s: float) -> Figures:
    case = scenario.choose(config, trace, None, None, 0)
    for name, site in case.world.sites.items():
        faulty = replace(site.config, twin=replace(site.config.twin, **FAULTS[fault]))
        carbon = spiked(site.carbon) if "trebles" in fault else site.carbon
        case.world.sites[name] = replace(site, config=faulty, carbon=carbon)
    done = simulate(
        case.world, case.trace, replace(case.settings(None), carbon_price=carbon_price), max_delay_s=delay_s
    )
    return figures(done, max_delay_s=delay_s, carbon_price=carbon_price)


@click.command(help=__doc__)
@click.option("-c", "--config", type=click.Path(exists=True, path_type=Path), required=True)
@click.option("--carbon-price", type=float, default=5)
@click.option("--hours", type=float, default=24, help="That every job allows.")
@click.argument("trace", type=click.Path(exists=True, path_type=Path))
def main(config: Path, carbon_price: float, hours: float, trace: Path) -> None:
    # With no deferral, no forecast is made.
    cases = {fault: ((fault, hours * HOUR), ("none" if "wrong" in fault else fault, 0)) for fault in FAULTS}
    with ProcessPoolExecutor(2) as processes:
        wanted = dict.fromkeys(case for pair in cases.values() for case in pair)
        tasks = {case: processes.submit(run, config, trace, carbon_price, *case) for case in wanted}
        print("| Fault | Late | kg CO2e | With no deferral | Bill |")
        for fault, pair in cases.items():
            f, plain = (tasks[case].result() for case in pair)
            print(f"| {fault} | {f.late_share:.2%} | {f.carbon_kg:.0f} | {plain.carbon_kg:.0f} | {f.bill:.0f} |")


if __name__ == "__main__":
    main()
