"""Feature maps for continuous observations."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax import loops
from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl._jax.registry import saved_as
from jaxlsrl._jax.types import Numbers
from jaxlsrl.checks import is_concrete, require_count
from jaxlsrl.features.base import flat_observation
from jaxlsrl.numerics.linear import MAX_DENSE_UNKNOWNS
from jaxlsrl.numerics.precision import as_floating

# Up to this many dimensions, a sum written out term by term fuses into one fast loop.
_UNROLLED_DIMENSIONS = 16
_GROUP = 8


@saved_as("rbf")
@pytree
class RBF:
    """See `rbf`."""

    centers: Array
    width: Array
    period: Array | None
    constant: bool = static()

    def __call__(self, obs: Array) -> Array:
        return self.columns(flat_observation(obs, self.centers.shape[1], "rbf"))

    def columns(self, obs: Array) -> Array:
        """The (n, ...) features of (d, ...) observations."""
        # The constant is a Gaussian of infinite width, which spares a slow concatenation.
        first, batch = ((int(self.constant), 0), (0, 0)), range(2, obs.ndim + 1)
        centers, sharpness = (
            jnp.expand_dims(jnp.pad(x, first).T, batch)
            for x in jnp.broadcast_arrays(self.centers, 1 / self.width)
        )
        columns = _Dimensions(obs[:, None], centers, sharpness, self.period)
        if len(obs) <= _UNROLLED_DIMENSIONS:
            return jnp.exp(-0.5 * columns.squared_distances())

        # A few dimensions at a time, so that no array has axes for rows, centers and dimensions.
        def in_groups(x: Array) -> Array:
            padded = jnp.pad(x, [(0, -len(x) % _GROUP)] + [(0, 0)] * (x.ndim - 1))
            return padded.reshape(-1, _GROUP, *x.shape[1:])

        def add(total: Array, group: _Dimensions) -> tuple[Array, None]:
            return total + jax.checkpoint(_Dimensions.squared_distances)(group), None

        zeros = loops.zeros_like(jax.tree.map(lambda x: x[:1], columns).squared_distances)
        return jnp.exp(-0.5 * loops.scan(add, zeros, jax.tree.map(in_groups, columns))[0])


class _Dimensions(NamedTuple):
    """An observation and the centers, with the dimensions on the leading axis."""

    obs: Array
    centers: Array
    sharpness: Array
    period: Array | None

    def squared_distances(self) -> Array:
        def term(i: int) -> Array:
            offset = self.obs[i] - self.centers[i]
            if self.period is not None:
                period = self.period[i]
                offset -= period * jnp.round(offset / jnp.where(period > 0, period, 1))
            return (offset * self.sharpness[i]) ** 2

        return sum(map(term, range(1, len(self.obs))), term(0))


def rbf(
    centers: Numbers, width: Numbers = 1.0, *, period: Numbers | None = None, constant: bool = True
) -> RBF:
    """A constant, then exp(−‖(obs − center) / width‖² / 2) for each center.

    Args:
        centers: (K, d), or (K,) for scalar observations.
        width: one number, one a dimension (d,), or one a center (K, 1) or (K, d).
        period: for each dimension, the length after which it wraps around, or 0 if it does not.
        constant: whether to begin with a 1.

    Returns:
        A feature map of length K, or K + 1 with the constant.

    Example:
        >>> [round(float(x), 3) for x in lsrl.features.rbf([0.0, 1.0])(1.0)]
        [1.0, 0.607, 1.0]
    """
    centers, width = _parameter(centers), _width(width)
    centers = centers.reshape(len(centers), -1)
    count, dimensions = centers.shape
    if width.shape not in [(), (1,), (dimensions,), (count, 1), (count, dimensions)]:
        raise ValueError(f"width of shape {width.shape} does not fit centers {centers.shape}.")
    if period is not None:
        period = jnp.broadcast_to(_parameter(period), (dimensions,))
        period = jnp.where(jnp.isinf(period), 0, period)
    return RBF(centers, width, period, constant)


def grid(*axes: Numbers) -> np.ndarray:
    """Every combination of the values along each axis.

    Args:
        axes: the values of each of d dimensions.

    Returns:
        (K, d) centers for `rbf`. The last dimension changes fastest.

    Example:
        >>> lsrl.features.grid([0, 1], [5, 6]).tolist()
        [[0, 5], [0, 6], [1, 5], [1, 6]]
    """
    return np.stack(np.meshgrid(*map(np.asarray, axes), indexing="ij"), -1).reshape(-1, len(axes))


@saved_as("polynomial")
@pytree
class Polynomial:
    """See `polynomial`."""

    degree: int = static()

    def __call__(self, obs: Array) -> Array:
        variables = jnp.append(1, as_floating(obs))
        terms = itertools.combinations_with_replacement(range(len(variables)), self.degree)
        return variables[np.array(_limited(terms, "polynomial"), int)].prod(axis=1)


def polynomial(degree: int) -> Polynomial:
    """Every monomial of the observation's entries up to `degree`, the lowest first.

    Args:
        degree: the highest total power. 0 gives only the constant.

    Returns:
        A feature map of length C(d + degree, degree), for observations of d numbers.

    Example:
        >>> lsrl.features.polynomial(2)(jnp.array([2.0, 3.0])).tolist()
        [1.0, 2.0, 3.0, 4.0, 6.0, 9.0]
    """
    if degree < 0:
        raise ValueError(f"degree must be at least 0, but is {degree}.")
    return Polynomial(degree)


@saved_as("cosines")
@pytree
class Cosines:
    """cos(frequencies · (obs − origin) / width + phases); see `fourier` and `random_fourier`."""

    frequencies: Array
    phases: Array
    origin: Array
    width: Array

    def __call__(self, obs: Array) -> Array:
        obs = flat_observation(obs, self.frequencies.shape[1], "the Fourier map")
        return jnp.cos(self.frequencies @ ((obs - self.origin) / self.width) + self.phases)


def fourier(order: int, low: Numbers, high: Numbers) -> Cosines:
    """cos(π c · x) for each c in {0, …, order}ᵈ, where x is the observation scaled to [0, 1].

    Args:
        order: the highest frequency along each dimension.
        low, high: (d,) the corners of the box that the observations lie in.

    Returns:
        A feature map of length (order + 1)ᵈ, which begins with a 1.

    Example:
        >>> lsrl.features.fourier(2, low=0.0, high=4.0)(4.0).round(3).tolist()
        [1.0, -1.0, 1.0]
    """
    require_count(order=order)
    low, high = jnp.broadcast_arrays(jnp.atleast_1d(_parameter(low)), _parameter(high))
    terms = _limited(itertools.product(range(order + 1), repeat=len(low)), "fourier")
    frequencies = jnp.pi * jnp.array(terms, low.dtype)
    return Cosines(frequencies, jnp.zeros(len(terms), low.dtype), low, _width(high - low))


def random_fourier(
    key: Array, obs_size: int, count: int, width: Numbers = 1.0, *, constant: bool = True
) -> Cosines:
    """A constant, then `count` random cosines that mimic Gaussians of `width` everywhere.

    Args:
        key: a JAX random key.
        obs_size: how many numbers an observation has.
        count: how many cosines to draw.
        width: one number, or one for each dimension.
        constant: whether to begin with a 1.

    Returns:
        A feature map of length `count`, or one more with the constant.

    Example:
        >>> lsrl.features.random_fourier(jax.random.key(0), 2, 8)(jnp.zeros(2)).shape
        (9,)
    """
    require_count(obs_size=obs_size, count=count)
    frequency_key, phase_key = jax.random.split(key)
    # Drawn in float32, so that a key gives the same map in either precision.
    frequencies = jax.random.normal(frequency_key, (count, obs_size), jnp.float32)
    phases = jax.random.uniform(phase_key, (count,), jnp.float32, maxval=2 * np.pi)
    return Cosines(
        jnp.pad(frequencies, ((int(constant), 0), (0, 0))),
        jnp.pad(phases, (int(constant), 0)),
        jnp.zeros(obs_size, jnp.float32),
        _width(width),
    )


def _parameter(value: Numbers) -> Array:
    if not is_concrete(value):
        return as_floating(value)
    value = np.asarray(value)  # casting in NumPy spares a compilation
    return jax.device_put(value if value.dtype == np.float32 else value.astype(float))


def _width(width: Numbers) -> Array:
    if is_concrete(width) and not np.all(np.asarray(width) > 0):
        raise ValueError(f"width must be above 0, but is {width}.")
    return _parameter(width)


def _limited(terms: Iterable[tuple[int, ...]], name: str) -> list[tuple[int, ...]]:
    kept = list(itertools.islice(terms, MAX_DENSE_UNKNOWNS + 1))
    if len(kept) > MAX_DENSE_UNKNOWNS:
        raise ValueError(
            f"{name} would have over {MAX_DENSE_UNKNOWNS:,} features. Lower its order, or use "
            "random_fourier."
        )
    return kept
