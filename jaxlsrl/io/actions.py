"""From the user's action labels to indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlsrl.io.columns import Column

MAX_ACTIONS = 1000


def index_actions(
    column: Column, rows: np.ndarray, known: Sequence[Any] | None
) -> tuple[np.ndarray, int, tuple[Any, ...] | None]:
    """The index of each row's action, how many there are, and their labels unless 0, 1, 2, …"""
    values = column.values[rows]
    if values.ndim != 1:
        column.refuse(rows[0], "but an action must be one discrete label.")
    keys = values.astype(str) if values.dtype == object else values
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    seen = values[first].tolist()
    if known is None:
        _require_discrete(column, rows[first], seen, len(rows))
    labels = seen if known is None else list(known)
    position = {label: index for index, label in enumerate(labels)}
    position = {str(label): index for label, index in position.items()} | position
    for label, row in zip(seen, rows[first], strict=True):
        if label not in position:
            column.refuse(row, f"which is not among the actions {labels}.")
    plain = labels == list(range(len(labels))) and not isinstance(labels[0], bool)
    indices = np.array([position[label] for label in seen])[inverse]
    return indices, len(labels), None if plain else tuple(labels)


def _require_discrete(column: Column, rows: np.ndarray, seen: list[Any], total: int) -> None:
    fractional = any(isinstance(x, float) and not x.is_integer() for x in seen)
    if len(seen) > MAX_ACTIONS or (fractional and len(seen) > max(total // 2, 20)):
        column.refuse(
            rows[0], f"one of {len(seen):,} different actions. Bin continuous ones first."
        )
    spellings: dict[str, Any] = {}
    for label, row in zip(seen, rows, strict=True):
        if (other := spellings.setdefault(str(label).casefold(), label)) != label:
            column.refuse(
                row, f"and {other!r} elsewhere. Spell them alike, or list both in `actions`."
            )
