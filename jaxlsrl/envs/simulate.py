"""Running a policy in a JAX environment."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax import loops
from jaxlsrl._jax.derivatives import with_derivative
from jaxlsrl._jax.programs import untraced
from jaxlsrl._jax.random import for_one_draw
from jaxlsrl._jax.transforms import jit, jit_problem
from jaxlsrl._jax.types import PyTree, Scalar
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.envs.base import Environment
from jaxlsrl.numerics.precision import as_floating
from jaxlsrl.policy import Policy, draw

T = TypeVar("T")
Start: TypeAlias = PyTree | Callable[[Array], PyTree] | None

_WORTH_SHARING = 256  # episodes


class Evaluation(NamedTuple):
    """How each episode went.

    Attributes:
        returns: (episodes,) discounted sums of rewards; NaN if the policy had no action to give.
        lengths: (episodes,) steps; −1 if the policy had no action to give.
    """

    returns: Array
    lengths: Array


class Step(NamedTuple):
    obs: Array
    action: Array
    reward: Array
    next_obs: Array
    terminal: Array
    legal: Array | None
    next_legal: Array | None
    duration: Array | None = None


def first_state(key: Array, env: Environment, start: Start) -> PyTree:
    if start is None:
        return env.reset(key)
    if callable(start):
        return start(key)
    like = jax.eval_shape(env.reset, key)
    if isinstance(like, jax.ShapeDtypeStruct):
        return jnp.asarray(start, like.dtype).reshape(like.shape)
    return start


def observation_like(key: Array, env: Environment) -> jax.ShapeDtypeStruct:
    """The type of a batch of one observation."""
    return jax.eval_shape(lambda: jnp.asarray(env.observe(env.reset(key)))[None])


def env_indices(policy: Policy | None, actions: range) -> np.ndarray:
    """For each of the policy's actions, its index among an environment's `actions`.

    Labels that are the environment's own actions count as those; a log may have lacked some.
    """
    labels = getattr(getattr(policy, "space", None), "labels", None)
    count = getattr(policy, "num_actions", len(actions))
    named = range(count) if labels is None else labels  # a log of 0, 1, … keeps no labels
    if all(label in actions for label in named):
        return np.array([actions.index(label) for label in named], np.int32)
    if count > len(actions) or (labels is not None and count < len(actions)):
        raise ValueError(
            f"The policy's actions {labels or count} do not match the environment's {actions}."
        )
    return np.arange(count, dtype=np.int32)


def choose(key: Array, env: Environment[T], policy: Policy | None, state: T) -> Array:
    """The policy's action as the environment numbers it, or −1 if it has none to give."""
    obs, legal = env.observe(state), env.legal(state)
    if policy is not None:
        indices = env_indices(policy, range(env.num_actions))
        masks: dict[str, Any] = {} if legal is None else {"legal": legal[indices]}
        action = jnp.reshape(policy.sample(key, obs, **masks), ()).astype(jnp.int32)
        if (indices != np.arange(len(indices))).any():
            action = jnp.where(action < 0, action, jnp.asarray(indices)[action])
    elif legal is None:
        action = (jax.random.uniform(for_one_draw(key)) * env.num_actions).astype(jnp.int32)
    else:
        action = draw(key, legal / legal.sum())
    return action


def advance(
    keys: Array | Sequence[Array], env: Environment[T], policy: Policy | None, state: T
) -> tuple[T, Step, Array]:
    """The next state, the row, and whether the episode is over. The first key is the policy's."""
    obs, legal, action = env.observe(state), env.legal(state), choose(keys[0], env, policy, state)
    after, reward, terminal, truncated, duration = env.timed_step(keys[1], state, action)
    reward = jnp.where(action < 0, jnp.nan, as_floating(reward))
    terminal = jnp.asarray(terminal, bool)
    step = Step(
        obs, action, reward, env.observe(after), terminal, legal, env.legal(after), duration
    )
    return after, step, terminal | truncated


def select(condition: Array, chosen: T, other: T) -> T:
    return jax.tree.map(partial(jnp.where, condition), chosen, other)


