"""Feature maps for discrete states, and tile coding."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl._jax.registry import saved_as
from jaxlsrl.checks import require_count
from jaxlsrl.data.ids import as_observations
from jaxlsrl.features.base import Sparse, flat_observation
from jaxlsrl.numerics.precision import as_floating


def _state_index(obs: Array, size: int, name: str) -> tuple[Array, Array]:
    """`obs` as an index, and a factor that is 1, or NaN if it is no state below `size`."""
    if jnp.size(obs) != 1:
        raise ValueError(f"{name} was made for observations of size 1, not {jnp.size(obs)}.")
    obs = jnp.reshape(obs, ())
    index = jnp.clip(obs.astype(jnp.int32), 0, size - 1)
    return index, jnp.where(index == obs, 1.0, jnp.nan)


@saved_as("tabular")
@pytree
class Tabular:
    """One feature for each of the states 0, …, size − 1; see `tabular`."""

    size: int = static()

    def __call__(self, obs: Array) -> Sparse:
        return Sparse(*_state_index(obs, self.size, "tabular"), self.size)


@saved_as("state_table")
@pytree
class StateTable:
    """One feature for each row of `states`, which are in lexicographic order; see `tabular`."""

    states: Array

    def __call__(self, obs: Array) -> Sparse:
        size, width = self.states.shape
        if jnp.size(obs) != width:
            raise ValueError(f"tabular was made for states of size {width}, not {jnp.size(obs)}.")
        obs, states = jnp.reshape(obs, width), lax.stop_gradient(self.states)

        def halve(i: Array, index: Array) -> Array:
            probe = jnp.minimum(index + (1 << (size.bit_length() - 1 - i)), size - 1)
            row, not_after = states[probe], jnp.array(True)
            for j in reversed(range(width)):
                not_after = (row[j] < obs[j]) | ((row[j] == obs[j]) & not_after)
            return jnp.where(not_after, probe, index)

        index = lax.fori_loop(0, size.bit_length(), halve, jnp.array(0))
        return Sparse(index, jnp.where((states[index] == obs).all(), 1.0, 0.0), size)


def tabular(states: Any) -> Tabular | StateTable:
    """One feature a state, as indices.

    Args:
        states: the number of states, if they are 0, 1, 2, …; or a `Transitions`, or an array of
            ids or rows, whose distinct states get a feature each. Any other state then has none,
            and so a value of 0.
    """
    if isinstance(states, int | np.integer):
        require_count(states=states)
        return Tabular(int(states))
    if hasattr(states, "next_obs"):
        real = np.asarray(states.weight) > 0
        ahead = np.asarray(states.next_obs)[real & ~np.asarray(states.terminal)]
        states = np.concatenate([np.asarray(states.obs)[real], ahead])
    rows = as_observations(states, "states")
    rows = rows.reshape(len(rows), -1)
    rows = rows[np.lexsort(rows.T[::-1])]  # far faster than np.unique along an axis
    return StateTable(jnp.asarray(rows[np.append(True, (rows[1:] != rows[:-1]).any(axis=1))]))


@saved_as("lookup")
@pytree
class Lookup:
    """See `lookup`."""

    table: Array

    def __call__(self, obs: Array) -> Array:
        index, known = _state_index(obs, len(self.table), "lookup")
        return self.table[index] * known


def lookup(table: Any) -> Lookup:
    """Row s of the (states, n) `table` for state s."""
    table = as_floating(table)
    if table.ndim != 2:
        raise ValueError(f"table must have shape (states, features), not {table.shape}.")
    return Lookup(table)


@saved_as("tiles")
@pytree
class Tiles:
    """See `tiles`."""

    low: Array
    high: Array
    bins: tuple[int, ...] = static()
    tilings: int = static()

    def __call__(self, obs: Array) -> Sparse:
        obs, bins = flat_observation(obs, len(self.bins), "tiles"), np.array(self.bins)
        shape = bins + (self.tilings > 1)  # a shifted grid needs one more cell
        # Odd multiples keep the grids' corners off the diagonal.
        shifts = np.outer(range(self.tilings), 2 * np.arange(len(bins)) + 1) % self.tilings
        position = jnp.clip((obs - self.low) / (self.high - self.low), 0, 1) * bins
        cells = jnp.minimum((position + shifts / self.tilings).astype(jnp.int32), shape - 1)
        index = jnp.ravel_multi_index(
            (jnp.arange(self.tilings), *cells.T), (self.tilings, *shape), mode="clip"
        )
        return Sparse(index, jnp.ones(self.tilings, obs.dtype), self.tilings * int(shape.prod()))


def tiles(low: Any, high: Any, bins: Any = 8, tilings: int = 8) -> Tiles:
    """Tile coding, as indices: `tilings` shifted grids over a box, `bins` cells a dimension.

    An observation outside the box counts as the nearest point in it.
    """
    low, high = jnp.broadcast_arrays(jnp.atleast_1d(as_floating(low)), as_floating(high))
    counts = tuple(np.broadcast_to(bins, low.shape).tolist())
    require_count(bins=min(counts), tilings=tilings)
    size = tilings * math.prod(count + 1 for count in counts)
    if size >= 2**31:
        raise ValueError(f"tiles would have {size:,} features. Use fewer bins or dimensions.")
    return Tiles(low, high, counts, tilings)
