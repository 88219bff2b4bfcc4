"""`estimate_value`: off-policy evaluation with an interval."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri
from jax.tree_util import Partial

from jaxlsrl._jax.transforms import jit
from jaxlsrl.auto.features import kernel, table_for
from jaxlsrl.checks import as_float, in_range, is_concrete, require_in_range
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.splits import blocks, checksum, start_rows, weighted
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.evaluation import off_policy
from jaxlsrl.evaluation.lstd import lstd
from jaxlsrl.features import base, concatenate, polynomial
from jaxlsrl.features.base import FeatureMap, Sparse
from jaxlsrl.numerics.precision import positive_or_one
from jaxlsrl.planners.fqi import return_range
from jaxlsrl.policy import HeldOutValue, Policy

_DRAWS = 1000
_MOST_BLOCKS = 2048  # further episodes are pooled, which keeps the blocks independent
_DRAWN_BLOCKS = 128  # the draws pool them further, but keep their variance
_KERNEL_STRETCH, _KERNEL_RIDGE = 0.7, 0.01


class Estimate(NamedTuple):
    """A policy's discounted value from the log's start states."""

    value: Array
    low: Array
    high: Array
    logged: Array  # the value of the policy that made the log
    coverage: Array  # 1, less the policy's expected discounted steps outside the data; at least 0

    def __repr__(self) -> str:
        value, low, high, logged, coverage = (
            f"{x:.4g}" if is_concrete(x) and np.ndim(x) == 0 else str(x) for x in self
        )
        return f"Estimate({value} in [{low}, {high}], logged {logged}, coverage {coverage})"


def estimate_value(
    policy: Policy,
    data: Transitions,
    *,
    discount: Any,
    features: FeatureMap | None = None,
    key: Array | None = None,
    level: Any = 0.9,
    ridge: Any = None,
) -> Estimate:
    """The policy's value by LSTDQ, with no simulator and no logged probabilities.

    The interval is from a bootstrap over episodes, widened by all that the uncovered steps could
    change. It leaves out the bias of approximate features. By default the features are made from
    the data, which must then be concrete; `ridge` is for approximate ones.

    A policy looks too good on the episodes it was learned from. That is corrected for a tabular
    policy of the automatic `fit`; evaluate any other on episodes that it has not seen.
    """
    require_in_range(discount=discount, level=level, ridge=ridge)
    if not hasattr(policy, "probabilities"):
        raise TypeError(f"{type(policy).__name__} is no policy. From a Solution, pass its .policy.")
    labels = getattr(getattr(policy, "space", None), "labels", None)
    if labels not in (None, data.labels):
        raise ValueError(f"The policy's actions {labels} are not the log's {data.labels}.")
    key = jax.random.key(0) if key is None else key
    if features is None:
        features, ridge = _default_features(policy, data, ridge)
    features = _sparse_if_one_hot(base.as_feature_map(features, data.obs), data)
    chances = off_policy.row_chances(policy, data), off_policy.row_chances(policy, data, ahead=True)
    if chances[0].shape != (len(data), data.num_actions):
        raise ValueError(
            f"The policy has {chances[0].shape[-1]} actions, but the log {data.num_actions}."
        )
    record = getattr(policy, "held_out", None)
    estimate = _estimate(
        key, data, features, chances, record, *map(as_float, (discount, level, ridge))
    )
    if is_concrete(estimate) and np.isnan(estimate.value):
        problem = "No estimate: the log needs start rows, the policy must not give NaN, and a "
        problem += (
            "policy learned from this log must be evaluated at the discount it was learned at."
        )
        row_tools.raise_cause(data, features, problem)
    return estimate


def _default_features(policy: Any, data: Transitions, ridge: Any) -> tuple[FeatureMap, Any]:
    if is_concrete(data) and (table := table_for(data)) is not None:
        return table, ridge
    if not is_concrete(data) and _is_table(getattr(policy, "features", None), data):
        return policy.features, ridge
    if not is_concrete(data) and not jnp.issubdtype(data.obs.dtype, jnp.floating):
        raise ValueError("Under jit or vmap, pass features, such as lsrl.features.tabular(states).")
    gaussians = jit(kernel)(jax.random.key(0), data, _KERNEL_STRETCH).features
    # The constant is large so that the ridge spares it: values then shrink to their mean, not to 0.
    constant = Partial(_constant, 100.0)
    typical = data.weight.sum() / (data.weight > 0).sum()
    return concatenate(constant, gaussians), _KERNEL_RIDGE * typical if ridge is None else ridge


def _constant(size: Array, obs: Array) -> Array:
    return size * polynomial(0)(obs)


def _is_table(features: FeatureMap | None, data: Transitions) -> bool:
    output = features and base.output_of(features, data.obs)
    return isinstance(output, Sparse) and len(output.indices) == 1


def _sparse_if_one_hot(features: FeatureMap, data: Transitions) -> FeatureMap:
    """A user's own one-hot function gets the guarantees of a table."""
    rows = row_tools.clean(data)
    if isinstance(base.output_of(features, data.obs), Sparse) or not is_concrete(features, rows):
        return features
    for obs in (rows.obs[:1], rows.obs, rows.next_obs):
        phi = base.dense(features, obs)
        if (((phi != 0).sum(axis=1) != 1) | (phi.max(axis=1) != 1)).any():
            return features
    return Partial(_as_index, features)


