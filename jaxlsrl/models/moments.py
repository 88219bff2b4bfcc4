"""`Moments`: the one sufficient statistic."""

import dataclasses
from typing import NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax.derivatives import standard_numerics
from jaxlsrl._jax.factorizations import solve_triangular
from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl._jax.registry import saved_as
from jaxlsrl._jax.transforms import jit, jit_problem
from jaxlsrl._jax.types import PyTree, Scalar
from jaxlsrl.checks import is_concrete
from jaxlsrl.data.space import Space
from jaxlsrl.features.base import FeatureMap, dense
from jaxlsrl.features.combine import may_be_one_hot
from jaxlsrl.models import durations
from jaxlsrl.models.outline import Outline, Traits
from jaxlsrl.models.partition import Partition
from jaxlsrl.numerics import whitening
from jaxlsrl.numerics.precision import positive_or_one
from jaxlsrl.numerics.sigma import Gaussian, covariance_root
from jaxlsrl.numerics.tiles import map_rows


@saved_as("moments")
@pytree
class Moments:
    """Each action's weighted sum of z zᵀ over its rows, for z = [1, x, r, y].

    x = φ(s) W and y = φ(s') W are the features in the basis of the whitener W, with y = 0 after a
    terminal, and r is the reward less `origin`. Two `Moments` have different bases, so combine them
    with `merge`, never by adding their leaves. Invalid rows under a trace leave NaN in `sums`.

    Attributes:
        sums: (A, 2n + 2, 2n + 2), after one axis if `timed` and one if there is a `partition`.
        whitener: W, (n, n).
        origin: an offset common to all rewards, which float32 could not afford to square.
        traits: what held in every row.
        unlisted: (A, n) the weight of a table's rows whose next state has no feature.
        features, space: the feature map, and what observations and actions look like.
        partition: the cells of a mixture, if any.
        timed: whether the rows had durations.
    """

    sums: Array
    whitener: Array
    origin: Array
    traits: Traits
    unlisted: Array
    features: FeatureMap
    space: Space = static()
    partition: Partition | None = None
    timed: bool = static(default=False)

    @property
    def num_actions(self) -> int:
        """A, the number of actions."""
        return self.sums.shape[-3]

    @property
    def num_features(self) -> int:
        """n, the number of features."""
        return self.whitener.shape[-1]

    @property
    def one_hot(self) -> Array | bool:
        """Whether the features are a table's. A plain False spares compiling for the case."""
        return may_be_one_hot(self.features, self.num_features) and self.traits.one_hot

    @property
    def by_action(self) -> Array:
        """`sums`, over all durations and components together."""
        return self.sums.sum(axis=tuple(range(-3 - self.timed - (self.partition is not None), -3)))

    @property
    def counts(self) -> Array:
        """The total weight of each action's rows."""
        return self.by_action[..., 0, 0]

    def scaled(self, factor: Scalar) -> "Moments":
        """As if each row had counted `factor` times, which below 1 is forgetting."""
        if is_concrete(factor) and not 0 <= factor < np.inf:
            raise ValueError(f"factor must be finite and at least 0, but is {factor}.")
        sums = self.sums * jnp.where(factor >= 0, factor, jnp.nan)
        return dataclasses.replace(self, sums=sums, unlisted=self.unlisted * factor)

    @property
    @jit
    def valid(self) -> Array:
        """Whether there are rows, and none was bad."""
        return jnp.isfinite(self.sums).all() & (self.counts.sum() > 0)

    def raise_cause(self) -> NoReturn:
        """Explains why these are not `valid`."""
        raise ValueError(
            "These Moments hold no rows, or NaN from bad rows under a trace. Call summarize "
            "outside jit and vmap to find the row."
        )

    def summary(self, discount: Scalar) -> "Moments":
        """The moments to plan from, in which every step is discounted by `discount` once."""
        if not self.timed:
            return self
        sums = durations.discounted(self.sums, jnp.asarray(discount, self.sums.dtype))
        return dataclasses.replace(self, sums=sums, timed=False)

    def mean(self, left: str, right: str) -> Array:
        """One block of `sums` over the total weight, (A, p, q). A side is "1", "x", "r" or "y"."""
        n = self.num_features
        part = {"1": (0, 1), "x": (1, n + 1), "r": (n + 1, n + 2), "y": (n + 2, 2 * n + 2)}
        block = self.by_action[:, slice(*part[left]), slice(*part[right])]
        return block / positive_or_one(self.counts.sum())

    def reward_products(self) -> Array:
        """E[x · reward] for each action, (A, n)."""
        return (self.mean("x", "r") + self.origin * self.mean("x", "1"))[..., 0]

    def pooled(self) -> Array:
        """G, the second moment of x and y together."""
        return (self.mean("x", "x") + self.mean("y", "y")).sum(axis=0) / 2

    def mean_squares(self) -> Array:
        """The diagonal of G in the user's coordinates."""
        root = whitening.invert(self.whitener)
        return jnp.maximum((root * (self.pooled() @ root)).sum(axis=0), 0)

    def whitened_features(self, obs: Array) -> Array:
        """x for each row of `obs`."""
        function = jax.tree_util.Partial(_whitened_features, self.features, self.whitener.T)
        return map_rows(function, obs, self.num_features)

    @standard_numerics
    def unwhiten(self, weights: Array) -> Array:
        """Weights (..., n) on x, as weights on φ(s)."""
        return weights @ self.whitener.T

    @standard_numerics
    def whiten(self, weights: Array) -> Array:
        """Weights (k, n) on φ(s), as weights on x."""
        return solve_triangular(self.whitener, weights.T.astype(self.whitener.dtype)).T

    def __repr__(self) -> str:
        known = isinstance(self.sums, Array) and is_concrete(self.sums)
        rows = f"counts={self.counts}, " if known else ""
        return f"Moments({rows}sums of shape {getattr(self.sums, 'shape', None)})"


