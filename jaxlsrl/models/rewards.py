"""Rewards other than the logged ones: as weights, as a function of states, and in `Moments`."""

import dataclasses
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax.functions import freeze
from jaxlsrl._jax.types import Numbers
from jaxlsrl.checks import is_concrete
from jaxlsrl.models.moments import Moments
from jaxlsrl.numerics.precision import as_floating

RewardFunction: TypeAlias = Callable[[Array, Array], Array]


def as_weights(reward: Numbers, actions: int, n: int) -> Array:
    """A reward's (A, n) weights, checked."""
    weights = as_floating(reward)
    if weights.shape != (actions, n):
        raise ValueError(
            f"reward has shape {weights.shape}, but its weights need {(actions, n)}: one row for "
            "each action, and one column for each feature. Use jax.vmap for several rewards."
        )
    if is_concrete(weights) and not np.isfinite(weights).all():
        raise ValueError("reward holds NaN or infinite weights.")
    return weights


def as_function(reward: RewardFunction, obs: Array) -> RewardFunction:
    """A user's reward as it is now, for rows of `obs`."""
    like = jax.ShapeDtypeStruct(obs.shape[1:], obs.dtype), jax.ShapeDtypeStruct((), jnp.int32)
    try:
        frozen = freeze(reward, *like)
    except (TypeError, ValueError, IndexError) as error:
        raise ValueError(
            f"reward must be a JAX function of one observation of shape {like[0].shape} and one "
            f"action's index: {error}"
        ) from error
    if getattr(result := jax.eval_shape(frozen, *like), "size", None) != 1:
        raise ValueError(f"reward must return one number, but returned {result}.")
    return frozen


def tabulate(reward: RewardFunction, obs: Array, actions: int) -> Array:
    """(A, P): the reward of every action at each row of `obs`."""
    at_rows = jax.vmap(lambda x, action: jnp.reshape(reward(x, action), ()), (0, None))
    return jax.vmap(at_rows, (None, 0))(obs, jnp.arange(actions, dtype=jnp.int32))


def unit_weights(moments: Moments) -> Array:
    """(n,) weights on x that give 1 in every row, or zeros; see `Traits.unit`."""
    return moments.whiten(moments.traits.unit[None])[0]


def without_rewards(moments: Moments, unless: Array | bool = False) -> Moments:
    """The moments of the same rows, had every reward been 0."""
    kept = (jnp.arange(moments.sums.shape[-1]) != moments.num_features + 1) | unless
    sums = moments.sums * (kept & kept[:, None])
    return dataclasses.replace(moments, sums=sums, origin=moments.origin * unless)


def plus_rewards(moments: Moments, weights: Array) -> Moments:
    """The moments of the same rows, had each reward been greater by weights[a] · x.

    The origin moves to within three deviations of the new mean, as near to 0 as it can be.
    """
    n, unit = moments.num_features, unit_weights(moments)
    shifted = _sheared(moments, jnp.pad(weights, ((0, 0), (1, n + 1))))
    mean, square = (shifted.mean(side, "r").sum() for side in "1r")
    spread = 3 * jnp.sqrt(jnp.maximum(square - mean**2, 0))
    middle = moments.origin + mean
    origin = jax.lax.stop_gradient(jnp.clip(0, middle - spread, middle + spread)) * unit.any()
    weights = weights - (origin - moments.origin) * unit
    moved = dataclasses.replace(moments, origin=origin)
    return _sheared(moved, jnp.pad(weights, ((0, 0), (1, n + 1))))


def _sheared(moments: Moments, weights: Array) -> Moments:
    """The sums with r + weights[a] · z in the place of r."""
    is_reward = jnp.arange(weights.shape[1]) == moments.num_features + 1
    column = jnp.einsum("...aij,aj->...ai", moments.sums, weights)
    column += is_reward * (column * weights).sum(axis=-1, keepdims=True) / 2
    sums = moments.sums + is_reward * column[..., None] + is_reward[:, None] * column[..., None, :]
    return dataclasses.replace(moments, sums=sums)