def _as_index(features: Any, obs: Array) -> Sparse:
    phi = features(obs)
    return Sparse(jnp.argmax(phi != 0), jnp.ones(()), len(phi))


@jit
def _estimate(
    key: Array,
    data: Transitions,
    features: FeatureMap,
    chances: tuple[Array, Array],
    record: Any,
    discount: Array,
    level: Array,
    ridge: Array | None,
) -> Estimate:
    starts, block = start_rows(data), blocks(data, fewest=20) % _MOST_BLOCKS
    log, table = data, None
    if _is_table(features, data):
        log, table = off_policy.indexed(data, features)
        features = table

    def at_starts(values: Array, rows: Transitions = log) -> Array:
        return jnp.average(jnp.where(starts, values, 0), weights=jnp.where(starts, rows.weight, 0))

    def evaluate(block_weights: Array) -> tuple[Array, Any]:
        rows, problem = weighted(log, block_weights[block]), None
        if table is not None:
            values = off_policy.table_values(rows, table, chances[0], rows.reward, discount)
            misses = off_policy.table_misses(log, table, chances[0], discount)
        else:
            values, misses, problem = off_policy.approximate_values(
                rows, features, chances, ridge, discount
            )
        return at_starts(values, rows), (at_starts(misses), problem)

    ones = jnp.ones(_MOST_BLOCKS, data.weight.dtype)
    (value, (misses, problem)), influence = jax.value_and_grad(evaluate, has_aux=True)(ones)
    below, above = _bootstrap(key, influence, level)
    if record is not None:
        value, below, above = _without_luck(record, data, discount, value, below, above)
    worst, best = return_range(data, discount)
    uncovered = jnp.clip(misses, 0, 1)
    value *= jnp.where(in_range(discount=discount, level=level), 1, jnp.nan)
    # An approximate value beyond what the rewards allow is wrong by at least its excess.
    excess = jnp.abs(value - jnp.clip(value, worst, best))
    value, doubt = jnp.clip(value, worst, best), uncovered * (best - worst) + excess
    low, high = value - below - doubt, value + above + doubt
    if problem is not None:
        steadier = at_starts(off_policy.bounded_values(problem, log, chances, excess > 0))
        value = jnp.where(excess > 0, steadier, value)
    behaviour = lstd(log, features, discount=discount, ridge=ridge if table is None else None)
    logged = at_starts(behaviour(row_tools.clean(log).obs))
    found = jnp.stack([value, jnp.minimum(low, value), jnp.maximum(high, value), logged])
    return Estimate(*jnp.clip(found, worst, best), coverage=1 - uncovered)  # type: ignore[misc]


def _without_luck(
    record: HeldOutValue,
    data: Transitions,
    discount: Array,
    value: Array,
    below: Array,
    above: Array,
) -> tuple[Array, Array, Array]:
    """The estimate and its reach, corrected if the policy was learned from this very log.

    The held-out value is of policies learned from half the episodes, so it errs low, and the truth
    lies between it and the value on the policy's own log.
    """
    seen = record.checksum == checksum(data)
    honest = jnp.where(jnp.isclose(record.discount, discount), record.value, jnp.nan)
    optimism = jnp.where(seen & ~(honest > value), value - honest, 0)
    spread = jnp.where(seen, 2**0.5, 1)
    return value - optimism, spread * below, spread * above + optimism


def _bootstrap(key: Array, influence: Array, level: Array) -> tuple[Array, Array]:
    """How far the interval reaches below and above the estimate.

    A Bayesian bootstrap, to first order: each draw reweights the episodes, and the value moves by
    its gradient in those weights, which spares a solve a draw.
    """
    pooled = influence.reshape(-1, _DRAWN_BLOCKS).sum(axis=0)
    pooled *= jnp.linalg.norm(influence) / positive_or_one(jnp.linalg.norm(pooled))
    draws = (jax.random.exponential(key, (_DRAWS, _DRAWN_BLOCKS), pooled.dtype) - 1) @ pooled
    low, high = jnp.quantile(draws, jnp.stack([1 - level, 1 + level]).astype(draws.dtype) / 2)
    # With few episodes the spread is itself uncertain: Student's t over the normal, to first order.
    count, z = jnp.maximum((influence != 0).sum(), 2), ndtri((1 + level) / 2)
    widening = jnp.sqrt(count / (count - 1)) * (1 + (z**2 + 1) / (4 * (count - 1)))
    return -widening * low, widening * high
