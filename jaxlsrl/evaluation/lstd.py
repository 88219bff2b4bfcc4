"""Least-squares evaluation of a fixed policy: LSTD(λ) for V, and LSTDQ for Q."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlsrl._jax.transforms import compiled
from jaxlsrl.checks import as_float, in_range, is_concrete, require_in_range
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features.base import FeatureMap, as_feature_map
from jaxlsrl.models.ridge import regularized_gram
from jaxlsrl.models.summary import summary_and_rows
from jaxlsrl.numerics.linear import solve
from jaxlsrl.planners import lspi
from jaxlsrl.planners.core.points import Choice
from jaxlsrl.planners.core.problem import Problem
from jaxlsrl.planners.core.settings import Settings, make_settings
from jaxlsrl.policy import LinearPolicy, LinearValue, Policy, probabilities_of


def lstdq(
    data: Transitions,
    features: FeatureMap,
    policy: Policy | None = None,
    *,
    discount: Any,
    ridge: Any = None,
    shared: Any = None,
) -> LinearPolicy:
    """The action values of `policy`, from rows logged under any other.

    With no policy, the logged `next_action` is used, which evaluates the one that made the log.
    The result's `.q` holds the values, and it acts greedily on them.
    """
    if policy is None and data.next_action is None:
        raise ValueError("lstdq needs a policy, or Transitions with next_action.")
    features, settings = as_feature_map(features, data.obs), make_settings(discount, ridge=ridge)
    result, valid = _lstdq(data, features, policy, settings, shared)
    _require_solved(result.weights, valid, data, features)
    return result


@compiled
def _lstdq(
    data: Transitions, features: FeatureMap, policy: Any, settings: Settings, shared: Any
) -> tuple[LinearPolicy, Array]:
    problem, rows = (
        lspi.build(data, features, settings, shared, by_state=False),
        row_tools.clean(data),
    )
    if policy is None:
        assert data.next_action is not None
        chances = jax.nn.one_hot(data.next_action, data.num_actions)
    else:
        chances = probabilities_of(policy, rows.next_obs, row_tools.next_legal(data))
    weights = evaluate_choice(problem, row_tools.where_rows(rows.continuing, chances, 0))
    return problem.policy(weights * jnp.where(problem.valid, 1, jnp.nan)), problem.valid


def evaluate_choice(problem: Problem, chances: Array) -> Array:
    """Q's weights, in the problem's basis, when the points' actions have these (P, A) chances."""
    equations, chances = problem.equations, chances.astype(problem.template.weights.dtype)
    unused = jnp.zeros(len(chances))
    system = equations.system(equations.tally(Choice(unused, chances, unused)))
    return equations.weights(system.solve(system.rhs))


def lstd(
    data: Transitions,
    features: FeatureMap,
    *,
    discount: Any,
    trace_decay: Any = None,
    ridge: Any = None,
) -> LinearValue:
    """The state values of the policy that made the log, by LSTD, or LSTD(λ) with a `trace_decay`.

    Traces follow an episode's rows in order, and are cut wherever a row does not start at the
    previous one's next observation.
    """
    require_in_range(trace_decay=trace_decay)
    features, settings = as_feature_map(features, data.obs), make_settings(discount, ridge=ridge)
    weights, valid = _lstd(data, features, settings, as_float(trace_decay))
    _require_solved(weights, valid, data, features)
    return LinearValue(weights, features, dataclasses.replace(data.space, masked=False))


@compiled
def _lstd(
    data: Transitions, features: FeatureMap, settings: Settings, decay: Any
) -> tuple[Array, Array]:
    zeros = jnp.zeros_like(data.action)
    chain = data.unchecked(
        action=zeros, next_action=zeros, legal=None, next_legal=None, num_actions=1, labels=None
    )
    if decay is None:
        result, valid = _lstdq(chain, features, None, settings, None)
        return result.weights[0], valid
    if chain.episode is not None:
        order = jnp.argsort(chain.episode)
        chain = jax.tree.map(lambda x: x[order], chain)
    return _with_traces(chain, features, settings, decay)


def _with_traces(
    data: Transitions, features: FeatureMap, settings: Settings, decay: Array
) -> tuple[Array, Array]:
    """Solves Σ z (x − γ y)ᵀ θ = Σ z r, where z is the trace of weight · x."""
    moments, rows = summary_and_rows(data, features, settings.ridge)
    settings = settings.cast(moments.sums.dtype)
    discount, terms = settings.solvable_discount, rows.weight[:, None] * rows.obs
    kept = jnp.where(row_tools.continues_previous(data), discount * decay, 0).astype(terms.dtype)

    def accumulate(trace: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        return row[0] * trace + row[1], row[0] * trace

    # LSTD(0)'s sums are in the moments, so only what the traces carry over is added.
    carried = (
        lax.scan(accumulate, jnp.zeros_like(terms[0]), (kept, terms))[1] / moments.counts.sum()
    )
    differences = rows.obs - discount * rows.continuing[:, None] * rows.next_obs
    matrix = regularized_gram(moments, settings.ridge)[0] - discount * moments.mean("x", "y")[0]
    rhs = moments.mean("x", "r")[0, :, 0]
    weights = solve(matrix + carried.T @ differences, rhs + rows.reward @ carried)
    valid = moments.valid & settings.valid & in_range(trace_decay=decay)
    return moments.unwhiten(weights) * jnp.where(valid, 1, jnp.nan), valid


def _require_solved(weights: Array, valid: Array, data: Transitions, features: FeatureMap) -> None:
    if not is_concrete(weights, valid):
        return
    if not valid:
        row_tools.raise_cause(data, features)
    if not jnp.isfinite(weights).all():
        raise ValueError("The system is singular, or the policy gave NaN. Try the default ridge.")
