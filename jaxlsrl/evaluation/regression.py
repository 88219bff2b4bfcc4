"""A policy's values and visits on one feature map, by LSTD on rows that are reweighted to it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxlsrl._jax.pytree import pytree
from jaxlsrl.evaluation import horizon
from jaxlsrl.evaluation.log import Log
from jaxlsrl.evaluation.sampling import map_wanted, thinned
from jaxlsrl.features import base
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.numerics.grouped import grouped_product

_FOLD_BITS = 2
_FOLDS = 2**_FOLD_BITS
_FEW_STARTS = 20
_MOST_FITTED = 40_000  # rows; the residuals of all of them then correct the fit


@pytree
class Basis:
    """Features x = φ(s) · `mixing` that are about orthonormal, and the ridges to try on them."""

    features: FeatureMap
    mixing: Array
    penalty: Array  # a ridge's matrix on x
    ridges: Array  # (K,) for values
    weak_ridges: Array  # (J,) for visits, which a strong one would pull toward the logger's


class Fits(NamedTuple):
    """For each ridge, in each of B stages."""

    values: Array  # (K, T) at the start states, in the first stage
    residuals: Array  # (K, B, T) Bellman residuals, of values fitted to the other folds
    visits: Array  # (J, B, T)


class _Rows(NamedTuple):
    obs: Array
    next_obs: Array
    reward: Array
    decay: Array
    weight: Array
    start: Array
    fold: Array


def regress(seed: Array, basis: Basis, log: Log, states: tuple[Array, Array], ratio: Array) -> Fits:
    """The fits for the policy with these (T,) importance ratios, at the rows that it needs."""
    # Scaled to count as many rows as they are worth, which is what a ridge is measured against.
    weight = log.weight * ratio * (log.weight @ ratio) / (log.weight @ ratio**2)
    # Steps of the golden ratio fill the folds evenly, and follow no period of the log.
    fold = log.block.astype(jnp.uint32) * jnp.uint32(0x9E3779B9) >> (32 - _FOLD_BITS)
    rows = _Rows(*states, log.reward, log.decay, weight, log.start, fold.astype(jnp.int32))
    few = rows._replace(
        weight=thinned(seed, weight, _MOST_FITTED), start=thinned(seed, log.start, _MOST_FITTED)
    )
    wanted = few.weight + few.start > 0
    sums = grouped_product(Partial(_factors, basis), few, rows.fold, _FOLDS, wanted)
    gram, onward, rewards, start = sums[0], sums[1], sums[2][:, 0], sums[2][:, 1].sum(axis=0)

    def values(ridge: Array) -> tuple[Array, Array]:
        def without(k: Array) -> tuple[Array, Array]:
            G, C, b = (x.sum(axis=0) - x[k] for x in (gram, onward, rewards))
            return horizon.dense_values(G + ridge * basis.penalty, C, b, log.horizon)

        return jax.lax.map(without, jnp.arange(_FOLDS))

    def visits(ridge: Array) -> Array:
        G = gram.sum(axis=0) + ridge * basis.penalty
        return horizon.dense_visits(G, onward.sum(axis=0), start, log.horizon)

    solved = (*jax.lax.map(values, basis.ridges), jax.lax.map(visits, basis.weak_ridges))
    # One long episode has one start, which all the folds must share.
    shared = (log.start > 0).sum() < _FEW_STARTS
    read = Partial(_read, basis.features, [x @ basis.mixing.T for x in solved], shared)
    fits = map_wanted(read, rows, weight + log.start > 0)
    return Fits(*(jnp.moveaxis(x, 0, -1) for x in fits))


def _factors(basis: Basis, rows: _Rows, counted: Array) -> list[tuple[Array, Array]]:
    x, y = (base.dense(basis.features, s) @ basis.mixing for s in (rows.obs, rows.next_obs))
    weight, start = (jnp.where(counted, w, 0) for w in (rows.weight, rows.start))
    weighted, scalars = x.T * weight, jnp.stack([weight * rows.reward, start])
    return [(weighted, x.T), (weighted, y.T * rows.decay), (scalars, x.T)]


def _read(features: FeatureMap, weights: list[Array], shared: Array, rows: _Rows) -> Fits:
    """`Fits` for some rows, which here lie along the first axis."""
    phi, next_phi = base.dense(features, rows.obs), base.dense(features, rows.next_obs)
    own = jnp.arange(len(phi)), rows.fold
    now = jnp.einsum("tn,kfbn->tfkb", phi, weights[0])
    later = jnp.einsum("tn,kfbn->tfkb", next_phi, weights[1])[own]
    residuals = rows.reward[:, None, None] + rows.decay[:, None, None] * later - now[own]
    visits = rows.weight[:, None, None] * jnp.einsum("tn,jbn->tjb", phi, weights[2])
    return Fits(jnp.where(shared, now.mean(axis=1), now[own])[..., 0], residuals, visits)
