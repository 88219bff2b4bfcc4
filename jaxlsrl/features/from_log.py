"""Feature maps that are learned from the states of a log.

They are made on the host, in NumPy. Each is a savable map of one observation, and its `rows`
gives the same numbers for a NumPy batch without compiling anything.
"""

from types import ModuleType
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl._jax.registry import saved_as
from jaxlsrl.features.base import flat_observation

_Rows = TypeVar("_Rows", Array, np.ndarray)

_SAMPLE = 20_000  # rows that are enough to place quantiles and centers
_FEW_LEVELS = 20
_EXAMPLES = 512
_BLOCK = 1024  # rows whose distances stay in cache


def sample_rows(rng: np.random.Generator, weight: np.ndarray, most: int) -> np.ndarray:
    """The indices, in order, of all rows of positive `weight`, or of `most` drawn among them."""
    rows = np.flatnonzero(weight > 0)
    return rows if len(rows) <= most else np.sort(rng.choice(rows, most, replace=False))


@saved_as("robust_scaling")
@pytree
class RobustScaling:
    """See `robust_scaling`. Every field has one entry for each column."""

    origin: Array
    unit: Array
    bent: Array  # whether the column goes through asinh, which is a logarithm far from the origin
    low: Array
    high: Array
    mean: Array
    scale: Array

    def __call__(self, obs: Array) -> Array:
        return self._scaled(jnp, flat_observation(obs, len(self.mean), "robust_scaling"))

    def rows(self, obs: np.ndarray) -> np.ndarray:
        """(T, ...) observations as (T, d) float32 columns."""
        obs, x = obs.reshape(len(obs), len(self.mean)), np.empty((len(obs), len(self.mean)), "f4")
        for i in range(0, len(obs), _SAMPLE):
            x[i : i + _SAMPLE] = self._scaled(np, obs[i : i + _SAMPLE])
        return x

    def _scaled(self, xp: ModuleType, obs: _Rows) -> _Rows:
        x = (obs - xp.asarray(self.origin)) / xp.asarray(self.unit)
        x = xp.where(xp.asarray(self.bent), xp.arcsinh(x), x)
        x = xp.clip(x, xp.asarray(self.low), xp.asarray(self.high))
        return (x - xp.asarray(self.mean)) * xp.asarray(self.scale)


def robust_scaling(rng: np.random.Generator, obs: np.ndarray, weight: np.ndarray) -> RobustScaling:
    """Puts every column of the rows `obs` on a common scale, whatever its units and tails.

    Heavy tails are drawn in by a logarithm, wild values are clipped to a little outside the rest,
    the two levels of a flag end up √2 apart, and a constant column becomes 0.
    """
    sample = obs[sample_rows(rng, weight, _SAMPLE)]
    columns = sample.reshape(len(sample), -1).T.astype(np.float64)
    origin, unit, bent, *rest = np.array([_scale_column(x) for x in columns]).T
    dtype = np.result_type(obs.dtype if obs.dtype.kind == "f" else np.float32, np.float32)
    origin, unit, *rest = (jax.device_put(x.astype(dtype)) for x in (origin, unit, *rest))
    return RobustScaling(origin, unit, jax.device_put(bent > 0), *rest)


def _scale_column(x: np.ndarray) -> tuple[float, ...]:
    """One column's entries of a `RobustScaling`."""
    levels = np.unique(x)
    if len(levels) <= 2:
        gap = np.ptp(levels) or 1.0
        return levels[0], gap, False, 0, 1, (x > levels[0]).mean(), 2**0.5 * (len(levels) - 1)
    origin, unit, bent = _bend(x) if len(levels) > _FEW_LEVELS else (np.median(x), 1.0, False)
    x = np.arcsinh((x - origin) / unit) if bent else (x - origin) / unit
    low, high = _fences(x)
    tame = x[(x >= low) & (x <= high)]
    margin = 0.1 * tame.std()
    return origin, unit, bent, tame.min() - margin, tame.max() + margin, tame.mean(), 1 / tame.std()


def _fences(x: np.ndarray) -> tuple[float, float]:
    """Values are wild beyond twice the width of the bulk from it."""
    low, high = np.quantile(x, [0.02, 0.98], method="nearest")
    if low == high:
        return x.min(), x.max()
    return low - 2 * (high - low), high + 2 * (high - low)


def _bend(x: np.ndarray) -> tuple[float, float, bool]:
    """The origin and unit of the asinh that makes `x` most nearly Gaussian, if one clearly does."""
    median, (low, high) = np.median(x), _fences(x)
    spread = np.median(np.abs(x[x != median] - median))
    options = [(median, 3 * spread)]
    if (x >= 0).mean() > 0.98 and (x > 0).any():
        options += [(0.0, unit) for unit in np.quantile(x[x > 0], [0.02, 0.5])]
    x = x[(x >= low) & (x <= high)]

    def cost(origin: float, unit: float) -> float:  # the negative log-likelihood of a row
        z = (x - origin) / unit
        return np.log(unit * np.arcsinh(z).std()) + 0.5 * np.log1p(z**2).mean()

    best = min(options, key=lambda option: cost(*option))
    return (*best, True) if cost(*best) < np.log(x.std()) - 0.15 else (median, spread, False)


