"""What a planner tells the loop: where it chooses actions, and the linear system that follows."""

from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.types import PyTree
from jaxlsrl.rules import Rule, greedy, over_actions


class Choice(NamedTuple):
    """What a policy does at each of P points."""

    actions: Array  # (P,) greedy
    probabilities: Array | None  # (P, A), or None if it always takes the greedy action
    values: Array  # (P,) the expected Q


class Sums(NamedTuple):
    """The part of a system that depends on the policy, and the greedy actions it was made with."""

    actions: Array
    terms: PyTree


class ChoicePoints(Protocol):
    """The points where a planner chooses actions."""

    @property
    def allowed(self) -> Array:
        """(P, A): the actions to choose among."""
        ...

    @property
    def wanted(self) -> Array:
        """(P,): which points count."""
        ...

    def q(self, weights: Array) -> Array:
        """(P, A): the action values."""
        ...


class System(Protocol):
    """Linear equations in the unknowns."""

    @property
    def rhs(self) -> Array: ...

    def error(self, x: Array) -> Array: ...

    def solve(self, rhs: Array, guess: Array | None = None) -> Array: ...


class Equations:
    """A planner, as a pytree. It needs `points` and the first five methods."""

    points: ChoicePoints

    # Whether a solve looks one step ahead from the last values, and does not evaluate a policy.
    one_step = False

    def zeros(self) -> Array:
        """The unknowns to start from, as a vector."""
        raise NotImplementedError

    def weights(self, unknowns: Array) -> Array:
        """The (A, n) weights of Q."""
        raise NotImplementedError

    def sums(self, choice: Choice, before: Sums | None) -> PyTree:
        """The terms that depend on the policy, which may be updated from those `before`."""
        raise NotImplementedError

    def system(self, sums: PyTree) -> System:
        """The equations for the next unknowns."""
        raise NotImplementedError

    def norm(self, error: Array) -> Array:
        """The projected Bellman residual that a system's error stands for."""
        raise NotImplementedError

    def first_sums(self) -> PyTree:
        """The sums of taking action 0 everywhere, if they are known without visiting the points."""
        return None

    def bound(self, values: Array) -> Array:
        """Limits the values at the points."""
        return values

    def error(self, unknowns: Array, choice: Choice) -> Array:
        """The fixed-point condition, where `choice` has the values of these unknowns."""
        return self.system(self.sums(choice, None)).error(unknowns)

    def linearized(self, slopes: Choice) -> System | None:
        """The Jacobian of `error`, if it is known from the values' slopes in Q alone.

        The slopes take the place of the probabilities.
        """
        return None

    def state_values(self, unknowns: Array) -> Array | None:
        """The (n,) weights of V, if the planner has any."""
        return None


class Actor(Protocol):
    """The policy at the points, as a function of Q there."""

    @property
    def smooth(self) -> bool:
        """Whether it depends on more of Q than the greedy actions."""
        ...

    def choose(self, q: Array, allowed: Array, actions: Array | None) -> Choice:
        """`actions` takes the place of the greedy ones."""
        ...


@pytree
class Improving:
    """Acts on Q + bias by a rule, as policy iteration does."""

    rule: Rule
    bias: Array | None = None  # (P, A)

    @property
    def smooth(self) -> bool:
        return self.rule.temperature is not None

    def choose(self, q: Array, allowed: Array, actions: Array | None) -> Choice:
        scores = q if self.bias is None else q + self.bias
        actions = greedy(scores, allowed) if actions is None else actions
        chances = self.rule.probabilities(scores, allowed, action=actions)
        values = over_actions(jnp.add, chances * q)
        return Choice(actions, None if self.rule.deterministic else chances, values)


@pytree
class Following:
    """A fixed policy, for policy evaluation."""

    chances: Array  # (P, A)

    @property
    def smooth(self) -> bool:
        return False

    def choose(self, q: Array, allowed: Array, actions: Array | None) -> Choice:
        chances = self.chances.astype(q.dtype)
        return Choice(jnp.zeros(len(q), jnp.int32), chances, over_actions(jnp.add, chances * q))
