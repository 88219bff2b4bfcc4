"""`from_table`: columns by name, to `Transitions`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlsrl.checks import require_count
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.io import columns, pairing
from jaxlsrl.io.actions import index_actions
from jaxlsrl.io.columns import Column, Table


@dataclasses.dataclass(frozen=True)
class Report:
    """What became of a table's rows."""

    rows: np.ndarray  # the table row of each transition
    dropped: dict[str, np.ndarray]  # for each reason, the table rows that gave no transition

    @property
    def kept(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        reasons = [f"dropped {len(rows):,}: {why}" for why, rows in self.dropped.items()]
        return "; ".join([f"kept {self.kept:,} rows", *reasons])


def from_table(
    table: Any,
    *,
    obs: Any,
    action: Any,
    reward: Any,
    next_obs: Any = None,
    terminal: Any = None,
    truncated: Any = None,
    done: Any = None,
    time_limit: int | None = None,
    episode: Any = None,
    time: Any = None,
    weight: Any = None,
    legal: Any = None,
    next_legal: Any = None,
    actions: Sequence[Any] | None = None,
) -> Transitions:
    """Reads a pandas, polars or pyarrow table, or a dict of columns. See `.report` for the rows.

    A row holds an observation, the action taken there and the reward for it. An episode's last
    row may hold only an observation. Errors count the table's rows from 0.

    Args:
        obs: a column of numbers, lists or state ids, or a list of columns.
        action, reward, weight: columns. Actions may have any labels.
        next_obs: like `obs`; by default the episode's following row.
        terminal: true endings. Like `truncated` and `done`, it is a column, an array, or a rule
            such as `lambda t: t["reward"] == 0`.
        truncated: time limits and other cuts.
        done: endings of either kind, in place of `terminal`; those not truncated are terminal.
        time_limit: an episode's row of this number is truncated.
        episode, time: columns that group the rows and order them.
        legal, next_legal: a column of lists, or one column an action, in the order of `actions`.
        actions: every action's label, in order; by default those that occur, sorted.
    """
    require_count(time_limit=time_limit)
    if terminal is not None and done is not None:
        raise ValueError("Pass terminal for true endings, or done for endings of either kind.")
    table = Table(table)
    taken, paid = columns.labels(table.column(action)), columns.numbers(table.column(reward))
    if taken.missing.all():
        raise ValueError(f"There are no rows with an action in column {taken.name!r}.")
    here = _observations(table, obs)
    blank = here.missing & taken.missing & paid.missing
    clock = None if time is None else columns.times(table.column(time))
    names = None if episode is None else columns.labels(table.column(episode))
    sequence = pairing.in_order(np.flatnonzero(~blank), names, clock)
    row, only_obs = sequence.row, taken.missing[sequence.row]
    for column, rows in ((here, row), (paid, row[~only_obs]), (clock, row[~only_obs])):
        if column is not None:
            column.require(rows)

    ended, cut = (
        _flag(table, x, row, only_obs, len(blank))
        for x in (terminal if done is None else done, truncated)
    )
    first, final = pairing.endings(
        sequence, only_obs, ended, cut, time_limit, clock, done is not None
    )
    _require_last(taken, paid, sequence, only_obs, episode is not None)
    ahead = None if next_obs is None else _observations(table, next_obs)
    needs_successor = ahead is None or (legal is not None and next_legal is None)
    pairs = pairing.pair_rows(sequence, only_obs, first, final, needs_successor)
    kept = row[pairs.keep]

    fields: dict[str, Any] = {"reward": paid.values[kept], "terminal": final[pairs.keep]}
    fields["obs"], fields["next_obs"] = pairs.values(here, ahead)
    fields["action"], count, labels = index_actions(taken, kept, actions)
    if legal is not None:
        later = None if next_legal is None else _masks(table, next_legal)
        fields["legal"], fields["next_legal"] = pairs.values(_masks(table, legal), later)
    if weight is not None:
        (weights := columns.numbers(table.column(weight))).require(kept)
        fields["weight"] = weights.values[kept]
    if next_obs is None or any(x is not None for x in (episode, truncated, time_limit, done)):
        fields["episode"] = np.unique(np.cumsum(first)[pairs.keep], return_inverse=True)[1]
        fields["start"] = first[pairs.keep]
    dropped = {"blank": np.flatnonzero(blank), **pairs.dropped}
    report = Report(kept, {why: np.sort(rows) for why, rows in dropped.items() if len(rows)})
    return Transitions(**fields, num_actions=count, labels=labels, report=report)


def _observations(table: Table, names: Any) -> Column:
    if not isinstance(names, str | int) and hasattr(names, "__iter__"):
        parts = [table.column(name) for name in names]
        return _side_by_side(
            [columns.numbers(x) if len(parts) > 1 else columns.labels(x) for x in parts]
        )
    return _finite(columns.labels(table.column(names)))


def _side_by_side(parts: list[Column]) -> Column:
    missing = np.all([part.missing for part in parts], axis=0)
    for part in parts:
        _finite(part).require(np.flatnonzero(~missing))
    values = np.column_stack([part.values.reshape(len(missing), -1) for part in parts])
    return Column(", ".join(part.name for part in parts), values, missing)


def _finite(column: Column) -> Column:
    if column.values.dtype.kind == "f":
        bad = ~np.isfinite(column.values).reshape(len(column.missing), -1).all(axis=1)
        if (bad := bad & ~column.missing).any():
            column.refuse(int(bad.argmax()), "which is NaN or infinite.")
    return column


def _masks(table: Table, names: Any) -> Column:
    if isinstance(names, str):
        return columns.numbers(table.column(names))
    return _side_by_side([columns.flags(table.column(name)) for name in names])


def _flag(
    table: Table, source: Any, row: np.ndarray, only_obs: np.ndarray, rows: int
) -> np.ndarray:
    if source is None:
        return np.zeros(len(row), bool)
    if not isinstance(source, str):
        values = source(table) if callable(source) else source
        if np.shape(values)[:1] != (rows,):
            raise ValueError(f"A flag's rule or array must give one value for each of {rows} rows.")
        table, source = Table({"flag": values}), "flag"
    column = columns.flags(table.column(source))
    column.require(row[~only_obs])
    return column.values[row]


def _require_last(
    taken: Column,
    paid: Column,
    sequence: pairing.Sequence,
    only_obs: np.ndarray,
    named_episodes: bool,
) -> None:
    """A row without an action must be an episode's last, with no reward that would be lost."""
    row = sequence.row
    if named_episodes:
        taken.require(row[:-1][only_obs[:-1] & (sequence.episode[1:] == sequence.episode[:-1])])
    rewarded = (
        only_obs & ~paid.missing[row] & (paid.values[row] != 0).reshape(len(row), -1).any(axis=1)
    )
    if rewarded.any():
        paid.refuse(
            row[rewarded.argmax()],
            "which has no action. A reward belongs in the row of the action that earned it.",
        )
