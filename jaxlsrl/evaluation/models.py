"""The choice between a table and smooth features, and what each learns from the log."""

from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxlsrl._jax.programs import untraced
from jaxlsrl._jax.transforms import jit
from jaxlsrl._jax.types import Scalar
from jaxlsrl.checks import is_concrete
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.evaluation.columns import Steps, relevance
from jaxlsrl.evaluation.log import Log
from jaxlsrl.evaluation.logger import Logger
from jaxlsrl.evaluation.regression import Basis
from jaxlsrl.evaluation.sampling import draw_rows, spread_out
from jaxlsrl.evaluation.smooth import Smooth
from jaxlsrl.evaluation.table import Table, indexed
from jaxlsrl.features import base, standardize, tabular
from jaxlsrl.features.base import FeatureMap, Sparse
from jaxlsrl.features.from_log import Kernels, robust_scaling, sample_rows
from jaxlsrl.models.behaviour import Choices, fit_behaviour
from jaxlsrl.numerics import whitening
from jaxlsrl.numerics.precision import positive_or_one, scramble

_CENTERS = 256
_WIDTHS = (0.6, 2.0)  # times the typical distance of a state from the mean
# For values and for visits. The last for the kernels' values leaves little but a constant.
_RIDGES = ([0.01, 0.1, 1.0, 10.0, 1000.0], [0.01, 0.1])
_WHITENED_RIDGES = ([0.001, 1.0], [0.001])  # for the user's features
_MOST_FEATURES = 4096
_SAMPLE = 2048
_LEARNED_FROM = 40_000  # rows


def model_for(
    key: Array, data: Transitions, log: Log, features: FeatureMap | None, ridge: Scalar | None
) -> Table | Smooth:
    """The model of the log's states, from the user's `features` if there are any."""
    if features is None and is_concrete(data) and _suits_a_table(data, log):
        features = tabular(data)
    elif features is None and not is_concrete(data) and _has_ids(data):
        raise ValueError("Under jit or vmap, pass features, such as lsrl.features.tabular(states).")
    if features is not None:
        features = _sparse_if_one_hot(base.as_feature_map(features, data.obs), data)
        if is_table(features, data):
            return Table(*jit(indexed)(data, features))
        if (size := base.output_of(features, data.obs).size) > _MOST_FEATURES:
            raise ValueError(
                f"estimate_value takes up to {_MOST_FEATURES:,} features that are not a table, but "
                f"these are {size:,}. Leave `features` out, and it makes its own."
            )
    learn = _learned if untraced() and is_concrete(key, data, log) else _standardized
    return _smooth(key, data, log, *learn(key, data, log), features, cast(Array, ridge))


def is_table(features: FeatureMap, data: Transitions) -> bool:
    output = base.output_of(features, data.obs)
    return isinstance(output, Sparse) and len(output.indices) == 1


def _has_ids(data: Transitions) -> bool:
    return data.space.encoded or (data.obs.ndim == 1 and data.obs.dtype.kind == "i")


def _suits_a_table(data: Transitions, log: Log) -> bool:
    """Whether the states are ids, or recur so often that few new ones are to come."""
    one_step = is_concrete(log) and log.one_step
    if _has_ids(data) and not one_step:
        return True
    real = np.asarray(data.weight) > 0
    weight, obs = np.maximum(np.asarray(data.weight)[real], 1), np.asarray(data.obs)[real]
    rows = np.ascontiguousarray(obs.reshape(len(obs), -1))
    state = np.unique(rows.view(f"V{rows.strides[0]}").ravel(), return_inverse=True)[1]
    pair = np.unique(state * data.num_actions + np.asarray(data.action)[real], return_inverse=True)
    new_states, new_pairs = (
        (np.bincount(x, weight) < 2).sum() / weight.sum() for x in (state, pair[1])
    )
    if not one_step:
        return bool(new_states < 0.05 and new_pairs < 0.2)
    # Importance ratios need no pair to recur. But only a table can learn a logger that reads ids.
    return bool(
        new_pairs < 0.01 or (_has_ids(data) and data.propensity is None and new_states < 0.5)
    )


def _sparse_if_one_hot(features: FeatureMap, data: Transitions) -> FeatureMap:
    """A user's own one-hot function gets the guarantees of a table."""
    if isinstance(base.output_of(features, data.obs), Sparse):
        return features
    one_hot = jit(_is_one_hot)(features, data)
    return Partial(_as_index, features) if is_concrete(one_hot) and one_hot else features


def _is_one_hot(features: FeatureMap, data: Transitions) -> Array:
    def holds(obs: Array) -> Array:
        phi = base.dense(features, obs[None])
        return ((phi != 0).sum() == 1) & (phi.max() == 1)

    rows = row_tools.clean(data)
    return jax.lax.map(holds, jnp.concatenate([rows.obs, rows.next_obs]), batch_size=256).all()


def _as_index(features: FeatureMap, obs: Array) -> Sparse:
    phi = base.dense(features, obs[None])[0]
    return Sparse(jnp.argmax(phi != 0), jnp.ones(()), len(phi))


