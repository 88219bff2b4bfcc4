"""A user's function as a pytree of numbers, so that it can be an argument of compiled code."""

import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar, cast
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var
from jax.tree_util import PyTreeDef

from jaxlsrl._jax.loops import varying_like
from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl._jax.types import PyTree

T = TypeVar("T")

NUMBER = (
    Array,
    np.ndarray,
    np.floating,
    float,
)  # the leaves that are traced; an integer may be a size


@dataclasses.dataclass(frozen=True)
class _Version:
    """What a function computed when it was read. Equal versions share their compiled programs."""

    digest: bytes
    inputs: PyTreeDef
    outputs: PyTreeDef
    axes: tuple[str, ...]  # of the `shard_map` in which it can be replayed
    jaxpr: Jaxpr = dataclasses.field(compare=False)


@pytree
class Frozen(Generic[T]):
    """A function, a `Partial`, or a module of Equinox or Flax; see `freeze`."""

    numbers: tuple[Array | None, ...]  # the leaves that are arrays or floats
    captured: tuple[Array, ...]  # the arrays that it closed over
    structure: PyTreeDef = static()
    others: tuple[object, ...] = static()  # the remaining leaves, which may be the function itself
    version: _Version | None = static()

    @property
    def original(self) -> Callable[..., T]:
        """The user's own object, with these numbers in it."""
        pairs = zip(self.numbers, self.others, strict=True)
        return jax.tree.unflatten(self.structure, [other if x is None else x for x, other in pairs])

    def __call__(self, *args: PyTree) -> T:
        leaves, inputs = jax.tree.flatten((self.numbers, args))
        version = self.version
        if version is not None and version.inputs == inputs and version.axes == _manual_axes():
            given = list(zip([*self.captured, *leaves], _types(version.jaxpr), strict=True))
            if all(_fits(*pair) for pair in given):
                values = [x if _is_key(x) else jnp.asarray(x, like.dtype) for x, like in given]
                count = len(self.captured)
                values[count:] = _varying(values[count:], version.axes)
                return jax.tree.unflatten(version.outputs, _replay(version.jaxpr, values))
        return self.original(*args)


def _manual_axes() -> tuple[str, ...]:
    return tuple(jax.sharding.get_abstract_mesh().manual_axes)


def _varying(tree: T, axes: tuple[str, ...]) -> T:
    return varying_like(lambda: [jax.lax.axis_index(name) for name in axes])(tree) if axes else tree


def _is_key(x: Array | np.ndarray) -> bool:
    return jnp.issubdtype(jax.typeof(x).dtype, jax.dtypes.prng_key)


def _fits(x: Array, like: jax.ShapeDtypeStruct) -> bool:
    given = jax.typeof(x)
    as_float = jnp.issubdtype(like.dtype, jnp.floating) and not _is_key(x)
    return given.shape == like.shape and (given.dtype == like.dtype or as_float)


def _replay(jaxpr: Jaxpr, values: Sequence[Array]) -> list[Array]:
    results = jax.core.eval_jaxpr(jaxpr, (), *values)
    return [x if isinstance(x, Array) else jnp.asarray(x) for x in results]  # some are literals


def as_pytree(function: Callable[..., T]) -> Frozen[T]:
    """`function`, not yet read: compiled code keeps whatever it computed at its first call."""
    if isinstance(function, Frozen):
        return function
    leaves, structure = jax.tree.flatten(thawed(function, read=False))
    traced = [isinstance(x, NUMBER) for x in leaves]
    numbers = tuple(x if keep else None for x, keep in zip(leaves, traced, strict=True))
    others = tuple(None if keep else x for x, keep in zip(leaves, traced, strict=True))
    return Frozen(numbers, (), structure, others, None)


def thawed(tree: T, *, read: bool = True) -> T:
    """`tree` with the user's own object for each `Frozen`, or only for those not yet `read`."""

    def wanted(x: object) -> bool:
        return isinstance(x, Frozen) and (read or x.version is None)

    return jax.tree.map(
        lambda x: thawed(x.original, read=read) if wanted(x) else x, tree, is_leaf=wanted
    )


