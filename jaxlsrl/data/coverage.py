"""Where on a two-dimensional map a log has rows."""

from collections.abc import Sequence

import numpy as np

from jaxlsrl.data.joining import recode
from jaxlsrl.data.space import Observations, Space
from jaxlsrl.data.transitions import Transitions


def logged_rows(data: Transitions | Observations, space: Space) -> np.ndarray:
    """(T, d) finite observations as `space` codes them, without a log's padding."""
    if isinstance(data, Transitions):
        data = np.asarray(recode(data, space).obs)[np.asarray(data.weight) > 0]
    rows = np.asarray(space.observations(data), float).reshape(-1, *space.obs_shape)
    rows = rows[np.isfinite(rows).all(axis=1)]
    if not len(rows):
        raise ValueError("data has no finite observations.")
    return rows


def limits(values: np.ndarray | None, given: tuple[float, float] | None) -> tuple[float, float]:
    """The given range, or one around all but the wildest of the values."""
    if given is not None:
        return given
    if values is None:
        raise ValueError("Pass the log as data, or both xlim and ylim.")
    low, high = np.quantile(values, [0.002, 0.998])
    margin = 0.05 * (high - low) or 0.5
    return low - margin, high + margin


def nearest_rows(
    points: np.ndarray, ranges: Sequence[tuple[float, float]], side: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each cell of a (side, side) map, the nearest of (T, 2) points on it, and its distance.

    Distances are shares of the map's width. Points count as the centres of their cells, so the
    search takes one axis at a time, and its cost does not grow with T.
    """
    low, high = np.transpose(ranges)
    cells = np.rint((points - low) / (high - low) * (side - 1))
    inside = np.flatnonzero(((cells >= 0) & (cells < side)).all(axis=1))
    owner = np.full((side, side), -1)
    owner[tuple(cells[inside].astype(int).T)] = inside
    squared = np.where(owner < 0, np.inf, 0).astype(np.float32)
    gaps = np.subtract.outer(*[np.arange(side, dtype=np.float32)] * 2) ** 2
    for _ in range(2):
        through = squared[:, None, :] + gaps
        owner = np.take_along_axis(owner, through.argmin(axis=2), axis=1).T
        squared = through.min(axis=2).T
    return owner, np.sqrt(squared) / (side - 1)
