"""Compiled calls that no other trace encloses, where the library decides how a CPU runs them.

Inside a user's `jit` the program is theirs, and none of this applies. Results do not depend on it.
"""

import contextlib
import functools
import importlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import threadpoolctl
from jax import lax
from jax.core import Tracer
from jax.extend.core import get_opaque_trace_state, jaxprs_in_params

# JAX 0.10's older code generator compiles a third faster, to equally fast programs.
_OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else None

# OpenBLAS starts no threads for smaller factorisations, and larger ones are worth its threads.
_SERIAL_ORDERS = range(24, 1300)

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
        self.jitted = jax.jit(function, compiler_options=_OPTIONS)

    def __call__(self, *args: Any) -> Any:
        if not self._wants_serial_lapack(args):
            return self.jitted(*args)
        with _serial_lapack():
            return jax.block_until_ready(self.jitted(*args))

    def side_by_side(self, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        """The results of calls with arguments of the same types, each made by its own thread."""
        program = self.jitted.lower(*calls[0]).compile()  # once, and under this thread's settings

        def run(args: tuple[Any, ...]) -> Any:
            return jax.block_until_ready(program(*args))

        serial = _serial_lapack if self._wants_serial_lapack(calls[0]) else contextlib.nullcontext
        with serial(), ThreadPoolExecutor(len(calls)) as pool:
            return list(pool.map(run, calls))

    def _wants_serial_lapack(self, args: Any) -> bool:
        leaves, structure = jax.tree.flatten(args)
        return (
            on_cpu()
            and _lapack_order(self.jitted, structure, tuple(map(jax.typeof, leaves)))
            in _SERIAL_ORDERS
        )


@functools.lru_cache(maxsize=256)
def _lapack_order(jitted: Any, structure: Any, types: tuple[Any, ...]) -> int:
    """The order of the largest matrix that the function factorises."""

    def largest(jaxpr: Any) -> int:
        steps = jaxpr.eqns
        own = [x.invars[0].aval.shape[-1] for x in steps if x.primitive.name in _FACTORISATIONS]
        inner = {id(x): x for step in steps for x in jaxprs_in_params(step.params)}
        return max([*own, *map(largest, inner.values())], default=0)

    like = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in types]
    return largest(jitted.trace(*structure.unflatten(like)).jaxpr.jaxpr)


_FACTORISATIONS = ("lu", "qr", "cholesky")


class _SerialLapack:
    """Holds BLAS to one thread while any of our calls runs, and then restores its setting.

    After each threaded call, OpenBLAS's workers spin for 0.1 s on the cores that XLA needs.
    """

    def __init__(self) -> None:
        self._lock, self._calls = threading.Lock(), 0

    @functools.cached_property
    def _libraries(self) -> Any:
        importlib.import_module("scipy.linalg")  # JAX's LAPACK, which it has perhaps not loaded yet
        return threadpoolctl.ThreadpoolController().select(internal_api="openblas")

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._calls == 0:
                self._limit = self._libraries.limit(limits=1)
            self._calls += 1
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1
                if self._calls == 0:
                    self._limit.restore_original_limits()


_serial_lapack = _SerialLapack()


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
        (leaves, structure), batched = jax.tree.flatten(args), tuple(jax.tree.leaves(flags))
        if untraced() and jax.device_count() == 1 and min(size, cores_per_device()) > 1:
            length = -(-size // cores_per_device())
            starts = [min(x, size - length) for x in range(0, size, length)]
            calls = [(start, *leaves) for start in starts]
            outputs = _joined(part(length, structure, batched).side_by_side(calls), size)
        else:
            outputs = _vmap(function, structure, batched, leaves)
        return outputs, jax.tree.map(lambda _: True, outputs)

    return rule


def _vmap(function: Callable[..., Any], structure: Any, batched: Any, leaves: Any) -> Any:
    axes = [0 if x else None for x in batched]
    return jax.vmap(lambda flat: function(*structure.unflatten(flat)), (axes,))(list(leaves))


@functools.partial(jax.jit, static_argnums=1, compiler_options=_OPTIONS)
def _joined(parts: list[Any], size: int) -> Any:
    """The last part was shifted back to fit, so it may begin with members of the one before."""

    def join(*pieces: Any) -> Any:
        return jnp.concatenate([*pieces[:-1], pieces[-1][len(pieces) * len(pieces[0]) - size :]])

    return jax.tree.map(join, *parts)
