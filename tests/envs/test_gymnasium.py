import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import jaxlsrl as lsrl

KEY = jax.random.key(0)


class Counter(gymnasium.Env):
    """Counts up by the action, 1 or 2, and ends at exactly 5."""

    observation_space = gymnasium.spaces.Discrete(20)
    action_space = gymnasium.spaces.Discrete(2, start=1)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return 0, self.info()

    def step(self, action):
        assert self.action_space.contains(action)
        self.count += int(action)
        return self.count, float(action), self.count == 5, False, self.info()

    def info(self):
        return {"action_mask": np.array([1, self.count != 1], np.int8)}


def limited():
    return gymnasium.wrappers.TimeLimit(Counter(), 4)


@pytest.fixture(params=[None, *AutoresetMode], ids=str)
def env(request):
    return (
        limited()
        if request.param is None
        else SyncVectorEnv([limited] * 3, autoreset_mode=request.param)
    )


def test_every_row_is_a_true_transition(env):
    data = jax.device_get(lsrl.collect(KEY, env, steps=200, action_mask=True))
    assert (len(data), data.labels) == (200, (1, 2))
    np.testing.assert_array_equal(data.next_obs, data.obs + data.action + 1)
    np.testing.assert_array_equal(data.reward, data.action + 1)
    np.testing.assert_array_equal(data.terminal, data.next_obs == 5)
    np.testing.assert_array_equal(data.start, data.obs == 0)
    np.testing.assert_array_equal(data.legal[:, 1], data.obs != 1)
    np.testing.assert_array_equal(data.next_legal[:, 1], data.next_obs != 1)
    assert np.bincount(data.episode).max() == 4


def test_episodes_and_evaluation(env):
    data = lsrl.collect(KEY, env, steps=50, episodes=7)
    assert data.start[data.weight > 0].sum() == 7 and len(data) == 50
    with pytest.raises(ValueError, match="Raise steps"):
        lsrl.collect(KEY, env, steps=10, episodes=7)
    twos = lsrl.linear_policy(lsrl.features.polynomial(0), [[0.0], [1.0]], ())
    result = lsrl.evaluate(KEY, env, twos, episodes=4, horizon=9, discount=0.5)
    assert (result.returns.tolist(), result.lengths.tolist()) == ([3.75] * 4, [4] * 4)


def test_a_log_that_lacks_an_action_still_acts_by_its_labels():
    table = {"s": [0, 1], "a": [2, 2], "r": [0, 0]}
    data = lsrl.from_table(table, obs="s", action="a", reward="r")
    policy = lsrl.lspi(data, lsrl.features.polynomial(0), discount=0.5).policy
    assert lsrl.rollout(KEY, limited(), policy, horizon=4).next_obs.tolist() == [2, 4, 6, 8]


def test_real_environments():
    vector = gymnasium.make_vec("CartPole-v1", 4)
    first, second = (lsrl.collect(KEY, vector, steps=300) for _ in range(2))
    np.testing.assert_array_equal(first.obs, second.obs)
    np.testing.assert_allclose(
        first.next_obs[:, 0], first.obs[:, 0] + 0.02 * first.obs[:, 1], atol=1e-6
    )
    assert 9 < lsrl.evaluate(KEY, vector, None, episodes=8).returns.mean() < 60
    assert lsrl.collect(KEY, gymnasium.make("Blackjack-v1"), steps=9).obs.shape == (9, 3)
    with pytest.raises(ValueError, match="must be Discrete"):
        lsrl.collect(KEY, gymnasium.make("Pendulum-v1"), steps=9)


@pytest.mark.parametrize("name", ["CartPole-v1", "MountainCar-v0"])  # native, and a list of copies
def test_a_vector_environment_keeps_its_own_time_limit(name):
    env = gymnasium.make_vec(name, 2, max_episode_steps=600)
    assert len(lsrl.rollout(KEY, gymnasium.wrappers.vector.RecordEpisodeStatistics(env))) == 600


class Moves(gymnasium.spaces.Discrete):
    pass


class Walk(Counter):
    action_space = Moves(3, start=-1)


def test_a_log_of_zeros_and_ones_acts_by_those_labels_where_actions_start_below_zero():
    table = {"s": [0, 0], "a": [0, 1], "r": [0, 1]}
    data = lsrl.from_table(table, obs="s", action="a", reward="r", terminal=True)
    policy = lsrl.lspi(data, lsrl.features.polynomial(0), discount=0.5).policy
    assert lsrl.rollout(KEY, Walk(), policy, horizon=3).next_obs.tolist() == [1, 2, 3]


class Errand(gymnasium.Env):
    """Pays for the action that its mission names."""

    action_space = gymnasium.spaces.Discrete(2)
    observation_space = gymnasium.spaces.Dict(
        mission=gymnasium.spaces.Text(9), view=gymnasium.spaces.Box(0, 1, (2, 2))
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted = self.np_random.integers(2)
        return {"view": np.ones((2, 2), np.float32), "mission": ["go", "stay"][self.wanted]}, {}

    def step(self, action):
        paid = float(action == self.wanted)
        return self.reset()[0], paid, True, False, {}


@pytest.mark.parametrize("mode", [None, *AutoresetMode], ids=str)
def test_an_observation_with_a_text_part(mode):
    env = Errand() if mode is None else SyncVectorEnv([Errand] * 2, autoreset_mode=mode)
    data = lsrl.collect(KEY, env, steps=40)
    policy = lsrl.lspi(data, lsrl.features.precomputed(), discount=0.5).policy
    assert lsrl.evaluate(KEY, env, policy, episodes=8, horizon=1).returns.tolist() == [1] * 8
    assert policy.label({"mission": "stay", "view": np.ones((2, 2))}) == 1
