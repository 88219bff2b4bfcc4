"""Columns by name, from a pandas, polars or pyarrow table, or from a dict."""

import importlib
from collections.abc import Hashable, Mapping
from typing import Any, Protocol

import numpy as np

from jaxlsrl.data import cells, column
from jaxlsrl.data.column import Column

LIBRARIES = ("pandas", "polars", "pyarrow")


class Frame(Protocol):
    """A data frame, or a dict of columns."""

    def __getitem__(self, name: Any, /) -> Any: ...


def library_of(source: object) -> str:
    """The package whose table or column this is, or "dict"."""
    packages = (kind.__module__.partition(".")[0] for kind in type(source).__mro__)
    return next((package for package in packages if package in LIBRARIES), "dict")


def is_frame(source: object) -> bool:
    return hasattr(type(source), "columns")


def make_frame(columns: Mapping[Any, np.ndarray], library: str, zones: Mapping[Any, str]) -> Frame:
    """A table of that library. Further axes become list cells, and dates go from UTC to `zones`."""
    if zones:
        import narwhals

        frame: Any = narwhals.from_native(make_frame(columns, library, {}))  # type: ignore[call-overload]
        in_utc = {name: narwhals.col(name).dt.replace_time_zone("UTC") for name in zones}
        moved = (in_utc[name].dt.convert_time_zone(zone) for name, zone in zones.items())
        return frame.with_columns(*moved).to_native()
    if library == "dict":
        return dict(columns)
    module = importlib.import_module(library)
    if library == "pandas":
        return module.DataFrame({k: x if x.ndim == 1 else list(x) for k, x in columns.items()})
    lists = {k: x.tolist() if x.ndim > 1 or x.dtype == object else x for k, x in columns.items()}
    if library == "polars":
        return module.DataFrame(lists, nan_to_null=True, strict=False)
    return module.table({k: module.array(x, from_pandas=True) for k, x in lists.items()})


def read_column(name: str, source: Any) -> Column:
    """A series, array or list. Nulls, NaN, masks and empty text are all missing values."""
    if library_of(source) != "dict" and not is_frame(source):
        return _of_series(name, source)
    if isinstance(source, list | tuple | range):
        return column.of_objects(name, source)
    values = np.asanyarray(source)
    if values.ndim == 0:
        raise ValueError(f"Column {name!r} must hold one value for each row, but is {source!r}.")
    if values.dtype.kind in "OUST":
        flat = values[:, 0] if values.shape[1:] == (1,) else values
        return column.of_objects(name, flat.tolist())
    if not np.ma.is_masked(values):
        return column.of_array(name, np.asarray(values))
    if values.ndim > 1:
        return column.of_array(name, np.ma.filled(values.astype(float), np.nan))
    return column.of_array(name, np.ma.getdata(values), np.ma.getmaskarray(values))


def _as_series(source: Any) -> Any:
    """A narwhals series, which hides the differences between the libraries; or None."""
    if library_of(source) == "dict":
        return None
    import narwhals

    if library_of(source) == "pyarrow" and not hasattr(source, "chunks"):
        source = importlib.import_module("pyarrow").chunked_array([source])
    series = narwhals.from_native(source, series_only=True, pass_through=True)
    return series if isinstance(series, narwhals.Series) else None


def _of_series(name: str, source: Any) -> Column:
    import narwhals

    if (series := _as_series(source)) is None:  # an index, or an array of pandas
        return column.of_objects(name, list(source))
    dtype = series.dtype
    if dtype.is_integer() or dtype == narwhals.Boolean:
        # Filled first, since NumPy would round 64-bit integers that stand beside nulls.
        missing = series.is_null().to_numpy()
        filled = series.fill_null(0 if dtype.is_integer() else False) if missing.any() else series
        return column.of_array(name, filled.to_numpy(), missing)
    if dtype.is_float() or dtype in (narwhals.Datetime, narwhals.Duration):
        values = series.to_numpy()
        if values.dtype != object:
            return column.of_array(name, values)
    is_text = dtype in (narwhals.String, narwhals.Categorical, narwhals.Enum)
    if not is_text or str(getattr(source, "dtype", "")) == "object" or series.is_null().all():
        return column.of_objects(name, series.to_list())
    if hasattr(source, "factorize"):  # several times as fast as what narwhals does for pandas
        index, levels = source.factorize(use_na_sentinel=False)
        return column.of_levels(name, levels.tolist(), index.astype(np.int32))
    series = series.cast(narwhals.String) if dtype == narwhals.String else series  # from a view
    levels = series.drop_nulls().unique(maintain_order=True).to_list()
    index = series.replace_strict(levels, [*range(len(levels))], default=len(levels))
    levels += [None] * bool(series.null_count())
    return column.of_levels(name, levels, index.to_numpy().astype(np.int32))


