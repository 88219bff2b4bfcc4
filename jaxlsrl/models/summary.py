"""From rows to `Moments`, in two passes: one finds a whitener, and one multiplies."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxlsrl.checks import is_concrete
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.rows import Rows
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features import base
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.models.moments import Moments
from jaxlsrl.models.partition import Partition
from jaxlsrl.numerics import tiles, whitening
from jaxlsrl.numerics.grouped import grouped_product
from jaxlsrl.numerics.linear import MAX_DENSE_UNKNOWNS
from jaxlsrl.numerics.precision import positive_or_one
from jaxlsrl.numerics.transforms import compiled

_STORED_FEATURES = 2**19


def summarize(
    data: Transitions, features: FeatureMap, *, partition: Partition | None = None
) -> Moments:
    """Everything that SPPI and LAM-API need to know about the rows, in constant size.

    With a `partition`, each of its components gets its own sums, and SPPI one Gaussian for each.
    """
    features = base.as_feature_map(features)
    moments = unchecked_summary(data, features, partition)
    if is_concrete(moments) and not moments.valid:
        row_tools.raise_cause(data, features)
    return moments


@compiled
def unchecked_summary(
    data: Transitions, features: FeatureMap, partition: Partition | None
) -> Moments:
    """`summarize`, with NaN in place of errors."""
    return moments_of(data, features, feature_source(data, features), partition)


class Source(NamedTuple):
    """Row-aligned arrays, and the function that turns any tile of them into rows of features."""

    arrays: Any
    read: Callable[[Any], Rows]


def feature_source(data: Transitions, features: FeatureMap) -> Source:
    """A small log's features are computed once; a large log's on every pass, to save memory."""
    read = Partial(_read, features, row_tools.filler(data))
    if len(data) * dense_size(data, features) > _STORED_FEATURES:
        return Source(data, read)
    return Source(read(data), Partial(_unchanged))


def _read(features: FeatureMap, stand_in: Array, data: Transitions) -> Rows:
    return row_tools.featurize(row_tools.clean(data, stand_in), features)


def _unchanged(rows: Rows) -> Rows:
    return rows


def moments_of(
    data: Transitions,
    features: FeatureMap,
    source: Source,
    partition: Partition | None = None,
    ridge: Array | None = None,
) -> Moments:
    """`summarize`, for use inside compiled code, in a basis that suits the `ridge` if given."""
    space, group, count = data.space, data.action, data.num_actions
    whitener, one_hot = _find_whitener(*jax.lax.stop_gradient((source, data.weight, ridge)))
    if partition is not None:
        _require_room(partition.size * count * (2 * len(whitener) + 2) ** 2)
        group, count = partition.assign(data) * count + group, partition.size * count
    factors = Partial(_factors, source.read, whitener)
    sums = _symmetric(grouped_product(factors, source.arrays, group, count, data.weight > 0))
    if partition is not None:
        sums = sums.reshape(partition.size, data.num_actions, *sums.shape[1:])
    sums *= jnp.where(row_tools.is_valid(data), 1, jnp.nan)
    return Moments(sums, whitener, one_hot, features, space, partition)


def _require_room(entries: int) -> None:
    if entries > MAX_DENSE_UNKNOWNS**2:
        raise ValueError(
            f"This partition needs {entries:,} sums; the limit is {MAX_DENSE_UNKNOWNS**2:,}. Use "
            "fewer components or features."
        )


def whitened_rows(source: Source, whitener: Array) -> Rows:
    """Every row, with x for `obs`. XLA never computes y, for `next_obs`, if it goes unused."""
    return tiles.map_rows(Partial(_whitened, source.read, whitener), source.arrays, len(whitener))


def _whitened(read: Callable[[Any], Rows], whitener: Array, tile: Any) -> Rows:
    rows = read(tile)
    x, y = (whitening.apply(whitener, phi) for phi in (rows.obs, rows.next_obs))
    return rows._replace(obs=x, next_obs=y)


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


def _find_whitener(source: Source, weight: Array, ridge: Array | None) -> tuple[Array, Array]:
    n, real = jax.eval_shape(source.read, source.arrays).obs.shape[1], weight > 0
    indexed = (source.arrays, jnp.arange(len(weight), dtype=jnp.int32))
    sketch, dense_tiles = tiles.sum_rows(Partial(_survey, source.read), indexed, real, n)
    total, one_hot = (
        positive_or_one(jnp.where(real, weight, 0).sum().astype(sketch.dtype)),
        dense_tiles == 0,
    )
    per_row = None if ridge is None else ridge / total
    return whitening.whitener(sketch / jnp.sqrt(2 * total), one_hot, per_row), one_hot


def _survey(read: Callable[[Any], Rows], tile: Any, filled: Array) -> tuple[Array, Array]:
    """A tile's sketch of φ(s) and φ(s'), and 1 if some of them are not one-hot."""
    rows, index = read(tile[0]), tile[1]
    phi, next_phi, weight = rows.obs, rows.next_obs, jnp.where(filled, rows.weight, 0)
    sketches = [
        whitening.sketch(phi, weight, 2 * index),
        whitening.sketch(next_phi, weight * rows.continuing, 2 * index + 1),
    ]

    def one_hot(*sides: Array) -> Array:
        return jnp.stack(
            [((x != 0).astype(jnp.int32) + (x < 0)).sum(axis=1) <= 1 for x in sides]
        ).all()

    # Most features give themselves away in the first row.
    verdict = jax.lax.cond(one_hot(phi[:1]), one_hot, lambda *_: False, phi, next_phi)
    return jnp.vstack(sketches), 1 - verdict.astype(phi.dtype)


def _factors(
    read: Callable[[Any], Rows], whitener: Array, tile: Any, counted: Array
) -> list[tuple[Array, Array]]:
    """The blocks of z zᵀ on and above its diagonal, with √weight on both sides."""
    rows = read(tile)
    counted &= rows.weight > 0
    root = jnp.where(counted, jnp.sqrt(jnp.where(counted, rows.weight, 1)), 0)
    x = whitening.apply_in_blocks(whitener, root[:, None] * rows.obs)
    y = whitening.apply_in_blocks(whitener, (root * rows.continuing)[:, None] * rows.next_obs)
    x[0] = jnp.vstack([root, x[0]])
    x[-1] = jnp.vstack([x[-1], root * rows.reward])
    return list(itertools.combinations_with_replacement(x + y, 2))


def _symmetric(upper: list[Array]) -> Array:
    """The matrices whose blocks on and above the diagonal are `upper`, row by row."""
    count = math.isqrt(2 * len(upper))
    block = dict(zip(itertools.combinations_with_replacement(range(count), 2), upper, strict=True))
    return jnp.block(
        [[block[i, j] if i <= j else block[j, i].mT for j in range(count)] for i in range(count)]
    )
