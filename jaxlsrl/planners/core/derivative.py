"""The one gradient rule for planners.

The returned unknowns θ satisfy `error(θ, problem) = 0`, with the greedy actions that produced
them held fixed. So dθ = −J⁻¹ d(error), where J is the matrix of one more linear system. That is
exact for any iterate of greedy policy iteration, and for any fixed point. Only a Boltzmann or a
fitted run that did not converge satisfies no such equation; its iterations are replayed.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import zero_from_primal

from jaxlsrl._jax import loops
from jaxlsrl._jax.derivatives import perturbed_jvp, standard_numerics
from jaxlsrl._jax.types import PyTree
from jaxlsrl.numerics.linear import DenseSystem
from jaxlsrl.planners.core.equations import Choice, System
from jaxlsrl.planners.core.loop import OVERTIME, Iterate, Outcome, search, usual_limit
from jaxlsrl.planners.core.problem import Problem, advance, assemble, first_state
from jaxlsrl.planners.core.solution import Status

_Weights = tuple[Array, Array]  # the unknowns, and the weights of Q


@jax.custom_jvp
def differentiable_search(problem: Problem) -> Outcome:
    """`search`, with a derivative for the unknowns that it returns."""
    return search(problem)


@standard_numerics
def _rule(primals: tuple[Problem], tangents: PyTree) -> tuple[Outcome, Outcome]:
    outcome = differentiable_search(*primals)
    best = outcome.best
    _, error_change = perturbed_jvp(lambda x: _error(x, best, best.unknowns), primals, tangents)
    change = -_jacobian(primals[0], best).solve(error_change)
    if primals[0].continuous:
        unfinished = outcome.status == Status.MAX_ITERATIONS
        solves = jnp.where(unfinished, best.solves, 0)
        _, replayed = perturbed_jvp(lambda problem: _replay(problem, solves), primals, tangents)
        change = jnp.where(unfinished, replayed, change)
    zeros = jax.tree.map(lambda x: zero_from_primal(x, symbolic_zeros=True), outcome)
    return outcome, zeros._replace(best=zeros.best._replace(unknowns=change))


differentiable_search.defjvp(_rule, symbolic_zeros=True)


def _q(problem: Problem, unknowns: Array) -> Array:
    return problem.equations.points.q(problem.equations.weights(unknowns))


def _error(problem: Problem, best: Iterate, unknowns: Array) -> Array:
    return problem.equations.error(unknowns, problem.choose(_q(problem, unknowns), best.actions))


def _jacobian(problem: Problem, best: Iterate) -> System:
    equations, q = problem.equations, _q(problem, best.unknowns)
    choice: Choice = problem.choose(q, best.actions)
    if not problem.continuous:
        return equations.system(equations.sums(choice, None))
    slopes = jax.grad(lambda q: problem.choose(q, best.actions).values.sum())(q)
    return equations.linearized(choice._replace(probabilities=slopes)) or DenseSystem(
        jax.jacfwd(lambda x: _error(problem, best, x))(best.unknowns), equations.zeros()
    )


def _replay(problem: Problem, solves: Array) -> Array:
    """The unknowns after `solves` iterations. Reverse mode keeps only their weights."""
    start, limit = first_state(problem), usual_limit(problem)

    def iterate(k: Array, before: _Weights) -> _Weights:
        state = start._replace(unknowns=before[0])
        after = advance(problem, state, *assemble(problem, before[1], None))[:2]
        return jax.tree.map(lambda new, old: jnp.where(k < solves, new, old), after, before)

    def repeat(turn: Callable[[Array, _Weights], _Weights], at: Array, x: _Weights) -> _Weights:
        @jax.checkpoint
        def if_needed(x: _Weights, k: Array) -> tuple[_Weights, None]:
            return loops.cond(loops.any_in_batch(k < solves), turn, lambda _, x: x, k, x), None

        return loops.scan(if_needed, x, at)[0]

    rounds = limit * jnp.arange(1 if problem.settings.max_iterations else OVERTIME)
    return repeat(lambda k, x: repeat(iterate, k + jnp.arange(limit), x), rounds, start[:2])[0]
