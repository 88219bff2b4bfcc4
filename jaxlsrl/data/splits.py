"""Episodes as the unit of holding out and of resampling, since their rows are not independent."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl.data.rows import clean, continues_previous
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.numerics.precision import scramble


def episode_numbers(data: Transitions) -> Array:
    """Each row's episode, counted from 0 over the real rows.

    Without an `episode` field, one ends at a terminal or where the next row starts elsewhere.
    """
    real = data.weight > 0
    if data.episode is None:
        first = ~continues_previous(data) if data.start is None else data.start.at[0].set(True)
        return jnp.maximum(jnp.cumsum(first & real) - 1, 0)
    ids = jnp.where(real, data.episode, data.episode[real.argmax()])
    return jnp.unique(ids, return_inverse=True, size=len(data))[1].ravel()


def start_rows(data: Transitions) -> Array:
    """Which rows begin an episode."""
    real, index = data.weight > 0, jnp.arange(len(data))
    if data.start is not None:
        return data.start & real
    episode = episode_numbers(data)
    return (
        index == jax.ops.segment_min(jnp.where(real, index, len(data)), episode, len(data))[episode]
    )


def blocks(data: Transitions, fewest: int = 10) -> Array:
    """Each row's episode; or with fewer than `fewest` of them, its stretch of the log."""
    episode, real = episode_numbers(data), data.weight > 0
    stretch = (jnp.cumsum(real) - 1) / jnp.maximum(real.sum(), 1) * 2 * fewest
    return jnp.where(
        episode.max() + 1 >= fewest, episode, jnp.maximum(stretch, 0).astype(episode.dtype)
    )


def held_out(key: Array, data: Transitions, share: float) -> Array:
    """The rows of a random `share` of the `blocks`."""
    # Steps of the golden ratio hold out close to the share; independent draws might take none.
    steps = blocks(data).astype(jnp.uint32) * jnp.uint32(0x9E3779B9)
    return (jax.random.bits(key, dtype=jnp.uint32) + steps) / 2.0**32 < share


def weighted(data: Transitions, factor: Array) -> Transitions:
    """The rows with their weights multiplied, without checking them again."""
    return data.unchecked(weight=data.weight * factor.astype(data.weight.dtype))


@jax.jit
def checksum(data: Transitions) -> Array:
    """A hash of the real rows that ignores their order and their precision."""
    rows = clean(data)
    numbers = jnp.column_stack([x.reshape(len(data), -1).astype(jnp.float32) for x in rows[:4]])
    words = scramble(
        jax.lax.bitcast_convert_type(numbers, jnp.uint32) + scramble(jnp.arange(numbers.shape[1]))
    )
    hashes = scramble(words.sum(axis=1, dtype=jnp.uint32))
    return jnp.where(data.weight > 0, hashes, 0).sum(dtype=jnp.uint32)
