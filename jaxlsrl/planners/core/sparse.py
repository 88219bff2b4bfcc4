"""The problem of a log whose features are sparse, in the user's own coordinates."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features import base
from jaxlsrl.features.base import Sparse
from jaxlsrl.features.discrete import StateTable, Tabular
from jaxlsrl.models.summary import Log
from jaxlsrl.models.survey import reward_origin
from jaxlsrl.numerics.bins import Bins
from jaxlsrl.numerics.precision import positive_or_one
from jaxlsrl.planners.core import prior as priors
from jaxlsrl.planners.core.basis import Basis
from jaxlsrl.planners.core.prior import Prior, Table
from jaxlsrl.planners.core.problem import Problem
from jaxlsrl.planners.core.settings import Settings
from jaxlsrl.planners.core.sparse_rows import SparseRows, TableRows, states
from jaxlsrl.planners.core.sparse_values import OverlappingValues, SparseValues, TableValues
from jaxlsrl.rules import allowed_actions

MAX_SPARSE_UNKNOWNS = 20_000_000  # GMRES keeps some thirty vectors of this length

# Overlapping features always leave H singular, and one that few rows touch is poorly determined.
# So their default ridge is worth one row, or in a thin log this share of a feature's mean rows; and
# then this share of H's diagonal.
_THIN_SHARE, _DIAGONAL_SHARE = 4e-3, 1e-4


def build(log: Log, settings: Settings, by_state: bool) -> Problem:
    """The problem whose points are the rows' next states, or `by_state` in a table, its states."""
    data, rows = log.data, row_tools.clean(log.data)
    phi, ahead = (base.evaluate(log.features, obs) for obs in (rows.obs, rows.next_obs))
    assert isinstance(phi, Sparse) and isinstance(ahead, Sparse)
    actions, n, dtype = data.num_actions, phi.size, jnp.result_type(phi.values, rows.reward)
    if actions * n > MAX_SPARSE_UNKNOWNS:
        raise ValueError(
            f"{n:,} features and {actions} actions make {actions * n:,} unknowns; the limit is "
            f"{MAX_SPARSE_UNKNOWNS:,}. lsrl.features.tabular(data) keeps only the logged states."
        )
    settings, weight = settings.cast(dtype), rows.weight.astype(dtype)
    psi = Sparse(rows.action[:, None] * n + phi.indices, phi.values.astype(dtype), actions * n)
    ahead, bins = (
        Sparse(ahead.indices, ahead.values.astype(dtype), n),
        Bins.of(psi.indices, psi.size),
    )
    gram, one_hot = bins.sum(weight[:, None] * psi.values**2), psi.indices.shape[1] == 1
    tried = (gram > 0).reshape(actions, n)
    if settings.ridge is not None:
        tried = tried.any(axis=1, keepdims=True) & tried.any(axis=0)
    onward = rows.onward(settings.discount).astype(dtype)
    allowed = allowed_actions(ahead, tried, row_tools.next_legal(data))
    points = SparseRows(psi, bins, weight, onward, ahead, rows.continuing, allowed)

    ridge, reward, zero = settings.ridge, rows.reward.astype(dtype), jnp.zeros((), dtype)
    prior, unit = Prior(zero, reward, zero, zero, jnp.array(False)), zero
    if ridge is None:
        prior, unit = _default_prior(points, data, reward, tried, settings.discount)
        ridge = zero if one_hot else _overlap_ridge(points, gram)
    ridge = jnp.where(gram == 0, 1, ridge)
    b = points.weighted_sum(prior.rewards) + (ridge.reshape(actions, n) * prior.q).ravel()
    if by_state and isinstance(log.features, Tabular | StateTable) and data.next_legal is None:
        points = TableRows.of(points, allowed_actions(states(ahead), tried))
    plain = SparseValues(points, b, ridge, gram + ridge, settings.discount, prior.exits)
    equations = TableValues(**vars(plain)) if one_hot else OverlappingValues.of(plain)

    usage = points.weighted_sum(jnp.ones_like(weight)).reshape(actions, n)
    counts = jnp.zeros(actions, dtype).at[rows.action].add(weight)
    baseline = jnp.full(n, prior.level * unit)
    basis = Basis(
        log.features, data.space, jnp.array(one_hot), tried, counts, usage, prior.level, baseline
    )
    valid = (
        row_tools.is_valid(data)
        & (weight > 0).any()
        & jnp.isfinite(gram.sum() + ahead.values.sum())
    )
    return Problem.of(equations, basis, settings, valid)


