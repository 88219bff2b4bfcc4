"""A bounded, mergeable sample of states, so that LAM-API needs no stored log."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.registry import saved_as
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.transitions import Transitions


@saved_as("reservoir")
@pytree
class Reservoir:
    """A priority sample: the states whose weight / uniform number is highest.

    Each kept state stands for max(its weight, the highest dropped priority), which makes every
    weighted sum unbiased, and exact until the reservoir fills. Pass it as LAM-API's support.
    """

    obs: Array
    legal: Array | None
    own_weight: Array
    priority: Array
    threshold: Array

    @property
    def weight(self) -> Array:
        return jnp.where(self.own_weight > 0, jnp.maximum(self.own_weight, self.threshold), 0)

    def scaled(self, factor: Array) -> "Reservoir":
        numbers = (self.own_weight, self.priority, self.threshold)
        return Reservoir(self.obs, self.legal, *((factor * x).astype(x.dtype) for x in numbers))


def empty_reservoir(like: Transitions, size: int) -> Reservoir:
    kept = (like.obs, like.legal, like.weight, like.weight)
    zeros = jax.tree.map(lambda x: jnp.zeros((size, *x.shape[1:]), x.dtype), kept)
    return Reservoir(*zeros, threshold=jnp.zeros((), like.weight.dtype))  # type: ignore[misc]


def reservoir_of(key: Array, data: Transitions) -> Reservoir:
    """Every row's state, with a fresh priority."""
    rows = row_tools.clean(data)
    # Float32's uniform numbers stop at 1e-7, which a long stream would tie on; these go to 1e-19.
    high, low = jax.random.bits(key, (2, len(data)), jnp.uint32).astype(rows.weight.dtype)
    uniform = (high + (low + 1) / 2.0**32) / 2.0**32
    return Reservoir(
        rows.obs, data.legal, rows.weight, rows.weight / uniform, jnp.zeros_like(low[0])
    )


def merge_reservoirs(a: Reservoir, b: Reservoir) -> Reservoir:
    """The sample of both, in the size of `a`."""
    size = len(a.obs)
    fields = [(x.obs, x.legal, x.own_weight, x.priority) for x in (a, b)]
    joined = jax.tree.map(lambda x, y: jnp.concatenate([x, y.astype(x.dtype)]), *fields)
    priority, index = lax.top_k(joined[-1], size + 1)
    threshold = jnp.maximum(jnp.maximum(a.threshold, b.threshold), priority[size])
    kept = jax.tree.map(lambda x: x[index[:size]], joined)
    return Reservoir(*kept, threshold=threshold.astype(a.threshold.dtype))  # type: ignore[misc]
