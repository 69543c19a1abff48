"""Carbon saved against the rise in 95th-percentile workflow time, as each policy's knob is turned."""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure
from msgspec.structs import replace

from overlay.twin import scenario
from overlay.twin.engine import simulate
from overlay.twin.figures import Figures, figures

HOUR = 3600
# The policy, the hours that workflows allow, and the options. The first puts nothing off.
KNOBS: list[tuple[str, float, dict[str, float]]] = [
    *(("overlay", hours, {}) for hours in (0, 1, 3, 12)),
    *(("spade", hours, {"gamma": gamma}) for hours, gamma in ((12, 0.1), (12, 0.5), (12, 1), (3, 0.5), (3, 1), (1, 1))),
    ("quota", 12, {"least_share": 0.2}),
]


def run(config: Path, trace: Path, carbon_price: float, knob: tuple[str, float, dict[str, float]]) -> Figures:
    case, (name, hours, options) = scenario.choose(config, trace, None, None, 0), knob
    settings = replace(case.settings(name), options=options, carbon_price=carbon_price)
    done = simulate(case.world, case.trace, settings, max_delay_s=hours * HOUR)
    result = figures(done, max_delay_s=hours * HOUR, carbon_price=carbon_price)
    click.echo(f"{knob}: {result.carbon_kg:.1f} kg, {result.workflow_p95_s:.0f} s", err=True)
    return result


def least_rise(points: list[tuple[float, float]], saved: float) -> float:
    """Of the settings that save at least so much, and of straight lines between two settings."""
    rises = [rise for at, rise in points if at >= saved]
    rises += [np.interp(saved, (a, b), (x, y)) for a, x in points for b, y in points if a < saved < b]
    return float(min(rises, default=np.nan))


@click.command(help=__doc__)
@click.option("-c", "--config", type=click.Path(exists=True, path_type=Path), required=True)
@click.option("--carbon-price", type=float, default=5)
@click.option("--plot", type=click.Path(path_type=Path), required=True, help="The image to write.")
@click.argument("trace", type=click.Path(exists=True, path_type=Path))
def main(config: Path, carbon_price: float, plot: Path, trace: Path) -> None:
    with ProcessPoolExecutor(2) as processes:
        results = [task.result() for task in [processes.submit(run, config, trace, carbon_price, k) for k in KNOBS]]
    base, fronts = results[0], {name: [(0.0, 0.0)] for name, _, _ in KNOBS}
    axes = (figure := Figure(figsize=(6.4, 3.8), layout="constrained")).subplots()
    print("| Policy | Knob | Bill | kg CO2e | Saved | 95th percentile | Rise | Late | Jain's index |")
    for (name, hours, options), f in zip(KNOBS, results, strict=True):
        saved, rise = 100 * (1 - f.carbon_kg / base.carbon_kg), 100 * (f.workflow_p95_s / base.workflow_p95_s - 1)
        fronts[name].append((saved, rise))
        knob = ", ".join([f"{hours:g} h", *(f"{key} {value:g}" for key, value in options.items())])
        axes.annotate(knob, (saved, rise), xytext=(4, 4), textcoords="offset points", fontsize=7)
        carbon, time = f"{f.carbon_kg:.0f} | {saved:.1f}%", f"{f.workflow_p95_s / HOUR:.2f} h | {rise:.1f}%"
        print(f"| `{name}` | {knob} | {f.bill:.0f} | {carbon} | {time} | {f.late_share:.1%} | {f.delay_fairness:.2f} |")
    for saved in sorted(saved for saved, _ in fronts["spade"] if saved > 0):
        ours, rise = (least_rise(fronts[name], saved) for name in ("overlay", "spade"))
        print(f"To save {saved:.1f}%, spade's time rises by {rise:.1f}%, and overlay's by {ours:.1f}%.")
    for name, points in fronts.items():
        dots = axes.scatter(*zip(*points, strict=True), label=name)
        savings = np.linspace(0, max(points)[0], 200)
        axes.plot(savings, [least_rise(points, saved) for saved in savings], color=dots.get_facecolor()[0])
    axes.set(xlabel="Carbon saved, %", ylabel="Rise in 95th-percentile workflow time, %")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(plot, dpi=110)


if __name__ == "__main__":
    main()
