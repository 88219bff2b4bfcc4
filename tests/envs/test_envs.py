import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import jaxlsrl as lsrl
from tests.problems import METHODS

KEY = jax.random.key(0)


def test_the_pendulum_follows_its_differential_equation():
    def slope(_, state, push=50.0):
        sin, cos = np.sin(state[0]), np.cos(state[0])
        torque = 9.8 * sin - 0.1 * state[1] ** 2 * np.sin(2 * state[0]) / 2 - 0.1 * cos * push
        return state[1], torque / (2 / 3 - 0.1 * cos**2)

    for state in ([0.3, -1.0], [1.5, 3.0], [-7.0, 0.5]):
        after, reward, fallen = lsrl.envs.Pendulum(noise_scale=0.0).step(KEY, jnp.array(state), 2)
        np.testing.assert_allclose(
            after, solve_ivp(slope, (0, 0.1), state, rtol=1e-9).y[:, -1], atol=3e-3
        )
        assert fallen == (abs(after[0]) > np.pi / 2) and reward == -1.0 * fallen


@pytest.mark.parametrize("noise", ["uniform", "gaussian"])
def test_random_pendulum_episodes_last_about_nine_steps(noise):
    result = lsrl.evaluate(KEY, lsrl.envs.Pendulum(noise=noise), None, episodes=2000)
    assert 8.3 < result.lengths.mean() < 8.9 and (result.returns == -1).all()


@pytest.mark.parametrize("method", METHODS)
def test_the_planners_balance_the_pendulum_over_vmapped_seeds(method):
    env = lsrl.envs.Pendulum()

    def trial(key):
        data = lsrl.collect(key, env, steps=5000, episodes=500)
        policy = lsrl.fit(data, env.features(), method=method, discount=0.95).policy
        return lsrl.evaluate(key, env, policy, episodes=2, horizon=500).lengths.mean()

    assert np.median(jax.vmap(trial)(jax.random.split(KEY, 5))) == 500


def countdown(gain=1.0, **options):
    def step(gain, key, state, action):
        return state - 1, gain * state, state == 1

    step = jax.tree_util.Partial(step, gain)
    return lsrl.envs.environment(lambda key: jnp.array(3.0), step, num_actions=2, **options)


def test_collect_resets_pads_and_tells_limits_from_endings():
    data = lsrl.collect(KEY, countdown(), steps=8, episodes=2)
    assert data.obs[:6].tolist() == [3, 2, 1] * 2 and data.terminal[:6].tolist() == [0, 0, 1] * 2
    assert data.weight.tolist() == [1] * 6 + [0] * 2
    cut = lsrl.collect(KEY, countdown(horizon=2), steps=4, start=9.0)
    assert cut.next_obs.tolist() == [8, 7] * 2 and not cut.terminal.any()
    assert lsrl.rollout(KEY, countdown(), horizon=5).weight.tolist() == [1, 1, 1, 0, 0]


def test_too_few_steps_is_a_failure():
    with pytest.raises(ValueError, match="Only 2 of 3"):
        lsrl.collect(KEY, countdown(), steps=8, episodes=3)
    data = jax.jit(lambda key: lsrl.collect(key, countdown(), steps=8, episodes=3))(KEY)
    assert jnp.isnan(data.reward).all()


def test_evaluate_discounts_stops_early_and_has_a_gradient():
    def value(gain, horizon=5):
        return lsrl.evaluate(
            KEY, countdown(gain), None, episodes=2, horizon=horizon, discount=0.5
        ).returns[0]

    assert value(1.0, horizon=10**9) == jax.grad(value)(1.0) == 3 + 1 + 0.25


def test_a_failed_policy_gets_no_plausible_score():
    env = lsrl.envs.Pendulum()
    result = lsrl.evaluate(
        KEY, env, lsrl.linear_policy(env.features(), np.full((3, 10), np.nan), (2,)), episodes=2
    )
    assert jnp.isnan(result.returns).all() and (result.lengths == -1).all()


def test_masks_reach_the_log():
    data = lsrl.collect(KEY, countdown(legal=lambda s: jnp.array([s != 2, True])), steps=60)
    assert data.action[data.obs == 2].all() and not data.action.all()
    np.testing.assert_array_equal(data.next_legal[:, 0], data.next_obs != 2)


def test_exact_solvers_agree_with_value_iteration_and_simulation():
    env = lsrl.envs.random_mdp(KEY, 8)
    transition, reward, q = (
        np.asarray(env.transition),
        np.asarray(env.reward[..., 0]),
        np.zeros((8, 3)),
    )
    for _ in range(300):
        q = reward + 0.9 * transition @ q.max(1)
    np.testing.assert_allclose(env.optimal_q(discount=0.9), q, atol=1e-4)
    policy = lsrl.linear_policy(lsrl.features.tabular(8), q.T, ()).with_rule(epsilon=0.5)
    returns = lsrl.evaluate(KEY, env, policy, episodes=4000, horizon=80, discount=0.9).returns
    assert abs(returns.mean() - env.value(policy, discount=0.9)) < 0.04


def test_the_papers_chains_have_their_published_optimal_policies():
    for name, expected in [("lam-4", [1, 1, 0, 0]), ("sppi-20", [0] * 10 + [1] * 10)]:
        assert lsrl.envs.paper_chain(name)[0].optimal_q(discount=0.9).argmax(1).tolist() == expected


def test_the_maze_blocks_whole_segments():
    maze = lsrl.envs.Maze()

    def moved(*state, action=0):
        return maze.step(KEY, jnp.array(state), action)[0] - jnp.array(state)

    np.testing.assert_allclose(moved(0.3, 0.1, 0.0, action=1), [-0.15, 0, 0], atol=1e-6)
    np.testing.assert_allclose(moved(0.1, 0.1, 0.0, action=2), [0, 0, np.pi / 12], atol=1e-6)
    assert not moved(0.9, 0.1, 0.0).any()
    assert not moved(0.37, 0.32, 7 * np.pi / 4).any()  # both ends are free, but it cuts a corner
    assert maze.step(KEY, jnp.array([0.8, 0.8, 0.0]), 2)[1] == 1


@pytest.mark.parametrize("key", [jax.random.key(1), jax.random.PRNGKey(1)], ids=["typed", "raw"])
def test_an_episodes_steps_draw_independent_noise(key):
    """A sum of 100 independent normals has a variance of 100; any correlation would change it."""
    env = lsrl.envs.environment(
        lambda key: jax.random.normal(key),
        lambda key, state, action: (jax.random.normal(key), state, False),
        num_actions=2,
    )
    returns = lsrl.evaluate(key, env, None, episodes=20_000, horizon=100).returns
    assert abs(returns.mean()) < 0.3 and returns.var() == pytest.approx(100, rel=0.04)


def test_many_episodes_are_the_same_however_the_cores_share_them():
    def lengths(key):
        return lsrl.evaluate(key, lsrl.envs.Pendulum(), None, episodes=301).lengths

    key = jax.random.key(0)
    np.testing.assert_array_equal(lengths(key), jax.jit(lengths)(key))
