import jax
import numpy as np
import pytest

import jaxlsrl as lsrl
from tests import reference
from tests.problems import as_log, rows_of

BOYAN = [-24, -16, -8, 0]


def test_lstd_recovers_boyans_weights():
    env, features = lsrl.envs.boyan_chain()
    exact = lsrl.lstd(env.expected_rows(), features, discount=1)
    np.testing.assert_allclose(exact.weights, BOYAN, atol=2e-3)
    np.testing.assert_allclose(exact(env.states), -2 * np.arange(13), atol=2e-3)
    data = lsrl.collect(jax.random.key(0), env, steps=20_000)
    np.testing.assert_allclose(
        lsrl.lstd(data, features, discount=1, trace_decay=0.7).weights, BOYAN, atol=0.3
    )
    np.testing.assert_allclose(
        lsrl.td(data, features, discount=1, step_size=0.02).weights, BOYAN, atol=1
    )


def test_traces_and_td_match_the_textbook(x64):
    env = lsrl.envs.Pendulum()
    data, features = lsrl.collect(jax.random.key(0), env, steps=300), lsrl.features.polynomial(2)
    log, first = as_log(data, features), np.asarray(data.start)
    interleaved = rows_of(
        data, np.argsort(np.arange(300) - np.flatnonzero(first)[data.episode], kind="stable")
    )
    for rows in (data, interleaved):
        weights = lsrl.lstd(rows, features, discount=0.9, trace_decay=0.6).weights
        np.testing.assert_allclose(weights, reference.lstd(log, 0.9, 0.6, first), atol=1e-6)
    expected = np.zeros(6)
    for phi, _, reward, next_phi, _ in log.rows():
        expected += 1e-3 * phi * (reward + (0.9 * next_phi - phi) @ expected)
    np.testing.assert_allclose(
        lsrl.td(data, features, discount=0.9, step_size=1e-3).weights, expected
    )
    with pytest.raises(ValueError, match="diverged"):
        lsrl.td(data, features, discount=0.9, step_size=1e9)


@pytest.mark.parametrize("states", [5, 90])
def test_lstdq_gives_the_exact_values_of_any_policy(states):
    env, features = lsrl.envs.random_mdp(jax.random.key(0), states), lsrl.features.tabular(states)
    weights = np.random.default_rng(0).normal(size=(3, states))
    policy = lsrl.linear_policy(features, weights, ()).with_rule(temperature=1.0)
    q = lsrl.lstdq(env.expected_rows(), features, policy, discount=0.9).q(env.states)
    np.testing.assert_allclose(q, env.q_values(policy, discount=0.9), atol=1e-4)


def test_lstdq_follows_logged_next_actions():
    data = lsrl.Transitions(
        [0, 1, 1], [0, 0, 1], [0, 1, 5], [1, 0, 0], [0, 1, 1], num_actions=2, next_action=[0, 0, 0]
    )
    np.testing.assert_allclose(
        lsrl.lstdq(data, lsrl.features.tabular(2), discount=0.5).q(0)[0], 0.5
    )


def test_fitted_targets_stay_within_the_range_of_returns():
    """On this pair of rows plain fitted value iteration diverges (Tsitsiklis & Van Roy)."""
    data = lsrl.Transitions([[1.0], [2.0]], [0, 0], [1.0, 1.0], [[2.0], [2.0]], num_actions=1)
    solution = lsrl.fqi(data, lsrl.features.precomputed(), discount=0.9)
    assert solution.converged
    np.testing.assert_allclose(solution.policy.weights, [[(10 + 2 * 10) / 5]], rtol=1e-4)
