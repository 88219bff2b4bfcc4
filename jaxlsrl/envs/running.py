"""`collect`, `rollout` and `evaluate`, for our environments and for Gymnasium's."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import as_pytree
from jaxlsrl.checks import as_float, in_range, is_concrete, require_count, require_in_range
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.envs import gym, simulate
from jaxlsrl.envs.base import Environment
from jaxlsrl.envs.gymnax import from_gymnax
from jaxlsrl.envs.simulate import Evaluation
from jaxlsrl.policy import Policy


def collect(
    key: Array,
    env: Any,
    *,
    steps: int,
    episodes: Any = None,
    policy: Policy | None = None,
    start: Any = None,
    action_mask: bool = False,
) -> Transitions:
    """Exactly `steps` rows, resetting as episodes end.

    Args:
        env: an environment of `lsrl.envs`, of gymnax, or of Gymnasium, single or vector.
        episodes: rows after this many episodes are padding. If `steps` is too few to finish them,
            that is an error, or under a trace NaN rewards, which no planner accepts.
        policy: uniformly random actions by default.
        start: a state, or a function from a key to one, in place of the environment's `reset`.
        action_mask: take legal actions from a Gymnasium environment's `info["action_mask"]`.
    """
    require_count(steps=steps)
    env = _prepared(env, policy)
    if episodes is not None and is_concrete(episodes) and not episodes >= 1:
        raise ValueError(f"episodes must be at least 1, but is {episodes}.")
    if isinstance(env, Environment):
        data, ended = simulate.record(
            key, env, policy, _as_start(start), episodes, steps=steps, horizon=env.horizon
        )
    else:
        data, ended = gym.record(key, env, policy, start, episodes, steps=steps, masks=action_mask)
    if episodes is None:
        return data
    if not is_concrete(enough := ended >= episodes):
        return data.replace(reward=jnp.where(enough, data.reward, jnp.nan))
    if not enough:
        raise ValueError(
            f"Only {ended} of {episodes} episodes ended in {steps} steps. Raise steps."
        )
    return data


def rollout(
    key: Array,
    env: Any,
    policy: Policy | None = None,
    *,
    horizon: int | None = None,
    start: Any = None,
) -> Transitions:
    """One episode, as `horizon` rows; those after its end are padding."""
    env = _prepared(env, policy)
    if not isinstance(env, Environment):
        steps = _horizon(horizon, gym.time_limit(env))
        return gym.record(key, env, policy, start, 1, steps=steps)[0]
    steps = _horizon(horizon, env.horizon)
    return simulate.record(key, env, policy, _as_start(start), 1, steps=steps, horizon=steps)[0]


def evaluate(
    key: Array,
    env: Any,
    policy: Policy | None,
    *,
    episodes: int,
    horizon: int | None = None,
    discount: Any = 1.0,
    start: Any = None,
) -> Evaluation:
    """The return and length of each episode, which lasts at most `horizon` steps.

    The policy acts by its own rule, and None acts at random. `horizon` is by default the
    environment's time limit. See `collect` for `env` and `start`.
    """
    require_count(episodes=episodes)
    require_in_range(discount=discount)
    env = _prepared(env, policy)
    if not isinstance(env, Environment):
        horizon = _horizon(horizon, gym.time_limit(env))
        return gym.score(key, env, policy, start, discount, episodes=episodes, horizon=horizon)
    if not is_concrete(discount):
        discount = jnp.where(in_range(discount=discount), discount, jnp.nan)
    horizon = _horizon(horizon, env.horizon)
    return simulate.score(
        key, env, policy, _as_start(start), as_float(discount), episodes=episodes, horizon=horizon
    )


def _as_start(start: Any) -> Any:
    return as_pytree(start) if callable(start) else start


def _horizon(given: int | None, default: int | None) -> int:
    require_count(horizon=given)
    horizon = given or default
    if horizon is None:
        raise ValueError("This environment has no time limit; pass horizon.")
    return horizon


def _prepared(env: Any, policy: Any) -> Any:
    if policy is not None and not hasattr(policy, "sample"):
        raise TypeError(f"{type(policy).__name__} is no policy. From a Solution, pass its .policy.")
    return from_gymnax(env) if hasattr(env, "step_env") else env
