"""The automatic fit, against optima that are known by construction.

The logs have 1,000 rows and three actions, so that they share compiled programs.
"""

import jax
import numpy as np
import pytest

import jaxlsrl as lsrl

ROWS = 1000
SIDES = np.c_[np.r_[np.linspace(-0.9, -0.25, 8), np.linspace(0.25, 0.9, 8)], np.zeros(16)]
INWARD = [2] * 8 + [0] * 8


def one_step(obs, action, reward, **fields):
    return lsrl.Transitions(obs, action, reward, obs, np.ones(len(obs)), num_actions=3, **fields)


def fit(data, discount=0.8, **options):
    return lsrl.fit(data, discount=discount, progress=False, **options)


def walk(units=(1, 1), bonus=0):
    """Actions move a point left, nowhere or right, and it pays to be near 0. Column 1 is noise."""
    rng = np.random.default_rng(0)
    obs, action = rng.uniform(-1, 1, (ROWS, 2)), rng.integers(3, size=ROWS)
    ahead = np.c_[np.clip(obs[:, 0] + 0.2 * (action - 1), -1, 1), rng.uniform(-1, 1, ROWS)]
    reward = bonus - obs[:, 0] ** 2 + 0.02 * rng.normal(size=ROWS)
    fields = obs * units, action, reward, ahead * units, np.zeros(ROWS)
    return lsrl.Transitions(*fields, num_actions=3)


@pytest.fixture(scope="module")
def solution():
    return fit(walk())


def test_it_plans_ahead_and_reports_what_it_found(solution):
    report = solution.report
    assert solution.policy.action(SIDES).tolist() == INWARD
    starts = np.abs(np.linspace(-1, 1, 1001))
    nearest = np.abs(starts - 0.2 * np.round(starts / 0.2))
    optimum = -sum(0.8**t * np.maximum(starts - 0.2 * t, nearest) ** 2 for t in range(40))
    assert report.value == pytest.approx(optimum.mean(), abs=0.06)
    assert report.gain.low > 0 and "gains" in repr(solution)
    assert report.columns[0] == ("obs[0]", 1) and report.columns[1][1] < 0.3
    assert sum(x.share for x in report.departures) == pytest.approx(2 / 3, abs=0.06)
    assert "obs[0] is" in report.departures[0].where and "held-out" in repr(report)
    assert sum(row["share"] for row in report.rows()) == 1
    assert len(report.plot().axes) == 3


def test_the_policy_is_saved_whole_and_takes_wild_states_for_the_nearest(solution, tmp_path):
    lsrl.save(tmp_path / "policy", solution.policy)
    policy = lsrl.load(tmp_path / "policy")
    assert policy.action(SIDES * [1e9, 1]).tolist() == INWARD
    np.testing.assert_array_equal(policy.q(SIDES), solution.policy.q(SIDES))


def test_neither_chance_units_nor_a_constant_reward_change_the_policy(solution):
    np.testing.assert_array_equal(fit(walk()).policy.weights, solution.policy.weights)
    moved = fit(walk((1000, 0.01), bonus=500))
    assert moved.policy.action(SIDES * (1000, 0.01)).tolist() == INWARD
    assert moved.report.value - 500 / 0.2 == pytest.approx(solution.report.value, abs=0.05)


def test_a_change_of_units_leaves_q_as_it_was(solution):
    obs, units = np.asarray(walk().obs), np.array([1000, 0.01])
    q = solution.policy.q(obs)
    np.testing.assert_allclose(fit(walk(units)).policy.q(obs * units), q, atol=5e-3)


def test_wild_rows_spoil_nothing():
    data = walk()
    obs, reward = np.array(data.obs), np.array(data.reward)
    obs[3], reward[5] = -999, 1e5
    assert fit(data.replace(obs=obs, reward=reward)).policy.action(SIDES).tolist() == INWARD


def test_it_leaves_a_narrow_log_only_for_a_gain_that_the_log_shows():
    rng = np.random.default_rng(1)
    obs = rng.uniform(-1, 1, (ROWS, 2))
    action = np.where(rng.random(ROWS) < 0.15, rng.integers(3, size=ROWS), obs[:, 0] > 0)
    noise = rng.normal(size=ROWS)
    flat = fit(one_step(obs, action, noise))
    assert flat.policy.action(SIDES).tolist() == [0] * 8 + [1] * 8
    assert "stays close to the log" in repr(flat)
    assert fit(one_step(obs, action, noise + 2 * (action == 2))).policy.action(SIDES).min() == 2


