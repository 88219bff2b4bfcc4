"""Columns of every ordinary type, from a table to a saved policy."""

import datetime
import decimal
import io

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

import jaxlsrl as lsrl

LIBRARIES = [dict, pd.DataFrame, pl.DataFrame, pa.table]
DAY, NOON = datetime.date(2024, 1, 1), datetime.datetime(2024, 1, 1, 12, tzinfo=datetime.UTC)
SECOND, UNIX = datetime.timedelta(seconds=1), 1_700_000_000
COLUMNS = {  # the cells, how the report names them, and their codes
    "text": (["b", "a", None], "category of 2", [[0, 1, 0], [1, 0, 0], [0, 0, 1]]),
    "ranges": (["0-5", "18-25", "65+"], "category", np.eye(3)),
    "intervals": (["(0, 5]", "(5, 9]", "(9, 12]"], "category", np.eye(3)),
    "versions": (["1.2.10", "1.2.3", "2.0.0"], "category", np.eye(3)),
    "sizes": (["2XL", "M", "S"], "category", np.eye(3)),
    "postal codes": (["02134", "10001", "94110"], "category", np.eye(3)),
    "keys": ([2**62 + 1, 2**62 + 2, 2**62 + 3], "category", np.eye(3)),
    "booleans": ([True, None, False], "flag", [[1, 0], [0, 1], [0, 0]]),
    "yes and no": (["Yes", "no", "NO"], "flag", [[1], [0], [0]]),
    "blanks": ([1.0, None, 4.0], "number", [[1, 0], [2.5, 1], [4, 0]]),
    "numbers as text": (["1", "n/a", " 4.0"], "number", [[1, 0], [2.5, 1], [4, 0]]),
    "money": ([*map(decimal.Decimal, ("1.50", "2.25", "3.00"))], "number", [[1.5], [2.25], [3]]),
    "Unix time": ([UNIX - 1, UNIX, UNIX + 1], "less 1700000000", [[-1], [0], [1]]),
    "dates": ([DAY, None, DAY.replace(day=3)], "date", [[-86400, 0], [0, 1], [86400, 0]]),
    "instants": ([NOON - SECOND, NOON, NOON + SECOND], "date", [[-1], [0], [1]]),
    "zones": (["2024-01-01T12:00Z", "2024-01-01T14:00+02:00", "2024-01-01 12:00"], "date", 0),
    "months": (["2023-12", "2024-01", "2024/02/01"], "date", [[-31 * 86400], [0], [31 * 86400]]),
    "lengths of time": ([SECOND, 60 * SECOND, 0 * SECOND], "seconds", [[1], [60], [0]]),
    "lists": ([[1, 2], None, [3, 6]], "list of 2", [[1, 2, 0], [2, 4, 1], [3, 6, 0]]),
    "tags": ([["a", "b"], [], None], "tags", [[1, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 1]]),
    "dicts": (
        [{"k": "u", "x": 1}, {"k": "v", "x": None}, {"k": "u", "x": 3}],
        "c.x: number",
        [[1, 0, 1, 0], [0, 1, 2, 1], [1, 0, 3, 0]],
    ),
    "dicts as text": (['{"x": 1}', "{'x': None}", "{'x': 3}"], "c.x", [[1, 0], [2, 1], [3, 0]]),
}


def read(cells, frame=dict, **options):
    zeros = [0] * len(cells)
    table = frame({"c": cells, "z": zeros, "a": zeros, "r": zeros})
    return lsrl.from_table(table, obs=["c", "z"], action="a", reward="r", terminal=True, **options)


@pytest.mark.parametrize("frame", LIBRARIES)
@pytest.mark.parametrize("kind", COLUMNS)
def test_a_column_is_coded_alike_in_the_log_and_when_served(kind, frame):
    cells, reading, codes = COLUMNS[kind]
    data = read(cells, frame)
    obs, space = np.asarray(data.obs), data.space
    assert reading in str(data.report)
    np.testing.assert_array_equal(obs[:, :-1], codes)
    logged = space.as_logged(obs)
    assert isinstance(logged, type(frame({"c": cells})))
    rows = [{"z": 0, "extra": "?", "c": cell} for cell in cells]
    for form in (logged, frame({"z": [0] * 3, "c": cells}), rows, obs):
        np.testing.assert_array_equal(space.observations(form), obs)
        assert space.known(form).all()
    np.testing.assert_array_equal([space.observations(row) for row in rows], obs)


