"""What an environment is: `reset` and `step`, as pure functions."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
from jax import Array

from jaxlsrl._jax.pytree import as_pytree, pytree, static
from jaxlsrl.checks import require_count


class Environment:
    """The base of all environments, which are pytrees. `environment` makes one from functions."""

    if TYPE_CHECKING:

        @property
        def num_actions(self) -> int: ...

        @property
        def horizon(self) -> int | None:
            """The time limit of an episode."""

    def reset(self, key: Array) -> Any:
        """A first state."""
        raise NotImplementedError

    def step(self, key: Array, state: Any, action: Array) -> tuple[Any, Array, Array]:
        """The next state, the reward, and whether the episode has truly ended."""
        raise NotImplementedError

    def observe(self, state: Any) -> Array:
        """What a policy sees."""
        return state

    def legal(self, state: Any) -> Array | None:
        """A mask of the allowed actions, if they depend on the state."""
        return None

    def truncated(self, state: Any) -> Array | bool:
        """Whether the episode is cut off here, for any reason but `horizon`."""
        return False


@pytree
class Custom(Environment):
    """See `environment`."""

    reset_function: Any
    step_function: Any
    observe_function: Any
    legal_function: Any
    num_actions: int = static()
    horizon: int | None = static(default=None)

    def reset(self, key: Array) -> Any:
        return self.reset_function(key)

    def step(self, key: Array, state: Any, action: Array) -> tuple[Any, Array, Array]:
        return self.step_function(key, state, action)

    def observe(self, state: Any) -> Array:
        return state if self.observe_function is None else self.observe_function(state)

    def legal(self, state: Any) -> Array | None:
        return None if self.legal_function is None else self.legal_function(state)


def environment(
    reset: Callable[[jax.Array], Any],
    step: Callable[..., Any],
    *,
    num_actions: int,
    horizon: int | None = None,
    observe: Callable[[Any], Any] | None = None,
    legal: Callable[[Any], Any] | None = None,
) -> Environment:
    """An environment from `reset(key)` and `step(key, state, action)`.

    `step` returns (next state, reward, terminal). The state is the observation, unless `observe`
    maps it to one; `legal` maps it to a mask of the allowed actions.
    """
    require_count(num_actions=num_actions, horizon=horizon)
    functions: list[Any] = [as_pytree(f) for f in (reset, step, observe, legal)]
    return Custom(*functions, num_actions=num_actions, horizon=horizon)  # type: ignore[misc]
