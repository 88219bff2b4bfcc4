"""LSTDQ's equations in the weights of Q, which LSPI and SPPI share."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import pytree
from jaxlsrl.models import ridge as ridges
from jaxlsrl.models.moments import Moments
from jaxlsrl.numerics import whitening
from jaxlsrl.numerics.linear import BlockDiagonal, DenseSystem, block_diagonal, selective_ridge
from jaxlsrl.numerics.precision import positive_or_one
from jaxlsrl.planners.core.points import Points
from jaxlsrl.planners.core.problem import Equations, System


@pytree
class Regression:
    """H and b of the regression of rewards on ψ(s, a), the whitened state-action features.

    ψ stacks x into its action's block, and then applies `basis` if the actions share weights.
    """

    gram: BlockDiagonal
    rewards: Array  # (m,)
    basis: Array | None  # (A·n, m)
    tried: Array  # (A, n)

    def project(self, stacked: Array) -> Array:
        """Rows for the stacked features, as rows for ψ."""
        return stacked if self.basis is None else self.basis.T @ stacked


def regression(moments: Moments, ridge: Array | None, shared: Any = None) -> Regression:
    """The regression with stacked features, or with Φ(φ, a) = shared[a] @ φ."""
    rewards = moments.mean("x", "r").ravel()
    if shared is None:
        blocks = BlockDiagonal.of(ridges.regularized_gram(moments, ridge))
        return Regression(blocks, rewards, None, ridges.tried_features(moments, ridge))
    actions, n = moments.num_actions, moments.num_features
    if shared.ndim != 3 or shared.shape[::2] != (actions, n):
        raise ValueError(f"shared must have shape ({actions}, m, {n}), not {shared.shape}.")
    columns = (
        moments.whiten(shared.reshape(-1, n)).reshape(shared.shape).mT.reshape(actions * n, -1)
    )
    size = jnp.sqrt(positive_or_one((columns**2).sum(axis=0)))
    per_row = None if ridge is None else ridge / positive_or_one(moments.counts.sum())
    whitener = whitening.whitener(columns, ridge=per_row)
    basis, scaled = columns @ whitener, size[:, None] * whitener
    gram = basis.T @ block_diagonal(moments.mean("x", "x")) @ basis
    if per_row is None:
        prior = basis.T @ block_diagonal(ridges.action_priors(moments)) @ basis
        gram += selective_ridge(gram[None], (prior + 1e-8 * scaled.T @ scaled)[None])[0]
    else:
        gram += per_row * whitener.T @ whitener
    present = jnp.broadcast_to(moments.counts[:, None] > 0, (actions, n))
    return Regression(BlockDiagonal.of(gram[None]), basis.T @ rewards, basis, present)


@pytree
class ActionValues(Equations):
    """H w = b + γ E[ψ(s, a) V(s')], with the expectation taken over the points."""

    points: Points
    regression: Regression
    discount: Array
    total: Array | None = None  # Σ weight · left aheadᵀ over the points, if known

    def zeros(self) -> Array:
        return jnp.zeros_like(self.regression.rewards)

    def weights(self, unknowns: Array) -> Array:
        basis = self.regression.basis
        return (unknowns if basis is None else basis @ unknowns).reshape(
            self.points.num_actions, -1
        )

    def target(self, values: Array) -> Array:
        return self.regression.rewards + self.discount * self._to_psi(self.points.credit(values))

    def error(self, unknowns: Array, values: Array) -> Array:
        return self.regression.gram.times(unknowns) - self.target(values)

    def norm(self, error: Array) -> Array:
        return self.regression.gram.dual_norm(error)

    def first_tally(self) -> Array | None:
        return None if self.total is None else self.points.unanimous(self.total)

    def system(self, sums: Array) -> System:
        ahead = self._to_psi(self.regression.project(sums.T).T)
        matrix = block_diagonal(self.regression.gram.blocks) - self.discount * ahead
        return DenseSystem(matrix, self.regression.rewards)

    def projection(self, target: Array) -> System:
        """H w = target."""
        return self.regression.gram.system(target)

    def _to_psi(self, rows: Array) -> Array:
        """Logged rows are summed by action, while sigma points are in ψ from the start."""
        return rows if self.points.source is None else self.regression.project(rows)
