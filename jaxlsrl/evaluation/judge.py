"""A log prepared once, to judge any number of policies by their action probabilities."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax.programs import pad
from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.transforms import jit
from jaxlsrl._jax.types import Scalar
from jaxlsrl.checks import as_float, in_range, is_concrete, require_count, require_in_range
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.evaluation.interval import estimate_from, never_ends
from jaxlsrl.evaluation.log import Log, Measure
from jaxlsrl.evaluation.models import model_for
from jaxlsrl.evaluation.results import Estimate
from jaxlsrl.evaluation.smooth import Smooth
from jaxlsrl.evaluation.table import Table
from jaxlsrl.features.base import FeatureMap

_ENDLESS = (
    "At a discount of 1, {} may gather rewards for ever, so the sum has no value. Pass a horizon, "
    "a discount below 1, or a log with its terminal rows marked."
)


@pytree
class Judge:
    """See `judge_for`."""

    log: Log
    model: Table | Smooth
    logger: Measure
    level: Scalar
    valid: Array

    def __call__(self, chances: Array) -> Estimate:
        """The estimate for a policy's (T, A) probabilities at the log's states."""
        return self.estimate(self.measure(chances))

    def measure(self, chances: Array) -> Measure:
        if len(chances) < len(self.log.weight):  # the log was padded
            chances = jax.device_put(pad(chances, len(self.log.weight)))
        return self.model.measure(self.log, chances.astype(self.log.reward.dtype))

    def estimate(self, measure: Measure) -> Estimate:
        estimate, endless = _estimate(self, measure)
        if is_concrete(endless) and np.any(endless):
            raise ValueError(_ENDLESS.format("the logger" if endless[1] else "the policy"))
        return estimate


def judge_for(
    data: Transitions,
    discount: Scalar,
    *,
    horizon: int | None = None,
    features: FeatureMap | None = None,
    ridge: Scalar | None = None,
    key: Array | None = None,
    level: Scalar = 0.9,
) -> Judge:
    """Learns what the log's states are like, and measures its logger; see `estimate_value`."""
    require_in_range(discount=discount, level=level, ridge=ridge)
    require_count(horizon=horizon)
    discount, level, ridge = as_float(discount), as_float(level), as_float(ridge)
    data = row_tools.padded(data)
    log, valid = _prepare(data, discount, level, ridge, horizon=horizon)
    if is_concrete(log) and not np.isfinite(log.start).all():
        raise ValueError("The log has no row that begins an episode, so there is nothing to value.")
    key = jax.random.key(0) if key is None else key
    model = model_for(key, data, log, features, ridge)
    return Judge(log, model, model.measure(log, None), level, valid)


@jit
def _prepare(
    data: Transitions, discount: Scalar, level: Scalar, ridge: Scalar | None, *, horizon: int | None
) -> tuple[Log, Array]:
    valid = row_tools.is_valid(data) & in_range(discount=discount, level=level, ridge=ridge)
    return Log.of(data, discount, horizon), valid


@jit
def _estimate(judge: Judge, measure: Measure) -> tuple[Estimate, Array]:
    log, logger = judge.log, judge.logger
    endless = jnp.stack([never_ends(log, x) for x in (measure, logger)])
    valid = judge.valid & ~endless.any()
    estimate = estimate_from(log, measure, logger, judge.level)
    return jax.tree.map(lambda x: jnp.where(valid, x, jnp.nan), estimate), endless
