"""What a planner returns."""

import enum
from typing import Protocol

import jax
import numpy as np
from jax import Array

from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl.checks import is_concrete
from jaxlsrl.data.space import Observations
from jaxlsrl.policy import LinearPolicy, LinearValue


class Status(enum.IntEnum):
    """Why a planner stopped. `Solution.status` is an array of these codes.

    Attributes:
        CONVERGED: it reached a fixed point.
        CYCLED: an earlier policy came back. The best iterate is returned.
        MAX_ITERATIONS: it ran out of iterations. The best iterate is returned, or FQI's last.
        NUMERICAL_FAILURE: a system was singular, as `ridge=0` can make it. The weights are NaN.
        INVALID_INPUT: a fault that would have raised outside a trace. The weights are NaN.
    """

    CONVERGED = 0
    CYCLED = 1
    MAX_ITERATIONS = 2
    NUMERICAL_FAILURE = 3
    INVALID_INPUT = 4


@pytree
class History:
    """One row an iteration, from the first solve on. It carries no derivatives.

    Rows after the stop repeat the fixed point or the cycle, as the papers' loop would. If a run
    goes on past the last row, that row holds its latest iterate.

    Attributes:
        weights: (max_iterations, A, n).
        residual: the projected Bellman residual of those weights, as a root mean square.
        changed: how many greedy actions changed just before that solve.
    """

    weights: Array
    residual: Array
    changed: Array

    @property
    def last(self) -> Array:
        """The weights that the papers' loop would return."""
        return self.weights[..., -1, :, :]


class Report(Protocol):
    """The automatic fit's account of itself."""

    @property
    def verdict(self) -> str: ...


@pytree
class Solution:
    """A policy, and how the search for it went. Index a batch from `vmap` as `solution[i]`.

    Attributes:
        policy: the result.
        status: a `Status`.
        iterations: as the papers count them, with the one that confirms a fixed point.
        residual: the projected Bellman residual of `policy`.
        history: every iterate, unless that was turned off.
        theta: (n,) LAM-API's state-value weights.
        report: what the automatic `fit` tried and chose.
    """

    policy: LinearPolicy
    status: Array
    iterations: Array
    residual: Array
    history: History | None
    theta: Array | None = None
    report: Report | None = static(default=None)

    @property
    def converged(self) -> Array:
        """Whether the status is `CONVERGED`."""
        return self.status == Status.CONVERGED

    def __getitem__(self, index: int | slice | Array | np.ndarray) -> "Solution":
        if self.status.ndim == 0:
            raise TypeError("Only a batch of solutions, as vmap gives, can be indexed.")
        if is_concrete(index):  # NumPy refuses an index that JAX would clamp
            np.empty(self.status.shape, bool)[index]
        return jax.tree.map(lambda x: x[index], self)

    def value(self, obs: Observations) -> Array:
        """LAM-API's state value, V = θ · φ(obs), of one observation or a batch."""
        if self.theta is None:
            raise ValueError("Only LAM-API learns state values; use policy.q(obs).")
        return LinearValue(self.theta, self.policy.features, self.policy.space)(obs)

    def __repr__(self) -> str:
        if not (isinstance(self.status, Array | np.ndarray) and is_concrete(self.status)):
            return f"Solution(status={self.status})"
        codes, counts = np.unique(self.status, return_counts=True)
        names = [Status(code).name.lower().replace("_", " ") for code in codes]
        if self.status.ndim == 0:
            verdict = "" if self.report is None else f"; {self.report.verdict}"
            numbers = f"{self.iterations} iterations, residual {self.residual:.2g}"
            return f"Solution({names[0]}, {numbers}{verdict})"
        summary = ", ".join(f"{count} {name}" for count, name in zip(counts, names, strict=True))
        return f"Solution(batch of {self.status.size}: {summary})"
