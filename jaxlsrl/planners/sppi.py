"""Sigma point policy iteration (Bowling, Geramifard & Wingate, 2008)."""

import dataclasses
from collections.abc import Callable
from typing import Any, Unpack

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from jaxlsrl._jax.pytree import as_pytree
from jaxlsrl._jax.transforms import compiled, either, jit
from jaxlsrl.checks import as_float, is_concrete
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features.base import FeatureMap, as_feature_map
from jaxlsrl.models.gaussian import joint_gaussian, project
from jaxlsrl.models.moments import Moments, basis_change, rebase
from jaxlsrl.models.ridge import ridge_whitener
from jaxlsrl.models.summary import unchecked_summary
from jaxlsrl.numerics.precision import positive_or_one
from jaxlsrl.numerics.sigma import Gaussian, SigmaPoints, sigma_points
from jaxlsrl.planners.core import driver
from jaxlsrl.planners.core.action_values import ActionValues, Regression, regression
from jaxlsrl.planners.core.points import Points
from jaxlsrl.planners.core.problem import Problem, State, dense_problem, first_state, step
from jaxlsrl.planners.core.settings import Options, Settings, make_settings
from jaxlsrl.planners.core.solution import Solution
from jaxlsrl.rules import allowed_actions

__all__ = ["init", "sppi", "step"]

SigmaRule = Callable[..., SigmaPoints]


def sppi(
    moments: Moments,
    *,
    discount: Any,
    kappa: Any = 0.0,
    points: SigmaRule = sigma_points,
    shared: Any = None,
    **options: Unpack[Options],
) -> Solution:
    """Policy iteration that takes the greedy action at sigma points, from Q = 0.

    An iteration's cost does not depend on the number of rows. The weights rank actions, but they
    are not value estimates, and they depend on the order of the features.

    `kappa` is the paper's κ, and `points` a rule with the signature of `sigma_points`. Moments
    with a partition give one set of points a component.
    `shared`, of shape (A, m, n), gives the state-action features
    shared[a] @ φ in place of one copy of φ an action. See `Options` for the other keywords.
    """
    settings = make_settings(discount, **options)
    solution = _sppi(moments, settings, _sigma_rule(moments, points, kappa, shared), shared)
    return driver.checked(solution, settings, lambda: driver.require_valid_moments(moments))


def fit_rows(
    data: Transitions,
    features: FeatureMap,
    *,
    discount: Any,
    kappa: Any = 0.0,
    points: SigmaRule = sigma_points,
    shared: Any = None,
    **options: Unpack[Options],
) -> Solution:
    """`sppi` on the rows' summary, which is checked along with the result to save a wait."""
    features, settings = as_feature_map(features, data.obs), make_settings(discount, **options)
    moments = unchecked_summary(data, features, None)
    solution = _sppi(moments, settings, _sigma_rule(moments, points, kappa, shared), shared)
    return driver.checked(solution, settings, lambda: row_tools.raise_cause(data, features))


def init(
    moments: Moments,
    *,
    discount: Any,
    kappa: Any = 0.0,
    points: SigmaRule = sigma_points,
    shared: Any = None,
    **options: Unpack[Options],
) -> tuple[Problem, State]:
    """The arguments of the first `step`."""
    settings = make_settings(discount, **options)
    problem = jit(_build)(moments, settings, _sigma_rule(moments, points, kappa, shared), shared)
    return problem, first_state(problem)


def _sigma_rule(moments: Moments, points: SigmaRule, kappa: Any, shared: Any) -> SigmaRule:
    n = moments.num_features
    d = (moments.num_actions * n if shared is None else shared.shape[1]) + 1 + n
    if is_concrete(kappa) and not kappa > -d:
        raise ValueError(f"kappa must exceed -{d}, the joint Gaussian's size, but is {kappa}.")
    return Partial(_call_rule, as_pytree(points), as_float(kappa))


def _call_rule(rule: SigmaRule, kappa: Array, gaussian: Gaussian, blocks: Any) -> SigmaPoints:
    return rule(*gaussian, kappa, blocks=blocks)


@compiled
def _sppi(moments: Moments, settings: Settings, rule: SigmaRule, shared: Any) -> Solution:
    return driver.plan(_build(moments, settings, rule, shared))


def _build(moments: Moments, settings: Settings, rule: SigmaRule, shared: Any) -> Problem:
    if moments.space.masked:
        raise ValueError(
            "SPPI cannot honour legal actions, as its sigma points are not states. Use "
            "method='lspi', 'lam' or 'fqi'."
        )
    settings = settings.cast(moments.sums.dtype)
    based = moments
    if settings.ridge is not None and shared is None:
        based = rebase(moments, ridge_whitener(moments, settings.ridge))
    fitted = regression(based, settings.ridge, shared)

    def sigma() -> tuple[Array, Array, Array]:
        # Found in the data's own basis, where the jitter is small beside every direction.
        left, ahead, weight = _sigma(moments, fitted, rule)
        if based is moments:
            return left, ahead, weight
        change = basis_change(moments, based.whitener)
        return (left.reshape(-1, len(change)) @ change).reshape(left.shape), ahead @ change, weight

    count = len(jax.eval_shape(sigma)[2])
    left, ahead, weight = either(moments.one_hot, lambda: _states(based, fitted, count), sigma)
    points = Points(left, ahead, weight, allowed_actions(ahead, fitted.tried))
    return dense_problem(
        ActionValues(points, fitted, settings.solvable_discount), settings, based, fitted.tried
    )


def _sigma(moments: Moments, fitted: Regression, rule: SigmaRule) -> tuple[Array, Array, Array]:
    m, n = len(fitted.rewards), moments.num_features

    def of_component(sums: Array) -> SigmaPoints:
        part = dataclasses.replace(moments, sums=sums, partition=None)
        gaussian = joint_gaussian(part, whitened=True)
        points, weights = rule(
            gaussian if fitted.basis is None else project(gaussian, fitted.basis), (m, 1, n)
        )
        return SigmaPoints(points, weights * (part.counts.sum() / moments.counts.sum()))

    if moments.partition is None:
        points, weights = of_component(moments.sums)
    else:
        points, weights = jax.tree.map(jnp.concatenate, lax.map(of_component, moments.sums))
    return points[:, :m], points[:, m + 1 :], weights


def _states(moments: Moments, fitted: Regression, count: int) -> tuple[Array, Array, Array]:
    """On one-hot features a policy is a linear map (§4.3.2), so one point a state is exact.

    A sigma point there is no state, and its greedy action would mean nothing.
    """
    n = moments.num_features
    squares, sums = jnp.diag(moments.mean("y", "y").sum(axis=0)), moments.mean("1", "y").sum((0, 1))
    height = positive_or_one(squares) / positive_or_one(sums)  # of each state's non-zero feature
    left = fitted.project(moments.mean("x", "y").reshape(-1, n)).T / height[:, None]
    unused = (0, count - n)  # both branches must give as many points
    weight = jnp.pad((sums > 0).astype(sums.dtype), unused)
    return jnp.pad(left, (unused, (0, 0))), jnp.pad(jnp.diag(height), (unused, (0, 0))), weight