@saved_as("kernels")
@pytree
class Kernels:
    """Bumps in r = ‖x · stretch − center‖; see `kernels`."""

    stretch: Array  # (d,)
    centers: Array  # (K, d), already stretched
    smooth: bool = static(default=False)

    def __call__(self, x: Array) -> Array:
        return self._bump(jnp, self._distances(jnp, x))

    def rows(self, x: np.ndarray) -> np.ndarray:
        """The (T, K) features of (T, d) scaled columns."""
        phi = np.empty((len(x), len(self.centers)), np.float32)
        for i in range(0, len(x), _BLOCK):
            phi[i : i + _BLOCK] = self._bump(np, self._distances(np, x[i : i + _BLOCK]))
        return phi

    def overlap(self) -> np.ndarray:
        """The (K, K) kernel between the centers: w · overlap · w is a function's roughness."""
        return self._bump(np, self._between_centers())

    def spacing(self) -> float:
        """The typical distance from a center to the next, in length scales."""
        return float(np.median(np.sort(self._between_centers(), axis=1)[:, 1]) / 3**0.5)

    def slopes(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The (T, d) gradient at each row of `x` of the function with (K,) or (T, K) weights."""
        r, stretch = self._distances(np, x), np.asarray(self.stretch)
        pull = (self._bump(np, r) / 3 if self.smooth else np.exp(-r)) * weights
        return (pull @ np.asarray(self.centers) - pull.sum(1)[:, None] * x * stretch) * stretch

    def _bump(self, xp: ModuleType, r: _Rows) -> _Rows:
        r = xp.minimum(r, 15 if self.smooth else 40)  # subnormal numbers are very slow
        return xp.exp(r * r / -6) if self.smooth else (1 + r) * xp.exp(-r)

    def _between_centers(self) -> np.ndarray:
        centers = np.asarray(self.centers, np.float64)
        return _distances(np, centers, centers)

    def _distances(self, xp: ModuleType, x: _Rows) -> _Rows:
        return _distances(xp, x * xp.asarray(self.stretch), xp.asarray(self.centers))


def _distances(xp: ModuleType, x: _Rows, centers: _Rows) -> _Rows:
    """By a matrix product, which needs no array of rows × centers × columns."""
    squared = (x**2).sum(axis=-1, keepdims=True) + (centers**2).sum(axis=-1) - 2 * x @ centers.T
    return xp.sqrt(xp.maximum(squared, 1e-12))


@saved_as("strangeness")
@pytree
class Strangeness:
    """See `strangeness`."""

    stretch: Array  # (d,)
    examples: Array  # (K, d), already stretched

    def __call__(self, x: Array) -> Array:
        return self._of(jnp, x)

    def rows(self, x: np.ndarray) -> np.ndarray:
        """(T, 1), of (T, d) scaled columns."""
        return np.concatenate(
            [self._of(np, x[i : i + _BLOCK]) for i in range(0, len(x) or 1, _BLOCK)]
        )

    def _of(self, xp: ModuleType, x: _Rows) -> _Rows:
        return xp.clip(self.distance(xp, x) - 1, 0, 1)

    def distance(self, xp: ModuleType, x: _Rows) -> _Rows:
        x, examples = x * xp.asarray(self.stretch), xp.asarray(self.examples)
        nearest = ((examples**2).sum(axis=-1) - 2 * x @ examples.T).min(axis=-1, keepdims=True)
        return xp.sqrt(xp.maximum(nearest + (x**2).sum(axis=-1, keepdims=True), 0))


def strangeness(rng: np.random.Generator, x: np.ndarray, relevance: np.ndarray) -> Strangeness:
    """One feature: 0 where all but a few rows of `x` lie, rising to 1 twice as far out."""
    examples, probes = (x[rng.integers(len(x), size=size)] for size in (_EXAMPLES, _SAMPLE // 4))
    stretch = relevance.astype(np.float32)
    distances = Strangeness(*jax.device_put((stretch, examples * stretch))).distance(np, probes)
    stretch /= max(np.quantile(distances, 0.98), 0.1)
    return Strangeness(*jax.device_put((stretch, examples * stretch)))


def kernels(
    rng: np.random.Generator,
    x: np.ndarray,
    count: int,
    relevance: np.ndarray | None = None,
    width: float = 1.0,
    smooth: bool = False,
) -> Kernels:
    """`count` bumps around rows of the (T, d) scaled columns `x`.

    The centers are drawn as in k-means++, so they cover where the log has been rather than where
    it has lingered. They repeat if `x` has too few distinct rows.

    Args:
        relevance: (d,) how much each column counts in a distance; equally by default.
        width: the length scale, as a multiple of the typical distance of a row from the mean.
        smooth: Gaussians, which extrapolate best, in place of Matérn-3/2 bumps, which can follow
            a sharp ridge or a cliff.
    """
    x = x[sample_rows(rng, np.ones(len(x)), _SAMPLE // 2)]
    relevance = np.ones(x.shape[1]) if relevance is None else relevance
    radius = np.sqrt(relevance**2 @ x.var(axis=0)) or 1.0
    stretch = (3**0.5 * relevance / (width * radius)).astype(np.float32)
    points = x * stretch
    norms, chosen = (points**2).sum(axis=1), [rng.integers(len(x))]
    nearest = np.full(len(x), np.inf)
    for _ in range(count - 1):
        squared = norms + norms[chosen[-1]] - 2 * points @ points[chosen[-1]]
        nearest = np.minimum(nearest, np.maximum(squared, 1e-12))
        reach = nearest.cumsum()
        chosen.append(np.searchsorted(reach, rng.random() * reach[-1]))
    return jax.device_put(Kernels(stretch, points[chosen], smooth))
