"""How one column of a table becomes numbers, and how those turn back into cells."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import ClassVar, Literal, TypeAlias, TypeVar

import numpy as np
from jax import Array

from jaxlsrl._jax.registry import saved_as
from jaxlsrl.data import cells, ids
from jaxlsrl.data.column import NO_DATE, NO_NUMBER, Column, moments, numbers

Kind: TypeAlias = Literal["measurement", "date", "flag", "blank", "level", "code", "tag", "id"]
Blocks: TypeAlias = Callable[[np.ndarray], np.ndarray]  # from row numbers to their coded columns
Coded = TypeVar("Coded", np.ndarray, Array)

NEW = "<new>"  # what a category that the log never had turns back into


@dataclasses.dataclass(frozen=True)
class Coder:
    """The coding of one source column."""

    path: tuple[Hashable, ...]  # the column's name, and then the keys within its dict cells

    problem: ClassVar[str] = "which cannot be read as it was in the log."

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    @property
    def depth(self) -> int:
        """How many axes one cell has."""
        return 0

    @property
    def kinds(self) -> tuple[Kind, ...]:
        """What each of the coded columns is."""
        raise NotImplementedError

    def code(self, cell: object) -> Sequence[float]:
        """The coded columns of one tidy cell."""
        raise NotImplementedError

    def decode(self, block: np.ndarray) -> np.ndarray:
        """The cells of (rows, width) coded columns."""
        raise NotImplementedError

    def known(self, block: Coded) -> Coded:
        """Which rows hold something that the log could have."""
        return ((block == 0) | (block == 1)).all(axis=-1)  # type: ignore[return-value]

    def blocks(self, column: Column, strict: bool = True) -> Blocks:
        """Codes each distinct cell once. Unless `strict`, a bad cell gives NaN."""

        def code(cell: object) -> Sequence[float]:
            with contextlib.suppress(*(() if strict else (ValueError, TypeError))):
                return self.code(cell)
            return [np.nan] * len(self.kinds)

        column = column.factored()
        table = np.array(column.each(code, self.problem), float).reshape(-1, len(self.kinds))
        return lambda rows: table.take(column.values[rows], axis=0)


@saved_as("number_column")
@dataclasses.dataclass(frozen=True)
class Numbers(Coder):
    """Numbers or lists of them, less an offset. A blank is filled in, and marked beside them."""

    shape: tuple[int, ...] = ()  # of a cell
    offsets: tuple[float, ...] = ()  # for each number in a cell, unless all are 0
    fills: tuple[float, ...] = ()  # likewise
    gaps: tuple[tuple[int, ...], ...] = ()  # for each blank indicator, the numbers that it covers
    integer: bool = dataclasses.field(default=False, compare=False)

    problem = NO_NUMBER

    @property
    def depth(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def kinds(self) -> tuple[Kind, ...]:
        return ("measurement",) * self.size + ("blank",) * len(self.gaps)  # type: ignore[return-value]

    def read(self, column: Column) -> np.ndarray:
        """The column's numbers, with NaN for blanks."""
        return numbers(column).array()

    def parse(self, cell: object) -> cells.Number | None:
        return cells.number(cell)

    def code(self, cell: object) -> Sequence[float]:
        value = self.parse(cell)
        if self.shape or isinstance(value, list):
            values = np.full(self.size, np.nan) if value is None else np.array(value, float)
            return self._coded(values.reshape(1, self.size))[0].tolist()
        # The same as `_coded`, at a tenth of the cost of NumPy's calls.
        if value is None or value != value:
            return (self.fills[0], 1.0) if self.gaps else (np.nan,)
        value = value - self.offsets[0] if self.offsets else value
        return (value, 0.0) if self.gaps else (value,)

    def blocks(self, column: Column, strict: bool = True) -> Blocks:
        try:
            values = self.read(column)
            if column.missing.all():
                values = np.full((len(column), self.size), np.nan)
            if math.prod(values.shape[1:]) != self.size:
                problem = f"but the log's cells held {self.size} number(s)."
                column.refuse(int(column.missing.argmin()), problem)
        except ValueError:
            if strict:
                raise
            return super().blocks(column, strict)
        return lambda rows: self._coded(values[rows].reshape(-1, self.size))

    def _coded(self, values: np.ndarray) -> np.ndarray:
        if self.offsets:
            values = values - np.array(self.offsets)
        if not self.gaps:
            return values
        blank = np.isnan(values)
        marks = [blank[:, gap].any(axis=1) for gap in self.gaps]
        if sum(map(len, self.gaps)) < self.size:  # where the log had no blank, NaN stays
            blank &= np.isin(range(self.size), np.concatenate(self.gaps))
        return np.column_stack([np.where(blank, self.fills, values), *marks])

    def decode(self, block: np.ndarray) -> np.ndarray:
        values = _as_written(block[:, : self.size]) + (self.offsets or 0.0)
        for mark, gap in zip(block[:, self.size :].T, self.gaps, strict=True):
            values[np.ix_(mark == 1, gap)] = np.nan
        if self.integer and (np.abs(values) < 2**63).all() and (values % 1 == 0).all():
            values = values.astype(np.int64)
        return values.reshape(len(block), *self.shape)

    def known(self, block: Coded) -> Coded:
        return (block == block).all(axis=-1)  # type: ignore[return-value]

    def __str__(self) -> str:
        what = f"list of {' × '.join(map(str, self.shape))} numbers" if self.shape else "number"
        shift = f", less {', '.join(f'{x:.15g}' for x in self.offsets)}" if self.offsets else ""
        return what + shift + (", with blanks" if self.gaps else "")


