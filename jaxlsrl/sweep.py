"""`sweep`: one trial, over seeds and a grid of settings, on every device."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import jax
import numpy as np
from jax import Array

from jaxlsrl._jax import platforms
from jaxlsrl._jax.functions import freeze
from jaxlsrl._jax.programs import Program, program_for
from jaxlsrl._jax.types import PyTree
from jaxlsrl.checks import require_count
from jaxlsrl.progress import progress_bar

_PROBE = 64  # trials in a GPU's first compilation, which tells how much memory each takes
_Columns: TypeAlias = dict[str, np.ndarray]


def sweep(
    trial: Callable[..., PyTree],
    seeds: int | Sequence[int],
    grid: Mapping[str, Sequence[object]] | None = None,
    *,
    memory: float = 2e9,
    chunk: int | None = None,
    progress: bool = True,
) -> dict[str, np.ndarray | list[np.ndarray]]:
    """Runs `trial(key, **settings)` for each seed and each combination of the grid's values.

    Every combination gets the same keys, `jax.random.key(seed)`.

    Args:
        trial: a JAX function that returns arrays, in any pytree.
        seeds: how many, or which.
        grid: the values of each setting. Numbers and arrays are traced and share one compilation;
            strings, booleans, None and functions get one each.
        memory: the bytes that the trials running on a device at one time may take.
        chunk: how many trials to run in one call, in place of a choice by `memory`.
        progress: False shows none.

    Returns:
        Columns with one entry a trial, ready for `pandas.DataFrame`: the settings, "seed", and the
        trial's outputs by their key or field names ("result" for a bare one). Under
        `jax.distributed` the hosts share the trials, and each gets all the results.

    Example:
        >>> table = lsrl.sweep(lambda key, size: 2 * size, 1, {"size": [1.0, 3.0]}, progress=False)
        >>> table["result"].tolist()
        [2.0, 6.0]
    """
    require_count(chunk=chunk)
    axes = {name: list(values) for name, values in (grid or {}).items()}
    if "seed" in axes:
        raise ValueError("The grid cannot have a setting named 'seed'.")
    axes["seed"] = list(range(seeds) if isinstance(seeds, int | np.integer) else seeds)
    if empty := [name for name, values in axes.items() if not values]:
        raise ValueError(f"There is nothing to sweep: {empty[0]} has no values.")
    indices = np.indices([len(values) for values in axes.values()]).reshape(len(axes), -1)
    index = dict(zip(axes, indices, strict=True))
    traced = {name: np.array(values) for name, values in axes.items() if _is_numeric(values)}
    for name, values in traced.items():
        narrow = jax.dtypes.canonicalize_dtype(values.dtype)
        if values.dtype.kind != "f" and not np.array_equal(values.astype(narrow), values):
            raise ValueError(
                f"{name} has integers that {narrow} cannot hold. Use floats or float64."
            )
    fixed = [name for name in axes if name not in traced]

    parts, order = [], []
    with progress_bar(indices.shape[1], "sweep", progress) as bar:
        for choice in itertools.product(*(range(len(axes[name])) for name in fixed)):
            chosen = dict(zip(fixed, choice, strict=True))
            matches = [index[name] == i for name, i in chosen.items()]
            rows = np.flatnonzero(np.all([indices[0] >= 0, *matches], axis=0))
            batch = _Batch(trial, tuple((name, axes[name][i]) for name, i in chosen.items()))
            inputs = {name: values[index[name][rows]] for name, values in traced.items()}
            parts.append(_named(_run(batch, inputs, memory, chunk, bar.update)))
            order.append(rows)
    if clash := axes.keys() & parts[0].keys():
        raise ValueError(f"{clash.pop()!r} is both a setting and an output of the trial.")
    place = np.argsort(np.concatenate(order))
    table = {
        name: traced.get(name, np.fromiter(values, object))[index[name]]
        for name, values in axes.items()
    }
    table |= {name: np.concatenate([part[name] for part in parts])[place] for name in parts[0]}
    return {name: column if column.ndim == 1 else list(column) for name, column in table.items()}


def _is_numeric(values: Sequence[object]) -> bool:
    numbers = (int, float, np.number, np.ndarray, jax.Array)
    alike = all(isinstance(x, numbers) and not isinstance(x, bool) for x in values)
    return alike and len({getattr(x, "shape", ()) for x in values}) == 1


@dataclasses.dataclass(frozen=True)
class _Batch:
    """A trial with its fixed settings, as a function of columns of the others."""

    trial: Callable[..., PyTree]
    fixed: tuple[tuple[str, object], ...] = dataclasses.field(
        compare=False
    )  # the program shows them

    def __call__(self, inputs: dict[str, Array]) -> PyTree:
        def one(seed: Array, **settings: Array) -> PyTree:
            return self.trial(jax.random.key(seed), **settings, **dict(self.fixed))

        return jax.vmap(lambda row: one(**row))(inputs)


def _call(batch: Callable[[_Columns], PyTree], inputs: _Columns) -> PyTree:
    return batch(inputs)


def _run(
    batch: _Batch, inputs: _Columns, memory: float, chunk: int | None, done: Callable[[int], object]
) -> PyTree:
    """The outputs for all the inputs, of which this host computes its share."""
    total, hosts, devices = len(inputs["seed"]), jax.process_count(), jax.local_devices()
    share, lanes = math.ceil(total / hosts), platforms.lanes(devices[0])

    def rows(start: int, size: int, device: jax.Device) -> dict[str, Array]:
        """The last trial is repeated to fill a chunk, so that all share one compilation."""
        index = np.minimum(jax.process_index() * share + start + np.arange(size), total - 1)
        return jax.device_put({name: values[index] for name, values in inputs.items()}, device)

    @functools.cache
    def compiled(size: int) -> tuple[Program, PyTree, int]:
        example = rows(0, size, devices[0])
        frozen = freeze(batch, example)
        program = program_for(_call, frozen, example)
        return program, frozen, program.bytes_needed(frozen, example)

    size = chunk or _chunk_size(
        share, len(devices) * lanes, memory / lanes, lambda x: compiled(x)[2]
    )
    program, frozen, needed = compiled(size)
    if chunk is None and needed > memory:
        raise ValueError(f"One trial takes {needed / 1e9:.2g} GB; raise `memory`, or pass `chunk`.")
    lanes = int(np.clip(memory // max(needed, 1), 1, lanes))
    starts = range(0, share, size)
    calls = [(frozen, rows(start, size, at)) for start, at in zip(starts, itertools.cycle(devices))]
    counts = iter([hosts * min(size, share - start) for start in starts])

    def fetch(outputs: PyTree) -> PyTree:
        return (jax.device_get(outputs), done(next(counts)))[0]

    chunks = program.side_by_side(calls, len(devices) * lanes, fetch)
    outputs = jax.tree.map(lambda *x: np.concatenate(x)[:share], *chunks)
    if hosts > 1:
        from jax.experimental.multihost_utils import process_allgather

        outputs = process_allgather(outputs, tiled=True)
    return jax.tree.map(lambda x: x[:total], outputs)


def _chunk_size(trials: int, workers: int, memory: float, bytes_for: Callable[[int], int]) -> int:
    """The largest even split of the trials among the workers that fits in memory, or else 1."""

    def evenly(most: float) -> int:
        return math.ceil(trials / (workers * math.ceil(trials / workers / max(int(most), 1))))

    best = platforms.best_batch(jax.local_devices()[0])
    size = evenly(best or evenly(_PROBE) * memory / (bytes_for(evenly(_PROBE)) or memory))
    while (needed := bytes_for(size)) > memory and size > 1:
        size = evenly(min(size * memory / needed, size // 2))
    return size


def _named(outputs: PyTree) -> _Columns:
    leaves = jax.tree.leaves_with_path(outputs)
    return {
        jax.tree_util.keystr(path, simple=True, separator=".") or "result": x for path, x in leaves
    }
