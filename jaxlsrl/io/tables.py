"""`from_table`: columns by name, to `Transitions`."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import jax
import numpy as np

from jaxlsrl._jax.types import Numbers
from jaxlsrl.checks import require_count
from jaxlsrl.data import column, endings, frames
from jaxlsrl.data.column import Column
from jaxlsrl.data.frames import Frame, Table
from jaxlsrl.data.inference import Reading
from jaxlsrl.data.report import Report
from jaxlsrl.data.space import Space
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.io import censoring, observations, pairing
from jaxlsrl.io.actions import index_actions, read_actions
from jaxlsrl.io.observations import Names

# A column's name, a value for each row or for all, or a rule that makes those from the table.
Source: TypeAlias = Hashable | Numbers | Callable[[Table], Numbers]


class Learned(Protocol):
    """A log, or a policy or `Moments` from one."""

    @property
    def space(self) -> Space: ...

    @property
    def num_actions(self) -> int: ...


def from_table(
    table: Frame,
    *,
    obs: Names,
    action: Names,
    reward: Source,
    next_obs: Names = None,
    terminal: Source = None,
    truncated: Source = None,
    done: Source = None,
    time_limit: int | None = None,
    episode: Hashable = None,
    time: Hashable = None,
    weight: Source = None,
    propensity: Source = None,
    duration: Source = None,
    legal: Names = None,
    next_legal: Names = None,
    actions: Sequence[Hashable] | None = None,
    read_as: Mapping[Hashable, Reading] | None = None,
    like: Learned | None = None,
) -> Transitions:
    """Reads a log from a table, whose rows each hold an observation, an action and its reward.

    An episode's last row may hold only an observation. Errors count the table's rows from 0.

    Args:
        table: a pandas, polars or pyarrow table, or a dict of columns.
        obs: a list of columns of any ordinary type, with blanks; or one column of numbers, lists,
            dicts or state ids.
        action: a column of labels, or a list of columns, whose labels are then tuples.
        reward: a column, an array, or a rule such as `lambda t: t["sales"] - t["cost"]`. The flags,
            `weight`, `propensity` and `duration` take the same forms, or one value for all rows.
        next_obs: like `obs`; by default the episode's following row.
        terminal: true endings. `True` makes every row a whole episode.
        truncated: time limits and other cuts.
        done: endings of either kind, in place of `terminal`; those not truncated are terminal.
        time_limit: an episode's row of this number is truncated.
        episode, time: columns that group the rows and order them.
        weight: how many times each row counts.
        propensity: the chance that the logger gave the action it took.
        duration: a row's length in steps; its next state is discounted by `discount ** duration`.
        legal, next_legal: a column of lists, or a column for each action, in the actions' order.
        actions: every action's label, in order; by default those that occur, sorted.
        read_as: for some columns of `obs`, how to read them: "number", "flag", "category", "date",
            "tags" or "id". By default their cells decide.
        like: a log, policy or `Moments` whose coding and actions this log is to share.

    Returns:
        `Transitions`, whose `report` says how each column was read and which rows were dropped.

    Example:
        >>> table = dict(plan=["free", "pro"], age=[31, None], offer=["mail", "call"], paid=[0, 9])
        >>> names = dict(obs=["plan", "age"], action="offer", reward="paid")
        >>> lsrl.from_table(table, **names, terminal=True).report
        kept 2 rows
          plan: category of 2 levels
          age: number, with blanks
    """
    require_count(time_limit=time_limit)
    if terminal is not None and done is not None:
        raise ValueError("Pass terminal for true endings, or done for endings of either kind.")
    if terminal is True and (truncated is not None or time_limit is not None):
        raise ValueError(
            "With terminal=True no episode is cut short: drop truncated or time_limit."
        )
    if like is not None and actions is None:
        actions = like.space.labels or range(like.num_actions)
    cells = Table(table)
    here = observations.observed(cells, obs)
    ahead = None if next_obs is None else observations.observed(cells, next_obs)
    paid = column.numbers(_values(cells, reward, "reward"))
    parts = [cells.column(name) for name in observations.as_list(action)]
    taken = read_actions(parts, paid.missing, listed=len(parts) > 1)
    if taken.missing.all():
        raise ValueError(f"There are no rows with an action in column {taken.name!r}.")
    blank = here.missing & taken.missing & (paid.missing | (not _is_name(reward)))
    clock = None if time is None else column.times(cells.column(time))
    names = None if episode is None else column.names(cells.column(episode))
    sequence = pairing.in_order(np.flatnonzero(~blank), names, clock, ties=terminal is True)
    row, only_obs = sequence.row, taken.missing[sequence.row]
    for required in (paid, clock):
        if required is not None:
            required.require(row[~only_obs])

    ended, cut = (
        _flag(cells, source, name, row, only_obs)
        for name, source in [("terminal", terminal if done is None else done), ("cut", truncated)]
    )
    if terminal is True:
        taken.require(row)
    stepped = np.zeros(len(row), bool) if ahead is None else ~ahead.missing[row]
    _require_last(taken, paid, sequence, ended | cut, stepped, episode is not None)
    if _is_name(reward):
        _require_unpaid(paid, row[only_obs])
    first, final, cut = pairing.endings(
        sequence, only_obs, ended, cut, time_limit, clock, done is not None
    )
    needs_successor = legal is not None and next_legal is None
    pairs = pairing.pair_rows(sequence, only_obs, first, final, ~stepped | needs_successor)
    weights = _numbers(cells, weight, "weight", row[~only_obs], row)
    share = _share_of_endings(pairs, first, only_obs, weights, clock)
    dropped = {"blank": np.flatnonzero(blank), **pairs.dropped}
    dropped["ends when the rows that go on are cut off"] = row[pairs.keep & (share == 0)]
    pairs = pairs._replace(keep=pairs.keep & (share > 0))
    keep, kept = pairs.keep, row[pairs.keep]

    fields: dict[str, Any] = {"reward": paid.values[kept], "terminal": final[keep]}
    fields["action"], count, labels = index_actions(taken.take(kept), actions)
    if weights is not None or (share[keep] < 1).any():
        fields["weight"] = share[keep] if weights is None else (share * weights)[keep]
    for name, source in [("propensity", propensity), ("duration", duration)]:
        fields[name] = _numbers(cells, source, name, kept, kept)
    if legal is not None or next_legal is not None:
        masks = _masks(cells, legal, next_legal, pairs, fields["action"], count)
        fields["legal"], fields["next_legal"] = masks
    if next_obs is None or any(x is not None for x in (episode, truncated, time_limit, done)):
        fields["episode"] = np.cumsum(np.append(0, np.diff(np.cumsum(first)[keep]) > 0))
        fields["start"] = first[keep]
    fields["obs"], fields["next_obs"], coding = observations.coded(
        cells, here, ahead, pairs, read_as or {}, None if like is None else like.space.coding
    )
    changed = {"count for less, as they end when others are cut off": row[keep & (share < 1)]}
    if not final.any():
        counts = np.ones(len(kept)) if weights is None else weights[keep]
        fields["terminal"] = endings.rows_that_end(
            fields["obs"], fields["next_obs"], counts, cut[keep]
        )
        changed["end an episode, as their next state is never left"] = kept[fields["terminal"]]
    for name in ("obs", "next_obs"):  # or Transitions would copy them
        fields[name] = jax.device_put(fields[name])
    report = Report(kept, _sorted(dropped), _sorted(changed), coding.readings)
    return Transitions(**fields, num_actions=count, labels=labels, coding=coding, report=report)


def _sorted(reasons: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {why: np.sort(rows) for why, rows in reasons.items() if len(rows)}


def _is_name(source: Source) -> bool:
    return isinstance(source, str | int | tuple) and not isinstance(source, bool)


def _values(table: Table, source: Any, name: str) -> Column:
    if _is_name(source) and (not isinstance(source, int) or table.is_numbered):
        return table.column(source)
    values = source(table) if callable(source) else source
    if np.isscalar(values):
        values = np.full(len(table), values)
    if np.ndim(values) == 0 or len(values) != len(table):
        raise ValueError(
            f"The rule or array for {name} must give one value for each of {len(table)} rows."
        )
    return frames.read_column(name, values)


def _numbers(
    table: Table, source: Source, name: str, required: np.ndarray, rows: np.ndarray
) -> np.ndarray | None:
    if source is None:
        return None
    read = column.numbers(_values(table, source, name))
    read.require(required)
    values = read.values[required]
    if values.ndim > 1:
        read.refuse(required[0], f"but {name} must be one number.")
    is_chance = name == "propensity"
    fine = (values > 0) & (values <= 1 + 1e-6) if is_chance else (values >= 0) & (values < np.inf)
    if not fine.all():
        wanted = "above 0 and at most 1" if is_chance else "finite and at least 0"
        read.refuse(required[fine.argmin()], f"but a {name} must be {wanted}.")
    return np.where(read.missing, 0, read.values)[rows]


def _flag(
    table: Table, source: Source, name: str, row: np.ndarray, only_obs: np.ndarray
) -> np.ndarray:
    if source is None:
        return np.zeros(len(row), bool)
    read = column.flags(_values(table, source, name))
    read.require(row[~only_obs])
    return read.values[row]


def _share_of_endings(
    pairs: pairing.Pairs,
    first: np.ndarray,
    only_obs: np.ndarray,
    weights: np.ndarray | None,
    clock: Column | None,
) -> np.ndarray:
    clocks = [pairing.positions(first), *([] if clock is None else [clock.values[pairs.row]])]
    counts = ~only_obs * (1.0 if weights is None else weights)
    return censoring.shares(pairs.final, ~pairs.keep & ~only_obs, counts, clocks)


def _masks(
    table: Table,
    legal: Names,
    next_legal: Names,
    pairs: pairing.Pairs,
    action: np.ndarray,
    count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The masks at each kept row's state, and at its next state."""
    rows, going = pairs.row[pairs.keep], ~pairs.final[pairs.keep]
    later = _mask(table, legal if next_legal is None else next_legal, count)
    next_rows = pairs.following if next_legal is None else rows
    later.require(next_rows[going])
    ahead = later.values[next_rows]
    if legal is not None:
        (now := _mask(table, legal, count)).require(rows)
        masks = now.values[rows]
    else:  # what the row before allowed, if it led here, and otherwise anything
        masks = np.ones_like(ahead)
        joined = (pairs.following[:-1] == rows[1:]) & going[:-1]
        masks[1:][joined] = ahead[:-1][joined]
        masks[np.arange(len(rows)), action] = True
    return masks, np.where(later.missing[next_rows, None], masks, ahead)


