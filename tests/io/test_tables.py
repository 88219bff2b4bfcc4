import io

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.csv
import pytest

import jaxlsrl as lsrl

CSV = """episode,t,x,v,act,reward,end
7,0,0.5,1,left,-1,false
7,1,1.5,2,right,2.5,true
7,2,2.5,3,,,
3,0,4.5,4,right,-1,false
3,1,5.5,5,left,-1,false
3,2,6.5,6,left,-1,false
"""
NAMES = {
    "obs": ["x", "v"],
    "action": "act",
    "reward": "reward",
    "terminal": "end",
    "episode": "episode",
    "time": "t",
}
READERS = {
    "pandas": lambda text: pd.read_csv(io.StringIO(text)),
    "pandas text": lambda text: pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False),
    "pandas nullable": lambda text: pd.read_csv(io.StringIO(text), dtype_backend="numpy_nullable"),
    "polars": lambda text: pl.read_csv(text.encode()),
    "pyarrow": lambda text: pyarrow.csv.read_csv(io.BytesIO(text.encode())),
    "dict": lambda text: pl.read_csv(text.encode()).to_dict(as_series=False),
}
AS_PEOPLE_SAVE_IT = {
    "clean": CSV,
    "blank rows": CSV.replace("3,0", ",,,,,,\n3,0") + ",,,,,,\n",
    "headers": CSV.replace("x,v,act,reward", " X ,V,Act, REWARD", 1),
    "spaces": CSV.replace(",", ", "),
    "yes and no": CSV.replace("true", "Yes").replace("false", "NO"),
}


def read(text, **changes):
    return lsrl.from_table(READERS["pandas"](text), **NAMES | changes)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("form", AS_PEOPLE_SAVE_IT)
def test_every_form_gives_the_same_rows(reader, form):
    data = lsrl.from_table(READERS[reader](AS_PEOPLE_SAVE_IT[form]), **NAMES)
    assert data.obs.tolist() == [[0.5, 1], [1.5, 2], [4.5, 4], [5.5, 5]]
    assert data.next_obs.tolist() == [[1.5, 2], [2.5, 3], [5.5, 5], [6.5, 6]]
    assert (data.action.tolist(), data.labels) == ([0, 1, 1, 0], ("left", "right"))
    assert data.reward.tolist() == [-1, 2.5, -1, -1]
    assert data.terminal.tolist() == [False, True, False, False]
    assert (data.episode.tolist(), data.start.tolist()) == ([0, 0, 1, 1], [True, False] * 2)


def test_the_report_accounts_for_every_row():
    report = read(AS_PEOPLE_SAVE_IT["blank rows"]).report
    assert report.rows.tolist() == [0, 1, 4, 5]
    assert {why: rows.tolist() for why, rows in report.dropped.items()} == {
        "blank": [3, 7],
        "only an observation": [2],
        "no following row in its episode": [6],
    }


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_rows_are_paired_by_episode_and_time(seed):
    data = lsrl.from_table(READERS["pandas"](CSV).sample(frac=1, random_state=seed), **NAMES)
    assert sorted(zip(data.obs[:, 1].tolist(), data.next_obs[:, 1].tolist(), strict=True)) == [
        (1, 2),
        (2, 3),
        (4, 5),
        (5, 6),
    ]


def counter(**columns):
    rows = len(next(iter(columns.values())))
    table = {"s": np.arange(rows), "a": np.zeros(rows), "r": np.ones(rows)} | columns
    return table, {"obs": "s", "action": "a", "reward": "r"}


def test_time_limits_are_neither_terminal_nor_paired_with_the_next_start():
    table, names = counter(done=[0, 0, 1, 0, 1, 0, 0], cut=[0, 0, 1, 0, 0, 0, 0])
    for limit in ({"time_limit": 3}, {"truncated": "cut"}, {"truncated": lambda t: t["s"] == 2}):
        data = lsrl.from_table(table, **names, done="done", **limit)
        assert data.obs.tolist() == [0, 1, 3, 4, 5]
        assert data.terminal.tolist() == [0, 0, 0, 1, 0]
        with pytest.raises(ValueError, match="pass it as `done`"):
            lsrl.from_table(table, **names, terminal="done", **limit)


def test_rows_are_not_paired_across_a_missing_step():
    table, names = counter(t=[0, 1, 2, 4, 5])
    assert lsrl.from_table(table, **names, time="t").obs.tolist() == [0, 1, 3]


