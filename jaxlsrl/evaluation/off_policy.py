"""A policy's value at each logged state, by LSTDQ, and how often it leaves the data behind."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.transforms import jit
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.evaluation.lstd import evaluate_choice, lstd
from jaxlsrl.features import base
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.features.discrete import Tabular
from jaxlsrl.numerics.precision import positive_or_one
from jaxlsrl.planners import fqi, lspi
from jaxlsrl.planners.core.problem import Problem
from jaxlsrl.planners.core.settings import make_settings
from jaxlsrl.policy import Policy, probabilities_of

_LOGGED_SHARE = 1e-6  # where none of a policy's actions was tried, the logged ones stand in
_MOST_BACKUPS = 2000


def row_chances(policy: Policy, data: Transitions, *, ahead: bool = False) -> Array:
    """The policy's (T, A) probabilities at each row's state, or at its next state."""
    rows, real = row_tools.clean(data), data.weight > 0
    if ahead:
        return probabilities_of(policy, rows.next_obs, row_tools.next_legal(data))
    legal = None if data.legal is None else row_tools.where_rows(real, data.legal, True)
    return probabilities_of(policy, rows.obs, legal)


@jit
def indexed(data: Transitions, features: FeatureMap) -> tuple[Transitions, Tabular]:
    """The log with each state replaced by the index of its one feature."""
    rows = row_tools.clean(data)
    here, ahead = (base.evaluate(features, obs) for obs in (rows.obs, rows.next_obs))
    known = jnp.isfinite(here.values + ahead.values)[:, 0] & row_tools.is_valid(data)
    # States that the map does not know share one more index.
    obs, next_obs = (jnp.where(x.values != 0, x.indices, x.size)[:, 0] for x in (here, ahead))
    reward = jnp.where(known, rows.reward, jnp.nan)
    return data.unchecked(obs=obs, next_obs=next_obs, action=rows.action, reward=reward), Tabular(
        here.size + 1
    )


def pair_totals(data: Transitions, states: Tabular, amounts: Array) -> Array:
    """The (S, A) sums of `amounts` over the rows of an `indexed` log."""
    return (
        jnp.zeros((states.size, data.num_actions), amounts.dtype)
        .at[data.obs, data.action]
        .add(amounts)
    )


def table_values(
    data: Transitions, states: Tabular, chances: Array, reward: Array, discount: Array
) -> Array:
    """Each row's state value under the policy, confined to the actions tried in each state.

    Tabular LSTDQ equals LSTD on rows reweighted from the logged frequencies to the policy's, and
    that has one unknown a state in place of A.
    """
    totals = pair_totals(data, states, data.weight)
    own = jnp.take_along_axis(chances, data.action[:, None], axis=1)[:, 0]
    ratio = own / positive_or_one(totals)[data.obs, data.action]
    ratio += _LOGGED_SHARE / positive_or_one(totals.sum(axis=1))[data.obs]
    rows = data.unchecked(weight=data.weight * ratio.astype(data.weight.dtype), reward=reward)
    return lstd(rows, states, discount=discount).weights[data.obs]


def table_misses(data: Transitions, states: Tabular, chances: Array, discount: Array) -> Array:
    """From each row's state, the discounted count of steps on untried actions or unknown states."""
    tried = pair_totals(data, states, data.weight) > 0
    misses = (chances * ~tried[data.obs]).sum(axis=1)
    misses += discount * (~data.terminal & ~tried.any(axis=1)[data.next_obs])
    return table_values(data, states, chances, misses.astype(data.reward.dtype), discount)


def approximate_values(
    data: Transitions,
    features: FeatureMap,
    chances: tuple[Array, Array],
    ridge: Array | None,
    discount: Array,
) -> tuple[Array, Array, Problem]:
    """Each row's state value and discounted steps that no row vouches for; and the problem.

    `chances` are at the states and at the next states. A row vouches for a state and action if the
    regression's leverage there is at most 1, as it is at every logged row.
    """
    settings, rows = make_settings(discount, ridge=ridge), row_tools.clean(data)
    problem = lspi.build(data, features, settings)

    def values(problem: Problem) -> Array:
        q = problem.policy(evaluate_choice(problem, chances[1])).q(rows.obs)
        return (chances[0] * q).sum(axis=1) * jnp.where(problem.valid, 1, jnp.nan)

    def missed(obs: Array, chances: Array) -> Array:
        return (chances * _unsupported(problem, obs)).sum(axis=1)

    ahead = discount * rows.continuing * missed(rows.next_obs, chances[1])
    counting = lspi.build(
        data.unchecked(reward=jax.lax.stop_gradient(ahead).astype(rows.reward.dtype)),
        features,
        settings,
    )
    return values(problem), missed(rows.obs, chances[0]) + values(counting), problem


def bounded_values(
    problem: Problem, data: Transitions, chances: tuple[Array, Array], needed: Array
) -> Array:
    """Each row's state value by one-step backups that stay in the range of returns, if `needed`.

    Off policy, LSTDQ's solution can be a fixed point that backups flee from, with the wrong sign.
    """
    equations: Any = fqi.from_lspi(problem, data).equations
    horizon = 1 / jnp.maximum(1 - problem.settings.discount, 1 / _MOST_BACKUPS)

    def back_up(_: Array, unknowns: Array) -> Array:
        values = (chances[1] * equations.points.q(equations.weights(unknowns))).sum(axis=1)
        system = equations.system(equations.lspi.target(equations.bound(values)))
        return system.solve(system.rhs, unknowns)

    count = needed * jnp.minimum(6 * horizon, _MOST_BACKUPS).astype(jnp.int32)
    unknowns = jax.lax.fori_loop(0, count, back_up, equations.zeros())
    q = problem.policy(equations.weights(unknowns)).q(row_tools.clean(data).obs)
    return (chances[0] * q).sum(axis=1)


def _unsupported(problem: Problem, obs: Array) -> Array:
    """(T, A): where the leverage is too high, or a sparse feature never met the action."""
    equations: Any = problem.equations
    if problem.moments is None:
        phi = base.evaluate(problem.template.features, obs)
        logged = equations.weights(equations.diagonal - equations.penalty) > 0
        return base.dot(dataclasses.replace(phi, values=phi.values**2), (~logged).astype(float)) > 0
    x, rows = problem.moments.whitened_features(obs), equations.points.weight
    leverage = (x @ equations.regression.gram.inverse * x).sum(
        axis=-1
    ).T / problem.moments.counts.sum()
    absent = problem.moments.counts == 0
    return absent | (leverage * rows.min(where=rows > 0, initial=jnp.inf) > 1.01)
