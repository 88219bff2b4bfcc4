"""`estimate_value`: is a policy better than the one that made the log?"""

from collections.abc import Hashable, Mapping, Sequence
from typing import cast, overload

import numpy as np
from jax import Array

from jaxlsrl._jax.types import Scalar
from jaxlsrl.checks import is_concrete
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.evaluation.chances import AnyPolicy, chances_of, is_policy
from jaxlsrl.evaluation.judge import judge_for
from jaxlsrl.evaluation.models import is_table
from jaxlsrl.evaluation.own_log import without_luck
from jaxlsrl.evaluation.results import Comparison, Estimate
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.policy import LinearPolicy

Policies = Mapping[Hashable, AnyPolicy] | Sequence[AnyPolicy]


@overload
def estimate_value(
    policy: Policies,
    data: Transitions,
    *,
    discount: Scalar,
    horizon: int | None = None,
    level: Scalar = 0.9,
    features: FeatureMap | None = None,
    ridge: Scalar | None = None,
    key: Array | None = None,
) -> Comparison: ...


@overload
def estimate_value(
    policy: AnyPolicy,
    data: Transitions,
    *,
    discount: Scalar,
    horizon: int | None = None,
    level: Scalar = 0.9,
    features: FeatureMap | None = None,
    ridge: Scalar | None = None,
    key: Array | None = None,
) -> Estimate: ...


def estimate_value(
    policy: AnyPolicy | Policies,
    data: Transitions,
    *,
    discount: Scalar,
    horizon: int | None = None,
    level: Scalar = 0.9,
    features: FeatureMap | None = None,
    ridge: Scalar | None = None,
    key: Array | None = None,
) -> Estimate | Comparison:
    """A policy's value from the log's start states, and its gain over the log, with no simulator.

    The intervals allow for noise, for the error of approximation, and for what the log does not
    cover. A policy of the automatic `fit` may be judged on the log that it was learned from. Judge
    any other learned policy on episodes that it has not seen; see `split`.

    Args:
        policy: a policy of this library; a model with `predict`; or a function from a batch of
            observations, in the form that the log had, to (T,) labels or (T, A) probabilities. Or
            several of these, in a dict by name or in a list.
        data: the log. Its `propensity` is used if it has one, and otherwise fitted.
        discount: in [0, 1]. A sum that never ends is an error at 1.
        horizon: count only this many decisions.
        level: the chance that each interval holds the truth.
        features: a feature map for the value function. By default the states are a table if they
            are ids or recur, and get kernels made from the log if not.
        ridge: one ridge for approximate features, in place of several.
        key: a JAX random key, for the kernels' centers and the model of the logger.

    Returns:
        An `Estimate`; or for several policies a `Comparison`, which holds one for each.

    Example:
        >>> log = dict(plan=["free", "pro"] * 200, offer=["none"] * 200 + ["call"] * 200)
        >>> log["paid"] = [0, 5] * 100 + [-1, 9] * 100
        >>> data = lsrl.from_table(log, obs=["plan"], action="offer", reward="paid", terminal=True)
        >>> def call_the_pros(table):
        ...     return np.where(table["plan"] == "pro", "call", "none")
        >>> estimate = lsrl.estimate_value(call_the_pros, data, discount=0.9)
        >>> estimate.verdict, round(float(estimate.gain), 2)
        ('better than the log', 1.25)
    """
    if not isinstance(data, Transitions):
        raise TypeError(f"data must be Transitions, not {type(data).__name__}; see from_table.")
    policies = _by_name(policy)
    chances = {name: chances_of(x, data) for name, x in policies.items()}
    data = row_tools.padded(data)
    if features is None and not is_concrete(data):  # so a table cannot be made from it
        maps = (x.features for x in policies.values() if isinstance(x, LinearPolicy))
        features = next((x for x in maps if is_table(x, data)), None)
    judge = judge_for(
        data, discount, horizon=horizon, features=features, ridge=ridge, key=key, level=level
    )
    estimates = {k: without_luck(judge, x, data, chances[k], discount) for k, x in policies.items()}
    if any(is_concrete(x.value) and np.isnan(x.value) for x in estimates.values()):
        problem = "No estimate: the rewards or the features overflow when squared. Rescale them."
        row_tools.raise_cause(data, features or _nothing, problem)
    return estimates[None] if is_policy(policy) else Comparison(estimates)


def _by_name(policy: AnyPolicy | Policies) -> dict[Hashable, AnyPolicy]:
    if is_policy(policy) or not isinstance(policy, Mapping | list | tuple):
        return {None: cast(AnyPolicy, policy)}
    if not policy:
        raise ValueError("There is no policy to evaluate.")
    return dict(policy if isinstance(policy, Mapping) else enumerate(policy))


def _nothing(obs: Array) -> Array:
    return obs.ravel()[:0]
