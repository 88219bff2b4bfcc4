"""Least-squares policy iteration (Lagoudakis & Parr, 2003)."""

import dataclasses
from typing import Any, Unpack

import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.transforms import compiled, jit
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features import base
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.models.summary import summary_and_rows
from jaxlsrl.planners.core import driver, sparse
from jaxlsrl.planners.core.action_values import ActionValues, regression
from jaxlsrl.planners.core.points import row_points
from jaxlsrl.planners.core.problem import Problem, State, dense_problem, first_state, step
from jaxlsrl.planners.core.settings import Options, Settings, make_settings
from jaxlsrl.planners.core.solution import Solution
from jaxlsrl.rules import allowed_actions

__all__ = ["init", "lspi", "step"]


def lspi(
    data: Transitions,
    features: FeatureMap,
    *,
    discount: Any,
    shared: Any = None,
    **options: Unpack[Options],
) -> Solution:
    """Policy iteration that takes the greedy action at every logged next state, from Q = 0.

    Large sparse feature maps are solved matrix-free. `shared`, of shape (A, m, n), gives the
    state-action features shared[a] @ φ in place of one copy of φ an action. See `Options` for
    the other keywords.
    """
    features, settings = base.as_feature_map(features, data.obs), make_settings(discount, **options)
    solution = _lspi(data, features, settings, shared)
    return driver.checked(solution, settings, lambda: row_tools.raise_cause(data, features))


def init(
    data: Transitions,
    features: FeatureMap,
    *,
    discount: Any,
    shared: Any = None,
    **options: Unpack[Options],
) -> tuple[Problem, State]:
    """The arguments of the first `step`."""
    settings = make_settings(discount, **options)
    problem = jit(build)(data, base.as_feature_map(features, data.obs), settings, shared)
    return problem, first_state(problem)


@compiled
def _lspi(data: Transitions, features: FeatureMap, settings: Settings, shared: Any) -> Solution:
    return driver.plan(build(data, features, settings, shared))


def with_ridge(problem: Problem, ridge: Array) -> Problem:
    """A dense problem with another explicit ridge, of a similar size, and the same points."""
    assert problem.moments is not None and isinstance(problem.equations, ActionValues)
    equations = dataclasses.replace(
        problem.equations, regression=regression(problem.moments, ridge)
    )
    return dataclasses.replace(problem, equations=equations)


def build(
    data: Transitions,
    features: FeatureMap,
    settings: Settings,
    shared: Array | None = None,
    *,
    by_state: bool = True,
) -> Problem:
    """The problem whose points are the logged rows, or `by_state` in a large table, its states."""
    if shared is None and sparse.suits(data, features):
        return sparse.build(data, features, settings, by_state)
    moments, rows = summary_and_rows(data, features, settings.ridge if shared is None else None)
    settings = settings.cast(moments.sums.dtype)
    fitted = regression(moments, settings.ridge, shared)
    weight = jnp.where(rows.continuing, rows.weight, 0)
    allowed = allowed_actions(rows.next_obs, fitted.tried, row_tools.next_legal(data))
    points = row_points(rows.obs, rows.next_obs, weight, moments.counts.sum(), allowed, rows.action)
    total = moments.mean("x", "y").reshape(-1, moments.num_features)
    equations = ActionValues(points, fitted, settings.solvable_discount, total)
    return dense_problem(equations, settings, moments, fitted.tried)
