"""The candidates of the automatic fit, and the choice among them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxlsrl.auto.report import Gain
from jaxlsrl.planners.core.solution import Solution


@dataclasses.dataclass(frozen=True, eq=False)
class Trial:
    """A way to learn a policy, and what it gained on episodes that it had not learned from."""

    method: str
    features: str
    caution: float
    gain: Gain
    solve: Callable[[], Solution]  # learns from the whole log


class Search(NamedTuple):
    """All that was tried on a log."""

    trials: Sequence[Trial]
    best: Trial
    relevance: Sequence[float]  # of each coded column, if that was learned


def best_supported(ladder: Sequence[Trial]) -> Trial:
    """The trial with the largest gain that is beyond doubt; failing that, the first.

    The `ladder` runs from the most cautious to the boldest. A bolder policy is no easier to judge,
    so an error below that of an earlier trial is taken for luck.
    """
    errors = np.fmax.accumulate([trial.gain.error for trial in ladder])
    lows = [x.gain._replace(error=error).low for x, error in zip(ladder, errors, strict=True)]
    best = max(range(len(ladder)), key=lows.__getitem__)
    return ladder[best if lows[best] > 0 else 0]


def unless_beaten(holder: Trial, *challengers: Trial) -> Trial:
    """The `holder`, unless the whole interval of a challenger's gain lies above its own."""
    best = max(challengers, key=lambda trial: trial.gain.low, default=holder)
    return best if best.gain.low > holder.gain.high else holder
