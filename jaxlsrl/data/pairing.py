"""Putting a table's rows in time order, and finding which row follows which."""

from typing import NamedTuple

import numpy as np

from jaxlsrl.data.columns import Column


class Sequence(NamedTuple):
    """A table's rows in order."""

    row: np.ndarray  # the row's number in the table
    episode: np.ndarray  # which value of the episode column it has
    gap_after: np.ndarray  # whether the time column skips a step after it


def in_order(rows: np.ndarray, episode: Column | None, time: Column | None) -> Sequence:
    """Episodes keep the table's order, or follow their ids if they are interleaved.

    A row without a time, which can only hold a last observation, goes last in its episode.
    """
    group = np.zeros(len(rows), int)
    if episode is not None:
        episode.require(rows)
        ids = episode.values[rows]
        group = np.unique(ids.astype(str) if ids.dtype == object else ids, return_inverse=True)[1]
        runs = np.cumsum(np.append(False, group[1:] != group[:-1]))
        group = runs if runs[-1] == group.max() else group
    keys = [group] if time is None else [time.values[rows], time.missing[rows], group]
    order = np.lexsort(keys)
    rows, group = rows[order], group[order]
    gap_after = np.zeros(len(rows), bool)
    if time is not None:
        known = ~time.missing[rows]
        adjacent = (group[1:] == group[:-1]) & known[1:] & known[:-1]
        steps = np.diff(time.values[rows])
        if (repeated := adjacent & (time.values[rows][1:] == time.values[rows][:-1])).any():
            problem = "as does another row of its episode. Drop duplicates, or pass `episode`."
            time.refuse(rows[repeated.argmax() + 1], problem)
        # Only a step counter shows a missing row; a clock may tick unevenly.
        if steps.dtype.kind in "iuf" and 2 * (steps[adjacent] == 1).sum() > adjacent.sum():
            gap_after[:-1] = adjacent & (steps >= 2)
    return Sequence(rows, group, gap_after)


def positions(first: np.ndarray) -> np.ndarray:
    """Each row's position since the last row marked `first`."""
    index = np.arange(len(first))
    return index - np.maximum.accumulate(np.where(first, index, 0))


def episode_starts(
    sequence: Sequence, ended: np.ndarray, observation_only: np.ndarray
) -> np.ndarray:
    """Which rows begin an episode. A row that holds only an observation closes the one before."""
    after_end = (ended[:-1] & ~observation_only[1:]) | observation_only[:-1]
    return np.append(True, after_end | (sequence.episode[1:] != sequence.episode[:-1]))


def following(values: np.ndarray) -> np.ndarray:
    """Each row's successor; the last row has itself."""
    return np.concatenate([values[1:], values[-1:]])
