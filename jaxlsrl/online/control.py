"""Online control: act for an episode, update the moments, and replan from the last policy."""

import dataclasses
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax import loops
from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.registry import saved_as
from jaxlsrl._jax.transforms import jit
from jaxlsrl._jax.types import Scalar
from jaxlsrl.checks import as_float, require_count, require_in_range
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.envs import simulate
from jaxlsrl.envs.base import Environment
from jaxlsrl.envs.running import OutsideEnvironment, traceable
from jaxlsrl.features.base import FeatureMap, as_feature_map
from jaxlsrl.models.moments import Moments
from jaxlsrl.models.stream import Stream, stream
from jaxlsrl.planners.core.solution import Status
from jaxlsrl.planners.lam import lam_api
from jaxlsrl.planners.sppi import sppi
from jaxlsrl.policy import LinearPolicy, linear_policy


@saved_as("agent")
@pytree
class Agent:
    """All that an online learner remembers. Its size does not grow.

    Attributes:
        stream: the moments of its rows, and a sample of their states.
        policy: the latest greedy policy.
    """

    stream: Stream
    policy: LinearPolicy


class OnlineRun(NamedTuple):
    """What `learn_online` learned, and how each episode went.

    Attributes:
        agent: the final `Agent`.
        policies: the greedy policy after each episode, as a batch to map over with `jax.vmap`.
        returns: (episodes,) undiscounted sums of rewards, earned while exploring.
        lengths: (episodes,) steps.
    """

    agent: Agent
    policies: LinearPolicy
    returns: Array
    lengths: Array


def learn_online(
    key: Array,
    env: Environment | OutsideEnvironment,
    features: FeatureMap,
    *,
    discount: Scalar,
    episodes: int,
    method: Literal["lam", "sppi"] = "lam",
    horizon: int = 200,
    epsilon: Scalar = 0.5,
    forgetting: Scalar = 1.0,
    ridge: Scalar | None = None,
    iterations: int = 3,
    support: int = 256,
    prior: Moments | None = None,
    agent: Agent | None = None,
) -> OnlineRun:
    """Learns while acting: it plays an episode, adds it to a stream, and plans again.

    The whole run is one compiled loop, which `jax.vmap` can map over keys.

    Args:
        key: a JAX random key.
        env: an environment of `lsrl.envs` or of gymnax.
        features: maps one observation to n numbers.
        discount: γ, in [0, 1].
        episodes: how many to play.
        method: the planner, LAM-API or SPPI.
        horizon: the most steps in an episode.
        epsilon: the chance of a random action.
        ridge: the planner's.
        forgetting: the factor on all earlier rows after each episode.
        iterations: of the planner after each episode.
        support: how many states LAM-API keeps.
        prior: moments to begin with; see `prior_from`.
        agent: from an earlier run, to carry on, perhaps in another environment. It brings its own
            features, support and moments.

    Returns:
        The final agent, with each episode's policy, return and length.

    Example:
        >>> env, key = lsrl.envs.chain(4, rewarded=[1, 2]), jax.random.key(0)
        >>> run = lsrl.learn_online(key, env, lsrl.features.tabular(4), discount=0.9, episodes=5)
        >>> run.agent.policy.action(env.states).tolist()
        [1, 1, 0, 0]
    """
    if method not in ("lam", "sppi"):
        raise ValueError(f"method must be 'lam' or 'sppi', not {method!r}.")
    require_count(episodes=episodes, horizon=horizon, iterations=iterations, support=support)
    require_in_range(discount=discount, epsilon=epsilon, forgetting=forgetting, ridge=ridge)
    numbers = _Numbers(*jax.tree.map(as_float, (discount, epsilon, forgetting, ridge)))
    env = traceable(key, env)
    features = as_feature_map(features, simulate.observation_like(key, env))
    horizon = min(horizon, env.horizon or horizon)
    shape = _Shape(method, episodes, horizon, iterations, support if method == "lam" else None)
    return _run(key, env, features, numbers, prior, agent, shape=shape)


class _Numbers(NamedTuple):
    discount: Scalar
    epsilon: Scalar
    forgetting: Scalar
    ridge: Scalar | None


class _Shape(NamedTuple):
    method: str
    episodes: int
    horizon: int
    iterations: int
    support: int | None


@jit
def _run(
    key: Array,
    env: Environment,
    features: FeatureMap,
    numbers: _Numbers,
    prior: Moments | None,
    agent: Agent | None,
    *,
    shape: _Shape,
) -> OnlineRun:
    def play(key: Array, policy: LinearPolicy | None) -> Transitions:
        return simulate.record(
            key, env, policy, None, 1, steps=shape.horizon, horizon=shape.horizon
        )[0]

    def episode(agent: Agent, key: Array) -> tuple[Agent, tuple[LinearPolicy, Array, Array]]:
        informed = agent.policy.weights.any()  # until then, every action is as good as another
        data = play(key, agent.policy.with_rule(epsilon=jnp.where(informed, numbers.epsilon, 1)))
        updated = agent.stream.update(data, forgetting=numbers.forgetting)
        agent = Agent(updated, _replan(updated, agent.policy, numbers, shape))
        return agent, (agent.policy, data.reward @ data.weight, (data.weight > 0).sum())

    support_key, key = jax.random.split(key)
    if agent is None:
        like = jax.eval_shape(play, key, None)
        empty = stream(like, features, support=shape.support, prior=prior, key=support_key)
        agent = Agent(empty, _blank_policy(empty.moments))
    agent, per_episode = loops.scan(episode, agent, jax.random.split(key, shape.episodes))
    return OnlineRun(agent, *per_episode)


def _blank_policy(moments: Moments) -> LinearPolicy:
    zeros = jnp.zeros((moments.num_actions, moments.num_features), moments.sums.dtype)
    policy = linear_policy(moments.features, zeros, moments.space.obs_shape)
    return dataclasses.replace(policy, space=moments.space)


def _replan(stream: Stream, policy: LinearPolicy, numbers: _Numbers, shape: _Shape) -> LinearPolicy:
    plan = partial(sppi, stream.moments)
    if shape.method == "lam":
        if stream.support is None:
            raise ValueError("This agent kept no states for LAM-API; carry on with method='sppi'.")
        plan = partial(lam_api, stream.moments, stream.support)
    solution = plan(
        discount=numbers.discount,
        ridge=numbers.ridge,
        max_iterations=shape.iterations,
        warm_start=policy,
        history=False,
    )
    # A singular system may pass with the next episode's rows; invalid input must show as NaN.
    return simulate.select(solution.status == Status.NUMERICAL_FAILURE, policy, solution.policy)
