"""The same episodes through every source."""

import re
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import jax
import minari
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from minari.data_collector import EpisodeBuffer

import jaxlsrl as lsrl
from tests.problems import rows_of

NAMES = ("observations", "actions", "rewards", "terminations", "truncations")


@pytest.fixture(scope="module")
def expected():
    env = gymnasium.make("CartPole-v1", max_episode_steps=20)
    data = lsrl.collect(jax.random.key(0), env, steps=200, episodes=8)
    data = rows_of(data, np.asarray(data.weight) > 0)
    assert 0 < data.terminal.sum() < 8
    return data


@pytest.fixture
def episodes(expected):
    def episode(rows):
        cut = np.arange(len(rows)) == 19
        values = (
            np.vstack([rows.obs[:1], rows.next_obs]),
            rows.action,
            rows.reward,
            rows.terminal,
            cut,
        )
        return dict(zip(NAMES, values, strict=True))

    return [episode(rows_of(expected, expected.episode == i)) for i in range(8)]


def assert_same(data, expected):
    jax.tree.map(lambda x, y: np.testing.assert_array_equal(x, y, strict=True), data, expected)


def test_lists_of_episodes(episodes, expected):
    assert_same(lsrl.from_episodes(episodes), expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari(episodes, expected, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    buffers = [EpisodeBuffer(**episode) for episode in episodes]
    minari.create_dataset_from_buffers("test/cartpole-v0", buffers, env="CartPole-v1")
    assert_same(lsrl.from_minari(minari.load_dataset("test/cartpole-v0")), expected)


def test_d4rl(episodes, expected):
    timeouts = np.concatenate([episode["truncations"] for episode in episodes])
    columns = {
        "actions": expected.action,
        "rewards": expected.reward,
        "terminals": expected.terminal,
        "timeouts": timeouts,
    }
    dataset = {name: x[:, None].astype(np.float32) for name, x in columns.items()} | {
        "observations": expected.obs
    }
    assert_same(lsrl.from_d4rl(dataset | {"next_observations": expected.next_obs}), expected)
    paired, kept = lsrl.from_d4rl(dataset), rows_of(expected, ~timeouts | expected.terminal)
    np.testing.assert_array_equal(paired.obs, kept.obs)
    np.testing.assert_array_equal(paired.next_obs[~kept.terminal], kept.next_obs[~kept.terminal])
    del dataset["timeouts"]
    with pytest.raises(ValueError, match="next episode's start"):
        lsrl.from_d4rl(dataset)


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_tables(frame, expected):
    names = ("obs", "action", "reward", "next_obs", "terminal", "episode")
    table = frame({name: getattr(expected, name).tolist() for name in names})
    data = lsrl.from_table(table, **{name: name for name in names})
    assert_same(data.replace(coding=None), expected)


def test_malformed_episodes_are_refused(episodes):
    short = episodes[1] | {"observations": episodes[1]["observations"][1:]}
    with pytest.raises(ValueError, match=r"Episode 1 has .* observations"):
        lsrl.from_episodes([episodes[0], short])
    with pytest.raises(ValueError, match="goes on after"):
        lsrl.from_episodes([episodes[0] | {"terminations": np.ones(len(episodes[0]["rewards"]))}])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_observations_with_a_text_part(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    obs = {"mission": ["go", "stay", "go"], "place": np.arange(3)}
    episode = dict(zip(NAMES, (obs, [0, 1], [0.0, 1.0], [False, True], [False] * 2), strict=True))
    spaces = gymnasium.spaces
    dataset = minari.create_dataset_from_buffers(
        "test/errand-v0",
        [EpisodeBuffer(**episode)],
        observation_space=spaces.Dict(mission=spaces.Text(9), place=spaces.Discrete(3)),
        action_space=spaces.Discrete(2),
    )
    steps = [{"place": i, "mission": word} for i, word in enumerate(obs["mission"])]
    for data in (
        lsrl.from_minari(dataset),
        lsrl.from_episodes([episode | {"observations": steps}]),
    ):
        assert data.obs.tolist() == [[1, 0, 0], [0, 1, 1]]
        assert data.space.observations(steps[2]).tolist() == data.next_obs[1].tolist() == [1, 0, 2]
        assert data.report.columns == {"mission": "category of 2 levels", "place": "number"}


@pytest.mark.parametrize("added", [5, 11])  # with room left, and wrapped round
def test_the_recipe_for_replay_buffers(added):
    """Two environments count upwards. One ends at every third step, and the other is cut there."""
    page = (Path(__file__).parents[2] / "docs" / "datasets.md").read_text()
    exec(
        re.search(r"def from_replay_buffer.*?(?=```)", page, re.DOTALL)[0], scope := dict(globals())
    )
    time = np.zeros(8, int)
    time[np.arange(added) % 8] = np.arange(added)
    obs, third = (time[:, None] + [0, 100])[..., None], time[:, None] % 3 == 2
    buffer = SimpleNamespace(
        observations=obs,
        next_observations=obs + 1,
        actions=0 * obs,
        rewards=np.ones((8, 2)),
        dones=third * np.ones(2),
        timeouts=third * np.array([0.0, 1.0]),
        pos=added % 8,
        size=lambda: min(added, 8),
        n_envs=2,
        action_space=gymnasium.spaces.Discrete(2),
    )
    data, kept = scope["from_replay_buffer"](buffer), np.arange(added)[-8:]
    assert data.obs.tolist() == [*kept, *kept + 100] and data.num_actions == 2
    assert data.terminal.tolist() == [*(kept % 3 == 2), *[False] * len(kept)]
