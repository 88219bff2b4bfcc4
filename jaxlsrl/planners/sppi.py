"""Sigma point policy iteration (Bowling, Geramifard & Wingate, 2008)."""

from typing import Any, Unpack

import jax.numpy as jnp
from jax import Array, lax

from jaxlsrl.checks import as_float, is_concrete
from jaxlsrl.models.gaussian import joint_gaussian, project
from jaxlsrl.models.moments import Moments
from jaxlsrl.numerics.precision import positive_or_one
from jaxlsrl.numerics.sigma import sigma_points
from jaxlsrl.numerics.transforms import compiled, jit
from jaxlsrl.planners import driver
from jaxlsrl.planners.action_values import ActionValues, Regression, regression
from jaxlsrl.planners.points import Points
from jaxlsrl.planners.problem import Problem, State, dense_problem, first_state, step
from jaxlsrl.planners.settings import Options, Settings, make_settings
from jaxlsrl.planners.solution import Solution
from jaxlsrl.rules import allowed_actions

__all__ = ["init", "sppi", "step"]


def sppi(
    moments: Moments,
    *,
    discount: Any,
    kappa: Any = 0.0,
    shared: Any = None,
    **options: Unpack[Options],
) -> Solution:
    """Policy iteration that takes the greedy action at sigma points, from Q = 0.

    An iteration's cost does not depend on the number of rows. The weights rank actions, but they
    are not value estimates, and they depend on the order of the features.

    `kappa` is the paper's κ. `shared`, of shape (A, m, n), gives the state-action features
    shared[a] @ φ in place of one copy of φ an action. See `Options` for the other keywords.
    """
    settings = make_settings(discount, **options)
    solution = _sppi(moments, settings, _checked_kappa(moments, kappa, shared), shared)
    return driver.checked(solution, settings, lambda: driver.require_valid_moments(moments))


def init(
    moments: Moments,
    *,
    discount: Any,
    kappa: Any = 0.0,
    shared: Any = None,
    **options: Unpack[Options],
) -> tuple[Problem, State]:
    """The arguments of the first `step`."""
    settings = make_settings(discount, **options)
    problem = jit(_build)(moments, settings, _checked_kappa(moments, kappa, shared), shared)
    return problem, first_state(problem)


def _checked_kappa(moments: Moments, kappa: Any, shared: Any) -> Any:
    n = moments.num_features
    d = (moments.num_actions * n if shared is None else shared.shape[1]) + 1 + n
    if is_concrete(kappa) and not kappa > -d:
        raise ValueError(f"kappa must exceed -{d}, the joint Gaussian's size, but is {kappa}.")
    return as_float(kappa)


@compiled
def _sppi(moments: Moments, settings: Settings, kappa: Array, shared: Any) -> Solution:
    return driver.plan(_build(moments, settings, kappa, shared))


def _build(moments: Moments, settings: Settings, kappa: Array, shared: Any) -> Problem:
    if moments.space.masked:
        raise ValueError(
            "SPPI cannot honour legal actions, as its sigma points are not states. Use "
            "method='lspi', 'lam' or 'fqi'."
        )
    settings = settings.cast(moments.sums.dtype)
    fitted = regression(moments, settings.ridge, shared)
    left, ahead, weight = lax.cond(moments.one_hot, _states, _sigma, moments, fitted, kappa)
    points = Points(left, ahead, weight, allowed_actions(ahead, fitted.tried))
    return dense_problem(ActionValues(points, fitted, settings.solvable_discount), settings, moments, fitted.tried)


def _sigma(moments: Moments, fitted: Regression, kappa: Array) -> tuple[Array, Array, Array]:
    gaussian = joint_gaussian(moments, whitened=True)
    if fitted.basis is not None:
        gaussian = project(gaussian, fitted.basis)
    m, n = len(fitted.rewards), moments.num_features
    points, weights = sigma_points(*gaussian, kappa, blocks=(m, 1, n))
    return points[:, :m], points[:, m + 1 :], weights


def _states(moments: Moments, fitted: Regression, kappa: Array) -> tuple[Array, Array, Array]:
    """On one-hot features a policy is a linear map (§4.3.2), so one point a state is exact.

    A sigma point there is no state, and its greedy action would mean nothing.
    """
    m, n = len(fitted.rewards), moments.num_features
    squares, sums = jnp.diag(moments.mean("y", "y").sum(axis=0)), moments.mean("1", "y").sum((0, 1))
    height = positive_or_one(squares) / positive_or_one(sums)  # of each state's non-zero feature
    left = fitted.project(moments.mean("x", "y").reshape(-1, n)).T / height[:, None]
    unused = (0, 2 * (m + 1 + n) + 1 - n)  # both branches must give as many points
    weight = jnp.pad((sums > 0).astype(sums.dtype), unused)
    return jnp.pad(left, (unused, (0, 0))), jnp.pad(jnp.diag(height), (unused, (0, 0))), weight
