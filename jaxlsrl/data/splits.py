"""Episodes as the unit of holding out and of resampling, since their rows are not independent."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax.transforms import jit
from jaxlsrl.checks import is_concrete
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


def split(key: Array, data: Transitions, held_out: float = 0.2) -> tuple[Transitions, Transitions]:
    """Divides a log at random into two, by whole episodes.

    Args:
        key: a JAX random key.
        data: a log of two or more episodes.
        held_out: the share of the episodes that goes into the second part.

    Returns:
        `(train, test)`, which keep the log's coding and actions. Under a JAX transform each has
        all the rows, with weight 0 on those of the other.

    Example:
        >>> table = dict(s=[0, 1, 2, 3], a=[0, 1, 0, 1], r=[1, 0, 0, 1])
        >>> data = lsrl.from_table(table, obs="s", action="a", reward="r", terminal=True)
        >>> [len(part) for part in lsrl.split(jax.random.key(0), data, held_out=0.25)]
        [3, 1]
    """
    if is_concrete(held_out) and not 0 < held_out < 1:
        raise ValueError(f"held_out must be strictly between 0 and 1, but is {held_out}.")
    episode, test = _draw_episodes(key, data, held_out)
    data = data if data.episode is not None else data.unchecked(episode=episode)
    if not is_concrete(test):
        return weighted(data, ~test), weighted(data, test)
    real, chosen = np.asarray(data.weight) > 0, np.asarray(test)
    if chosen[real].all():
        raise ValueError("This log is one episode. Split it in time: data[:n] and data[n:].")
    return data[real & ~chosen], data[real & chosen]


@jit
def _draw_episodes(key: Array, data: Transitions, share: float) -> tuple[Array, Array]:
    """Each row's episode, and whether it is among a random `share` of them."""
    episode = episode_numbers(data)
    count, number = episode.max() + 1, jnp.arange(len(data))
    draws = jax.random.bits(key, number.shape, jnp.uint32) >> 1
    rank = jnp.argsort(jnp.argsort(jnp.where(number < count, draws, jnp.uint32(2**31))))
    return episode, rank[episode] < jnp.maximum(jnp.minimum(jnp.round(share * count), count - 1), 1)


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
