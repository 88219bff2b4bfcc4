"""The steps of the SPPI paper's Algorithm 3, for writing a loop of one's own."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxlsrl.checks import in_range, require_in_range
from jaxlsrl.numerics.linear import solve
from jaxlsrl.numerics.precision import as_floating, full_precision
from jaxlsrl.rules import make_rule


def policy_transform(
    weights: Any, *, epsilon: Any = None, temperature: Any = None, shared: Any = None
) -> Callable[[Array], Array]:
    """The map T_π from [φ(s, a), r, φ(s')] to [φ(s, a), r, E_π φ(s', a')].

    π is greedy, ε-greedy or Boltzmann in the (A, n) `weights`. φ(s', a') is stacked, or with
    `shared` it is shared[a'] @ φ(s').
    """
    import chex  # slow to import, and no planner needs it

    weights, rule = as_floating(weights), make_rule(epsilon, temperature)
    chex.assert_rank(weights, 2)
    actions, n = weights.shape

    @full_precision
    def transform(point: Array) -> Array:
        kept, ahead = point[:-n], point[-n:]
        chances = rule.probabilities(weights @ ahead, jnp.ones(actions, bool))
        expected = (
            jnp.outer(chances, ahead).ravel() if shared is None else chances @ (shared @ ahead)
        )
        return jnp.concatenate([kept, expected])

    return transform


@full_precision
def lstd_solve(mean: Array, covariance: Array, *, discount: Any, ridge: Any = 0.0) -> Array:
    """Eq. 16: the weights w = A⁻¹ b from the moments of [φ(s, a), r, φ(s', a')], as a vector.

    A is a mean over rows, so a planner's `ridge=λ` is `ridge=λ / rows` here.
    """
    import chex

    require_in_range(discount=discount, ridge=ridge)
    m = len(mean) // 2
    chex.assert_shape([mean, covariance], [(2 * m + 1,), (2 * m + 1, 2 * m + 1)])
    second = covariance[:m] + jnp.outer(mean[:m], mean)
    matrix = second[:, :m] - discount * second[:, m + 1 :] + ridge * jnp.eye(m, dtype=mean.dtype)
    weights = solve(matrix, second[:, m].astype(matrix.dtype))
    return jnp.where(in_range(discount=discount, ridge=ridge), weights, jnp.nan)
