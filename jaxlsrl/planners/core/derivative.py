"""The one gradient rule for planners.

The returned unknowns θ satisfy `error(θ, problem) = 0`, with the greedy actions that produced
them held fixed. So dθ = −J⁻¹ d(error), where J is the matrix of one more linear system. That is
exact for any iterate of greedy policy iteration, and for any fixed point. Only a Boltzmann or a
fitted run that did not converge satisfies no such equation; its iterations are replayed.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import zero_from_primal

from jaxlsrl._jax.transforms import any_in_batch, perturbed_jvp
from jaxlsrl.numerics.precision import full_precision
from jaxlsrl.planners.core.loop import Iterate, Outcome, search
from jaxlsrl.planners.core.problem import Problem, first_state, improve
from jaxlsrl.planners.core.solution import Status


@jax.custom_jvp
def differentiable_search(problem: Problem) -> Outcome:
    """`search`, with a derivative for the unknowns that it returns."""
    return search(problem)


@full_precision
def _rule(primals: tuple[Problem], tangents: Any) -> tuple[Outcome, Outcome]:
    outcome = differentiable_search(*primals)
    change = _implicit_change(primals[0], tangents, outcome.best)
    if primals[0].continuous:
        unfinished = outcome.status == Status.MAX_ITERATIONS
        solves = jnp.where(unfinished, outcome.best.solves, 0)
        _, replayed = perturbed_jvp(lambda problem: _replay(problem, solves), primals, tangents)
        change = jnp.where(unfinished, replayed, change)
    zeros = jax.tree.map(lambda x: zero_from_primal(x, symbolic_zeros=True), outcome)
    return outcome, zeros._replace(best=zeros.best._replace(unknowns=change))


differentiable_search.defjvp(_rule, symbolic_zeros=True)


def _implicit_change(problem: Problem, tangents: Any, best: Iterate) -> Array:
    def q_of(problem: Problem) -> Array:
        return problem.equations.points.q(problem.equations.weights(best.unknowns))

    def error(problem: Problem) -> Array:
        values = problem.choose(q_of(problem), best.actions).values
        return problem.equations.error(best.unknowns, values)

    choice = problem.choose(q_of(problem), best.actions)
    if problem.continuous:  # the values' slopes in Q take the place of the probabilities
        slopes = jax.grad(lambda q: problem.choose(q, best.actions).values.sum())(q_of(problem))
        choice = choice._replace(probabilities=slopes)
    _, error_change = perturbed_jvp(error, (problem,), tangents)
    return -problem.equations.linearized(choice).solve(error_change)


def _replay(problem: Problem, solves: Array) -> Array:
    """The unknowns after `solves` iterations. Reverse mode keeps only each one's weights."""
    equations = problem.equations

    def iterate(k: Array, iterate: tuple[Array, Array]) -> tuple[Array, Array]:
        system = equations.system(improve(problem, iterate[1], None).sums)
        unknowns = jnp.where(k < solves, system.solve(system.rhs), iterate[0])
        return unknowns, equations.weights(unknowns)

    @jax.checkpoint
    def turn(before: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], None]:
        return lax.cond(any_in_batch(k < solves), iterate, lambda _, x: x, k, before), None

    def run() -> Array:
        turns = jnp.arange(problem.settings.max_iterations)
        return lax.scan(turn, first_state(problem)[:2], turns)[0][0]

    return lax.cond(any_in_batch(solves > 0), run, equations.zeros)
