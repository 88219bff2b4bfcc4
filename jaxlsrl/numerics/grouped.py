"""The one kernel: out[g] = Σ over rows i in group g of x_i y_iᵀ."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxlsrl._jax.derivatives import standard_numerics, with_derivative
from jaxlsrl._jax.platforms import in_tiles
from jaxlsrl.numerics import tiles

R = TypeVar("R")
# (a tile's rows, which of them to count) -> pairs (x, y) of shapes (p, T) and (q, T), with one
# weighted, and 0 where not counted. Computing them tile by tile keeps wide factors out of main
# memory. Rows lie along the last axis, so that loops over narrow factors are still long.
Factors: TypeAlias = Callable[[R, Array], Sequence[tuple[Array, Array]]]


def outer_columns(x: Array, y: Array) -> Array:
    """Each column's outer product, flattened: (p, T) and (q, T) give (p·q, T)."""
    if len(x) > 16:
        return _broadcast_outer(x, y)
    # Reverse mode would undo a broadcast with a sum over a leading axis, which is very slow.
    return with_derivative(_broadcast_outer, lambda x, y: jnp.vstack([row * y for row in x]))(x, y)


def _broadcast_outer(x: Array, y: Array) -> Array:
    return (x[:, None] * y).reshape(-1, y.shape[1])


def sorting_pays(num_groups: int, products: int) -> bool:
    """Whether sorting rows costs less than multiplying each into every group under a mask."""
    return num_groups > 1 and num_groups * products > 3_000


def grouped_product(
    factors: Factors[R], rows: R, group: Array, num_groups: int, wanted: Array, few: bool = False
) -> list[Array]:
    """One array of shape (num_groups, p, q) for each pair that `factors` gives.

    Args:
        factors: a `jax.tree_util.Partial`; see `Factors`.
        rows: a pytree of arrays with one entry a row.
        group: each row's group.
        wanted: which rows count. The factors of the others must be finite all the same.
        few: a hint that most rows are usually unwanted.
    """
    sizes = [(len(x), len(y)) for x, y in jax.eval_shape(factors, rows, wanted)]
    if not sorting_pays(num_groups, sum(p * q for p, q in sizes)):
        masked = Partial(partial(_masked_products, num_groups), factors)
        width = max(max(num_groups * p, q) for p, q in sizes)
        return tiles.sum_rows(masked, (rows, group, wanted), wanted, width, few)
    size = _tile_size(len(group) / num_groups)

    def sorted_sum(size: int) -> list[Array]:
        tiling = tiles.by_group(group, wanted, num_groups, size)
        return tiles.sum_tiles(Partial(_products, factors), rows, tiling)

    size = max(size // 6, 64) if few else size
    return in_tiles(sorted_sum, size, len(group), max(map(min, sizes)), num_groups)


def _tile_size(group_rows: float) -> int:
    """Large tiles multiply faster, but a group's last tile is partly empty.

    A whole number of tiles just holds a group of average size, so equal groups waste little.
    """
    room = group_rows + 3 * math.sqrt(group_rows)
    count = max(math.ceil(room / 4096), min(math.ceil(room / 1024), 4))
    return 16 * math.ceil(room / count / 16)


def _products(factors: Factors[R], rows: R, filled: Array) -> list[Array]:
    return [_product(None, x, y) for x, y in factors(rows, filled)]


def _masked_products(
    num_groups: int, factors: Factors[R], tile: tuple[R, Array, Array], filled: Array
) -> list[Array]:
    rows, group, wanted = tile
    member = None if num_groups == 1 else group == jnp.arange(num_groups)[:, None]
    pairs = factors(rows, wanted & filled)
    return [_product(member, x, y).reshape(num_groups, len(x), len(y)) for x, y in pairs]


def _product(member: Array | None, x: Array, y: Array) -> Array:
    """x yᵀ, or given a (G, T) mask, one for each group."""
    return _square(member, x) if x is y else _cross(member, x, y)


def _cross(member: Array | None, x: Array, y: Array) -> Array:
    if member is None:
        return x @ y.T
    return (outer_columns(member, x) @ y.T).reshape(-1, len(x), len(y))


@jax.custom_jvp
def _square(member: Array | None, x: Array) -> Array:
    return _cross(member, x, x)


@_square.defjvp
@standard_numerics
def _square_change(
    primals: tuple[Array | None, Array], tangents: tuple[Array | None, Array]
) -> tuple[Array, Array]:
    """The product rule's two terms are each other's transposes, so one product gives both."""
    half = _cross(primals[0], primals[1], tangents[1])
    return _square(*primals), half + half.mT
