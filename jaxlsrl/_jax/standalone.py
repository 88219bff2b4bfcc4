"""Compiled calls that no other trace encloses, where the library decides how a CPU runs them.

Inside a user's `jit` the program is theirs, and none of this applies. Results do not depend on it.
"""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import Tracer
from jax.extend.core import get_opaque_trace_state, jaxprs_in_params

from jaxlsrl._jax.blas import SERIAL_ORDERS, serial_blas

# JAX 0.10's older code generator compiles a third faster. Only its scatters run more slowly.
_QUICK_COMPILE = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else None
_LONG_SCATTER = 20_000

with jax.core.eval_context():
    _TOP_LEVEL = get_opaque_trace_state()


def on_cpu() -> bool:
    """Chooses between strategies that give the same results, so a wrong guess only costs time."""
    return jax.default_backend() == "cpu"


def untraced() -> bool:
    """Whether no jit, vmap or grad is at work, even on other values than ours."""
    return get_opaque_trace_state() == _TOP_LEVEL


def only_batched(args: Any) -> bool:
    """Whether a `vmap` holds some of these arguments, and nothing else traces any of them."""
    tracers = [x for x in jax.tree.leaves(args) if isinstance(x, Tracer)]
    return bool(tracers) and all(
        hasattr(x, "batch_dim") and not isinstance(x.val, Tracer) for x in tracers
    )


def cores_per_device() -> int:
    """How many small programs a device should run at once: one cannot keep a CPU's cores busy."""
    return max((os.cpu_count() or 1) // jax.local_device_count(), 1) if on_cpu() else 1


class Standalone:
    """`jax.jit(function)`, for calls outside any trace."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._usual = jax.jit(function)
        self._quick = jax.jit(function, compiler_options=_QUICK_COMPILE)

    def __call__(self, *args: Any) -> Any:
        jitted, serial = self._plan(args)
        if not serial:
            return jitted(*args)
        with serial_blas():
            return jax.block_until_ready(jitted(*args))

    def compile(self, *args: Any) -> Any:
        return self._plan(args)[0].lower(*args).compile()

    def side_by_side(
        self, calls: Sequence[Any], threads: int, finish: Callable[[Any], Any]
    ) -> list[Any]:
        """`finish` of each call's result, from several threads. The arguments differ only in value.

        Settings such as the precision belong to a thread, so only the running happens in others.
        """
        calls = [jax.tree.map(jnp.asarray, args) for args in calls]
        places = [tuple(x.sharding for x in jax.tree.leaves(args)) for args in calls]
        examples = dict(zip(places, calls, strict=True))
        programs = {place: self.compile(*args) for place, args in examples.items()}
        limit = serial_blas if self._plan(calls[0])[1] else contextlib.nullcontext
        with limit(), ThreadPoolExecutor(threads) as pool:
            return list(pool.map(lambda at, args: finish(programs[at](*args)), places, calls))

    def _plan(self, args: Any) -> tuple[Any, bool]:
        """The compiler to use, and whether to hold BLAS to one thread."""
        if not on_cpu():
            return self._usual, False
        leaves, structure = jax.tree.flatten(args)
        order, scatter = _extents(self._usual, structure, tuple(map(_type_of, leaves)))
        return self._usual if scatter > _LONG_SCATTER else self._quick, order in SERIAL_ORDERS


def _type_of(leaf: Any) -> Any:
    return leaf.aval if hasattr(leaf, "aval") else jax.typeof(leaf)  # the first is far quicker


@functools.lru_cache(maxsize=256)
def _extents(jitted: Any, structure: Any, types: tuple[Any, ...]) -> tuple[int, int]:
    """The order of a program's largest factorisation, and the rows of its longest scattered sum."""
    like = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in types]
    pending = [jitted.trace(*structure.unflatten(like)).jaxpr.jaxpr]
    seen: set[int] = set()
    order = scatter = 0
    while pending:
        for step in pending.pop().eqns:
            if step.primitive.name in ("lu", "qr", "cholesky"):
                order = max(order, step.invars[0].aval.shape[-1])
            elif step.primitive.name == "scatter-add" and step.invars[0].aval.dtype.kind == "f":
                scatter = max(scatter, math.prod(step.invars[1].aval.shape[:-1]))
            inner = {id(x): x for x in jaxprs_in_params(step.params) if id(x) not in seen}
            pending += inner.values()
            seen.update(inner)
    return order, scatter


def vmap_over_cores(function: Callable[..., Any]) -> Callable[..., Any]:
    """A `custom_vmap` rule for `function`. Outside other traces, the cores share the batch."""

    @functools.lru_cache(maxsize=32)
    def part(length: int, structure: Any, batched: tuple[bool, ...]) -> Standalone:
        def run(start: Any, *leaves: Any) -> Any:
            sliced = [
                lax.dynamic_slice_in_dim(x, start, length) if is_batched else x
                for x, is_batched in zip(leaves, batched, strict=True)
            ]
            return _vmap(function, structure, batched, sliced)

        return Standalone(run)

    def rule(size: int, flags: Any, *args: Any) -> tuple[Any, Any]:
        leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, args))
        batched = tuple(jax.tree.leaves(flags))
        if untraced() and jax.device_count() == 1 and min(size, cores_per_device()) > 1:
            length = -(-size // cores_per_device())
            starts = [min(x, size - length) for x in range(0, size, length)]
            calls = [(start, *leaves) for start in starts]
            run = part(length, structure, batched)
            outputs = _joined(run.side_by_side(calls, len(calls), jax.block_until_ready), size)
        else:
            outputs = _vmap(function, structure, batched, leaves)
        return outputs, jax.tree.map(lambda _: True, outputs)

    return rule


def _vmap(function: Callable[..., Any], structure: Any, batched: Any, leaves: Any) -> Any:
    axes = [0 if x else None for x in batched]
    return jax.vmap(lambda flat: function(*structure.unflatten(flat)), (axes,))(list(leaves))


@functools.partial(jax.jit, static_argnums=1, compiler_options=_QUICK_COMPILE)
def _joined(parts: list[Any], size: int) -> Any:
    """The last part was shifted back to fit, so it may begin with members of the one before."""

    def join(*pieces: Any) -> Any:
        return jnp.concatenate([*pieces[:-1], pieces[-1][len(pieces) * len(pieces[0]) - size :]])

    return jax.tree.map(join, *parts)
