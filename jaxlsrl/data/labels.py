"""Action labels: their order, and finding them again however a file has typed them."""

from collections.abc import Hashable, Sequence

import numpy as np

from jaxlsrl.data import cells


def as_labels(labels: Sequence[Hashable]) -> tuple[Hashable, ...] | None:
    """The labels of a `Transitions`, which has none for the actions 0, 1, 2, …"""
    is_plain = list(labels) == list(range(len(labels))) and not isinstance(labels[0], bool)
    return None if is_plain else tuple(labels)


def order(label: object) -> tuple[object, ...]:
    """A key that sorts labels of any types: numbers, then text, then tuples, then None."""
    if isinstance(label, tuple):
        return (2, *map(order, label))
    if label is None:
        return (3,)
    return (0, label) if isinstance(label, int | float) else (1, str(label))


def positions(wanted: Sequence[Hashable], labels: Sequence[Hashable]) -> np.ndarray:
    """Where each wanted label is among `labels`, or −1. Failing 10, "10" will do."""
    exact = {label: i for i, label in enumerate(labels)}
    spelled = {_spelling(label): i for i, label in enumerate(labels)}
    found = [exact.get(label, spelled.get(_spelling(label), -1)) for label in wanted]
    return np.array(found, np.int32)


def _spelling(label: Hashable) -> Hashable:
    if isinstance(label, tuple):
        return tuple(map(_spelling, label))
    word = cells.text(label)
    return word.removeprefix("+")
