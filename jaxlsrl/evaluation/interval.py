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
    usual = jnp.stack([*logger.outcomes, logged, jnp.zeros_like(value)])
    known, sides = jnp.append(usual, value), jnp.array([-1, 1], value.dtype)
    plausible = jnp.clip(jnp.stack([known.min(), known.max()]) + sides * jnp.ptp(known), *possible)

    def doubt(measure: Measure, center: Array) -> Array:
        """A value far beyond the usual ones is hardly on their other side."""
        furthest = jnp.maximum(2 * jnp.ptp(usual), sides * (center - logged))
        reach = jnp.minimum(sides * (plausible - center), furthest)
        return jnp.clip(measure.uncovered, 0, 1) * sides * reach

    least = _least_reach(log, policy, logger, jnp.abs(known).max())
    reach = jnp.maximum(_reach(log, policy.influence, policy.disagreement, level), least)
    low, high = jnp.clip(value + sides * reach + doubt(policy, value), *plausible)
    paired = policy.influence - logger.influence, policy.disagreement - logger.disagreement
    gain, noise = value - logged, jnp.maximum(_reach(log, *paired, level), least)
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
    approximation = _SHARED_ERROR * disagreement @ disagreement
    return jnp.sqrt(t**2 * variance + z**2 * approximation).astype(variance.dtype)


def _least_reach(log: Log, policy: Measure, logger: Measure, size: Array) -> Array:
    """What remains of an interval where the rows show no noise at all."""
    # After one step, n rows that agree leave room for one in n that would not.
    one_in_n = policy.visits @ (policy.visits / jnp.maximum(log.weight, 1))
    unseen = log.one_step * one_in_n * (logger.outcomes[1] - logger.outcomes[0])
    return unseen + size * (rounding(size.dtype) + log.lowered * policy.visits.sum())


def never_ends(log: Log, measure: Measure) -> Array:
    """At a discount of 1 with no horizon, whether episodes may go on gathering rewards for ever."""
    # The chance that an episode outlasts even the lowered discount, and that of the logged ones.
    lasting = log.lowered * measure.visits * (log.decay > 0)
    endings = log.weight @ (log.decay == 0)
    usual = jnp.where(endings > 0, log.lowered * log.weight.sum() / endings, 0)
    size = jnp.abs(log.reward)
    return lasting @ size > (0.02 + 3 * usual) * jnp.average(size, weights=measure.visits)
