"""Times one call in each form that users write, beside a NumPy or SciPy version of it."""

import gc
import os
from functools import partial

import jax
import numpy as np
from common import best_time, markdown, seconds

SEED = int(os.environ.get("SEED", "0"))


def about(size):
    """A size up to a third larger, drawn from SEED, so that none can be tuned to."""
    return round(size * np.random.default_rng([SEED, size]).uniform(1, 4 / 3))


def warm_time(function, budget):
    """A call that takes longer than the budget is not repeated."""
    first, result = seconds(function)
    return min(first, best_time(function, budget)) if first < budget else first, result


def compare(name, call, arguments, baseline, budget=0.6, *, view=np.asarray, float64=True):
    """A row of speed-ups for `call(*arguments())`, called directly and inside a `jit`.

    Unless `baseline()` returns None, the two results are compared through `view`.
    """
    base, expected = warm_time(baseline, budget)
    row = {"call": name, "baseline ms": round(1e3 * base, 1)}
    for x64 in (False, True)[: 1 + float64]:
        with jax.enable_x64(x64):
            args = arguments()
            cold, result = seconds(partial(call, *args))
            jitted = jax.jit(lambda *x: call(*x)).lower(*args).compile()
            direct, inside = (best_time(partial(f, *args), budget) for f in (call, jitted))
        suffix = ", float64" * x64
        if not x64:
            megabytes = jitted.memory_analysis().temp_size_in_bytes / 1e6
            row |= {"cold s": cold, "ms": round(1e3 * direct, 1), "peak MB": round(megabytes)}
            row["difference"] = "" if expected is None else difference(view(result), view(expected))
        row[f"direct{suffix}"] = f"{base / direct:.1f}×"
        row[f"in jit{suffix}"] = f"{base / inside:.1f}×"
    gc.collect()
    return row


def difference(result, expected):
    return f"{np.abs(result - expected).max() / np.abs(expected).max():.0e}"


def show(rows):
    """Prints the table row by row, since the large ones take a while."""
    for i, row in enumerate(rows):
        print("\n".join(markdown([row]).splitlines()[2 if i else 0 :]), flush=True)
