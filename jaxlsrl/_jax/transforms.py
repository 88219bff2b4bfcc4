"""The two decorators that compile the library's functions."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Generic, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlsrl._jax import loops, platforms
from jaxlsrl._jax.derivatives import standard_numerics, with_derivative
from jaxlsrl._jax.programs import program_for, untraced
from jaxlsrl._jax.types import PyTree

F = TypeVar("F", bound=Callable[..., object])
H = TypeVar("H", bound=Hashable)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Static(Generic[H]):
    value: H


def jit(function: F) -> F:
    """`jax.jit` with `standard_numerics` and a bounded cache. Keyword-only arguments are static."""
    return cast(F, _jit(function))


@functools.lru_cache(maxsize=256)  # or `jit(f)(x)` inside a function would compile on every call
def _jit(function: Callable[..., object]) -> Callable[..., object]:
    return _compiled(function, lambda inner: jax.jit(inner))


def jit_problem(function: F, *, lockstep: bool = False) -> F:
    """`jit` for a function that solves one whole problem, such as a fit.

    On a CPU, `vmap` solves its problems one at a time, unless they run well in `lockstep`. A `vmap`
    outside any trace gives each core a part of the batch.
    """

    def traced(inner: Callable[..., PyTree]) -> Callable[..., PyTree]:
        member = jax.jit(inner)
        on_cpu = anywhere = partial(loops.vectorised, member)
        if not lockstep:
            on_cpu = partial(loops.looped, loops.sequential(inner))
            anywhere = cast(partial[PyTree], platforms.over_batch(inner))

        def over_batch(args: Sequence[PyTree], axes: Sequence[int | None]) -> PyTree:
            if untraced() and jax.device_count() == 1 and jax.devices()[0].platform == "cpu":
                return _over_cores(on_cpu, args, axes)
            return anywhere(args, axes)

        @jax.jit
        def differentiable(*args: PyTree) -> PyTree:
            # The batching rule batches every output, and JAX fails unless its derivative does too.
            mark = _batched_with(lax.stop_gradient(args))
            return jax.tree.map(lambda x: lax.select(mark, x, x), member(*args))

        either = with_derivative(loops.with_batching(member, over_batch), differentiable)
        # `vmap` hands on NumPy's arrays as they came, which a derivative's rule cannot take.
        return lambda *args: either(*jax.tree.map(jax.device_put, args))

    return cast(F, _compiled(function, traced))


def _compiled(
    function: Callable[..., PyTree],
    traced: Callable[[Callable[..., PyTree]], Callable[..., PyTree]],
) -> Callable[..., PyTree]:
    """`function` as a `Program` outside traces, and as `traced` makes it inside them."""
    signature = inspect.signature(function)

    @standard_numerics
    def inner(static: _Static[tuple[tuple[str, Hashable], ...]], *args: PyTree) -> PyTree:
        return function(*args, **dict(static.value))

    inner.__name__ = getattr(function, "__name__", "function")
    nested = standard_numerics(traced(inner))

    @functools.wraps(function)
    def wrapped(*args: PyTree, **keywords: Hashable) -> PyTree:
        if keywords:
            bound = signature.bind(*args, **keywords)
            args, keywords = bound.args, bound.kwargs
        args = (_Static(tuple(keywords.items())), *args)
        return (program_for(inner, *args) if untraced() else nested)(*args)

    return wrapped


def _mark(args: PyTree, axes: Sequence[int | None]) -> Array:
    size = len(jax.tree.leaves(args)[axes.index(0)])
    return jnp.broadcast_to(_batched_with(args), (size,))


# True, in every batch that any of the arguments is in.
_batched_with = loops.with_batching(lambda args: jnp.array(True), _mark)


def _over_cores(run: Callable[..., PyTree], args: PyTree, axes: Sequence[int | None]) -> PyTree:
    """`run(args, axes)` in equal parts, a thread each. XLA would run their loops in turn."""
    size = len(jax.tree.leaves(args)[axes.index(0)])
    length = -(-size // platforms.lanes(jax.devices()[0]))
    starts = [min(start, size - length) for start in range(0, size, length)]
    calls = [(_Static((run, length, axes)), start, args) for start in starts]
    parts = program_for(_part, *calls[0]).side_by_side(calls, len(calls), jax.block_until_ready)
    return _joined(parts, size=size)


def _part(
    plan: _Static[tuple[Callable[..., PyTree], int, Sequence[int | None]]],
    start: Array,
    args: PyTree,
) -> PyTree:
    (run, length, axes), (leaves, structure) = plan.value, jax.tree.flatten(args)
    sliced = [
        x if axis is None else lax.dynamic_slice_in_dim(x, start, length)
        for x, axis in zip(leaves, axes, strict=True)
    ]
    return run(jax.tree.unflatten(structure, sliced), axes)


@jit
def _joined(parts: list[PyTree], *, size: int) -> PyTree:
    """The last part was shifted back to fit, so it may begin with members of the one before."""

    def join(*pieces: Array) -> Array:
        return jnp.concatenate([*pieces[:-1], pieces[-1][len(pieces) * len(pieces[0]) - size :]])

    return jax.tree.map(join, *parts)
