"""From rows to `Moments`, in two passes: one finds a whitener, and one multiplies."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxlsrl.checks import is_concrete
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features import base
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.models.moments import Moments
from jaxlsrl.numerics import tiles, whitening
from jaxlsrl.numerics.grouped import grouped_product
from jaxlsrl.numerics.linear import MAX_DENSE_UNKNOWNS
from jaxlsrl.numerics.precision import positive_or_one
from jaxlsrl.numerics.transforms import compiled


def summarize(data: Transitions, features: FeatureMap) -> Moments:
    """Everything that SPPI and LAM-API need to know about the rows, in constant size."""
    features = base.as_feature_map(features)
    moments, valid = _summarize(data, features)
    if is_concrete(valid) and not valid:
        row_tools.raise_cause(data, features)
    return moments


@compiled
def _summarize(data: Transitions, features: FeatureMap) -> tuple[Moments, Array]:
    moments = moments_of(data, features)
    return moments, moments.valid


def moments_of(data: Transitions, features: FeatureMap) -> Moments:
    """`summarize`, for use inside compiled code."""
    space, n = data.space, dense_size(data, features)
    stand_in = row_tools.filler(data)
    whitener, one_hot = _find_whitener(*jax.lax.stop_gradient((data, features, stand_in)), n)
    factors = Partial(_factors, features, whitener, stand_in)
    head, cross, tail = grouped_product(
        factors, data, (data.action,), (data.num_actions,), data.weight > 0
    )
    sums = jnp.block([[head, cross], [cross.mT, tail]])
    sums *= jnp.where(row_tools.is_valid(data), 1, jnp.nan)
    return Moments(sums, whitener, one_hot, features, space)


def dense_size(data: Transitions, features: FeatureMap) -> int:
    """The number of features, unless their dense matrices would be too large."""
    n = int(base.output_of(features, data.obs).size)
    if (unknowns := n * data.num_actions) > MAX_DENSE_UNKNOWNS:
        raise ValueError(
            f"{n:,} features and {data.num_actions} actions need a dense {unknowns:,} x "
            f"{unknowns:,} matrix ({4e-9 * unknowns**2:.1f} GB in float32); the limit is "
            f"{MAX_DENSE_UNKNOWNS:,}. Use fewer features, or method='lspi' with sparse ones, such "
            "as lsrl.features.tabular or lsrl.features.tiles."
        )
    return n


def _find_whitener(
    data: Transitions, features: FeatureMap, stand_in: Array, n: int
) -> tuple[Array, Array]:
    real = data.weight > 0
    survey = Partial(_survey, features, stand_in)
    sketch, squares, dense_rows = tiles.sum_rows(survey, (data, jnp.arange(len(data))), real, n)
    total = 2 * positive_or_one(jnp.where(real, data.weight, 0).sum().astype(sketch.dtype))
    one_hot = dense_rows == 0
    return whitening.whitener(sketch / jnp.sqrt(total), jnp.sqrt(squares / total), one_hot), one_hot


def _survey(
    features: FeatureMap, stand_in: Array, tile: Any, filled: Array
) -> tuple[Array, Array, Array]:
    """A tile's sketch, each feature's sum of squares, and the count of rows that are not one-hot."""
    data, index = tile
    rows = row_tools.clean(data, stand_in)
    sketches, squares, dense_rows = [], [], []
    for side, phi in enumerate(row_tools.featurize(rows, features)):
        scaled = phi * jnp.sqrt(rows.weight * filled).astype(phi.dtype)[:, None]
        sketches.append(whitening.sketch(scaled, 2 * index + side))
        squares.append((scaled**2).sum(axis=0))
        entries = jnp.where(phi < 0, 2, phi != 0).astype(phi.dtype).sum(axis=1)
        dense_rows.append((entries > 1).sum(dtype=phi.dtype))
    return jnp.vstack(sketches), squares[0] + squares[1], dense_rows[0] + dense_rows[1]


def _factors(
    features: FeatureMap, whitener: Array, stand_in: Array, data: Transitions
) -> list[tuple[Array, Array]]:
    """Three of the four blocks of z zᵀ, split after [1, x, r]; the fourth follows by symmetry."""
    rows = row_tools.clean(data, stand_in)
    x, y = (phi @ whitener for phi in row_tools.featurize(rows, features))
    head = jnp.column_stack([jnp.ones(len(x), x.dtype), x, rows.reward.astype(x.dtype)])
    weight = rows.weight.astype(x.dtype)[:, None]
    return [(weight * head, head), (weight * head, y), (weight * y, y)]
