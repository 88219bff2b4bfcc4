"""What a feature map is, and how the library calls one."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import as_pytree, pytree, static
from jaxlsrl._jax.standalone import untraced
from jaxlsrl._jax.transforms import NARROW, isolated
from jaxlsrl.checks import is_concrete
from jaxlsrl.numerics.precision import as_floating


@pytree
class Sparse:
    """A feature vector of length `size` that is `values` at `indices`, and zero elsewhere."""

    indices: Array
    values: Array
    size: int = static()


FeatureMap = Callable[[Array], Array | Sparse]


def as_feature_map(features: FeatureMap, obs: Any = None) -> FeatureMap:
    """`features` as a pytree of numbers, so that it can be an argument of compiled code.

    Given rows of `obs`, that includes any traced values that the function closes over.
    """
    if not callable(features):
        raise TypeError(
            f"features must be a function of one observation, not {type(features).__name__}. If "
            "the observations are feature vectors already, pass lsrl.features.precomputed()."
        )
    features = as_pytree(features)
    if obs is None or untraced():
        return features
    output_of(features, obs)  # for its errors
    row = jax.ShapeDtypeStruct(obs.shape[1:], obs.dtype)
    traced, output = jax.make_jaxpr(_call, return_shape=True)(features, row)
    if is_concrete(traced.consts):
        return features
    leaves, origin = jax.tree.flatten(features)
    replay = _Replay(origin, row, traced.jaxpr, jax.tree.structure(output))
    return jax.tree_util.Partial(replay, traced.consts, leaves)


@dataclasses.dataclass(frozen=True)
class _Replay:
    """A traced feature map. Two traces of one map are equal, so their `Moments` can be merged."""

    origin: Any
    row: jax.ShapeDtypeStruct
    jaxpr: Any = dataclasses.field(compare=False)
    output: Any

    def __call__(self, captured: Any, leaves: Any, obs: Array) -> Any:
        obs = jnp.asarray(obs, self.row.dtype)
        return self.output.unflatten(jax.core.eval_jaxpr(self.jaxpr, captured, *leaves, obs))


def output_of(features: FeatureMap, obs: Any) -> Any:
    """The shape and type of `features` on one row of `obs`, found without computing it."""
    row = jax.ShapeDtypeStruct(obs.shape[1:], obs.dtype)
    try:
        output = jax.eval_shape(_call, features, row)
    except (TypeError, ValueError, IndexError) as error:
        message = f"features cannot take an observation of shape {row.shape}: {error}"
        raise ValueError(message) from error
    if not isinstance(output, Sparse) and output.ndim != 1:
        raise ValueError(f"features must return a vector, but returned shape {output.shape}.")
    return output


def _call(features: FeatureMap, obs: Array) -> Array | Sparse:
    output = features(obs)
    if not isinstance(output, Sparse):
        return jnp.atleast_1d(as_floating(output))
    indices = jnp.atleast_1d(output.indices)
    values = jnp.broadcast_to(as_floating(output.values), indices.shape)
    # JAX would clamp a bad index; NaN makes it an error like any other bad feature.
    inside = (indices >= 0) & (indices < output.size)
    return Sparse(jnp.where(inside, indices, 0), jnp.where(inside, values, jnp.nan), output.size)


def evaluate(features: FeatureMap, obs: Array) -> Any:
    """The features of each row of `obs`: an array (T, n), or a `Sparse` of (T, k) arrays."""
    return jax.vmap(_call, in_axes=(None, 0))(features, obs)


def dense(features: FeatureMap, obs: Array) -> Array:
    """The features of each row of `obs`, as an array (T, n) even if the map is sparse."""
    features, obs = as_feature_map(features), jnp.asarray(obs)
    like = output_of(features, obs)
    if not isinstance(like, Sparse) and like.size <= NARROW:
        # Recomputed in reverse mode, since a conditional would write out every intermediate.
        return isolated(jax.checkpoint(_evaluate_rows, prevent_cse=False), obs, features)
    output = evaluate(features, obs)
    if not isinstance(output, Sparse):
        return output
    zeros = jnp.zeros((len(obs), output.size), output.values.dtype)
    return zeros.at[jnp.arange(len(obs))[:, None], output.indices].add(output.values)


def _evaluate_rows(obs: Array, features: FeatureMap) -> Any:
    return evaluate(features, obs)


def values_of(phi: Array | Sparse) -> Array:
    """The stored numbers of dense or sparse features."""
    return phi.values if isinstance(phi, Sparse) else phi


def dot(phi: Array | Sparse, weights: Array) -> Array:
    """(T, n) features times (A, n) weights, giving (T, A)."""
    if isinstance(phi, Sparse):
        return (weights.T[phi.indices] * phi.values[..., None]).sum(axis=-2)
    return phi @ weights.T


def flat_observation(obs: Array, size: int, name: str) -> Array:
    """`obs` as a floating-point vector, which must have the `size` that a map was made for."""
    if jnp.size(obs) != size:
        raise ValueError(f"{name} was made for observations of size {size}, not {jnp.size(obs)}.")
    return as_floating(obs).reshape(size)
