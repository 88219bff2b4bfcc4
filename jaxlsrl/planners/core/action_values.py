"""LSTDQ's equations A w = b in the weights of Q, which LSPI, SPPI and FQI share.

With ψ = φ(s, a) and ψ' = E_π[φ(s', a') | s'], Eq. 9 and 10 of the SPPI paper are

    A = E[ψ ψᵀ] − γ E[ψ ψ'ᵀ]        b = E[ψ r]

Only the second term of A depends on the policy. The planners differ in the points over which they
take that expectation.
"""

from typing import cast

import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.types import PyTree
from jaxlsrl.models import ridge as ridges
from jaxlsrl.models.moments import Moments
from jaxlsrl.numerics import whitening
from jaxlsrl.numerics.linear import BlockDiagonal, DiscountedSystem, block_diagonal, selective_ridge
from jaxlsrl.numerics.precision import positive_or_one
from jaxlsrl.planners.core.basis import Whitened
from jaxlsrl.planners.core.equations import Choice, Equations, Sums, System
from jaxlsrl.planners.core.points import Points, Steps
from jaxlsrl.planners.core.prior import default_prior, no_prior
from jaxlsrl.planners.core.settings import Settings


@pytree
class Regression:
    """H = E[ψ ψᵀ] and b, with the ridge, where ψ stacks x into its action's block."""

    H: BlockDiagonal
    b: Array
    exits: Array  # whether the next values can lie outside the range of the logged returns

    def to_psi(self, stacked: Array) -> Array:
        """Rows for the stacked features, as rows for ψ."""
        return stacked

    def to_stacked(self, unknowns: Array) -> Array:
        return unknowns


@pytree
class SharedRegression(Regression):
    """The same where actions share weights, so that ψ is a `projection` of the stacked features."""

    projection: Array  # (A·n, m)

    def to_psi(self, stacked: Array) -> Array:
        return self.projection.T @ stacked

    def to_stacked(self, unknowns: Array) -> Array:
        return self.projection @ unknowns


def regression(
    moments: Moments, settings: Settings, shared: Array | None = None
) -> tuple[Regression, Whitened]:
    """The regression with stacked features, or with Φ(φ, a) = shared[a] @ φ; and its basis."""
    ridge = settings.ridge
    if shared is not None:
        present = jnp.broadcast_to(moments.counts[:, None] > 0, moments.reward_products().shape)
        return _shared(moments, ridge, shared), Whitened.of(
            moments, present, no_prior(moments).level
        )
    prior = default_prior(moments, settings.discount) if ridge is None else no_prior(moments)
    added = ridges.ridge_blocks(moments, ridge)
    H, b = BlockDiagonal.of(moments.mean("x", "x") + added), prior.rewards + added @ prior.q
    basis = Whitened.of(moments, ridges.tried_features(moments, ridge), prior.level)
    return Regression(H, b.ravel(), prior.exits), basis


def _shared(moments: Moments, ridge: Array | None, shared: Array) -> SharedRegression:
    actions, n = moments.num_actions, moments.num_features
    if shared.ndim != 3 or shared.shape[::2] != (actions, n):
        raise ValueError(f"shared must have shape ({actions}, m, {n}), not {shared.shape}.")
    columns = (
        moments.whiten(shared.reshape(-1, n)).reshape(shared.shape).mT.reshape(actions * n, -1)
    )
    size = jnp.sqrt(positive_or_one((columns**2).sum(axis=0)))
    per_row = None if ridge is None else ridge / positive_or_one(moments.counts.sum())
    whitener = whitening.whitener(columns, ridge=per_row)
    projection, scaled = columns @ whitener, size[:, None] * whitener
    H = projection.T @ block_diagonal(moments.mean("x", "x")) @ projection
    if per_row is None:
        prior = projection.T @ block_diagonal(ridges.action_priors(moments)) @ projection
        H += selective_ridge(H[None], (prior + 1e-8 * scaled.T @ scaled)[None])[0]
    else:
        H += per_row * whitener.T @ whitener
    b = projection.T @ moments.reward_products().ravel()
    return SharedRegression(BlockDiagonal.of(H[None]), b, jnp.array(False), projection)


@pytree
class ActionValues(Equations):
    """A w = b, with E[ψ ψ'ᵀ] taken over points whose `left` is ψ."""

    points: Points
    regression: Regression
    discount: Array

    def zeros(self) -> Array:
        return jnp.zeros_like(self.regression.b)

    def weights(self, unknowns: Array) -> Array:
        return self.regression.to_stacked(unknowns).reshape(self.points.num_actions, -1)

    def sums(self, choice: Choice, before: Sums | None) -> Array:
        return self.points.policy_products(choice, before)

    def system(self, sums: PyTree) -> System:
        ahead = self._left_as_psi(self.regression.to_psi(cast(Array, sums).T).T)
        A = block_diagonal(self.regression.H.blocks) - self.discount * ahead
        return DiscountedSystem(A, self.regression.b, self.regression.H)

    def norm(self, error: Array) -> Array:
        return self.regression.H.dual_norm(error)

    def target(self, values: Array) -> Array:
        """b + γ E[ψ V(s')], which H w equals at the solution."""
        return self.regression.b + self.discount * self._left_as_psi(
            self.points.weighted_sum(values)
        )

    def projection(self, target: Array) -> System:
        """H w = target."""
        return self.regression.H.system(target)

    def error(self, unknowns: Array, choice: Choice) -> Array:
        return self.regression.H.times(unknowns) - self.target(choice.values)

    def linearized(self, slopes: Choice) -> System:
        return self.system(self.sums(slopes, None))

    @property
    def exits(self) -> Array:
        return self.regression.exits

    def _left_as_psi(self, rows: Array) -> Array:
        return rows


@pytree
class LoggedActionValues(ActionValues):
    """The same over logged rows, whose `left` is stacked."""

    points: Steps
    total: Array  # Σ weight · left aheadᵀ

    def first_sums(self) -> Array:
        return self.points.for_first_action(self.total)

    def _left_as_psi(self, rows: Array) -> Array:
        return self.regression.to_psi(rows)