def _whitened_features(features: FeatureMap, lower: Array, obs: Array) -> Array:
    return whitening.apply(lower, dense(features, obs).astype(lower.dtype))


def basis_change(moments: Moments, whitener: Array) -> Array:
    """T such that x T is in the basis of another whitener."""
    return solve_triangular(moments.whitener, whitener.astype(moments.whitener.dtype))


def rebase(moments: Moments, whitener: Array, origin: Array | None = None) -> Moments:
    """The same moments in the basis of another whitener, and perhaps from another origin."""
    change, n = basis_change(moments, whitener), moments.num_features
    origin = moments.origin if origin is None else origin

    def on_the_right(sums: Array) -> Array:
        one, x, r, y = jax.lax.split(sums, (1, n, 1, n), axis=sums.ndim - 1)
        return jnp.concatenate(
            [one, x @ change, r + (moments.origin - origin) * one, y @ change], -1
        )

    sums = on_the_right(on_the_right(moments.sums).mT)
    return dataclasses.replace(moments, sums=sums, whitener=whitener, origin=origin)


def outline_of(moments: Moments) -> Outline:
    moments = jax.lax.stop_gradient(moments)
    pooled = moments.pooled()
    root = covariance_root(Gaussian(jnp.zeros_like(pooled[0]), pooled)).T
    # An unused feature's place in a whitener is a placeholder, not a size.
    used = (jnp.diag(pooled) > 0) * whitening.invert(moments.whitener)
    return Outline(root @ used, moments.counts.sum(), moments.origin, moments.traits)


def merge(a: Moments, b: Moments) -> Moments:
    """The moments of two sets of rows together.

    Args:
        a, b: `Moments` with the same feature map, actions and partition.

    Returns:
        What `summarize` would give for all the rows, up to rounding.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> moments = lsrl.summarize(env.expected_rows(), features)
        >>> lsrl.merge(moments, moments).counts.round().tolist()
        [8.0, 8.0]
    """
    require_compatible(a, b)
    return _merge(a, b)


def require_compatible(a: Moments, b: Moments) -> None:
    if a.timed != b.timed:
        raise ValueError("Only one of these Moments has durations. Give the other's rows some too.")
    if not a.space.agrees_with(b.space) or a.sums.shape != b.sums.shape:
        raise ValueError(
            f"These Moments do not match: {a.num_actions} actions, {a.num_features} features and "
            f"{a.space}, against {b.num_actions}, {b.num_features} and {b.space}. Read a "
            "later table with from_table(..., like=the_first)."
        )
    (first, structure), (second, other) = (jax.tree.flatten(_maps(x)) for x in (a, b))
    if len({structure, other}) > 1 or (
        is_concrete(first, second) and not all(map(np.array_equal, first, second))
    ):
        raise ValueError("These Moments were made with different feature maps or partitions.")


def _maps(moments: Moments) -> PyTree:
    return moments.features, moments.partition


@jit_problem
def _merge(a: Moments, b: Moments) -> Moments:
    whitener, origin, traits = outline_of(a).pooled_with(outline_of(b)).frame()
    sums = rebase(a, whitener, origin).sums + rebase(b, whitener, origin).sums
    for first, second in zip(jax.tree.leaves(_maps(a)), jax.tree.leaves(_maps(b)), strict=True):
        sums *= jnp.where(jnp.array_equal(first, second), 1, jnp.nan)
    merged = dataclasses.replace(a, sums=sums, whitener=whitener, origin=origin, traits=traits)
    return dataclasses.replace(merged, unlisted=a.unlisted + b.unlisted)
