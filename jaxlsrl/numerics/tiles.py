"""Sums over many rows, taken one cache-sized tile at a time."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlsrl._jax import loops
from jaxlsrl._jax.derivatives import with_derivative
from jaxlsrl._jax.platforms import in_tiles, sort_by_group, true_first
from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl.numerics.precision import compensated_add
from jaxlsrl.numerics.whitening import sketch_rows

# Up to this many additions into one total, plain float32 sums lose too little to correct.
_SHORT_SUM = 64

R = TypeVar("R")  # a pytree of arrays with one entry a row
T = TypeVar("T")
# (a tile's rows, which of its slots hold a real row) -> that tile's terms, as a pytree
TileFunction: TypeAlias = Callable[[R, Array], T]


@pytree
class Tiling:
    """Tile k holds the rows `order[first[k]:stop[k]]`, and adds to total number `group[k]`."""

    order: Array | None  # None leaves the rows in place
    first: Array
    stop: Array
    group: Array
    count: Array  # the tiles from here on are empty
    size: int = static()
    num_groups: int = static()

    def slots(self, k: Array) -> tuple[Array, Array]:
        """The row in each slot of tile k, and whether the slot is filled."""
        position = self.first[k] + jnp.arange(self.size, dtype=jnp.int32)
        filled = position < self.stop[k]
        position = jnp.where(filled, position, 0)
        return position if self.order is None else self.order[position], filled


def in_place(wanted: Array, size: int) -> Tiling:
    """Tiles of neighbouring rows, which end at the last wanted row."""
    end = jnp.where(wanted, jnp.arange(1, len(wanted) + 1, dtype=jnp.int32), 0).max()
    return _first_rows(None, len(wanted), end, size)


def packed(wanted: Array, size: int) -> Tiling:
    """Tiles of the wanted rows alone."""
    order, count = true_first(wanted)
    return _first_rows(order, len(wanted), count, size)


def _first_rows(order: Array | None, rows: int, end: Array, size: int) -> Tiling:
    first = jnp.arange(0, rows, size, dtype=jnp.int32)
    stop, group = jnp.minimum(first + size, end), jnp.zeros_like(first)
    return Tiling(order, first, stop, group, -(-end // size), size, 1)


def by_group(group: Array, wanted: Array, num_groups: int, size: int) -> Tiling:
    """Tiles that each hold wanted rows of one group."""
    order, members = sort_by_group(group, wanted, num_groups)
    tiles = -(-members // size)
    row_end, tile_end = jnp.cumsum(jnp.stack([members, tiles]), axis=1, dtype=jnp.int32)
    k = jnp.arange(len(group) // size + num_groups, dtype=jnp.int32)
    owner = jnp.sum(k[:, None] >= tile_end[:-1], axis=1, dtype=jnp.int32)
    first = (row_end - members)[owner] + (k - (tile_end - tiles)[owner]) * size
    return Tiling(order, first, row_end[owner], owner, tile_end[-1], size, num_groups)


def take(rows: R, index: Array) -> R:
    return jax.tree.map(lambda x: jnp.asarray(x).at[index].get(mode="promise_in_bounds"), rows)


def _zeros(function: TileFunction[R, T], rows: R, tiling: Tiling) -> T:
    def first_tile() -> T:
        index, filled = tiling.slots(jnp.array(0))
        return function(take(rows, index), filled)

    terms = jax.eval_shape(first_tile)
    return jax.tree.map(lambda x: jnp.zeros((tiling.num_groups, *x.shape), x.dtype), terms)


def _add(totals: T, group: Array, terms: T) -> T:
    def add(total: Array, term: Array) -> Array:
        return lax.dynamic_update_index_in_dim(total, total[group] + term, group, 0)

    return jax.tree.map(add, totals, terms)


def _add_compensated(totals: T, lost: T, group: Array, terms: T) -> tuple[T, T]:
    def add(total: Array, dropped: Array, term: Array) -> tuple[Array, Array]:
        updated, remainder = compensated_add(total[group], dropped[group], term)
        return total.at[group].set(updated), dropped.at[group].set(remainder)

    pairs = jax.tree.map(add, totals, lost, terms)
    return jax.tree.transpose(jax.tree.structure(totals), None, pairs)


def _sum_filled_tiles(function: TileFunction[R, T], rows: R, tiling: Tiling) -> T:
    zeros = _zeros(function, rows, tiling)
    long_sum = len(tiling.first) > _SHORT_SUM * tiling.num_groups

    def add_tile(k: Array, carry: tuple[T, T | None]) -> tuple[T, T | None]:
        (totals, lost), (index, filled) = carry, tiling.slots(k)
        terms = function(take(rows, index), filled)
        if lost is None:
            return _add(totals, tiling.group[k], terms), None
        return _add_compensated(totals, lost, tiling.group[k], terms)

    return loops.fori_loop(tiling.count, add_tile, (zeros, zeros if long_sum else None))[0]


def _sum_every_tile(function: TileFunction[R, T], rows: R, tiling: Tiling) -> T:
    """The same sum with static shapes, which reverse mode needs.

    Rows are gathered before the loop: inside it, each tile's cotangent would span every row.
    """
    index, filled = jax.vmap(tiling.slots)(jnp.arange(len(tiling.first)))

    def add_tile(totals: T, tile: tuple[R, Array, Array]) -> tuple[T, None]:
        return _add(totals, tile[2], jax.checkpoint(function, prevent_cse=False)(*tile[:2])), None

    tiles = (take(rows, index), filled, tiling.group)
    return loops.scan(add_tile, _zeros(function, rows, tiling), tiles)[0]


def sum_tiles(function: TileFunction[R, T], rows: R, tiling: Tiling) -> T:
    """Each group's sum of `function` over its tiles, on a leading axis.

    `rows` is a pytree of arrays with one entry a row. `function` is a `Partial`, so that its own
    arrays are differentiated too.
    """
    return with_derivative(_sum_filled_tiles, _sum_every_tile)(function, rows, tiling)


def _tile_size(width: int) -> int:
    """About 2 MB, but never fewer rows than a sketch of such vectors has."""
    return max(2**19 // width, 2048, sketch_rows(width))


def sum_rows(
    function: TileFunction[R, T],
    rows: R,
    wanted: Array,
    width: int,
    few: bool = False,
) -> T:
    """The sum of `function` over tiles that cover the wanted rows, each about `width` wide.

    If `few` rows are wanted as a rule, they are first packed together.
    """
    size = _tile_size(width)
    if few:
        size = min(size, max(512 * max(len(wanted) // 8192, 1), sketch_rows(width)))
    if len(wanted) <= 2 * size:
        return function(rows, jnp.ones_like(wanted))

    def total(size: int) -> T:
        tiling = (packed if few else in_place)(wanted, size)
        return jax.tree.map(lambda x: x[0], sum_tiles(function, rows, tiling))

    return in_tiles(total, size, len(wanted), width)


def map_rows(function: Callable[[R], T], rows: R, width: int) -> T:
    """`function(rows)`, tile by tile, so that only its results pass through main memory."""
    total = jax.tree.leaves(rows)[0].shape[0]
    count = -(-total // _tile_size(width))
    if not isinstance(count, int) or count <= 2:  # an exported batch's size is a symbol
        return function(rows)
    return in_tiles(partial(_map_tiles, function, rows), -(-total // count), total, width)


def _map_tiles(function: Callable[[R], T], rows: R, size: int) -> T:
    total = jax.tree.leaves(rows)[0].shape[0]
    count = -(-total // size)

    def by_tile(function: Callable[[R], T], rows: R) -> T:
        def fill(k: Array, results: T) -> T:  # the last tile shifts back to fit
            tile = function(
                jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, k * size, size), rows)
            )
            place = partial(lax.dynamic_update_slice_in_dim, start_index=k * size, axis=0)
            return jax.tree.map(place, results, tile)

        return loops.fori_loop(count, fill, loops.zeros_like(function, rows))

    def recomputing(function: Callable[[R], T], rows: R) -> T:
        """For reverse mode, which would otherwise keep every intermediate of every row."""

        def as_tiles(x: Array) -> Array:
            padding = [(0, count * size - total)] + [(0, 0)] * (x.ndim - 1)
            return jnp.pad(x, padding, mode="edge").reshape(count, size, *x.shape[1:])

        apply = jax.checkpoint(lambda tile: function(tile), prevent_cse=False)
        results = lax.map(apply, jax.tree.map(as_tiles, rows))
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:total], results)

    return with_derivative(by_tile, recomputing)(function, rows)
