"""Summaries of steps of unequal length, which must serve a discount that is not yet known.

A row of duration d needs the factor γ^d, which is smooth in log(1 + 4d) for every γ. So each row
is shared among the nearest of a fixed set of durations, by the weights of Lagrange interpolation,
and each of those durations keeps sums of its own.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

COUNT = 72
_NEAREST, _SPACING = 8, 0.3  # these leave an error of about 1e-6 in γ^d
_BELOW = _NEAREST // 2 - 1
DURATIONS = np.expm1(_SPACING * (np.arange(COUNT) - _BELOW)) / 4
LONGEST = 5e7


def by_duration(duration: Array, sums_of: Callable[[Array, Array], Array]) -> Array:
    """The sums for each of `DURATIONS`, along the leading axis.

    `sums_of(cell, factor)` sums the rows of each of `COUNT` cells, with their weights multiplied by
    a positive factor.
    """
    position = jnp.log1p(4 * duration) / _SPACING
    cell = jnp.minimum(position.astype(jnp.int32), COUNT - _NEAREST)
    offsets = np.arange(_NEAREST)
    gaps = position - cell + _BELOW - offsets[:, None]
    shares = [
        gaps[offsets != j].prod(axis=0) / float((j - offsets[offsets != j]).prod()) for j in offsets
    ]
    # Shares can be negative, so 1 is added to each, and its sums are taken off again.
    factors = 1 + jnp.stack([*shares, jnp.zeros_like(position)])
    sums = lax.map(jax.checkpoint(lambda factor: sums_of(cell, factor)), factors)
    total = sum(jnp.roll(sums[j] - sums[-1], j, axis=0) for j in offsets)
    return total * jnp.where((duration <= LONGEST).all(), 1, jnp.nan)


def discounted(sums: Array, discount: Array) -> Array:
    """The sums over all durations, with each next state's features multiplied by γ^(d − 1)."""
    size = sums.shape[-1]
    factor = jnp.where(discount > 0, discount, 1) ** jnp.asarray(DURATIONS - 1, sums.dtype)
    scale = jnp.where(jnp.arange(size) > size // 2, factor[:, None], 1)
    return jnp.einsum("k...ij,ki,kj->...ij", sums, scale, scale)
