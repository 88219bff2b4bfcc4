"""Sigma points and the unscented transform."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlsrl._jax import loops
from jaxlsrl._jax.derivatives import standard_numerics, with_derivative
from jaxlsrl._jax.factorizations import cholesky
from jaxlsrl._jax.types import Numbers, Scalar
from jaxlsrl.numerics.precision import as_floating

_MAX_BOOST = 256  # of the jitter; a matrix that needs more is no covariance
_MAX_FIFTH_ORDER = 300  # its points then take 200 MB


class Gaussian(NamedTuple):
    """A normal distribution.

    Attributes:
        mean, covariance: of shapes (d,) and (d, d).
    """

    mean: Array
    covariance: Array


class SigmaPoints(NamedTuple):
    """Points that stand for a distribution.

    Attributes:
        points: (P, d).
        weights: (P,), which add up to 1.
    """

    points: Array
    weights: Array


def covariance_root(gaussian: Gaussian, blocks: Sequence[int] | None = None) -> Array:
    """The lower Cholesky factor of a covariance that may be singular.

    The jitter just exceeds the rounding in a covariance that was formed from second moments. An
    entry's share follows its own size and the mean size in its block of like quantities; `blocks`
    gives their lengths, and by default each entry stands alone.
    """
    mean, covariance = gaussian
    size = jnp.abs(jnp.diag(covariance)) + mean**2
    typical = size
    if blocks is not None:
        parts = lax.split(size, blocks)
        typical = jnp.concatenate([jnp.full_like(part, part.mean()) for part in parts])
    jitter = (1e-5 if size.dtype == jnp.float32 else 1e-13) * (size + typical)
    jitter = jnp.where(jitter == 0, jnp.finfo(size.dtype).eps ** 2, jitter)
    return with_derivative(_least_jitter_root, _fixed_jitter_root)(covariance, jitter)


def _search_jitter(covariance: Array, jitter: Array) -> tuple[Array, Array]:
    """Long sums can round by more than the jitter, so it grows until the factor exists."""

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        boost = 4 * carry[0]
        return boost, cholesky(covariance + jnp.diag(boost * jitter))

    def failed(carry: tuple[Array, Array]) -> Array:
        return jnp.isnan(carry[1][-1, -1]) & (carry[0] < _MAX_BOOST)

    start = (jnp.array(0.25, jitter.dtype), jnp.full_like(covariance, jnp.nan))
    return loops.while_loop(failed, attempt, start)


def _least_jitter_root(covariance: Array, jitter: Array) -> Array:
    return _search_jitter(covariance, jitter)[1]


def _fixed_jitter_root(covariance: Array, jitter: Array) -> Array:
    boost, _ = _search_jitter(*lax.stop_gradient((covariance, jitter)))
    return cholesky(covariance + jnp.diag(boost * jitter))


@standard_numerics
def sigma_points(
    mean: Numbers,
    covariance: Numbers,
    kappa: Scalar = 0.0,
    *,
    blocks: Sequence[int] | None = None,
) -> SigmaPoints:
    """The 2d + 1 points μ and μ ± √(d + κ) Lᵢ, where L is the covariance's Cholesky factor.

    They have the given mean and covariance, which may be singular. This is §4.2 of the SPPI paper.

    Args:
        mean, covariance: of shapes (d,) and (d, d).
        kappa: κ, which must exceed −d.
        blocks: the lengths of runs of like entries, which share the scale of their jitter.

    Returns:
        `.points` (2d + 1, d) and their `.weights`.

    Example:
        >>> points, weights = lsrl.sigma_points(np.zeros(1), np.eye(1), kappa=3.0)
        >>> [round(float(x), 3) for x in points[:, 0]], weights.tolist()
        ([0.0, 2.0, -2.0], [0.75, 0.125, 0.125])
    """
    mean, covariance = as_floating(mean), as_floating(covariance)
    d = len(mean)
    if mean.ndim != 1 or covariance.shape != (d, d):
        raise ValueError(f"A mean of shape {mean.shape} has no covariance of {covariance.shape}.")
    spread = jnp.asarray(d + kappa, mean.dtype)
    offsets = jnp.sqrt(spread) * covariance_root(Gaussian(mean, covariance), blocks).T
    weights = jnp.where(jnp.arange(2 * d + 1) == 0, spread - d, 0.5) / spread
    return SigmaPoints(jnp.vstack([mean, mean + offsets, mean - offsets]), weights)


@standard_numerics
def unscented_transform(function: Callable[[Array], Array], sigma: SigmaPoints) -> Gaussian:
    """The mean and covariance of a function of a Gaussian: Eq. 17 of the SPPI paper.

    Args:
        function: from a point (d,) to a vector (k,). If it is linear, the result is exact.
        sigma: from `sigma_points` or `fifth_order_points`.

    Returns:
        `.mean` (k,) and `.covariance` (k, k).

    Example:
        >>> points = lsrl.sigma_points(np.zeros(1), np.eye(1), kappa=3.0)
        >>> round(float(lsrl.unscented_transform(jnp.square, points).mean[0]), 3)
        1.0
    """
    images = jax.vmap(function)(sigma.points)
    mean = sigma.weights @ images
    centered = images - mean
    return Gaussian(mean, (sigma.weights[:, None] * centered).T @ centered)


@standard_numerics
def fifth_order_points(
    mean: Numbers,
    covariance: Numbers,
    kappa: Scalar = 0.0,
    *,
    blocks: Sequence[int] | None = None,
) -> SigmaPoints:
    """2d² + 1 points that match a Gaussian's moments up to the fifth order. κ plays no part.

    They lie at ±√3 along each axis and each pair of axes of the Cholesky factor. Above four
    dimensions some weights are negative.

    Args:
        mean, covariance, kappa, blocks: as for `sigma_points`.

    Returns:
        `.points` (2d² + 1, d) and their `.weights`.

    Example:
        >>> points, weights = lsrl.fifth_order_points(np.zeros(1), np.eye(1))
        >>> round(float(weights @ points[:, 0] ** 4), 2)
        3.0
    """
    mean, covariance = as_floating(mean), as_floating(covariance)
    d = len(mean)
    if d > _MAX_FIFTH_ORDER:
        raise ValueError(
            f"The fifth-order rule is limited to {_MAX_FIFTH_ORDER} dimensions, not {d}."
        )
    axes = 3**0.5 * covariance_root(Gaussian(mean, covariance), blocks).T
    i, j = np.triu_indices(d, 1)
    half = jnp.vstack([axes, axes[i] + axes[j], axes[i] - axes[j]])
    shares = np.repeat([(4 - d) / 18, 1 / 36], [d, 2 * len(i)])
    weights = jnp.asarray(np.concatenate([[1 - 2 * shares.sum()], shares, shares]), mean.dtype)
    return SigmaPoints(jnp.vstack([mean, mean + half, mean - half]), weights)
