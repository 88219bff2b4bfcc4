"""Seeded inputs that several test files share. Equal shapes let them share compilations too."""

import jax
import numpy as np

import jaxlsrl as lsrl
from tests.reference import Log

METHODS = ("sppi", "lam", "lspi")
RAW = lsrl.features.precomputed()


def dense_rows(seed, rows=120, n=4, num_actions=3):
    """Fields with dense features for observations, and terminals, weights and NaN padding."""
    rng = np.random.default_rng(seed)
    obs, action = rng.normal(size=(rows, n)), rng.integers(num_actions, size=rows)
    dynamics = rng.normal(size=(num_actions, n, n)) * 0.6 / np.sqrt(n)
    next_obs = np.einsum("tij,tj->ti", dynamics[action], obs) + 0.3 * rng.normal(size=(rows, n))
    obs[:, 0] = next_obs[:, 0] = 1
    reward = np.sin(obs[:, 1] + action) + 0.1 * rng.normal(size=rows)
    terminal, weight = rng.random(rows) < 0.1, rng.uniform(0.5, 2, rows) * (rng.random(rows) > 0.1)
    obs[weight == 0], reward[weight == 0], next_obs[terminal] = np.nan, np.nan, np.nan
    names = ("obs", "action", "reward", "next_obs", "terminal", "weight")
    fields = dict(zip(names, (obs, action, reward, next_obs, terminal, weight), strict=True))
    return fields | {"num_actions": num_actions}


def dense_data(seed, **sizes):
    return lsrl.Transitions(**dense_rows(seed, **sizes))


def as_log(data, features=RAW):
    real = np.asarray(data.weight) > 0
    phi, ahead = (
        np.array(lsrl.features.dense(features, x), float) for x in (data.obs, data.next_obs)
    )
    ahead[np.asarray(data.terminal)] = 0
    columns = (phi, data.action, data.reward, ahead, data.weight)
    return Log(*(np.asarray(x)[real] for x in columns), data.num_actions)


def tabular_rows(seed, states=6, num_actions=3, rows=400, shift=0.0):
    rng = np.random.default_rng(seed)
    state, action = rng.integers(states, size=rows), rng.integers(num_actions, size=rows)
    after = (state + action * rng.integers(3, size=rows)) % states
    reward = rng.random((states, num_actions))[state, action] + shift
    return state, action, reward, after, rng.random(rows) < 0.05


def pendulum_data(seed, steps=2000):
    """As NumPy arrays in float32, so that both precisions can be given the same rows."""
    data = jax.device_get(lsrl.collect(jax.random.key(seed), lsrl.envs.Pendulum(), steps=steps))
    return data.obs, data.action, data.reward, data.next_obs, data.terminal


def relative_error(actual, expected):
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert actual.shape == expected.shape
    return np.abs(actual - expected).max() / np.abs(expected).max()


def stack(*trees):
    return jax.tree.map(lambda *x: np.stack(x), *trees)


def rows_of(data, index):
    return jax.tree.map(lambda x: np.asarray(x)[index], data)
