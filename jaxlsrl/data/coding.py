"""`Coding`: a table's observation columns by name, to rows of numbers and back."""

import dataclasses
import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any

import jax
import numpy as np

from jaxlsrl._jax.registry import saved_as
from jaxlsrl.data import cells, frames, ids
from jaxlsrl.data.categories import Flags
from jaxlsrl.data.coders import Blocks, Coded, Coder, Ids, Kind, Numbers
from jaxlsrl.data.column import Column
from jaxlsrl.data.frames import Frame, Table

_CHUNK = 2**19  # numbers written at a time, which stay in the cache


@saved_as("coding")
@dataclasses.dataclass(frozen=True)
class Coding:
    """How a log's observations were made from named columns.

    Attributes:
        columns: a coder for each source column, in the order of the coded ones.
        shape: that of one coded observation.
        library: whose data frame the log was, or "dict".
        zones: the name and time zone of each column that had one.
    """

    columns: tuple[Coder, ...]
    shape: tuple[int, ...]
    library: str = dataclasses.field(default="dict", compare=False)
    zones: tuple[tuple[Hashable, str], ...] = dataclasses.field(default=(), compare=False)

    @classmethod
    def of(cls, columns: Sequence[Coder]) -> "Coding":
        """The coding that puts these columns side by side."""
        return cls(tuple(columns), (sum(len(coder.kinds) for coder in columns),))

    def __hash__(self) -> int:
        return hash((len(self.columns), self.shape))  # every compiled call asks for it

    def __repr__(self) -> str:
        return f"Coding({'; '.join(f'{x.name}: {x}' for x in self.columns)})"

    @property
    def readings(self) -> dict[str, str]:
        """How each source column is read, in words."""
        return {coder.name: str(coder) for coder in self.columns}

    @cached_property
    def kinds(self) -> tuple[Kind, ...]:
        """What each coded column is."""
        return tuple(kind for coder in self.columns for kind in coder.kinds)

    @cached_property
    def sources(self) -> tuple[str, ...]:
        """The name of each coded column's source."""
        return tuple(coder.name for coder in self.columns for _ in coder.kinds)

    @cached_property
    def slices(self) -> tuple[slice, ...]:
        """Where each of `columns` lies in a coded row."""
        ends = [0, *itertools.accumulate(len(coder.kinds) for coder in self.columns)]
        return tuple(itertools.starmap(slice, itertools.pairwise(ends)))

    @cached_property
    def names(self) -> tuple[Hashable, ...]:
        """The table's columns. Ids that came from no table have none."""
        return tuple(dict.fromkeys(coder.path[0] for coder in self.columns if coder.path))

    @cached_property
    def is_plain(self) -> bool:
        """Whether the coded rows are what `Transitions` makes of the cells without a coding."""
        return all(
            type(x) is Ids
            or (type(x) is Flags and not x.blanks)
            or (type(x) is Numbers and not x.offsets and not x.gaps)
            for x in self.columns
        )

    @cached_property
    def _integer(self) -> bool:
        return self.is_plain and all(type(x) is not Numbers or x.integer for x in self.columns)

    def agrees_with(self, other: "Coding") -> bool:
        """Whether both give the same numbers. A single column's name does not matter."""
        if self == other:
            return True
        if not (self.is_plain and other.is_plain):
            return False
        if isinstance(ours := self.columns[0], Ids) and isinstance(theirs := other.columns[0], Ids):
            return (ours.integer, ours.trimmed) == (theirs.integer, theirs.trimmed)
        a, b = ([frames.plain(name) for name in x.sources] for x in (self, other))
        return a == b or len(self.columns) == len(other.columns) == 1

    def unnamed(self) -> "Coding | None":
        """The coding of one column's cells, for when the cells are the observations themselves."""
        columns = tuple(dataclasses.replace(x, path=x.path[1:]) for x in self.columns)
        if isinstance(ours := self.columns[0], Ids) and isinstance(theirs := columns[0], Ids):
            theirs.spellings.update(ours.spellings)
            return Coding(columns, self.shape) if ours.spellings else None
        return Coding(columns, self.shape) if columns[0].path else None

    def leaves(self, columns: Sequence[Column]) -> list[Column]:
        """The source of each coder, from the table's columns in the order of `names`."""
        read = dict(zip(self.names, columns, strict=True))
        return [reduce(Column.part, x.path[1:], read[x.path[0]]) for x in self.columns]

    def require_readable(self, leaves: Sequence[Column]) -> None:
        """Raises for the first cell that has no code."""
        for coder, leaf in zip(self.columns, leaves, strict=True):
            coder.blocks(leaf)
            if isinstance(coder, Numbers) and not coder.gaps:
                leaf.require(np.arange(len(leaf)), " The other log had no blanks in it.")

    def encoder(self, leaves: Sequence[Column], strict: bool = True) -> Blocks:
        """A function from row numbers to coded floats. Unless `strict`, a bad cell gives NaN."""
        blocks = [x.blocks(leaf, strict) for x, leaf in zip(self.columns, leaves, strict=True)]
        dtype, step = self._type_for(leaves), max(_CHUNK // len(self.kinds), 1)

        def encode(rows: np.ndarray) -> np.ndarray:
            coded = shareable((len(rows), len(self.kinds)), dtype)
            with np.errstate(over="ignore"):  # an overflow is reported afterwards, with its row
                for at in range(0, len(rows), step):
                    for block, place in zip(blocks, self.slices, strict=True):
                        coded[at : at + step, place] = block(rows[at : at + step])
            return coded.reshape(len(rows), *self.shape)

        return encode

    def encode(self, leaves: Sequence[Column]) -> np.ndarray:
        """All the rows, coded."""
        return self.narrowed(self.encoder(leaves)(np.arange(len(leaves[0]))))

    @property
    def _exact_type(self) -> np.dtype:
        """A float type that holds all that is kept of the coded values."""
        return np.dtype(float) if self._integer else jax.dtypes.canonicalize_dtype(float)

    def _type_for(self, leaves: Sequence[Column]) -> np.dtype:
        """`_exact_type`, except that columns of float32 stay so."""
        if self.is_plain and all(leaf.kind in "biuf" for leaf in leaves):
            common = np.result_type(*(leaf.values for leaf in leaves))
            return common if common == np.float32 else self._exact_type
        return self._exact_type

    def narrowed(self, coded: np.ndarray) -> np.ndarray:
        """Integers stay integers, of which float32 would merge the large ones."""
        if isinstance(self.columns[0], Ids):
            return coded.astype(np.uint32)
        if self._integer and -(2**31) <= coded.min(initial=0) <= coded.max(initial=0) < 2**31:
            whole = coded.astype(np.int32)
            if (whole == coded).all():
                return whole
        return ids.to_float(coded)

    def by_name(self, obs: Any) -> np.ndarray:
        """Codes a data frame, a dict of columns, or a dict that is one observation."""
        if not isinstance(obs, Mapping):
            return self.encode(self.leaves([*map(Table(obs).column, self.names)]))
        if any(isinstance(x, jax.core.Tracer) for x in obs.values()):
            raise ValueError("Code columns with policy.space.observations before tracing them.")
        if len(self.names) == 1 and self.columns[0].path[1:2] and self.names[0] not in obs:
            obs = {self.names[0]: obs}  # a cell of the one column of dicts
        if not all(name in obs for name in self.names):
            obs = {name: obs[Table(obs).resolve(name)] for name in self.names}
        if self._is_one(obs):
            return self._one(obs)
        return self.encode([*self._leaves_of_batch(obs)])

    def _leaves_of_batch(self, obs: Mapping[Any, Any]) -> Iterator[Column]:
        table = Table(obs)
        for coder in self.columns:
            source, path = _descend(obs, coder.path)
            column = table.checked(frames.read_column(coder.name, source))
            yield reduce(Column.part, path, column)

    def _is_one(self, obs: Mapping[Any, Any]) -> bool:
        """Whether a dict holds cells rather than columns."""
        fits = True
        for coder in self.columns:
            value, path = _descend(obs, coder.path)
            if (depth := _depth(value)) == 0 and value is not None:
                return True
            fits &= depth <= (0 if path else coder.depth)
        return fits

    def _one(self, obs: Mapping[Any, Any]) -> np.ndarray:
        row: list[float] = []
        for coder in self.columns:
            cell, path = _descend(obs, coder.path)
            try:
                for key in path:
                    cell = cells.part(cells.tidy(cell), key)
                row += coder.code(cells.tidy(cell))
            except (ValueError, TypeError):
                many = _depth(cell) > coder.depth
                problem = "but the dict's other values are single cells." if many else coder.problem
                raise ValueError(f"Column {coder.name!r} holds {cell!r}, {problem}") from None
        return self.narrowed(np.array(row, self._exact_type)).reshape(self.shape)

    def by_position(self, obs: np.ndarray) -> np.ndarray:
        """Codes an array that holds the cells in the log's order. Coded rows are left alone."""
        sizes = [getattr(coder, "size", 1) for coder in self.columns]
        numeric = obs.dtype.kind in "biuf" and not isinstance(self.columns[0], Ids)
        is_coded = numeric and obs.shape[-1:] == self.shape
        if is_coded and sizes == [1] and obs.ndim == 1:  # or else a batch of just that length
            is_coded = bool(self.known(obs))
        if is_coded or (numeric and len(self.kinds) == sum(sizes)):
            return obs
        if len(sizes) == 1 and obs.size and isinstance(x := obs.flat[0], str) and cells.is_list(x):
            sizes = [1]  # each string spells a whole cell
        if sizes == [1] and (obs.shape[-1:] != (1,) or not self.shape or "id" in self.kinds):
            obs = obs[..., None]
        if obs.shape[-1:] != (sum(sizes),):
            return obs
        parts = np.split(obs.reshape(-1, sum(sizes)), np.cumsum(sizes)[:-1], axis=1)
        leaves = map(frames.read_column, (coder.name for coder in self.columns), parts)
        return self.encode(list(leaves)).reshape(obs.shape[:-1] + self.shape)

    def without_offsets(self, obs: Coded) -> Coded:
        """Subtracts the offsets from numbers that still have them, and so are far too large."""
        if not self._offsets.any():
            return obs
        xp: Any = np if isinstance(obs, np.ndarray) else jax.numpy
        shifted = obs - self._offsets.reshape((1,) * (obs.ndim - len(self.shape)) + self.shape)
        return xp.where(abs(shifted) < abs(obs), shifted, obs)

    @cached_property
    def _offsets(self) -> np.ndarray:
        offsets = np.zeros(len(self.kinds))
        for coder, place in zip(self.columns, self.slices, strict=True):
            if type(coder) is Numbers:
                offsets[place][: len(coder.offsets)] = coder.offsets
        return offsets

    def known(self, obs: Coded) -> Coded:
        """Whether each coded observation is free of new categories and unexpected blanks."""
        flat = obs.reshape(*obs.shape[: obs.ndim - len(self.shape)], math.prod(self.shape))
        each = (x.known(flat[..., at]) for x, at in zip(self.columns, self.slices, strict=True))
        return reduce(lambda a, b: a & b, each)

    def require_finite(self, obs: np.ndarray) -> None:
        """Raises for the first coded observation that holds a NaN or an infinity."""
        for row, place in np.argwhere(~np.isfinite(obs.reshape(-1, len(self.kinds))))[:1]:
            raise ValueError(
                f"No action could be chosen: column {self.sources[place]!r} is blank, NaN or "
                f"infinite in row {row}. A number may be blank only where the log had blanks."
            )

    def decode(self, obs: np.ndarray) -> list[np.ndarray]:
        """The cells of each source column, for a batch of coded observations."""
        flat = obs.reshape(-1, len(self.kinds))
        return [x.decode(flat[:, at]) for x, at in zip(self.columns, self.slices, strict=True)]

    def as_frame(self, obs: np.ndarray) -> Frame:
        """A batch of coded observations as the kind of table that the log was."""
        paths = [coder.path for coder in self.columns]
        return frames.make_frame(_nested(paths, self.decode(obs)), self.library, dict(self.zones))


def shareable(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array on a 64-byte boundary, which JAX can take over on a CPU without a copy."""
    size = math.prod(shape) * dtype.itemsize
    space = np.empty(size + 64, np.uint8)
    return space[-space.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _depth(value: Any) -> int:
    """How many axes lists or arrays have."""
    if isinstance(value, list | tuple):
        item = next((x for x in value if x is not None), None)
        return 1 + max(_depth(item), cells.is_list(item))
    if isinstance(value, str | bytes | Mapping) or not hasattr(value, "__len__"):
        return 0
    if isinstance(value, np.ndarray) and value.dtype == object:
        return _depth(value.tolist())
    is_series = frames.library_of(value) != "dict"  # and so a column, whatever its cells hold
    return np.iinfo(int).max if is_series else getattr(value, "ndim", 1)


def _descend(obs: Any, path: tuple[Hashable, ...]) -> tuple[Any, tuple[Hashable, ...]]:
    """Follows `path` through dicts as far as they go, and returns the rest of it."""
    while path and (isinstance(obs, Mapping) or (type(obs) is tuple and type(path[0]) is int)):
        record: Mapping[Any, Any] = dict(enumerate(obs)) if isinstance(obs, tuple) else obs
        obs, path = record.get(path[0]), path[1:]
    return obs, path


def _nested(paths: list[tuple[Hashable, ...]], values: list[np.ndarray]) -> dict[Any, np.ndarray]:
    """Columns by name, with those from one column of dicts put together again."""
    columns = {}
    for name in dict.fromkeys(path[0] for path in paths):
        own = [i for i, path in enumerate(paths) if path[0] == name]
        columns[name] = values[own[0]]
        if len(paths[own[0]]) > 1:
            parts = _nested([paths[i][1:] for i in own], [values[i] for i in own])
            rows = zip(*(part.tolist() for part in parts.values()), strict=True)
            columns[name] = np.fromiter((dict(zip(parts, x, strict=True)) for x in rows), object)
    return columns
