"""A policy's value where states do not recur, by many doubly robust estimates.

For any value function V and any weights w on the rows,

    estimate = mean V(start) + Σ w · (r + γ V(s') − V(s))

is right if V is the policy's value function, or if w is how often the policy would take each row.
LSTD on rows reweighted to the policy gives both, for each feature map and ridge, and a table of
cells gives further w. Each V is paired with each w, on episodes that V was not fitted to. How much
the pairs disagree measures the error of approximation.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.transforms import jit
from jaxlsrl.evaluation.cells import cell_visits
from jaxlsrl.evaluation.log import Log, Measure
from jaxlsrl.evaluation.logger import Logger
from jaxlsrl.evaluation.regression import Basis, regress
from jaxlsrl.numerics.precision import positive_or_one

# Two signs that a value is an extrapolation: where each begins to count, and where it is certain.
_NEGATIVE = (0.2, 0.6)  # the negative visits over the positive; interpolation needs none
_ADRIFT = (2.0, 4.0)  # see `cells._drift`


@pytree
class Smooth:
    """The feature maps, and the log's states as each part of the estimate sees them."""

    bases: Basis  # several, stacked along a leading axis
    states: tuple[Array, Array]  # what the features take: (T, ...) states and next states
    points: tuple[Array, Array]  # what the cells take: (T, d) coordinates of the same
    logger: Logger
    seed: Array

    def measure(self, log: Log, chances: Array | None) -> Measure:
        """The value of the policy with these (T, A) chances, or with None that of the logger."""
        return _measure(self, log, *self.logger.ratios(log, chances))


@jit
def _measure(model: Smooth, log: Log, ratio: Array, untried: Array) -> Measure:
    fits = jax.lax.map(lambda x: regress(model.seed, x, log, model.states, ratio), model.bases)
    values, residuals, regressed = (x.reshape(-1, *x.shape[2:]) for x in fits)
    tabled, drift = cell_visits(model.seed, log, model.points, ratio)
    visits = jnp.concatenate([regressed, tabled])
    estimates, influence = jax.lax.map(lambda x: _corrected(log, visits, *x), (values, residuals))

    # An estimate beyond what the rewards allow is wrong by at least its excess.
    allowed = jnp.clip(estimates, *log.return_range()[0])
    error = (influence**2).sum(axis=1) + (estimates - allowed) ** 2
    # Off policy, LSTD's solution can be one that backups flee from. Under a horizon they overflow.
    sound = jnp.isfinite(error) & (visits.sum(axis=(1, 2)) > 0)
    error, allowed = jnp.where(sound, error, jnp.inf), jnp.where(sound, allowed, 0)
    # After one step every pair with the importance ratios is unbiased, so the tightest is best.
    tightest = jnp.zeros_like(error).at[error[:, -1].argmin(), -1].set(1)
    share = jnp.where(log.one_step, tightest, _by_precision(error))
    value = (share * allowed).sum()
    disagreement = (jnp.sqrt(share) * (allowed - value)).ravel()
    influence = jnp.einsum("kj,kbj->b", share, jnp.where(sound[:, None], influence, 0))

    trust, total = _by_precision(error[:, : len(regressed)]).sum(axis=0), visits[-1].sum(axis=0)
    uncovered = jnp.maximum(_extrapolated(regressed.sum(axis=1), trust), _ramp(drift, _ADRIFT))
    uncovered *= ~log.one_step
    uncovered += untried * total.sum() + log.on_a_handful(total)
    best = share.sum(axis=1).argmax()
    outcomes = log.spread(values[best] + residuals[best, 0])
    value = jnp.where(sound.any(), value, jnp.nan)
    return Measure(value, influence, disagreement, uncovered, total, outcomes)


def _corrected(log: Log, visits: Array, values: Array, residuals: Array) -> tuple[Array, Array]:
    """One value function's (J,) estimates, and the blocks' influence on each."""
    corrections, start = (visits * residuals).sum(axis=1), log.start @ values
    influence, correction = corrections + log.start * (values - start), corrections.sum(axis=1)
    # After one step the weights are importance ratios scaled to sum to 1, which cancels the mean.
    influence -= log.one_step * visits.sum(axis=1) * correction[:, None]
    return start + correction, log.by_block(influence.T)


def _by_precision(error: Array) -> Array:
    """Shares that sum to 1, and fall steeply with the squared errors."""
    share = jnp.where(error == error.min(), 1, error.min() / positive_or_one(error)) ** 1.5
    return share / share.sum()


def _extrapolated(visits: Array, trust: Array) -> Array:
    """From 0 to 1, how far regressions with these (J, T) visits reach beyond the log."""
    negative = jnp.maximum(-visits, 0).sum(axis=1) / jnp.maximum(visits, 0).sum(axis=1)
    negative = trust @ jnp.where(negative < 1, negative, 1)
    return _ramp(negative, _NEGATIVE)


def _ramp(x: Array, ends: tuple[float, float]) -> Array:
    return jnp.clip((x - ends[0]) / (ends[1] - ends[0]), 0, 1) ** 2
