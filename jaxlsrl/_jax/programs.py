"""Compiled programs that are found again by what they compute, not by the function's identity.

`jax.jit` would miss that a function's globals have changed since its last call, and a new `jit`
for each call would compile every time. Tracing afresh and matching the result does neither.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from jaxlsrl._jax.standalone import Standalone


@dataclasses.dataclass(frozen=True)
class _Traced:
    signature: Hashable
    jaxpr: Any = dataclasses.field(compare=False)


@functools.lru_cache(maxsize=32)
def _compiled(traced: _Traced) -> Standalone:
    return Standalone(
        lambda constants, leaves: jax.core.eval_jaxpr(traced.jaxpr, constants, *leaves)
    )


def _signature(jaxpr: Any) -> Hashable:
    numbers: dict[Any, int] = {}

    def names(atoms: Any) -> Hashable:
        return tuple(
            (
                x.aval,
                np.asarray(x.val).tobytes()
                if isinstance(x, Literal)
                else numbers.setdefault(x, len(numbers)),
            )
            for x in atoms
        )

    inputs = names(jaxpr.constvars), names(jaxpr.invars)
    steps = [
        (x.primitive, tuple(x.params.items()), names(x.invars), names(x.outvars))
        for x in jaxpr.eqns
    ]
    return inputs, tuple(steps), names(jaxpr.outvars)


class Program:
    """`function`, compiled for inputs shaped like `example`."""

    def __init__(self, function: Callable[[Any], Any], example: Any) -> None:
        closed, outputs = jax.make_jaxpr(function, return_shape=True)(example)
        self._run = _compiled(_Traced(_signature(closed.jaxpr), closed.jaxpr))
        self._constants, self._example = closed.consts, example
        self._outputs: Any = jax.tree.structure(outputs)

    def map(self, inputs: Sequence[Any], threads: int, on_finish: Callable[[], Any]) -> list[Any]:
        """The outputs for each of the inputs, as NumPy arrays."""

        def fetch(leaves: Any) -> Any:
            outputs = self._outputs.unflatten(jax.device_get(leaves))
            on_finish()
            return outputs

        constants = jax.tree.map(jax.numpy.asarray, self._constants)
        calls = [(constants, jax.tree.leaves(x)) for x in inputs]
        return self._run.side_by_side(calls, threads, fetch)

    def bytes_needed(self) -> int:
        usage = self._run.compile(self._constants, jax.tree.leaves(self._example)).memory_analysis()
        return usage.temp_size_in_bytes + usage.output_size_in_bytes
