"""Gradient-descent Sarsa (SPPI paper, §2.1)."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax import loops
from jaxlsrl._jax.transforms import jit
from jaxlsrl._jax.types import PyTree, Scalar
from jaxlsrl.checks import as_float, in_range, require_count, require_in_range
from jaxlsrl.envs.base import Environment
from jaxlsrl.envs.running import OutsideEnvironment, traceable
from jaxlsrl.envs.simulate import observation_like, select
from jaxlsrl.evaluation.td import td_update
from jaxlsrl.features import base
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.policy import LinearPolicy, linear_policy

_Carry = tuple[Array, PyTree, Array, Array]  # weights, state, action, time in the episode


def sarsa(
    key: Array,
    env: Environment | OutsideEnvironment,
    features: FeatureMap,
    *,
    steps: int,
    discount: Scalar,
    step_size: Scalar,
    epsilon: Scalar = 0.1,
) -> LinearPolicy:
    """Learns by gradient-descent Sarsa: it acts ε-greedily, with one TD update after each step.

    Args:
        key: a JAX random key.
        env: an environment of `lsrl.envs` or of gymnax.
        features: maps one observation to n numbers.
        steps: how many to take, over as many episodes as they fill.
        discount: γ, in [0, 1].
        step_size: of each update. If it is too large the weights diverge.
        epsilon: the chance of a random action.

    Returns:
        The greedy policy of the final weights, which estimate the ε-greedy policy's values.

    Example:
        >>> env, key = lsrl.envs.chain(4, rewarded=[1, 2]), jax.random.key(0)
        >>> table = lsrl.features.tabular(4)
        >>> policy = lsrl.sarsa(key, env, table, steps=40_000, discount=0.9, step_size=0.02)
        >>> policy.action(env.states).tolist()
        [1, 1, 0, 0]
    """
    require_count(steps=steps)
    require_in_range(discount=discount, step_size=step_size, epsilon=epsilon)
    numbers = map(as_float, (discount, step_size, epsilon))
    env = traceable(key, env)
    features = base.as_feature_map(features, observation_like(key, env))
    return _sarsa(key, env, features, *numbers, steps=steps)


@jit
def _sarsa(
    key: Array,
    env: Environment,
    features: FeatureMap,
    discount: Scalar,
    step_size: Scalar,
    epsilon: Scalar,
    *,
    steps: int,
) -> LinearPolicy:
    def stacked(state: PyTree, action: Array) -> Array:
        phi = base.dense(features, jnp.asarray(env.observe(state))[None])
        return jnp.where((jnp.arange(env.num_actions) == action)[:, None], phi, 0)

    def act(key: Array, weights: Array, state: PyTree) -> Array:
        exploring = dataclasses.replace(policy, weights=weights).with_rule(epsilon=epsilon)
        return exploring.sample(key, env.observe(state), env.legal(state))

    def turn(carry: _Carry, key: Array) -> tuple[_Carry, None]:
        weights, state, action, time = carry
        step_key, next_key, reset_key, first_key = jax.random.split(key, 4)
        after, reward, terminal, truncated, duration = env.timed_step(step_key, state, action)
        next_action = act(next_key, weights, after)
        next_phi = jnp.where(terminal, 0, stacked(after, next_action))
        onward = discount if duration is None else discount**duration
        change = td_update(weights, stacked(state, action), reward, next_phi, discount=onward)
        weights += step_size * change
        over = terminal | truncated | (time + 1 == (env.horizon or steps + 1))
        fresh = env.reset(reset_key)
        restart = (fresh, act(first_key, weights, fresh), jnp.int32(0))
        return (weights, *select(over, restart, (after, next_action, time + 1))), None

    reset_key, first_key, key = jax.random.split(key, 3)
    state = env.reset(reset_key)
    zeros = jnp.zeros_like(stacked(state, jnp.array(0)))
    policy = linear_policy(features, zeros, jnp.shape(env.observe(state)))
    carry = (zeros, state, act(first_key, zeros, state), jnp.int32(0))
    weights = loops.scan(turn, carry, jax.random.split(key, steps))[0][0]
    valid = in_range(discount=discount, step_size=step_size, epsilon=epsilon)
    space = dataclasses.replace(policy.space, masked=env.legal(state) is not None)
    return dataclasses.replace(policy, weights=jnp.where(valid, weights, jnp.nan), space=space)
