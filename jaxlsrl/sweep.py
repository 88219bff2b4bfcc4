"""`sweep`: one trial, over seeds and a grid of settings, on every device."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxlsrl._jax.programs import Program
from jaxlsrl._jax.standalone import cores_per_device, on_cpu
from jaxlsrl.checks import require_count
from jaxlsrl.progress import progress_bar

_CPU_CHUNK = 128  # larger batches only fall out of cache
_PROBE = 64  # trials in the first compilation, which tells how much memory each takes


def sweep(
    trial: Callable[..., Any],
    seeds: int | Sequence[int],
    grid: Mapping[str, Sequence[Any]] | None = None,
    *,
    memory: float = 2e9,
    chunk: int | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Runs `trial(key, **settings)` for each seed and each combination of the grid's values.

    Every combination gets the same keys, `jax.random.key(seed)`. Numbers and arrays in the grid
    are traced and share one compilation; strings, booleans, None and functions get one each.

    Args:
        seeds: how many, or which.
        memory: the bytes that the trials running on a device at one time may take.
        chunk: how many trials to run in one call, in place of a choice by `memory`.

    Returns:
        Columns with one entry a trial, ready for `pandas.DataFrame`: the settings, "seed", and the
        trial's outputs by their key or field names ("result" for a bare one). Under
        `jax.distributed` the hosts share the trials, and each gets all the results.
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
    fixed = [name for name in axes if name not in traced]

    parts, order = [], []
    with progress_bar(indices.shape[1], "sweep", progress) as bar:
        for choice in itertools.product(*(range(len(axes[name])) for name in fixed)):
            chosen = dict(zip(fixed, choice, strict=True))
            rows = np.flatnonzero(
                np.all(
                    [index[name] == i for name, i in chosen.items()] or [indices[0] >= 0], axis=0
                )
            )
            batch = _batched(trial, {name: axes[name][i] for name, i in chosen.items()})
            inputs = {name: values[index[name][rows]] for name, values in traced.items()}
            parts.append(_named(_run(batch, inputs, memory, chunk, bar)))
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


def _is_numeric(values: list[Any]) -> bool:
    numbers = (int, float, np.number, np.ndarray, jax.Array)
    alike = all(isinstance(x, numbers) and not isinstance(x, bool) for x in values)
    return alike and len(set(map(np.shape, values))) == 1


def _batched(trial: Callable[..., Any], fixed: dict[str, Any]) -> Any:
    def one(inputs: dict[str, Array]) -> Any:
        settings = {name: value for name, value in inputs.items() if name != "seed"}
        return trial(jax.random.key(inputs["seed"]), **settings, **fixed)

    return jax.vmap(one)


def _run(
    batch: Any, inputs: dict[str, np.ndarray], memory: float, chunk: int | None, bar: Any
) -> Any:
    """The outputs for all the inputs, of which this host computes its share."""
    total, hosts = len(inputs["seed"]), jax.process_count()
    share = math.ceil(total / hosts)
    devices, lanes = jax.local_devices(), cores_per_device()

    def rows(start: int, size: int, device: Any) -> Any:
        """The last trial is repeated to fill a chunk, so that all share one compilation."""
        index = np.minimum(jax.process_index() * share + start + np.arange(size), total - 1)
        return jax.device_put({name: values[index] for name, values in inputs.items()}, device)

    @functools.cache
    def program(size: int) -> Program:
        return Program(batch, rows(0, size, devices[0]))

    size = chunk or _chunk_size(
        share, len(devices) * lanes, memory / lanes, lambda x: program(x).bytes_needed()
    )
    starts = range(0, share, size)
    jobs = [rows(start, size, device) for start, device in zip(starts, itertools.cycle(devices))]
    done = iter([hosts * min(size, share - start) for start in starts])
    chunks = program(size).map(jobs, len(devices) * lanes, lambda: bar.update(next(done)))
    outputs = jax.tree.map(lambda *x: np.concatenate(x)[:share], *chunks)
    if hosts > 1:
        from jax.experimental.multihost_utils import process_allgather

        outputs = process_allgather(outputs, tiled=True)
    return jax.tree.map(lambda x: x[:total], outputs)


def _chunk_size(trials: int, workers: int, memory: float, bytes_for: Callable[[int], int]) -> int:
    """The largest even split of the trials among the workers that fits in memory."""

    def evenly(most: int) -> int:
        return math.ceil(trials / (workers * math.ceil(trials / workers / most)))

    size = evenly(_CPU_CHUNK if on_cpu() else _PROBE)
    if not on_cpu():
        size = evenly(max(int(size * memory / max(bytes_for(size), 1)), 1))
    while (needed := bytes_for(size)) > memory:
        if size == 1:
            raise ValueError(
                f"One trial takes {needed / 1e9:.2g} GB; raise `memory`, or pass `chunk`."
            )
        size = evenly(max(min(int(size * memory / needed), size // 2), 1))
    return size


def _named(outputs: Any) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves_with_path(outputs)
    return {
        jax.tree_util.keystr(path, simple=True, separator=".") or "result": x for path, x in leaves
    }