@pytest.mark.parametrize(
    ("cells", "cell"),
    [
        (["1,5", "2,5", "3"], "'1,5' in row 0"),
        (["5 kg", "7 kg", "unknown"], "'5 kg' in row 0"),
        (["$5", "$1,000", "$7"], "'\\$5' in row 0"),
        (["5%", "6%", "7%"], "'5%' in row 0"),
        (["1", "2", "lots"], "'lots' in row 2"),
        (["?"] * 9 + ["1.5", "2.5"], "'\\?' in row 0"),
        (["01/02/2024", "03/04/2024"], "'01/02/2024' in row 0"),
        (["5 Jan 2024", "6 Feb 2024"], "'5 Jan 2024' in row 0"),
        (["2024-01-05", "2024-01-06", "soon"], "'soon' in row 2"),
        ([1.0, np.inf], "inf in row 1"),
    ],
)
def test_ambiguous_cells_are_named_and_become_categories_only_when_asked(cells, cell):
    with pytest.raises(ValueError, match=cell):
        read(cells)
    assert "category" in read(cells, read_as={"c": "category"}).report.columns["c"]


def test_overrides():
    assert read([UNIX, UNIX + 1], read_as={"c": "number"}).obs[:, 0].tolist() == [UNIX, UNIX + 1]
    assert read([[1], [1, 2]], read_as={"c": "tags"}).obs[:, :2].tolist() == [[1, 0], [1, 1]]
    assert read(pd.Categorical([10, 20]), pd.DataFrame).obs[:, :2].tolist() == [[1, 0], [0, 1]]
    for wrong in ({"d": "number"}, {"c": "text"}):
        with pytest.raises(ValueError, match="read_as"):
            read([1, 2], read_as=wrong)


def test_a_slip_of_the_pen_is_no_new_level_but_a_short_code_is():
    assert len(set(read(["Pro plan"] * 9 + ["pro\xa0plan."]).obs[:, 0].tolist())) == 1
    assert read(["AA"] * 9 + ["Aa"]).obs[-2:, :2].tolist() == [[1, 0], [0, 1]]


def test_thousands_of_levels_take_few_columns_and_stay_apart():
    cells = [f"shop {i}" for i in range(3000)] + ["web"] * 1000 + [None]
    data = read(cells)
    obs = np.asarray(data.obs)
    assert obs.shape[1] < 20 and len(np.unique(obs, axis=0)) == 3002
    assert data.space.as_logged(obs)["c"].tolist() == cells
    assert data.coding.kinds == ("level",) * 2 + ("code",) * 12 + ("measurement",)
    assert not data.space.known({"c": "shop x", "z": 0})


def test_an_offset_is_taken_off_raw_arrays_but_only_once():
    space = read([UNIX - 1.5, UNIX + 1.5]).space
    for obs in ([UNIX + 1, 0], np.array([1.0, 0])):
        assert space.observations(obs).tolist() == [1, 0]
    assert jax.jit(space.observations)(np.array([UNIX + 256.0, 0])).tolist() == [256, 0]


def test_raw_numbers_for_a_single_column_with_blanks():
    table = {"x": [1, None, 3], "a": [0] * 3}
    space = lsrl.from_table(table, obs=["x"], action="a", reward="a", terminal=True).space
    for obs in ([5, np.nan], [[5], [np.nan]], [[5, 0], [2, 1]]):
        assert space.observations(obs).tolist() == [[5, 0], [2, 1]]


def test_dates_come_back_in_their_own_time_zone():
    dates = pd.date_range("2024-03-30", periods=3, tz="Europe/Paris", unit="us")
    data = read(dates, pd.DataFrame)
    assert data.space.as_logged(data.obs)["c"].dt.hour.tolist() == [0, 0, 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, bool])
