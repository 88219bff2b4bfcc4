"""Degenerate logs give sensible answers under the defaults, and bad ones name their fault."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxlsrl as lsrl
from tests.problems import METHODS, RAW, dense_data, dense_rows, relative_error

pytestmark = pytest.mark.parametrize("method", METHODS)
STATES = dense_rows(9)["obs"][dense_rows(9)["weight"] > 0]


def fit(rows, method, discount=0.9, features=RAW):
    solution = lsrl.fit(lsrl.Transitions(**rows), features, method=method, discount=discount)
    assert np.isfinite(solution.policy.weights).all()
    return solution


def regression_q(rows):
    real, root = rows["weight"] > 0, np.sqrt(rows["weight"])
    masks = [real & (rows["action"] == a) for a in range(3)]
    fits = [
        np.linalg.lstsq((root[:, None] * rows["obs"])[m], (root * rows["reward"])[m])[0]
        for m in masks
    ]
    return STATES @ np.array(fits).T


def redundant(obs):
    return jnp.concatenate([obs, obs[1:3], jnp.array([0.0, 7.0]), obs[1:2] - obs[2:3]])


def test_duplicate_constant_and_zero_features(method):
    rows = dense_rows(0)
    wide, plain = (fit(rows, method, features=f).policy.q(STATES) for f in (redundant, RAW))
    # SPPI's points spread with the number of features, so only its scale carries over.
    assert relative_error(wide, plain) < (0.5 if method == "sppi" else 1e-3)


def test_all_features_zero(method):
    rows = dense_rows(0)
    rows["obs"][:] = rows["next_obs"][:] = 0
    assert not fit(rows, method).policy.weights.any()


def test_without_a_future_q_is_the_reward_regression(method):
    rows = dense_rows(0)
    for solution in (fit(rows, method, 0), fit(rows | {"terminal": np.ones(120, bool)}, method)):
        assert relative_error(solution.policy.q(STATES), regression_q(rows)) < 1e-3


@pytest.mark.parametrize("count", [1, 3])
def test_fewer_rows_than_features(method, count):
    rows = dense_rows(0)
    kept = np.flatnonzero(rows["weight"] * ~rows["terminal"])[:count]
    rows["weight"] = np.isin(np.arange(120), kept) * 1.0
    assert np.abs(fit(rows, method).policy.q(rows["obs"][kept])).max() < 15
    q = fit(rows, method, 0).policy.q(rows["obs"][kept])
    np.testing.assert_allclose(
        q[np.arange(count), rows["action"][kept]], rows["reward"][kept], atol=1e-2
    )


def test_an_absent_action_is_never_greedy(method):
    rows = dense_rows(0)
    rows |= {"action": np.maximum(rows["action"], 1), "reward": rows["reward"] - 5}
    policy = fit(rows, method).policy
    assert policy.action(STATES).min() == 1 and policy.q(STATES)[:, 1:].mean() < -15
    assert (policy.with_rule(epsilon=0.3).probabilities(STATES)[:, 0] > 0.09).all()


def test_identical_actions(method):
    rows = {
        k: v if k == "num_actions" else np.concatenate([v] * 3)
        for k, v in dense_rows(0, rows=40).items()
    }
    solution = fit(rows | {"action": np.repeat([0, 1, 2], 40)}, method)
    assert solution.converged or method == "sppi"
    assert method == "sppi" or np.ptp(solution.policy.q(STATES), axis=1).max() < 1e-4


def test_deterministic_episodes_with_discount_one(method):
    """A corridor whose first policy, always left, never ends."""
    state, action = np.repeat(np.arange(5), 2), np.tile([0, 1], 5)
    after = np.maximum(state + 2 * action - 1, 0)
    data = lsrl.Transitions(state, action, -np.ones(10), after, after == 5, num_actions=2)
    solution = lsrl.fit(data, lsrl.features.tabular(5), method=method, discount=1)
    np.testing.assert_allclose(solution.policy.weights[1], [-5, -4, -3, -2, -1], atol=1e-3)


def test_errors_name_their_cause(method):
    data = dense_data(0)
    row = int(np.argmax((data.obs[:, 1] < 0) & (data.weight > 0)))
    cases = [
        ({"features": jnp.log}, f"features are NaN or infinite for obs in row {row}"),
        ({"features": lsrl.features.rbf(np.zeros((5, 2)))}, "size 2, not 4"),
        ({"features": np.ones((120, 4))}, "precomputed"),
        ({"discount": 1.01}, r"discount must be in \[0, 1\]"),
        ({"ridge": -1}, "ridge must be"),
        ({"max_iterations": 0}, "max_iterations must be"),
        ({"features": lambda obs: jnp.zeros(4000)}, "12,000 x 12,000 .* the limit is 10,000"),
    ]
    for change, message in cases:
        with pytest.raises((ValueError, TypeError), match=message):
            lsrl.fit(data, **({"features": RAW, "discount": 0.9} | change), method=method)
