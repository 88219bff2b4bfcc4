"""Putting a table's rows in time order, and finding which row follows which."""

from typing import NamedTuple

import numpy as np

from jaxlsrl.data.column import Column


class Sequence(NamedTuple):
    """A table's rows in order."""

    row: np.ndarray  # the row's number in the table
    episode: np.ndarray  # which value of the episode column it has
    gap_after: np.ndarray  # whether the time column skips a step after it


def in_order(rows: np.ndarray, episode: Column | None, time: Column | None, ties: bool) -> Sequence:
    """Episodes keep the table's order, or follow their ids if they are interleaved.

    A row without a time, which can only hold a last observation, goes last in its episode.
    Two rows of an episode may share a time only if `ties` are allowed.
    """
    group = np.zeros(len(rows), int)
    if episode is not None:
        episode.require(rows)
        group = episode.take(rows).ranks()
        runs = np.cumsum(np.append(False, group[1:] != group[:-1]))
        group = runs if runs[-1] == group.max() else group
    keys = [group] if time is None else [time.values[rows], time.missing[rows], group]
    order = np.lexsort(keys)
    rows, group = rows[order], group[order]
    gap_after = np.zeros(len(rows), bool)
    if time is not None and not ties:
        known = ~time.missing[rows]
        adjacent = (group[1:] == group[:-1]) & known[1:] & known[:-1]
        steps = np.diff(time.values[rows])
        if (repeated := adjacent & (time.values[rows][1:] == time.values[rows][:-1])).any():
            problem = "as does another row of its episode. Drop duplicates, or pass `episode`."
            time.refuse(rows[repeated.argmax() + 1], problem)
        # Only a step counter shows a missing row; a clock, such as Unix time, may tick unevenly.
        counts = time.kind in "iuf" and (time.values[rows][known] < 1e9).all()
        if counts and 2 * (steps[adjacent] == 1).sum() > adjacent.sum():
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


def endings(
    sequence: Sequence,
    only_obs: np.ndarray,
    ended: np.ndarray,
    cut: np.ndarray,
    time_limit: int | None,
    clock: Column | None,
    includes_cuts: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which rows begin an episode, which are terminal, and which are cut short."""
    # A flag on a last observation describes the step that led to it.
    arrives = np.append(only_obs[1:] & (sequence.episode[1:] == sequence.episode[:-1]), False)
    ended, cut = ((x | arrives & following(x)) & ~only_obs for x in (ended, cut))
    first = episode_starts(sequence, ended | cut, only_obs)
    if time_limit is not None:
        position = positions(first)
        if clock is not None and sequence.gap_after.any():  # missing rows were steps too
            time = clock.values[sequence.row]
            position = time - time[np.arange(len(first)) - position]
        cut = cut | ((position + 1) % time_limit == 0) & ~only_obs
        first = episode_starts(sequence, ended | cut, only_obs)
    if includes_cuts:
        return first, ended & ~cut, cut
    if cut.any() and ended[cut].all():
        raise ValueError(
            "Every truncated row is also marked terminal, so that flag seems to include time "
            "limits. If it does, pass it as `done`; if not, no row needs `truncated`."
        )
    return first, ended, cut


class Pairs(NamedTuple):
    """Which of a sequence's rows give a transition, and where each finds its next state."""

    row: np.ndarray
    keep: np.ndarray
    final: np.ndarray  # terminal
    successor: np.ndarray  # whether the following row is the next step
    dropped: dict[str, np.ndarray]  # for each reason, the table rows that are not kept

    @property
    def following(self) -> np.ndarray:
        """The table row after each kept one, or its own where there is none."""
        return self.row[(np.arange(len(self.row)) + self.successor)[self.keep]]


def pair_rows(
    sequence: Sequence,
    only_obs: np.ndarray,
    first: np.ndarray,
    final: np.ndarray,
    needs_successor: np.ndarray,
) -> Pairs:
    """Keeps each row with an action, unless its next state must come from a row that is missing."""
    successor = ~np.append(first[1:], True) & ~sequence.gap_after
    lost = ~only_obs & ~final & ~successor & needs_successor
    keep, row = ~only_obs & ~lost, sequence.row
    if not keep.any():
        raise ValueError(
            "There are no rows with a next observation. Check `episode` and `next_obs`."
        )
    dropped = {
        "only an observation": row[only_obs],
        "no following row in its episode": row[lost & ~sequence.gap_after],
        "the following time step is missing": row[lost & sequence.gap_after],
    }
    return Pairs(row, keep, final, successor, dropped)
