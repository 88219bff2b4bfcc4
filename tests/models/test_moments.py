import functools

import jax
import numpy as np
import pytest

import jaxlsrl as lsrl
from tests import reference
from tests.problems import (
    RAW,
    as_log,
    dense_data,
    pendulum_data,
    relative_error,
    rows_of,
    tabular_rows,
)

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    "sizes", [{}, {"rows": 2100, "n": 260, "num_actions": 2}], ids=["narrow", "wide"]
)
def test_the_joint_gaussian_is_the_rows_mean_and_covariance(x64, sizes):
    data = dense_data(0, **sizes)
    log = as_log(data)
    stacked = (np.eye(log.num_actions)[log.action][:, :, None] * log.phi[:, None]).reshape(
        len(log.phi), -1
    )
    x = np.c_[stacked, log.reward, log.next_phi]
    mean, covariance = lsrl.joint_gaussian(lsrl.summarize(data, RAW))
    np.testing.assert_allclose(mean, np.average(x, 0, log.weight), atol=1e-10)
    np.testing.assert_allclose(covariance, np.cov(x.T, aweights=log.weight, ddof=0), atol=1e-10)


def test_merging_parts_gives_the_whole():
    data, features = (
        lsrl.Transitions(*pendulum_data(0), num_actions=3),
        lsrl.envs.Pendulum.features(),
    )
    part = np.where(
        np.arange(2000) == 0, 0, 1 + np.asarray(data.action)
    )  # one row, then one action each
    parts = [lsrl.summarize(data.replace(weight=part == i), features) for i in range(4)]
    merged, whole = functools.reduce(lsrl.merge, parts), lsrl.summarize(data, features)
    q = [lsrl.sppi(moments, discount=0.95).policy.q(data.obs) for moments in (merged, whole)]
    assert relative_error(*q) < 1e-3


def test_merging_keeps_one_hot_features_exact():
    data, features = lsrl.Transitions(*tabular_rows(0), num_actions=3), lsrl.features.tabular(6)
    merged = lsrl.merge(
        *(lsrl.summarize(data.replace(weight=x), features) for x in (data.obs < 2, data.obs >= 2))
    )
    expected = lsrl.lspi(data, features, discount=0.9).policy.weights
    assert relative_error(lsrl.sppi(merged, discount=0.9).policy.weights, expected) < 1e-4


def test_moments_of_different_maps_do_not_merge():
    data = lsrl.Transitions(*pendulum_data(0), num_actions=3)
    a, b = (lsrl.summarize(data, lsrl.envs.Pendulum.features(width)) for width in (1.0, 2.0))
    with pytest.raises(ValueError, match="different feature maps"):
        lsrl.merge(a, b)
    with pytest.raises(ValueError, match="NaN"):
        lsrl.sppi(jax.jit(lsrl.merge)(a, b), discount=0.9)


def test_the_linear_action_model_and_its_mdp(x64):
    data = dense_data(0)
    log, model = (
        as_log(data),
        lsrl.linear_action_model(lsrl.summarize(data, RAW), ridge=2, reward_ridge=0.5),
    )
    dynamics, rewards = reference.linear_model(log, 2, 0.5)
    np.testing.assert_allclose(model.F, dynamics, atol=1e-10)
    np.testing.assert_allclose(model.f, rewards, atol=1e-10)
    weight = log.weight * (log.action == 1)
    squares = (
        ((log.next_phi - log.phi @ dynamics[1].T) ** 2).sum(1),
        (log.reward - log.phi @ rewards[1]) ** 2,
    )
    np.testing.assert_allclose(
        np.array(model.errors(data))[:, 1] ** 2, np.average(squares, 1, weight)
    )
    policy = lsrl.linear_policy(RAW, rewards, (4,)).on_features()
    path = lsrl.rollout(KEY, lsrl.envs.abstracted_mdp(model, log.phi), policy, horizon=3)
    np.testing.assert_allclose(
        path.next_obs, np.einsum("tij,tj->ti", dynamics[path.action], path.obs), atol=1e-9
    )


def test_the_gaussian_mdp_recovers_a_linear_gaussian_system_and_samples_it():
    rng = np.random.default_rng(0)
    dynamics, rewards, root = (
        0.3 * rng.normal(size=(2, 4)),
        rng.normal(size=4),
        np.array([[0.3, 0], [0.2, 0.4]]),
    )
    obs, action = rng.normal(size=(40_000, 2)), rng.integers(2, size=40_000)
    stacked = (np.eye(2)[action][:, :, None] * obs[:, None]).reshape(-1, 4)
    next_obs = [1, -1] + stacked @ dynamics.T + rng.normal(size=obs.shape) @ root.T
    reward = 2 + stacked @ rewards + 0.5 * rng.normal(size=40_000)
    data = lsrl.Transitions(obs, action, reward, next_obs, num_actions=2)
    for _ in range(2):  # the second round is fitted to the first one's samples
        env = lsrl.envs.gaussian_mdp(lsrl.summarize(data, RAW), horizon=2)
        model = env.model
        found = (
            model.F,
            model.R,
            model.m_next,
            model.m_reward,
            model.S_next,
            model.reward_deviation,
        )
        for value, truth in zip(
            found, (dynamics, rewards, [1, -1], 2, root @ root.T, 0.5), strict=True
        ):
            np.testing.assert_allclose(value, truth, atol=0.02)
        data = lsrl.collect(KEY, env, steps=40_000)


def test_a_mixture_brings_sppi_close_to_lspi():
    features = lsrl.envs.Pendulum.features()

    def distances(seed):
        data = lsrl.Transitions(*pendulum_data(seed, steps=9000), num_actions=3)
        cells = lsrl.partition(KEY, data, 64)
        halves = [rows_of(data, slice(i, None, 2)) for i in (0, 1)]
        mixture = lsrl.merge(*(lsrl.summarize(half, features, partition=cells) for half in halves))
        target = lsrl.lspi(data, features, discount=0.95).policy.q(data.obs)
        return [
            np.sqrt(np.mean((lsrl.sppi(moments, discount=0.95).policy.q(data.obs) - target) ** 2))
            for moments in (lsrl.summarize(data, features), mixture)
        ]

    plain, mixed = np.median([distances(seed) for seed in range(15)], axis=0)
    assert mixed < plain / 5
