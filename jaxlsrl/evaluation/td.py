"""Temporal-difference learning, the incremental method that LSTD replaces (SPPI paper, §2.1)."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax import loops
from jaxlsrl._jax.transforms import jit
from jaxlsrl._jax.types import Scalar
from jaxlsrl.checks import as_float, in_range, is_concrete, require_in_range
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features import base
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.models.summary import Log
from jaxlsrl.policy import LinearValue


def td_update(
    weights: Array, phi: Array, reward: Array, next_phi: Array, *, discount: Scalar
) -> Array:
    """The TD update u = φ (r + (γ φ' − φ) · w).

    Args:
        weights: w, of any shape.
        phi, next_phi: φ and φ', shaped like the weights. φ' is 0 after a terminal.
        reward, discount: r and γ.

    Returns:
        u, shaped like the weights.

    Example:
        >>> lsrl.td_update(np.ones(1), np.ones(1), 2.0, np.ones(1), discount=0.5).tolist()
        [1.5]
    """
    return phi * (reward + ((discount * next_phi - phi) * weights).sum())


def td(
    data: Transitions,
    features: FeatureMap,
    *,
    discount: Scalar,
    step_size: Scalar,
    warm_start: LinearValue | Array | None = None,
) -> LinearValue:
    """State values by one pass of TD(0) over the rows.

    Args:
        data, features, discount: as for `lspi`. A row's weight multiplies its step.
        step_size: α.
        warm_start: an earlier result, or (n,) weights; by default 0.

    Returns:
        A function of observations, with `.weights` (n,).

    Example:
        >>> data = lsrl.Transitions([0], [0], [1.0], [0], [True], num_actions=1)
        >>> lsrl.td(data, lsrl.features.tabular(1), discount=0.9, step_size=0.5).weights.tolist()
        [0.5]
    """
    require_in_range(discount=discount, step_size=step_size)
    log, start = (
        Log.of(data, features),
        warm_start.weights if isinstance(warm_start, LinearValue) else warm_start,
    )
    weights = _td(log.data, log.features, as_float(discount), as_float(step_size), start)
    if is_concrete(weights) and not jnp.isfinite(weights).all():
        row_tools.raise_cause(data, features, "TD(0) diverged. Lower step_size, or use lstd.")
    return LinearValue(weights, log.features, dataclasses.replace(data.space, masked=False))


@jit
def _td(
    data: Transitions,
    features: FeatureMap,
    discount: Scalar,
    step_size: Scalar,
    start: Array | None,
) -> Array:
    def update(weights: Array, row: row_tools.Rows) -> tuple[Array, None]:
        phi, next_phi = base.dense(features, jnp.stack([row.obs, row.next_obs]))
        next_phi *= row.onward(jnp.asarray(discount))
        change = td_update(weights, phi, row.reward, next_phi, discount=discount)
        return weights + (step_size * row.weight * change).astype(weights.dtype), None

    like = base.output_of(features, data.obs)
    weights = jnp.zeros(like.size, jnp.result_type(base.values_of(like).dtype, data.reward))
    weights, _ = loops.scan(
        update, weights if start is None else weights + start, row_tools.clean(data)
    )
    valid = row_tools.is_valid(data) & in_range(discount=discount, step_size=step_size)
    return jnp.where(valid, weights, jnp.nan)
