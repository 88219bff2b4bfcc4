"""What stays fixed while a planner iterates, and one iteration on it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax import loops
from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.transforms import jit
from jaxlsrl.planners.core.basis import Basis
from jaxlsrl.planners.core.equations import Actor, Choice, Equations, Improving, Sums, System
from jaxlsrl.planners.core.settings import Settings
from jaxlsrl.policy import LinearPolicy


class State(NamedTuple):
    """An iterate, with the sums that it was solved from."""

    unknowns: Array
    weights: Array  # (A, n), in the problem's own basis
    sums: Sums


@pytree
class Problem:
    """A planner's equations, and how to iterate on them."""

    equations: Equations
    actor: Actor
    basis: Basis
    settings: Settings
    valid: Array

    @staticmethod
    def of(equations: Equations, basis: Basis, settings: Settings, valid: Array) -> "Problem":
        """The problem of improving a policy by the rule in `settings`."""
        bias = settings.anchor
        if bias is not None:
            bias = equations.points.q(basis.from_user(bias, "anchor", relative=False))
        actor = Improving(settings.rule, bias)
        return Problem(equations, actor, basis, settings, valid & settings.valid)

    @property
    def continuous(self) -> bool:
        """Whether the next iterate depends on more than this one's greedy actions."""
        return self.actor.smooth or self.equations.one_step

    def choose(self, q: Array, actions: Array | None = None) -> Choice:
        """The choice given Q at the points. `actions` takes the place of the greedy ones."""
        choice = self.actor.choose(q, self.equations.points.allowed, actions)
        return choice._replace(values=self.equations.bound(choice.values))

    @jit
    def policy(self, weights: Array) -> LinearPolicy:
        """The policy of weights in the problem's own basis, such as `State.weights`."""
        return self.basis.policy(weights, self.settings)


def first_state(problem: Problem) -> State:
    """The state before any solve."""
    equations, start = problem.equations, problem.settings.warm_start
    unknowns = equations.zeros()
    weights = equations.weights(unknowns)
    if start is not None:
        weights = problem.basis.from_user(start, "warm_start")
    terms, action = equations.first_sums(), 0
    if terms is None:
        terms, action = loops.zeros_like(lambda: assemble(problem, weights, None)[0].terms), -1
    actions = jnp.full(equations.points.wanted.shape, action, jnp.int32)
    return State(unknowns, weights, Sums(actions, terms))


def assemble(problem: Problem, weights: Array, before: Sums | None) -> tuple[Sums, System]:
    """The first half of an iteration: act on `weights` at the points, and build the system."""
    equations = problem.equations
    choice = problem.choose(equations.points.q(weights))
    terms = equations.sums(choice, before)
    return Sums(choice.actions, terms), equations.system(terms)


def advance(problem: Problem, state: State, sums: Sums, system: System) -> State:
    """The second half: solve it."""
    unknowns = system.solve(system.rhs, state.unknowns)
    return State(unknowns, problem.equations.weights(unknowns), sums)


@jit
def step(problem: Problem, state: State) -> State:
    """One iteration: choose the actions, build the system, and solve it."""
    return advance(problem, state, *assemble(problem, state.weights, state.sums))