@jit
def record(
    key: Array,
    env: Environment,
    policy: Policy | None,
    start: Start,
    episodes: Scalar | None,
    *,
    steps: int,
    horizon: int | None,
) -> tuple[Transitions, Array]:
    """`steps` rows, and how many episodes ended in them. Rows after `episodes` are padding."""

    def draw_for(key: Array) -> tuple[Array, PyTree]:
        keys = jax.random.split(key, 3)
        return keys[:2], first_state(keys[2], env, start)

    def turn(
        carry: tuple[PyTree, Array], drawn: tuple[Array, PyTree]
    ) -> tuple[tuple[PyTree, Array], Any]:
        (state, time), (keys, fresh) = carry, drawn
        state, step, over = advance(keys, env, policy, select(time == 0, fresh, state))
        over |= time + 1 == (horizon or steps + 1)
        return (state, jnp.where(over, 0, time + 1)), (step, over)

    keys, fresh = jax.vmap(draw_for)(jax.random.split(key, steps))
    initial = (jax.tree.map(lambda x: x[0], fresh), jnp.int32(0))
    rows, over = loops.scan(turn, initial, (keys, fresh))[1]
    first = jnp.append(True, over[:-1])
    episode = jnp.cumsum(first, dtype=jnp.int32) - 1
    weight = None if episodes is None else (episode < episodes).astype(rows.reward.dtype)
    fields: dict[str, Any] = dict(rows._asdict(), weight=weight, episode=episode, start=first)
    return Transitions(**fields, num_actions=env.num_actions), over.sum()


class _Episode(NamedTuple):
    state: PyTree
    running: Array
    total: Array
    length: Array
    overtime: Array  # how far the actions so far went beyond one step each


def score(
    key: Array,
    env: Environment,
    policy: Policy | None,
    start: Start,
    discount: Scalar,
    *,
    episodes: int,
    horizon: int,
) -> Evaluation:
    """Runs episodes side by side, and stops when all of them have ended."""
    run = partial(_score, key, env, policy, start, discount, episodes=episodes, horizon=horizon)
    if episodes < _WORTH_SHARING or not untraced():
        return run(None)
    return jax.vmap(run)(jnp.arange(episodes, dtype=np.int32))  # which the cores then share


@partial(jit_problem, lockstep=True)
def _score(
    key: Array,
    env: Environment,
    policy: Policy | None,
    start: Start,
    discount: Scalar,
    only: Array | None,
    *,
    episodes: int,
    horizon: int,
) -> Evaluation:
    """All the episodes, or `only` the one of that number."""
    stopping, fixed = (partial(_episode, horizon, early) for early in (True, False))
    run, keys = with_derivative(stopping, fixed), jax.random.split(key, episodes)
    if only is not None:
        return run(keys[only], env, policy, start, discount)
    return jax.vmap(run, (0, None, None, None, None))(keys, env, policy, start, discount)


def _keys_at(key: Array, time: Array) -> list[Array]:
    """Two keys for a step. Distinct keys give independent streams, so counting spares a hash."""
    words = jax.random.key_data(key)
    first = np.arange(len(words)) == 0
    keys = [words ^ jnp.where(first, 2 * time + i, 0).astype(words.dtype) for i in (1, 2)]
    if key.dtype == words.dtype:  # from `jax.random.PRNGKey`
        return keys
    return [jax.random.wrap_key_data(x, impl=jax.random.key_impl(key)) for x in keys]


def _episode(
    horizon: int,
    early: bool,
    key: Array,
    env: Environment,
    policy: Policy | None,
    start: Start,
    discount: Scalar,
) -> Evaluation:
    def turn(time: Array, episode: _Episode) -> _Episode:
        state, step, over = advance(_keys_at(key, time), env, policy, episode.state)
        elapsed, overtime = time.astype(float), episode.overtime
        if step.duration is not None:
            elapsed, overtime = elapsed + overtime, overtime + step.duration - 1
        total = episode.total + (discount**elapsed * step.reward).astype(float)
        running = ~(over | (step.action < 0))
        after = _Episode(state, running, total, jnp.where(step.action < 0, -1, time + 1), overtime)
        return select(episode.running, after, episode)

    state = first_state(key, env, start)
    episode = _Episode(state, jnp.array(True), jnp.zeros(()), jnp.int32(0), jnp.zeros(()))
    if early:
        _, episode = loops.while_loop(
            lambda carry: (carry[0] < horizon) & loops.any_in_batch(carry[1].running),
            lambda carry: (carry[0] + 1, turn(*carry)),
            (jnp.int32(0), episode),
        )
    else:  # reverse mode needs a fixed number of steps
        episode = loops.fori_loop(int(horizon), turn, episode)
    return Evaluation(episode.total, episode.length)
