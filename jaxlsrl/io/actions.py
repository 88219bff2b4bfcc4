"""From the user's action labels to indices."""

import dataclasses
from collections.abc import Hashable, Sequence

import numpy as np

from jaxlsrl.data import cells, column
from jaxlsrl.data.column import Column
from jaxlsrl.data.labels import as_labels, positions

MAX_ACTIONS = 1000


def read_actions(parts: Sequence[Column], unpaid: np.ndarray, listed: bool) -> Column:
    """The labels in one column; or in several, or in list cells, as tuples.

    A word such as "NA" is a label, except in the rows that have no reward either.
    """
    if listed or parts[0].values.ndim == 1:
        parts = [column.names(_blanked(x, unpaid & x.where(cells.is_blank_word))) for x in parts]
    if not listed and parts[0].values.ndim == 1:
        return parts[0]
    parts = [piece for part in parts for piece in _pieces(part)]
    missing = np.all([part.missing for part in parts], axis=0)
    index = np.zeros(len(missing), int)
    for part in parts:
        part.require(np.flatnonzero(~missing))
        rank = part.ranks()
        _, first, index = np.unique(index * (rank.max() + 1) + rank, True, True)
    values = zip(*(part.take(first).array().tolist() for part in parts), strict=True)
    levels = [tuple(int(x) if _is_whole(x) else x for x in label) for label in values]
    return Column(", ".join(dict.fromkeys(part.name for part in parts)), index, missing, levels)


def _is_whole(x: object) -> bool:
    return isinstance(x, float) and x.is_integer()


def _blanked(part: Column, blank: np.ndarray) -> Column:
    if part.levels is None or not blank.any():
        return part
    values = np.where(blank, len(part.levels), part.values)
    blanked = Column(part.name, values, part.missing | blank, [*part.levels, None])
    return blanked.take(np.arange(len(part)))


def _pieces(part: Column) -> list[Column]:
    flat = part.values.reshape(len(part), -1)
    return [dataclasses.replace(part, values=values) for values in flat.T]


def index_actions(
    taken: Column, known: Sequence[Hashable] | None
) -> tuple[np.ndarray, int, tuple[Hashable, ...] | None]:
    """The index of each row's action, how many there are, and their labels unless 0, 1, 2, …"""
    for level in taken.present:
        if isinstance(level, list | dict):
            taken.refuse_level(level, "but an action must be one discrete label.")
    rank = taken.ranks()
    first = np.unique(rank, return_index=True)[1]
    seen = taken.take(first).factored().array().tolist()
    if known is None:
        _require_discrete(taken, first, seen)
    labels = seen if known is None else [tuple(x) if isinstance(x, list) else x for x in known]
    found = positions(seen, labels)
    if (found < 0).any():
        taken.refuse(first[found.argmin()], f"which is not among the actions {labels}.")
    return found[rank], len(labels), as_labels(labels)


def _require_discrete(taken: Column, rows: np.ndarray, seen: list[Hashable]) -> None:
    numbers = (x for label in seen for x in (label if isinstance(label, tuple) else [label]))
    fractional = any(isinstance(x, float) and not x.is_integer() for x in numbers)
    if len(seen) > MAX_ACTIONS or (fractional and len(seen) > max(len(taken) // 2, 20)):
        taken.refuse(rows[0], f"one of {len(seen):,} different actions. Bin continuous ones first.")
    spellings: dict[str, Hashable] = {}
    for label, row in zip(seen, rows, strict=True):
        if (other := spellings.setdefault(cells.loose(str(label)), label)) != label:
            taken.refuse(
                row, f"and {other!a} elsewhere. Spell them alike, or list both in `actions`."
            )
