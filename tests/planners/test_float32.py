"""The default precision against float64, and independence from the features' units."""

import jax
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxlsrl as lsrl
from tests.problems import METHODS, pendulum_data, relative_error


def pendulum():
    return pendulum_data(0), 3, 0.95, lsrl.envs.Pendulum.features


def quartic_chain():
    env, _ = lsrl.envs.paper_chain("sppi-50")
    data = jax.device_get(lsrl.collect(jax.random.key(0), env, steps=20_000))
    rows = (data.obs + 1, data.action, data.reward, data.next_obs + 1)
    return rows, 2, 0.9, lambda: lsrl.features.polynomial(4)


def many_rbfs():
    rng = np.random.default_rng(0)
    obs, action = rng.random((30_000, 2), np.float32), rng.integers(2, size=30_000)
    move = 0.15 * np.eye(2)[action] + 0.1 * rng.normal(size=obs.shape)
    next_obs = np.clip(obs + move, 0, 1).astype(np.float32)
    centers = lsrl.features.grid(*[np.linspace(0, 1, 10)] * 2)
    rows = (obs, action, -((next_obs - 0.7) ** 2).sum(1), next_obs)
    return rows, 2, 0.9, lambda: lsrl.features.rbf(centers, 1 / 9)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("problem", [pendulum, quartic_chain, many_rbfs])
def test_float32_follows_float64(problem, method):
    rows, num_actions, discount, features = problem()

    def run():
        data = lsrl.Transitions(*rows, num_actions=num_actions)
        solution = lsrl.fit(data, features(), method=method, discount=discount)
        assert solution.converged
        return np.asarray(solution.policy.q(rows[0]))

    single = run()
    with jax.enable_x64(True):
        double = run()
    assert (single.dtype, double.dtype) == (np.float32, np.float64)
    assert relative_error(single, double) < 1e-3


def scaled(features, units, obs):
    return units * features(obs)


@pytest.mark.parametrize("method", METHODS)
def test_units_change_no_action(method):
    data = lsrl.Transitions(*pendulum_data(1), num_actions=3)

    def actions(units):
        features = Partial(
            scaled, lsrl.envs.Pendulum.features(), np.float32(units) * np.ones(10, np.float32)
        )
        return lsrl.fit(data, features, method=method, discount=0.95).policy.action(data.obs)

    for units in (1e-4, 1e4, 10.0 ** np.linspace(-4, 4, 10)):
        np.testing.assert_array_equal(actions(units), actions(1.0))


@pytest.mark.parametrize(("method", "bound"), [("lspi", 1e-3), ("lam", 0.1), ("sppi", 0.1)])
def test_an_explicit_ridge_on_nearly_dependent_features(method, bound):
    """The ridge does not reach LAM-API's second solve or SPPI's points; see docs/internals.md."""
    rows = pendulum_data(0, steps=300)

    def run():
        features = lsrl.features.rbf(np.repeat(rows[0][:20], 2, axis=0), 2.0)
        solution = lsrl.fit(
            lsrl.Transitions(*rows, num_actions=3), features, method=method, discount=0.9, ridge=1.0
        )
        return np.asarray(solution.history.weights[0] @ lsrl.features.dense(features, rows[0]).T)

    single = run()
    with jax.enable_x64(True):
        assert relative_error(single, run()) < bound
