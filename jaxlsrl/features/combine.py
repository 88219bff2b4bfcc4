"""Feature maps made from other feature maps."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.registry import saved_as
from jaxlsrl.features import base
from jaxlsrl.features.base import FeatureMap, Sparse
from jaxlsrl.numerics.precision import as_floating


@saved_as("precomputed")
@pytree
class Precomputed:
    """See `precomputed`."""

    def __call__(self, obs: Array) -> Array:
        return jnp.ravel(as_floating(obs))


def precomputed() -> Precomputed:
    """The observation itself, for logs that hold feature vectors."""
    return Precomputed()


@saved_as("concatenation")
@pytree
class Concatenation:
    """See `concatenate`."""

    parts: tuple[FeatureMap, ...]

    def __call__(self, obs: Array) -> Array | Sparse:
        row = jnp.asarray(obs)[None]
        outputs = [base.evaluate(part, row) for part in self.parts]
        if not all(isinstance(output, Sparse) for output in outputs):
            return jnp.concatenate([base.dense(part, row)[0] for part in self.parts])
        starts = np.cumsum([0] + [output.size for output in outputs]).tolist()
        indices = [x.indices[0] + start for x, start in zip(outputs, starts, strict=False)]
        values = [output.values[0] for output in outputs]
        return Sparse(jnp.concatenate(indices), jnp.concatenate(values), starts[-1])


def concatenate(*parts: FeatureMap) -> Concatenation:
    """The features of each part in turn; sparse if every part is."""
    return Concatenation(tuple(map(base.as_feature_map, parts)))


@saved_as("composition")
@pytree
class Composition:
    """See `compose`."""

    stages: tuple[Any, ...]

    def __call__(self, obs: Any) -> Array | Sparse:
        for stage in self.stages:
            obs = stage(obs)
        return obs


def compose(*stages: FeatureMap) -> Composition:
    """Applies each stage to the result of the one before it."""
    return Composition(tuple(map(base.as_feature_map, stages)))


@saved_as("standardization")
@pytree
class Standardization:
    """See `standardize`."""

    mean: Array
    scale: Array

    def __call__(self, obs: Array) -> Array:
        return (base.flat_observation(obs, len(self.mean), "standardize") - self.mean) * self.scale


def standardize(obs: Any, weight: Any = None) -> Standardization:
    """Gives each column of the rows `obs` mean 0 and variance 1, or makes it 0 if it is constant.

    Rows of `weight` 0 are ignored.
    """
    obs = as_floating(obs).reshape(len(obs), -1)
    weight = jnp.ones(len(obs), obs.dtype) if weight is None else jnp.asarray(weight)
    anchor = obs[jnp.argmax(weight)]  # offsets from a real row are exactly 0 in a constant column
    offsets = jnp.where(weight[:, None] > 0, obs - anchor, 0)
    mean = jnp.average(offsets, axis=0, weights=weight)
    variance = jnp.average((offsets - mean) ** 2, axis=0, weights=weight)
    return Standardization(anchor + mean, jnp.where(variance == 0, jnp.inf, variance) ** -0.5)
