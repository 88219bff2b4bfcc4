"""What the search over continuous states learns, and how that becomes a policy.

All weights here are on a constant, then each set of kernels, then the logger's supports.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlsrl.auto.regression import Components
from jaxlsrl.features.from_log import Kernels
from jaxlsrl.planners.core.solution import Status


class Learned(NamedTuple):
    """A fit to the whole log."""

    q: np.ndarray  # (A, n)
    ranking: np.ndarray  # (A, n) what the policy acts on
    status: int
    iterations: int
    residual: float


@dataclasses.dataclass(frozen=True)
class Plan:
    """The rankings that one method learns from each half of the log, and its fit to all of it."""

    kernels: tuple[Kernels, ...]
    halves: np.ndarray  # (2, A, n)
    learn: Callable[[], Learned]

    def blended(self, other: "Plan", share: float) -> "Plan":
        """The weighted mean of two plans, in which `other` has this share."""

        def mean(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            edges = [1, -first.shape[-2]]
            a, b = np.split((1 - share) * first, edges, -1), np.split(share * second, edges, -1)
            return np.concatenate([a[0] + b[0], a[1], b[1], a[2] + b[2]], axis=-1)

        def learn() -> Learned:
            a, b = self.learn(), other.learn()
            return Learned(
                mean(a.q, b.q),
                mean(a.ranking, b.ranking),
                b.status if a.status == Status.CONVERGED else a.status,
                a.iterations + b.iterations,
                max(a.residual, b.residual),
            )

        kernels = self.kernels + other.kernels
        return Plan(kernels, mean(self.halves, other.halves), functools.cache(learn))


def values_of(components: Components, weights: np.ndarray) -> np.ndarray:
    """Q, from (A, m) weights on the components."""
    return np.pad(components.on_kernels(weights), [(0, 0), (0, len(weights))])


def ranking_of(components: Components, weights: np.ndarray, tau: float) -> np.ndarray:
    """The advantages plus τ times the supports, from (A, m) weights on the components."""
    advantages = components.on_kernels(weights - weights.mean(axis=0))
    return np.column_stack([advantages, tau * np.eye(len(weights))])
