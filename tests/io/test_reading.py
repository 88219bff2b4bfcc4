"""Ids, labels, blanks and endings, where a guess would give a wrong answer in silence."""

import datetime
import io
import tracemalloc

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jaxlsrl as lsrl
from jaxlsrl.data.endings import unflagged_endings


def read(table, **options):
    return lsrl.from_table(table, **{"obs": "s", "action": "a", "reward": "r"} | options)


@pytest.mark.parametrize(
    "ids",
    [
        ["2.5", "2.50"],
        ["2.5", "3.5"],
        ["007", "7"],
        ["+1", "1"],
        ["1e5", "100000"],
        ["3", "4"],
        ["3", "NA"],
        ["3,4", "3,5"],
        ["(3, 4)", "(3, 5)"],
        ["10.0.0.1", "10.0.0.2"],
        ["gate ", "gate"],
        [str(2**70), str(2**70 + 1)],
        [-5, 2**40],
        [datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)],
    ],
    ids=str,
)
def test_ids_stay_apart_and_are_found_as_they_were_logged(ids):
    data = read({"s": ids, "n": ids[::-1], "a": [0, 0], "r": [0, 0]}, next_obs="n")
    obs, space = np.asarray(data.obs), data.space
    assert (obs[0] != obs[1]).any()
    np.testing.assert_array_equal(data.next_obs, obs[::-1])
    for form in (ids, pd.Series(ids), pd.DataFrame({"s": ids}), space.as_logged(obs)):
        np.testing.assert_array_equal(space.observations(form), obs)
    np.testing.assert_array_equal(space.observations(ids[1]), obs[1])


def test_padding_from_the_files_layout_is_no_part_of_an_id_and_a_slip_is_named():
    data = read(pd.read_csv(io.StringIO("s, a, r, n\nA, 0, 0, B\nB, 0, 0, A\n")), next_obs="n")
    np.testing.assert_array_equal(data.next_obs, data.space.observations(["B", "A"]))
    with pytest.raises(ValueError, match="'HALL' in row 9"):
        read({"s": ["hall"] * 9 + ["HALL"], "a": [0] * 10, "r": [0] * 10})


@pytest.mark.parametrize(
    "labels", [("10", "none"), ("1.1", "1.10"), ("0-10", "5%"), ("2024-01-05", "NA")]
)
def test_labels_are_not_taken_for_numbers(labels):
    data = read({"s": [0, 1], "a": labels, "r": [0, 0]}, terminal=True, episode="a")
    assert data.labels == labels


@pytest.mark.parametrize(
    "column",
    [
        pa.chunked_array([pa.array(["l", None, "r"]).dictionary_encode()]),
        pa.array([1, None, 2]),
        pl.Series(["l", None, "r"], dtype=pl.Categorical),
        pl.Series([True, None, False]),
        pd.Series(["l", None, "r"], dtype="category"),
        pd.Series([1, None, 2], dtype="Int64"),
        np.ma.masked_equal([1, -9, 2], -9),
        np.ma.masked_equal(["l", "?", "r"], "?"),
        [1, np.ma.masked, 2],
    ],
    ids=lambda x: type(x).__name__,
)
def test_nulls_and_masks_are_missing_values(column):
    with pytest.raises(ValueError, match="'a' has no value in row 1"):
        read({"s": [0, 1, 2], "a": column, "r": [1, 1, 1]})


def test_a_masked_array_is_not_read_through_its_mask():
    with pytest.raises(ValueError, match="reward is NaN or infinite in row 1"):
        lsrl.Transitions([0, 1], [0, 0], np.ma.masked_equal([1, -9], -9), [1, 0], num_actions=1)


def test_only_a_last_row_may_lack_an_action():
    table = {"s": [0, 1, 2, 3, 4], "a": ["up", None, "up", "up", None], "r": [0, 0, 0, 1, 0]}
    assert len(read(table, terminal=[1, 0, 0, 1, 0])) == 3  # each ending has its last observation
    for options in ({"terminal": [0, 0, 0, 1, 0]}, {"terminal": [1, 0, 1, 1, 0]}, {}):
        with pytest.raises(ValueError, match="'a' has no value in row 1"):
            read(table, **options)
    with pytest.raises(ValueError, match="'a' has no value in row 4"):
        read(table | {"a": ["up"] * 4 + [None]}, next_obs="s")


@pytest.mark.parametrize("clock", ["month", "age", "instant", None])
@pytest.mark.parametrize("staggered", [False, True])
def test_an_extract_keeps_the_true_chance_of_ending(clock, staggered):
    """Customers leave with chance 0.2 a month, and the log stops after month 3."""
    rng = np.random.default_rng(0)
    life, joined = rng.geometric(0.2, 20_000), staggered * rng.integers(4, size=20_000)
    who, age = np.nonzero(np.arange(4) < np.minimum(life, 4 - joined)[:, None])
    log = pd.DataFrame({"who": who, "age": age, "month": joined[who] + age, "s": 0, "a": 0, "r": 1})
    days = 30 * (log.month + rng.random(20_000)[who])
    log["instant"] = pd.Timestamp("2024") + pd.to_timedelta(days, "D")
    data = read(log, terminal=age == life[who] - 1, episode="who", time=clock)
    assert np.average(data.terminal, weights=data.weight) == pytest.approx(0.2, abs=0.008)
    log["n"] = log.groupby("who").s.shift(-1)
    shifted = read(log, next_obs="n", terminal=age == life[who] - 1, episode="who", time=clock)
    np.testing.assert_array_equal(shifted.weight, data.weight)


