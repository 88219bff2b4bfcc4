"""Options: actions of several steps, which planners discount through their `duration`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlsrl._jax import loops
from jaxlsrl._jax.derivatives import with_derivative
from jaxlsrl._jax.functions import freeze
from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl._jax.random import for_one_draw
from jaxlsrl._jax.types import PyTree, Scalar
from jaxlsrl.checks import as_float, in_range, require_count, require_in_range
from jaxlsrl.envs import simulate
from jaxlsrl.envs.base import Environment, Outcome
from jaxlsrl.envs.running import OutsideEnvironment, traceable
from jaxlsrl.numerics.precision import as_floating
from jaxlsrl.policy import Policy


class Option(NamedTuple):
    """A way of acting for several steps. Its functions are JAX functions of one observation.

    Attributes:
        policy: a policy, or a function that gives an action's index.
        stop: whether the option ends on reaching this observation, or the chance that it does.
        available: whether it may start here. By default it may start anywhere.
    """

    policy: Policy | Callable[[Array], Array]
    stop: Callable[[Array], Array]
    available: Callable[[Array], Array] | None = None


class _Run(NamedTuple):
    state: PyTree
    reward: Array
    terminal: Array
    truncated: Array
    duration: Array
    running: Array


@pytree
class WithOptions(Environment[PyTree]):
    """See `with_options`."""

    env: Environment
    options: tuple[Option, ...]
    discount: Scalar
    max_steps: int = static()
    primitives: int = static()  # how many of the environment's own actions come first

    @property
    def num_actions(self) -> int:
        return self.primitives + len(self.options)

    @property
    def horizon(self) -> int | None:
        return self.env.horizon

    def reset(self, key: Array) -> PyTree:
        return self.env.reset(key)

    def observe(self, state: PyTree) -> Array:
        return self.env.observe(state)

    def legal(self, state: PyTree) -> Array | None:
        own, obs = self.env.legal(state), self.observe(state)
        if own is None and all(x.available is None for x in self.options):
            return None
        starts = [x.available is None or jnp.reshape(x.available(obs), ()) for x in self.options]
        own = jnp.ones(self.primitives, bool) if own is None else own[: self.primitives]
        return jnp.concatenate([own, jnp.array(starts, bool)])

    def step(self, key: Array, state: PyTree, action: Array) -> Outcome[PyTree]:
        return self.timed_step(key, state, action)[:3]

    def advance(
        self, key: Array, state: PyTree, action: Array
    ) -> tuple[PyTree, Array, Array, Array]:
        return self.timed_step(key, state, action)[:4]

    def timed_step(
        self, key: Array, state: PyTree, action: Array
    ) -> tuple[PyTree, Array, Array, Array, Array]:
        stopping, fixed = (partial(_run, early) for early in (True, False))
        return with_derivative(stopping, fixed)(self, key, state, jnp.asarray(action))[:5]

    def _act(self, key: Array, state: PyTree, action: Array) -> Array:
        def by(option: Option) -> Array:
            if callable(option.policy):
                return jnp.reshape(option.policy(self.observe(state)), ()).astype(jnp.int32)
            return simulate.choose(key, self.env, option.policy, state)

        chosen = lax.switch(action - self.primitives, [partial(by, x) for x in self.options])
        return jnp.where(action < self.primitives, action, chosen)

    def _stops(self, key: Array, state: PyTree, action: Array) -> Array:
        chances = jnp.array(
            [jnp.reshape(x.stop(self.observe(state)), ()) for x in self.options], float
        )
        stops = jax.random.uniform(for_one_draw(key)) < chances[action - self.primitives]
        return stops | (action < self.primitives)


def _run(early: bool, env: WithOptions, key: Array, state: PyTree, action: Array) -> _Run:
    def turn(time: Array, run: _Run) -> _Run:
        keys = jax.random.split(jax.random.fold_in(key, time), 3)
        move = env._act(keys[0], run.state, action)
        after, reward, terminal, truncated, length = env.env.timed_step(keys[1], run.state, move)
        valid = (move >= 0) & (move < env.env.num_actions) & in_range(discount=env.discount)
        reward = jnp.where(valid, env.discount**run.duration * as_floating(reward), jnp.nan)
        terminal, truncated = jnp.asarray(terminal, bool), jnp.asarray(truncated, bool)
        over = terminal | truncated | env._stops(keys[2], after, action)
        duration = run.duration + (1 if length is None else length)
        done = _Run(after, run.reward + reward.astype(float), terminal, truncated, duration, ~over)
        return simulate.select(run.running, done, run)

    no = jnp.array(False)
    run = _Run(jax.tree.map(jnp.asarray, state), jnp.zeros(()), no, no, jnp.zeros(()), ~no)
    if not early:  # reverse mode needs a fixed number of steps
        return loops.fori_loop(env.max_steps, turn, run)
    return loops.while_loop(
        lambda carry: (carry[0] < env.max_steps) & loops.any_in_batch(carry[1].running),
        lambda carry: (carry[0] + 1, turn(*carry)),
        (jnp.int32(0), run),
    )[1]


def with_options(
    env: Environment | OutsideEnvironment,
    options: Sequence[Option],
    *,
    discount: Scalar,
    max_steps: int = 100,
    primitives: bool = True,
) -> WithOptions:
    """An environment in which one action may run a whole option.

    `collect` gives one row for each action, with its discounted sum of rewards and its `duration`.
    Time limits and lengths count these actions, not their steps.

    Args:
        env: an environment of `lsrl.envs` or of gymnax. Its functions are read now, as are the
            options'.
        options: each runs for at least one step, and at most to the episode's end.
        discount: γ for the rewards within an option. Plan and evaluate with the same.
        max_steps: an option stops after this many.
        primitives: whether to keep the environment's own actions, which then come first.

    Returns:
        An environment with the same states and observations.

    Example:
        >>> to_the_end = lsrl.envs.Option(policy=lambda s: 1, stop=lambda s: s == 3)
        >>> chain = lsrl.envs.chain(4, rewarded=[1, 2], slip=0)
        >>> env = lsrl.envs.with_options(chain, [to_the_end], discount=0.5, primitives=False)
        >>> row = lsrl.collect(jax.random.key(0), env, steps=1, start=0)
        >>> row.reward.tolist(), row.duration.tolist()
        ([0.75], [3.0])
    """
    require_in_range(discount=discount)
    require_count(max_steps=max_steps)
    if not options or not all(isinstance(x, Option) for x in options):
        raise TypeError("options must be a list of one or more lsrl.envs.Option.")
    env = traceable(key := jax.random.key(0), env)
    obs = jax.eval_shape(lambda: env.observe(env.reset(key)))
    read = tuple(Option._make(freeze(x, obs) if callable(x) else x for x in o) for o in options)
    return WithOptions(env, read, as_float(discount), int(max_steps), env.num_actions * primitives)
