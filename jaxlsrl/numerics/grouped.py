"""The one kernel: out[g] = Σ over rows i in group g of x_i y_iᵀ."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxlsrl.numerics import tiles
from jaxlsrl.numerics.transforms import on_cpu

# A tile's rows -> pairs (x, y) of shapes (T, p) and (T, q), with any row weight already in x.
# Computing them tile by tile keeps wide factors, such as features, out of main memory.
Factors = Callable[[Any], Sequence[tuple[Array, Array]]]


def outer_rows(x: Array, y: Array) -> Array:
    """Each row's outer product, flattened: (T, p) and (T, q) give (T, p·q)."""
    return (x[:, :, None] * y[:, None, :]).reshape(len(x), -1)


def sorting_pays(shape: tuple[int, ...], products: int) -> bool:
    """Whether sorting rows costs less than multiplying each into every group under a mask."""
    return math.prod(shape) * products > (3_000 if on_cpu() else 100_000)


def grouped_product(
    factors: Factors, rows: Any, groups: tuple[Array, ...], shape: tuple[int, ...], wanted: Array
) -> list[Array]:
    """One array of shape (*shape, p, q) for each pair that `factors` gives.

    Args:
        factors: a `jax.tree_util.Partial`; see `Factors`.
        rows: a pytree of arrays with one entry a row.
        groups: one or two integer arrays, which place each row within `shape`.
        wanted: which rows count. The factors of the others must be finite all the same.
    """
    sizes = [(x.shape[1], y.shape[1]) for x, y in jax.eval_shape(factors, rows)]
    if not sorting_pays(shape, sum(p * q for p, q in sizes)):
        masked = Partial(partial(_masked_products, shape), factors)
        width = shape[-1] * max(q for _, q in sizes)
        return tiles.sum_rows(masked, (rows, groups, wanted), wanted, width)
    count = math.prod(shape)
    group = jnp.where(wanted, jnp.ravel_multi_index(groups, shape, mode="clip"), count)
    # Large tiles multiply faster, but each group's last tile is on average half empty.
    size = min(max(len(group) // (6 * count) // 32 * 32, 64), 4096)
    sums = tiles.sum_tiles(Partial(_products, factors), rows, tiles.by_group(group, count, size))
    return [total.reshape(*shape, *total.shape[1:]) for total in sums]


def _products(factors: Factors, rows: Any, filled: Array) -> list[Array]:
    return [jnp.where(filled[:, None], x, 0).T @ y for x, y in factors(rows)]


def _masked_products(
    shape: tuple[int, ...], factors: Factors, tile: Any, filled: Array
) -> list[Array]:
    rows, groups, wanted = tile
    members = [group[:, None] == jnp.arange(n) for group, n in zip(groups, shape, strict=True)]
    right = members[-1] & (wanted & filled)[:, None]

    def product(x: Array, y: Array) -> Array:
        p, q = x.shape[1], y.shape[1]
        left = outer_rows(members[0], x) if len(shape) == 2 else x
        blocks = (left.T @ outer_rows(right, y)).reshape(-1, p, shape[-1], q)
        return blocks.swapaxes(1, 2).reshape(*shape, p, q)

    return [product(x, y) for x, y in factors(rows)]
