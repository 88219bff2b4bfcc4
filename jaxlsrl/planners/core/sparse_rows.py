"""Logged rows whose features are sparse, as points for the loop."""

import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import pytree
from jaxlsrl.features import base
from jaxlsrl.features.base import Sparse
from jaxlsrl.numerics.bins import Bins
from jaxlsrl.planners.core.equations import Choice


@pytree
class SparseRows:
    """Each row's ψ(s, a) as indices into the flat (A·n,) weights. Its next state is a point."""

    psi: Sparse
    bins: Bins  # of its indices
    weight: Array
    onward: Array  # the factor on the next state's value, beside γ
    ahead: Sparse  # from here on, one entry for each point
    wanted: Array
    allowed: Array

    def q(self, weights: Array) -> Array:
        return base.dot(self.ahead, weights)

    def by_row(self, at_points: Array) -> Array:
        return at_points

    def weighted_sum(self, values: Array) -> Array:
        """Σ weight · value · ψ, for one value in each row."""
        return self.bins.sum((self.weight * values)[:, None] * self.psi.values)

    def next_psi(self, choice: Choice) -> Sparse:
        """E_π ψ(s', a') for each row, times `onward`."""
        indices, values, n = self.ahead.indices, self.ahead.values, self.ahead.size
        if choice.probabilities is None:
            indices += choice.actions[:, None] * n
        else:
            actions = jnp.arange(self.allowed.shape[1])[:, None]
            indices = (actions * n + indices[:, None]).reshape(len(indices), -1)
            values = (choice.probabilities[:, :, None] * values[:, None]).reshape(indices.shape)
        return Sparse(
            self.by_row(indices), self.onward[:, None] * self.by_row(values), self.psi.size
        )


@pytree
class TableRows(SparseRows):
    """The same in a plain table, where each state is a point only once."""

    point: Array  # each row's next state

    @staticmethod
    def of(rows: SparseRows, allowed: Array) -> "TableRows":
        n, point = rows.ahead.size, rows.ahead.indices[:, 0]
        onward = rows.onward * rows.ahead.values[:, 0]
        wanted = jnp.zeros(n, bool).at[point].max(onward != 0)
        return TableRows(
            rows.psi, rows.bins, rows.weight, onward, states(rows.ahead), wanted, allowed, point
        )

    def q(self, weights: Array) -> Array:
        return weights.T

    def by_row(self, at_points: Array) -> Array:
        return at_points[self.point]


def states(like: Sparse) -> Sparse:
    """The features of every state of a table."""
    indices = jnp.arange(like.size, dtype=like.indices.dtype)[:, None]
    return Sparse(indices, jnp.ones(indices.shape, like.values.dtype), like.size)


def gather(rows: Sparse, x: Array) -> Array:
    """Each row's product with a vector."""
    return (x.at[rows.indices].get(mode="promise_in_bounds") * rows.values).sum(axis=1)
