"""Least-squares evaluation of a fixed policy: LSTDQ for Q, and LSTD(λ) for V.

Both are Algorithm 1 of the SPPI paper: one solve of LSPI's system, with the policy held fixed.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax import loops
from jaxlsrl._jax.transforms import jit_problem
from jaxlsrl._jax.types import Scalar
from jaxlsrl.checks import as_float, in_range, is_concrete, require_in_range
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.joining import recode
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.models.summary import Log, summary_and_rows
from jaxlsrl.numerics.linear import solve
from jaxlsrl.planners import lspi
from jaxlsrl.planners.core.action_values import regression
from jaxlsrl.planners.core.equations import Following
from jaxlsrl.planners.core.problem import assemble
from jaxlsrl.planners.core.settings import Settings
from jaxlsrl.policy import LinearPolicy, LinearValue, Policy, probabilities_of


def lstdq(
    data: Transitions,
    features: FeatureMap,
    policy: Policy | None = None,
    *,
    discount: Scalar,
    ridge: Scalar | None = None,
    shared: Array | None = None,
) -> LinearPolicy:
    """The action values of a policy, from rows logged under any other.

    Args:
        data, features, discount, ridge, shared: as for `lspi`.
        policy: by default the one that made the log, as its `next_action` shows it.

    Returns:
        A policy whose `.q` holds the values, and which acts greedily on them.

    Example:
        >>> env, features = lsrl.envs.boyan_chain()
        >>> only_action = lsrl.linear_policy(features, np.zeros((1, 4)), ())
        >>> values = lsrl.lstdq(env.expected_rows(), features, only_action, discount=1)
        >>> values.q(12).round(1).tolist()
        [-24.0]
    """
    if policy is None and data.next_action is None:
        raise ValueError("lstdq needs a policy, or Transitions with next_action.")
    if isinstance(policy, LinearPolicy) and (policy.space.labels or policy.space.coding):
        data = recode(data, policy.space, policy.num_actions)
    log = Log.of(data, features)
    result, valid = _lstdq(log, policy, Settings.of(discount, {"ridge": ridge}), shared)
    _require_solved(result.weights, valid, log)
    return result


@jit_problem
def _lstdq(
    log: Log, policy: Policy | None, settings: Settings, shared: Array | None
) -> tuple[LinearPolicy, Array]:
    data, rows = log.data, row_tools.clean(log.data)
    if policy is None:
        assert data.next_action is not None
        chances = jax.nn.one_hot(data.next_action, data.num_actions)
    else:
        legal, known = row_tools.next_legal(data), getattr(policy, "num_actions", data.num_actions)
        chances = probabilities_of(
            policy, rows.next_obs, legal if legal is None else legal[:, :known]
        )
        chances = jnp.pad(chances, ((0, 0), (0, data.num_actions - known)))  # those it never saw
    problem = lspi.build(log, settings, shared, by_state=False)
    fixed = Following(row_tools.where_rows(rows.continuing, chances, 0))
    problem, equations = dataclasses.replace(problem, actor=fixed), problem.equations
    system = assemble(problem, equations.weights(equations.zeros()), None)[1]
    weights = equations.weights(system.solve(system.rhs))
    return problem.policy(weights * jnp.where(problem.valid, 1, jnp.nan)), problem.valid


def lstd(
    data: Transitions,
    features: FeatureMap,
    *,
    discount: Scalar,
    trace_decay: Scalar | None = None,
    ridge: Scalar | None = None,
) -> LinearValue:
    """The state values of the policy that made the log.

    Args:
        data, features, discount, ridge: as for `lspi`.
        trace_decay: the λ of LSTD(λ). Traces follow an episode's rows in order, and are cut
            wherever a row does not start at the previous one's next observation.

    Returns:
        A function of observations, with `.weights` (n,).

    Example:
        >>> env, features = lsrl.envs.boyan_chain()
        >>> lsrl.lstd(env.expected_rows(), features, discount=1).weights[:3].round(1).tolist()
        [-24.0, -16.0, -8.0]
    """
    require_in_range(trace_decay=trace_decay)
    log, settings = Log.of(data, features), Settings.of(discount, {"ridge": ridge})
    if trace_decay is not None:
        log = dataclasses.replace(log, data=row_tools.padded(data))  # with its episodes
    weights, valid = _lstd(log, settings, as_float(trace_decay))
    _require_solved(weights, valid, log)
    return LinearValue(weights, log.features, dataclasses.replace(data.space, masked=False))


@jit_problem
def _lstd(log: Log, settings: Settings, decay: Scalar | None) -> tuple[Array, Array]:
    zeros = jnp.zeros_like(log.data.action)
    chain = log.data.unchecked(
        action=zeros, next_action=zeros, legal=None, next_legal=None, num_actions=1, labels=None
    )
    if decay is None:
        result, valid = _lstdq(Log(chain, log.features), None, settings, None)
        return result.weights[0], valid
    if chain.episode is not None:
        order = jnp.argsort(chain.episode)
        chain = jax.tree.map(lambda x: x[order], chain)
    return _with_traces(Log(chain, log.features), settings, decay)


def _with_traces(log: Log, settings: Settings, decay: Scalar) -> tuple[Array, Array]:
    """Solves Σ z (x − γ y)ᵀ θ = Σ z r, where z is the trace of weight · x."""
    moments, rows = summary_and_rows(log, settings.discount, settings.ridge)
    settings = settings.cast(moments.sums.dtype)
    fitted, basis = regression(moments, settings)
    discount, terms = (
        settings.discount * rows.onward(settings.discount),
        rows.weight[:, None] * rows.obs,
    )
    kept = row_tools.continues_previous(log.data) * jnp.roll(discount, 1) * decay

    def accumulate(trace: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        return row[0] * trace + row[1], row[0] * trace

    # LSTD(0)'s sums are in the moments, so only what the traces carry over is added.
    carried = loops.scan(accumulate, jnp.zeros_like(terms[0]), (kept.astype(terms.dtype), terms))[1]
    carried /= moments.counts.sum()
    A = fitted.H.blocks[0] - settings.discount * moments.mean("x", "y")[0]
    A += carried.T @ (rows.obs - discount[:, None] * rows.next_obs)
    b = fitted.b + (rows.reward - (1 - settings.discount) * basis.level) @ carried
    valid = moments.valid & settings.valid & in_range(trace_decay=decay)
    return basis.to_user(solve(A, b)) * jnp.where(valid, 1, jnp.nan), valid


def _require_solved(weights: Array, valid: Array, log: Log) -> None:
    if not is_concrete(weights, valid):
        return
    if not valid:
        log.raise_cause()
    if not np.isfinite(weights).all():
        raise ValueError("The system is singular, or the policy gave NaN. Try the default ridge.")


# TEMPORARY, until its importers have switched
evaluate_choice = None
