"""`Moments`: the one sufficient statistic."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl._jax.registry import saved_as
from jaxlsrl._jax.transforms import compiled
from jaxlsrl.checks import is_concrete
from jaxlsrl.data.space import Space
from jaxlsrl.features.base import FeatureMap, dense
from jaxlsrl.models.partition import Partition
from jaxlsrl.numerics import whitening
from jaxlsrl.numerics.precision import full_precision, positive_or_one
from jaxlsrl.numerics.sigma import Gaussian, covariance_root
from jaxlsrl.numerics.tiles import map_rows


@saved_as("moments")
@pytree
class Moments:
    """Each action's weighted sum of z zᵀ over its rows, for z = [1, x, r, y].

    x = φ(s) W and y = φ(s') W are the features in the basis of the whitener W, with y = 0 after a
    terminal. Two `Moments` have different bases, so combine them with `merge`, never by adding
    their leaves. Invalid rows under a trace leave NaN in `sums`.
    """

    sums: Array  # (A, 2n + 2, 2n + 2); with a partition, one such array a component
    whitener: Array  # (n, n)
    one_hot: Array  # no feature was negative, and no observation had two non-zero ones
    features: FeatureMap
    space: Space = static()
    partition: Partition | None = None

    @property
    def num_actions(self) -> int:
        return self.sums.shape[-3]

    @property
    def num_features(self) -> int:
        return self.whitener.shape[-1]

    @property
    def by_action(self) -> Array:
        """`sums`, over all components together."""
        return self.sums if self.partition is None else self.sums.sum(axis=-4)

    @property
    def counts(self) -> Array:
        """The total weight of each action's rows."""
        return self.by_action[..., 0, 0]

    def scaled(self, factor: Any) -> "Moments":
        """As if each row had counted `factor` times, which below 1 is forgetting."""
        if is_concrete(factor) and not 0 <= factor < np.inf:
            raise ValueError(f"factor must be finite and at least 0, but is {factor}.")
        return dataclasses.replace(self, sums=self.sums * jnp.where(factor >= 0, factor, jnp.nan))

    @property
    @jax.jit
    def valid(self) -> Array:
        return jnp.isfinite(self.sums).all() & (self.counts.sum() > 0)

    def mean(self, left: str, right: str) -> Array:
        """One block of `sums` over the total weight, (A, p, q). A side is "1", "x", "r" or "y"."""
        n = self.num_features
        part = {"1": (0, 1), "x": (1, n + 1), "r": (n + 1, n + 2), "y": (n + 2, 2 * n + 2)}
        block = self.by_action[:, slice(*part[left]), slice(*part[right])]
        return block / positive_or_one(self.counts.sum())

    def pooled(self) -> Array:
        """G, the second moment of x and y together."""
        return (self.mean("x", "x") + self.mean("y", "y")).sum(axis=0) / 2

    def mean_squares(self) -> Array:
        """The diagonal of G in the user's coordinates."""
        root = whitening.invert(self.whitener)
        return jnp.maximum((root * (self.pooled() @ root)).sum(axis=0), 0)

    def whitened_features(self, obs: Array) -> Array:
        """x for each row of `obs`."""
        function = jax.tree_util.Partial(_whitened_features, self.features, self.whitener)
        return map_rows(function, obs, self.num_features)

    @full_precision
    def unwhiten(self, weights: Array) -> Array:
        """Weights (..., n) on x, as weights on φ(s)."""
        return weights @ self.whitener.T

    def whiten(self, weights: Array) -> Array:
        """Weights (k, n) on φ(s), as weights on x."""
        return solve_triangular(self.whitener, weights.T.astype(self.whitener.dtype)).T

    def __repr__(self) -> str:
        known = isinstance(self.sums, Array) and is_concrete(self.sums)
        rows = f"counts={self.counts}, " if known else ""
        return f"Moments({rows}sums of shape {getattr(self.sums, 'shape', None)})"


def _whitened_features(features: FeatureMap, whitener: Array, obs: Array) -> Array:
    return whitening.apply(whitener, dense(features, obs).astype(whitener.dtype))


def basis_change(moments: Moments, whitener: Array) -> Array:
    """T such that x T is in the basis of another whitener."""
    return solve_triangular(moments.whitener, whitener.astype(moments.whitener.dtype))


def rebase(moments: Moments, whitener: Array) -> Moments:
    """The same moments in the basis of another whitener."""
    change, n = basis_change(moments, whitener), moments.num_features

    def on_the_right(sums: Array) -> Array:
        halves = sums.reshape(*sums.shape[:-1], 2, n + 1)  # [1, x] and [r, y]
        return jnp.concatenate([halves[..., :1], halves[..., 1:] @ change], axis=-1).reshape(
            sums.shape
        )

    return dataclasses.replace(
        moments, sums=on_the_right(on_the_right(moments.sums).mT), whitener=whitener
    )


def pooled_whitener(*parts: Moments) -> Array:
    """The whitener of all the parts' rows together."""
    total = positive_or_one(jnp.stack([part.counts.sum() for part in parts]).sum())
    factors = []
    for part in jax.lax.stop_gradient(parts):
        pooled = part.pooled()
        root = covariance_root(Gaussian(jnp.zeros_like(pooled[0]), pooled)).T
        # An unused feature's place in a whitener is a placeholder, not a size.
        used = (jnp.diag(pooled) > 0) * whitening.invert(part.whitener)
        factors.append(jnp.sqrt(part.counts.sum() / total) * root @ used)
    one_hot = jnp.stack([part.one_hot for part in parts]).all()
    return whitening.whitener(jnp.vstack(factors), one_hot)


def merge(a: Moments, b: Moments) -> Moments:
    """The moments of both sets of rows, which must share their feature map and actions."""
    require_compatible(a, b)
    return _merge(a, b)


def require_compatible(a: Moments, b: Moments) -> None:
    if a.space != b.space or a.sums.shape != b.sums.shape:
        raise ValueError(
            f"These Moments do not match: {a.num_actions} actions, {a.num_features} features and "
            f"{a.space}, against {b.num_actions}, {b.num_features} and {b.space}."
        )
    first, second = (jax.tree.leaves(_maps(x)) for x in (a, b))
    structures = {jax.tree.structure(_maps(x)) for x in (a, b)}
    if len(structures) > 1 or (
        is_concrete(first, second) and not all(map(np.array_equal, first, second))
    ):
        raise ValueError("These Moments were made with different feature maps or partitions.")


def _maps(moments: Moments) -> Any:
    return moments.features, moments.partition


@compiled
def _merge(a: Moments, b: Moments) -> Moments:
    whitener = pooled_whitener(a, b)
    sums = rebase(a, whitener).sums + rebase(b, whitener).sums
    for first, second in zip(jax.tree.leaves(_maps(a)), jax.tree.leaves(_maps(b)), strict=True):
        sums *= jnp.where(jnp.array_equal(first, second), 1, jnp.nan)
    return dataclasses.replace(a, sums=sums, whitener=whitener, one_hot=a.one_hot & b.one_hot)
