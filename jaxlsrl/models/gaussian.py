"""SPPI's joint Gaussian over [φ(s, a), r, φ(s')], as a view of `Moments`."""

import jax.numpy as jnp
from jax import Array

from jaxlsrl.models.moments import Moments, rebase
from jaxlsrl.numerics.linear import block_diagonal
from jaxlsrl.numerics.precision import full_precision, positive_or_one
from jaxlsrl.numerics.sigma import Gaussian


@full_precision
def joint_gaussian(moments: Moments, *, whitened: bool = False) -> Gaussian:
    """The mean and covariance of [φ(s, a), r, φ(s')], Eq. 13 of the SPPI paper.

    φ(s, a) has one block of features an action. With `whitened`, features are in the basis of
    `moments.whitener`, which keeps float32 accurate; `moments.unwhiten` maps weights back.
    """
    if not whitened:
        moments = rebase(moments, jnp.eye(moments.num_features, dtype=moments.sums.dtype))
    n = moments.num_features
    sums = moments.sums / positive_or_one(moments.counts.sum())
    state, outcome = slice(1, n + 1), slice(n + 1, None)
    cross = sums[:, state, outcome].reshape(-1, n + 1)
    outcomes = sums[:, outcome, outcome].sum(axis=0)
    second = jnp.block([[block_diagonal(sums[:, state, state]), cross], [cross.T, outcomes]])
    mean = jnp.concatenate([sums[:, 0, state].ravel(), sums[:, 0, outcome].sum(axis=0)])
    return Gaussian(mean, second - jnp.outer(mean, mean))


def project(gaussian: Gaussian, basis: Array) -> Gaussian:
    """Replaces the leading `len(basis)` entries v by basisᵀ v."""

    def apply(x: Array) -> Array:
        return jnp.concatenate([basis.T @ x[: len(basis)], x[len(basis) :]])

    return Gaussian(apply(gaussian.mean), apply(apply(gaussian.covariance).T))
