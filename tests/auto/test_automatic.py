import jax
import numpy as np
import pytest

import jaxlsrl as lsrl
from jaxlsrl.auto.features import kernel

KEY = jax.random.key(0)


def test_a_few_pendulum_episodes_give_a_policy_whatever_the_units(tmp_path):
    env = lsrl.envs.Pendulum()
    data = lsrl.collect(KEY, env, steps=320, episodes=25)

    def fit(units, constant, **options):
        def seen(obs):
            return np.c_[np.asarray(obs) * units, np.full(len(obs), constant)]

        solution = lsrl.fit(
            data.replace(obs=seen(data.obs), next_obs=seen(data.next_obs)), discount=0.95, **options
        )
        return solution, np.asarray(solution.policy.q(seen(data.obs)))

    solution, q = fit([1, 1], 0)
    np.testing.assert_array_equal(fit([1, 1], 0)[1], q)
    # On so few rows some fits oscillate, which magnifies the rounding of a change of units.
    assert (fit([1000, 0.01], 7)[1].argmax(1) == q.argmax(1)).mean() > 0.97
    assert sum(row["share"] for row in solution.report.rows()) == pytest.approx(1)
    assert "held-out" in repr(solution.report)
    lsrl.save(tmp_path / "policy", solution.policy)
    padded = lsrl.envs.environment(
        env.reset, env.step, num_actions=3, horizon=500, observe=lambda s: jax.numpy.append(s, 0)
    )
    assert (
        lsrl.evaluate(KEY, padded, lsrl.load(tmp_path / "policy"), episodes=10).lengths.min() == 500
    )
    scores = [row["score"] for row in fit([1, 1], 0, env=padded)[0].report.rows()]
    assert np.nanmax(scores) == 0 and np.nanmin(scores) >= -1


@pytest.fixture(scope="module")
def lottery():
    """One step in 40 states. Action 0 is logged often and pays 0.5; nine rare ones pay 0 ± 1."""
    rng = np.random.default_rng(0)
    state, action = rng.integers(40, size=4000), rng.choice(10, 4000, p=[0.82] + [0.02] * 9)
    reward = rng.normal(size=4000) * np.where(action == 0, 0.1, 1) + 0.5 * (action == 0)
    return lsrl.Transitions(state, action, reward, state, np.ones(4000), num_actions=10)


def test_lucky_rare_actions_are_avoided(lottery, tmp_path):
    plain = lsrl.lspi(lottery, lsrl.features.tabular(40), discount=1).policy
    solution = lsrl.fit(lottery, discount=1)
    assert (plain.action(np.arange(40)) != 0).mean() > 0.5
    assert (solution.policy.action(np.arange(40)) == 0).all()
    assert solution.report.value == pytest.approx(0.5, abs=0.02)


def test_an_estimate_on_the_training_log_is_not_inflated(tmp_path):
    """Every action is worth 0, so all that a policy seems to gain in its own log is luck."""
    rng = np.random.default_rng(0)
    state = rng.integers(40, size=4000)
    data = lsrl.Transitions(
        state,
        rng.integers(10, size=4000),
        rng.normal(size=4000),
        state,
        np.ones(4000),
        num_actions=10,
    )
    lsrl.save(tmp_path / "policy", lsrl.fit(data, discount=1).policy)
    policy = lsrl.load(tmp_path / "policy")
    estimate = lsrl.estimate_value(policy, data, discount=1)
    assert abs(estimate.value) < 0.15 and estimate.low < 0 < estimate.high
    with pytest.raises(ValueError, match="discount it was learned at"):
        lsrl.estimate_value(policy, data, discount=0.5)


def test_the_automatic_fit_is_not_traced(lottery):
    with pytest.raises(ValueError, match="pass features and method"):
        jax.jit(lambda data: lsrl.fit(data, discount=0.9))(lottery)


def test_certain_outcomes_need_no_correction():
    """A ring of 30 states that pays on the way through state 0. No pair is logged over twice."""
    state, action = np.divmod(np.r_[np.arange(60), np.arange(40)], 2)
    ahead = (state + 2 * action - 1) % 30
    data = lsrl.Transitions(
        state, action, 1.0 * (ahead == 0), ahead, num_actions=2, start=(state == 10) & (action == 0)
    )
    solution = lsrl.fit(data, discount=0.9)
    exact = 0.9**9 / (1 - 0.9**2)
    assert lsrl.estimate_value(solution.policy, data, discount=0.9).value == pytest.approx(
        exact, rel=1e-3
    )
    assert solution.report.value == pytest.approx(exact, rel=0.01)


def test_centers_favour_where_the_log_is_thin():
    obs = np.r_[np.random.default_rng(0).normal(0, 0.01, 9500), np.linspace(1, 10, 500)]
    data = lsrl.Transitions(obs, np.zeros(10_000), np.zeros(10_000), obs, num_actions=1)
    centers = np.asarray(jax.jit(kernel)(KEY, data).gaussians.centers)
    assert (centers > 0).mean() > 0.4 and len(np.unique(centers)) > 250


def test_a_sure_action_does_not_vouch_for_gambles_tried_once():
    rng = np.random.default_rng(0)
    state, action = np.divmod(np.r_[np.arange(400), np.repeat(np.arange(40) * 10, 50)], 10)
    reward = np.where(action == 0, 0.5, rng.normal(size=len(state)))
    data = lsrl.Transitions(state, action, reward, state, np.ones(len(state)), num_actions=10)
    assert (lsrl.fit(data, discount=1).policy.action(np.arange(40)) == 0).all()
