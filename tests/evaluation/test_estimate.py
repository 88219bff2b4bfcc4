"""Estimates on tables, where exact values are known."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxlsrl as lsrl
from jaxlsrl.evaluation.own_log import halves
from jaxlsrl.policy import HeldOutValue

KEY = jax.random.key(0)
TABLES = lsrl.envs.random_mdp(KEY, 6)
ENV = lsrl.envs.finite_mdp(TABLES.transition, TABLES.reward, horizon=20)
TABLE = lsrl.features.tabular(6)
POLICY = lsrl.linear_policy(TABLE, np.random.default_rng(0).normal(size=(3, 6)), ())


@pytest.fixture(scope="module")
def data():
    return lsrl.collect(KEY, ENV, steps=1500)


def within(low, x, high):
    return (low <= x) & (x <= high)


def model_value(data, discount, horizon=400):
    """POLICY's value in the log's own model, by plain backups."""
    obs, ahead, weight = (np.asarray(x) for x in (data.obs, data.next_obs, data.weight))
    decay = discount ** (1.0 if data.duration is None else np.asarray(data.duration, float))
    taken = weight * np.asarray(data.action == POLICY.action(data.obs))
    values = np.zeros(6)
    for _ in range(horizon):
        targets = np.asarray(data.reward, float) + decay * values[ahead]
        values = np.bincount(obs, taken * targets) / np.bincount(obs, taken)
    return np.average(values[obs], weights=weight * np.asarray(data.start))


def test_intervals_cover_the_exact_value_as_often_as_they_claim():
    def trial(key):
        return lsrl.estimate_value(
            POLICY, lsrl.collect(key, ENV, steps=1500), discount=0.9, key=key
        )

    found = jax.jit(jax.vmap(trial))(jax.random.split(KEY, 200))
    truth, logged = (ENV.value(x, discount=0.9) for x in (POLICY, None))
    assert 0.85 <= within(found.low, truth, found.high).mean() <= 0.95
    assert 0.85 <= within(found.gain_low, truth - logged, found.gain_high).mean() <= 0.95
    assert abs(found.value.mean() - truth) < 0.02
    assert abs(found.logged.mean() - logged) < 0.02
    assert "gain_low=" in repr(found)


def test_a_gap_in_the_log_widens_the_interval(data):
    gapped = data.replace(weight=~((data.obs == 2) & (data.action == POLICY.action(2))))
    whole, partial = (lsrl.estimate_value(POLICY, x, discount=0.9) for x in (data, gapped))
    assert whole.coverage == 1 and partial.coverage < 0.5
    assert partial.low < ENV.value(POLICY, discount=0.9) < partial.high
    assert partial.high - partial.low > 5 * (whole.high - whole.low)
    assert "undecided, for lack of coverage" in repr(partial)


def test_the_logger_is_no_better_than_itself(data):
    mode = data.replace(weight=data.action == POLICY.action(data.obs))
    estimate = lsrl.estimate_value(POLICY, mode, discount=0.9)
    assert abs(estimate.gain) < 1e-4 and estimate.verdict == "undecided, within noise"


def test_weights_are_counts(data):
    once, often = (
        lsrl.estimate_value(POLICY, data.replace(weight=np.full(1500, x)), discount=0.9)
        for x in (1.0, 25.0)
    )
    assert often.value == pytest.approx(float(once.value), rel=1e-4)
    assert (once.high - once.low) / (often.high - often.low) == pytest.approx(5, rel=0.05)


def test_durations_and_a_horizon_match_plain_backups(data, x64):
    rng = np.random.default_rng(0)
    timed = data.replace(
        reward=np.asarray(data.reward, float),
        duration=rng.uniform(0.5, 3, 1500),
        weight=rng.integers(1, 4, 1500).astype(float),
    )
    for discount, horizon in [(0.9, None), (1.0, 13)]:
        estimate = lsrl.estimate_value(POLICY, timed, discount=discount, horizon=horizon)
        exact = model_value(timed, discount, horizon or 400)
        assert estimate.value == pytest.approx(exact, rel=1e-6)
        assert estimate.low < exact < estimate.high


def test_an_endless_undiscounted_sum_is_an_error(data):
    with pytest.raises(ValueError, match="Pass a horizon"):
        lsrl.estimate_value(POLICY, data, discount=1)
    # The log's episodes end, but only by actions that the policy never takes.
    ending = data.replace(terminal=data.action != POLICY.action(data.obs))
    with pytest.raises(ValueError, match="the policy may gather rewards for ever"):
        lsrl.estimate_value(POLICY, ending, discount=1)


def test_a_loop_at_the_edge_of_the_log_is_not_covered(data):
    """Wear only grows, but the last level that one machine reached happens to repeat."""
    wear = np.minimum(np.arange(1500) % 20 // 4, 4)
    wear[-2:] = 5
    ahead = np.append(np.maximum(wear[1:], wear[:-1]), 5)
    worn = data.replace(obs=wear, next_obs=ahead, reward=-1.0 * wear, action=POLICY.action(wear))
    assert lsrl.estimate_value(POLICY, worn, discount=0.999).coverage < 0.5


def test_a_lucky_loop_in_a_rare_state_does_not_swamp_an_undiscounted_value():
    """One episode in 500 starts in state 1, where action 1 was tried once, and stayed there."""
    rng = np.random.default_rng(0)
    state, action = np.arange(5000) % 500 == 0, rng.integers(2, size=5000)
    action[state] = np.arange(10) == 0
    won, ends = rng.random(5000) < 0.5 + 0.3 * action, ~(state & (action == 1))
    data = lsrl.Transitions(1 * state, action, won * ends, 1 * state, ends, num_actions=2)
    estimate = lsrl.estimate_value(lambda obs: np.ones(len(obs), int), data, discount=1)
    assert 0.75 < estimate.low < 0.8 < estimate.high < 0.85 and estimate.coverage > 0.95


def test_a_policy_is_not_credited_with_its_luck_on_its_own_log():
    """Every action is worth 0, so all that a policy seems to gain on its own log is luck."""

    def log(seed):
        rng = np.random.default_rng(seed)
        state, action = rng.integers(40, size=4000), rng.integers(10, size=4000)
        reward = rng.normal(size=4000)
        return lsrl.Transitions(state, action, reward, state, np.ones(4000), num_actions=10)

    def means(data, rows):
        pair = np.asarray(40 * data.action + data.obs)
        totals = np.bincount(pair, rows * np.asarray(data.reward), 400)
        return (totals / np.maximum(np.bincount(pair, rows, 400), 1)).reshape(10, 40)

    own, fresh = log(0), log(1)
    second = np.asarray(halves(own))
    plain = lsrl.linear_policy(lsrl.features.tabular(40), means(own, np.ones(4000)), ())
    halved = dataclasses.replace(plain, halves=np.stack([means(own, ~second), means(own, second)]))
    assert lsrl.estimate_value(plain, own, discount=1).verdict == "better than the log"
    for seen in (own, own[::-1], own.replace(weight=np.arange(4000) < 3000), fresh):
        estimate = lsrl.estimate_value(halved, seen, discount=1)
        assert abs(estimate.value) < 0.15 and estimate.low < 0 < estimate.high
        assert estimate.verdict == "undecided, within noise"


def test_a_policy_from_a_file_of_format_1_still_knows_its_own_log():
    state = np.arange(300) % 6
    own = lsrl.Transitions(state, state // 3, 1.0 * state, state, np.ones(300), num_actions=2)
    record = HeldOutValue(np.uint32(1196658334), np.float32(1), np.float32(2))  # as 0.2.0 hashed it
    policy = lsrl.linear_policy(TABLE, np.repeat(np.eye(2), 3, axis=1), ())
    policy = dataclasses.replace(policy, held_out=record)
    assert lsrl.estimate_value(policy, own, discount=1).value == pytest.approx(2, rel=1e-5)
    other = own.replace(reward=state + 1.0)
    assert lsrl.estimate_value(policy, other, discount=1).value == pytest.approx(3.5, rel=1e-5)
