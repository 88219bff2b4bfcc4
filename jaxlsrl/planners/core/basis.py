"""The coordinates that a planner works in, and the way back from them to a policy."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl.data.space import Space
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.features.combine import Precomputed
from jaxlsrl.models.moments import Moments
from jaxlsrl.numerics.precision import positive_or_one
from jaxlsrl.planners.core.settings import Settings
from jaxlsrl.policy import LinearPolicy, Preferences


@pytree
class Basis:
    """The user's own features. A planner's weights are those of Q − level; see `prior.py`."""

    features: FeatureMap
    space: Space = static()
    table: Array | bool  # whether the features are one-hot
    tried: Array  # (A, n)
    counts: Array  # (A,) the weight of each action's rows
    usage: Array  # (A, n) the sum of their features, in this basis
    level: Array
    baseline: Array  # (n,) the user's weights for the level

    @staticmethod
    def blank() -> "Basis":
        """One for a loop that makes no policy."""
        zero = jnp.zeros(())
        return Basis(Precomputed(), Space(()), zero != 0, zero, zero, zero, zero, zero)

    @property
    def units(self) -> Array | float:
        """Factors that put each feature's weight on the scale of Q."""
        return 1.0

    def unwhiten(self, weights: Array) -> Array:
        return weights

    def whiten(self, weights: Array) -> Array:
        return weights

    def resolves(self, weights: Array) -> Array | bool:
        """Whether the precision can hold these weights' Q."""
        return True

    def to_user(self, weights: Array) -> Array:
        return self.unwhiten(weights) + self.baseline

    def from_user(self, weights: Array, name: str, *, relative: bool = True) -> Array:
        if weights.shape != self.tried.shape:
            raise ValueError(
                f"{name} has shape {weights.shape}, but weights have {self.tried.shape}."
            )
        return self.whiten(weights - relative * self.baseline)

    def policy(self, weights: Array, settings: Settings) -> LinearPolicy:
        """The policy of (A, n) weights in this basis."""
        relative = self.unwhiten(weights)
        total = relative + self.baseline
        bias = jax.lax.stop_gradient(relative - (total - self.baseline))
        bias = bias if settings.anchor is None else bias + settings.anchor
        preferences = Preferences(self.baseline, bias, jax.lax.stop_gradient(self._merit(weights)))
        return LinearPolicy(
            total, self.features, self.tried, settings.rule, self.space, preferences=preferences
        )

    def _merit(self, weights: Array) -> Array:
        """Each action's mean advantage over the logged ones; in a tie, its mean Q."""
        logged = (self.usage * weights).sum(axis=0) / positive_or_one(self.usage.sum(axis=0))
        return (self.usage * (weights - 0.999 * logged)).sum(axis=1) / positive_or_one(self.counts)


@pytree
class Whitened(Basis):
    """The whitened features x of some `moments`."""

    moments: Moments

    @staticmethod
    def of(moments: Moments, tried: Array, level: Array) -> "Whitened":
        table, counts, means = (
            moments.one_hot,
            moments.mean("1", "1")[:, 0, 0],
            moments.mean("1", "x")[:, 0],
        )
        # Dense features give every action a value in every state, so all states count for each.
        usage = jnp.where(table, means, counts[:, None] * means.sum(axis=0))
        baseline = level * moments.traits.unit
        return Whitened(
            moments.features, moments.space, table, tried, counts, usage, level, baseline, moments
        )

    @property
    def units(self) -> Array:
        return jnp.where(self.table, jnp.diag(self.moments.whitener), 1)

    def unwhiten(self, weights: Array) -> Array:
        return self.moments.unwhiten(weights)

    def whiten(self, weights: Array) -> Array:
        return self.moments.whiten(weights)

    def resolves(self, weights: Array) -> Array:
        """It cannot if Q is a difference of huge terms, as after the LU of a singular system."""
        terms = self.unwhiten(weights) ** 2 @ self.moments.mean_squares()
        q_squared = ((weights @ self.moments.pooled()) * weights).sum()
        return terms.sum() * jnp.finfo(weights.dtype).eps ** 1.5 <= jnp.abs(q_squared)
