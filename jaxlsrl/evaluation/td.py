"""Temporal-difference learning, the incremental method that LSTD replaces (SPPI paper, §2.1)."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxlsrl._jax.transforms import jit
from jaxlsrl.checks import as_float, in_range, is_concrete, require_in_range
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features import base
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.policy import LinearValue


def td_update(
    weights: Array, phi: Array, reward: Array, next_phi: Array, *, discount: Any
) -> Array:
    """u = φ (r + (γ φ' − φ) · w), with φ shaped like the weights, and φ' = 0 after a terminal."""
    return phi * (reward + ((discount * next_phi - phi) * weights).sum())


def td(
    data: Transitions,
    features: FeatureMap,
    *,
    discount: Any,
    step_size: Any,
    warm_start: Any = None,
) -> LinearValue:
    """State values by one pass of TD(0) over the rows, from 0 or from an earlier result.

    A row's weight multiplies its step.
    """
    require_in_range(discount=discount, step_size=step_size)
    features, start = (
        base.as_feature_map(features, data.obs),
        getattr(warm_start, "weights", warm_start),
    )
    weights = _td(data, features, as_float(discount), as_float(step_size), start)
    if is_concrete(weights) and not jnp.isfinite(weights).all():
        row_tools.raise_cause(data, features, "TD(0) diverged. Lower step_size, or use lstd.")
    return LinearValue(weights, features, dataclasses.replace(data.space, masked=False))


@jit
def _td(
    data: Transitions, features: FeatureMap, discount: Array, step_size: Array, start: Any
) -> Array:
    def update(weights: Array, row: row_tools.Rows) -> tuple[Array, None]:
        phi, next_phi = base.dense(features, jnp.stack([row.obs, row.next_obs]))
        change = td_update(weights, phi, row.reward, row.continuing * next_phi, discount=discount)
        return weights + (step_size * row.weight * change).astype(weights.dtype), None

    like = base.output_of(features, data.obs)
    weights = jnp.zeros(like.size, jnp.result_type(base.values_of(like).dtype, data.reward))
    weights, _ = lax.scan(
        update, weights if start is None else weights + start, row_tools.clean(data)
    )
    valid = row_tools.is_valid(data) & in_range(discount=discount, step_size=step_size)
    return jnp.where(valid, weights, jnp.nan)
