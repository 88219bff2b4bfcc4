"""The coders of columns whose cells are choices: flags, categories and lists of tags."""

import dataclasses
from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np

from jaxlsrl._jax.registry import saved_as
from jaxlsrl.data import cells
from jaxlsrl.data.coders import NEW, Blocks, Coded, Coder, Kind
from jaxlsrl.data.column import Column


@saved_as("flag_column")
@dataclasses.dataclass(frozen=True)
class Flags(Coder):
    """True and false as 1 and 0. Any other word is a new category, halfway between them."""

    blanks: bool = False
    words: tuple[Hashable, Hashable] = (False, True)  # as the log spelled them

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return ("flag", "blank") if self.blanks else ("flag",)

    def code(self, cell: object) -> Sequence[float]:
        try:
            value: float | None = cells.flag(cell)
        except ValueError:
            value = 0.5
        if self.blanks:
            return (value or 0.0, value is None)
        return (0.5 if value is None else value,)

    def decode(self, block: np.ndarray) -> np.ndarray:
        index = np.where(self.known(block), block[:, 0] + 2 * block[:, 1:].sum(axis=1), 3)
        words = np.array([*self.words, None, NEW], object)
        return (words if (index > 1).any() else np.array(self.words))[index.astype(int)]

    def __str__(self) -> str:
        return "flag, with blanks" if self.blanks else "flag"


@saved_as("category_column")
@dataclasses.dataclass(frozen=True)
class Categories(Coder):
    """A column for each of the first `own` levels, and binary digits that number the others.

    None is the level of blanks. A new category gets the mean of the levels' codes.
    """

    levels: tuple[Hashable, ...] = ()
    own: int = 0
    slips: int = dataclasses.field(default=0, compare=False)  # rare spellings of these levels

    @cached_property
    def kinds(self) -> tuple[Kind, ...]:
        return ("level",) * self.own + ("code",) * (len(self.levels) - self.own).bit_length()  # type: ignore[return-value]

    @cached_property
    def _table(self) -> np.ndarray:
        index = np.arange(len(self.levels))[:, None]
        digits = np.maximum(index - self.own + 1, 0) >> np.arange(len(self.kinds) - self.own) & 1
        table = np.hstack([index == np.arange(self.own), digits]).astype(np.float32)
        return np.vstack([table, np.minimum(table.mean(axis=0), 0.999)])  # never a level's code

    @cached_property
    def _positions(self) -> dict[str | None, int]:
        keys = [None if level is None else cells.text(level) for level in self.levels]
        return {key: i for i, key in enumerate(keys)}

    @cached_property
    def _loose_positions(self) -> dict[str | None, int]:
        found: dict[str | None, int] = {}
        for i, key in enumerate(map(_loose_key, self.levels)):
            found[key] = -1 if key in found else i
        return found

    def _position(self, cell: object) -> int:
        found = self._positions.get(None if cell is None else cells.text(cell))
        return self._loose_positions.get(_loose_key(cell), -1) if found is None else found

    def code(self, cell: object) -> Sequence[float]:
        return self._table[self._position(cell)].tolist()

    def blocks(self, column: Column, strict: bool = True) -> Blocks:
        column = column.factored()
        positions = np.array(column.each(self._position, self.problem), int)
        return lambda rows: self._table.take(positions[column.values[rows]], axis=0)

    def decode(self, block: np.ndarray) -> np.ndarray:
        own, digits = block[:, : self.own], block[:, self.own :]
        number = digits @ 2.0 ** np.arange(digits.shape[1])
        index = np.where(number > 0, self.own + number - 1, own @ np.arange(self.own))
        index = np.where(self.known(block), index, -1).astype(int)
        return np.fromiter((*self.levels, NEW), object)[index]

    def __str__(self) -> str:
        digits, count = len(self.kinds) - self.own, len(self.levels) - (None in self.levels)
        return (
            f"category of {count:,} level{'s' * (count != 1)}"
            + (", with blanks" if None in self.levels else "")
            + (f", in {len(self.kinds)} columns" if digits else "")
            + (f"; {self.slips} rare spelling(s) taken for the usual one" if self.slips else "")
        )


def _loose_key(cell: object) -> str | None:
    """pandas reads "NA" and "None" as blanks, where other libraries keep the word."""
    if cell is None or cells.is_blank_word(cell):
        return None
    if (word := cells.text(cell)).isdigit():
        return word.lstrip("0")  # read as a number, the postal code 02134 loses its zero
    return cells.loose(word) if len(word) > 2 else word  # "Aa" and "AA" are two codes


@saved_as("tag_column")
@dataclasses.dataclass(frozen=True)
class Tags(Coder):
    """Lists of words: a column for each tag, one for any other word, and one for blanks."""

    tags: tuple[str, ...] = ()
    others: bool = False  # whether the log had words beyond `tags`

    problem = "but the log's cells held lists of words."

    @property
    def depth(self) -> int:
        return 1

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return ("tag",) * (len(self.tags) + 1) + ("blank",)  # type: ignore[return-value]

    def code(self, cell: object) -> Sequence[float]:
        words = cells.tags(cell)
        marks = [tag in (words or ()) for tag in self.tags]
        return [*marks, sum(marks) < len(words or ()), words is None]

    def decode(self, block: np.ndarray) -> np.ndarray:
        words = np.array([*self.tags, NEW], object)
        lists = (None if row[-1] else words[row[:-1]].tolist() for row in block == 1)
        return np.fromiter(lists, object, len(block))

    def known(self, block: Coded) -> Coded:
        return (block[..., -2] == 0) | self.others

    def __str__(self) -> str:
        return f"list of tags, {len(self.tags)} with a column of their own"
