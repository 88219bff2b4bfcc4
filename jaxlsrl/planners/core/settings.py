"""The keywords that all planners share."""

import dataclasses
from typing import TypedDict, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl._jax.types import Numbers, Scalar
from jaxlsrl.checks import as_float, in_range, require_count, require_in_range
from jaxlsrl.planners.core.solution import Solution
from jaxlsrl.policy import LinearPolicy
from jaxlsrl.rules import Rule, make_rule


class Options(TypedDict, total=False):
    """Keywords of every planner.

    Attributes:
        ridge: adds λI to sums over rows in the user's coordinates, as the papers do. The default
            touches only what the data leaves undetermined, and ignores the features' units.
        max_iterations: the most solves to run. By default 25, or 500 for FQI, and then more for as
            long as the run is still closing in.
        tolerance: stop when Q moves by less than about this share of its size. The default is 3e-5
            in float32 and 1e-8 in float64, times about 1 − γ for FQI.
        epsilon, temperature: plan for, and return, an ε-greedy or a Boltzmann policy.
        anchor: a Boltzmann policy β on the same features, such as a model of the logger. With
            `temperature` τ, plan for and return π ∝ β · exp(Q / τ).
        warm_start: a solution, a policy or (A, n) weights to take the first actions from.
        history: whether to keep `Solution.history`. By default it is kept up to 2²⁵ numbers.
    """

    ridge: Scalar | None
    max_iterations: int | None
    tolerance: Scalar | None
    epsilon: Scalar | None
    temperature: Scalar | None
    anchor: LinearPolicy | None
    warm_start: Solution | LinearPolicy | Numbers | None
    history: bool | None


@pytree
class Settings:
    """`Options` and the discount, checked."""

    discount: Array
    ridge: Array | None
    tolerance: Array | None
    rule: Rule
    anchor: Array | None  # (A, n) weights of τ log β
    warm_start: Array | None
    max_iterations: int | None = static()
    history: bool | None = static()

    @staticmethod
    def of(discount: Scalar, options: Options) -> "Settings":
        ridge, tolerance, start = (
            options.get("ridge"),
            options.get("tolerance"),
            options.get("warm_start"),
        )
        require_in_range(discount=discount, ridge=ridge, tolerance=tolerance)
        require_count(max_iterations=options.get("max_iterations"))
        rule = make_rule(options.get("epsilon"), options.get("temperature"))
        if start is not None:
            start = jnp.asarray(getattr(getattr(start, "policy", start), "weights", start), float)
        return Settings(
            *cast(tuple[Array, Array, Array], map(as_float, (discount, ridge, tolerance))),
            rule,
            _anchor(options.get("anchor"), rule),
            start,
            options.get("max_iterations"),
            options.get("history"),
        )

    @property
    def valid(self) -> Array:
        numbers = in_range(discount=self.discount, ridge=self.ridge, tolerance=self.tolerance)
        start = True if self.warm_start is None else jnp.isfinite(self.warm_start).all()
        return numbers & start & in_range(**vars(self.rule))

    def cast(self, dtype: DTypeLike) -> "Settings":
        """In the precision of the features, which a stray float64 setting must not change.

        Under the default ridge a discount of 1 is lowered a little, as a policy may never end. The
        step exceeds the margin for ties, or looping forever would tie with getting on.
        """
        self = jax.tree.map(lambda x: jnp.asarray(x, dtype), self)
        if self.ridge is not None:
            return self
        excess = jnp.maximum(self.discount - 1 + (1.5e-5 if dtype == jnp.float32 else 2.5e-9), 0)
        excess = jax.lax.stop_gradient(excess) * (self.discount <= 1)
        return dataclasses.replace(self, discount=self.discount - excess)


def _anchor(policy: LinearPolicy | None, rule: Rule) -> Array | None:
    if policy is None:
        return None
    if not isinstance(policy, LinearPolicy) or policy.rule.temperature is None:
        raise ValueError("anchor must be a linear policy that has a temperature; see with_rule.")
    if rule.temperature is None:
        raise ValueError("anchor needs a temperature: the higher, the nearer the policy stays.")
    return policy.ranking * (rule.temperature / policy.rule.temperature)
