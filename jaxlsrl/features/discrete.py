"""Feature maps for discrete states, and tile coding."""

import math
from typing import TYPE_CHECKING, cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlsrl._jax import loops
from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl._jax.registry import saved_as
from jaxlsrl._jax.types import Numbers
from jaxlsrl.checks import require_count
from jaxlsrl.data.ids import as_observations
from jaxlsrl.features.base import Sparse, flat_observation
from jaxlsrl.numerics.precision import as_floating

if TYPE_CHECKING:
    from jaxlsrl.data.transitions import Transitions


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
        if jnp.issubdtype(states.dtype, jnp.floating):  # a table may come from the other precision
            obs = obs.astype(states.dtype)

        def halve(i: Array, index: Array) -> Array:
            probe = jnp.minimum(index + (1 << (size.bit_length() - 1 - i)), size - 1)
            row, not_after = states[probe], jnp.array(True)
            for j in reversed(range(width)):
                not_after = (row[j] < obs[j]) | ((row[j] == obs[j]) & not_after)
            return jnp.where(not_after, probe, index)

        index = loops.fori_loop(size.bit_length(), halve, jnp.int32(0))
        return Sparse(index, jnp.where((states[index] == obs).all(), 1.0, 0.0), size)


def tabular(states: "int | Transitions | Numbers") -> Tabular | StateTable:
    """One feature for each state, as indices.

    Args:
        states: the number of states, if they are 0, 1, 2, …; or a `Transitions`, or an array of
            ids or rows, whose distinct states get a feature each. Any other state then has none,
            and a policy does not know it.

    Returns:
        A sparse feature map.

    Example:
        >>> table = lsrl.features.tabular([30, 10, 20])
        >>> lsrl.features.dense(table, [20, 99]).tolist()
        [[0.0, 1.0, 0.0], [0.0, 0.0, 0.0]]
    """
    if isinstance(states, int | np.integer):
        require_count(states=states)
        return Tabular(int(states))
    if hasattr(states, "next_obs"):
        log = cast("Transitions", states)
        real = np.asarray(log.weight) > 0
        ahead = np.asarray(log.next_obs)[real & ~np.asarray(log.terminal)]
        states = np.concatenate([np.asarray(log.obs)[real], ahead])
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


def lookup(table: Numbers) -> Lookup:
    """Row s of a table for state s.

    Args:
        table: (states, n).

    Returns:
        A feature map, for which any other observation is an error.

    Example:
        >>> lsrl.features.lookup([[1, 0], [1, 5]])(1).tolist()
        [1.0, 5.0]
    """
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


def tiles(low: Numbers, high: Numbers, bins: Numbers = 8, tilings: int = 8) -> Tiles:
    """Tile coding, as indices: shifted grids over a box.

    Args:
        low, high: (d,) the box's corners. An observation outside counts as the nearest point in it.
        bins: how many cells a grid has along every dimension, or along each.
        tilings: how many grids.

    Returns:
        A sparse feature map, with one active feature in each grid.

    Example:
        >>> lsrl.features.tiles(0, 1, bins=4, tilings=2)(0.4).indices.tolist()
        [1, 7]
    """
    low, high = jnp.broadcast_arrays(jnp.atleast_1d(as_floating(low)), as_floating(high))
    counts = tuple(np.broadcast_to(np.asarray(bins), low.shape).tolist())
    require_count(bins=min(counts), tilings=tilings)
    size = tilings * math.prod(count + 1 for count in counts)
    if size >= 2**31:
        raise ValueError(f"tiles would have {size:,} features. Use fewer bins or dimensions.")
    return Tiles(low, high, counts, tilings)
