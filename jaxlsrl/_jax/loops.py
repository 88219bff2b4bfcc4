"""JAX's control flow, made to work alike under `shard_map` and `vmap`.

Inside `shard_map`, a loop's carry and a conditional's branches must vary over the same devices,
which a carry that starts from zeros does not. These wrappers see to that.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxlsrl._jax.types import PyTree

T = TypeVar("T")
X = TypeVar("X")
Y = TypeVar("Y")


def in_shard_map() -> bool:
    return bool(jax.sharding.get_abstract_mesh().manual_axes)


def varying_like(*functions: Callable[[], PyTree]) -> Callable[[T], T]:
    """A cast that makes arrays vary over every device that the functions' results vary over."""
    if not in_shard_map():
        return lambda tree: tree
    results = jax.make_jaxpr(lambda: [function() for function in functions])().out_avals
    axes = frozenset().union(*(x.manual_axis_type.varying for x in results))

    def vary(x: Array) -> Array:
        missing = axes - jax.typeof(x).manual_axis_type.varying
        return lax.pcast(x, tuple(sorted(missing)), to="varying") if missing else x

    return partial(jax.tree.map, vary)


def varying_alike(tree: T) -> T:
    """Arrays that all vary over the same devices, as the operands of a linear solve must."""
    vary: Callable[[T], T] = varying_like(lambda: tree)
    return vary(tree)


def while_loop(unfinished: Callable[[T], Array], body: Callable[[T], T], carry: T) -> T:
    vary: Callable[[T], T] = varying_like(lambda: (unfinished(carry), body(carry), carry))
    return lax.while_loop(unfinished, lambda x: vary(body(x)), vary(carry))


def fori_loop(count: int | Array, body: Callable[[Array, T], T], carry: T) -> T:
    """`body(i, carry)` for each int32 `i` below `count`. Reverse mode needs a Python integer."""
    vary: Callable[[T], T] = varying_like(lambda: (count, body(jnp.int32(0), carry), carry))
    if isinstance(count, int):

        def counted(x: tuple[Array, T], _: None) -> tuple[tuple[Array, T], None]:
            return (x[0] + 1, vary(body(*x))), None

        return lax.scan(counted, (jnp.int32(0), vary(carry)), length=count)[0][1]

    def turn(x: tuple[Array, T]) -> tuple[Array, T]:
        return x[0] + 1, body(*x)

    return while_loop(lambda x: x[0] < count, turn, (jnp.int32(0), carry))[1]


def scan(
    body: Callable[[T, X], tuple[T, Y]], carry: T, xs: X, *, reverse: bool = False
) -> tuple[T, Y]:
    vary: Callable[[T], T] = varying_like(
        lambda: (body(carry, jax.tree.map(lambda x: x[0], xs)), carry)
    )

    def turn(carry: T, x: X) -> tuple[T, Y]:
        carry, y = body(carry, x)
        return vary(carry), y

    return lax.scan(turn, vary(carry), xs, reverse=reverse)


def cond(flag: Array, if_true: Callable[..., T], if_false: Callable[..., T], *args: PyTree) -> T:
    """Give it a flag from `any_in_batch`: under `shard_map`, JAX cannot batch one."""
    vary: Callable[[T], T] = varying_like(lambda: (flag, if_true(*args), if_false(*args)))
    return lax.cond(flag, lambda *x: vary(if_true(*x)), lambda *x: vary(if_false(*x)), *args)


def zeros_like(function: Callable[..., T], *args: PyTree) -> T:
    """Zeros in the shapes of a function's result."""
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(function, *args))


def either(flag: Array | bool, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    """`cond`, whose derivative JAX could not transpose if `vmap` had batched its flag."""
    flag = jnp.asarray(flag)
    first = cond(any_in_batch(flag), if_true, partial(zeros_like, if_true))
    second = cond(any_in_batch(~flag), if_false, partial(zeros_like, if_true))
    return jax.tree.map(partial(jnp.where, flag), first, second)


@custom_vmap
def any_in_batch(flag: Array) -> Array:
    """`flag`, or whether any is set under `vmap`: a branch on it stays a real branch."""
    return flag


@any_in_batch.def_vmap
def _any_across(size: int, batched: PyTree, flags: Array) -> tuple[Array, bool]:
    return any_in_batch(flags.any(axis=0)), False


def with_batching(function: Callable[..., T], over_batch: Callable[..., T]) -> Callable[..., T]:
    """`function`, for which `vmap` calls `over_batch(args, axes)`. It has no reverse derivative.

    `axes` has a 0 for each leaf of `args` that is batched, and None for the others.
    """
    batchable = custom_vmap(function)

    @batchable.def_vmap
    def rule(size: int, batched: PyTree, *args: PyTree) -> tuple[T, PyTree]:
        outputs = over_batch(args, tuple(0 if x else None for x in jax.tree.leaves(batched)))
        return outputs, jax.tree.map(lambda _: True, outputs)

    return cast(Callable[..., T], batchable)


def vectorised(function: Callable[..., T], args: PyTree, axes: Sequence[int | None]) -> T:
    """`function(*args)` for all members of a batch at once."""
    leaves, structure = jax.tree.flatten(args)
    return jax.vmap(lambda *x: function(*jax.tree.unflatten(structure, x)), axes)(*leaves)


def looped(
    function: Callable[..., T], args: PyTree, axes: Sequence[int | None], at_once: int | None = None
) -> T:
    """`function(*args)` for one member of a batch after another, on each device that holds some.

    With `at_once`, each turn is vectorised over that many members.
    """
    leaves, structure = jax.tree.flatten(args)
    batched = {i: x for i, x in enumerate(leaves) if axes[i] is not None}

    def member(own: dict[int, Array]) -> T:
        return function(
            *jax.tree.unflatten(structure, [own.get(i, x) for i, x in enumerate(leaves)])
        )

    mesh = max((jax.typeof(x).sharding.mesh for x in leaves), key=lambda x: x.size)
    shared = tuple(name for name in mesh.axis_names if name not in mesh.manual_axes)
    size = len(next(iter(batched.values())))
    if not shared or size % math.prod(mesh.shape[name] for name in shared):
        return lax.map(member, batched, batch_size=at_once)
    # The compiler cannot divide a loop among devices, so each is given a loop of its own.
    split, whole = jax.P(shared), jax.P()
    return jax.shard_map(
        lambda *x: looped(function, jax.tree.unflatten(structure, x), axes, at_once),
        mesh=mesh,
        in_specs=tuple(whole if axis is None else split for axis in axes),
        out_specs=split,
        axis_names=set(shared),
    )(*leaves)


def sequential(function: Callable[..., T]) -> Callable[..., T]:
    """`function`, for which `vmap` is a loop. It has no reverse derivative."""

    def over_batch(args: PyTree, axes: Sequence[int | None]) -> T:
        return looped(batchable, args, axes)

    batchable = with_batching(jax.jit(function), over_batch)
    return batchable
