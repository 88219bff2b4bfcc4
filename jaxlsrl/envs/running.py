"""`collect`, `rollout` and `evaluate`, for our environments, gymnax's and Gymnasium's."""

from typing import Protocol

import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.functions import freeze
from jaxlsrl._jax.types import Scalar
from jaxlsrl.checks import as_float, in_range, is_concrete, require_count, require_in_range
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.envs import gym, simulate
from jaxlsrl.envs.base import Custom, Environment
from jaxlsrl.envs.gymnax import from_gymnax
from jaxlsrl.envs.simulate import Evaluation, Start
from jaxlsrl.policy import Policy


class OutsideEnvironment(Protocol):
    """An environment of gymnax or Gymnasium."""

    @property
    def action_space(self) -> object: ...


def collect(
    key: Array,
    env: Environment | OutsideEnvironment,
    *,
    steps: int,
    episodes: Scalar | None = None,
    policy: Policy | None = None,
    start: Start = None,
    action_mask: bool = False,
) -> Transitions:
    """Logs a policy's steps in an environment, resetting it as episodes end.

    Args:
        key: a JAX random key.
        env: an environment of `lsrl.envs`, of gymnax, or of Gymnasium, single or vector.
        steps: the number of rows.
        episodes: rows after this many episodes are padding. If `steps` is too few to finish them,
            that is an error, or under a trace NaN rewards, which no planner accepts.
        policy: uniformly random actions by default.
        start: a state, or a function from a key to one, in place of the environment's `reset`.
        action_mask: take legal actions from a Gymnasium environment's `info["action_mask"]`.

    Returns:
        Exactly `steps` rows, with their episodes. A time limit is not marked as terminal.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> lsrl.collect(jax.random.key(0), env, steps=100).obs.shape
        (100,)
    """
    require_count(steps=steps)
    env = _prepared(key, env, policy)
    if episodes is not None and is_concrete(episodes) and not episodes >= 1:
        raise ValueError(f"episodes must be at least 1, but is {episodes}.")
    ended: Array | int
    if isinstance(env, Environment):
        data, ended = simulate.record(
            key, env, policy, _as_start(key, start), episodes, steps=steps, horizon=env.horizon
        )
    else:
        data, ended = gym.record(key, env, policy, start, episodes, steps=steps, masks=action_mask)
    if action_mask and data.legal is None:
        raise ValueError("action_mask needs an environment that has masks of legal actions.")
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
    env: Environment | OutsideEnvironment,
    policy: Policy | None = None,
    *,
    horizon: int | None = None,
    start: Start = None,
) -> Transitions:
    """Logs one episode.

    Args:
        key, env, policy, start: as in `collect`.
        horizon: the most steps; by default the environment's time limit.

    Returns:
        `horizon` rows. Those after the episode's end are padding, with a weight of 0.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> int(lsrl.rollout(jax.random.key(0), env, horizon=5, start=2).obs[0])
        2
    """
    env = _prepared(key, env, policy)
    if not isinstance(env, Environment):
        steps = _horizon(horizon, gym.time_limit(env))
        return gym.record(key, env, policy, start, 1, steps=steps)[0]
    steps = _horizon(horizon, env.horizon)
    return simulate.record(key, env, policy, _as_start(key, start), 1, steps=steps, horizon=steps)[
        0
    ]


def evaluate(
    key: Array,
    env: Environment | OutsideEnvironment,
    policy: Policy | None,
    *,
    episodes: int,
    horizon: int | None = None,
    discount: Scalar = 1.0,
    start: Start = None,
) -> Evaluation:
    """Runs a policy for some episodes, and stops when all have ended.

    `jax.grad` follows the returns into the environment's numbers and the discount. Sampled actions
    give a return no gradient, so its gradient in a policy's weights is zero.

    Args:
        key, env, start: as in `collect`.
        policy: it acts by its own rule. None acts at random.
        episodes: how many to run.
        horizon: the most steps in each; by default the environment's time limit.
        discount: of the returns. By default they are plain sums.

    Returns:
        The return and the length of each episode.

    Example:
        >>> result = lsrl.evaluate(jax.random.key(0), lsrl.envs.Pendulum(), None, episodes=2)
        >>> result.returns.tolist()  # random pushes drop the pole, which costs 1
        [-1.0, -1.0]
    """
    require_count(episodes=episodes)
    require_in_range(discount=discount)
    env = _prepared(key, env, policy)
    if not isinstance(env, Environment):
        horizon = _horizon(horizon, gym.time_limit(env))
        return gym.score(
            key, env, policy, start, float(discount), episodes=episodes, horizon=horizon
        )
    if not is_concrete(discount):
        discount = jnp.where(in_range(discount=discount), discount, jnp.nan)
    horizon = _horizon(horizon, env.horizon)
    return simulate.score(
        key,
        env,
        policy,
        _as_start(key, start),
        as_float(discount),
        episodes=episodes,
        horizon=horizon,
    )


def traceable(key: Array, env: Environment | OutsideEnvironment) -> Environment:
    """`env` as one of ours, for a learner that runs it inside a compiled loop."""
    if not isinstance(env := _prepared(key, env, None), Environment):
        raise TypeError(
            f"This needs an environment of lsrl.envs or gymnax, not {type(env).__name__}. With "
            "Gymnasium, call collect and fit in turn."
        )
    return env


def _as_start(key: Array, start: Start) -> Start:
    return freeze(start, key) if callable(start) else start


def _horizon(given: int | None, default: int | None) -> int:
    require_count(horizon=given)
    horizon = given or default
    if horizon is None:
        raise ValueError("This environment has no time limit; pass horizon.")
    return horizon


def _prepared(
    key: Array, env: Environment | OutsideEnvironment, policy: Policy | None
) -> Environment | OutsideEnvironment:
    if policy is not None and not hasattr(policy, "sample"):
        raise TypeError(f"{type(policy).__name__} is no policy. From a Solution, pass its .policy.")
    if isinstance(env, Custom):
        return env.frozen(key)
    return from_gymnax(env) if hasattr(env, "step_env") else env
