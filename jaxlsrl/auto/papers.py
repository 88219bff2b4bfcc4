"""SPPI and LAM-API as candidates. They plan from `Moments`, so each half's rows are read once."""

import functools
from collections.abc import Callable

import numpy as np

from jaxlsrl.auto.regression import Components
from jaxlsrl.auto.sample import Sample, single
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features.combine import Precomputed
from jaxlsrl.models.moments import Moments, merge
from jaxlsrl.models.summary import summarize
from jaxlsrl.planners.core.solution import Solution
from jaxlsrl.planners.lam import lam_api
from jaxlsrl.planners.sppi import sppi

METHODS = ("lam", "sppi")
_MOST_ACTIONS = 8
_MOST_ROWS = 80_000
_UNKNOWNS = 400
_SUPPORT = 4096


def suit(sample: Sample) -> bool:
    """Whether the log has few actions, no masks, steps of one length, and rows in both halves."""
    plain = sample.legal.all() and len(np.unique(sample.onward[sample.onward > 0])) == 1
    return bool(plain and sample.num_actions <= _MOST_ACTIONS and np.ptp(sample.half))


def planner(
    rng: np.random.Generator, sample: Sample, components: Components
) -> Callable[[str, int | None], Solution]:
    """A function from a method and a half, or None for both, to weights on the first components."""
    sample = sample.thinned(rng, _MOST_ROWS)  # the summary holds several copies of their features
    size, discount = _UNKNOWNS // sample.num_actions, float(sample.onward.max())
    leading = Components(
        components.kernels, components.mixing[:, :size], components.variances[:size]
    )

    def rows(part: Sample, weight: np.ndarray) -> Transitions:
        here, ahead = (leading(x) for x in (part.x, part.next_x))
        fields = here, part.action, part.reward, ahead, part.onward == 0
        return Transitions(*fields, num_actions=part.num_actions, weight=single(weight))

    # Both halves keep all the rows, and so one shape and one compiled program.
    whole = rows(sample, sample.weight)
    halves = [
        summarize(whole.unchecked(weight=single(sample.weight * (sample.half == i))), Precomputed())
        for i in (0, 1)
    ]
    support = np.asarray(whole.obs)[rng.integers(len(sample), size=_SUPPORT)]

    def plan(method: str, half: int | None) -> Solution:
        moments: Moments = merge(*halves) if half is None else halves[half]
        solve = functools.partial(lam_api, support=support) if method == "lam" else sppi
        return solve(moments, discount=discount, ridge=0.1, history=False)

    return plan
