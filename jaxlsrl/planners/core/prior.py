"""What the default ridge pulls Q toward, and the level that Q is measured from.

The level. If the log never ends and the features can make a constant, then a constant c in the
rewards only adds c / (1 − γ) to Q. That can dwarf the differences between actions, so planners
take it out of the rewards and solve for Q − level.

The pull. Where the log is silent, the ridge decides. In an endless log it pulls toward the mean
reward held forever, so that a constant in the rewards still changes no action. In a table, a state
that is reached but never left gets a value that no known state is below.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl.data.endings import unflagged_endings
from jaxlsrl.models.moments import Moments
from jaxlsrl.numerics.precision import positive_or_one


class Table(NamedTuple):
    """A log of one-hot states. Each (A, n) array is a mean over the rows of a pair."""

    tried: Array
    reward: Array  # less the origin
    onward: Array  # the factor on the next state's value, beside γ
    leaves: Array  # whether any row reaches a state that the log never leaves
    arrivals: Array  # (n,) the weight of the rows that reach each state
    endless: Array


def endings(table: Table) -> Array:
    """(n,): the states that end an episode, though the log flags no ending."""
    return table.endless & unflagged_endings(jnp, table.arrivals, table.tried.sum(axis=0))


def lowest_value(table: Table, discount: Array) -> Array:
    """A value that no known state is below: the worst state's best action, repeated until it ends.

    An action that leaves the log is no evidence. If the log has endings, the value is at most 0.
    """
    held = table.reward / jnp.maximum(1 - discount * table.onward, jnp.finfo(discount.dtype).eps)
    safe = table.tried & ~table.leaves
    best = held.max(axis=0, where=safe, initial=-jnp.inf)
    best = jnp.where(safe.any(axis=0), best, held.min(axis=0, where=table.tried, initial=jnp.inf))
    lowest = jnp.where(table.tried.any(), best.min(), 0)
    return jnp.where(table.endless & ~endings(table).any(), lowest, jnp.minimum(lowest, 0))


class Prior(NamedTuple):
    """A dense problem's rewards and the ridge's pull, for Q − level and in the whitened basis."""

    level: Array
    rewards: Array  # (A, n) E[x r]
    q: Array  # (n,) the pull on each action's weights
    v: Array  # (n,) the pull on a state value's weights
    exits: Array  # whether a table reaches states that it never leaves


def no_prior(moments: Moments) -> Prior:
    """The papers' own: a ridge pulls toward 0."""
    zeros = jnp.zeros_like(moments.whitener[0])
    return Prior(zeros[0], moments.reward_products(), zeros, zeros, jnp.array(False))


def default_prior(moments: Moments, discount: Array) -> Prior:
    """The level and the pull that go with the default ridge."""
    x, xx, xy = moments.mean("x", "1")[..., 0], moments.mean("x", "x"), moments.mean("x", "y")
    unit = moments.whiten(moments.traits.unit[None])[0]
    origin, exits = moments.origin * unit.any(), None
    if moments.one_hot is not False:
        origin, exits = _exits(moments, origin, discount)
    kept = moments.origin - origin
    rewards = moments.mean("x", "r")[..., 0] + kept * x
    # `drift` is 0, as the features make a constant. Its gradient is not, as they might cease to.
    level, drift = origin / (1 - discount), (xx - discount * xy) @ unit - (1 - discount) * x
    rewards -= level * (drift - jax.lax.stop_gradient(drift))
    pull = (moments.mean("1", "r").sum() + kept) / (1 - discount) * unit
    if exits is None:
        return Prior(level, rewards, pull, pull, jnp.array(False))
    q, v = (jnp.where(moments.one_hot, own, pull) for own in (exits.q, exits.v))
    return Prior(level, rewards + exits.rewards, q, v, exits.exits)


def _exits(moments: Moments, origin: Array, discount: Array) -> tuple[Array, Prior]:
    """The origin, and what a table's states that are never left add to the prior."""
    x, xx, xy = moments.mean("x", "1")[..., 0], moments.mean("x", "x"), moments.mean("x", "y")
    y, yy = moments.mean("1", "y").sum(axis=(0, 1)), jnp.diag(moments.mean("y", "y").sum(axis=0))
    tried, total = jnp.diagonal(xx, axis1=1, axis2=2) > 0, moments.counts.sum()
    unknown = moments.one_hot & (y > 0) & ~tried.any(axis=0)
    # Each state's feature has one height, and these weights make it 1.
    reached, left = (
        y / positive_or_one(yy),
        x.sum(axis=0) / positive_or_one(jnp.diag(xx.sum(axis=0))),
    )
    unlisted = moments.unlisted * jnp.diag(moments.whitener) / positive_or_one(total)
    table = Table(
        tried,
        moments.mean("x", "r")[..., 0] / positive_or_one(x),
        (xy @ jnp.where(unknown, reached, left) + unlisted) / positive_or_one(x),
        xy @ unknown + unlisted > 0,
        1.0001 * unknown * y * reached * total,  # rounding must not take a count below a threshold
        moments.traits.endless,
    )
    ended = endings(table)
    origin *= ~ended.any()
    lowest = lowest_value(table._replace(reward=table.reward + (moments.origin - origin)), discount)
    pull = lowest * reached * ~ended
    return origin, Prior(
        origin, discount * lowest * unlisted, pull * unknown, pull, table.leaves.any()
    )
