"""Gradient-descent Sarsa (SPPI paper, §2.1)."""

import dataclasses
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlsrl.checks import as_float, in_range, require_count, require_in_range
from jaxlsrl.envs.base import Environment
from jaxlsrl.envs.simulate import select
from jaxlsrl.evaluation.td import td_update
from jaxlsrl.features import base
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.numerics.precision import full_precision
from jaxlsrl.policy import LinearPolicy, linear_policy


def sarsa(
    key: Array,
    env: Environment,
    features: FeatureMap,
    *,
    steps: int,
    discount: Any,
    step_size: Any,
    epsilon: Any = 0.1,
) -> LinearPolicy:
    """Acts ε-greedily for `steps` steps, with one TD update each. Returns the greedy policy."""
    require_count(steps=steps)
    require_in_range(discount=discount, step_size=step_size, epsilon=epsilon)
    numbers = map(as_float, (discount, step_size, epsilon))
    return _sarsa(key, env, base.as_feature_map(features), *numbers, steps=steps)


@partial(jax.jit, static_argnames="steps")
@full_precision
def _sarsa(
    key: Array,
    env: Environment,
    features: FeatureMap,
    discount: Any,
    step_size: Any,
    epsilon: Any,
    *,
    steps: int,
) -> LinearPolicy:
    def stacked(state: Any, action: Array) -> Array:
        phi = base.dense(features, env.observe(state)[None])
        return (jnp.arange(env.num_actions) == action)[:, None] * phi

    def act(key: Array, weights: Array, state: Any) -> Array:
        exploring = dataclasses.replace(policy, weights=weights).with_rule(epsilon=epsilon)
        return exploring.sample(key, env.observe(state), env.legal(state))

    def turn(carry: tuple[Any, ...], key: Array) -> tuple[tuple[Any, ...], None]:
        weights, state, action, time = carry
        step_key, next_key, reset_key, first_key = jax.random.split(key, 4)
        after, reward, terminal, truncated = env.advance(step_key, state, action)
        next_action = act(next_key, weights, after)
        next_phi = jnp.where(terminal, 0, stacked(after, next_action))
        change = td_update(weights, stacked(state, action), reward, next_phi, discount=discount)
        weights += step_size * change
        over = terminal | truncated | (time + 1 == (env.horizon or steps + 1))
        fresh = env.reset(reset_key)
        restart = (fresh, act(first_key, weights, fresh), 0)
        return (weights, *select(over, restart, (after, next_action, time + 1))), None

    reset_key, first_key, key = jax.random.split(key, 3)
    state = env.reset(reset_key)
    zeros = jnp.zeros_like(stacked(state, jnp.array(0)))
    policy = linear_policy(features, zeros, env.observe(state).shape)
    carry = (zeros, state, act(first_key, zeros, state), jnp.int32(0))
    weights = lax.scan(turn, carry, jax.random.split(key, steps))[0][0]
    valid = in_range(discount=discount, step_size=step_size, epsilon=epsilon)
    space = dataclasses.replace(policy.space, masked=env.legal(state) is not None)
    return dataclasses.replace(policy, weights=jnp.where(valid, weights, jnp.nan), space=space)
