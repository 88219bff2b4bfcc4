"""The one loop. It owns stopping, cycles, the best iterate, history and status."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax import loops
from jaxlsrl._jax.platforms import one_at_a_time
from jaxlsrl.numerics.precision import rounding, scramble
from jaxlsrl.planners.core.problem import Problem, State, advance, assemble, first_state
from jaxlsrl.planners.core.solution import History, Status

# Unless the user set a limit, a run that is still closing in may take this many times the usual.
OVERTIME = 100

_RUNNING = -1
_LARGEST_HISTORY = 2**25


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
    movement: Array  # of the weights in the last solve, relative to their size
    record: tuple[Array, Array]  # the least step so far, and the solve that took it
    solves: Array
    status: Array
    period: Array  # of the repeat in the actions, or 0
    fingerprints: Array  # of the actions that went into the latest solves
    best: Iterate
    history: History | None  # row k is for the iterate after k solves; the last, for the latest


def usual_limit(problem: Problem) -> int:
    return problem.settings.max_iterations or (500 if problem.equations.one_step else 25)


@one_at_a_time
def search(problem: Problem) -> Outcome:
    """Iterates until a `Status` applies. It has no derivative; see `derivative.py`."""
    last = loops.while_loop(
        lambda carry: carry.status == _RUNNING, lambda carry: _turn(problem, carry), _start(problem)
    )
    # Repeated actions tell the next solve's result without running it, but the papers count it.
    iterations = last.solves + (last.period == 1)
    if problem.settings.max_iterations:
        iterations = jnp.minimum(iterations, problem.settings.max_iterations)
    return Outcome(last.best, last.status, iterations, _completed(last))


def _start(problem: Problem) -> _Carry:
    state, rows, kept = first_state(problem), usual_limit(problem) + 1, problem.settings.history
    dtype, zero = state.weights.dtype, jnp.int32(0)
    history, far = None, jnp.array(jnp.inf, dtype)
    if kept or (kept is None and rows * state.weights.size <= _LARGEST_HISTORY):
        weights = jnp.zeros((rows, *state.weights.shape), dtype)
        history = History(weights, jnp.zeros(rows, dtype), jnp.zeros(rows, jnp.int32))
    status = jnp.where(problem.valid, _RUNNING, Status.INVALID_INPUT).astype(jnp.int32)
    best = Iterate(state.unknowns, state.sums.actions, far, zero)
    return _Carry(
        state, far, (far, zero), zero, status, zero, jnp.zeros(rows, jnp.uint32), best, history
    )


def _turn(problem: Problem, carry: _Carry) -> _Carry:
    """Builds the next system, which also judges the current iterate, and solves it if need be."""
    equations, state, k, rows = (
        problem.equations,
        carry.state,
        carry.solves,
        len(carry.fingerprints),
    )
    sums, system = assemble(problem, state.weights, state.sums)
    residual = equations.norm(system.error(state.unknowns))

    wanted, period, fingerprints = equations.points.wanted, carry.period, carry.fingerprints
    changed = (wanted & ((sums.actions != state.sums.actions) | (k == 0))).sum(dtype=jnp.int32)
    if not problem.continuous:
        fingerprint = _fingerprint(sums.actions, wanted, len(state.weights))
        period = _period(carry, fingerprint, changed)
        fingerprints = fingerprints.at[k % rows].set(fingerprint)
    status = _status(problem, carry, residual, period)

    current = Iterate(state.unknowns, state.sums.actions, residual, k)
    keep = (k > 0) & (residual < carry.best.residual) | (status == Status.CONVERGED)
    keep |= equations.one_step  # backups are best at their last
    best = jax.tree.map(lambda new, old: jnp.where(keep, new, old), current, carry.best)
    row, at = History(state.weights, residual, changed), jnp.minimum(k, rows - 1)
    history = carry.history and jax.tree.map(lambda h, x: h.at[at].set(x), carry.history, row)

    running = status == _RUNNING
    after = loops.cond(
        loops.any_in_batch(running),
        lambda: advance(problem, state, sums, system)[:2],
        lambda: state[:2],
    )
    step, movement = _movement(problem, state.weights, after[1])
    record = (
        jnp.minimum(step, carry.record[0]),
        jnp.where(step < carry.record[0], k, carry.record[1]),
    )
    return _Carry(
        State(*after, sums),
        movement,
        record,
        k + running,
        status,
        period,
        fingerprints,
        best,
        history,
    )


def _fingerprint(actions: Array, wanted: Array, num_actions: int) -> Array:
    pairs = jnp.arange(len(actions), dtype=jnp.int32) * num_actions + actions
    return jnp.where(wanted, scramble(pairs), 0).sum(dtype=jnp.uint32)


def _period(carry: _Carry, fingerprint: Array, changed: Array) -> Array:
    """How many solves ago these actions were last seen, or 0."""
    rows = len(carry.fingerprints)
    age = (carry.solves - jnp.arange(rows, dtype=jnp.int32)) % rows
    seen = (carry.fingerprints == fingerprint) & (age > 1) & (age <= carry.solves)
    return jnp.where((changed == 0) & (carry.solves > 0), 1, jnp.where(seen, age, 0).max())


def _movement(problem: Problem, before: Array, after: Array) -> tuple[Array, Array]:
    """The largest change in a weight, on the scale of Q and as a share of Q's size.

    In a table each weight is held to its own size, or news from a far goal would pass for noise.
    """
    change, size = (jnp.abs(x) * problem.basis.units for x in (after - before, after))
    scale = jnp.where(problem.basis.table, size + rounding(size.dtype) * size.max(), size.max())
    return change.max(), jnp.where(change == 0, 0, change / scale).max()


def _tolerance(problem: Problem) -> Array | float:
    settings, dtype = problem.settings, problem.settings.discount.dtype
    if settings.tolerance is not None:
        return settings.tolerance
    usual = 3e-5 if dtype == jnp.float32 else 1e-8
    if not problem.equations.one_step:  # a table's values are exact enough to go on to a tie
        return jnp.where(problem.basis.table, rounding(dtype), usual)
    # A step of δ can still be δ / (1 − γ) from the fixed point.
    return usual * (1 - settings.discount) + 8 * jnp.finfo(dtype).eps


def _out_of_time(problem: Problem, carry: _Carry) -> Array:
    limit, k = usual_limit(problem), carry.solves
    if problem.settings.max_iterations:
        return k >= limit
    closing_in = (k - carry.record[1] <= k // 5) & (k < OVERTIME * limit)
    # In a table every new greedy policy is a better one, though it may change one state at a time.
    improving = problem.basis.table & (not problem.continuous) & (k < carry.state.weights.size)
    return (k >= limit) & ~closing_in & ~improving


def _status(problem: Problem, carry: _Carry, residual: Array, period: Array) -> Array:
    reasons = [
        (Status.NUMERICAL_FAILURE, ~jnp.isfinite(residual)),
        (Status.CONVERGED, (period == 1) | (carry.movement <= _tolerance(problem))),
        (Status.CYCLED, period > 1),
        (Status.MAX_ITERATIONS, _out_of_time(problem, carry)),
    ]
    status = jnp.int32(_RUNNING)
    for code, applies in reversed(reasons):
        status = jnp.where(applies, jnp.int32(code), status)
    return status


def _completed(last: _Carry) -> History | None:
    """The history from the first solve on, with the final period repeated to the end."""
    if last.history is None:
        return None
    solve, period = jnp.arange(1, len(last.fingerprints)), jnp.maximum(last.period, 1)
    same_as = jnp.where(solve <= last.solves, solve, last.solves - (last.solves - solve) % period)
    before = jnp.where(
        solve <= last.solves, solve - 1, last.solves - (last.solves + 1 - solve) % period
    )
    settled = (solve > last.solves) & (last.status == Status.CONVERGED)
    changed = jnp.where(settled, 0, last.history.changed[before])
    return History(last.history.weights[same_as], last.history.residual[same_as], changed)
