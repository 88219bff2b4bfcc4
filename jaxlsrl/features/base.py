"""What a feature map is, and how the library calls one."""

import functools
import math
from collections.abc import Callable
from typing import TypeAlias, cast

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.derivatives import standard_numerics
from jaxlsrl._jax.functions import as_pytree, freeze
from jaxlsrl._jax.platforms import NARROW, isolated
from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl._jax.registry import NAMES
from jaxlsrl._jax.types import Numbers
from jaxlsrl.numerics.precision import as_floating


@pytree
class Sparse:
    """A feature vector of length `size` that is `values` at `indices`, and zero elsewhere.

    Attributes:
        indices, values: (k,) each, or scalars. Values at a repeated index add up.
        size: a Python integer.
    """

    indices: Array
    values: Array
    size: int = static()


FeatureMap: TypeAlias = Callable[[Array], Array | Sparse]
Shaped: TypeAlias = Array | jax.ShapeDtypeStruct


def is_built_in(features: object) -> bool:
    """Whether a map holds none of the user's code."""
    parts = getattr(features, "parts", ()) or getattr(features, "stages", ())
    return type(features) in NAMES and all(map(is_built_in, parts))


def as_feature_map(features: FeatureMap, obs: Shaped | None = None) -> FeatureMap:
    """`features` as a pytree of numbers. Given rows of `obs`, a user's code is read afresh."""
    if not callable(features):
        raise TypeError(
            f"features must be a function of one observation, not {type(features).__name__}. If "
            "the observations are feature vectors already, pass lsrl.features.precomputed()."
        )
    if is_built_in(features):
        return features
    if obs is None:
        return as_pytree(features)
    row = jax.ShapeDtypeStruct(obs.shape[1:], obs.dtype)
    try:
        return freeze(features, row)
    except (TypeError, ValueError, IndexError) as error:
        raise _cannot_take(row, error) from error


def for_shape(features: FeatureMap, obs_shape: tuple[int, ...] | None) -> FeatureMap:
    """`as_feature_map` where the observations' type is unknown: floats, if the map takes them."""
    if obs_shape is None:
        return as_feature_map(features)
    try:
        return as_feature_map(
            features, jax.ShapeDtypeStruct((1, *obs_shape), jnp.result_type(float))
        )
    except ValueError:  # it may index by its observation
        return as_feature_map(features, jax.ShapeDtypeStruct((1, *obs_shape), jnp.int32))


def output_of(features: FeatureMap, obs: Shaped) -> Array | Sparse:
    """The shape and type of `features` on one row of `obs`, found without computing it."""
    row = jax.ShapeDtypeStruct(obs.shape[1:], obs.dtype)
    try:
        output = jax.eval_shape(_call, features, row)
    except (TypeError, ValueError, IndexError) as error:
        raise _cannot_take(row, error) from error
    if not isinstance(output, Sparse) and output.ndim != 1:
        raise ValueError(f"features must return a vector, but returned shape {output.shape}.")
    return output


def _cannot_take(row: jax.ShapeDtypeStruct, error: Exception) -> ValueError:
    return ValueError(f"features cannot take an observation of shape {row.shape}: {error}")


@standard_numerics
def _call(features: FeatureMap, obs: Array) -> Array | Sparse:
    output = features(obs)
    if not isinstance(output, Sparse):
        return jnp.atleast_1d(as_floating(output))
    indices = jnp.atleast_1d(output.indices)
    values = jnp.broadcast_to(as_floating(output.values), indices.shape)
    # JAX would clamp a bad index; NaN makes it an error like any other bad feature.
    inside = (indices >= 0) & (indices < output.size)
    return Sparse(jnp.where(inside, indices, 0), jnp.where(inside, values, jnp.nan), output.size)


def evaluate(features: FeatureMap, obs: Array) -> Array | Sparse:
    """The features of each row of `obs`: an array (T, n), or a `Sparse` of (T, k) arrays."""
    return jax.vmap(_call, in_axes=(None, 0))(features, obs)


@standard_numerics
def dense(features: FeatureMap, obs: Numbers) -> Array:
    """The features of each row, as an array even if the map is sparse.

    Args:
        features: any feature map.
        obs: (T, ...) observations.

    Returns:
        An array (T, n).

    Example:
        >>> lsrl.features.dense(lsrl.features.tabular(3), [2, 0]).tolist()
        [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    features, obs = as_feature_map(features), jnp.asarray(obs)
    like = output_of(features, obs)
    if is_built_in(features) and hasattr(features, "columns"):
        # With the rows along the last axis, the loops over them are long enough to vectorise.
        flat = as_floating(obs).reshape(obs.shape[0], math.prod(obs.shape[1:]))
        return _by_column(features, isolated(jnp.asarray, flat.T)).T
    if not isinstance(like, Sparse) and like.size <= NARROW:
        # Recomputed in reverse mode, since a conditional would write out every intermediate.
        return isolated(_recomputed, obs, features)
    output = evaluate(features, obs)
    if not isinstance(output, Sparse):
        return output
    zeros = jnp.zeros((obs.shape[0], output.size), output.values.dtype)
    return zeros.at[jnp.arange(obs.shape[0])[:, None], output.indices].add(output.values)


_recomputed = cast(
    Callable[..., Array], jax.checkpoint(lambda obs, f: evaluate(f, obs), prevent_cse=False)
)
_by_column = cast(
    Callable[..., Array], jax.checkpoint(lambda f, obs: f.columns(obs), prevent_cse=False)
)


def values_of(phi: Array | Sparse) -> Array:
    """The stored numbers of dense or sparse features."""
    return phi.values if isinstance(phi, Sparse) else phi


def dot(phi: Array | Sparse, weights: Array) -> Array:
    """(T, n) features times (A, n) weights, giving (T, A)."""
    if not isinstance(phi, Sparse):
        return (weights @ phi.T).T  # the long axis is then the one that is vectorised
    if phi.indices.shape[1] > NARROW:
        return (weights.T[phi.indices] * phi.values[..., None]).sum(axis=-2)
    # Written out, the terms fuse into one loop, which is six times as fast.
    terms = (weights.T[i] * x[:, None] for i, x in zip(phi.indices.T, phi.values.T, strict=True))
    return functools.reduce(jnp.add, terms)


def flat_observation(obs: Array, size: int, name: str) -> Array:
    """`obs` as a floating-point vector, which must have the `size` that a map was made for."""
    if jnp.size(obs) != size:
        raise ValueError(f"{name} was made for observations of size {size}, not {jnp.size(obs)}.")
    return as_floating(obs).reshape(size)
