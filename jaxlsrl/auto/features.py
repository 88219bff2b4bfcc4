"""Feature maps made from a log."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxlsrl.data.rows import clean
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features import FeatureMap, compose, dense, rbf, standardize, tabular
from jaxlsrl.features.combine import Standardization
from jaxlsrl.features.smooth import RBF
from jaxlsrl.numerics import whitening

CENTERS = 256


def table_for(data: Transitions) -> FeatureMap | None:
    """Tabular features if the states are ids, or recur so often that few new ones are to come."""
    obs = np.asarray(data.obs)[np.asarray(data.weight) > 0]
    if data.space.encoded or (obs.ndim == 1 and obs.dtype.kind == "i"):
        return tabular(data)
    rows = np.ascontiguousarray(obs.reshape(len(obs), -1))
    _, counts = np.unique(rows.view(f"V{rows.strides[0]}"), return_counts=True)
    return tabular(data) if (counts == 1).sum() < 0.05 * len(obs) else None


class Kernel(NamedTuple):
    """Gaussians around logged states, which fade to 0 away from the data."""

    scaling: Standardization
    gaussians: RBF
    mixing: Array  # makes φ(s) · φ(s') the Gaussian kernel, so that a ridge is a smooth prior

    @property
    def features(self) -> FeatureMap:
        return compose(self.scaling, self.gaussians, Partial(jnp.matmul, self.mixing))


def kernel(key: Array, data: Transitions, stretch: Array | float = 1.0) -> Kernel:
    """Gaussians of `stretch` times a width that follows the spacing of their centers."""
    scaling = standardize(data.obs, data.weight)
    dimensions = jnp.maximum((scaling.scale > 0).sum(), 1)
    # Neighbouring centers must overlap; but wider than the data itself, a Gaussian is just flat.
    width = jnp.sqrt(dimensions) * jnp.clip(5.5 * CENTERS ** (-1 / dimensions), 0.2, 1.6)
    centers = _centers(key, jax.vmap(scaling)(clean(data).obs), data.weight, width)
    gaussians = rbf(centers, (stretch * width).astype(centers.dtype), constant=False)
    overlap = dense(gaussians, centers) + 1e-3 * jnp.eye(CENTERS, dtype=centers.dtype)
    return Kernel(scaling, gaussians, whitening.invert(jnp.linalg.cholesky(overlap).T).T)


def _centers(key: Array, states: Array, weight: Array, width: Array) -> Array:
    """Logged states, spread over where the log has been rather than over where it has lingered.

    A good policy often lives where the log is thin, and needs as sharp a fit there as elsewhere.
    """
    probe_key, center_key = jax.random.split(key)
    probes = rbf(_draw(probe_key, states, weight), 0.3 * width.astype(states.dtype))
    return _draw(center_key, states, weight / dense(probes, states).sum(axis=1))


def _draw(key: Array, states: Array, chance: Array) -> Array:
    """`CENTERS` states without replacement, and round again if there are too few."""
    score = chance / jax.random.exponential(key, chance.shape, jnp.float32)
    best = jax.lax.top_k(jnp.where(chance > 0, score, 0), min(CENTERS, len(score)))[1]
    return states[best[jnp.arange(CENTERS) % (chance > 0).sum()]]
