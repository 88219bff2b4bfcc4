"""Compiled calls that no trace encloses, where the library decides how they run.

Inside a user's `jit` the program is theirs, and none of this applies.
"""

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, get_opaque_trace_state, jaxprs_in_params

from jaxlsrl._jax.types import PyTree

T = TypeVar("T")

# A process that keeps some 240 fits' programs runs out of memory maps, and crashes.
_MOST_PROGRAMS = 96

# JAX 0.10's older code generator halves compile times, and only long scatters run more slowly.
_QUICK_COMPILE, _LONG_SCATTER = {"xla_cpu_use_fusion_emitters": False}, 20_000

with jax.core.eval_context():
    _TOP_LEVEL = get_opaque_trace_state()


def untraced() -> bool:
    """Whether no jit, vmap or grad is at work, even on other values than ours."""
    return get_opaque_trace_state() == _TOP_LEVEL


def may_pad(x: jax.Array | np.ndarray) -> bool:
    """Whether `x` can be read now, and the user has not placed it on devices of their choice."""
    return untraced() and not getattr(x, "committed", False)


def padded_size(rows: int) -> int:
    """The next of a few sizes, so that inputs of many sizes share a few programs.

    The longer an input, the more time its padding costs, and so the closer the sizes lie.
    """
    power = 2 ** (rows - 1).bit_length()
    step = power if rows <= 1024 else max(power // 32, 1024)
    return -(-rows // step) * step


def pad(x: jax.Array | np.ndarray, rows: int, start: int = 0) -> jax.Array | np.ndarray:
    """`rows` rows of `x` from `start`, with zeros past its end.

    On a CPU that is done in NumPy, since JAX would compile for each new size.
    """
    if isinstance(x, jax.Array) and any(device.platform != "cpu" for device in x.devices()):
        return jnp.take(x, start + jnp.arange(rows), axis=0, fill_value=x.dtype.type(0).item())
    part, padded = np.asarray(x)[start : start + rows], np.zeros((rows, *x.shape[1:]), x.dtype)
    padded[: len(part)] = part
    return padded


class Program:
    """A function, compiled for arguments of one type. Dropping it frees the compiled code."""

    def __init__(self, function: Callable[..., PyTree], args: Sequence[PyTree]) -> None:
        own = functools.wraps(function)(lambda *x: function(*x))  # JAX's caches hold it weakly
        self.jitted = jax.jit(own)
        old_cpu = jax.__version_info__ < (0, 11) and jax.default_backend() == "cpu"
        if old_cpu and _longest_scatter(self.jitted.trace(*args).jaxpr.jaxpr) <= _LONG_SCATTER:
            self.jitted = jax.jit(own, compiler_options=_QUICK_COMPILE)

    def __call__(self, *args: PyTree) -> PyTree:
        return self.jitted(*args)

    def bytes_needed(self, *args: PyTree) -> int:
        """The compiler's account of the working memory and the results, or 0 if it gives none."""
        usage = self.jitted.lower(*args).compile().memory_analysis()
        return usage.temp_size_in_bytes + usage.output_size_in_bytes if usage else 0

    def side_by_side(
        self, calls: Sequence[Sequence[PyTree]], threads: int, finish: Callable[..., T]
    ) -> list[T]:
        """`finish` of each call's result, from several threads.

        Settings such as the precision belong to a thread, so only the running happens in others.
        """
        calls = [jax.tree.map(jnp.asarray, args) for args in calls]
        places = [tuple(x.sharding for x in jax.tree.leaves(args)) for args in calls]
        examples = dict(zip(places, calls, strict=True))
        compiled = {at: self.jitted.lower(*args).compile() for at, args in examples.items()}
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(lambda at, args: finish(compiled[at](*args)), places, calls))


def program_for(function: Callable[..., PyTree], *args: PyTree) -> Program:
    """The program for arguments of these types, from a cache of the most recently used."""
    leaves, structure = jax.tree.flatten(args)
    slot = _slot(function, structure, tuple(getattr(x, "shape", ()) for x in leaves))
    if not slot:
        slot.append(Program(function, args))
    return slot[0]


@functools.lru_cache(maxsize=_MOST_PROGRAMS)
def _slot(*key: Hashable) -> list[Program]:
    return []


def steps_of(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Every operation of a program, and of the programs within it."""
    pending, seen = [jaxpr], set[int]()
    while pending:
        for step in pending.pop().eqns:
            yield step
            inner = {id(x): x for x in jaxprs_in_params(step.params) if id(x) not in seen}
            pending += inner.values()
            seen.update(inner)


def _longest_scatter(jaxpr: Jaxpr) -> int:
    """How many terms a program's longest scattered sum has."""
    sums = (step.invars for step in steps_of(jaxpr) if step.primitive.name == "scatter-add")
    types = ([cast(ShapedArray, x.aval) for x in inputs] for inputs in sums)
    return max((math.prod(x[1].shape[:-1]) for x in types if x[0].dtype.kind == "f"), default=0)
