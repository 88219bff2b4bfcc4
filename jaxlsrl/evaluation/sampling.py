"""Ways to spend time on only some of a log's rows. Draws are hashes, which compile quickly."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax import loops
from jaxlsrl.numerics import tiles
from jaxlsrl.numerics.precision import positive_or_one, scramble

R = TypeVar("R")
T = TypeVar("T")

_TILE = 1024
_CANDIDATES = 4096


def _uniforms(seed: Array, count: int) -> Array:
    """Numbers in (0, 1), from a uint32 `seed`."""
    bits = scramble(jnp.arange(count, dtype=jnp.uint32) + scramble(seed))
    return ((bits >> 9).astype(jnp.float32) + 0.5) / 2**23


def draw_rows(seed: Array, weight: Array, count: int) -> Array:
    """The indices of `count` rows, drawn in proportion to `weight`."""
    reach = jnp.cumsum(weight.astype(jnp.float32))
    return jnp.searchsorted(reach, _uniforms(seed, count) * reach[-1])


def thinned(seed: Array, weight: Array, most: int) -> Array:
    """Weights that are right on average, with about `most` above 0 if there were more."""
    chance = jnp.minimum(most * weight / weight.sum(), 1)
    kept = (_uniforms(seed, len(weight)) < chance) * weight / positive_or_one(chance)
    return jnp.where((weight > 0).sum() > most, kept, weight)


def spread_out(seed: Array, points: Array, weight: Array, count: int) -> Array:
    """`count` of the (T, d) points of positive weight, drawn as in k-means++.

    Any first few of them are spread out too. They repeat once all have been taken.
    """
    candidates = points[draw_rows(seed, weight, _CANDIDATES)].T

    def draw(nearest: Array, turn: Array) -> tuple[Array, Array]:
        # The winner of a race between exponentials is drawn in proportion to its rate.
        chosen = candidates[:, jnp.argmin(nearest / jnp.log(_uniforms(turn, _CANDIDATES)))]
        return jnp.minimum(nearest, ((candidates - chosen[:, None]) ** 2).sum(axis=0)), chosen

    far = jnp.full(_CANDIDATES, 1e20, points.dtype)
    return loops.scan(draw, far, seed + jnp.arange(1, count + 1, dtype=jnp.uint32))[1]


def map_wanted(function: Callable[[R], T], rows: R, wanted: Array) -> T:
    """`function(rows)` in the `wanted` rows, a tile at a time, and zeros in the others."""
    tiling = tiles.packed(wanted, min(_TILE, len(wanted)))

    def fill(k: Array, results: T) -> T:
        index, filled = tiling.slots(k)
        place, tile = jnp.where(filled, index, len(wanted)), function(tiles.take(rows, index))
        return jax.tree.map(lambda x, new: x.at[place].set(new, mode="drop"), results, tile)

    return loops.fori_loop(tiling.count, fill, loops.zeros_like(function, rows))