def _learned(key: Array, data: Transitions, log: Log) -> tuple[tuple[Array, Array], Array]:
    """Coordinates of the states and the next states, and the logger's chances."""
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    rows, weight = jax.tree.map(np.asarray, (jit(row_tools.clean)(data), log.weight))
    scaling = robust_scaling(rng, rows.obs, weight)
    here, ahead = scaling.rows(rows.obs), scaling.rows(rows.next_obs)
    chances = data.propensity
    if chances is None:
        legal = np.asarray(jit(_legal)(data))
        held_out = (rng.random(len(log.copies)) < 0.2)[np.asarray(log.block)]
        behaviour = fit_behaviour(rng, Choices(here, rows.action, legal), weight, held_out)
        chances = jnp.asarray(behaviour.chances(here, legal))
    steps = Steps(here, ahead, rows.action, rows.reward, np.asarray(log.decay), weight)
    sample = sample_rows(rng, weight, _LEARNED_FROM)
    factors = relevance(rng, Steps(*(x[sample] for x in steps))).astype(np.float32)
    return (jnp.asarray(here * factors), jnp.asarray(ahead * factors)), chances


def _standardized(key: Array, data: Transitions, log: Log) -> tuple[tuple[Array, Array], Array]:
    """`_learned` for a traced log: plain standardisation, and the actions' frequencies."""
    rows = row_tools.clean(data)
    scaling = jax.vmap(standardize(rows.obs, log.weight))
    odds = _legal(data) * jax.ops.segment_sum(log.weight, rows.action, data.num_actions)
    chances = odds / odds.sum(axis=1, keepdims=True) if data.propensity is None else data.propensity
    return (scaling(rows.obs), scaling(rows.next_obs)), chances


def _legal(data: Transitions) -> Array:
    if data.legal is None:
        return jnp.ones((len(data), data.num_actions), bool)
    return row_tools.where_rows(data.weight > 0, data.legal, True)


@jit
def _smooth(
    key: Array,
    data: Transitions,
    log: Log,
    points: tuple[Array, Array],
    chances: Array,
    features: FeatureMap | None,
    ridge: Array | None,
) -> Smooth:
    rows, dtype = row_tools.clean(data), log.reward.dtype
    points, total = (points[0].astype(dtype), points[1].astype(dtype)), log.weight.sum()
    logger = Logger(rows.action, row_tools.where_rows(log.weight > 0, chances, 1).astype(dtype))
    seed = scramble(scramble(jax.random.key_data(key)[0]) + jax.random.key_data(key)[1])
    size = _SAMPLE if features is None else _SAMPLE + 2 * base.output_of(features, rows.obs).size
    sample = draw_rows(~seed, log.weight, size)
    usual = _RIDGES if features is None else _WHITENED_RIDGES
    ridges = [jnp.asarray(x if ridge is None else [ridge], dtype) for x in usual]
    if features is None:
        centers = spread_out(seed, points[0], log.weight, _CENTERS)
        at_width = partial(_kernel_basis, centers, points[0][sample], total, ridges)
        return Smooth(
            jax.lax.map(at_width, jnp.array(_WIDTHS, dtype)), points, points, logger, seed
        )
    phi = base.dense(features, rows.obs[sample]).astype(dtype) / size**0.5
    mixing = whitening.whitener(phi, ridge=None if ridge is None else ridge / total)
    penalty = jnp.eye(len(mixing), dtype=dtype) if ridge is None else mixing.T @ mixing
    bases = jax.tree.map(lambda x: jnp.asarray(x)[None], Basis(features, mixing, penalty, *ridges))
    return Smooth(bases, (rows.obs, rows.next_obs), points, logger, seed)


def _kernel_basis(
    centers: Array, sample: Array, total: Array, ridges: list[Array], width: Array
) -> Basis:
    """Kernels of one width, mixed so that a ridge penalises a function's roughness."""
    radius = positive_or_one(jnp.sqrt(sample.var(axis=0).sum()))
    stretch = jnp.full(centers.shape[1], 3**0.5 / (width * radius))
    features = Partial(_with_constant, Kernels(stretch, centers * stretch))
    # The constant is all but spared, so that values shrink to their mean and not to 0.
    overlap = base.dense(features, centers).at[0].set(0).at[:, 0].set(0)
    overlap += 1e-3 * jnp.eye(_CENTERS, dtype=centers.dtype).at[0, 0].set(1e-3)
    smooth = whitening.invert(jnp.linalg.cholesky(overlap).T)
    phi = base.dense(features, sample) @ smooth / len(sample) ** 0.5
    white = whitening.whitener(phi, ridge=0.1 / total)
    return Basis(features, smooth @ white, white.T @ white, *ridges)


def _with_constant(kernels: Kernels, x: Array) -> Array:
    """The kernels, with a constant in the place of the first."""
    return jnp.where(jnp.arange(_CENTERS) == 0, 1, kernels(x))