def _as_written(values: np.ndarray) -> np.ndarray:
    """In float64, with a float32 9.99 as 9.99 rather than 9.98999977."""
    wide = values.astype(float)
    if values.dtype != np.float32:
        return wide
    with np.errstate(all="ignore"):
        scale = 10.0 ** np.maximum(6 - np.floor(np.log10(np.abs(wide))), 0)
        short = np.round(wide * scale) / scale
    return np.where(short.astype(np.float32) == values, short, wide)


@saved_as("time_column")
@dataclasses.dataclass(frozen=True)
class Times(Numbers):
    """Dates as seconds from an offset, or lengths of time as seconds."""

    dates: bool = True

    problem = NO_DATE

    @cached_property
    def kinds(self) -> tuple[Kind, ...]:
        first: Kind = "date" if self.dates else "measurement"
        return (first, "blank") if self.gaps else (first,)

    @property
    def _zero(self) -> np.datetime64 | np.timedelta64:
        return np.datetime64(0, "us") if self.dates else np.timedelta64(0, "us")

    def read(self, column: Column) -> np.ndarray:
        if column.missing.all() or (read := moments(column)).missing.all():
            return np.full(len(column), np.nan)
        if read.kind != self._zero.dtype.kind:
            column.refuse(int(read.missing.argmin()), f"but the log's cells each held a {self}.")
        return (read.array() - self._zero) / np.timedelta64(1, "s")

    def parse(self, cell: object) -> float | None:
        moment = cells.moment(cell)
        return None if moment is None else float((moment - self._zero) / np.timedelta64(1, "s"))  # type: ignore[operator]

    def decode(self, block: np.ndarray) -> np.ndarray:
        return np.round(super().decode(block) * 1e6).astype("m8[us]") + self._zero

    def __str__(self) -> str:
        origin = np.datetime64(int(sum(self.offsets)), "s")
        what = f"date, in seconds from {origin}" if self.dates else "length of time, in seconds"
        return what + (", with blanks" if self.gaps else "")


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

    def _position(self, cell: object) -> int:
        found = self._positions.get(None if cell is None else cells.text(cell), -1)
        if found < 0 and (cell is None or cells.is_blank_word(cell)):
            return self._blank_position
        return found

    @cached_property
    def _blank_position(self) -> int:
        """pandas reads "NA" and "None" as blanks, where other libraries keep the word."""
        blanks = [i for i, x in enumerate(self.levels) if x is None or cells.is_blank_word(x)]
        return blanks[0] if len(blanks) == 1 else -1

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
        digits = len(self.kinds) - self.own
        return (
            f"category of {len(self.levels) - (None in self.levels):,} levels"
            + (", with blanks" if None in self.levels else "")
            + (f", in {len(self.kinds)} columns" if digits else "")
        )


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


@saved_as("id_column")
@dataclasses.dataclass(frozen=True)
class Ids(Coder):
    """State ids in two words; see `ids`. A log's ids are all integers, or else all text."""

    integer: bool = False

    problem = "but a state id cannot be blank."

    @cached_property
    def spellings(self) -> dict[int, object]:
        """The ids behind the hashes. They are neither compared nor saved."""
        return {}

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return ("id", "id")

    def identity(self, cell: object) -> object:
        """What is encoded for this cell."""
        if cell is None:
            raise ValueError(cell)
        if isinstance(cell, float) and abs(cell) >= 2**53:
            raise ValueError("State ids must be integers or strings: a float may have lost digits.")
        word = cells.text(cell)
        if self.integer and cells.INTEGER.fullmatch(word):
            return cells.number(word)
        return cell if isinstance(cell, str) else word

    def code(self, cell: object) -> Sequence[float]:
        return divmod(ids.code(self.identity(cell)), 2**32)

    def blocks(self, column: Column, strict: bool = True) -> Blocks:
        if self.integer and column.kind in "iu" and not column.missing.any():
            return lambda rows: ids.encode(column.values[rows])
        return super().blocks(column, strict)

    def decode(self, block: np.ndarray) -> np.ndarray:
        bits = ids.bits(block)
        if self.integer and not self.spellings:
            return bits.astype(np.int64)
        distinct, index = np.unique(bits, return_inverse=True)
        return np.fromiter((self.spellings.get(x, NEW) for x in distinct.tolist()), object)[index]

    def known(self, block: Coded) -> Coded:
        return (block == block).all(axis=-1)  # type: ignore[return-value]

    def __str__(self) -> str:
        return "state id"
