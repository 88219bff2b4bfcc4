"""`Column`: the cells of one column, from any library, and their readings as one type."""

import contextlib
import dataclasses
import re
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np

from jaxlsrl.data import cells, labels

T = TypeVar("T")

NO_NUMBER = "which is no number. Check the decimal mark and units."
NO_DATE = "which is no ISO 8601 date, such as 2024-01-31. Parse the dates when reading the file."
NO_RECORD = "but other cells hold dicts."


@dataclasses.dataclass(frozen=True)
class Column:
    """Where a row is `missing`, its value is a placeholder.

    Text and other objects are listed once in `levels`, so that each is parsed and stored once.
    """

    name: str
    values: np.ndarray  # numbers or times; or with `levels`, positions in it
    missing: np.ndarray
    levels: Sequence[object] | None = None
    rows: np.ndarray | None = None  # each row's number in the table, after `take`

    def __len__(self) -> int:
        return len(self.missing)

    @property
    def kind(self) -> str:
        """NumPy's letter for the type of the cells."""
        return self.values.dtype.kind if self.levels is None else "O"

    @property
    def present(self) -> list[object]:
        """The levels that are not blank."""
        return [level for level in self.levels or () if level is not None]

    def refuse(self, row: int, problem: str) -> NoReturn:
        value = (
            cells.tidy(self.values[row]) if self.levels is None else self.levels[self.values[row]]
        )
        row = row if self.rows is None else self.rows[row]
        raise ValueError(f"Column {self.name!r} holds {value!r:.200} in row {row}, {problem}")

    def refuse_level(self, level: object, problem: str) -> NoReturn:
        self.refuse(int(self.where(lambda cell: cell is level).argmax()), problem)

    def require(self, rows: np.ndarray, hint: str = "") -> None:
        """Raises if any of these row numbers has no value."""
        if len(empty := rows[self.missing[rows]]):
            row = (empty if self.rows is None else self.rows[empty]).min()
            raise ValueError(f"Column {self.name!r} has no value in row {row}.{hint}")

    def where(self, test: Callable[[object], bool]) -> np.ndarray:
        """Which rows have a level that passes the test."""
        if self.levels is None:
            return np.zeros(len(self), bool)
        return np.array([test(level) for level in self.levels], bool)[self.values]

    def counts(self, key: Callable[[object], T]) -> Counter[T]:
        """How many rows have each `key` of a cell that is not blank."""
        column, counts = self.factored(), Counter[T]()
        for level, count in zip(
            column.levels or (), np.bincount(column.values).tolist(), strict=False
        ):
            if level is not None:
                counts[key(level)] += count
        return counts

    def take(self, rows: np.ndarray) -> "Column":
        """These row numbers, with only the levels that they have."""
        values, levels = self.values[rows], self.levels
        if levels is not None:
            used = np.bincount(values, minlength=len(levels)) > 0
            if not used.all():
                values = (np.cumsum(used, dtype=np.int32) - 1)[values]
                levels = [levels[i] for i in np.flatnonzero(used).tolist()]
        numbers = rows if self.rows is None else self.rows[rows]
        return Column(self.name, values, self.missing[rows], levels, numbers)

    def factored(self) -> "Column":
        """The same cells, as `levels`."""
        if self.levels is not None:
            return self
        if self.values.ndim > 1:
            distinct, index = self.values, np.arange(len(self))
        else:
            distinct, index = np.unique(self.values, return_inverse=True)
        levels = [cells.tidy(x) for x in (distinct if self.kind in "mM" else distinct.tolist())]
        if self.missing.any():
            levels, index = [*levels, None], np.where(self.missing, len(levels), index)
        column = dataclasses.replace(self, values=index, levels=levels)
        return column.take(np.arange(len(self)))

    def ranks(self) -> np.ndarray:
        """Each row's place among the distinct cells, in sorted order."""
        if self.levels is None:
            return np.unique(self.values, return_inverse=True)[1]
        keys = [labels.order(level) for level in self.levels]
        rank = {key: i for i, key in enumerate(sorted(set(keys)))}
        return np.array([rank[key] for key in keys])[self.values]

    def each(self, parse: Callable[[object], T], problem: str) -> list[T]:
        """`parse` of each level. Where it raises, the error names the first such cell."""
        results = []
        for level in self.levels or ():
            try:
                results.append(parse(level))
            except (ValueError, TypeError, OverflowError):
                self.refuse_level(level, problem)
        return results

    def parsed(self, parse: Callable[[object], object], problem: str = "") -> "Column":
        """The column of parsed cells, as an array if they allow it. None is a blank."""
        column = self.factored()
        levels = column.each(lambda x: None if x is None else parse(x), problem)
        return dataclasses.replace(_of_levels(self.name, levels, column.values), rows=self.rows)

    def part(self, key: object) -> "Column":
        """What a column of dicts holds under `key`."""
        column = self.factored()
        parts = column.each(lambda cell: cells.part(cell, key), NO_RECORD)
        taken = of_objects(f"{self.name}.{key}", parts).take(column.values)
        return dataclasses.replace(taken, rows=self.rows)

    def array(self) -> np.ndarray:
        """The cells, with NaN, NaT or None for blanks."""
        if self.levels is not None:
            return np.fromiter(self.levels, object, len(self.levels))[self.values]
        if not self.missing.any() or (
            self.kind == "f" and np.isnan(self.values[self.missing]).all()
        ):
            return self.values
        blank = self.values.dtype.type("NaT", "s") if self.kind in "mM" else np.nan
        return np.where(self.missing, blank, self.values.T).T


