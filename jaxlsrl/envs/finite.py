"""Finite MDPs, with exact solvers as ground truth. States count from 0."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl.checks import is_concrete
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.envs.base import Environment
from jaxlsrl.numerics.linear import solve
from jaxlsrl.numerics.precision import as_floating, full_precision
from jaxlsrl.rules import greedy


@pytree
class FiniteMDP(Environment):
    """An MDP given by tables; `finite_mdp` builds one. The observation is the state's index."""

    transition: Array  # (S, A, S)
    reward: Array  # (S, A, S)
    initial: Array  # (S,)
    terminal: Array  # (S,): entering such a state ends the episode
    horizon: int | None = static(default=None)

    @property
    def num_states(self) -> int:
        return self.transition.shape[-1]

    @property
    def num_actions(self) -> int:
        return self.transition.shape[-2]

    @property
    def states(self) -> Array:
        return jnp.arange(self.num_states, dtype=jnp.int32)

    def reset(self, key: Array) -> Array:
        return _draw(key, self.initial)

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, Array, Array]:
        after = _draw(key, self.transition[state, action])
        return after, self.reward[state, action, after], self.terminal[after]

    @full_precision
    def q_values(self, policy: Any, *, discount: Any) -> Array:
        """The exact (S, A) action values of a policy, or of its (S, A) probabilities."""
        chances = self._probabilities(policy)
        onward = jnp.where(self.terminal, 0, discount * self.transition)
        reward = (self.transition * self.reward).sum(axis=-1)
        matrix = jnp.eye(self.num_states) - jnp.einsum("sa,sat->st", chances, onward)
        return reward + onward @ solve(matrix, (chances * reward).sum(axis=1).astype(matrix.dtype))

    def value(self, policy: Any, *, discount: Any) -> Array:
        """The exact expected return of a policy from the initial states."""
        chances = self._probabilities(policy)
        return (self.initial[:, None] * chances * self.q_values(chances, discount=discount)).sum()

    def optimal_q(self, *, discount: Any) -> Array:
        """The exact optimal (S, A) action values, by policy iteration from the uniform policy."""

        def evaluate(actions: Array) -> Array:
            return self.q_values(jax.nn.one_hot(actions, self.num_actions), discount=discount)

        def improve(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            return greedy(evaluate(carry[0])), carry[0], carry[2] + 1

        def changing(carry: tuple[Array, Array, Array]) -> Array:
            return (carry[0] != carry[1]).any() & (carry[2] < self.num_states + 25)

        first = greedy(self.q_values(None, discount=discount))
        return evaluate(lax.while_loop(changing, improve, (first, first - 1, jnp.array(0)))[0])

    def expected_rows(self, samples: float = 1.0) -> Transitions:
        """A log without sampling error: each outcome once, weighted by its share of `samples`."""
        possible = np.asarray(self.transition) * ~np.asarray(self.terminal)[:, None, None]
        state, action, after = where = np.nonzero(possible)
        return Transitions(
            *(
                state,
                action,
                np.asarray(self.reward)[where],
                after,
                np.asarray(self.terminal)[after],
            ),
            num_actions=self.num_actions,
            weight=samples * possible[where],
        )

    def _probabilities(self, policy: Any) -> Array:
        if policy is None:
            return jnp.full(self.transition.shape[:2], 1 / self.num_actions)
        if hasattr(policy, "probabilities"):
            return policy.probabilities(self.states)
        return jnp.asarray(policy)


def _draw(key: Array, probabilities: Array) -> Array:
    """One uniform number and a running sum, where `categorical` would need a number a state."""
    running = jnp.cumsum(probabilities)
    point = (1 - jax.random.uniform(key, dtype=running.dtype)) * running[-1]
    return jnp.argmax((running >= point) & (probabilities > 0)).astype(jnp.int32)


def finite_mdp(
    transition: Any,
    reward: Any,
    *,
    initial: Any = None,
    terminal: Any = None,
    horizon: int | None = None,
) -> FiniteMDP:
    """An MDP from (S, A, S) probabilities and rewards of shape (S, A) or (S, A, S).

    Episodes start from `initial`, by default uniformly over the states not marked `terminal`.
    """
    transition, reward = as_floating(transition), as_floating(reward)
    shape = transition.shape
    if len(shape) != 3 or shape[0] != shape[2] or reward.shape not in (shape, shape[:2]):
        raise ValueError(
            f"transition {shape} and reward {reward.shape} must be (S, A, S) or (S, A)."
        )
    terminal = jnp.zeros(shape[0], bool) if terminal is None else jnp.asarray(terminal, bool)
    proper = (transition >= 0).all(axis=2) & (jnp.abs(transition.sum(axis=2) - 1) < 1e-4)
    if is_concrete(bad := ~proper & ~terminal[:, None]) and bad.any():
        raise ValueError(f"transition{np.argwhere(bad)[0].tolist()} is not a distribution.")
    initial = as_floating(~terminal if initial is None else initial)
    reward = jnp.broadcast_to(reward.reshape(*shape[:2], -1), shape)
    return FiniteMDP(transition, reward, initial / initial.sum(), terminal, horizon)


def random_mdp(key: Array, num_states: int = 50, num_actions: int = 3) -> FiniteMDP:
    """The SPPI paper's random MDPs: rewards uniform on ±0.5, and normalised uniform transitions."""
    transition_key, reward_key = jax.random.split(key)
    mass = jax.random.uniform(transition_key, (num_states, num_actions, num_states))
    reward = jax.random.uniform(reward_key, (num_states, num_actions), minval=-0.5, maxval=0.5)
    return finite_mdp(mass / mass.sum(axis=2, keepdims=True), reward)
