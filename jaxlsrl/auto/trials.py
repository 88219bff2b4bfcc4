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
    """Of the trials whose gain is beyond doubt, the largest less one error; or else the first.

    The `ladder` runs from the most cautious to the boldest. A bolder policy is no easier to judge,
    so an error below that of an earlier trial is taken for luck.
    """
    errors = np.fmax.accumulate([trial.gain.error for trial in ladder])
    gains = {x: x.gain._replace(error=error) for x, error in zip(ladder, errors, strict=True)}
    scores = {x: gain.estimate - gain.error for x, gain in gains.items() if gain.low > 0}
    return max(scores, key=scores.__getitem__, default=ladder[0])


def unless_beaten(holder: Trial, *challengers: Trial) -> Trial:
    """The `holder`, unless the whole interval of a challenger's gain lies above its own."""
    best = max(challengers, key=lambda trial: trial.gain.low, default=holder)
    return best if best.gain.low > holder.gain.high else holder
