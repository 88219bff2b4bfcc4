"""Linear fitted Q-iteration, with targets kept within the possible range of returns."""

import dataclasses
from typing import Any, Unpack

import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.transforms import compiled, jit
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features import base
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.planners import lspi
from jaxlsrl.planners.core import driver
from jaxlsrl.planners.core.points import Choice, Tally
from jaxlsrl.planners.core.problem import Equations, Problem, State, System, first_state, step
from jaxlsrl.planners.core.settings import Options, Settings, default_tolerance, make_settings
from jaxlsrl.planners.core.solution import Solution

__all__ = ["fqi", "init", "step"]

_MAX_ITERATIONS = 500


def fqi(
    data: Transitions, features: FeatureMap, *, discount: Any, **options: Unpack[Options]
) -> Solution:
    """Regresses Q on its own one-step targets, again and again, from Q = 0.

    Each iteration is cheap and looks one step further, so `max_iterations` is 500 by default and
    a run that reaches it returns its last iterate. See `Options` for the other keywords.
    """
    features, settings = base.as_feature_map(features, data.obs), _settings(discount, options)
    solution = _fqi(data, features, settings)
    return driver.checked(solution, settings, lambda: row_tools.raise_cause(data, features))


def init(
    data: Transitions, features: FeatureMap, *, discount: Any, **options: Unpack[Options]
) -> tuple[Problem, State]:
    """The arguments of the first `step`."""
    problem = jit(_build)(
        data, base.as_feature_map(features, data.obs), _settings(discount, options)
    )
    return problem, first_state(problem)


def _settings(discount: Any, options: Options) -> Settings:
    options.setdefault("max_iterations", _MAX_ITERATIONS)
    return make_settings(discount, **options)


def return_range(data: Transitions, discount: Array) -> tuple[Array, Array]:
    """The least and greatest return that the logged rewards can add up to.

    A return is a mixture of a continuing reward repeated forever, and a terminal reward.
    """
    rows = row_tools.clean(data)
    horizon = 1 / jnp.maximum(1 - discount, jnp.finfo(rows.reward.dtype).eps)
    extremes, real = rows.reward * jnp.where(rows.continuing, horizon, 1), rows.weight > 0
    return extremes.min(where=real, initial=jnp.inf), extremes.max(where=real, initial=-jnp.inf)


@pytree
class Backups(Equations):
    """LSPI's equations, with the next values bounded and held fixed in each solve."""

    lspi: Any
    low: Array
    high: Array

    @property
    def points(self) -> Any:  # type: ignore[override]
        return self.lspi.points

    @property
    def evaluates_policies(self) -> bool:
        return False

    def zeros(self) -> Array:
        return self.lspi.zeros()

    def weights(self, unknowns: Array) -> Array:
        return self.lspi.weights(unknowns)

    def error(self, unknowns: Array, values: Array) -> Array:
        return self.lspi.error(unknowns, values)

    def norm(self, error: Array) -> Array:
        return self.lspi.norm(error)

    def bound(self, values: Array) -> Array:
        return jnp.clip(values, self.low, self.high)

    def tally(self, choice: Choice, before: Tally | None = None) -> Array:
        return self.lspi.target(choice.values)

    def system(self, sums: Array) -> System:
        return self.lspi.projection(sums)

    def linearized(self, choice: Choice) -> System:
        return self.lspi.linearized(choice)


@compiled
def _fqi(data: Transitions, features: FeatureMap, settings: Settings) -> Solution:
    return driver.plan(_build(data, features, settings))


def _build(data: Transitions, features: FeatureMap, settings: Settings) -> Problem:
    return from_lspi(lspi.build(data, features, settings), data)


def from_lspi(problem: Problem, data: Transitions) -> Problem:
    """The fitted version of LSPI's problem on the same rows."""
    settings = problem.settings
    dtype = settings.discount.dtype
    if settings.tolerance is None:  # a step of δ can still be δ / (1 − γ) from the fixed point
        tolerance = default_tolerance(dtype) * (1 - settings.discount) + 8 * jnp.finfo(dtype).eps
        settings = dataclasses.replace(settings, tolerance=tolerance)
    low, high = (x.astype(dtype) for x in return_range(data, settings.discount))
    equations = Backups(problem.equations, low, high)
    return dataclasses.replace(problem, equations=equations, settings=settings)
