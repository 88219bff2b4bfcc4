"""gymnax environments as ours. gymnax itself is never imported."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl.checks import is_concrete
from jaxlsrl.envs.base import Environment
from jaxlsrl.io.datasets import discrete_actions


@pytree
class Gymnax(Environment):
    """See `from_gymnax`. The state is gymnax's observation and state."""

    params: Any
    env: Any = static()
    num_actions: int = static()
    horizon: int | None = static(default=None)

    def reset(self, key: Array) -> Any:
        return _strongly_typed(self.env.reset_env(key, self.params))

    def step(self, key: Array, state: Any, action: Array) -> tuple[Any, Array, Array]:
        # `step_env` is `step` before its automatic reset, so this is the true next observation.
        obs, inner, reward, terminal, _ = self.env.step_env(key, state[1], action, self.params)
        after = jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), (obs, inner), state)
        return after, reward, terminal

    def observe(self, state: Any) -> Array:
        return state[0]

    def truncated(self, state: Any) -> Array:
        return self.env.is_truncated(state[1], self.params)


def _strongly_typed(state: Any) -> Any:
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), state)


def from_gymnax(env: Any, params: Any = None) -> Environment:
    """Wraps a gymnax environment with discrete actions. It composes with jit and vmap."""
    if not hasattr(env, "is_truncated"):
        raise ValueError(
            "gymnax 1.1 or later is needed: earlier ones take time limits for endings."
        )
    params = env.default_params if params is None else params
    limit = params.max_steps_in_episode
    actions = len(discrete_actions(env.action_space(params)))
    return Gymnax(params, env, actions, int(limit) if is_concrete(limit) else None)