def test_propensities_undo_what_only_the_logger_saw():
    """The sick get action 1, which helps everyone but so goes with the worse outcomes."""
    rng = np.random.default_rng(2)
    obs, sick = rng.uniform(-1, 1, (ROWS, 2)), rng.random(ROWS) < 0.5
    action = (rng.random(ROWS) < np.where(sick, 0.85, 0.15)).astype(int)
    reward, propensity = action - 3.0 * sick, np.where(action == sick, 0.85, 0.15)
    assert fit(one_step(obs, action, reward)).policy.action(SIDES).max() == 0
    honest = fit(one_step(obs, action, reward, propensity=propensity))
    assert honest.policy.action(SIDES).tolist() == [1] * 16


def test_long_steps_and_illegal_actions():
    """Action 1 pays 2 but takes 4 steps; action 2 pays most, but is legal only on the right."""
    rng = np.random.default_rng(3)
    obs = rng.uniform(-1, 1, (ROWS, 2))
    legal = np.c_[np.ones((ROWS, 2), bool), obs[:, 0] > 0]
    action = (rng.random((ROWS, 3)) * legal).argmax(axis=1)
    fields = {"legal": legal, "next_legal": legal, "duration": np.array([1, 4, 1])[action]}
    found = fit(lsrl.Transitions(obs, action, 1.0 + action, obs, num_actions=3, **fields))
    allowed = np.c_[np.ones((16, 2), bool), SIDES[:, 0] > 0]
    assert found.policy.action(SIDES, allowed).tolist() == [0] * 8 + [2] * 8
    assert found.report.value == pytest.approx((1 + 3) / 2 / 0.2, rel=0.1)


def ids(states):
    return np.array([f"s{x}" for x in states])


def test_lucky_rare_actions_are_avoided_in_a_table():
    """In 20 states, action 0 is logged often and pays 0.5; the rare others pay 0 ± 1."""
    rng = np.random.default_rng(0)
    state, action = rng.integers(20, size=ROWS), rng.choice(3, ROWS, p=[0.92, 0.04, 0.04])
    reward = rng.normal(size=ROWS) * np.where(action == 0, 0.3, 1) + 0.5 * (action == 0)
    found = fit(one_step(ids(state), action, reward))
    assert found.policy.action(ids(range(20))).max() == 0
    assert found.report.value == pytest.approx(0.5, abs=0.04)


def test_weights_are_counts():
    state, action = np.tile(np.arange(20), 50), np.repeat([0, 0, 1, 2, 2], 200)
    reward, weight = np.repeat([1.0, 0, 1, 0, 0], 200), np.repeat([900.0, 100, 0, 1, 1], 200)
    weight[400:420] = 1  # action 1 was tried once in each state, and paid
    found = fit(one_step(ids(state), action, reward, weight=weight))
    assert found.policy.action(ids(range(20))).max() == 0


def test_certain_outcomes_all_count_and_an_unknown_successor_is_no_exit():
    """A ring that costs 1 a step, except into state 0. One logged jump leads to nowhere known."""
    state, action = np.divmod(np.arange(ROWS) % 38, 2)
    ahead = (state + 2 * action - 1) % 19
    action[-1], ahead[-1], state[-1] = 2, 99, 5
    fields = ids(state), action, -1.0 * (ahead != 0), ids(ahead), np.zeros(ROWS)
    found = fit(lsrl.Transitions(*fields, num_actions=3))
    assert found.policy.action(ids(range(20))).tolist()[1:19] == [0] * 9 + [1] * 9


@pytest.mark.parametrize(
    ("options", "message"),
    [({"episodes": 3}, "need env"), ({"horizon": 3}, "need env"), ({"epsiodes": 3}, "fit")],
)
def test_keywords_that_would_do_nothing_are_errors(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(walk(), **options)


def test_it_is_not_traced():
    with pytest.raises(ValueError, match="pass features and method"):
        jax.jit(fit)(walk())
