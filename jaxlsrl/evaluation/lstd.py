"""Least-squares evaluation of a fixed policy: LSTDQ for Q, and LSTD(λ) for V.

Both are Algorithm 1 of the SPPI paper: one solve of LSPI's system, with the policy held fixed.
"""

import dataclasses
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax import loops
from jaxlsrl._jax.functions import thawed
from jaxlsrl._jax.transforms import jit_problem
from jaxlsrl._jax.types import Scalar
from jaxlsrl.checks import as_float, in_range, is_concrete, require_in_range
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.joining import recode
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features.base import FeatureMap, Sparse, output_of
from jaxlsrl.features.discrete import StateTable, Tabular
from jaxlsrl.models.moments import Moments
from jaxlsrl.models.summary import Log, summary_and_rows
from jaxlsrl.models.support import Support, SupportLike, as_support
from jaxlsrl.numerics import whitening
from jaxlsrl.numerics.linear import DenseSystem
from jaxlsrl.planners import lam, lspi, sppi
from jaxlsrl.planners.core.action_values import regression
from jaxlsrl.planners.core.basis import Whitened
from jaxlsrl.planners.core.driver import Source
from jaxlsrl.planners.core.equations import Following
from jaxlsrl.planners.core.points import Points
from jaxlsrl.planners.core.problem import Problem, assemble
from jaxlsrl.planners.core.settings import Settings
from jaxlsrl.planners.grounding import Supported
from jaxlsrl.policy import LinearPolicy, LinearValue, Policy, probabilities_of


def lstdq(
    data: Transitions | Moments,
    features: FeatureMap | Policy | None = None,
    policy: Policy | None = None,
    *,
    discount: Scalar,
    ridge: Scalar | None = None,
    shared: Array | None = None,
    support: SupportLike | None = None,
) -> LinearPolicy:
    """The action values of a policy, from rows logged under any other, or from their `Moments`.

    `Moments` have their own features, so the call is then `lstdq(moments, policy, discount=)`.

    Args:
        data, features, discount, ridge, shared: as for `lspi`.
        policy: by default the one that made the log, as its `next_action` shows it.
        support: with `Moments`, the states where the policy is asked, as in `lam_api`. A table
            needs none. With none, other features need a linear policy on them, which is asked at
            SPPI's sigma points; that is only exact if its chances are the same everywhere.

    Returns:
        A policy whose `.q` holds the values, and which acts greedily on them.

    Example:
        >>> env, features = lsrl.envs.boyan_chain()
        >>> only_action = lsrl.linear_policy(features, np.zeros((1, 4)), ())
        >>> values = lsrl.lstdq(env.expected_rows(), features, only_action, discount=1)
        >>> values.q(12).round(1).tolist()
        [-24.0]
    """
    settings = Settings.of(discount, {"ridge": ridge})
    if isinstance(data, Moments):
        if policy is None and hasattr(features, "probabilities"):
            features, policy = None, cast(Policy, features)
        if features is not None and not _same_map(cast(FeatureMap, features), data.features):
            raise ValueError("These Moments were made with other features. Leave features out.")
        return _from_moments(data, policy, settings, shared, support)
    if support is not None:
        raise ValueError("support is for Moments. With rows, the policy is asked at each next_obs.")
    if policy is None and data.next_action is None:
        raise ValueError("lstdq needs a policy, or Transitions with next_action.")
    if isinstance(policy, LinearPolicy) and (policy.space.labels or policy.space.coding):
        data = recode(data, policy.space, policy.num_actions)
    log = Log.of(data, cast(FeatureMap, features))
    result, valid = _lstdq(log, policy, settings, shared)
    _require_solved(result.weights, valid, log)
    return result


