"""Choices that follow the platform that a program is compiled for. Results never depend on them."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlsrl._jax import loops
from jaxlsrl._jax.programs import padded_size, steps_of
from jaxlsrl._jax.types import PyTree

T = TypeVar("T")

NARROW = 32  # rows up to this wide are too short to vectorise, so loops should run down columns
_WORTH_VECTORISING = 1024
_WORTH_RETILING = 2**19  # entries; a second tiling has to be traced too
_MOST_TILES = 8
_CHUNK = 8192
_LARGEST_ARRAY = 2**26  # entries, over a batch; a fit holds about eight such arrays at a time

_get = partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
_put = partial(lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)


def by_platform(*args: PyTree, cpu: Callable[..., T], accelerator: Callable[..., T]) -> T:
    """One of two equal functions of `args`. Both are traced, and only one is compiled."""
    vary: Callable[[T], T] = loops.varying_like(lambda: (cpu(*args), accelerator(*args)))
    return lax.platform_dependent(
        *args, cpu=lambda *x: vary(cpu(*x)), default=lambda *x: vary(accelerator(*x))
    )


@jax.jit
def matvec(matrix: Array, vector: Array) -> Array:
    """(..., p, q) matrices times (..., q) vectors, for a loop that does little else.

    A CPU has only one precision, but asked for the highest, JAX 0.12 takes ten times as long.
    """
    product = partial(jnp.einsum, "...ij,...j->...i")
    return by_platform(
        matrix, vector, cpu=partial(product, precision="default"), accelerator=product
    )


def over_batch(function: Callable[..., T]) -> Callable[[PyTree, Sequence[int | None]], T]:
    """A rule for `loops.with_batching`: one member at a time on a CPU, and many at once elsewhere.

    One member's arrays stay in cache, its loops stop when it is done, and its conditionals stay
    conditionals. It also avoids batched LAPACK calls, which can deadlock JAX 0.10 on two cores.
    """
    in_turn = partial(loops.looped, loops.sequential(function))
    together = partial(_as_many_as_fit, jax.jit(function))
    return lambda args, axes: by_platform(
        args, cpu=partial(in_turn, axes=axes), accelerator=partial(together, axes=axes)
    )


def _as_many_as_fit(function: Callable[..., T], args: PyTree, axes: Sequence[int | None]) -> T:
    leaves, structure = jax.tree.flatten(args)
    first = [x if axis is None else x[0] for x, axis in zip(leaves, axes, strict=True)]
    steps = steps_of(jax.make_jaxpr(function)(*jax.tree.unflatten(structure, first)).jaxpr)
    largest = max((getattr(x.aval, "size", 1) for step in steps for x in step.outvars), default=1)
    size = leaves[axes.index(0)].shape[0]
    if (turns := -(-size * largest // _LARGEST_ARRAY)) <= 1:
        return loops.vectorised(function, args, axes)
    return loops.looped(function, args, axes, at_once=-(-size // turns))


def in_tiles(run: Callable[[int], T], size: int, rows: int, width: int, groups: int = 1) -> T:
    """`run(size)` for tiles that suit a CPU's cache. An accelerator gets a few large ones."""
    large = -(-9 * rows // (8 * max(groups, _MOST_TILES)))
    if large <= size or rows * width <= _WORTH_RETILING:
        return run(size)
    return by_platform(cpu=partial(run, size), accelerator=partial(run, large))


def one_at_a_time(function: Callable[..., T]) -> Callable[..., T]:
    """`function`, batched by `over_batch`. It has no reverse derivative."""
    return loops.with_batching(jax.jit(function), over_batch(function))


def cores() -> int:
    """How many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def lanes(device: jax.Device) -> int:
    """How many small programs a device should run at once, as one cannot keep a CPU busy."""
    return max(cores() // jax.local_device_count(), 1) if device.platform == "cpu" else 1


def best_batch(device: jax.Device) -> int | None:
    """The most small trials worth batching, before a CPU's cache overflows; or None."""
    return 128 if device.platform == "cpu" else None


def stream_chunk(rows: int) -> int:
    """The rows of one call for a batch. On a CPU one size, and so one compilation, serves all."""
    return _CHUNK if jax.default_backend() == "cpu" else padded_size(max(rows, _CHUNK))


def isolated(function: Callable[..., T], first: Array, *others: PyTree) -> T:
    """`function(first, *others)`, where a CPU's compiler can fuse it with nothing around it.

    A gather, a selection or a transpose fused into a loop stops it from being vectorised.
    `optimization_barrier` is dropped before fusion, but a conditional is not.
    """
    if not isinstance(first.size, int) or first.size <= _WORTH_VECTORISING:
        return function(first, *others)
    function = jax.jit(function)  # traced once for its three uses

    def zeros(*args: PyTree) -> T:
        return loops.zeros_like(function, *args)

    def fenced(first: Array, *others: PyTree) -> T:
        corner = first[(0,) * first.ndim]
        never = loops.any_in_batch((corner > 0) & (corner < 0))
        return loops.cond(never, zeros, function, first, *others)

    return by_platform(first, *others, cpu=fenced, accelerator=function)


# On a CPU, XLA compiles a loop over scalars into one native loop, which is five to ten times as
# fast as its sort or its `cumsum`. A GPU would launch a kernel for each row, so it sorts. The
# loop must not copy an array, as it would to read an old entry after writing a new one.


def sort_by_group(group: Array, wanted: Array, num_groups: int) -> tuple[Array, Array]:
    """Indices that begin with the wanted rows in order of their group, and each group's size."""

    def counting(group: Array, wanted: Array) -> tuple[Array, Array]:
        rows, count = true_first(wanted)

        def tally(i: Array, members: Array) -> Array:
            key = _get(group, _get(rows, i))
            return _put(members, _get(members, key) + 1, key)

        def place(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            (free, order), row = carry, _get(rows, i)
            free = _put(free, _get(free, key := _get(group, row)) + 1, key)
            return free, _put(order, row, _get(free, key) - 1)

        members = loops.fori_loop(count, tally, jnp.zeros(num_groups, jnp.int32))
        starts = jnp.cumsum(members, dtype=jnp.int32) - members
        return loops.fori_loop(count, place, (starts, jnp.zeros_like(rows)))[1], members

    def sorting(group: Array, wanted: Array) -> tuple[Array, Array]:
        group = jnp.where(wanted, group, num_groups)
        members = jnp.zeros(num_groups, jnp.int32).at[group].add(1, mode="drop")
        return jnp.argsort(group).astype(jnp.int32), members

    return by_platform(group, wanted, cpu=loops.sequential(counting), accelerator=sorting)


def true_first(flags: Array) -> tuple[Array, Array]:
    """Indices that begin with the rows whose flag is set, and how many those are."""

    def counting(flags: Array) -> tuple[Array, Array]:
        def place(row: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            order, count = carry
            return _put(order, row, count), count + _get(flags, row)

        return loops.fori_loop(len(flags), place, (jnp.zeros(len(flags), jnp.int32), jnp.int32(0)))

    def sorting(flags: Array) -> tuple[Array, Array]:
        return jnp.argsort(~flags).astype(jnp.int32), flags.sum(dtype=jnp.int32)

    return by_platform(flags, cpu=loops.sequential(counting), accelerator=sorting)


def swapped(pivots: Array, size: int) -> Array:
    """`range(size)` after each entry i has changed places with entry `pivots[i]`.

    On a CPU this is one native loop, which JAX's own conversion of LU's pivots is not.
    """

    def with_pair(order: Array, i: Array) -> tuple[Array, Array, Array]:
        """Each swap's entries are read a turn early, so that `order` is never copied."""
        return order, _get(order, i), _get(order, _get(pivots, i))

    def swap(i: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        order, here, there = carry
        return with_pair(_put(_put(order, there, i), here, _get(pivots, i)), i + 1)

    start = with_pair(jnp.arange(size, dtype=jnp.int32), jnp.int32(0))
    return loops.fori_loop(len(pivots), swap, start)[0]
