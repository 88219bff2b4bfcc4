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
        return (block == block).all(axis=-1) & super().known(block[..., self.size :])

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


@saved_as("id_column")
@dataclasses.dataclass(frozen=True)
class Ids(Coder):
    """State ids in two words; see `ids`. A log's ids are all integers, or else all text."""

    integer: bool = False
    trimmed: bool = False  # whether spaces around an id are no part of it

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
        return cell if isinstance(cell, str) and not self.trimmed else word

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
