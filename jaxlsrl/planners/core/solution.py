"""What a planner returns."""

import enum
from typing import Any

import numpy as np
from jax import Array

from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl.checks import is_concrete
from jaxlsrl.policy import LinearPolicy, LinearValue


class Status(enum.IntEnum):
    """Why a planner stopped. `Solution.status` is an array of these codes."""

    CONVERGED = 0
    CYCLED = 1  # an earlier policy came back; the best iterate is returned
    MAX_ITERATIONS = 2  # the best iterate is returned
    NUMERICAL_FAILURE = 3  # a singular system, as `ridge=0` can give; the weights are NaN
    INVALID_INPUT = 4  # a fault that would have raised outside a trace; the weights are NaN


@pytree
class History:
    """One row an iteration, from the first solve on. It carries no derivatives.

    Rows after the stop repeat the fixed point or the cycle, as the papers' loop would.
    """

    weights: Array  # (max_iterations, A, n)
    residual: Array  # the projected Bellman residual of those weights, as a root mean square
    changed: Array  # how many greedy actions changed just before that solve

    @property
    def last(self) -> Array:
        """The weights that the papers' loop would return."""
        return self.weights[..., -1, :, :]


@pytree
class Solution:
    """A policy, and how the search for it went."""

    policy: LinearPolicy
    status: Array
    iterations: Array  # as the papers count them, with the one that confirms a fixed point
    residual: Array  # the projected Bellman residual of `policy`
    history: History | None
    theta: Array | None = None  # LAM-API's state-value weights
    report: Any = static(default=None)  # what the automatic `fit` tried and chose

    @property
    def converged(self) -> Array:
        return self.status == Status.CONVERGED

    def value(self, obs: Any) -> Array:
        """LAM-API's state value, V = θ · φ(obs)."""
        if self.theta is None:
            raise ValueError("Only LAM-API learns state values; use policy.q(obs).")
        return LinearValue(self.theta, self.policy.features, self.policy.space)(obs)

    def __repr__(self) -> str:
        if not (isinstance(self.status, Array | np.ndarray) and is_concrete(self.status)):
            return f"Solution(status={self.status})"
        codes, counts = np.unique(self.status, return_counts=True)
        names = [Status(code).name.lower().replace("_", " ") for code in codes]
        if self.status.ndim == 0:
            return (
                f"Solution({names[0]}, {self.iterations} iterations, residual {self.residual:.2g})"
            )
        tally = ", ".join(f"{count} {name}" for count, name in zip(counts, names, strict=True))
        return f"Solution(batch of {self.status.size}: {tally})"
