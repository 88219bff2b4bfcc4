"""Sums of many terms by index, which stay accurate when one index gets millions of them.

A float32 total stops growing after 17 million equal terms, and drifts long before. So a busy bin's
terms are first dealt out among spare slots, whose totals are then added up in the same way.
"""

import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl.numerics.precision import scramble

_FAN = 128  # about the most terms that meet in one total


@pytree
class Bins:
    """Where each term goes. The slots of `levels[k + 1]` are for the spare totals of level k."""

    levels: tuple[Array, ...]
    size: int = static()

    @staticmethod
    def of(index: Array, size: int) -> "Bins":
        """The plan for terms that go to `index`, an array of any shape below `size`."""
        levels, index, used = [], index.ravel().astype(jnp.int32), size
        while (spare := len(index) // _FAN) > 1:
            wanted = jnp.zeros(size, jnp.int32).at[index].add(1, mode="promise_in_bounds") // _FAN
            end = jnp.cumsum(wanted, dtype=jnp.int32)
            turn = (scramble(jnp.arange(len(index))) >> 1).astype(jnp.int32)
            dealt = used + end[index] - 1 - turn % jnp.maximum(wanted[index], 1)
            levels.append(jnp.where(wanted[index] > 0, dealt, index))
            owner = jnp.searchsorted(end, jnp.arange(spare, dtype=jnp.int32), side="right")
            index, used = jnp.minimum(owner, size - 1).astype(jnp.int32), used + spare
        return Bins((*levels, index), size)

    def sum(self, terms: Array) -> Array:
        """The (size,) totals of terms that are shaped like the index."""
        totals = jnp.zeros(self.size + sum(map(len, self.levels[1:])), terms.dtype)
        totals, used = (
            totals.at[self.levels[0]].add(terms.ravel(), mode="promise_in_bounds"),
            self.size,
        )
        for slots in self.levels[1:]:
            spare = totals[used : used + len(slots)]
            totals, used = totals.at[slots].add(spare, mode="promise_in_bounds"), used + len(slots)
        return totals[: self.size]