class Table:
    """Finds columns whatever their letter case or stray spaces.

    `table[name]` gives clean values, so that a rule such as `table["reward"] == 0` holds for text.
    """

    def __init__(self, source: Frame) -> None:
        if hasattr(type(source), "collect"):
            raise TypeError("This table is lazy. Pass table.collect().")
        names: Any = getattr(type(source), "column_names", None) and source.column_names  # type: ignore[attr-defined]
        names = getattr(source, "columns", source) if names is None else names
        if isinstance(source, str | list | np.ndarray) or not hasattr(names, "__iter__"):
            raise TypeError(
                f"table must be a data frame or a dict of columns, not {type(source).__name__}. "
                "Read a file with pandas, polars or pyarrow first."
            )
        self._source, self._names, self._rows = source, list(names), -1
        self._library = library_of(source)

    @property
    def library(self) -> str:
        return self._library

    def column(self, name: Hashable) -> Column:
        return self.checked(read_column(str(name), self._source[self.resolve(name)]))

    @property
    def is_numbered(self) -> bool:
        """Whether a column has a number for a name."""
        return any(isinstance(name, int) for name in self._names)

    def __len__(self) -> int:
        """The length of the columns that have been read."""
        return self._rows

    def checked(self, read: Column) -> Column:
        """The column, if it is as long as the others."""
        if self._rows not in (-1, len(read)):
            raise ValueError(f"Column {read.name!r} has {len(read)} rows, but others {self._rows}.")
        self._rows = len(read)
        return read

    def is_categorical(self, name: Hashable) -> bool:
        """Whether the column's own type says that it holds categories."""
        return type(self._type(name)).__name__ in ("Categorical", "Enum")

    def time_zone(self, name: Hashable) -> str | None:
        return getattr(self._type(name), "time_zone", None)

    def _type(self, name: Hashable) -> object:
        return getattr(_as_series(self._source[self.resolve(name)]), "dtype", None)

    def __getitem__(self, name: Hashable) -> np.ndarray:
        read = self.column(name)
        filled = [cell for cell in read.present if not cells.is_blank_word(cell)]
        words = {cells.text(cell).lower() for cell in filled}
        if words and all(x in cells.FLAG_WORDS and not cells.NUMBER.fullmatch(x) for x in words):
            return column.flags(read).values
        if filled and (cells.is_list(filled[0]) or column.spells_numbers(filled)):
            return column.numbers(read).array()
        return (read if read.levels is None else column.names(read)).array()

    def __getattr__(self, name: str) -> np.ndarray:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def resolve(self, name: Hashable) -> Hashable:
        """The table's own spelling of a column's name."""
        matches = [known for known in self._names if known == name]
        matches = matches or [known for known in self._names if plain(known) == plain(name)]
        if len(matches) > 1:
            raise ValueError(f"Column {name!r} is ambiguous: the table has {matches}.")
        if matches:
            return matches[0]
        for separator in ";\t|,":
            if any(plain(name) in map(plain, str(x).split(separator)) for x in self._names):
                raise ValueError(
                    f"There is no column {name!r}: several were read as one. Read the file with "
                    f"the separator {separator!r} (for a semicolon, also check the decimal mark)."
                )
        raise ValueError(
            f"There is no column {name!r}. The table has {self._names}. If those are not its "
            "headers, check the file's header row and encoding."
        )


def plain(name: Hashable) -> str:
    """A header without the differences that do not count."""
    return str(name).strip().strip("\ufeff\"'").strip().casefold()
