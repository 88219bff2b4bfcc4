"""Wrappers that decide how a function behaves under jit, vmap and grad."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap, sequential_vmap
from jax.custom_derivatives import SymbolicZero

from jaxlsrl._jax.standalone import Standalone, on_cpu, only_batched, untraced, vmap_over_cores
from jaxlsrl.checks import is_concrete
from jaxlsrl.numerics.precision import full_precision

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

NARROW = 32  # rows up to this wide are too short to vectorise, so loops should run down columns
_WORTH_VECTORISING = 1024


def jit(function: F) -> F:
    """`jax.jit` in full precision. Structure travels in the static fields of pytree arguments."""
    return cast(F, _jit(function))


@functools.lru_cache(maxsize=256)  # or `jit(f)(x)` inside a function would compile on every call
def _jit(function: Callable[..., Any]) -> Callable[..., Any]:
    precise = full_precision(function)
    alone, nested = Standalone(precise), jax.jit(precise)
    return _called_like(function, lambda *args: (alone if untraced() else nested)(*args))


def _called_like(function: F, positional: Callable[..., Any]) -> F:
    """`positional`, with the name and the keywords of `function`."""

    @functools.wraps(function)
    def wrapped(*args: Any, **keywords: Any) -> Any:
        if keywords:
            args = inspect.signature(function).bind(*args, **keywords).args
        return positional(*args)

    return cast(F, wrapped)


def perturbed_jvp(function: Callable[..., Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    """`jax.jvp` that spends nothing on the arguments whose tangents are symbolic zeros."""
    leaves, structure = jax.tree.flatten(primals)
    moving = {
        i: tangent
        for i, tangent in enumerate(jax.tree.leaves(tangents))
        if not isinstance(tangent, SymbolicZero)
    }

    def of_moving(values: dict[int, Any]) -> Any:
        return function(
            *jax.tree.unflatten(structure, [values.get(i, x) for i, x in enumerate(leaves)])
        )

    return jax.jvp(full_precision(of_moving), ({i: leaves[i] for i in moving},), (moving,))


def with_derivative(fast: F, differentiable: Callable[..., Any]) -> F:
    """Runs `fast`, except under differentiation, where its equal `differentiable` runs."""
    function = jax.custom_jvp(fast)
    function.defjvp(functools.partial(perturbed_jvp, differentiable), symbolic_zeros=True)
    return cast(F, function)


def one_at_a_time(function: F) -> F:
    """On a CPU, makes `vmap` loop over the batch. The result has no reverse derivative.

    One member's arrays stay in cache, its loops stop when it is done, and its conditionals stay
    conditionals. It also avoids batched LAPACK calls, which can deadlock JAX 0.10 on two cores.
    """
    function = jit(function)  # traced once, though the batching rule calls it again
    looped = sequential_vmap(function)

    def wrapped(*args: Any) -> Any:
        return looped(*args) if on_cpu() else function(*args)

    return cast(F, wrapped)


def compiled(function: F) -> F:
    """Compiles a differentiable function of pytrees, with `one_at_a_time` batching."""
    plain = jit(function)

    def differentiable(*args: Any) -> Any:
        # A loop batches every output, and JAX 0.10 fails unless its derivative does the same.
        mark = _batched_with(jax.lax.stop_gradient(args)) if on_cpu() else np.True_
        return jax.tree.map(lambda x: jax.lax.select(mark, x, x), plain(*args))

    return on_every_core(function, with_derivative(one_at_a_time(function), differentiable))


@custom_vmap
def _batched_with(args: Any) -> jax.Array:
    """True, in every batch that any of the arguments is in."""
    return jnp.array(True)


@_batched_with.def_vmap
def _broadcast_mark(size: int, batched: Any, args: Any) -> tuple[jax.Array, bool]:
    return jnp.broadcast_to(_batched_with(args), (size,)), True


def on_every_core(function: F, traced: Callable[..., Any] | None = None) -> F:
    """Compiles a function of pytrees. A plain `vmap` gives each core a part of the batch.

    `traced` is an equal function to use in its place under any transform.
    """
    plain = jit(function)
    member = plain if traced is None else jit(traced)
    split = custom_vmap(member)
    split.def_vmap(vmap_over_cores(member))

    def dispatch(*args: Any) -> Any:
        if untraced():
            return plain(*args)
        if only_batched(args) and is_concrete(jax.make_jaxpr(member)(*args).consts):
            return split(*args)
        return member(*args)

    return _called_like(function, dispatch)


def isolated(function: Callable[..., T], first: jax.Array, *others: Any) -> T:
    """`function(first, *others)`, where XLA can fuse it with nothing before or after it.

    On a CPU, a gather, a selection or a transpose fused into a loop stops that loop from being
    vectorised. `optimization_barrier` is dropped before fusion, but a conditional is not.
    """
    if not on_cpu() or first.size <= _WORTH_VECTORISING:
        return function(first, *others)

    def zeros(*args: Any) -> T:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *args))

    corner = first[(0,) * first.ndim]
    return jax.lax.cond(any_in_batch((corner > 0) & (corner < 0)), zeros, function, first, *others)


def either(flag: jax.Array, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    """`lax.cond`, whose derivative JAX could not transpose if `vmap` had batched its flag."""

    def zeros() -> T:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(if_true))

    first = jax.lax.cond(any_in_batch(flag), if_true, zeros)
    second = jax.lax.cond(any_in_batch(~flag), if_false, zeros)
    return jax.tree.map(functools.partial(jnp.where, flag), first, second)


@custom_vmap
def any_in_batch(flag: jax.Array) -> jax.Array:
    """`flag`, or whether any is set under `vmap`: a branch on it stays a real branch."""
    return flag


@any_in_batch.def_vmap
def _any_across(size: int, batched: Any, flags: jax.Array) -> tuple[jax.Array, bool]:
    return any_in_batch(flags.any(axis=0)), False
