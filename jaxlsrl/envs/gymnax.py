"""gymnax environments, bare or wrapped, as ours."""

from typing import TYPE_CHECKING, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl.checks import is_concrete
from jaxlsrl.envs.base import Environment, Outcome
from jaxlsrl.io.datasets import discrete_actions

if TYPE_CHECKING:
    import gymnax.environments.environment as gymnax

_State: TypeAlias = "tuple[Array, gymnax.EnvState]"  # as gymnax's `reset` returns it


@pytree
class Gymnax(Environment[_State]):
    """See `from_gymnax`."""

    params: "gymnax.EnvParams"
    env: "gymnax.Environment" = static()
    num_actions: int = static()
    horizon: int | None = static(default=None)

    def reset(self, key: Array) -> _State:
        state = self.env.reset(key, self.params)
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), state)  # no weak types

    def step(self, key: Array, state: _State, action: Array) -> Outcome[_State]:
        return self.advance(key, state, action)[:3]

    def observe(self, state: _State) -> Array:
        return state[0]

    def advance(
        self, key: Array, state: _State, action: Array
    ) -> tuple[_State, Array, Array, Array]:
        from gymnax.environments.environment import Environment as Base

        arguments = (key, state[1], action, self.params)
        if getattr(type(self.env), "step", None) is Base.step:
            # That `step` only adds a reset, which would be computed at every step and never used.
            obs, inner, reward, terminal, _ = self.env.step_env(*arguments)
            truncated = self.env.is_truncated(inner, self.params)
        else:
            obs, inner, reward, terminal, truncated, info = self.env.step(*arguments)
            if jnp.shape(last := info["final_observation"]) != jnp.shape(obs):
                raise ValueError(
                    f"{type(self.env).__name__} gives observations of shape {jnp.shape(obs)}, but "
                    f"info['final_observation'] has {jnp.shape(last)}. A wrapper must change both."
                )
            obs = jnp.where(terminal | truncated, last.astype(obs.dtype), obs)
        after = jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), (obs, inner), state)
        return after, reward, terminal, truncated


def from_gymnax(
    env: "gymnax.Environment", params: "gymnax.EnvParams | None" = None
) -> Environment[_State]:
    """A gymnax environment as one of ours. It is needed only to change the parameters.

    Args:
        env: an environment of gymnax 1.1 or later with discrete actions, with or without wrappers.
        params: its parameters, which may be traced. By default they are `env.default_params`.

    Returns:
        An environment whose state is the pair that gymnax's `reset` returns.

    Example:
        >>> import gymnax
        >>> env, params = gymnax.make("CartPole-v1")
        >>> lsrl.envs.from_gymnax(env, params.replace(max_steps_in_episode=50)).horizon
        50
    """
    if not hasattr(env, "is_truncated"):
        raise ValueError(
            "gymnax 1.1 or later is needed: earlier ones take time limits for endings."
        )
    params = env.default_params if params is None else params
    limit = params.max_steps_in_episode
    actions = len(discrete_actions(env.action_space(params)))
    return Gymnax(params, env, actions, int(limit) if is_concrete(limit) else None)
