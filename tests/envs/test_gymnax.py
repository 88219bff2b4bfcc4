"""`make test` runs this file in an environment of its own, since gymnax pins other packages."""

import jax
import numpy as np
import pytest

import jaxlsrl as lsrl

gymnax = pytest.importorskip("gymnax")

from gymnax.wrappers.purerl import (  # noqa: E402
    FlattenObservationWrapper,
    GymnaxWrapper,
    LogWrapper,
)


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


class Doubled(GymnaxWrapper):
    """Doubles observations and rewards, and cuts episodes after three steps."""

    def reset(self, key, params=None):
        obs, state = self._env.reset(key, params)
        return 2 * obs, state

    def step(self, key, state, action, params=None):
        obs, state, reward, terminal, cut, info = self._env.step(key, state, action, params)
        info["final_observation"] *= 2
        return 2 * obs, state, 2 * reward, terminal, cut | (state.time == 3), info


def test_wrappers_change_observations_rewards_and_time_limits():
    env = LogWrapper(Doubled(gymnax.make("MountainCar-v0")[0]))
    data = lsrl.collect(jax.random.key(0), env, steps=9)
    assert data.episode.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2] and not data.terminal.any()
    assert (data.reward == -2).all() and (data.obs[:, 0] < -0.75).all()
    assert lsrl.evaluate(jax.random.key(0), env, None, episodes=2).returns.tolist() == [-6, -6]


def test_a_wrapped_episodes_last_row_is_not_the_automatic_reset():
    env, params = gymnax.make("MountainCar-v0")
    short = lsrl.envs.from_gymnax(Doubled(env), params.replace(max_steps_in_episode=2))
    data = lsrl.collect(jax.random.key(0), short, steps=9)
    moved = data.next_obs[:, 0] - data.obs[:, 0]
    np.testing.assert_allclose(moved, data.next_obs[:, 1], atol=1e-6)


def test_a_wrapper_may_reshape_observations_but_must_reshape_the_final_one_too():
    class Careless(FlattenObservationWrapper):
        def step(self, *arguments):
            obs, *others = self._env.step(*arguments)
            return obs.reshape(-1), *others

    env = gymnax.make("Catch-bsuite")[0]
    data = lsrl.collect(jax.random.key(0), FlattenObservationWrapper(env), steps=9)
    assert data.obs.shape == data.next_obs.shape == (9, 50)
    with pytest.raises(ValueError, match="final_observation"):
        lsrl.collect(jax.random.key(0), Careless(env), steps=9)
