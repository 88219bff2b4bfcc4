"""Steps of unequal length."""

import jax
import numpy as np
import pytest

import jaxlsrl as lsrl
from tests.problems import RAW, dense_data, relative_error, tabular_rows

ROWS = tabular_rows(0, rows=200)
HOURS = np.random.default_rng(0).lognormal(0, 1.5, 200) * (np.arange(200) > 2)
TABLE = lsrl.features.tabular(6)


def exact(discount):
    state, action, reward, after, terminal = ROWS
    q, pair = np.zeros((6, 3)), 3 * state + action
    for _ in range(3000):
        targets = reward + ~terminal * discount**HOURS * q.max(axis=1)[after]
        q = (np.bincount(pair, targets) / np.bincount(pair)).reshape(6, 3)
    return q


def timed():
    return lsrl.Transitions(*ROWS, num_actions=3, duration=HOURS)


@pytest.mark.parametrize("method", ["sppi", "lam", "lspi", "fqi"])
def test_planners_solve_the_semi_markov_problem(method):
    policy = lsrl.fit(timed(), TABLE, method=method, discount=0.9).policy
    assert relative_error(policy.weights.T, exact(0.9)) < 2e-4


def test_one_summary_serves_every_discount():
    data = timed()
    moments = lsrl.merge(*(lsrl.summarize(part, TABLE) for part in (data[:70], data[70:])))
    for discount in (0.2, 0.9, 0.995):
        policy = lsrl.sppi(moments, discount=discount).policy
        assert relative_error(policy.weights.T, exact(discount)) < 2e-4
    with pytest.raises(ValueError, match="durations"):
        lsrl.merge(moments, lsrl.summarize(data.replace(duration=None), TABLE))


def test_gradients_in_the_durations_and_the_discount(x64):
    data = dense_data(0)

    @jax.jit
    def total(hours, discount):
        rows = data.replace(duration=hours)
        return lsrl.lspi(rows, RAW, discount=discount).policy.weights.sum()

    hours, direction = HOURS[-120:], np.random.default_rng(1).normal(size=120) * HOURS[-120:]
    slope = jax.jvp(total, (hours, 0.8), (direction, 1.0))[1]
    up, down = (total(hours + h * direction, 0.8 + h) for h in (1e-6, -1e-6))
    np.testing.assert_allclose(slope, (up - down) / 2e-6, rtol=1e-5)
