"""What an environment is: `reset` and `step`, as pure functions."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.functions import as_pytree, freeze
from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl.checks import require_count

State = TypeVar("State")  # any pytree of arrays
Outcome: TypeAlias = tuple[State, Array, Array]  # next state, reward, terminal


class Environment(Generic[State]):
    """The base of all environments, which are pytrees. `environment` makes one from functions.

    Each method handles one state. Use `jax.vmap` for several.

    Attributes:
        num_actions: the actions are 0 to `num_actions` − 1.
        horizon: the time limit of an episode, or None.
    """

    if TYPE_CHECKING:

        @property
        def num_actions(self) -> int: ...

        @property
        def horizon(self) -> int | None: ...

    def reset(self, key: Array) -> State:
        """A first state."""
        raise NotImplementedError

    def step(self, key: Array, state: State, action: Array) -> Outcome[State]:
        """The next state, the scalar reward, and whether the episode has truly ended."""
        raise NotImplementedError

    def observe(self, state: State) -> Array:
        """What a policy sees, which is by default the state."""
        return cast(Array, state)

    def legal(self, state: State) -> Array | None:
        """An (A,) mask of the allowed actions, or None if all are always allowed."""
        return None

    def truncated(self, state: State) -> Array | bool:
        """Whether the episode is cut off in this state, for any reason but `horizon`."""
        return False

    def advance(
        self, key: Array, state: State, action: Array
    ) -> tuple[State, Array, Array, Array | bool]:
        """The results of `step`, and whether the episode is cut off after it."""
        after, reward, terminal = self.step(key, state, action)
        return after, reward, terminal, self.truncated(after)

    def timed_step(
        self, key: Array, state: State, action: Array
    ) -> tuple[State, Array, Array, Array | bool, Array | None]:
        """The results of `advance`, and the action's duration, or None if each takes one step."""
        return *self.advance(key, state, action), None


@pytree
class Custom(Environment[State]):
    """See `environment`."""

    reset_function: Callable[[Array], State]
    step_function: Callable[[Array, State, Array], Outcome[State]]
    observe_function: Callable[[State], Array] | None
    legal_function: Callable[[State], Array] | None
    num_actions: int = static()
    horizon: int | None = static(default=None)

    def reset(self, key: Array) -> State:
        return self.reset_function(key)

    def step(self, key: Array, state: State, action: Array) -> Outcome[State]:
        return self.step_function(key, state, action)

    def observe(self, state: State) -> Array:
        return cast(Array, state) if self.observe_function is None else self.observe_function(state)

    def legal(self, state: State) -> Array | None:
        return None if self.legal_function is None else self.legal_function(state)

    def frozen(self, key: Array) -> "Custom[State]":
        """With the user's functions as they are now, and what they close over as its leaves."""
        reset = freeze(self.reset_function, key)
        state, action = jax.eval_shape(lambda: reset(key)), jax.ShapeDtypeStruct((), jnp.int32)
        observe, legal = self.observe_function, self.legal_function
        return dataclasses.replace(
            self,
            reset_function=reset,
            step_function=freeze(self.step_function, key, state, action),
            observe_function=None if observe is None else freeze(observe, state),
            legal_function=None if legal is None else freeze(legal, state),
        )


def environment(
    reset: Callable[[Array], State],
    step: Callable[[Array, State, Array], Outcome[State]],
    *,
    num_actions: int,
    horizon: int | None = None,
    observe: Callable[[State], Array] | None = None,
    legal: Callable[[State], Array] | None = None,
) -> Environment[State]:
    """An environment from JAX functions of one state, which may be any pytree of arrays.

    The functions are read afresh at each call that runs them, and `grad` and `vmap` follow the
    numbers that they close over.

    Args:
        reset: maps a key to a first state.
        step: maps a key, a state and an action to the next state, the reward, and whether the
            episode has truly ended. A time limit is not an ending.
        num_actions: the actions are 0 to `num_actions` − 1.
        horizon: the time limit of an episode.
        observe: maps a state to the array that a policy sees. By default that is the state.
        legal: maps a state to an (A,) mask of the allowed actions.

    Returns:
        An environment for `collect`, `evaluate`, `rollout`, `sarsa` and `learn_online`.

    Example:
        >>> def step(key, fuel, action):
        ...     return fuel - 1, fuel, fuel == 1
        >>> env = lsrl.envs.environment(lambda key: jnp.array(3.0), step, num_actions=2)
        >>> lsrl.collect(jax.random.key(0), env, steps=5).reward.tolist()
        [3.0, 2.0, 1.0, 3.0, 2.0]
    """
    require_count(num_actions=num_actions, horizon=horizon)
    return Custom(
        as_pytree(reset),
        as_pytree(step),
        None if observe is None else as_pytree(observe),
        None if legal is None else as_pytree(legal),
        num_actions,
        horizon,
    )
