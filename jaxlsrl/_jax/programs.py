"""Compiled calls that no trace encloses, where the library decides how they run.

Inside a user's `jit` the program is theirs, and none of this applies.
"""

import contextlib
import functools
import importlib
import math
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
import threadpoolctl
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, get_opaque_trace_state, jaxprs_in_params

from jaxlsrl._jax.types import PyTree

T = TypeVar("T")

# A process that keeps some 240 fits' programs runs out of memory maps, and crashes.
_MOST_PROGRAMS = 96

# JAX 0.10 factorises with SciPy's OpenBLAS, whose workers spin for 0.1 s after each threaded call,
# on the cores that the rest of a fit needs. It starts them from this order of a factorisation or
# this many entries of a triangular solve, and from the last order on it is worth them.
_THREADED_ORDER, _THREADED_SOLVE, _WORTH_THREADS = 64, 576, 1300
# Its older code generator compiles a third faster, and only long scatters run more slowly.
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
        self.jitted, self._serial = jax.jit(own), False
        if jax.__version_info__ < (0, 11) and jax.default_backend() == "cpu":
            order, solve, scatter = _extents(self.jitted.trace(*args).jaxpr.jaxpr)
            threaded = order >= _THREADED_ORDER or solve >= _THREADED_SOLVE
            self._serial = threaded and order < _WORTH_THREADS
            if scatter <= _LONG_SCATTER:
                self.jitted = jax.jit(own, compiler_options=_QUICK_COMPILE)

    def __call__(self, *args: PyTree) -> PyTree:
        if not self._serial:
            return self.jitted(*args)
        with _serial_blas():
            return jax.block_until_ready(self.jitted(*args))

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
        limit = _serial_blas if self._serial else contextlib.nullcontext
        with limit(), ThreadPoolExecutor(threads) as pool:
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


def _extents(jaxpr: Jaxpr) -> tuple[int, int, int]:
    """The sizes of a program's largest factorisation, triangular solve and scattered sum."""
    order, solve, scatter = 0, 0, 0
    for step in steps_of(jaxpr):
        name, types = step.primitive.name, [cast(ShapedArray, x.aval) for x in step.invars]
        if name in ("lu", "qr", "cholesky"):
            order = max(order, min(types[0].shape[-2:]))
        elif name == "triangular_solve":
            solve = max(solve, math.prod(types[1].shape[-2:]))
        elif name == "scatter-add" and types[0].dtype.kind == "f":
            scatter = max(scatter, math.prod(types[1].shape[:-1]))
    return order, solve, scatter


class _SerialBlas:
    """Holds OpenBLAS to one thread until the last of any overlapping uses ends."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    @functools.cached_property
    def _libraries(self) -> list[threadpoolctl.LibController]:
        importlib.import_module("scipy.linalg")  # JAX 0.10 needs it, but loads it only to compile
        return threadpoolctl.ThreadpoolController().select(internal_api="openblas").lib_controllers

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self._before = [library.num_threads for library in self._libraries]
                self._set([1] * len(self._before))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._set(self._before)

    def _set(self, counts: list[int]) -> None:
        for library, count in zip(self._libraries, counts, strict=True):
            library.set_num_threads(count)


_serial_blas = _SerialBlas()
