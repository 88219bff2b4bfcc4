"""A policy's value where states do not recur, by many doubly robust estimates.

For any value function V and any weights w on the rows,

    estimate = mean V(start) + Σ w · (r + γ V(s') − V(s))

is right if V is the policy's value function, or if w is how often the policy would take each row.
LSTD on rows reweighted to the policy gives both, for each feature map and ridge, and a table of
cells gives further w. Each V is paired with each w, on episodes that V was not fitted to. How much
the pairs disagree measures the error of approximation.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl._jax.transforms import jit
from jaxlsrl.evaluation import horizon
from jaxlsrl.evaluation.cells import cell_visits
from jaxlsrl.evaluation.log import Log, Measure
from jaxlsrl.evaluation.logger import Logger
from jaxlsrl.features import base
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.numerics.grouped import grouped_product
from jaxlsrl.numerics.precision import positive_or_one
from jaxlsrl.numerics.tiles import map_rows

_FOLDS = 4
_FEW_STARTS = 20
# Weights that interpolate are positive. Past the first share of negative ones to positive, a value
# begins to be an extrapolation, and at the second it is nothing else.
_INTERPOLATING, _EXTRAPOLATING = 0.2, 0.6


@pytree
class Basis:
    """Features x = φ(s) · `mixing` that are about orthonormal, and the ridge's matrix on them."""

    features: FeatureMap
    mixing: Array
    penalty: Array


class _Fits(NamedTuple):
    """Value functions and visits. The leading axis runs over their settings."""

    values: Array  # (K, T) at each row's state, in the first stage
    residuals: Array  # (K, B, T) Bellman residuals
    visits: Array  # (J, B, T)


@pytree
class Smooth:
    """The feature maps, and the log's states as each part of the estimate sees them."""

    bases: Basis  # several, stacked along a leading axis
    ridges: Array  # in rising order
    states: tuple[Array, Array]  # what the features take: (T, ...) states and next states
    points: tuple[Array, Array]  # what the cells take: (T, d) coordinates of the same
    logger: Logger
    key: Array
    weighing: int = static()  # how many of the ridges give visits; a larger one would bias them

    def measure(self, log: Log, chances: Array | None) -> Measure:
        """The value of the policy with these (T, A) chances, or with None that of the logger."""
        return _measure(self, log, *self.logger.ratios(log, chances))


@jit
def _measure(model: Smooth, log: Log, ratio: Array, untried: Array) -> Measure:
    fits = jax.lax.map(lambda basis: _fit(model, basis, log, ratio), model.bases)
    values, residuals, regressed = (x.reshape(-1, *x.shape[2:]) for x in fits)
    visits = jnp.concatenate([regressed, cell_visits(model.key, log, model.points, ratio)])
    estimates, influence = jax.lax.map(lambda x: _corrected(log, visits, *x), (values, residuals))

    # An estimate beyond what the rewards allow is wrong by at least its excess.
    allowed = jnp.clip(estimates, *log.return_range()[0])
    error = (influence**2).sum(axis=1) + (estimates - allowed) ** 2
    # Off policy, LSTD's solution can be one that backups flee from. Under a horizon they overflow.
    sound = jnp.isfinite(error) & (visits.sum(axis=(1, 2)) > 0)
    error, allowed = jnp.where(sound, error, jnp.inf), jnp.where(sound, allowed, 0)
    # After one step every pair with the importance ratios is unbiased, so the tightest is best.
    tightest = jnp.zeros_like(error).at[error[:, -1].argmin(), -1].set(1)
    share = jnp.where(log.one_step, tightest, _by_precision(error))
    value = (share * allowed).sum()
    disagreement = (share * (allowed - value) ** 2).sum()
    influence = jnp.einsum("kj,kbj->b", share, jnp.where(sound[:, None], influence, 0))

    trust, total = _by_precision(error[:, : len(regressed)]).sum(axis=0), visits[-1].sum(axis=0)
    uncovered = ~log.one_step * _extrapolated(regressed.sum(axis=1), trust)
    uncovered += untried * total.sum() + log.on_a_handful(total)
    best = share.sum(axis=1).argmax()
    outcomes = log.spread(values[best] + residuals[best, 0])
    value = jnp.where(sound.any(), value, jnp.nan)
    return Measure(value, influence, disagreement, uncovered, total, outcomes)


def _corrected(log: Log, visits: Array, values: Array, residuals: Array) -> tuple[Array, Array]:
    """One value function's (J,) estimates, and the blocks' influence on each."""
    corrections, start = (visits * residuals).sum(axis=1), log.start @ values
    influence, correction = corrections + log.start * (values - start), corrections.sum(axis=1)
    # After one step the weights are importance ratios scaled to sum to 1, which cancels the mean.
    influence -= log.one_step * visits.sum(axis=1) * correction[:, None]
    return start + correction, log.by_block(influence.T)


