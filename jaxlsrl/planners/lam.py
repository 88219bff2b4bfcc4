"""Approximate policy iteration with linear action models (Yao & Szepesvári, 2012)."""

import dataclasses
from typing import Any, Unpack

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.transforms import compiled, jit
from jaxlsrl.checks import as_float, in_range, require_in_range
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features.base import FeatureMap, as_feature_map
from jaxlsrl.models import ridge as ridges
from jaxlsrl.models.linear_action import whitened_model
from jaxlsrl.models.moments import Moments
from jaxlsrl.models.summary import summary_and_rows
from jaxlsrl.models.support import Support, as_support
from jaxlsrl.numerics.linear import BlockDiagonal, DenseSystem
from jaxlsrl.planners.core import driver
from jaxlsrl.planners.core.points import Points, row_points
from jaxlsrl.planners.core.problem import (
    Equations,
    Problem,
    State,
    System,
    dense_problem,
    first_state,
    step,
)
from jaxlsrl.planners.core.settings import Options, Settings, make_settings
from jaxlsrl.planners.core.solution import Solution
from jaxlsrl.rules import allowed_actions

__all__ = ["init", "lam_api", "step"]


def lam_api(
    moments: Moments,
    support: Any,
    *,
    discount: Any,
    reward_ridge: Any = None,
    **options: Unpack[Options],
) -> Solution:
    """Policy iteration in a linear model of each action, from θ = 0.

    The greedy action is taken on `support`: `Transitions`, whose weights and masks count, or an
    array of observations. The solution also has `.theta` and `.value(obs)`. `ridge` is the paper's
    λ₁, and `reward_ridge` its λ₂, by default the same. See `Options` for the other keywords.
    """
    states, settings = as_support(support, moments.space), make_settings(discount, **options)
    solution = _lam_api(moments, states, settings, _checked(reward_ridge))
    return driver.checked(solution, settings, lambda: _raise_cause(moments, states))


def fit_rows(
    data: Transitions,
    features: FeatureMap,
    *,
    discount: Any,
    reward_ridge: Any = None,
    **options: Unpack[Options],
) -> Solution:
    """`lam_api` with the logged rows for its support, which saves passes over them."""
    features, settings = as_feature_map(features, data.obs), make_settings(discount, **options)
    solution = _fit_rows(data, features, settings, _checked(reward_ridge))
    return driver.checked(solution, settings, lambda: row_tools.raise_cause(data, features))


def init(
    moments: Moments,
    support: Any,
    *,
    discount: Any,
    reward_ridge: Any = None,
    **options: Unpack[Options],
) -> tuple[Problem, State]:
    """The arguments of the first `step`."""
    states, settings = as_support(support, moments.space), make_settings(discount, **options)
    problem = jit(_build)(moments, states, settings, _checked(reward_ridge))
    return problem, first_state(problem)


def _checked(reward_ridge: Any) -> Any:
    require_in_range(reward_ridge=reward_ridge)
    return as_float(reward_ridge)


@pytree
class StateValues(Equations):
    """LSTD on the support, with the model's predictions: E[x xᵀ] θ = E[x V], V from Q(θ)."""

    points: Points
    support: Array  # E[x xᵀ]
    gram: BlockDiagonal  # the same, with its ridge
    lookahead: Array  # (A·n, n): γ Fᵀ for each action
    rewards: Array  # (A·n,): f for each action

    def zeros(self) -> Array:
        return jnp.zeros_like(self.lookahead[0])

    def weights(self, unknowns: Array) -> Array:
        return (self.rewards + self.lookahead @ unknowns).reshape(-1, len(unknowns))

    def error(self, unknowns: Array, values: Array) -> Array:
        return self.gram.times(unknowns) - self.points.credit(values)

    def norm(self, error: Array) -> Array:
        return self.gram.dual_norm(error)

    def first_tally(self) -> Array:
        return self.points.unanimous(self.support)

    def system(self, sums: Array) -> System:
        return DenseSystem(self.gram.blocks[0] - sums @ self.lookahead, sums @ self.rewards)


@compiled
def _lam_api(moments: Moments, support: Support, settings: Settings, reward_ridge: Any) -> Solution:
    return driver.plan(_build(moments, support, settings, reward_ridge), state_values=True)


@compiled
def _fit_rows(
    data: Transitions, features: FeatureMap, settings: Settings, reward_ridge: Any
) -> Solution:
    moments, rows = summary_and_rows(data, features, keep_next=False)
    states = Support(rows.obs, rows.weight, data.legal)
    gram = moments.mean("x", "x").sum(axis=0)
    return driver.plan(_problem(moments, states, gram, settings, reward_ridge), state_values=True)


def _build(moments: Moments, support: Support, settings: Settings, reward_ridge: Any) -> Problem:
    real = support.weight > 0
    obs = row_tools.where_rows(real, support.obs, support.obs[jnp.argmax(real)])
    states = dataclasses.replace(support, obs=moments.whitened_features(obs))
    return _problem(moments, states, None, settings, reward_ridge)


def _problem(
    moments: Moments, states: Support, gram: Array | None, settings: Settings, reward_ridge: Any
) -> Problem:
    """`states` has x for its observations, and `gram` is their second moment, if known."""
    settings = settings.cast(moments.sums.dtype)
    tried = ridges.tried_features(moments, settings.ridge)
    x, real = states.obs, states.weight > 0
    weight = jnp.where(real, states.weight, 0).astype(x.dtype)
    legal = None if states.legal is None else row_tools.where_rows(real, states.legal, True)
    points = row_points(None, x, weight, weight.sum(), allowed_actions(x, tried, legal))
    gram = points.second_moment() if gram is None else gram
    # The paper has no ridge here, so beside an explicit one this only averts a singular matrix.
    eps = float(jnp.finfo(x.dtype).eps)
    prior = ridges.default_prior(moments, *(() if settings.ridge is None else (eps**0.5, eps / 10)))
    diagonal = moments.one_hot & (gram == jnp.diag(jnp.diag(gram))).all()
    blocks = gram + ridges.default_ridge(gram[None], prior[None], diagonal)
    dynamics, rewards = whitened_model(moments, settings.ridge, reward_ridge)
    lookahead = settings.solvable_discount * dynamics.reshape(-1, moments.num_features)
    equations = StateValues(points, gram, BlockDiagonal.of(blocks), lookahead, rewards.ravel())
    valid = jnp.isfinite(gram).all() & (states.weight >= 0).all() & real.any()
    return dense_problem(equations, settings, moments, tried, valid & in_range(ridge=reward_ridge))


def _raise_cause(moments: Moments, support: Support) -> None:
    driver.require_valid_moments(moments)
    row_tools.require_finite_features(
        moments.features, support.obs, np.asarray(support.weight) > 0, "support"
    )
    raise ValueError("support needs finite weights that are not negative, and not all 0.")
