"""Columns of a pandas, polars or pyarrow table, or of a dict, read as people really save them."""

import json
import re
from collections import Counter
from datetime import UTC, datetime
from typing import Any, NamedTuple, NoReturn

import numpy as np

_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True)
_FLAGS |= dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False)
_NO_NUMBER = {"nan", "na", "n/a", "#n/a", "null", "none", "<na>"}
_INTEGER = re.compile(r"[-+]?\d+")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_NUMBER_LIKE = re.compile(r"[\W_]{0,2}\d[\d\W]*([eE][-+]?\d+)?")  # 1,5 and $3 and 12% too


class Column(NamedTuple):
    """A column's cells. Where a cell is `missing`, its value is a placeholder."""

    name: str
    values: np.ndarray
    missing: np.ndarray

    def refuse(self, row: int, problem: str) -> NoReturn:
        value = self.values[row : row + 1].tolist()[0]
        raise ValueError(f"Column {self.name!r} holds {value!r} in row {row}, {problem}")

    def require(self, rows: np.ndarray) -> None:
        """Raises if any of these row numbers has no value."""
        if len(empty := rows[self.missing[rows]]):
            raise ValueError(f"Column {self.name!r} has no value in row {empty.min()}.")


class Table:
    """Finds columns whatever their letter case or stray spaces.

    `table[name]` gives clean values, so that a rule such as `table["reward"] == 0` holds for text.
    """

    def __init__(self, source: Any) -> None:
        names = getattr(source, "column_names", None)
        names = getattr(source, "columns", source) if names is None else names
        if isinstance(source, str | list | np.ndarray) or not hasattr(names, "__iter__"):
            raise TypeError(
                f"table must be a data frame or a dict of columns, not {type(source).__name__}. "
                "Read a file with pandas, polars or pyarrow first."
            )
        self._source, self._names, self._rows = source, list(names), -1

    def column(self, name: Any) -> Column:
        source = self._source[self._resolve(name)]
        values = _cells(source)
        if self._rows not in (-1, len(values)):
            raise ValueError(f"Column {name!r} has {len(values)} rows, but others {self._rows}.")
        self._rows = len(values)
        if values.dtype.kind in "OUST":
            return _from_objects(str(name), values.tolist())
        if values.shape[1:] == (1,):
            values = values[:, 0]
        missing = np.isnan(values) if values.dtype.kind in "fmM" else np.zeros(values.shape, bool)
        return Column(str(name), values, np.asarray(missing.all(axis=tuple(range(1, values.ndim)))))

    def __getitem__(self, name: Any) -> np.ndarray:
        column = self.column(name)
        if column.values.dtype == object and all(
            str(x).lower() in _FLAGS and not _NUMBER.fullmatch(str(x))
            for x in column.values[~column.missing]
        ):
            return flags(column).values
        _, values, missing = labels(column)
        if values.dtype.kind in "iuf" and values.ndim == 1 and missing.any():
            return np.where(missing, np.nan, values)
        return values

    def __getattr__(self, name: str) -> np.ndarray:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def _resolve(self, name: Any) -> Any:
        matches = [known for known in self._names if known == name]
        matches = matches or [known for known in self._names if _plain(known) == _plain(name)]
        if len(matches) > 1:
            raise ValueError(f"Column {name!r} is ambiguous: the table has {matches}.")
        if matches:
            return matches[0]
        for separator in ";\t|,":
            if any(_plain(name) in map(_plain, str(x).split(separator)) for x in self._names):
                raise ValueError(
                    f"There is no column {name!r}: several were read as one. Read the file with "
                    f"the separator {separator!r} (for a semicolon, also check the decimal mark)."
                )
        raise ValueError(
            f"There is no column {name!r}. The table has {self._names}. If those are not its "
            "headers, check the file's header row and encoding."
        )


def _plain(name: Any) -> str:
    return str(name).strip().strip("\ufeff\"'").strip().casefold()


def _cells(source: Any) -> np.ndarray:
    if isinstance(source, list | tuple):
        return np.fromiter(source, object, len(source))
    values = np.asarray(source)
    as_list = getattr(source, "to_pylist", None) or getattr(source, "to_list", None)
    if as_list and values.dtype.kind == "f" and values.ndim == 1 and np.isnan(values).any():
        return _cells(as_list())  # NumPy would round 64-bit integers that stand beside nulls
    return values


def _from_objects(name: str, cells: list[Any]) -> Column:
    cells = [_tidy(cell) for cell in cells]
    missing = np.array([cell is None for cell in cells], bool)
    filler = next((cell for cell in cells if cell is not None), 0.0)
    cells = [filler if cell is None else cell for cell in cells]
    return Column(name, _typed(cells), missing)


def _tidy(cell: Any) -> Any:
    """The cell as a plain Python value, or None if it is blank."""
    if isinstance(cell, np.ndarray | np.generic) or hasattr(cell, "__array__"):
        cell = np.asarray(cell).tolist()
    if isinstance(cell, bytes):
        cell = cell.decode()
    if isinstance(cell, str):
        return cell.strip() or None
    if isinstance(cell, list | tuple):
        return cell or None
    is_null = type(cell).__name__ in ("NAType", "NaTType") or cell != cell
    return None if is_null else cell


