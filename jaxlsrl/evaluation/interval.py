"""From the measures of a policy and of the logger, to intervals."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from jaxlsrl._jax.types import Scalar
from jaxlsrl.evaluation.log import Log, Measure
from jaxlsrl.evaluation.results import Estimate
from jaxlsrl.numerics.precision import positive_or_one, rounding

# Estimators that share a log share some errors too, which their disagreement does not show.
_SHARED_ERROR = 2.0


def estimate_from(log: Log, policy: Measure, logger: Measure, level: Scalar) -> Estimate:
    """Each interval spans the noise, the disagreement, and what the uncovered share could be."""
    seen, possible = log.return_range()
    value, logged = (jnp.clip(x.value, *seen) for x in (policy, logger))
    # The usual outcomes, this value and an early end are plausible, and so is as much again.
    known = jnp.stack([*logger.outcomes, value, logged, jnp.zeros_like(value)])
    plausible = jnp.stack([2 * known.min() - known.max(), 2 * known.max() - known.min()])
    plausible = jnp.clip(plausible, *possible)
    sides = jnp.array([-1, 1], value.dtype)

    def doubt(measure: Measure, center: Array) -> Array:
        return jnp.clip(measure.uncovered, 0, 1) * (plausible - center)

    # So that a rounding error is never taken for a gain.
    rounded = rounding(value.dtype) * jnp.maximum(jnp.abs(value), jnp.abs(logged))
    reach = _reach(log, policy.influence, policy.disagreement, level) + rounded
    low, high = jnp.clip(value + sides * reach + doubt(policy, value), *plausible)
    paired = policy.influence - logger.influence
    noise = _reach(log, paired, policy.disagreement + logger.disagreement, level) + rounded
    gain = value - logged
    gains = gain + sides * noise + doubt(policy, value) - doubt(logger, logged)[::-1]
    gain_low, gain_high = jnp.clip(gains, *(sides * jnp.ptp(plausible)))
    coverage = 1 - jnp.clip(policy.uncovered, 0, 1)
    return Estimate(value, low, high, logged, coverage, gain, gain_low, gain_high, noise)


def _reach(log: Log, influence: Array, disagreement: Array, level: Scalar) -> Array:
    """Half the width of an interval, by Student's t: few blocks may carry most of the variance."""
    variance, z = influence @ influence, ndtri((1 + level) / 2)
    shares = influence**2 / positive_or_one(variance)
    inverse_dof = (shares**2 / log.copies).sum() / 2  # Satterthwaite's
    t = z * (1 + (z**2 + 1) / 4 * inverse_dof + (5 * z**4 + 16 * z**2 + 3) / 96 * inverse_dof**2)
    return jnp.sqrt(t**2 * variance + z**2 * _SHARED_ERROR * disagreement).astype(variance.dtype)


def never_ends(log: Log, measure: Measure) -> Array:
    """At a discount of 1 with no horizon, whether episodes may go on gathering rewards for ever."""
    # The discount is lowered by a trace to solve for values, so endless visits are 1 / that trace.
    lasting = measure.visits * jnp.where(log.decay > 0, 1 - log.decay, 0)
    size = jnp.abs(log.reward)
    return lasting @ size > 0.02 * jnp.average(size, weights=jnp.abs(measure.visits))