def test_endings_that_come_only_at_the_last_step_are_kept():
    table = {"s": [0, 1, 0, 2] * 4, "a": [0] * 16, "r": [0, 1, 0, 0] * 4, "e": np.arange(16) // 2}
    assert np.sum(read(table, terminal="r", episode="e").terminal) == 4


def test_a_state_that_is_reached_again_and_again_and_never_left_is_an_ending():
    table = {"s": ["a", "b"] * 4, "n": ["b", "won"] * 3 + ["b", "lost"], "a": [0] * 8, "r": [0] * 8}
    table = {name: cells * 2 for name, cells in table.items()}
    data = read(table, next_obs="n")
    assert np.asarray(data.terminal).tolist() == [x == "won" for x in table["n"]]
    assert "6 end an episode" in str(data.report)
    flagged = read(table, next_obs="n", terminal=lambda t: t["n"] == "lost")
    cut = read(table, next_obs="n", truncated=lambda t: t["n"] == "won")
    assert (np.sum(flagged.terminal), np.sum(cut.terminal)) == (2, 0)


@pytest.mark.parametrize("xp", [np, jnp])
def test_a_thin_log_needs_more_arrivals_for_an_ending(xp):
    for singles, ends in [(1, True), (7, False)]:
        arrivals = xp.array([4.0] + [1.0] * singles + [0.0] * (7 - singles))
        assert unflagged_endings(xp, arrivals, 0 * arrivals).tolist() == [ends] + [False] * 7


def test_a_clock_has_no_missing_steps_in_any_spelling():
    seconds = 1_700_000_000 + np.array([4, 0, 1, 2, 5, 6])
    time = pd.Series(pd.to_datetime(seconds, unit="s"))
    for t in (seconds, time, time.dt.tz_localize("Asia/Tokyo"), time.astype(str), time.tolist()):
        data = read({"s": [3, 0, 1, 2, 4, 5], "a": [0] * 6, "r": [0] * 6, "t": t}, time="t")
        assert data.next_obs.tolist() == [1, 2, 3, 4, 5]


def test_next_legal_alone_also_masks_the_row_that_follows():
    table = {"s": [0, 1], "n": [1, 2], "a": [1, 0], "r": [0, 0], "m": [[1, 0], [0, 1]]}
    data = read(table, next_obs="n", next_legal="m")
    assert (data.legal.tolist(), data.next_legal.tolist()) == ([[1, 1], [1, 0]], table["m"])


def test_one_long_id_does_not_cost_its_length_in_every_row():
    names, zeros = ["x" * 20_000] + ["a", "b"] * 1000, [0] * 2001
    tracemalloc.start()
    data = read({"s": names, "a": names, "r": zeros}, next_obs="s", episode="s")
    data.space.observations(names), data.space.label(data.action)
    lsrl.Transitions(names, zeros, zeros, names, num_actions=1, episode=names)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6  # against 160 MB


def test_an_action_of_several_columns():
    table = {"s": [0, 1, 2], "fan": ["on", "off", "on"], "pump": [1.0, 2, 1], "r": [0, 0, 0]}
    data = read(table, action=["fan", "pump"], terminal=True)
    assert (data.labels, data.action.tolist()) == ((("off", 2), ("on", 1)), [1, 0, 1])
    assert data.space.label(data.action).tolist() == [("on", 1), ("off", 2), ("on", 1)]
    with pytest.raises(ValueError, match="'pump' has no value in row 1"):
        read(table | {"pump": [1, None, 1]}, action=["fan", "pump"], terminal=True)


def test_rules_arrays_and_constants_follow_their_rows():
    table = {"s": [2, 0, 1], "a": [None, 0, 0], "r": [None, "1", "2"], "p": [None, 0.5, 1]}
    options = {"time": "s", "propensity": "p", "duration": np.array([9, 3, 4]), "weight": 2}
    data = read(table, reward=lambda t: 10 * t["r"], **options)
    assert (data.reward.tolist(), data.weight.tolist()) == ([10, 20], [2, 2])
    assert (data.propensity.tolist(), data.duration.tolist()) == ([0.5, 1], [3, 4])
    assert read(table, reward=[7, 8, 9], time="s").reward.tolist() == [8, 9]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"propensity": [0.5, 0]}, "in row 1, but a propensity"),
        ({"propensity": [50, 50]}, "at most 1"),
        ({"duration": [1, -1]}, "in row 1, but a duration"),
        ({"duration": [1, None]}, "no value in row 1"),
        ({"reward": [1, 2, 3]}, "each of 2 rows"),
        ({"time_limit": 5}, "terminal=True"),
        ({"obs": "x"}, r"no value in row 1.*obs=\['x'\]"),
    ],
)
def test_faults_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        read({"s": [0, 1], "x": [0.5, None], "a": [0, 1], "r": [0, 0]}, terminal=True, **options)
