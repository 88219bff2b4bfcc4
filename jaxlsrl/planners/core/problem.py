"""What a planner hands to the loop, and one iteration on it."""

import dataclasses
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.transforms import jit
from jaxlsrl.models.moments import Moments
from jaxlsrl.numerics.precision import full_precision
from jaxlsrl.planners.core.points import Choice, Tally
from jaxlsrl.planners.core.settings import Settings
from jaxlsrl.policy import LinearPolicy
from jaxlsrl.rules import greedy, over_actions


class System(Protocol):
    """Linear equations in the unknowns."""

    @property
    def rhs(self) -> Array: ...

    def error(self, x: Array) -> Array: ...

    def solve(self, rhs: Array, guess: Array | None = None) -> Array: ...


class Equations:
    """A planner's fixed-point condition, `error(unknowns, values at the points) = 0`."""

    points: Any  # has q(weights), allowed and wanted, like `Points`

    def zeros(self) -> Array:
        """The unknowns to start from."""
        raise NotImplementedError

    def weights(self, unknowns: Array) -> Array:
        """The (A, n) weights of Q."""
        raise NotImplementedError

    def error(self, unknowns: Array, values: Array) -> Array:
        raise NotImplementedError

    def norm(self, error: Array) -> Array:
        """The projected Bellman residual that `error` stands for."""
        raise NotImplementedError

    def system(self, sums: Any) -> System:
        """The equations for the next unknowns, from the result of `tally`."""
        raise NotImplementedError

    def tally(self, choice: Choice, before: Tally | None = None) -> Any:
        """The part of the system that depends on the policy."""
        return self.points.tally(choice, before)

    def first_tally(self) -> Any:
        """The tally of taking action 0 everywhere, if it is known without visiting the points."""
        return None

    def linearized(self, choice: Choice) -> System:
        """The system whose matrix is `error`'s, when values follow Q as in `choice`."""
        return self.system(self.tally(choice))

    def bound(self, values: Array) -> Array:
        """Limits the values at the points."""
        return values

    @property
    def evaluates_policies(self) -> bool:
        """Whether each solve evaluates a policy in full, as opposed to looking one step ahead."""
        return True


class State(NamedTuple):
    """An iterate, with the tally that it was solved from."""

    unknowns: Array
    weights: Array  # (A, n), in the problem's own basis
    tally: Tally


@pytree
class Problem:
    """Everything that stays fixed while a planner iterates."""

    equations: Equations
    settings: Settings
    template: LinearPolicy  # the result, but for its weights
    moments: Moments | None  # gives the whitened basis; sparse problems keep the user's
    valid: Array

    @property
    def continuous(self) -> bool:
        """Whether the next iterate depends on more than this one's greedy actions."""
        return self.settings.rule.temperature is not None or not self.equations.evaluates_policies

    def choose(self, q: Array, actions: Array | None = None) -> Choice:
        """The rule's choice given Q at the points. `actions` overrides the greedy ones."""
        rule, allowed = self.settings.rule, self.equations.points.allowed
        actions = greedy(q, allowed) if actions is None else actions
        probabilities = rule.probabilities(q, allowed, action=actions)
        values = self.equations.bound(over_actions(jnp.add, probabilities * q))
        return Choice(actions, None if rule.deterministic else probabilities, values)

    def to_user(self, weights: Array) -> Array:
        return weights if self.moments is None else self.moments.unwhiten(weights)

    @full_precision
    def policy(self, weights: Array) -> LinearPolicy:
        """The policy of weights in the problem's own basis, such as `State.weights`."""
        return dataclasses.replace(self.template, weights=self.to_user(weights))


def dense_problem(
    equations: Equations, settings: Settings, moments: Moments, tried: Array, valid: Any = True
) -> Problem:
    """A problem in the whitened basis of `moments`."""
    weights = jnp.zeros(tried.shape, moments.sums.dtype)
    template = LinearPolicy(weights, moments.features, tried, settings.rule, moments.space)
    return Problem(equations, settings, template, moments, moments.valid & settings.valid & valid)


def first_state(problem: Problem) -> State:
    equations, start = problem.equations, problem.settings.warm_start
    unknowns = equations.zeros()
    weights = equations.weights(unknowns)
    if start is not None:
        if start.shape != weights.shape:
            raise ValueError(
                f"warm_start has shape {start.shape}, but weights have {weights.shape}."
            )
        weights = start if problem.moments is None else problem.moments.whiten(start)
    sums, action = equations.first_tally(), 0
    if sums is None:
        like = jax.eval_shape(lambda: improve(problem, weights, None).sums)
        sums, action = jax.tree.map(jnp.zeros_like, like), -1
    return State(
        unknowns, weights, Tally(jnp.full(equations.points.wanted.shape, action, jnp.int32), sums)
    )


def improve(problem: Problem, weights: Array, before: Tally | None) -> Tally:
    """The tally of the policy that acts on `weights`."""
    choice = problem.choose(problem.equations.points.q(weights))
    return Tally(choice.actions, problem.equations.tally(choice, before))


@jit
def step(problem: Problem, state: State) -> State:
    """One iteration: choose the actions, build the system, and solve it."""
    equations = problem.equations
    tally = improve(problem, state.weights, state.tally)
    system = equations.system(tally.sums)
    unknowns = system.solve(system.rhs, state.unknowns)
    return State(unknowns, equations.weights(unknowns), tally)
