import jax
import numpy as np
import pytest

import jaxlsrl as lsrl

KEY = jax.random.key(0)
TABLES = lsrl.envs.random_mdp(KEY, 6)
ENV = lsrl.envs.finite_mdp(TABLES.transition, TABLES.reward, horizon=20)
POLICY = lsrl.linear_policy(
    lsrl.features.tabular(6), np.random.default_rng(0).normal(size=(3, 6)), ()
)


def test_intervals_cover_the_exact_value_as_often_as_they_claim():
    def trial(key):
        return lsrl.estimate_value(
            POLICY, lsrl.collect(key, ENV, steps=1500), discount=0.9, key=key
        )

    estimates, truth = (
        jax.jit(jax.vmap(trial))(jax.random.split(KEY, 200)),
        ENV.value(POLICY, discount=0.9),
    )
    assert 0.85 <= ((estimates.low <= truth) & (truth <= estimates.high)).mean() <= 0.95
    assert abs(estimates.value.mean() - truth) < 0.02
    assert abs(estimates.logged.mean() - ENV.value(None, discount=0.9)) < 0.02


def test_a_gap_in_the_log_widens_the_interval():
    data = lsrl.collect(KEY, ENV, steps=1500)
    gapped = data.replace(weight=~((data.obs == 2) & (data.action == POLICY.action(2))))
    whole, partial = (lsrl.estimate_value(POLICY, x, discount=0.9) for x in (data, gapped))
    assert whole.coverage == 1 and partial.coverage < 0.5
    assert partial.low < ENV.value(POLICY, discount=0.9) < partial.high
    assert partial.high - partial.low > 5 * (whole.high - whole.low)


def test_continuous_states_with_features_made_from_the_data():
    env = lsrl.envs.Pendulum()
    data = lsrl.collect(KEY, env, steps=1500)
    policy = lsrl.linear_policy(
        lsrl.features.precomputed(), [[-1, -1], [0, 0], [1, 1]], (2,)
    ).with_rule(epsilon=0.8)
    estimate = jax.tree.map(float, lsrl.estimate_value(policy, data, discount=0.9))
    true, logged = (
        float(lsrl.evaluate(KEY, env, p, episodes=2000, discount=0.9).returns.mean())
        for p in (policy, None)
    )
    assert estimate.value == pytest.approx(true, abs=0.05) and estimate.logged == pytest.approx(
        logged, abs=0.05
    )
    assert estimate.low < estimate.value < estimate.high


def test_an_unstable_lstdq_gives_way_to_bounded_backups():
    """The classic θ → 2θ pair. Every step pays 1, and the policy never takes the ending."""
    rows = np.repeat([[1, 0, 2, 0], [2, 0, 2, 0], [2, 1, 2, 1]], [400, 20, 20], axis=0)
    obs, action, next_obs, terminal = rows.T
    data = lsrl.Transitions(
        1.0 * obs, action, np.ones(440), 1.0 * next_obs, terminal, num_actions=2, start=obs == 2
    )
    features = lsrl.features.precomputed()
    policy = lsrl.linear_policy(features, [[1.0], [0.0]], ())
    assert lsrl.lstdq(data, features, policy=policy, discount=0.9).q(2.0)[0] < 0
    estimate = lsrl.estimate_value(policy, data, discount=0.9, features=features)
    assert estimate.value == pytest.approx(10, rel=1e-4) and estimate.low < 2