@pytest.mark.parametrize("wide", [False, True])
def test_numbers_are_left_as_they_are(dtype, wide):
    values = np.random.default_rng(0).lognormal(3, 3, (9, 3)).astype(dtype)
    table = dict(zip("xyz", values.T, strict=True)) | {"a": [0] * 9}
    with jax.enable_x64(wide):
        data = lsrl.from_table(table, obs=list("xyz"), action="a", reward="a")
        plain = lsrl.Transitions(values[:-1], [0] * 8, [0] * 8, values[1:], num_actions=1)
    np.testing.assert_array_equal(data.obs, plain.obs, strict=True)
    np.testing.assert_array_equal(data.next_obs, plain.next_obs, strict=True)
    assert data.space.agrees_with(plain.space)


NAMES = {"obs": ["plan", "lab", "new", "joined"], "action": "a", "reward": "r", "terminal": True}


def mixed(seed, rows=200):
    """A table, and its best actions, which go by the plan and by whether `lab` is blank."""
    rng = np.random.default_rng(seed)
    log = pd.DataFrame(
        {
            "plan": rng.choice(["free", "pro", None], rows),
            "lab": np.where(rng.random(rows) < 0.3, np.nan, rng.normal(size=rows).round(2)),
            "new": rng.random(rows) < 0.5,
            "joined": pd.Timestamp("2024") + pd.to_timedelta(rng.integers(99, size=rows), "D"),
            "a": rng.choice(["call", "wait"], rows),
        }
    )
    gain = 3 * (log.plan == "pro") - 4 * log.lab.isna() + 2
    return log.assign(r=np.where(log.a == "call", gain, 0)), np.where(gain > 0, "call", "wait")


def learn(table):
    data = lsrl.from_table(table, **NAMES)
    return lsrl.lspi(data, lsrl.features.precomputed(), discount=0.5).policy


def forms(log):
    csv, parquet = log.to_csv(index=False).encode(), log.to_parquet()
    yield from (log, pl.from_pandas(log), pa.Table.from_pandas(log), log.to_dict("list"))
    for load in (pd.read_csv, pl.read_csv, pyarrow.csv.read_csv):
        yield load(io.BytesIO(csv))
    for load in (pd.read_parquet, pl.read_parquet, pyarrow.parquet.read_table):
        yield load(io.BytesIO(parquet))
    yield log.astype({"plan": "category"}).convert_dtypes()


@pytest.mark.parametrize(("seed", "wide"), [(0, False), (1, False), (2, True)])
def test_the_same_actions_in_any_column_order_library_and_file(seed, wide, tmp_path):
    (log, _), (later, best) = mixed(seed), mixed(seed + 10)
    log = log.sample(frac=1, axis=1, random_state=seed)
    with jax.enable_x64(wide):
        for table in forms(log):
            assert learn(table).label(later).tolist() == best.tolist()
        lsrl.save(tmp_path / "policy.npz", learn(log))
    policy = lsrl.load(tmp_path / "policy.npz")
    for table in forms(later[later.columns[::-1]]):
        assert policy.label(table).tolist() == best.tolist()
    for row in (later.iloc[0], later.iloc[0].to_dict(), next(later.itertuples())):
        assert policy.label(row) == best[0]


def test_serving_what_the_log_never_had():
    policy = learn(mixed(0)[0])
    one = {"plan": "free", "lab": 0.0, "new": True, "joined": "2024-02-01"}
    unseen = one | {"plan": "team"}
    assert policy.known(one) and not policy.known(unseen)
    np.testing.assert_allclose(policy.q(unseen), [3, 0], atol=1e-3)  # the plans' mean
    with pytest.raises(ValueError, match="no column 'lab'"):
        policy.label({"plan": "free", "new": True, "joined": "2024-02-01"})
    with pytest.raises(ValueError, match="'lab' holds '1,5'"):
        policy.label(one | {"lab": "1,5"})
    with pytest.raises(ValueError, match="'joined' is blank"):
        policy.space.label(policy.action(blank := one | {"joined": None}), blank)