def of_array(name: str, values: np.ndarray, missing: np.ndarray | None = None) -> Column:
    """A column of numbers or times, with one row or more to each cell."""
    if values.shape[1:] == (1,):
        values = values[:, 0]
    if values.dtype.kind == "c":
        raise ValueError(f"Column {name!r} holds complex numbers. Split them into two columns.")
    if values.dtype.kind == "V":  # bfloat16 and its like
        values = values.astype(np.float32)
    if missing is None:
        missing = np.zeros(len(values), bool)
    if values.dtype.kind in "fmM":
        missing = missing | np.isnan(values).all(axis=tuple(range(1, values.ndim)))
    return Column(name, values, missing)


def of_objects(name: str, objects: Sequence[object]) -> Column:
    """A column of Python values."""
    kinds = set(map(type, objects))
    if kinds and kinds <= {list, tuple, np.ndarray}:
        with contextlib.suppress(ValueError):  # of unequal lengths
            first = np.asarray(objects[0])
            if first.dtype.kind in "biuf" and (values := np.array(objects)).dtype.kind in "biuf":
                return of_array(name, values)
    if list in kinds and kinds <= {list, type(None)}:
        with contextlib.suppress(TypeError):  # so that equal lists are parsed once
            distinct, index = _factor([tuple(x) if isinstance(x, list) else x for x in objects])
            return of_levels(
                name, [list(x) if isinstance(x, tuple) else x for x in distinct], index
            )
    if kinds <= {float}:
        return of_array(name, np.array(objects, float))
    try:
        return of_levels(name, *_factor(objects))
    except TypeError:  # dicts and arrays have no hash
        return of_levels(name, objects, np.arange(len(objects)))


def _factor(objects: Sequence[object]) -> tuple[list[object], np.ndarray]:
    position = {cell: i for i, cell in enumerate(dict.fromkeys(objects))}
    return list(position), np.fromiter(map(position.__getitem__, objects), np.int32, len(objects))


def of_levels(name: str, levels: Sequence[object], index: np.ndarray) -> Column:
    """The column whose cells are `levels[index]`."""
    return _of_levels(name, [cells.tidy(level) for level in levels], index)


def _of_levels(name: str, levels: list[object], index: np.ndarray) -> Column:
    missing = np.array([level is None for level in levels], bool)[index]
    filler = next((level for level in levels if level is not None), 0.0)
    kinds = set(map(type, levels)) - {type(None)}
    if kinds <= {int, float, bool} or kinds in ({np.datetime64}, {np.timedelta64}):
        values = np.array([filler if level is None else level for level in levels])
        # NumPy makes floats of integers that share no type, which would lose their last digits.
        if values.dtype != object and (kinds != {int} or values.dtype.kind != "f"):
            return of_array(name, values[index], missing)
    return Column(name, index, missing, levels)


def joined(parts: Sequence[Column]) -> Column:
    """The rows of several columns, one after another."""
    if len(parts) == 1:
        return parts[0]
    missing = np.concatenate([part.missing for part in parts])
    kinds = {part.kind for part in parts}
    alike = len({part.values.shape[1:] for part in parts}) == 1
    if alike and "O" not in kinds and (len(kinds) == 1 or kinds <= set("bif")):
        return Column(parts[0].name, np.concatenate([part.values for part in parts]), missing)
    levels: list[object] = []
    index = []
    for part in map(Column.factored, parts):
        index.append(part.values + len(levels))
        levels += part.levels or ()
    return of_objects(parts[0].name, levels).take(np.concatenate(index))