def _overlap_ridge(rows: SparseRows, gram: Array) -> Array:
    touches = rows.bins.sum(rows.weight[:, None] * (rows.psi.values != 0))
    worth = jnp.minimum(_THIN_SHARE * touches.sum() / jnp.maximum((touches > 0).sum(), 1), 1)
    return (worth / positive_or_one(touches) + _DIAGONAL_SHARE) * gram


def _default_prior(
    rows: SparseRows, data: Transitions, reward: Array, tried: Array, discount: Array
) -> tuple[Prior, Array]:
    """`default_prior` with a reward for each row; and the weight of every feature that makes 1."""
    real, endless = rows.weight > 0, ~((data.weight > 0) & data.terminal).any()
    here, there = rows.psi.values.sum(axis=1), rows.ahead.values.sum(axis=1)
    height = jax.lax.stop_gradient(here[real.argmax()])
    sums = jnp.stack([jnp.where(real, here, height), jnp.where(rows.wanted, there, height)])
    unit = jnp.allclose(sums, height, rtol=1e-6, atol=0) * (height != 0) / positive_or_one(height)
    origin = reward_origin(data).astype(reward.dtype) * (
        endless & (unit != 0) & (data.duration is None)
    )
    if rows.psi.indices.shape[1] > 1:
        ending = rows.weight @ (1 - discount * rows.onward)
        pull, exits = (
            unit * (rows.weight @ (reward - origin)) / positive_or_one(ending),
            jnp.array(False),
        )
    else:
        origin, pull, reward, exits = _exits(rows, reward, origin, tried, endless, discount)
    level, drift = origin / (1 - discount), unit * (here - discount * there) - (1 - discount)
    relative = reward - origin - level * (drift - jax.lax.stop_gradient(drift))
    return Prior(level, relative, pull, pull, exits), unit


def _exits(
    rows: SparseRows, reward: Array, origin: Array, tried: Array, endless: Array, discount: Array
) -> tuple[Array, Array, Array, Array]:
    """A table's origin, its pull, its rewards, and whether it has states never left."""
    state, height = rows.ahead.indices[:, 0], rows.ahead.values[:, 0]
    unlisted = rows.wanted & (height == 0)  # a state with no feature gets its value as a reward
    unknown = rows.wanted & (height != 0) & ~tried.any(axis=0)[state]
    zeros, total = (
        jnp.zeros(rows.ahead.size, height.dtype),
        rows.weighted_sum(jnp.ones_like(reward)),
    )

    def mean(values: Array) -> Array:
        return (rows.weighted_sum(values) / positive_or_one(total)).reshape(tried.shape)

    arrivals = zeros.at[state].add(unknown * rows.weight)
    table = Table(
        tried,
        mean(reward - origin),
        mean(rows.onward),
        mean(unlisted | unknown) > 0,
        arrivals,
        endless,
    )
    ended = priors.endings(table)
    kept = origin * ~ended.any()
    lowest = priors.lowest_value(table._replace(reward=table.reward + (origin - kept)), discount)
    heights = zeros.at[state].max(unknown * jax.lax.stop_gradient(height))
    pull = jnp.where(ended | (heights == 0), 0, lowest / positive_or_one(heights))
    return (
        kept,
        pull,
        reward + unlisted * discount * rows.onward * lowest,
        (unlisted | unknown).any(),
    )
