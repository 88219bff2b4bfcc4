"""A division of the next states into cells, for a mixture with one Gaussian a cell."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from jaxlsrl._jax import loops
from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.registry import saved_as
from jaxlsrl._jax.transforms import jit
from jaxlsrl.checks import require_count
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features.combine import Standardization, standardize
from jaxlsrl.numerics.precision import positive_or_one
from jaxlsrl.numerics.tiles import map_rows

_SAMPLE = 4096
_ROUNDS = 10


@saved_as("partition")
@pytree
class Partition:
    """A row's component is the center nearest its scaled next state. Terminals have their own.

    Attributes:
        scaling: gives each column of an observation mean 0 and variance 1.
        centers: (K, d), on that scale.
    """

    scaling: Standardization
    centers: Array

    @property
    def size(self) -> int:
        """How many components there are."""
        return self.centers.shape[-2] + 1

    def assign(self, data: Transitions) -> Array:
        """Each row's component, (T,)."""
        rows, frozen = lax.stop_gradient((row_tools.clean(data), self))
        nearest = map_rows(Partial(_component, frozen), rows.next_obs, self.centers.size)
        return jnp.where(rows.continuing, nearest, self.size - 1)


def _component(partition: Partition, obs: Array) -> Array:
    return _nearest(jax.vmap(partition.scaling)(obs), partition.centers)


def _nearest(points: Array, centers: Array) -> Array:
    return ((points[:, None] - centers) ** 2).sum(axis=-1).argmin(axis=1).astype(jnp.int32)


def partition(key: Array, data: Transitions, components: int = 64) -> Partition:
    """Cells by k-means on a sample of the next states, for `summarize(partition=...)`.

    The greedy policy is linear within most cells, and there sigma points are exact.

    Args:
        key: a JAX random key.
        data: rows that are typical of those to be summarised.
        components: how many cells. Terminal rows get one more.

    Returns:
        A `Partition`.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> lsrl.partition(jax.random.key(0), env.expected_rows(), components=2).size
        3
    """
    require_count(components=components)
    return _k_means(key, lax.stop_gradient(data), components=components)


@jit
def _k_means(key: Array, data: Transitions, *, components: int) -> Partition:
    rows, (sample_key, seed_key) = row_tools.clean(data), jax.random.split(key)
    sample = jax.random.choice(
        sample_key, rows.next_obs, (_SAMPLE,), p=rows.weight * rows.continuing
    )
    scaling = standardize(sample)
    points = jax.vmap(scaling)(sample)

    def seed(distance: Array, key: Array) -> tuple[Array, Array]:  # k-means++
        center = jax.random.choice(key, points, p=distance)
        return jnp.minimum(distance, ((points - center) ** 2).sum(axis=1)), center

    def move(_: Array, centers: Array) -> Array:
        member = jax.nn.one_hot(_nearest(points, centers), components, dtype=points.dtype).T
        counts = member.sum(axis=1, keepdims=True)
        return jnp.where(counts > 0, member @ points / positive_or_one(counts), centers)

    far = jnp.full(_SAMPLE, 1e6, points.dtype)
    _, centers = loops.scan(seed, far, jax.random.split(seed_key, components))
    return Partition(scaling, loops.fori_loop(_ROUNDS, move, centers))
