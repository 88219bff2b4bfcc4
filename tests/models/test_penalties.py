"""Sparse and low-rank models recover a truth of that form."""

import jax
import numpy as np
import pytest

import jaxlsrl as lsrl
from tests.problems import RAW, relative_error

N, ROWS = 12, 400


def summary(F, f, units=1.0):
    """Of rows whose first feature is constant. The second action is never taken."""
    rng = np.random.default_rng(0)
    obs = np.c_[np.ones(ROWS), rng.normal(size=(ROWS, N - 1))]
    after = obs @ F.T + 0.3 * rng.normal(size=obs.shape) * (np.arange(N) > 0)
    reward = obs @ f + 0.3 * rng.normal(size=ROWS)
    data = lsrl.Transitions(obs * units, np.zeros(ROWS, int), reward, after * units, num_actions=2)
    return lsrl.summarize(data, RAW), obs, reward


def test_l1_finds_the_sparse_model_in_any_units_and_does_not_shrink_it():
    F, f = np.diag([1, 0.9, 0.8, 0.7] + [0] * 8), np.r_[100, 1, np.zeros(10)]
    F[1, 2], units = 0.5, 10.0 ** np.r_[0, np.linspace(-3, 3, N - 1)]
    moments, obs, reward = summary(F, f, units)
    model = lsrl.linear_action_model(moments, l1=1)
    blocks = np.eye(N, dtype=bool) & (F != 0)
    blocks[1, 2] = blocks[2, 1] = blocks[:, 0] = True
    np.testing.assert_array_equal((model.F[0] != 0)[:, 1:], blocks[:, 1:])
    exact = np.linalg.lstsq(obs[:, :3], reward)[0]
    np.testing.assert_allclose(model.f[0] * units, np.r_[exact, np.zeros(9)], atol=1e-3)
    assert not model.F[1].any()


def test_low_rank_finds_the_rank_and_has_a_gradient(x64):
    rng = np.random.default_rng(1)
    F = np.outer(rng.normal(size=N), rng.normal(size=N)) / 4
    F[0] = np.eye(N)[0]
    moments = summary(F, F[1])[0]
    fitted = lambda strength: lsrl.linear_action_model(moments, low_rank=strength).F[0]  # noqa: E731
    assert np.linalg.matrix_rank(fitted(1.0), 1e-8) == 2
    assert relative_error(fitted(1.0), F) < 0.05
    difference = (fitted(1 + 1e-5) - fitted(1 - 1e-5)) / 2e-5
    assert relative_error(jax.jvp(fitted, (1.0,), (1.0,))[1], difference) < 1e-4
    with pytest.raises(ValueError, match="one kind"):
        lsrl.linear_action_model(moments, low_rank=1, ridge=1)
