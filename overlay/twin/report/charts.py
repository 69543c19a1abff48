"""The report's charts: what each shows, in which colours, and why it is left out when it would be empty."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np

from overlay.model.wording import counted, span
from overlay.twin.figures import Column
from overlay.twin.report import plots
from overlay.twin.report.plots import Curve
from overlay.twin.report.summary import SiteSeries, Summary

_RUN_COLOURS = "#1f62c4 #e8710a #14915f #cf2f4e #8a55cc #0fa8c4 #8c5a2b #e377c2 #9aa511 #26323f #f0b90b #8e99a6"
_SITE_COLOURS = "#6aa5d8 #f2b05e #74c294 #e88b8b #b39ddb #e3d35f #62c9cf #c29b7f #eea9d2 #a9c461"
_GREY = "#c5ccd4"


class Plot(NamedTuple):
    title: str
    caption: str  # without an SVG, the reason
    svg: str = ""
    legend: Sequence[tuple[str, str]] = ()  # names and colours
    line: str = ""  # what the dark line is


class Bars(NamedTuple):
    title: str
    caption: str  # without rows, the reason
    legend: Sequence[tuple[str, str]] = ()
    rows: Sequence[tuple[str, Sequence[float]]] = ()  # a label, and a value for each entry of the legend


class Charts:
    def __init__(self, summaries: Sequence[Summary]) -> None:
        self._summaries = summaries
        self.runs = list(zip(summaries, cycle(_RUN_COLOURS.split()), strict=False))
        hours: Counter[str] = Counter()
        for summary in summaries:
            hours.update(summary.figures.core_hours)
        # More colours could not be told apart, so the sites that were used least share one.
        colours = _SITE_COLOURS.split()
        largest = dict(hours.most_common(len(colours)))
        self._site_colours = dict(zip((name for name in hours if name in largest), colours, strict=False))

    def site_colour(self, name: str) -> str:
        return self._site_colours.get(name, _GREY)

    def bill(self) -> Bars:
        rows = [(s.label, (s.figures.money, s.figures.carbon_cost, s.figures.wait_cost)) for s in self._summaries]
        if not any(any(values) for _, values in rows):
            return Bars("The bill", "nothing was paid for cores, carbon or waiting.")
        legend = [("money", "#35506e"), ("carbon", "#5fae9b"), ("waiting", "#e9b44c")]
        return Bars(
            "The bill", "Money paid, and the price put on carbon and on waiting, in one currency.", legend, rows
        )

    def waste(self) -> Bars:
        rows = []
        for summary in self._summaries:
            sites = summary.figures.sites.values()
            useful, killed = sum(s.useful_core_hours for s in sites), sum(s.killed_core_hours for s in sites)
            rows.append((summary.label, (useful, max(sum(s.core_hours for s in sites) - useful - killed, 0), killed)))
        if not any(any(values) for _, values in rows):
            return Bars("Use and waste", "no drone started.")
        legend = [("useful", "#35506e"), ("idle", _GREY), ("killed", "#d9534f")]
        caption = "Core-hours held: by jobs that finished, by no job, and by work lost to a kill."
        return Bars("Use and waste", caption, legend, rows)

    def waits(self) -> Plot:
        runs = [(summary, colour) for summary, colour in self.runs if len(summary.wait_quantiles_s)]
        if not runs:
            return Plot("Waits", "no job finished.")
        svg = plots.wait_distributions([(colour, summary.wait_quantiles_s) for summary, colour in runs])
        legend = [(summary.label, colour) for summary, colour in runs]
        return Plot(
            "Waits", "Share of the finished jobs that waited no longer than this. Higher is better.", svg, legend
        )

    def money(self) -> Plot:
        caption = "Paid so far, in the currency of the sites' prices."
        return self._so_far("Money", caption, "no core with a price was held.", lambda site: site.money)

    def carbon(self) -> Plot:
        why_not = "none was counted. That needs a drone whose shape has watts, at a site with a carbon intensity."
        return self._so_far("Carbon", "Emitted so far, in kg CO₂e.", why_not, lambda site: site.carbon_kg)

    def demand(self, summary: Summary) -> Plot:
        if not (summary.running.any() or summary.waiting.any()):
            return Plot("Demand", "no job started.")
        legend = [("running", "#35506e"), ("waiting", "#e9b44c")]
        layers = zip(legend, (summary.running, summary.waiting), strict=True)
        svg = plots.cores_over_time([Curve(colour, summary.edges, cores) for (_, colour), cores in layers])
        caption = f"Cores of the jobs that ran or waited{_averaged(summary)}."
        if summary.figures.jobs_unfinished:
            caption += " Waits that never ended in a start are not shown."
        return Plot("Demand", caption, svg, legend)

    def supply(self, summary: Summary) -> Plot:
        legend, layers = self._by_site(summary, lambda site: site.held)
        if not layers:
            return Plot("Supply", "no drone started.")
        caption = f"Cores held at each site{_averaged(summary)}. The gap above the line is the idle cores of all sites."
        return Plot("Supply", caption, plots.cores_over_time(layers, summary.running), legend, "busy")

    def _so_far(self, title: str, caption: str, why_not: str, pick: Callable[[SiteSeries], Column]) -> Plot:
        """A single run is split by site."""
        if alone := len(self.runs) == 1:
            legend, curves = self._by_site(self._summaries[0], pick)
        else:
            legend = [(summary.label, colour) for summary, colour in self.runs]
            curves = [Curve(c, s.edges, sum(map(pick, s.sites.values()), np.zeros_like(s.edges))) for s, c in self.runs]
        if not any(curve.y.any() for curve in curves):
            return Plot(title, why_not)
        return Plot(title, caption, plots.totals_over_time(curves, stacked=alone), legend)

    def _by_site(
        self, summary: Summary, pick: Callable[[SiteSeries], Column]
    ) -> tuple[list[tuple[str, str]], list[Curve]]:
        used = {name: values for name, site in summary.sites.items() if (values := pick(site)).any()}
        layers = [(name, colour, used.pop(name)) for name, colour in self._site_colours.items() if name in used]
        if used:
            layers.append((counted(len(used), "other site"), _GREY, np.sum(list(used.values()), axis=0)))
        return [layer[:2] for layer in layers], [Curve(colour, summary.edges, values) for _, colour, values in layers]


def _averaged(summary: Summary) -> str:
    bin_s = summary.edges[1] - summary.edges[0]
    return f", as means over {span(bin_s if bin_s < 600 else round(bin_s / 60) * 60)}" if bin_s >= 1 else ""