def _mask(table: Table, names: Names, count: int) -> Column:
    read = [table.column(name) for name in observations.as_list(names)]
    parts = [column.numbers(x) if isinstance(names, str) else column.flags(x) for x in read]
    missing = np.all([part.missing for part in parts], axis=0)
    for part in parts:
        part.require(np.flatnonzero(~missing))
    values = np.column_stack([part.values.reshape(len(missing), -1) for part in parts])
    mask = dataclasses.replace(parts[0], values=values, missing=missing)
    if (bad := np.isnan(values).any(axis=1) & ~missing).any() or values.shape[1] != count:
        mask.refuse(int(bad.argmax()), f"but a mask needs a flag for each of {count} actions.")
    return dataclasses.replace(mask, values=values != 0)


def _require_last(
    taken: Column,
    paid: Column,
    sequence: pairing.Sequence,
    over: np.ndarray,
    stepped: np.ndarray,
    named_episodes: bool,
) -> None:
    """A row without an action must be an episode's last, and show no sign of having been a step."""
    row = sequence.row
    only_obs = taken.missing[row]
    inside = np.append(sequence.episode[1:] == sequence.episode[:-1], False)
    if not named_episodes:
        # A reward of 0 may be a filler, if every ending is followed by such a row or flagged on it.
        closes = over | np.append(False, over[:-1] & ~only_obs[:-1])
        is_habit = pairing.following(only_obs)[over & ~only_obs & inside].all()
        inside &= ~paid.missing[row] & ~(closes & is_habit)
    taken.require(
        row[only_obs & (inside | stepped)],
        " Only an episode's last row may lack an action. If this one is called 'None' or 'NA', "
        "read the file with keep_default_na=False; if the episode ends here, pass `episode`.",
    )


def _require_unpaid(paid: Column, rows: np.ndarray) -> None:
    rewarded = ~paid.missing[rows] & (paid.values[rows] != 0).any(
        axis=tuple(range(1, paid.values.ndim))
    )
    if rewarded.any():
        paid.refuse(
            rows[rewarded.argmax()],
            "which has no action. A reward belongs in the row of the action that earned it.",
        )
