"""The automatic fit's account of itself."""

import dataclasses
import math
from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ERRORS = 2  # standard errors on each side of a gain
_SHOWN = 8


class Gain(NamedTuple):
    """A policy's discounted value less the logger's, on episodes that it did not learn from."""

    logged: float  # the logger's value
    estimate: float
    error: float  # the standard error

    @property
    def low(self) -> float:
        low = self.estimate - _ERRORS * self.error
        return -math.inf if math.isnan(low) else low

    @property
    def high(self) -> float:
        high = self.estimate + _ERRORS * self.error
        return math.inf if math.isnan(high) else high


class Candidate(NamedTuple):
    """One thing that was tried. The higher its `caution`, the closer it keeps to the log."""

    method: str
    features: str
    caution: float
    gain: Gain
    score: float
    chosen: bool


class Departure(NamedTuple):
    """The `share` of the rows where the log took one action and the policy takes another."""

    logged: Hashable
    chosen: Hashable
    share: float
    where: str  # what most sets those rows apart from the others with that logged action


@dataclasses.dataclass(frozen=True)
class SelectionReport:
    """What the automatic `fit` tried, chose and found. Print it, or call `plot`.

    Attributes:
        candidates: all that was tried.
        by_rollouts: whether their scores are mean returns in `env`, or else each gain's low end.
        columns: each column's name and relevance, from 1 down to 0. Empty for a table of states.
        departures: where the policy differs from the log, the commonest first.
    """

    candidates: tuple[Candidate, ...]
    by_rollouts: bool
    columns: tuple[tuple[str, float], ...]
    departures: tuple[Departure, ...]

    @property
    def chosen(self) -> Candidate:
        """The candidate that was then fitted to the whole log."""
        return next(x for x in self.candidates if x.chosen)

    @property
    def gain(self) -> Gain:
        """The chosen candidate's gain over the log, with `.estimate`, `.low` and `.high`."""
        return self.chosen.gain

    @property
    def value(self) -> float:
        """The policy's discounted value from the log's start states, on held-out episodes."""
        return self.gain.logged + self.gain.estimate

    @property
    def verdict(self) -> str:
        """The result in a few words."""
        gain = self.gain
        if gain.low > 0:
            margin = _ERRORS * gain.error
            return f"gains {gain.estimate:.3g} ± {margin:.2g} on the log's {gain.logged:.3g}"
        if self.by_rollouts:
            return f"chosen by its mean return of {self.chosen.score:.3g} in the environment"
        if self.chosen.caution == 0:
            return "no gain could be shown, but the log favours no action to stay close to"
        return "no gain could be shown, so it stays close to the log"

    def rows(self) -> list[dict[str, object]]:
        """One dict for each candidate, ready for a data frame. The chosen one has a share of 1."""
        return [
            {"method": x.method, "features": x.features, "caution": x.caution}
            | {"gain": x.gain.estimate, "error": x.gain.error}
            | {"score": x.score, "share": float(x.chosen)}
            for x in self.candidates
        ]

    def plot(self) -> "Figure":
        """A figure of the candidates' gains, the columns that matter and the departures."""
        from jaxlsrl.auto.figure import draw  # matplotlib is optional

        return draw(self.candidates, self.columns[:_SHOWN], self.departures[:_SHOWN])

    def __repr__(self) -> str:
        lines = [f"Result: {self.verdict}."]
        if self.columns:
            named = ", ".join(f"{name} {x:.2f}" for name, x in self.columns[:_SHOWN])
            lines.append(f"Columns by relevance: {named}{', ...' * (len(self.columns) > _SHOWN)}")
        total = sum(x.share for x in self.departures)
        lines.append(f"The policy departs from the logged action in {total:.0%} of the rows.")
        for x in self.departures[: _SHOWN // 2]:
            where = x.where and f", mostly where {x.where}"
            lines.append(f"  {x.share:5.1%}  {x.logged} -> {x.chosen}{where}")
        criterion = "mean return in the environment" if self.by_rollouts else "gain less two errors"
        lines.append(f"Candidates, with gains on held-out episodes (score: {criterion}):")
        table = [list(self.rows()[0]), *(x.values() for x in self.rows())]
        cells = [[f"{x:.3g}" if isinstance(x, float) else str(x) for x in row] for row in table]
        widths = [max(map(len, column)) + 2 for column in zip(*cells, strict=True)]
        return "\n".join(lines + ["".join(map(str.rjust, row, widths)) for row in cells])
