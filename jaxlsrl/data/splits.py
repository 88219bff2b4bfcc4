"""Episodes as the unit of holding out and of resampling, since their rows are not independent."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl.checks import is_concrete
from jaxlsrl.data.rows import continues_previous
from jaxlsrl.data.transitions import Transitions


def episode_numbers(data: Transitions) -> Array:
    """Each row's episode, counted from 0 over the real rows.

    Without an `episode` field, one ends at a terminal or where the next row starts elsewhere.
    """
    xp: Any = np if is_concrete(data) else jnp  # JAX would compile for each number of rows
    real = xp.asarray(data.weight) > 0
    if data.episode is None:
        first = ~xp.asarray(continues_previous(data)) if data.start is None else data.start
        numbers = xp.maximum(
            xp.cumsum((xp.asarray(first) | (xp.arange(len(real)) == 0)) & real) - 1, 0
        )
    else:
        ids = xp.asarray(data.episode)
        size = {} if xp is np else {"size": len(data)}
        numbers = xp.unique(xp.where(real, ids, ids[real.argmax()]), return_inverse=True, **size)[1]
    return jax.device_put(numbers.ravel())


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
    xp: Any = np if is_concrete(key, data, held_out) else jnp
    episode = xp.asarray(episode_numbers(data))
    count, size = episode.max() + 1, 1 << len(data).bit_length()  # few sizes, so few programs
    draws = xp.asarray(jax.random.bits(key, (size,), jnp.uint32)) >> 1
    rank = xp.argsort(
        xp.argsort(xp.where(xp.arange(size) < count, draws, np.uint32(2**31)), stable=True)
    )
    test = rank[episode] < xp.maximum(
        xp.minimum(xp.round(held_out * count.astype(float)), count - 1), 1
    )
    data = data if data.episode is not None else data.unchecked(episode=jax.device_put(episode))
    if xp is jnp:
        return weighted(data, ~test), weighted(data, test)
    if test[real := np.asarray(data.weight) > 0].all():
        raise ValueError("This log is one episode. Split it in time: data[:n] and data[n:].")
    return data[real & ~test], data[real & test]


def weighted(data: Transitions, factor: Array) -> Transitions:
    """The rows with their weights multiplied, without checking them again."""
    return data.unchecked(weight=data.weight * factor.astype(data.weight.dtype))
