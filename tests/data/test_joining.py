"""Rows of a log, its parts, and logs that were read apart."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxlsrl as lsrl
from jaxlsrl.data.joining import recode

KEY = jax.random.key(0)
NAMES = {"obs": ["plan", "seen", "lab"], "action": "a", "reward": "r", "episode": "who"}


def table(seed, plans, actions, blanks=0.3):
    rng = np.random.default_rng(seed)
    columns = {
        "plan": rng.choice(plans, 60),
        "seen": 1_700_000_000 + rng.integers(10**5, size=60),
        "lab": np.where(rng.random(60) < blanks, np.nan, rng.normal(size=60).round(2)),
        "a": rng.choice(actions, 60),
    }
    return pd.DataFrame(columns | {"r": np.arange(60.0), "who": 100 * seed + np.arange(60) // 6})


def assert_same(a, b):
    assert (a.space, a.num_actions) == (b.space, b.num_actions)
    for name in ("obs", "next_obs", "action", "reward", "episode", "start"):
        np.testing.assert_array_equal(getattr(a, name), getattr(b, name))


@pytest.mark.parametrize("seed", range(3))
def test_joined_logs_hold_the_rows_of_the_joined_tables(seed):
    tables = [table(seed, ["a", "c"], [0, 1], blanks=0), table(seed + 5, ["b", "c"], [1, 2])]
    logs = [lsrl.from_table(x, **NAMES) for x in tables]
    whole = lsrl.from_table(pd.concat(tables), **NAMES)
    both = lsrl.concatenate(*logs)
    assert both.report is None and both.coding.readings == whole.report.columns
    assert_same(recode(both, whole.space), whole)  # they may fill blanks with different medians


@pytest.mark.parametrize("seed", range(3))
def test_a_log_is_expressed_in_the_space_of_another(seed):
    first = lsrl.from_table(table(seed, ["a", "b", "c"], ["call", "mail", "none"]), **NAMES)
    later = table(seed + 5, ["c", "b", "new"], ["mail", "none"])
    apart = lsrl.from_table(later, **NAMES | {"obs": NAMES["obs"][::-1]})
    moved = recode(apart, first.space)
    assert_same(moved, lsrl.from_table(later, **NAMES, like=first))
    rows = later.iloc[apart.report.rows]
    np.testing.assert_array_equal(moved.obs, first.space.observations(rows))
    assert first.space.label(moved.action).tolist() == rows.a.tolist()
    assert first.space.known(moved.obs).tolist() == (rows.plan != "new").tolist()
    assert not first.space.agrees_with(apart.space)


def test_further_actions_come_last_and_masks_follow():
    def log(actions, legal):
        columns = {"s": [0, 1], "a": actions, "r": [0, 0], "m": legal}
        return lsrl.from_table(columns, obs="s", action="a", reward="r", legal="m", terminal=True)

    moved = recode(log(["a", "c"], [[1, 0], [1, 1]]), log(["b", "c"], [[1, 1]] * 2).space)
    assert (moved.labels, moved.action.tolist()) == (("b", "c", "a"), [2, 1])
    assert moved.legal.tolist() == [[0, 0, 1], [0, 1, 1]]
    with pytest.raises(ValueError, match="are not the log's"):
        recode(moved, log([5, 6], [[1, 1]] * 2).space)


def test_a_blank_that_the_first_log_never_had_is_named():
    first = lsrl.from_table(table(0, ["a"], [0], blanks=0), **NAMES)
    with pytest.raises(ValueError, match="'lab' has no value"):
        recode(lsrl.from_table(table(1, ["a"], [0]), **NAMES), first.space)


def test_numeric_logs_agree_by_their_names():
    columns = {"x": [0.5], "y": [1.5], "z": [2.5], "a": [0]}
    xy, yx, xz = (
        lsrl.from_table(columns, obs=list(names), action="a", reward="a", terminal=True)
        for names in ("xy", "yx", "xz")
    )
    assert lsrl.concatenate(xy, yx, xy.replace(coding=None)).obs.tolist() == [[0.5, 1.5]] * 3
    with pytest.raises(ValueError, match="no column 'y'"):
        recode(xz, xy.space)


def test_ids_that_one_log_read_as_numbers_join_those_of_another():
    names = {"obs": "s", "action": "a", "reward": "a", "terminal": True}
    logs = [lsrl.from_table({"s": s, "a": [0, 0]}, **names) for s in (["7", "8"], ["7", "x"])]
    both = lsrl.concatenate(*logs)
    assert both.space.as_logged(both.obs)["s"].tolist() == ["7", "8", "7", "x"]
    raw = lsrl.concatenate(
        *(lsrl.Transitions(s, [0], [0], s, num_actions=1) for s in (["p"], ["q"]))
    )
    assert raw.space.as_logged(raw.obs).tolist() == ["p", "q"]


def test_optional_fields_are_filled_in_only_where_that_is_safe():
    plain = lsrl.Transitions([0, 1], [0, 0], [0, 0], [1, 2], num_actions=1)
    assert lsrl.concatenate(plain, plain.replace(duration=[2, 3])).duration.tolist() == [1, 1, 2, 3]
    with pytest.raises(ValueError, match="Log 0 has no propensity"):
        lsrl.concatenate(plain, plain.replace(propensity=[1, 1]))


def test_rows_keep_their_coding_and_their_place_in_the_table():
    data = lsrl.from_table(table(0, ["a", "b"], [0, 1]), **NAMES)
    for rows in (slice(3, 9, 2), [3, 5, 7], np.isin(range(50), [3, 5, 7])):
        part = data[rows]
        assert part.reward.tolist() == part.report.rows.tolist() == [3, 6, 8]
        assert part.space == data.space
    assert jax.jit(lambda x: x[-2:].reward)(data).tolist() == [57, 58]
    for rows in ([50], slice(0), [True], "obs"):
        with pytest.raises(IndexError):
            data[rows]


@pytest.mark.parametrize("named", [True, False])
def test_a_split_takes_whole_episodes_also_under_jit(named):
    data = lsrl.from_table(table(0, ["a", "b"], [0, 1]), **NAMES)
    data = data if named else data.replace(episode=None, start=None)
    train, test = lsrl.split(KEY, data, held_out=0.3)
    people = [set((np.asarray(x.reward) // 6).tolist()) for x in (train, test)]
    assert (len(train), len(test), len(people[0]), len(people[1])) == (35, 15, 7, 3)
    assert len(np.unique(lsrl.concatenate(train, test).episode)) == 10
    traced = jax.jit(lsrl.split)(KEY, data, 0.3)[1]
    assert traced[np.asarray(traced.weight) > 0].reward.tolist() == test.reward.tolist()
    assert lsrl.split(jax.random.key(1), data, 0.3)[1].reward.tolist() != test.reward.tolist()
    with pytest.raises(ValueError, match="one episode"):
        lsrl.split(KEY, data[:5])
