"""Estimates where states do not recur. The logs share one shape, and so their compilation."""

import jax
import numpy as np
import pytest

import jaxlsrl as lsrl

ROWS = 2000


def one_step(obs, action, reward, propensity=None):
    rows = {"episode": np.arange(ROWS), "propensity": propensity, "num_actions": 2}
    return lsrl.Transitions(obs, action, reward, obs, np.ones(ROWS, bool), **rows)


def walks(rng, behave, move, pay):
    """100 episodes, cut after 20 steps. `behave` gives the chance of action 1."""
    obs, steps = rng.normal(size=(100, 2)), []
    for _ in range(ROWS // 100):
        chance = behave(obs)
        action = 1 * (rng.random(100) < chance)
        ahead = move(obs, action)
        steps.append([obs, action, pay(obs, action), ahead, np.where(action, chance, 1 - chance)])
        obs = ahead
    *fields, propensity = (np.concatenate(np.stack(x, axis=1)) for x in zip(*steps, strict=True))
    episode = np.arange(ROWS) // 20
    return lsrl.Transitions(*fields, num_actions=2, episode=episode, propensity=propensity)


def always(action):
    return lambda obs: np.full(len(obs), action)


def pushes(seed):
    """Action 1 pushes the first column up, and the reward is that column. So values are linear."""
    rng = np.random.default_rng(seed)

    def move(obs, action):
        return 0.6 * obs + np.outer(action - 0.5, [0.6, 0]) + 0.7 * rng.normal(size=obs.shape)

    return walks(rng, lambda obs: np.where(obs[:, 0] > 0, 0.3, 0.7), move, lambda obs, _: obs[:, 0])


def value_of_pushing(discount, horizon=300):
    return sum(discount**t * 0.75 * (1 - 0.6**t) for t in range(horizon))


def test_better_and_worse_policies_are_told_from_the_log():
    found = lsrl.estimate_value([always(1), always(0)], pushes(0), discount=0.9)
    truth = value_of_pushing(0.9)
    assert [x.verdict for x in found.values()] == ["better than the log", "worse than the log"]
    for estimate, exact in zip(found.values(), (truth, -truth), strict=True):
        assert estimate.low < exact < estimate.high and estimate.high - estimate.low < truth
        assert estimate.gain_low < exact < estimate.gain_high and estimate.coverage > 0.9


def test_a_horizon_under_jit_without_propensities():
    policy = lsrl.linear_policy(lsrl.features.polynomial(0), [[0.0], [1.0]], (2,))
    estimate = jax.jit(lambda data: lsrl.estimate_value(policy, data, discount=1, horizon=5))(
        pushes(1).replace(propensity=None)
    )
    exact = value_of_pushing(1, 5)
    assert estimate.low < exact < estimate.high and estimate.high - estimate.low < exact


def test_a_trial_is_judged_right_though_no_smooth_function_fits_it():
    rng = np.random.default_rng(0)
    obs, action = rng.uniform(0, [365, 1], (ROWS, 2)), rng.integers(2, size=ROWS)
    data = one_step(obs, action, 1.0 * (action == (obs[:, 0] % 7 >= 5)))
    estimate = lsrl.estimate_value(lambda obs: 1 * (obs[:, 0] % 7 >= 5), data, discount=0.9)
    assert estimate.low > 0.95 and estimate.high == 1 and estimate.coverage == 1
    assert estimate.gain_low < 0.5 < estimate.gain_high < 0.55


def test_a_trial_is_covered_though_its_ids_never_recur():
    rng = np.random.default_rng(0)
    ids, action = rng.permutation(2**40 + np.arange(ROWS)), rng.integers(2, size=ROWS)
    data = one_step(ids, action, action + rng.normal(size=ROWS), np.full(ROWS, 0.5))
    estimate = lsrl.estimate_value(always(1), data, discount=0.9)
    assert estimate.coverage == 1 and 0.85 < estimate.low < 1 < estimate.high < 1.15


def test_logged_propensities_remove_a_hidden_bias():
    rng = np.random.default_rng(0)
    busy = rng.random(ROWS) < 0.5  # the logger saw this, and stored only its own chances
    chance = np.where(busy, 0.9, 0.1)
    action = 1 * (rng.random(ROWS) < chance)
    propensity = np.where(action, chance, 1 - chance)
    for obs in (rng.normal(size=(ROWS, 2)), np.zeros(ROWS, int)):
        data = one_step(obs, action, busy - 0.3 * action, propensity)
        estimate = lsrl.estimate_value(always(1), data, discount=0.9)
        assert 0.1 < estimate.low < 0.2 < estimate.high < 0.3


@pytest.mark.parametrize("propensity", [None, np.ones(ROWS)])
def test_what_a_fixed_rule_never_did_is_not_covered(propensity):
    obs = np.random.default_rng(0).normal(size=(ROWS, 2))
    data = one_step(obs, 1 * (obs[:, 0] > 0), np.abs(obs[:, 0]), propensity)
    found = lsrl.estimate_value([always(1), lambda x: 1 * (x[:, 0] > 0)], data, discount=0.9)
    assert found[0].coverage < 0.6 and found[0].gain_low < -0.3
    assert found[0].verdict == "undecided, for lack of coverage"
    assert found[1].coverage == 1 and found[1].verdict == "undecided, within noise"


def test_wear_does_not_stop_where_the_log_does():
    rng = np.random.default_rng(0)
    wear = np.arange(ROWS) % 20 + np.repeat(rng.random(100), 20)
    obs = np.column_stack([wear, rng.normal(size=ROWS)])
    data = pushes(0).replace(obs=obs, next_obs=obs + np.array([1, 0]), reward=-wear)
    assert lsrl.estimate_value(always(1), data, discount=0.99).coverage < 0.5
    assert lsrl.estimate_value(always(1), data, discount=0.7).coverage > 0.9


def test_an_unstable_regression_gives_way_to_the_table():
    """The classic θ → 2θ pair. Every step pays 1, and the policy never takes the ending."""
    rows = np.repeat([[1, 0, 2, 0], [2, 0, 2, 0], [2, 1, 2, 1]], [400, 20, 20], axis=0)
    obs, action, next_obs, terminal = rows.T
    data = lsrl.Transitions(
        1.0 * obs, action, np.ones(440), 1.0 * next_obs, terminal, num_actions=2, start=obs == 2
    )
    features = lsrl.features.precomputed()
    policy = lsrl.linear_policy(features, [[1.0], [0.0]], ())
    estimate = lsrl.estimate_value(policy, data, discount=0.9, features=features)
    assert estimate.value == pytest.approx(10, rel=1e-4) and estimate.low < 2
