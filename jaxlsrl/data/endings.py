"""Endings that a log has not flagged."""

from types import ModuleType
from typing import TypeVar

import numpy as np
from jax import Array

Counts = TypeVar("Counts", np.ndarray, Array)


def unflagged_endings(xp: ModuleType, arrivals: Counts, departures: Counts) -> Counts:
    """Which states of a log with no terminal row are reached again and again, and never left.

    A thin log has many successors that it merely never got round to, and some of those recur by
    chance. So the more of them there are, the more arrivals an ending needs.

    Args:
        xp: `numpy`, or `jax.numpy` under a trace.
        arrivals, departures: for each state, the summed weight of the rows that reach or leave it.

    >>> unflagged_endings(np, np.array([9.0, 9, 1]), np.array([9.0, 0, 0])).tolist()
    [False, True, False]
    """
    never_left = (departures == 0) & (arrivals > 0)
    return never_left & (arrivals >= 3 + xp.log2(1 + (never_left & (arrivals < 2)).sum()))


def rows_that_end(
    obs: np.ndarray, next_obs: np.ndarray, weight: np.ndarray, cut: np.ndarray
) -> np.ndarray:
    """Which rows lead to an unflagged ending. Those known to be `cut` short are no sign of one."""
    here, there = _hashes(obs), _hashes(next_obs)
    stuck = np.flatnonzero(~np.isin(there, here[weight > 0], kind="sort"))
    state = np.unique(there[stuck], return_inverse=True)[1]
    arrivals = np.bincount(state, (weight * ~cut)[stuck])
    ends = np.zeros(len(obs), bool)
    ends[stuck] = unflagged_endings(np, arrivals, np.zeros_like(arrivals))[state]
    return ends


def _hashes(rows: np.ndarray) -> np.ndarray:
    """64 bits for each row, since sorting whole rows takes many times as long."""
    rows = rows.reshape(len(rows), -1)
    factors = np.random.default_rng(0).integers(2**64, size=rows.shape[1], dtype=np.uint64) | 1
    hashes = []
    for chunk in np.array_split(rows, rows.size // 2**18 + 1):
        words = (chunk + 0).view(f"u{rows.itemsize}").astype(np.uint64)  # −0 + 0 is 0
        hashes.append((words ^ words >> 32) @ factors)
    return np.concatenate(hashes)
