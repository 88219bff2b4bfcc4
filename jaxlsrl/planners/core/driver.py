"""From a `Problem` to its `Solution`."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlsrl.checks import is_concrete
from jaxlsrl.models.moments import Moments
from jaxlsrl.planners.core.derivative import differentiable_search
from jaxlsrl.planners.core.problem import Problem
from jaxlsrl.planners.core.settings import Settings
from jaxlsrl.planners.core.solution import Solution, Status


def plan(problem: Problem, *, state_values: bool = False) -> Solution:
    """Runs the loop. With `state_values`, the unknowns are reported as θ."""
    best, status, iterations, history = differentiable_search(problem)
    weights = problem.equations.weights(best.unknowns)
    lost = (status < Status.NUMERICAL_FAILURE) & _lost_in_rounding(problem, weights)
    status = jnp.where(lost, jnp.int32(Status.NUMERICAL_FAILURE), status)
    # A factor, not a selection, so that the gradients of a failed fit are NaN too.
    poison = jnp.where(status >= Status.NUMERICAL_FAILURE, jnp.nan, 1).astype(weights.dtype)
    if history is not None:
        in_user_basis = lax.stop_gradient(poison * problem.to_user(history.weights))
        history = dataclasses.replace(history, weights=in_user_basis)
    theta = poison * problem.to_user(best.unknowns) if state_values else None
    policy = problem.policy(poison * weights)
    return Solution(policy, status, iterations, poison * best.residual, history, theta)


def _lost_in_rounding(problem: Problem, weights: Array) -> Array | bool:
    """Whether Q is a difference of huge terms, which is how a singular system shows after LU."""
    if problem.moments is None or problem.settings.ridge is None:
        return False
    terms = problem.to_user(weights) ** 2 @ problem.moments.mean_squares()
    q_squared = ((weights @ problem.moments.pooled()) * weights).sum()
    return ~(terms.sum() * jnp.finfo(weights.dtype).eps ** 1.5 <= jnp.abs(q_squared))


def checked(solution: Solution, settings: Settings, raise_cause: Callable[[], None]) -> Solution:
    """Turns invalid input into an error outside a trace. Only then is its cause looked for."""
    if is_concrete(solution) and np.asarray(solution.status) == Status.INVALID_INPUT:
        if settings.warm_start is not None and not np.isfinite(settings.warm_start).all():
            raise ValueError("warm_start holds NaN or infinite weights.")
        raise_cause()
    return solution


def require_valid_moments(moments: Moments) -> None:
    if not moments.valid:
        raise ValueError(
            "These Moments hold no rows, or NaN from bad rows under a trace. Call summarize "
            "outside jit and vmap to find the row."
        )