def freeze(function: Callable[..., T], *like: PyTree) -> Frozen[T]:
    """`function` as it is now, for arguments shaped `like` these.

    A global that is edited later does not reach the result, and gives another program the next time
    that the function is frozen. Whatever it closes over becomes a leaf, so `grad` and `vmap` follow
    it. Arguments of other types go to the function itself.
    """
    unread = as_pytree(function)
    if unread.version is not None:
        return unread

    def call(numbers: tuple[Array | None, ...], args: tuple[PyTree, ...]) -> T:
        return dataclasses.replace(unread, numbers=numbers).original(*args)

    traced, outputs = jax.make_jaxpr(call, return_shape=True)(unread.numbers, like)
    axes = _manual_axes() if any(isinstance(x, jax.core.Tracer) for x in traced.consts) else ()
    if axes:  # The function itself would leak those tracers, and a replay needs exact types.
        zeros = jax.tree.map(lambda x: jnp.zeros(np.shape(x), jnp.result_type(x)), like)
        traced = jax.make_jaxpr(call)(*_varying((unread.numbers, zeros), axes))
    inputs, outputs = jax.tree.structure((unread.numbers, like)), jax.tree.structure(outputs)
    # The constants must not be kept: while JAX's float32 copy of an array lives, JAX reuses it.
    jaxpr = traced.jaxpr.replace(
        constvars=[], invars=[*traced.jaxpr.constvars, *traced.jaxpr.invars]
    )
    version = _Version(_digest(jaxpr), inputs, outputs, axes, jaxpr)
    # NumPy arrays are copied, since they can change in place.
    captured = tuple(x if isinstance(x, Array) else jnp.asarray(np.array(x)) for x in traced.consts)
    return dataclasses.replace(unread, captured=captured, version=version)


_digests: WeakKeyDictionary[Jaxpr, bytes] = WeakKeyDictionary()  # JAX reuses its inner programs


def _digest(jaxpr: Jaxpr) -> bytes:
    """A hash of what a program computes, down to the constants of its inner programs."""
    if jaxpr in _digests:
        return _digests[jaxpr]
    numbers: dict[Var, int] = {}

    def describe(x: object) -> object:
        if isinstance(x, Var):
            return numbers.setdefault(x, len(numbers)), x.aval
        if isinstance(x, Literal):
            return x.aval, describe(x.val if isinstance(x.val, Array) else np.asarray(x.val))
        if isinstance(x, np.ndarray | Array):
            return np.asarray(jax.random.key_data(x) if _is_key(x) else x).tobytes()
        if isinstance(x, Jaxpr | ClosedJaxpr):
            jaxpr = x.jaxpr if isinstance(x, ClosedJaxpr) else x
            return _digest(jaxpr), describe(getattr(x, "consts", ()))
        if isinstance(x, list | tuple):
            return [describe(item) for item in x]
        return "a function" if callable(x) else x

    def parameters(step: JaxprEqn) -> object:
        if step.primitive.name.startswith(
            ("custom_jvp", "custom_vjp", "custom_vmap")
        ):  # its rules are made anew by each trace
            return [x for x in step.params.values() if isinstance(x, Jaxpr | ClosedJaxpr)]
        return id(step) if "callback" in step.params else [*step.params.items()]

    steps = [(x.primitive, describe([x.invars, x.outvars, parameters(x)])) for x in jaxpr.eqns]
    ends = describe([jaxpr.constvars, jaxpr.invars, jaxpr.outvars])
    return _digests.setdefault(jaxpr, hashlib.sha256(repr((steps, ends)).encode()).digest())


def _types(jaxpr: Jaxpr) -> list[jax.ShapeDtypeStruct]:
    avals = [cast(jax.core.ShapedArray, x.aval) for x in jaxpr.invars]
    return [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in avals]