def _from_moments(
    moments: Moments,
    policy: Policy | None,
    settings: Settings,
    shared: Array | None,
    support: SupportLike | None,
) -> LinearPolicy:
    space, features = moments.space, moments.features
    if policy is None:
        raise ValueError("lstdq needs a policy, as Moments do not hold the logged next actions.")
    if isinstance(policy, LinearPolicy) and (
        policy.num_actions != moments.num_actions
        or not dataclasses.replace(policy.space, masked=space.masked).agrees_with(space)
    ):
        raise ValueError(
            "The policy's actions or observations are not those of these Moments. Pass the rows, "
            "or read them with from_table(..., like=policy) before summarizing."
        )
    if support is None and shared is None and isinstance(features, Tabular | StateTable):
        states = jnp.arange(features.size) if isinstance(features, Tabular) else features.states
        support = Support(states.reshape(-1, *space.obs_shape), jnp.ones(len(states)))
    source: Moments | Supported = moments
    if support is not None:
        if shared is not None:
            raise ValueError("shared cannot go with a support, which has a model of each action.")
        source = Supported(moments, as_support(support, space))
        if source.support.generated is not None:
            raise ValueError("lstdq's support must be real states, with no generated vectors.")
    elif (
        isinstance(policy, LinearPolicy)
        and not space.masked
        and _same_map(policy.features, features)
    ):
        policy = policy.on_features()
    else:
        raise ValueError(
            "From Moments, lstdq needs support=, the states to ask the policy at, unless the "
            "policy is linear in the same features and has no legal actions."
        )
    result, valid = _in_model(source, policy, settings, shared)
    _require_solved(result.weights, valid, source)
    return result


def _same_map(*maps: FeatureMap) -> bool:
    (first, structure), (second, other) = (jax.tree.flatten(thawed(x)) for x in maps)
    equal = not is_concrete(first, second) or all(map(np.array_equal, first, second))
    return len({structure, other}) == 1 and equal


@jit_problem
def _in_model(
    source: Moments | Supported, policy: Policy, settings: Settings, shared: Array | None
) -> tuple[LinearPolicy, Array]:
    if isinstance(source, Moments):
        problem = sppi.build(source, settings, None, 0.0, shared)
        x = cast(Points, problem.equations.points).ahead
        obs, legal = x @ whitening.invert(cast(Whitened, problem.basis).moments.whitener), None
    else:
        problem = lam.build(source, settings, None)
        obs, legal = source.support.defined_obs, source.support.legal
    chances = probabilities_of(policy, obs, legal)
    return _evaluated(problem, row_tools.where_rows(problem.equations.points.wanted, chances, 0))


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
    return _evaluated(problem, row_tools.where_rows(rows.continuing, chances, 0))


def _evaluated(problem: Problem, chances: Array) -> tuple[LinearPolicy, Array]:
    """One solve, for a policy with these chances at the problem's points."""
    problem, equations = dataclasses.replace(problem, actor=Following(chances)), problem.equations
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
    if decay is None and isinstance(output_of(log.features, chain.obs), Sparse):
        result, valid = _lstdq(Log(chain, log.features), None, settings, None)
        return result.weights[0], valid
    if decay is not None and chain.episode is not None:
        order = jnp.argsort(chain.episode)
        chain = jax.tree.map(lambda x: x[order], chain)
    return _dense_lstd(Log(chain, log.features), settings, decay)


def _dense_lstd(log: Log, settings: Settings, decay: Scalar | None) -> tuple[Array, Array]:
    """Solves Σ z (x − γ y)ᵀ θ = Σ z r, where z is the trace of weight · x."""
    if decay is None:
        moments = log.summary(settings.discount, settings.ridge)
    else:
        moments, rows = summary_and_rows(log, settings.discount, settings.ridge)
    settings = settings.cast(moments.sums.dtype)
    (fitted, basis), gamma = regression(moments, settings), settings.discount
    A, b = fitted.H.blocks[0] - gamma * moments.mean("x", "y")[0], fitted.b
    if decay is not None:  # LSTD(0)'s sums are in the moments, so only the rest is added
        onward = gamma * rows.onward(gamma)
        kept = row_tools.continues_previous(log.data) * jnp.roll(onward, 1) * decay
        carried = _carried_over(kept, rows.weight[:, None] * rows.obs) / moments.counts.sum()
        A += carried.T @ (rows.obs - onward[:, None] * rows.next_obs)
        b += (rows.reward - (1 - gamma) * basis.level) @ carried
    theta = DenseSystem(A, b, fitted.H.diagonal).solve(b)
    valid = moments.valid & settings.valid & in_range(trace_decay=decay)
    return basis.to_user(theta) * jnp.where(valid, 1, jnp.nan), valid


def _carried_over(kept: Array, terms: Array) -> Array:
    """Each row's trace, less its own term."""

    def accumulate(trace: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        return row[0] * trace + row[1], row[0] * trace

    return loops.scan(accumulate, jnp.zeros_like(terms[0]), (kept.astype(terms.dtype), terms))[1]


def _require_solved(weights: Array, valid: Array, source: Source) -> None:
    if not is_concrete(weights, valid):
        return
    if not valid:
        source.raise_cause()
    if not np.isfinite(weights).all():
        raise ValueError("The system is singular, or the policy gave NaN. Try the default ridge.")
