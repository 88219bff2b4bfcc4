"""What is added to each action's H = E[x xᵀ] before it is inverted."""

import jax.numpy as jnp
from jax import Array

from jaxlsrl.models.moments import Moments, basis_change
from jaxlsrl.numerics import whitening
from jaxlsrl.numerics.linear import selective_ridge, solve_blocks
from jaxlsrl.numerics.precision import positive_or_one


def ridge_whitener(moments: Moments, ridge: Array) -> Array:
    """A basis in which H plus an explicit ridge is well conditioned."""
    per_row = ridge / positive_or_one(moments.counts.sum())
    return whitening.whitener(whitening.invert(moments.whitener), moments.one_hot, per_row)


def regress(moments: Moments, ridge: Array | None, targets: Array) -> Array:
    """(H + ridge)⁻¹ targets for each action, with (A, n, k) targets."""
    if ridge is None:
        return solve_blocks(regularized_gram(moments, None), targets)
    whitener = ridge_whitener(moments, ridge)
    change = basis_change(moments, whitener)
    gram = _with_ridge(change.T @ moments.mean("x", "x") @ change, whitener, moments.counts, ridge)
    return change @ solve_blocks(gram, change.T @ targets)


def _with_ridge(gram: Array, whitener: Array, counts: Array, ridge: Array) -> Array:
    """Adds λI to sums in the user's coordinates, as that looks on whitened means."""
    unit = whitener.T @ whitener / positive_or_one(counts.sum())
    # An absent action gets weights of 0, even when the ridge is 0.
    absent = (counts == 0)[:, None, None] * jnp.eye(len(whitener), dtype=gram.dtype)
    return gram + ridge * unit + absent


def default_prior(moments: Moments, strength: float = 1e-2, floor: float = 1e-8) -> Array:
    """P = strength · G + floor · diag G: the least second moment that counts as evidence.

    It scales with the features, so a change of units changes nothing. The diagonal term hides the
    directions that float32 cannot resolve, in both precisions alike.
    """
    scaled = jnp.sqrt(positive_or_one(moments.mean_squares()))[:, None] * moments.whitener
    return strength * moments.pooled() + floor * scaled.T @ scaled


def default_ridge(gram: Array, prior: Array, one_hot: Array) -> Array:
    """Fills in only the directions that the blocks of `gram` leave undetermined."""
    identity = jnp.eye(gram.shape[-1], dtype=gram.dtype)
    # With one-hot features those are known exactly: the states without rows.
    return jnp.where(one_hot, identity * (gram == 0), selective_ridge(gram, prior))


def action_priors(moments: Moments) -> Array:
    """Each action's share of the default prior. An absent action takes all of it."""
    return positive_or_one(moments.mean("1", "1")) * default_prior(moments)


def regularized_gram(moments: Moments, ridge: Array | None) -> Array:
    """Each action's H with the given or the default ridge, (A, n, n)."""
    gram = moments.mean("x", "x")
    if ridge is None:
        return gram + default_ridge(gram, action_priors(moments), moments.one_hot)
    return _with_ridge(gram, moments.whitener, moments.counts, ridge)


def tried_features(moments: Moments, ridge: Array | None) -> Array:
    """(A, n): whether the log supports choosing the action where the feature is non-zero.

    That is every action that occurs; but on one-hot features under the default ridge, only those
    taken in the state.
    """
    visited = jnp.diagonal(moments.mean("x", "x"), axis1=1, axis2=2) > 0
    return jnp.where(moments.one_hot & (ridge is None), visited, moments.counts[:, None] > 0)