def numbers(column: Column, problem: str = NO_NUMBER) -> Column:
    """Numbers, or lists of one shape as further axes."""
    if column.kind in "mM":
        column.refuse(int(column.missing.argmin()), "which is a time. Divide it by a unit of time.")
    if column.levels is None:
        return column
    if (read := _at_once(column, _plain_numbers)) is not None:
        return read
    found = column.each(lambda x: None if (x := cells.number(x)) is None else _shaped(x), problem)
    shapes = [getattr(x, "shape", ()) for x in found if x is not None]
    usual = Counter(shapes).most_common(1)[0][0] if shapes else ()
    for level, x in zip(column.levels, found, strict=True):
        if x is not None and getattr(x, "shape", ()) != usual:
            size = " × ".join(map(str, usual)) or "a single"
            column.refuse_level(level, f"but most of its cells hold {size} number(s).")
    filler = next((x for x in found if x is not None), 0.0)
    values = np.array([filler if x is None else x for x in found])
    values = values.astype(float) if values.dtype == object else values
    missing = np.array([x is None for x in found], bool)[column.values]
    read = of_array(column.name, values[column.values], missing)
    return dataclasses.replace(read, rows=column.rows)


def _at_once(column: Column, parse: Callable[[list[str]], np.ndarray]) -> Column | None:
    """Parses clean text in one call, which is ten times as fast as cell by cell; or else None."""
    words: list[Any] = column.present
    if set(map(type, words)) != {str}:
        return None
    try:
        values = parse(words)
    except (ValueError, OverflowError):
        return None
    place = np.cumsum([level is not None for level in column.levels or ()]) - 1
    read = of_array(column.name, values[place[column.values]], column.missing)
    return dataclasses.replace(read, rows=column.rows)


def _plain_numbers(words: list[str]) -> np.ndarray:
    if not re.fullmatch(r"[-+\d.eE ]*", text := "".join(words)):
        raise ValueError
    kind = float if re.search("[.eE]", text) else int
    return np.fromiter(map(kind, words), kind, len(words))


def _plain_dates(words: list[str]) -> np.ndarray:
    if min(map(len, words)) < len("2024-01-31") or any(word[4] != "-" for word in words):
        raise ValueError
    with warnings.catch_warnings(action="ignore"):  # that it converts other time zones to UTC
        return np.array(words, "M8[us]")


def _shaped(x: cells.Number) -> float | np.ndarray:
    return np.array(x) if isinstance(x, list) else x


def flags(column: Column) -> Column:
    """Booleans, from true and false in their usual spellings."""
    if column.kind not in "biuf" or not np.isin(column.values[~column.missing], (0, 1)).all():
        column = column.parsed(cells.flag, "which is neither true nor false.")
    return dataclasses.replace(column, values=((column.values.T == 1) & ~column.missing).T)


def moments(column: Column) -> Column:
    """Dates, or lengths of time."""
    if column.kind in "mM":
        return column
    read = _at_once(column, _plain_dates)
    return column.parsed(cells.moment, NO_DATE) if read is None else read


def times(column: Column) -> Column:
    """Values that sort in time order: numbers, dates, or dates in ISO 8601."""
    if column.levels is not None:
        words = (str(x).strip() for x in column.present if not cells.is_blank_word(x))
        column = numbers(column) if cells.NUMBER.fullmatch(next(words, "")) else moments(column)
    return column


def spells_numbers(levels: Sequence[object]) -> bool:
    """Whether these names can be read as numbers, with none changed or merged with another.

    "007" would come back as 7, and "1.10" would become "1.1".
    """
    words = {cells.text(level) for level in levels}
    return (
        all(cells.NUMBER.fullmatch(word) and not re.match(r"\W?0\d", word) for word in words)
        and len({cells.number(word) for word in words}) == len(words)
        and not any(re.fullmatch(r"\d+[eE]\d+", word) for word in words)  # a hexadecimal code
    )


def names(column: Column) -> Column:
    """Names of things: numbers if that loses nothing, and otherwise the cells without padding."""
    if column.levels is not None and spells_numbers(column.present):
        column = column.parsed(cells.number)
    elif column.levels is not None:
        column = column.parsed(lambda cell: cell.strip() if isinstance(cell, str) else cell)
    return whole(column)


def whole(column: Column) -> Column:
    """Undoes the reading of integers as floats, which blank cells cause."""
    if column.kind != "f" or column.values.ndim != 1:
        return column
    values = np.where(column.missing, 0, column.values)
    large = np.abs(values).max(initial=0)
    if not np.isfinite(large) or (values != np.floor(values)).any():
        return column
    if large >= 2 ** (np.finfo(values.dtype).nmant + 1):
        column.refuse(
            int(np.abs(values).argmax()),
            "which as a float may have lost digits. Read it as integers or text.",
        )
    if column.missing.any() or large > 2**24:
        return dataclasses.replace(column, values=values.astype(np.int64))
    return column
