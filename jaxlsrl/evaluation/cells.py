"""Where a policy goes, by a coarse table of the states.

Unlike a regression, a table cannot diverge or extrapolate, so it errs in other ways.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl.evaluation import horizon
from jaxlsrl.evaluation.log import Log
from jaxlsrl.evaluation.sampling import map_wanted, spread_out
from jaxlsrl.numerics.precision import positive_or_one

_MOST_CELLS = 1024
_ROWS_IN_A_CELL = 6  # that follow the policy, at least
_COARSER = 3
_LONG_LOG = 150_000  # rows, beyond which finding their cells would take most of the time


def cell_visits(
    seed: Array, log: Log, points: tuple[Array, Array], ratio: Array
) -> tuple[Array, Array]:
    """The (2, B, T) visits to each row in each stage, by a fine table and by a coarser one.

    Also gives the coarser one's `_drift`.

    Args:
        points: the (T, d) coordinates of the states, and of the next states.
        ratio: (T,) the policy's chance of each logged action, over the logger's.
    """
    weight = log.weight * ratio
    most = _MOST_CELLS // 2 if len(weight) > _LONG_LOG else _MOST_CELLS
    most = min(most, len(weight) // _ROWS_IN_A_CELL + 1)
    centers = spread_out(seed, points[0], weight > 0, most)
    # After one step the states are the log's own, which need no table.
    count = jnp.where(log.one_step, 1, jnp.clip((weight > 0).sum() // _ROWS_IN_A_CELL, 1, most))
    find, wanted = partial(_nearest, centers, count), weight + log.start > 0
    here, ahead = map_wanted(lambda pair: (find(pair[0]), find(pair[1])), points, wanted)
    fewer = most // _COARSER + 1
    merged = _nearest(centers[:fewer], count // _COARSER + 1, centers)
    fine = _visits(log, here, ahead, weight, most)
    here, ahead = merged[here], merged[ahead]
    coarse = _visits(log, here, ahead, weight, fewer)
    totals = jax.ops.segment_sum(weight, here, fewer)[:, None]
    means = jax.ops.segment_sum(weight[:, None] * points[0], here, fewer) / positive_or_one(totals)
    drift = _drift(log, points, coarse.sum(axis=0) * log.decay, means[ahead])
    return jnp.stack([fine, coarse]), drift


def _drift(log: Log, points: tuple[Array, Array], visits: Array, middles: Array) -> Array:
    """How far an episode would really get from the table's states, in the log's own radius.

    Each step puts the next state back in the middle of its cell. Inside the log those errors
    cancel. At its edge they add up: wear that only grows looks as if it had stopped.
    """
    noise = jnp.sqrt((visits**2 / jnp.maximum(log.weight, 1)) @ (points[1] - points[0]) ** 2)
    distance = jnp.maximum(jnp.abs(visits @ (points[1] - middles)) - 2 * noise, 0)
    share = log.weight / log.weight.sum()
    radius = jnp.sqrt((share @ (points[0] - share @ points[0]) ** 2).sum())
    return jnp.linalg.norm(distance) / positive_or_one(radius)


def _nearest(centers: Array, count: Array, points: Array) -> Array:
    """The index of each point's nearest among the first `count` centers."""
    index = jnp.arange(len(centers), dtype=points.dtype)
    closeness = points @ centers.T - jnp.where(index < count, (centers**2).sum(axis=1) / 2, jnp.inf)
    # Several times faster than argmax on a CPU.
    best = closeness == closeness.max(axis=1, keepdims=True)
    return jnp.where(best, index, len(centers) - 1).min(axis=1).astype(jnp.int32)


def _visits(log: Log, here: Array, ahead: Array, weight: Array, size: int) -> Array:
    share = weight / positive_or_one(jax.ops.segment_sum(weight, here, size))[here]
    onward = jnp.zeros((size, size), share.dtype).at[here, ahead].add(share * log.decay)
    start, identity = jax.ops.segment_sum(log.start, here, size), jnp.eye(size, dtype=share.dtype)
    return share * horizon.dense_visits(identity, onward, start, log.horizon)[:, here]
