"""`make test` runs this file in an environment of its own, since gymnax pins other packages."""

import jax
import numpy as np
import pytest

import jaxlsrl as lsrl

gymnax = pytest.importorskip("gymnax")


def test_rows_hold_true_next_observations_and_no_time_limits():
    env, params = gymnax.make("CartPole-v1")
    wrapped = lsrl.envs.from_gymnax(env, params.replace(max_steps_in_episode=15))
    keys = jax.random.split(jax.random.key(0), 2)
    data = jax.vmap(lambda key: lsrl.collect(key, wrapped, steps=300))(keys)
    np.testing.assert_allclose(
        data.next_obs[..., 0], data.obs[..., 0] + 0.02 * data.obs[..., 1], atol=1e-6
    )
    np.testing.assert_array_equal(
        data.terminal, np.abs(data.next_obs[..., 2]) > params.theta_threshold_radians
    )
    assert np.bincount(data.episode[0]).max() == 15 and data.terminal.any()


def test_a_bare_environment_is_evaluated_with_its_default_parameters():
    env, _ = gymnax.make("MountainCar-v0")
    swing = lsrl.linear_policy(lsrl.features.precomputed(), [[0, -1], [0, 0], [0, 1]], (2,))
    assert lsrl.evaluate(jax.random.key(0), env, None, episodes=3).lengths.tolist() == [200] * 3
    assert lsrl.evaluate(jax.random.key(0), env, swing, episodes=9).returns.mean() > -150