def test_dates_order_the_rows():
    table, names = counter(t=["2024-01-10", "2024-01-02 08:00", "2024-01-02T07:00"])
    for times in (table["t"], pd.to_datetime(table["t"], format="ISO8601")):
        assert lsrl.from_table(table | {"t": times}, **names, time="t").obs.tolist() == [2, 1]


def test_a_rule_sees_numbers_where_the_file_has_text():
    data = lsrl.from_table(
        READERS["pandas text"](CSV), **NAMES | {"terminal": lambda t: t["reward"] == 2.5}
    )
    assert data.terminal.tolist() == [False, True, False, False]


def test_a_flag_on_the_last_observation_ends_the_step_before_it():
    assert read(CSV.replace("2.5,true", "2.5,false").replace("3,,,", "3,,,true")).terminal[1]


@pytest.mark.parametrize(
    "cells",
    [
        [[1, 2.5], [3, 4]],
        ["[1, 2.5]", "[3,4]"],
        ["[1.  2.5]", "[3. 4.]"],
        np.array([[1, 2.5], [3, 4]]),
    ],
)
def test_a_column_of_lists(cells):
    table, names = counter(s=cells)
    data = lsrl.from_table(table, **names)
    assert (data.obs.tolist(), data.next_obs.tolist()) == ([[1, 2.5]], [[3, 4]])


@pytest.mark.parametrize(
    "labels", [(1, 2), ("down", "none"), (-0.5, 0.25), (False, True), ("007", "7")]
)
def test_labels_come_back_as_they_came(labels):
    table, names = counter(s=[0, 0, 1, 1], a=list(labels * 2), r=[1, 0, 0, 1], end=[1] * 4)
    data = lsrl.from_table(table, **names, terminal="end")
    policy = lsrl.lspi(data, lsrl.features.tabular(2), discount=0.9).policy
    assert policy.label([0, 1]).tolist() == list(labels)
    assert type(policy.label(1)) is type(labels[1])


@pytest.mark.parametrize("reader", READERS)
def test_large_ids_stay_distinct_or_are_refused(reader):
    ids = [2**62 + 1, 2**62 + 2, 2**62 + 3]
    table = READERS[reader]("s,a,r\n" + "".join(f"{i},0,1\n" for i in ids) + ",,\n")
    if reader == "pandas":  # it has made floats of them, because of the blank row
        with pytest.raises(ValueError, match="lost digits"):
            lsrl.from_table(table, obs="s", action="a", reward="r")
    else:
        data = lsrl.from_table(table, obs="s", action="a", reward="r")
        np.testing.assert_array_equal(data.next_obs, lsrl.encode_ids(ids[1:]))


def test_masks_weights_and_listed_actions():
    table, names = counter(a=["b", "a", "a"], ok=[[1, 1, 0], [0, 1, 1], [0, 1, 0]], w=[2, 3, 4])
    data = lsrl.from_table(table, **names, legal="ok", weight="w", actions=["b", "a", "c"])
    assert (data.action.tolist(), data.weight.tolist()) == ([0, 1], [2, 3])
    assert data.next_legal.tolist() == [[0, 1, 1], [0, 1, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace(",", ";"), "separator ';'"),
        (CSV.replace("reward", "pay"), "no column 'reward'"),
        (CSV.replace("x,v", "X,x "), "ambiguous"),
        (CSV.replace("5.5", '"5,5"'), "'x' holds '5,5' in row 4"),
        (CSV.replace("5,left,-1", "5,,"), "'act' has no value in row 4"),
        (CSV.replace("5,left,-1", "5,left,"), "'reward' has no value in row 4"),
        (CSV.replace("5,left", "5,Left"), "Spell them alike"),
        (CSV.replace("-1", "(1)").replace("right,2.5", "right,(2.5)"), "which is no number"),
        (CSV.replace("true", "maybe"), "neither true nor false"),
        (CSV.replace("3,1,", "3,0,"), "Drop duplicates"),
        (CSV.replace("3,,,", "3,,9,"), "has no action"),
        (CSV.splitlines()[0] + "\n", "no rows"),
    ],
)
def test_faults_are_named(text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_a_typo_does_not_turn_measurements_into_ids():
    with pytest.raises(ValueError, match="row 4"):
        read(CSV.replace("5.5", "5.5x"), obs="x")


def test_continuous_actions_are_refused():
    table, names = counter(a=np.asarray(jax.random.uniform(jax.random.key(0), (99,))))
    with pytest.raises(ValueError, match="Bin continuous"):
        lsrl.from_table(table, **names)
