"""The one loop. It owns stopping, cycles, the best iterate, history and status."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlsrl._jax.transforms import one_at_a_time
from jaxlsrl.numerics.precision import scramble
from jaxlsrl.planners.core.problem import Problem, State, first_state, improve
from jaxlsrl.planners.core.settings import default_tolerance
from jaxlsrl.planners.core.solution import History, Status

_RUNNING = -1


class Iterate(NamedTuple):
    unknowns: Array
    actions: Array  # the greedy actions that produced the unknowns, not their own
    residual: Array
    solves: Array  # how many it took to get here


class Outcome(NamedTuple):
    best: Iterate
    status: Array
    iterations: Array
    history: History | None


class _Carry(NamedTuple):
    state: State
    previous: Array  # the weights before those of `state`
    solves: Array
    status: Array
    period: Array  # of the repeat in the actions, or 0
    fingerprints: Array  # of the actions that went into each solve
    best: Iterate
    history: History | None  # row k is for the iterate after k solves


@one_at_a_time
def search(problem: Problem) -> Outcome:
    """Iterates until a `Status` applies. It has no derivative; see `derivative.py`."""
    limit = problem.settings.max_iterations
    last = lax.while_loop(
        lambda carry: carry.status == _RUNNING, lambda carry: _turn(problem, carry), _start(problem)
    )
    # Repeated actions tell the next solve's result without running it, but the papers count it.
    iterations = jnp.minimum(last.solves + (last.period == 1), limit)
    return Outcome(last.best, last.status, iterations, _completed(last, limit))


def _start(problem: Problem) -> _Carry:
    state, rows = first_state(problem), problem.settings.max_iterations + 1
    dtype, zero = state.weights.dtype, jnp.int32(0)
    history = History(
        jnp.zeros((rows, *state.weights.shape), dtype),
        jnp.zeros(rows, dtype),
        jnp.zeros(rows, jnp.int32),
    )
    return _Carry(
        state,
        state.weights,
        zero,
        jnp.where(problem.valid, _RUNNING, Status.INVALID_INPUT).astype(jnp.int32),
        zero,
        jnp.zeros(rows, jnp.uint32),
        Iterate(state.unknowns, state.tally.actions, jnp.array(jnp.inf, dtype), zero),
        history if problem.settings.history else None,
    )


def _turn(problem: Problem, carry: _Carry) -> _Carry:
    """Builds the next system, which also judges the current iterate, and solves it if need be."""
    equations, state, k = problem.equations, carry.state, carry.solves
    tally = improve(problem, state.weights, state.tally)
    system = equations.system(tally.sums)
    residual = equations.norm(system.error(state.unknowns))

    wanted = equations.points.wanted
    changed = (wanted & ((tally.actions != state.tally.actions) | (k == 0))).sum(dtype=jnp.int32)
    fingerprint = _fingerprint(tally.actions, wanted, len(state.weights))
    period = carry.period if problem.continuous else _period(carry, fingerprint, changed)
    status = _status(problem, carry, residual, period)

    current = Iterate(state.unknowns, state.tally.actions, residual, k)
    keep = (k > 0) & (residual < carry.best.residual) | (status == Status.CONVERGED)
    keep |= not equations.evaluates_policies  # one-step backups are best at their last
    best = jax.tree.map(lambda new, old: jnp.where(keep, new, old), current, carry.best)
    row = History(state.weights, residual, changed)
    history = carry.history and jax.tree.map(lambda h, x: h.at[k].set(x), carry.history, row)

    running = status == _RUNNING
    unknowns = lax.cond(running, lambda x: system.solve(system.rhs, x), lambda x: x, state.unknowns)
    solved = State(unknowns, equations.weights(unknowns), tally)
    fingerprints = carry.fingerprints.at[k].set(fingerprint)
    return _Carry(solved, state.weights, k + running, status, period, fingerprints, best, history)


def _fingerprint(actions: Array, wanted: Array, num_actions: int) -> Array:
    pairs = jnp.arange(len(actions), dtype=jnp.int32) * num_actions + actions
    return jnp.where(wanted, scramble(pairs), 0).sum(dtype=jnp.uint32)


def _period(carry: _Carry, fingerprint: Array, changed: Array) -> Array:
    """How many solves ago these actions were last seen, or 0."""
    age = carry.solves - jnp.arange(len(carry.fingerprints), dtype=jnp.int32)
    cycle = jnp.where((carry.fingerprints == fingerprint) & (age > 1), age, 0).max()
    return jnp.where((changed == 0) & (carry.solves > 0), 1, cycle)


def _status(problem: Problem, carry: _Carry, residual: Array, period: Array) -> Array:
    settings, weights, started = problem.settings, carry.state.weights, carry.solves > 0
    tolerance = (
        default_tolerance(weights.dtype) if settings.tolerance is None else settings.tolerance
    )
    # Whitened and one-hot weights are on the scale of Q, whatever the features' units.
    movement, size = jnp.abs(weights - carry.previous).max(), jnp.abs(weights).max()
    reasons = [
        (Status.NUMERICAL_FAILURE, ~jnp.isfinite(residual)),
        (Status.CONVERGED, (period == 1) | started & (movement <= tolerance * size)),
        (Status.CYCLED, period > 1),
        (Status.MAX_ITERATIONS, carry.solves == settings.max_iterations),
    ]
    status = jnp.int32(_RUNNING)
    for code, applies in reversed(reasons):
        status = jnp.where(applies, jnp.int32(code), status)
    return status


def _completed(last: _Carry, limit: int) -> History | None:
    """The history from the first solve on, with the final period repeated to the end."""
    if last.history is None:
        return None
    solve, period = jnp.arange(1, limit + 1), jnp.maximum(last.period, 1)
    same_as = jnp.where(solve <= last.solves, solve, last.solves - (last.solves - solve) % period)
    before = jnp.where(
        solve <= last.solves, solve - 1, last.solves - (last.solves + 1 - solve) % period
    )
    settled = (solve > last.solves) & (last.status == Status.CONVERGED)
    changed = jnp.where(settled, 0, last.history.changed[before])
    return History(last.history.weights[same_as], last.history.residual[same_as], changed)
