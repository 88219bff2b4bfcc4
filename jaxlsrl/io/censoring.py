"""Keeping the chance of an ending true, where rows that go on are dropped for want of a successor.

A log that stops at an extract date loses the last row of everyone who stayed, but a leaver's last
row needs no successor. Kept whole, those would make endings look more common than they are. So a
terminal row counts only as much as the share of continuing rows that is kept at the same time.
"""

import numpy as np

_LEAST_SHARE = 0.01  # a smaller loss is not worth weights that are no longer whole numbers


def shares(
    final: np.ndarray, lost: np.ndarray, weight: np.ndarray, clocks: list[np.ndarray]
) -> np.ndarray:
    """A factor for each row's weight, which is below 1 only for terminal rows.

    Args:
        final, lost: the terminal rows, and the continuing ones that have no successor.
        clocks: the rows' times by each clock. The one that best explains the losses is used.
    """
    factor = np.ones(len(final))
    if not final.any() or weight[lost].sum() < 2:
        return factor
    best = np.inf
    for clock in clocks:
        period = _periods(clock, lost)
        going, gone = (np.bincount(period, weight * rows) for rows in (~final, lost))
        loss = gone / np.maximum(going, np.finfo(float).tiny)
        if (unexplained := float(gone @ (1 - loss))) < best:
            loss = np.where((gone >= 2) & (loss >= _LEAST_SHARE), loss, 0)
            best, factor = unexplained, np.where(final, 1 - loss[period], 1)
    # Endings that come only at the last step are how the task works, and are all there is to go by.
    return factor if factor[final].any() else np.ones(len(final))


def _periods(clock: np.ndarray, lost: np.ndarray) -> np.ndarray:
    """Numbers the quantiles of the losses' times, and the stretches between them."""
    times = np.sort(clock[lost])
    edges = np.unique(
        times[np.linspace(0, len(times) - 1, min(len(times) // 8, 64) + 2, dtype=int)]
    )
    return np.searchsorted(edges, clock, "left") + np.searchsorted(edges, clock, "right")
