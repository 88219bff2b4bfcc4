"""Finite MDPs, with exact solvers as ground truth. States count from 0."""

from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax import loops
from jaxlsrl._jax.derivatives import standard_numerics
from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl._jax.random import for_one_draw
from jaxlsrl._jax.types import Numbers, Scalar
from jaxlsrl.checks import is_concrete
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.envs.base import Environment, Outcome
from jaxlsrl.envs.simulate import env_indices
from jaxlsrl.numerics.linear import solve
from jaxlsrl.numerics.precision import as_floating
from jaxlsrl.policy import Policy
from jaxlsrl.rules import greedy


@pytree
class FiniteMDP(Environment[Array]):
    """An MDP given by tables; `finite_mdp` builds one. The observation is the state's index.

    Attributes:
        transition: (S, A, S) probabilities.
        reward: (S, A, S).
        initial: (S,) the chance that an episode starts in each state.
        terminal: (S,) the states whose entry ends an episode.
        horizon: the time limit of simulated episodes. The exact values have none.
    """

    transition: Array
    reward: Array
    initial: Array
    terminal: Array
    horizon: int | None = static(default=None)

    @property
    def num_states(self) -> int:
        """The number of states, S."""
        return self.transition.shape[-1]

    @property
    def num_actions(self) -> int:
        return self.transition.shape[-2]

    @property
    def states(self) -> Array:
        """Every observation: 0 to S − 1."""
        return jnp.arange(self.num_states, dtype=jnp.int32)

    def reset(self, key: Array) -> Array:
        return _draw(key, self.initial)

    def step(self, key: Array, state: Array, action: Array) -> Outcome[Array]:
        after = _draw(key, self.transition[state, action])
        return after, self.reward[state, action, after], self.terminal[after]

    @standard_numerics
    def q_values(self, policy: Policy | Numbers | None, *, discount: Scalar) -> Array:
        """The exact (S, A) values of a policy, of (S, A) probabilities, or of None, at random."""
        chances = self._probabilities(policy)
        onward = jnp.where(self.terminal, 0, discount * self.transition)
        reward = (self.transition * self.reward).sum(axis=-1)
        matrix = jnp.eye(self.num_states) - jnp.einsum("sa,sat->st", chances, onward)
        return reward + onward @ solve(matrix, (chances * reward).sum(axis=1).astype(matrix.dtype))

    def value(self, policy: Policy | Numbers | None, *, discount: Scalar) -> Array:
        """The exact expected return from the initial states. `policy` is as in `q_values`."""
        chances = self._probabilities(policy)
        return (self.initial[:, None] * chances * self.q_values(chances, discount=discount)).sum()

    @standard_numerics
    def optimal_q(self, *, discount: Scalar) -> Array:
        """The exact optimal (S, A) action values, by policy iteration from the uniform policy."""

        def evaluate(actions: Array) -> Array:
            return self.q_values(jax.nn.one_hot(actions, self.num_actions), discount=discount)

        def improve(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            return greedy(evaluate(carry[0])), carry[0], carry[2] + 1

        def changing(carry: tuple[Array, Array, Array]) -> Array:
            return (carry[0] != carry[1]).any() & (carry[2] < self.num_states + 25)

        first = greedy(self.q_values(None, discount=discount))
        return evaluate(loops.while_loop(changing, improve, (first, first - 1, jnp.array(0)))[0])

    def expected_rows(self, samples: float = 1.0) -> Transitions:
        """A log without sampling error: each outcome once, weighted by its share of `samples`."""
        possible = np.asarray(self.transition) * ~np.asarray(self.terminal)[:, None, None]
        state, action, after = where = np.nonzero(possible)
        reward, terminal = np.asarray(self.reward)[where], np.asarray(self.terminal)[after]
        weight = samples * possible[where]
        return Transitions(
            state, action, reward, after, terminal, num_actions=self.num_actions, weight=weight
        )

    def _probabilities(self, policy: Policy | Numbers | None) -> Array:
        if policy is None:
            return jnp.full(self.transition.shape[:2], 1 / self.num_actions)
        if not hasattr(policy, "probabilities"):
            return jnp.asarray(policy)
        policy = cast(Policy, policy)
        chances = policy.probabilities(self.states)
        zeros = jnp.zeros(self.transition.shape[:2], chances.dtype)
        return zeros.at[:, env_indices(policy, range(self.num_actions))].set(chances)


def _draw(key: Array, probabilities: Array) -> Array:
    """One uniform number and a running sum, where `categorical` would need a number a state."""
    running = jnp.cumsum(probabilities)
    point = (1 - jax.random.uniform(for_one_draw(key), dtype=running.dtype)) * running[-1]
    return jnp.argmax((running >= point) & (probabilities > 0)).astype(jnp.int32)


def finite_mdp(
    transition: Numbers,
    reward: Numbers,
    *,
    initial: Numbers | None = None,
    terminal: Numbers | None = None,
    horizon: int | None = None,
) -> FiniteMDP:
    """An MDP from tables, for S states and A actions.

    Args:
        transition: (S, A, S) probabilities of the next state.
        reward: (S, A), or (S, A, S) if it depends on the next state.
        initial: (S,) weights of the first state. By default all but the terminal ones are equal.
        terminal: (S,) flags of the states whose entry ends an episode.
        horizon: the time limit of simulated episodes.

    Returns:
        An environment that also has exact solvers.

    Example:
        >>> stay_or_move = [[[1, 0], [0, 1]], [[0, 1], [1, 0]]]
        >>> env = lsrl.envs.finite_mdp(stay_or_move, reward=[[0, 0], [1, 0]])
        >>> env.num_states, env.num_actions
        (2, 2)
    """
    transition, reward = as_floating(transition), as_floating(reward)
    shape = transition.shape
    if len(shape) != 3 or shape[0] != shape[2] or reward.shape not in (shape, shape[:2]):
        raise ValueError(
            f"transition {shape} and reward {reward.shape} must be (S, A, S) or (S, A)."
        )
    terminal = jnp.zeros(shape[0], bool) if terminal is None else jnp.asarray(terminal, bool)
    initial = as_floating(~terminal if initial is None else initial)
    if not initial.shape == terminal.shape == shape[:1]:
        raise ValueError(f"initial and terminal must have one entry for each of {shape[0]} states.")
    proper = (transition >= 0).all(axis=2) & (jnp.abs(transition.sum(axis=2) - 1) < 1e-4)
    if is_concrete(bad := ~proper & ~terminal[:, None]) and bad.any():
        raise ValueError(f"transition{np.argwhere(bad)[0].tolist()} is not a distribution.")
    reward = jnp.broadcast_to(reward.reshape(*shape[:2], -1), shape)
    return FiniteMDP(transition, reward, initial / initial.sum(), terminal, horizon)


def random_mdp(key: Array, num_states: int = 50, num_actions: int = 3) -> FiniteMDP:
    """The SPPI paper's random MDPs: rewards uniform on ±0.5, and normalised uniform transitions.

    Args:
        key: a JAX random key.
        num_states, num_actions: its size.

    Returns:
        An MDP with no endings, which starts in any state.

    Example:
        >>> lsrl.envs.random_mdp(jax.random.key(0), 8).transition.shape
        (8, 3, 8)
    """
    transition_key, reward_key = jax.random.split(key)
    mass = jax.random.uniform(transition_key, (num_states, num_actions, num_states))
    reward = jax.random.uniform(reward_key, (num_states, num_actions), minval=-0.5, maxval=0.5)
    return finite_mdp(mass / mass.sum(axis=2, keepdims=True), reward)
