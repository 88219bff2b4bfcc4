"""A policy looks too good on the log it was learned from. This measures by how much."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.transforms import jit
from jaxlsrl.data.rows import clean
from jaxlsrl.data.splits import blocks
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.numerics.precision import scramble


@jit
def halves(data: Transitions) -> Array:
    """Which (T,) rows are in the second of two random halves of the episodes.

    An episode's contents decide, so it keeps its half when the log is reordered, split or joined.
    """
    block = blocks(data)
    hashes = jax.ops.segment_sum(_row_hashes(data), block, len(data) + 20)
    # Episodes that happen to be equal must still fall independently, so the copies are numbered.
    order = jnp.argsort(hashes)
    copy = jnp.arange(len(hashes)) - jnp.searchsorted(hashes[order], hashes[order])
    hashes = hashes.at[order].add(scramble(copy))
    return scramble(hashes)[block] % 2 == 1


def _row_hashes(data: Transitions) -> Array:
    """A hash of each row that ignores its precision; 0 for padding."""
    rows = clean(data, jnp.zeros_like(data.obs[0]))
    fields = rows.obs, rows.action, rows.reward, rows.next_obs
    numbers = jnp.column_stack([x.reshape(len(data), -1).astype(jnp.float32) for x in fields])
    words = jax.lax.bitcast_convert_type(numbers, jnp.uint32)
    words = scramble(words + scramble(jnp.arange(numbers.shape[1])))
    return jnp.where(data.weight > 0, scramble(words.sum(axis=1, dtype=jnp.uint32)), 0)
