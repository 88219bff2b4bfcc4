"""What is added to each action's H = E[x xᵀ] before it is inverted."""

import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.types import Scalar
from jaxlsrl.models.moments import Moments, basis_change
from jaxlsrl.numerics import whitening
from jaxlsrl.numerics.linear import selective_ridge, solve_blocks
from jaxlsrl.numerics.precision import positive_or_one


def ridge_whitener(moments: Moments, ridge: Scalar) -> Array:
    """A basis in which H plus an explicit ridge is well conditioned."""
    per_row = jnp.asarray(ridge) / positive_or_one(moments.counts.sum())
    return whitening.whitener(whitening.invert(moments.whitener), moments.one_hot, per_row)


def regress(
    moments: Moments, ridge: Scalar | None, targets: Array, pull: Array | None = None
) -> Array:
    """(H + ridge)⁻¹ targets for each action, with (A, n, k) targets.

    The default ridge pulls the last column of the result toward `pull`, if given, and not toward 0.
    """
    if ridge is None:
        added = ridge_blocks(moments, None)
        targets = targets if pull is None else targets.at[..., -1].add(added @ pull)
        return solve_blocks(moments.mean("x", "x") + added, targets)
    whitener = ridge_whitener(moments, ridge)
    change = basis_change(moments, whitener)
    gram = change.T @ moments.mean("x", "x") @ change + _explicit(whitener, moments.counts, ridge)
    return change @ solve_blocks(gram, change.T @ targets)


def _explicit(whitener: Array, counts: Array, ridge: Scalar) -> Array:
    """λI on sums in the user's coordinates, as that looks on whitened means."""
    unit = whitener.T @ whitener / positive_or_one(counts.sum())
    # An absent action gets weights of 0, even when the ridge is 0.
    return unit * ridge + (counts == 0)[:, None, None] * jnp.eye(len(whitener), dtype=unit.dtype)


def least_evidence(moments: Moments, strength: float = 1e-2, floor: float = 1e-8) -> Array:
    """P = strength · G + floor · diag G: the least second moment that counts as evidence.

    It scales with the features, so a change of units changes nothing. The diagonal term hides the
    directions that float32 cannot resolve, in both precisions alike.
    """
    scaled = jnp.sqrt(positive_or_one(moments.mean_squares()))[:, None] * moments.whitener
    return strength * moments.pooled() + floor * scaled.T @ scaled


def default_ridge(gram: Array, prior: Array, one_hot: Array | bool) -> Array:
    """Fills in only the directions that the blocks of `gram` leave undetermined."""
    identity = jnp.eye(gram.shape[-1], dtype=gram.dtype)
    # With one-hot features those are known exactly: the states without rows.
    return jnp.where(one_hot, identity * (gram == 0), selective_ridge(gram, prior))


def action_priors(moments: Moments) -> Array:
    """Each action's share of the default prior. An absent action takes all of it."""
    return positive_or_one(moments.mean("1", "1")) * least_evidence(moments)


def ridge_blocks(moments: Moments, ridge: Scalar | None) -> Array:
    """The given or the default ridge for each action's H, (A, n, n)."""
    if ridge is None:
        return default_ridge(moments.mean("x", "x"), action_priors(moments), moments.one_hot)
    return _explicit(moments.whitener, moments.counts, ridge)


def support_ridge(moments: Moments, gram: Array, ridge: Scalar | None) -> Array:
    """The ridge on the second moment of LAM-API's support.

    The paper has none there, so beside an explicit ridge this only averts a singular matrix.
    """
    eps = float(jnp.finfo(gram.dtype).eps)
    prior = least_evidence(moments, *(() if ridge is None else (eps**0.5, eps / 10)))
    diagonal = moments.one_hot & (gram == jnp.diag(jnp.diag(gram))).all()
    return default_ridge(gram[None], prior[None], diagonal)[0]


def tried_features(moments: Moments, ridge: Scalar | None) -> Array:
    """(A, n): whether the log supports choosing the action where the feature is non-zero.

    That is every action that occurs; but on one-hot features under the default ridge, only those
    taken in the state.
    """
    present = moments.counts[:, None] > 0
    visited = jnp.diagonal(moments.mean("x", "x"), axis1=1, axis2=2) > 0
    in_table = visited if ridge is None else present & visited.any(axis=0)
    return jnp.where(moments.one_hot, in_table, present)