def _typed(cells: list[Any]) -> np.ndarray:
    """An array of the cells' common numeric type, or else of objects."""
    kinds = set(map(type, cells))
    if kinds <= {int, float} or kinds == {bool}:
        values = np.array(cells)
        if kinds != {int} or values.dtype.kind != "f":
            return values
    return np.fromiter(cells, object, len(cells))


def _parsed(column: Column, parse: Any, problem: str) -> Column:
    """Applies `parse` to the cells. It returns None for a blank, and raises on a bad one."""
    cells = []
    for row, cell in enumerate(column.values.tolist()):
        try:
            cells.append(None if column.missing[row] else parse(cell))
        except (ValueError, TypeError, KeyError):
            column.refuse(row, problem)
    return _from_objects(column.name, cells)


def _number(cell: Any) -> Any:
    if isinstance(cell, list | tuple):
        return [np.nan if (x := _number(item)) is None else x for item in cell]
    if not isinstance(cell, str):
        return cell if cell is None or isinstance(cell, int) else float(cell)
    text = cell.strip().replace("−", "-")
    if text.lower() in _NO_NUMBER:
        return None
    # A list as JSON, Python or NumPy prints it; "(1)" is no tuple, but an accountant's −1.
    if text[0] == "[" or (text[0] == "(" and ", " in text):
        spaced = text if "," in text else re.sub(r"(?<=[\d.\]])\s+(?=[-\d\[])", ",", text)
        quoted = re.sub(r"[^\s,()\[\]\"']+", lambda item: f'"{item[0]}"', spaced)
        return _number(json.loads(f"[{quoted[1:-1]}]"))
    if text.lower() in ("true", "false"):
        return int(text.lower() == "true")
    return int(text) if _INTEGER.fullmatch(text) else float(text)


def numbers(column: Column) -> Column:
    """Numbers, or lists of equal length as a second axis."""
    if column.values.dtype.kind in "mM":
        column.refuse(0, "which is a time, not a number.")
    if column.values.dtype != object:
        return column
    column = _parsed(column, _number, "which is no number. Check the decimal mark and units.")
    cells = column.values.tolist()
    if column.values.dtype != object or not any(isinstance(cell, list) for cell in cells):
        return column
    sizes = [len(cell) if isinstance(cell, list) else None for cell in cells]
    usual = Counter(sizes).most_common(1)[0][0]
    for row, size in enumerate(sizes):
        if size != usual and not column.missing[row]:
            column.refuse(row, f"but most of its cells hold {usual or 'a single'} number(s).")
    values = np.array(cells)
    return column._replace(values=values[:, 0] if values.shape[1:] == (1,) else values)


def flags(column: Column) -> Column:
    """Booleans, from true and false in their usual spellings."""
    if column.values.dtype.kind in "biuf" and np.isin(column.values[~column.missing], (0, 1)).all():
        return column._replace(values=(column.values == 1) & ~column.missing)
    column = _parsed(column, lambda x: _FLAGS[str(x).lower()], "which is neither true nor false.")
    return column._replace(values=column.values.astype(bool) & ~column.missing)


def labels(column: Column) -> Column:
    """Names of things: numbers if every cell reads as one, and otherwise the cells as they are."""
    if column.values.dtype == object:
        cells = column.values[~column.missing].tolist()
        if any(isinstance(x, list | tuple) or str(x)[0] == "[" for x in cells[:1]):
            return numbers(column)
        texts = {str(cell) for cell in cells}
        numeric = {text for text in texts if _NUMBER.fullmatch(text)}
        if numeric and all(text.lower() in _NO_NUMBER for text in texts - numeric):
            # "007" is a name: as a number it would come back changed, or merge with "7".
            if not any(re.match(r"0\d", text) for text in numeric):
                column = numbers(column)
        elif 2 * sum(bool(_NUMBER_LIKE.fullmatch(text)) for text in texts) > len(texts):
            numbers(column)  # mostly numbers, so this names the cell that is not one
    return _whole(column)


def _whole(column: Column) -> Column:
    """Undoes the reading of integers as floats, which blank cells cause."""
    values = column.values
    if values.dtype.kind != "f" or values.ndim != 1:
        return column
    values = np.where(column.missing, 0, values)
    large = np.abs(values).max(initial=0)
    if not np.isfinite(large) or (values != np.floor(values)).any():
        return column
    if large >= 2 ** (np.finfo(values.dtype).nmant + 1):
        column.refuse(
            int(np.abs(values).argmax()),
            "which as a float may have lost digits. Read it as integers or text.",
        )
    if column.missing.any() or large > 2**24:
        return column._replace(values=values.astype(np.int64))
    return column


def times(column: Column) -> Column:
    """Values that sort in time order: numbers, dates, or dates in ISO 8601."""
    if column.values.dtype != object:
        return (
            _whole(column) if np.nanmax(column.values.astype(float), initial=0) < 2**53 else column
        )
    if _NUMBER.fullmatch(str(column.values[0])):
        return times(numbers(column)._replace(name=column.name))

    def instant(cell: Any) -> float:
        moment = datetime.fromisoformat(str(cell))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

    return _parsed(column, instant, "which is neither a number nor an ISO 8601 date.")
