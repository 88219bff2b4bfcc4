"""What a reader made of a table."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True)
class Report:
    """What became of a table's rows and columns. Print it to see.

    Attributes:
        rows: the table row of each transition.
        dropped: for each reason, the table rows that gave no transition.
        changed: for each reason, the table rows that were made terminal or given less weight.
        columns: how each observation column was read.
    """

    rows: np.ndarray
    dropped: dict[str, np.ndarray]
    changed: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    columns: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def kept(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        dropped = [f"dropped {len(rows):,}: {why}" for why, rows in self.dropped.items()]
        changed = [f"{len(rows):,} {why}" for why, rows in self.changed.items()]
        columns = [f"  {name}: {reading}" for name, reading in self.columns.items()]
        return "\n".join(["; ".join([f"kept {self.kept:,} rows", *dropped, *changed]), *columns])
