"""A table's observation columns, coded and paired with their successors."""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias, get_args

import numpy as np

from jaxlsrl.data import column, inference
from jaxlsrl.data.categories import Categories, Flags
from jaxlsrl.data.coders import Blocks, Coder, Numbers
from jaxlsrl.data.coding import Coding, shareable
from jaxlsrl.data.column import Column
from jaxlsrl.data.frames import Table, plain
from jaxlsrl.data.inference import Reading
from jaxlsrl.io.lone_column import lone_coder
from jaxlsrl.io.pairing import Pairs

Names: TypeAlias = Hashable | Iterable[Hashable]  # one column, or several


class Observed(NamedTuple):
    """The columns that make up an observation."""

    names: list[Hashable]
    columns: list[Column]
    listed: bool  # whether the names came as a list
    missing: np.ndarray  # rows in which all are blank

    def require(self, rows: np.ndarray) -> None:
        name = ", ".join(map(str, self.names))
        Column(name, self.missing, self.missing).require(rows)


def as_list(names: Names) -> list[Hashable]:
    given = [names] if isinstance(names, str) or not isinstance(names, Iterable) else names
    return [name.item() if isinstance(name, np.generic) else name for name in given]


def observed(table: Table, names: Names) -> Observed:
    given = as_list(names)
    if not given or len(set(map(table.resolve, given))) < len(given):
        raise ValueError(f"An observation needs one or more different columns, not {given}.")
    columns = [table.column(name) for name in given]
    if len(columns) == 1:
        columns = [column.whole(columns[0])]
    listed = not isinstance(names, str) and isinstance(names, Iterable)
    return Observed(given, columns, listed, np.all([x.missing for x in columns], axis=0))


def coded(
    table: Table,
    here: Observed,
    ahead: Observed | None,
    pairs: Pairs,
    read_as: Mapping[Hashable, Reading],
    like: Coding | None,
) -> tuple[np.ndarray, np.ndarray, Coding]:
    """The kept rows' observations and next observations, and their coding.

    Only cells that planning uses decide the coding. What follows a terminal may be anything.
    """
    rows, final = pairs.row[pairs.keep], pairs.final[pairs.keep]
    next_rows = pairs.following if ahead is None else rows
    used = np.zeros(len(here.missing), bool)
    used[rows] = used[next_rows[~final] if ahead is None else []] = True
    sides = [(here, np.flatnonzero(used))]
    if ahead is not None:
        if len(ahead.columns) != len(here.columns):
            raise ValueError(f"obs has the columns {here.names}, but next_obs has {ahead.names}.")
        if not (here.listed and here.missing[rows].any()):
            ahead.require(rows[~final])
        sides += [(ahead, rows[~final])] if not final.all() else []
    if like is not None and like.names:
        coding = _checked(like, sides, read_as)
    else:
        coding = _infer(table, sides, read_as)

    def encoder(side: Observed) -> Blocks:
        return coding.encoder(coding.leaves(_in_order(coding, here, side.columns)), strict=False)

    obs = (encode := encoder(here))(rows)
    if ahead is None:  # most next observations have just been coded, as those of the next rows
        next_obs = shareable(obs.shape, obs.dtype)
        next_obs[:-1] = obs[1:]
        others = np.append(next_rows[:-1] != rows[1:], True)
        next_obs[others] = encode(next_rows[others])
    else:
        next_obs = encoder(ahead)(rows)
    ends = np.flatnonzero(final)
    unusable = np.isnan(next_obs[ends]).any(axis=tuple(range(1, obs.ndim)))
    ends = ends[unusable | (ahead or here).missing[next_rows[ends]]]
    next_obs[ends] = obs[ends]
    zones = tuple((name, zone) for name in coding.names if (zone := table.time_zone(name)))
    coding = dataclasses.replace(coding, library=table.library, zones=zones)
    return coding.narrowed(obs), coding.narrowed(next_obs), coding


def _in_order(coding: Coding, here: Observed, columns: Sequence[Column]) -> list[Column]:
    by_name = dict(zip(map(plain, here.names), columns, strict=True))
    if list(coding.names) == here.names:
        return list(columns)
    if set(by_name) != set(map(plain, coding.names)):
        raise ValueError(f"obs names {here.names}, but `like` has the columns {coding.names}.")
    return [by_name[plain(name)] for name in coding.names]


def _checked(
    like: Coding, sides: Sequence[tuple[Observed, np.ndarray]], read_as: Mapping[Hashable, Reading]
) -> Coding:
    if read_as:
        raise ValueError("Pass read_as or like, not both: `like` says how every column is read.")
    for side, rows in sides:
        taken = [x.take(rows) for x in _in_order(like, sides[0][0], side.columns)]
        like.require_readable(like.leaves(taken))
    return like


def _infer(
    table: Table, sides: Sequence[tuple[Observed, np.ndarray]], read_as: Mapping[Hashable, Reading]
) -> Coding:
    here = sides[0][0]
    readings = {plain(name): reading for name, reading in read_as.items()}
    for reading in readings.values():
        if reading not in get_args(Reading) or (reading == "id" and len(here.names) > 1):
            raise ValueError(
                f"read_as takes {get_args(Reading)}, not {reading!r}. "
                "An id must be the only column; beside others, use 'category'."
            )
    coders: list[Coder] = []
    seen: list[Sequence[Column]] = []
    for i, name in enumerate(here.names):
        parts = [side.columns[i].take(rows) for side, rows in sides]
        for path, leaf in inference.leaves((name,), parts):
            chosen = readings.get(plain(leaf[0].name), readings.get(plain(name)))
            is_lone = len(here.names) == len(path) == 1
            if chosen == "id" or (
                is_lone and not here.listed and chosen not in ("category", "tags")
            ):
                _require_filled(leaf)
            if chosen is None and is_lone:
                coders.append(lone_coder(path, leaf, here.listed))
            else:
                chosen = chosen or ("category" if table.is_categorical(name) else None)
                coders.append(inference.coder_for(path, leaf, chosen))
            seen.append(leaf if isinstance(coders[-1], Categories) else ())
    named = {plain(name) for coder in coders for name in (coder.name, coder.path[0])}
    if unused := set(readings) - named:
        raise ValueError(f"read_as names {sorted(unused)}, but obs has the columns {here.names}.")
    if not coders:
        raise ValueError(f"The dicts in {here.names} are all empty.")
    coding, first = Coding.of(inference.within_budget(coders, seen)), coders[0]
    if here.listed or len(first.path) > 1 or not isinstance(first, Numbers | Flags):
        return coding
    if "blank" in first.kinds:
        read = column.numbers(here.columns[0].take(sides[0][1]))
        row = int(np.isnan(read.array()).reshape(len(read), -1).any(axis=1).argmax())
        read.refuse(row, f"which has a NaN. To allow blanks, pass obs={here.names}.")
    return dataclasses.replace(coding, shape=getattr(first, "shape", ()))  # as its cells have


def _require_filled(parts: Sequence[Column]) -> None:
    for part in parts:
        hint = f" If a blank is an observation like any other, pass obs=[{parts[0].name!r}]."
        part.require(np.arange(len(part)), hint)