def _by_precision(error: Array) -> Array:
    """Shares that sum to 1, in inverse proportion to the squared errors."""
    share = jnp.where(error == error.min(), 1, error.min() / positive_or_one(error))
    return share / share.sum()


def _extrapolated(visits: Array, trust: Array) -> Array:
    """From 0 to 1, how far regressions with these (J, T) visits reach beyond the log."""
    negative = jnp.maximum(-visits, 0).sum(axis=1) / jnp.maximum(visits, 0).sum(axis=1)
    negative = trust @ jnp.where(negative < 1, negative, 1)
    return jnp.clip((negative - _INTERPOLATING) / (_EXTRAPOLATING - _INTERPOLATING), 0, 1) ** 2


def _fit(model: Smooth, basis: Basis, log: Log, ratio: Array) -> _Fits:
    """One feature map's value functions, each row's from the other folds, and its visits."""
    # Scaled to count as many rows as they are worth, which is what a ridge is measured against.
    weight = log.weight * ratio * (log.weight @ ratio) / (log.weight @ ratio**2)
    fold = (log.block.astype(jnp.uint32) * jnp.uint32(0x9E3779B9) >> 30).astype(jnp.int32)
    rows = (*model.states, log.reward, log.decay, weight)
    sums = grouped_product(Partial(_factors, basis), rows, fold, _FOLDS, weight > 0)
    gram, onward, rewards = sums[0], sums[1], sums[2][..., 0]
    starts = Partial(_start_factors, basis.features)
    mean = grouped_product(starts, (rows[0], log.start), fold, 1, log.start > 0, few=True)
    start = mean[0][0, 0] @ basis.mixing

    def values(ridge: Array) -> tuple[Array, Array]:
        def without(k: Array) -> tuple[Array, Array]:
            G, C, b = (x.sum(axis=0) - x[k] for x in (gram, onward, rewards))
            return horizon.dense_values(G + ridge * basis.penalty, C, b, log.horizon)

        return jax.lax.map(without, jnp.arange(_FOLDS))

    def visits(ridge: Array) -> Array:
        whole = gram.sum(axis=0) + ridge * basis.penalty
        return horizon.dense_visits(whole, onward.sum(axis=0), start, log.horizon)

    weights = (
        *jax.lax.map(values, model.ridges),
        jax.lax.map(visits, model.ridges[: model.weighing]),
    )
    weights = jax.tree.map(lambda x: x @ basis.mixing.T, weights)
    # One long episode has one start, which all the folds must share.
    shared = (log.start > 0).sum() < _FEW_STARTS
    read = Partial(_read_fits, basis.features, weights, shared)
    found = map_rows(read, (*rows, fold), len(basis.mixing))
    return _Fits(*(jnp.moveaxis(x, 0, -1) for x in found))


def _factors(basis: Basis, rows: tuple[Array, ...], counted: Array) -> list[tuple[Array, Array]]:
    obs, next_obs, reward, decay, weight = rows
    x, y = (basis.mixing.T @ base.dense(basis.features, s).T for s in (obs, next_obs))
    weighted = x * jnp.where(counted, weight, 0)
    return [(weighted, x), (weighted, y * decay), (weighted, reward[None])]


def _start_factors(
    features: FeatureMap, rows: tuple[Array, Array], counted: Array
) -> list[tuple[Array, Array]]:
    return [(jnp.where(counted, rows[1], 0)[None], base.dense(features, rows[0]).T)]


def _read_fits(
    features: FeatureMap, weights: tuple[Array, ...], shared: Array, rows: tuple[Array, ...]
) -> _Fits:
    """`_Fits` for some rows, which lie along the first axis."""
    obs, next_obs, reward, decay, weight, fold = rows
    phi, next_phi, index = (
        base.dense(features, obs),
        base.dense(features, next_obs),
        jnp.arange(len(fold)),
    )
    now = jnp.einsum("tn,kfbn->tfkb", phi, weights[0])
    later = jnp.einsum("tn,kfbn->tfkb", next_phi, weights[1])[index, fold]
    residuals = reward[:, None, None] + decay[:, None, None] * later - now[index, fold]
    values = jnp.where(shared, now.mean(axis=1), now[index, fold])[..., 0]
    return _Fits(
        values, residuals, weight[:, None, None] * jnp.einsum("tn,jbn->tjb", phi, weights[2])
    )
