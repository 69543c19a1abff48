"""Plots as inline SVG.

No name or label comes here: legends are HTML, where they wrap, show every script, and cannot be taken for mathtext.
"""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from overlay.model.wording import span
from overlay.twin.figures import Column
from overlay.twin.report.summary import WAIT_SHARES

INK = "#1c2733"
_WIDE, _THIRD = (1040, 190), (340, 240)  # in CSS pixels, on a desktop
_WAIT_TICKS_S = np.array([0, 60, 600, 3600, 6 * 3600, 86400, 7 * 86400, 60 * 86400])
_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "overlay",  # random by default
    "font.size": 11,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.edgecolor": "#aab3bd",
    "grid.color": "#e9edf1",
    "lines.linewidth": 1.8,
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "axes.spines.left"), False),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 0),
    **dict.fromkeys(("xtick.major.pad", "ytick.major.pad"), 6),
    **dict.fromkeys(("xtick.color", "ytick.color"), "#5b6775"),
}


class Curve(NamedTuple):
    colour: str
    x: Column
    y: Column


def cores_over_time(layers: Sequence[Curve], outline: Column | None = None) -> str:
    """Means in bins, stacked with the first at the bottom."""
    with _axes(_WIDE) as axes:
        days = layers[0].x / 86400
        for colour, top in _stacked(layers):
            axes.stairs(top, days, fill=True, color=colour, linewidth=0)
        if outline is not None:
            axes.stairs(outline, days, baseline=None, color=INK, linewidth=1)
        _dates_and_amounts(axes, most_dates=12)
        return _svg(axes)


def totals_over_time(curves: Sequence[Curve], *, stacked: bool) -> str:
    with _axes(_THIRD) as axes:
        if stacked:
            days = curves[0].x / 86400
            for colour, top in _stacked(curves):
                axes.fill(np.append(days, days[-1]), np.append(top, 0), color=colour, linewidth=0)
        else:
            for colour, x, y in reversed(curves):
                axes.plot(x / 86400, y, color=colour, clip_on=False)
        _dates_and_amounts(axes, most_dates=5)
        return _svg(axes)


def wait_distributions(quantiles: Sequence[tuple[str, Column]]) -> str:
    """Each has a colour. The scale is logarithmic from about ten seconds on, so that it has a place for zero."""
    with _axes(_THIRD) as axes:
        longest = max(60, *(waits_s[-1] for _, waits_s in quantiles))
        for colour, waits_s in reversed(quantiles):
            x, y = np.log1p(np.append(waits_s, longest) / 10), np.append(WAIT_SHARES, 1)
            axes.step(x, y, color=colour, clip_on=False)
        ticks = _WAIT_TICKS_S[: np.searchsorted(_WAIT_TICKS_S, longest, "right")]
        ticks = np.union1d(ticks, [10, 30]) if longest < 1800 else ticks
        axes.set_xticks(np.log1p(ticks / 10), [span(tick) for tick in ticks.tolist()])
        axes.set(xlim=(0, 1.03 * np.log1p(longest / 10)), ylim=(0, 1), yticks=np.linspace(0, 1, 5))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        return _svg(axes)


def _stacked(layers: Sequence[Curve]) -> list[tuple[str, Column]]:
    """From the top down, to be painted over each other: that takes half the points of bands, and leaves no seams."""
    tops = np.cumsum([layer.y for layer in layers], axis=0)
    return [(layer.colour, top) for layer, top in zip(layers, tops, strict=True)][::-1]


@contextmanager
def _axes(size: tuple[int, int]) -> Iterator[Axes]:
    width, height = size
    with matplotlib.style.context(["default", _STYLE]):  # whatever the user's matplotlibrc says
        # Fixed margins line up the plots that share a time axis.
        box = (50 / width, 38 / height, 1 - 68 / width, 1 - 48 / height)
        yield Figure((width / 72, height / 72)).add_axes(box)


def _dates_and_amounts(axes: Axes, most_dates: int) -> None:
    locator: Any = AutoDateLocator(UTC, minticks=most_dates // 3 + 1, maxticks=most_dates + 1)  # type: ignore[no-untyped-call]
    formatter = ConciseDateFormatter(  # type: ignore[no-untyped-call]
        locator,
        UTC,
        formats=["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"],
        zero_formats=["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M:%S"],
        offset_formats=["UTC", "%Y, UTC", "%Y, UTC", *["until %d %b %Y, UTC"] * 3],
    )
    axes.xaxis.set(major_locator=locator, major_formatter=formatter)
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(lambda value, _: _short(value, axes.get_ylim()[1]))
    axes.set(xlim=axes.dataLim.intervalx, ylim=(0, None))


def _short(value: float, top: float) -> str:
    size, suffix = (1e6, "M") if top >= 1e6 else (1e3, "k") if top >= 1e4 else (1, "")
    return f"{value / size:,g}{suffix}" if value else "0"


def _svg(axes: Axes) -> str:
    text, figure = io.StringIO(), axes.figure
    assert isinstance(figure, Figure)
    figure.savefig(text, format="svg", transparent=True, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    box, body = re.findall(r'<svg[^>]* (viewBox="[^"]*")[^>]*>(.*)', text.getvalue(), re.DOTALL)[0]
    # Ids would repeat from plot to plot, nothing needs clipping, and the page sets the font.
    body = re.sub(r"<defs>.*?</defs>| (id|clip-path)=\"[^\"]*\"|font-family:[^;\"]*;?", "", body, flags=re.DOTALL)
    body = re.sub(r' d="[^"]*"', lambda path: re.sub(r"(\.\d)\d+", r"\1", path[0]), body)
    return f'<svg {box} aria-hidden="true">{" ".join(body.split())}'
