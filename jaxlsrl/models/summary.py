"""From rows to `Moments`, in two passes: one finds a whitener, and one multiplies."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxlsrl._jax.transforms import NARROW, compiled
from jaxlsrl.checks import is_concrete
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.rows import Rows
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features import base
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.models.moments import Moments
from jaxlsrl.models.partition import Partition
from jaxlsrl.numerics import tiles, whitening
from jaxlsrl.numerics.grouped import Factors, grouped_product
from jaxlsrl.numerics.linear import MAX_DENSE_UNKNOWNS
from jaxlsrl.numerics.precision import positive_or_one

_STORED_FEATURES = 2**19


def summarize(
    data: Transitions, features: FeatureMap, *, partition: Partition | None = None
) -> Moments:
    """Everything that SPPI and LAM-API need to know about the rows, in constant size.

    With a `partition`, each of its components gets its own sums, and SPPI one Gaussian for each.
    """
    features = base.as_feature_map(features, data.obs)
    moments = unchecked_summary(data, features, partition)
    if is_concrete(moments) and not moments.valid:
        row_tools.raise_cause(data, features)
    return moments


@compiled
def unchecked_summary(
    data: Transitions, features: FeatureMap, partition: Partition | None
) -> Moments:
    """`summarize`, with NaN in place of errors."""
    source = _feature_source(data, features)
    basis = _find_basis(source, data.weight, None)
    factors = Partial(_factors, source.read, basis.whitener, basis.whitener)
    return _moments(data, features, basis, factors, source.arrays, partition)


def summary_and_rows(
    data: Transitions, features: FeatureMap, ridge: Array | None = None, *, keep_next: bool = True
) -> tuple[Moments, Rows]:
    """The moments, in a basis that suits the `ridge`, and every row with x and y for observations.

    This is for use inside compiled code. Without `keep_next`, y is used tile by tile, not stored.
    """
    source = _feature_source(data, features)
    basis = _find_basis(source, data.weight, ridge)
    read = Partial(_read_whitened, source.read, basis.whitener)
    rows = tiles.map_rows(read, source.arrays, len(basis.whitener))
    if keep_next:
        factors, arrays = Partial(_factors, Partial(_unchanged), None, None), rows
    else:  # XLA drops the halves of `rows` and of `source` that go unused
        factors = Partial(_factors, Partial(_with_obs, source.read), None, basis.whitener)
        arrays = (source.arrays, rows.obs)
    return _moments(data, features, basis, factors, arrays, None), rows


class _Source(NamedTuple):
    """Row-aligned arrays, and the function that turns any tile of them into rows of features."""

    arrays: Any
    read: Callable[[Any], Rows]


class _Basis(NamedTuple):
    whitener: Array
    one_hot: Array


def _feature_source(data: Transitions, features: FeatureMap) -> _Source:
    """A small log's features are computed once; a large log's on every pass, to save memory."""
    read = Partial(_read, features, row_tools.filler(data))
    if len(data) * dense_size(data, features) > _STORED_FEATURES:
        return _Source(data, read)
    return _Source(read(data), Partial(_unchanged))


def _read(features: FeatureMap, stand_in: Array, data: Transitions) -> Rows:
    return row_tools.featurize(row_tools.clean(data, stand_in), features)


def _read_whitened(read: Callable[[Any], Rows], whitener: Array, tile: Any) -> Rows:
    rows = read(tile)
    x, y = (whitening.apply(whitener, phi) for phi in (rows.obs, rows.next_obs))
    return rows._replace(obs=x, next_obs=y)


def _unchanged(rows: Rows) -> Rows:
    return rows


def _with_obs(read: Callable[[Any], Rows], tile: Any) -> Rows:
    return read(tile[0])._replace(obs=tile[1])


def _moments(
    data: Transitions,
    features: FeatureMap,
    basis: _Basis,
    factors: Factors,
    arrays: Any,
    partition: Partition | None,
) -> Moments:
    space, group, count = data.space, data.action, data.num_actions
    if partition is not None:
        _require_room(partition.size * count * (2 * len(basis.whitener) + 2) ** 2)
        group, count = partition.assign(data) * count + group, partition.size * count
    sums = _symmetric(grouped_product(factors, arrays, group, count, data.weight > 0))
    if partition is not None:
        sums = sums.reshape(partition.size, data.num_actions, *sums.shape[1:])
    sums *= jnp.where(row_tools.is_valid(data), 1, jnp.nan)
    return Moments(sums, *basis, features, space, partition)


def _require_room(entries: int) -> None:
    if entries > MAX_DENSE_UNKNOWNS**2:
        raise ValueError(
            f"This partition needs {entries:,} sums; the limit is {MAX_DENSE_UNKNOWNS**2:,}. Use "
            "fewer components or features."
        )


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


def _find_basis(source: _Source, weight: Array, ridge: Array | None) -> _Basis:
    source, weight, ridge = jax.lax.stop_gradient((source, weight, ridge))
    n, real = jax.eval_shape(source.read, source.arrays).obs.shape[1], weight > 0
    indexed = (source.arrays, jnp.arange(len(weight), dtype=jnp.int32))
    sides, dense_tiles = tiles.sum_rows(Partial(_survey, source.read), indexed, real, n)
    sketch, one_hot = jnp.vstack([whitening.sketch(side) for side in sides]), dense_tiles == 0
    total = positive_or_one(jnp.where(real, weight, 0).sum().astype(sketch.dtype))
    per_row = None if ridge is None else ridge / total
    return _Basis(whitening.whitener(sketch / jnp.sqrt(2 * total), one_hot, per_row), one_hot)


def _survey(read: Callable[[Any], Rows], tile: Any, filled: Array) -> tuple[list[Array], Array]:
    """A tile's φ(s) and φ(s') with random signs, and 1 if some of them are not one-hot."""
    rows, index = read(tile[0]), tile[1]
    phi, next_phi, weight = rows.obs, rows.next_obs, jnp.where(filled, rows.weight, 0)
    sides = [
        whitening.with_random_signs(phi, weight, 2 * index),
        whitening.with_random_signs(next_phi, weight * rows.continuing, 2 * index + 1),
    ]

    def one_hot(*sides: Array) -> Array:
        return jnp.stack(
            [((x != 0).astype(jnp.int32) + (x < 0)).sum(axis=1) <= 1 for x in sides]
        ).all()

    # Most features give themselves away in the first row.
    verdict = jax.lax.cond(one_hot(phi[:1]), one_hot, lambda *_: False, phi, next_phi)
    return sides, 1 - verdict.astype(phi.dtype)


def _factors(
    read: Callable[[Any], Rows], for_x: Array | None, for_y: Array | None, tile: Any, counted: Array
) -> list[tuple[Array, Array]]:
    """The blocks of z zᵀ on and above its diagonal, for z = √weight · [1, r, x, y].

    `for_x` and `for_y` are the whitener, or None where `read` gives x or y already.
    """
    rows = read(tile)
    counted &= rows.weight > 0
    root = jnp.where(counted, jnp.sqrt(jnp.where(counted, rows.weight, 1)), 0)
    blocks = [
        jnp.stack([root, root * rows.reward]),
        *whitening.in_blocks(root[:, None] * rows.obs, for_x),
        *whitening.in_blocks((root * rows.continuing)[:, None] * rows.next_obs, for_y),
    ]
    if for_x is not None or rows.obs.shape[1] <= NARROW:  # joining would transpose wide stored rows
        blocks[:2] = [jnp.vstack(blocks[:2])]
    return list(itertools.combinations_with_replacement(blocks, 2))


def _symmetric(upper: list[Array]) -> Array:
    """The matrices whose blocks are `upper`, row by row, with r moved to its place after x."""
    count = math.isqrt(2 * len(upper))
    block = dict(zip(itertools.combinations_with_replacement(range(count), 2), upper, strict=True))
    sums = jnp.block(
        [[block[i, j] if i <= j else block[j, i].mT for j in range(count)] for i in range(count)]
    )
    order = np.insert(np.delete(np.arange(sums.shape[-1]), 1), sums.shape[-1] // 2, 1)
    return sums[:, order[:, None], order]
