"""Feature maps made from other feature maps."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax.derivatives import standard_numerics
from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.registry import saved_as
from jaxlsrl._jax.types import Numbers
from jaxlsrl.features import base
from jaxlsrl.features.base import FeatureMap, Sparse
from jaxlsrl.features.smooth import RBF, Cosines, Polynomial
from jaxlsrl.numerics.precision import as_floating


@saved_as("precomputed")
@pytree
class Precomputed:
    """See `precomputed`."""

    def __call__(self, obs: Array) -> Array:
        return jnp.ravel(as_floating(obs))


def precomputed() -> Precomputed:
    """The observation itself, for logs that hold feature vectors.

    Returns:
        A feature map that flattens its observation.

    Example:
        >>> lsrl.features.precomputed()(np.array([1.0, 2.0])).tolist()
        [1.0, 2.0]
    """
    return Precomputed()


@saved_as("concatenation")
@pytree
class Concatenation:
    """See `concatenate`."""

    parts: tuple[FeatureMap, ...]

    def __call__(self, obs: Array) -> Array | Sparse:
        row = jnp.asarray(obs)[None]
        each = (base.evaluate(part, row) for part in self.parts)
        outputs = [x for x in each if isinstance(x, Sparse)]
        if len(outputs) < len(self.parts):
            return jnp.concatenate([base.dense(part, row)[0] for part in self.parts])
        starts = np.cumsum([0] + [output.size for output in outputs]).tolist()
        indices = [x.indices[0] + start for x, start in zip(outputs, starts, strict=False)]
        values = [output.values[0] for output in outputs]
        return Sparse(jnp.concatenate(indices), jnp.concatenate(values), starts[-1])


def concatenate(*parts: FeatureMap) -> Concatenation:
    """The features of each part in turn; sparse if every part is.

    Args:
        parts: feature maps of the same observation.

    Returns:
        A feature map whose length is the sum of theirs.

    Example:
        >>> lsrl.features.concatenate(lsrl.features.polynomial(1), jnp.square)(3.0).tolist()
        [1.0, 3.0, 9.0]
    """
    return Concatenation(tuple(map(base.as_feature_map, parts)))


@saved_as("composition")
@pytree
class Composition:
    """See `compose`."""

    stages: tuple[Callable[..., Array | Sparse], ...]

    def __call__(self, obs: Array) -> Array | Sparse:
        return functools.reduce(lambda x, stage: stage(x), self.stages[1:], self.stages[0](obs))


def compose(*stages: FeatureMap) -> Composition:
    """Applies each stage to the result of the one before it.

    Args:
        stages: one or more functions, of which the first takes the observation.

    Returns:
        A feature map.

    Example:
        >>> lsrl.features.compose(jnp.square, lsrl.features.polynomial(1))(3.0).tolist()
        [1.0, 9.0]
    """
    return Composition(tuple(map(base.as_feature_map, stages)))


@saved_as("standardization")
@pytree
class Standardization:
    """See `standardize`."""

    mean: Array
    scale: Array

    def __call__(self, obs: Array) -> Array:
        return (base.flat_observation(obs, len(self.mean), "standardize") - self.mean) * self.scale


@standard_numerics
def standardize(obs: Numbers, weight: Numbers | None = None) -> Standardization:
    """Gives each column of the rows `obs` mean 0 and variance 1, or makes it 0 if it is constant.

    Args:
        obs: (T, ...) observations.
        weight: (T,) how much each row counts. Rows of weight 0 are ignored.

    Returns:
        A stage for `compose`, which gives a flat vector.

    Example:
        >>> lsrl.features.standardize([10.0, 30.0])(30.0).round(3).tolist()
        [1.0]
    """
    obs = as_floating(obs)
    obs = obs.reshape(len(obs), -1)
    weight = jnp.ones(len(obs), obs.dtype) if weight is None else jnp.asarray(weight)
    anchor = obs[jnp.argmax(weight)]  # offsets from a real row are exactly 0 in a constant column
    offsets = jnp.where(weight[:, None] > 0, obs - anchor, 0)
    mean = jnp.average(offsets, axis=0, weights=weight)
    variance = jnp.average((offsets - mean) ** 2, axis=0, weights=weight)
    return Standardization(anchor + mean, jnp.where(variance == 0, jnp.inf, variance) ** -0.5)


def may_be_one_hot(features: FeatureMap, n: int) -> bool:
    """False for the smooth maps that have a constant beside their other features."""
    if isinstance(features, Composition):
        return may_be_one_hot(features.stages[-1], n)
    smooth = isinstance(features, Cosines | Polynomial) or (
        isinstance(features, RBF) and features.constant
    )
    return n == 1 or not smooth
