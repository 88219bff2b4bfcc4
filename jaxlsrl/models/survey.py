"""The first pass over a log's rows, which finds their `Outline`."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxlsrl._jax import loops
from jaxlsrl._jax.platforms import isolated
from jaxlsrl.data.rows import Rows
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features.combine import may_be_one_hot
from jaxlsrl.models.feature_rows import FeatureRows
from jaxlsrl.models.outline import Outline, Traits
from jaxlsrl.numerics import tiles, whitening
from jaxlsrl.numerics.precision import positive_or_one, scramble

R = TypeVar("R")


def survey(source: FeatureRows, every: Array | None = None) -> Outline:
    """The outline of the rows, as judged from all of them or from about one in `every`."""
    source = jax.lax.stop_gradient(source)
    data, n, index = source.data, source.size, jnp.arange(len(source.data), dtype=jnp.int32)
    visited = real = data.weight > 0
    if every is not None:  # by a hash, as a log's rows may have a period
        visited &= (scramble(index) >> 1).astype(jnp.int32) % every == 0

    sketched = Partial(partial(_sketched, may_be_one_hot(source.features, n)), source.read)
    sides, dense_tiles = tiles.sum_rows(
        sketched, (source.arrays, index), visited, n, few=every is not None
    )
    sketch, ones = map(jnp.vstack, sides)
    total = jnp.where(real, data.weight, 0).sum().astype(sketch.dtype)
    one_hot, endless = dense_tiles == 0, ~(real & data.terminal).any()
    unit = _unit(sketch, ones) * (endless & (data.duration is None))
    origin = reward_origin(data).astype(sketch.dtype) * unit.any()
    root = sketch / jnp.sqrt(2 * positive_or_one(total) / (1 if every is None else every))
    return Outline(root, total, origin, Traits(one_hot, endless, unit))


def reward_origin(data: Transitions) -> Array:
    """The point of the rewards' range that is nearest 0, so that none is further from it."""
    reward, real = jax.lax.stop_gradient(data.reward), data.weight > 0
    low, high = reward.min(where=real, initial=jnp.inf), reward.max(where=real, initial=-jnp.inf)
    return jnp.where(low <= high, jnp.clip(0, low, high), 0)


def _unit(sketch: Array, ones: Array) -> Array:
    """Weights that give 1 in every row, from a constant feature or a constant sum; or zeros."""
    columns = jnp.column_stack([sketch, sketch.sum(axis=1)])
    height = (ones * columns).sum(axis=0) / positive_or_one((ones**2).sum())
    error = ((columns / positive_or_one(height) - ones) ** 2).sum(axis=0)
    constant = (height != 0) & (error <= (100 * jnp.finfo(error.dtype).eps) ** 2 * (ones**2).sum())
    first, n = constant.argmax(), sketch.shape[1]
    return (
        ((jnp.arange(n) == first) | (first == n)) * constant[first] / positive_or_one(height[first])
    )


def _sketched(
    may_be_table: bool, read: Callable[[R], Rows], tile: tuple[R, Array], filled: Array
) -> tuple[list[list[Array]], Array]:
    """Sketches of a tile's φ(s) and φ(s'), and of ones in their place; and 1 unless one-hot."""
    rows, index = read(tile[0]), tile[1]
    weight = jnp.where(filled, rows.weight, 0)
    signs = [
        whitening.random_signs(weight, 2 * index),
        whitening.random_signs(weight * rows.continuing, 2 * index + 1),
    ]

    def one_hot(*sides: Array) -> Array:
        active = [((x != 0).astype(jnp.int32) + (x < 0)).sum(axis=1) for x in sides]
        return (jnp.stack(active) <= 1).all()

    # Most features give themselves away in the first row.
    verdict = no = jnp.array(False)
    if may_be_table:
        maybe = loops.any_in_batch(one_hot(rows.obs[:1]))
        verdict = loops.cond(maybe, one_hot, lambda *_: no, rows.obs, rows.next_obs)
    sketch = partial(whitening.sketch, n=rows.obs.shape[1])

    def sketch_all(first: Array, second: Array, *sides: Array) -> list[list[Array]]:
        return [[sketch(x) for x in sides], [sketch(first[None]), sketch(second[None])]]

    # The signs come first, since the fence would keep a side from fusing with its features.
    sketches = isolated(sketch_all, *signs, signs[0] * rows.obs.T, signs[1] * rows.next_obs.T)
    return sketches, 1 - verdict.astype(weight.dtype)
