"""Which columns tell states apart: those that values depend on, and those that actions move."""

from typing import NamedTuple

import numpy as np

from jaxlsrl.features.from_log import kernels

_CENTERS = 192
_ROUNDS = 4
_FAINT = 0.25  # factors below this are mostly noise, which many columns would add up


class Steps(NamedTuple):
    """Rows of a log on the host, with (T, d) scaled columns for states."""

    here: np.ndarray
    ahead: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    decay: np.ndarray
    weight: np.ndarray


def relevance(rng: np.random.Generator, steps: Steps) -> np.ndarray:
    """A (d,) factor of at most 1 for each column."""
    moved, factors = _moved(steps), np.ones(steps.here.shape[1])
    for _ in range(_ROUNDS):  # each fit is sharper for what the last one shrank
        slopes = _value_slopes(rng, steps, factors)
        factors = (slopes / slopes.max()) ** 0.3 if slopes.any() else factors
    factors = np.maximum(factors, moved)
    return factors * np.minimum(factors / _FAINT, 1)


def _value_slopes(rng: np.random.Generator, steps: Steps, factors: np.ndarray) -> np.ndarray:
    """The mean squared slope of the logger's value function along each column, by LSTD."""
    bumps = kernels(rng, steps.here, _CENTERS, factors, width=2.0)
    phi, next_phi = (np.pad(bumps.rows(x), ((0, 0), (1, 0)), constant_values=1) for x in steps[:2])
    weighted = phi.T * steps.weight.astype(float)
    penalty = np.pad(bumps.overlap(), (1, 0)) + 1e-6 * np.eye(_CENTERS + 1)
    matrix = weighted @ (phi - steps.decay[:, None] * next_phi) + penalty
    weights = np.linalg.solve(matrix, weighted @ steps.reward)
    return (bumps.slopes(steps.here[:: len(phi) // 4096 + 1], weights[1:]) ** 2).mean(axis=0)


def _moved(steps: Steps) -> np.ndarray:
    """From 0 to 1, how far actions move each column, directly or through another column.

    Another policy visits other values of these, even where the logger's value ignores them.
    """
    going = steps.decay > 0
    here, columns = steps.here[going].astype(float), steps.here.shape[1]
    if len(here) < 2 * columns:
        return np.zeros(columns)
    taken = np.unique(steps.action[going], return_inverse=True)[1]
    inputs = np.column_stack([here, np.eye(taken.max() + 1)[taken]])
    change = steps.ahead[going] - here
    inputs, change = inputs - inputs.mean(axis=0), change - change.mean(axis=0)
    gram = inputs.T @ inputs / len(here)
    effects = np.linalg.solve(gram + 1e-3 * np.eye(len(gram)), inputs.T @ change / len(here))
    variance = change.var(axis=0) + 1e-12
    direct = (effects[columns:] * (gram[columns:, columns:] @ effects[columns:])).sum(axis=0)
    direct = np.clip(direct / variance - 4 * (len(gram) - columns) / len(here), 0, 1)
    through = np.minimum(effects[:columns] ** 2 * np.diag(gram)[:columns, None] / variance, 1)
    return 0.7 * np.maximum(direct, (direct[:, None] * through).max(axis=0)) ** 0.25
