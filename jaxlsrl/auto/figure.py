"""The picture of an automatic fit's report."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from jaxlsrl.auto.report import Candidate, Departure


def draw(
    candidates: Sequence[Candidate],
    columns: Sequence[tuple[str, float]],
    departures: Sequence[Departure],
) -> Figure:
    """One panel for each part that has anything to show."""
    sizes = [len(part) + 2 for part in (candidates, columns, departures) if part]
    options = {"figsize": (7.5, 0.27 * sum(sizes) + 0.5), "layout": "constrained"}
    figure, grid = plt.subplots(len(sizes), squeeze=False, height_ratios=sizes, **options)
    axes = iter(grid[:, 0])
    _gains(next(axes), candidates)
    if columns:
        _bars(next(axes), columns, "Relevance of each column")
    if departures:
        bars = [
            (f"{x.where and x.where + ': '}{x.logged} → {x.chosen}", x.share) for x in departures
        ]
        _bars(ax := next(axes), bars, "Rows where the policy departs from the log")
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _gains(ax: Axes, candidates: Sequence[Candidate]) -> None:
    for i, x in enumerate(candidates):
        color = "C1" if x.chosen else "C0"
        ax.plot([x.gain.low, x.gain.high], [i, i], color=color)
        if not np.isfinite(x.gain.error):  # with no bar, the gain would look certain
            ax.axhline(i, color=color)
        ax.plot(x.gain.estimate, i, "o", color=color, label="chosen" if x.chosen else None)
    ax.axvline(0, color="0.5", linewidth=1)
    # One candidate that the log cannot judge must not flatten the others.
    ends = np.nan_to_num([(x.gain.low, x.gain.high) for x in candidates], posinf=0, neginf=0)
    reach = 5 * np.median(np.abs(ends).max(axis=1))
    if reach > 0:
        ax.set_xlim(*np.clip(ax.get_xlim(), -reach, reach))
    names = [
        f"{x.method} on {x.features}" + f", caution {x.caution:g}" * (0 < x.caution < np.inf)
        for x in candidates
    ]
    ax.set_yticks(range(len(names)), names)
    ax.set(ylim=(len(names) - 0.5, -0.5), title="Gain over the log, on held-out episodes")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _bars(ax: Axes, bars: Sequence[tuple[str, float]], title: str) -> None:
    names, lengths = zip(*bars, strict=True)
    ax.barh(range(len(bars)), lengths, tick_label=names)
    ax.set(ylim=(len(bars) - 0.5, -0.5), title=title)
