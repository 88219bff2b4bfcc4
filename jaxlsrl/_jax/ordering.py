"""Putting rows in order of a small key.

On a CPU, XLA compiles a loop over scalars into one native loop, which is five to ten times as fast
as its sort or its `cumsum`. A GPU would launch a kernel for each row, so it sorts.
"""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from jaxlsrl._jax.standalone import on_cpu
from jaxlsrl._jax.transforms import one_at_a_time

_get = partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
_put = partial(lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)


@one_at_a_time
def argsort_groups(group: Array, starts: Array) -> Array:
    """The rows in order of their group, given where each group starts in that order."""
    if not on_cpu():
        return jnp.argsort(group).astype(jnp.int32)

    def place(row: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (free, order), key = carry, _get(group, row)
        slot = _get(free, key)
        return _put(free, slot + 1, key), _put(order, row, slot)

    rows = jnp.int32(len(group))
    return lax.fori_loop(jnp.int32(0), rows, place, (starts, jnp.zeros(len(group), jnp.int32)))[1]


@one_at_a_time
def true_first(flags: Array) -> tuple[Array, Array]:
    """Indices that begin with the rows whose flag is set, and how many those are."""
    if not on_cpu():
        return jnp.nonzero(flags, size=len(flags))[0].astype(jnp.int32), flags.sum(dtype=jnp.int32)

    def place(row: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        order, count = carry
        return _put(order, row, count), count + _get(flags, row)

    zero = jnp.int32(0)
    return lax.fori_loop(
        zero, jnp.int32(len(flags)), place, (jnp.zeros(len(flags), jnp.int32), zero)
    )
