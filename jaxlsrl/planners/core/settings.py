"""The keywords that all planners share."""

from typing import Any, TypedDict

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl.checks import as_float, in_range, require_count, require_in_range
from jaxlsrl.numerics.precision import rounding
from jaxlsrl.rules import Rule, make_rule


class Options(TypedDict, total=False):
    """Keywords of every planner.

    Attributes:
        ridge: adds λI to sums over rows in the user's coordinates, as the papers do. The default
            touches only what the data leaves undetermined, and ignores the features' units.
        max_iterations: the most solves to run; 25 by default.
        tolerance: stop when Q moves by less than about this share of its size. The
            default is 3e-5 in float32 and 1e-8 in float64.
        epsilon, temperature: plan for, and return, an ε-greedy or a Boltzmann policy.
        warm_start: a solution, a policy or (A, n) weights to take the first actions from.
        history: False leaves `Solution.history` empty, to save memory.
    """

    ridge: Any
    max_iterations: int
    tolerance: Any
    epsilon: Any
    temperature: Any
    warm_start: Any
    history: bool


@pytree
class Settings:
    """`Options` and the discount, checked."""

    discount: Array
    ridge: Array | None
    tolerance: Array | None
    rule: Rule
    warm_start: Array | None
    max_iterations: int = static()
    history: bool = static()

    @property
    def valid(self) -> Array:
        numbers = in_range(discount=self.discount, ridge=self.ridge, tolerance=self.tolerance)
        start = True if self.warm_start is None else jnp.isfinite(self.warm_start).all()
        return numbers & start & in_range(**vars(self.rule))

    def cast(self, dtype: Any) -> "Settings":
        """In the precision of the features, which a stray float64 setting must not change."""
        return jax.tree.map(lambda x: jnp.asarray(x, dtype), self)

    @property
    def solvable_discount(self) -> Array:
        """Under the default ridge 1 is lowered a little, as a policy may never end.

        The step exceeds the margin for ties, or looping forever would tie with getting on.
        """
        if self.ridge is not None:
            return self.discount
        excess = jnp.maximum(self.discount - (1 - 2.5 * rounding(self.discount.dtype)), 0)
        return self.discount - jax.lax.stop_gradient(excess)


def default_tolerance(dtype: Any) -> float:
    return 3e-5 if dtype == jnp.float32 else 1e-8


def make_settings(
    discount: Any,
    *,
    ridge: Any = None,
    max_iterations: int = 25,
    tolerance: Any = None,
    epsilon: Any = None,
    temperature: Any = None,
    warm_start: Any = None,
    history: bool = True,
) -> Settings:
    require_in_range(discount=discount, ridge=ridge, tolerance=tolerance)
    require_count(max_iterations=max_iterations)
    if warm_start is not None:
        policy = getattr(warm_start, "policy", warm_start)
        warm_start = jnp.asarray(getattr(policy, "weights", policy), float)
    discount, ridge, tolerance = map(as_float, (discount, ridge, tolerance))
    rule = make_rule(epsilon, temperature)
    return Settings(discount, ridge, tolerance, rule, warm_start, int(max_iterations), history)
