"""The points where a planner takes the greedy action, and the sums that depend on its choice."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from jaxlsrl.numerics.grouped import grouped_product, outer_rows, sorting_pays
from jaxlsrl.pytree import pytree


class Choice(NamedTuple):
    """What a policy does at each point."""

    actions: Array  # (P,) greedy
    probabilities: Array | None  # (P, A), or None if it always takes the greedy action
    values: Array  # (P,) the expected Q


class Tally(NamedTuple):
    """Sums, and the greedy actions that they were made with."""

    actions: Array
    sums: Any


@pytree
class Points:
    """Pairs of vectors: the action is chosen at `ahead`, and its value is credited to `left`.

    LSPI has one pair a row, SPPI one a sigma point, and LAM-API one a support state.
    """

    left: Array | None  # (P, p), or None if it is `ahead` itself
    ahead: Array  # (P, n)
    weight: Array  # (P,)
    allowed: Array  # (P, A)
    source: Array | None = None  # (P,) the logged action, whose block `left` belongs in

    @property
    def wanted(self) -> Array:
        return self.weight != 0

    @property
    def num_actions(self) -> int:
        return self.allowed.shape[1]

    def q(self, weights: Array) -> Array:
        return self.ahead @ weights.T

    def credit(self, values: Array) -> Array:
        """Σ weight · value · left, as one vector."""
        left = self.ahead if self.left is None else self.left
        if self.source is None:
            return (self.weight * values) @ left
        taken = self.source == jnp.arange(self.num_actions)[:, None]
        return (jnp.where(taken, self.weight * values, 0) @ left).ravel()

    def tally(self, choice: Choice, before: Tally | None = None) -> Array:
        """Σ weight · left (π ⊗ ahead)ᵀ as a matrix, with a block of columns for each action."""
        if choice.probabilities is not None:
            return self.spread(choice.probabilities)
        n = self.ahead.shape[1]
        products = n * (n if self.left is None else self.left.shape[1])
        if before is None or not sorting_pays(self._groups(choice.actions)[1], products):
            return self._grouped(choice.actions, self.wanted)
        return self._update(choice.actions, before)

    def spread(self, shares: Array) -> Array:
        """`tally` for any (P, A) shares in the place of π."""
        source = jnp.zeros(len(shares), jnp.int32) if self.source is None else self.source
        shape = (1 if self.source is None else self.num_actions,)
        rows = (self.left, self.ahead, self.weight, shares)
        (sums,) = grouped_product(Partial(_factors), rows, (source,), shape, self.wanted)
        return sums.reshape(-1, sums.shape[-1])

    def _groups(self, actions: Array) -> tuple[tuple[Array, ...], tuple[int, ...]]:
        groups = (actions,) if self.source is None else (self.source, actions)
        return groups, (self.num_actions,) * len(groups)

    def _grouped(self, actions: Array, wanted: Array) -> Array:
        rows = (self.left, self.ahead, self.weight, None)
        (sums,) = grouped_product(Partial(_factors), rows, *self._groups(actions), wanted)
        return sums.swapaxes(-3, -2).reshape(-1, self.num_actions * self.ahead.shape[1])

    def _update(self, actions: Array, before: Tally) -> Array:
        """Moves only the points whose action changed, unless starting over is less work."""
        changed = self.wanted & (actions != before.actions)
        afresh = 2 * changed.sum() >= self.wanted.sum()
        moving = jnp.where(afresh, self.wanted, changed)

        def move(leaving: Array, sums: Array) -> Array:
            part = self._grouped(jnp.where(leaving, before.actions, actions), moving)
            return sums + jnp.where(leaving, -part, part)

        passes = jnp.where(afresh, 1, 2 * changed.any())
        return lax.fori_loop(0, passes, move, jnp.where(afresh, 0, before.sums))


def _factors(rows: Any) -> list[tuple[jax.Array, jax.Array]]:
    left, ahead, weight, shares = rows
    left = weight[:, None] * (ahead if left is None else left)
    return [(left, ahead if shares is None else outer_rows(shares, ahead))]
