"""Feature maps made from a log."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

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
    mixing: (
        Array  # makes φ(s) · φ(s') approximate the Gaussian kernel, so a ridge is a smooth prior
    )

    @property
    def features(self) -> FeatureMap:
        return compose(self.scaling, self.gaussians, Partial(jnp.matmul, self.mixing))


def kernel(key: Array, data: Transitions, stretch: Array | float = 1.0) -> Kernel:
    """Gaussians of `stretch` times a width that follows the spacing of their centers."""
    scaling = standardize(data.obs, data.weight)
    dimensions = jnp.maximum((scaling.scale > 0).sum(), 1)
    # Neighbouring centers must overlap; but wider than the data itself, a Gaussian is just flat.
    width = jnp.sqrt(dimensions) * jnp.clip(5.5 * CENTERS ** (-1 / dimensions), 0.2, 1.6)
    centers = jax.vmap(scaling)(jax.random.choice(key, data.obs, (CENTERS,), p=data.weight))
    gaussians = rbf(centers, (stretch * width).astype(centers.dtype), constant=False)
    overlap = dense(gaussians, centers) + 1e-3 * jnp.eye(CENTERS, dtype=centers.dtype)
    return Kernel(scaling, gaussians, whitening.invert(jnp.linalg.cholesky(overlap).T).T)
