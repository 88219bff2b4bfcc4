"""What the automatic `fit` tries, and how it reports on it."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlsrl.data.transitions import Transitions
from jaxlsrl.planners.fqi import return_range

_LONGEST_HORIZON = 1000


class Candidate(NamedTuple):
    """One thing that was tried. `share` is its part in the returned policy."""

    settings: tuple[tuple[str, Any], ...]
    score: float
    share: float


@dataclasses.dataclass(frozen=True)
class SelectionReport:
    """What the automatic `fit` tried and chose."""

    features: str
    criterion: str  # what the scores are
    candidates: tuple[Candidate, ...]
    value: float | None = None  # the discounted value, free of luck, for discrete states

    def rows(self) -> list[dict[str, Any]]:
        """One dict a candidate, ready for a data frame."""
        return [dict(x.settings, score=x.score, share=x.share) for x in self.candidates]

    def __repr__(self) -> str:
        rows = self.rows()
        cells = [
            [f"{x:.3g}" if isinstance(x, float) else str(x) for x in row.values()] for row in rows
        ]
        lines = ["".join(f"{cell:>12}" for cell in line) for line in [list(rows[0]), *cells]]
        value = [] if self.value is None else [f"value: {self.value:.4g}"]
        return "\n".join([f"features: {self.features}", f"score: {self.criterion}", *lines, *value])


def worst_return(data: Transitions, discount: Any) -> Array:
    """What a cautious planner assumes wherever the log is silent."""
    return return_range(data, jnp.minimum(discount, 1 - 1 / _LONGEST_HORIZON))[0]
