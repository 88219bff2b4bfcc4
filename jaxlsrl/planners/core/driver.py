"""From a planner's inputs to its `Solution`."""

import dataclasses
from collections.abc import Callable
from typing import Generic, NoReturn, Protocol, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl._jax.transforms import jit, jit_problem
from jaxlsrl._jax.types import PyTree
from jaxlsrl.checks import is_concrete
from jaxlsrl.planners.core.basis import Basis
from jaxlsrl.planners.core.derivative import differentiable_search
from jaxlsrl.planners.core.equations import Actor, Equations
from jaxlsrl.planners.core.loop import Outcome
from jaxlsrl.planners.core.problem import Problem, State, first_state
from jaxlsrl.planners.core.settings import Settings
from jaxlsrl.planners.core.solution import Solution, Status
from jaxlsrl.rules import Rule


class Source(Protocol):
    """What a planner learns from, such as a log or its moments."""

    def raise_cause(self) -> NoReturn:
        """Explains why it is invalid."""
        ...


S = TypeVar("S", bound=Source)


@pytree
class Task(Generic[S]):
    """A call to a planner, whose problem is `build(source, settings, *extras)`."""

    build: Callable[..., Problem] = static()
    source: S
    settings: Settings
    extras: tuple[PyTree, ...] = ()

    def solve(self) -> Solution:
        """Outside a trace, invalid input is an error. Only then is its cause looked for."""
        solution, start = _solve(self), self.settings.warm_start
        if is_concrete(solution.status) and np.asarray(solution.status) == Status.INVALID_INPUT:
            if start is not None and not np.isfinite(start).all():
                raise ValueError("warm_start holds NaN or infinite weights.")
            self.source.raise_cause()
        return solution

    @jit
    def start(self) -> tuple[Problem, State]:
        """The arguments of the first `step`."""
        problem = self.build(self.source, self.settings, *self.extras)
        return problem, first_state(problem)


@jit_problem
def _solve(task: Task[S]) -> Solution:
    return plan(task.build(task.source, task.settings, *task.extras))


def repeat(equations: Equations, actor: Actor, count: int) -> Outcome:
    """Runs the loop alone, from `equations.zeros()`, for `count` solves or to an exact fixed point.

    This is for equations that make no policy by themselves, such as a batch of Q functions.
    """
    zero = jnp.zeros((), equations.zeros().dtype)
    settings = Settings(zero, None, zero, Rule(), None, None, count, False)
    return differentiable_search(Problem(equations, actor, Basis.blank(), settings, zero == 0))


def plan(problem: Problem) -> Solution:
    """Runs the loop. This is for use inside compiled code."""
    best, status, iterations, history = differentiable_search(problem)
    equations, basis = problem.equations, problem.basis
    weights = equations.weights(best.unknowns)
    if problem.settings.ridge is not None:  # the default ridge leaves no system singular
        lost = (status < Status.NUMERICAL_FAILURE) & ~jnp.asarray(basis.resolves(weights))
        status = jnp.where(lost, jnp.int32(Status.NUMERICAL_FAILURE), status)
    # A factor, not a selection, so that the gradients of a failed fit are NaN too.
    poison = jnp.where(status >= Status.NUMERICAL_FAILURE, jnp.nan, 1).astype(weights.dtype)
    if history is not None:
        in_user_basis = lax.stop_gradient(poison * basis.to_user(history.weights))
        history = dataclasses.replace(history, weights=in_user_basis)
    theta = equations.state_values(best.unknowns)
    theta = None if theta is None else poison * basis.to_user(theta)
    policy = basis.policy(poison * weights, problem.settings)
    return Solution(policy, status, iterations, poison * best.residual, history, theta)
