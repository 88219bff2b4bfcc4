"""States that the log reaches but never leaves, or never sees; and runs that take long."""

import numpy as np
import pytest

import jaxlsrl as lsrl
from jaxlsrl.features import tabular

every_planner = pytest.mark.parametrize("method", ["sppi", "lam", "lspi", "fqi"])


def fit(rows, method="lspi", features=None, discount=0.9):
    state, action, reward, after, terminal = np.array(rows).T
    data = lsrl.Transitions(
        state.astype(int), action, reward, after.astype(int), terminal, num_actions=3
    )
    return lsrl.fit(data, features or tabular(6), method=method, discount=discount).policy


@every_planner
@pytest.mark.parametrize("exit_cost", [0, 1])
def test_an_unknown_successor_is_no_free_exit(method, exit_cost):
    rows = [(0, 0, -exit_cost, 5, 0), (0, 1, -1, 1, 0), (1, 0, -1, 2, 0), (2, 0, -1, 0, 1)]
    policy = fit(rows, method)
    np.testing.assert_allclose(policy.q(0)[:2], [-exit_cost - 9, -2.71], rtol=1e-4)
    assert policy.action(0) == 1 and not policy.known(5)


@every_planner
def test_a_successor_with_no_feature_is_no_free_exit(method):
    rows = [(0, 0, -1, 77, 0), (0, 1, -1, 1, 0), (1, 0, -1, 0, 1)]
    np.testing.assert_allclose(fit(rows, method, tabular([0, 1])).q(0)[:2], [-10, -1.9], rtol=1e-4)


@every_planner
def test_with_gains_an_unknown_successor_is_worth_nothing(method):
    policy = fit([(0, 0, 1, 5, 0), (0, 1, 5, 0, 1)], method)
    np.testing.assert_allclose(policy.q(0)[:2], [1, 5], rtol=1e-4)


@every_planner
def test_a_goal_that_nobody_flagged_is_an_ending(method):
    policy = fit([(0, 0, -1, 0, 0), (0, 1, -1, 1, 0), (1, 0, -2, 5, 0)] * 3, method)
    np.testing.assert_allclose(policy.q(0)[:2], [-1 - 0.9 * 2.8, -2.8], rtol=1e-4)


@every_planner
def test_an_unseen_state_gets_the_action_that_did_best(method):
    """Action 0 has the best mean reward, but only because it was mostly taken in a rich state."""
    rows = [(0, 0, 10, 0, 1)] * 9 + [(0, 2, 11, 0, 1), (1, 0, 0, 0, 1), (1, 1, -1, 0, 1)]
    policy = fit(rows + [(1, 2, 1, 0, 1)] * 9, method)
    assert policy.action(4) == 2 and policy.action(4, legal=[True, True, False]) == 0
    assert policy.known(np.arange(6)).tolist() == [True] * 2 + [False] * 4


@pytest.mark.parametrize("features", [tabular([0.0, 1.0]), lsrl.features.tiles(0, 1, 4, 3)])
def test_a_nan_observation_gets_no_action(features):
    policy = lsrl.linear_policy(features, np.ones((2, features(0.0).size)), ())
    assert policy.action([np.nan, 1.0]).tolist() == [-1, 0]
    assert not policy.known(np.nan) and np.isnan(policy.q(np.nan)).all()


@pytest.mark.parametrize(
    ("method", "length", "discount"),
    [("lspi", 300, 0.99), ("lspi", 40, 0.9), ("lam", 40, 0.9), ("sppi", 40, 0.9), ("fqi", 600, 1)],
)
def test_defaults_reach_the_end_of_a_long_corridor(method, length, discount):
    state, action = np.indices((length, 2)).reshape(2, -1)
    after = np.maximum(state + 2 * action - 1, 0)
    ends = after == length
    data = lsrl.Transitions(state, action, 1.0 * ends, after % length, ends, num_actions=3)
    solution = lsrl.fit(data, tabular(length), method=method, discount=discount)
    assert solution.converged and solution.iterations >= length
    assert solution.policy.action(np.arange(length)).all()
    np.testing.assert_array_equal(solution.history.last, solution.policy.weights)


def test_fqi_reaches_its_fixed_point_at_a_long_horizon():
    policy = fit([(0, 0, 1, 0, 0), (1, 0, 0, 1, 0)], "fqi", discount=0.999)
    np.testing.assert_allclose(policy.q(0)[0], 1000, rtol=2e-3)
