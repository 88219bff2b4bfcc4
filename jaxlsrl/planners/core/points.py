"""The points where a planner takes the greedy action, and the sums that depend on its choice."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.transforms import NARROW, isolated
from jaxlsrl.numerics.grouped import Factors, grouped_product, outer_columns, sorting_pays
from jaxlsrl.numerics.precision import positive_or_one
from jaxlsrl.numerics.tiles import take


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
    scale: Array | float = 1.0  # a factor on every sum; whole weights round less than shares do
    source: Array | None = None  # (P,) the logged action, whose block `left` belongs in
    columns: Array | None = None  # `ahead` transposed, which is faster to multiply if narrow

    @property
    def wanted(self) -> Array:
        return self.weight != 0

    @property
    def num_actions(self) -> int:
        return self.allowed.shape[1]

    def q(self, weights: Array) -> Array:
        if self.columns is None:
            return self.ahead @ weights.T
        return isolated(lambda columns, w: w @ columns, self.columns, weights).T

    def credit(self, values: Array) -> Array:
        """Σ weight · value · left, as one vector."""
        left = self.ahead if self.left is None else self.left
        if self.source is None:
            return self.scale * ((self.weight * values) @ left)
        taken = self.source == jnp.arange(self.num_actions)[:, None]
        return self.scale * (jnp.where(taken, self.weight * values, 0) @ left).ravel()

    def tally(self, choice: Choice, before: Tally | None = None) -> Array:
        """Σ weight · left (π ⊗ ahead)ᵀ as a matrix, with a block of columns for each action.

        Given the tally `before`, only the points whose greedy action changed are visited.
        """
        if choice.probabilities is not None:
            return self._spread(choice.probabilities, self.wanted)
        n = self.ahead.shape[1]
        products = n * (n if self.left is None else self.left.shape[1])
        if sorting_pays(self._num_sources * self.num_actions, products):
            return self._regrouped(choice.actions, before)
        if before is None:
            return self._spread(self._indicator(choice.actions), self.wanted)
        changed = self.wanted & (choice.actions != before.actions)
        shift = self._indicator(choice.actions) - self._indicator(before.actions)
        return before.sums + self._spread(shift, changed, few=True)

    def unanimous(self, total: Array) -> Array:
        """The tally of always taking action 0, given `total` = Σ weight · left aheadᵀ."""
        return jnp.pad(total, ((0, 0), (0, (self.num_actions - 1) * total.shape[1])))

    def second_moment(self) -> Array:
        """Σ weight · ahead aheadᵀ."""
        rows, group = (None, self.ahead, self.weight, None), jnp.zeros(len(self.ahead), jnp.int32)
        return self.scale * grouped_product(Partial(_factors), rows, group, 1, self.wanted)[0][0]

    @property
    def _num_sources(self) -> int:
        return 1 if self.source is None else self.num_actions

    @property
    def _sources(self) -> Array:
        return jnp.zeros(len(self.ahead), jnp.int32) if self.source is None else self.source

    def _indicator(self, actions: Array) -> Array:
        return jax.nn.one_hot(actions, self.num_actions, dtype=self.ahead.dtype)

    def _spread(self, shares: Array, wanted: Array, few: bool = False) -> Array:
        """The tally with any (P, A) shares in the place of π."""
        rows, groups = (
            (self.left, self.ahead, self.weight, shares),
            (self._sources, self._num_sources),
        )
        factors = Partial(_factors if self.columns is None else _factors_by_column)
        (sums,) = grouped_product(factors, rows, *groups, wanted, few)
        return self.scale * sums.reshape(-1, sums.shape[-1])

    def _regrouped(self, actions: Array, before: Tally | None) -> Array:
        """The tally of a deterministic policy, with each point sorted into one block.

        Changed points enter their new block and leave their old one, unless it is less work for
        every point to enter afresh. Entry i enters point i, and entry P + i takes it out.
        """
        count, rows = self.num_actions, (self.left, self.ahead, self.weight, None)
        group = self._sources * count + actions

        def product(factors: Factors, entries: Any, group: Array, wanted: Array) -> Array:
            (sums,) = grouped_product(factors, entries, group, self._num_sources * count, wanted)
            blocks = sums.reshape(self._num_sources, count, *sums.shape[1:])
            return self.scale * blocks.swapaxes(1, 2).reshape(-1, count * self.ahead.shape[1])

        if before is None:
            return product(Partial(_factors), rows, group, self.wanted)
        changed, entering = self.wanted & (actions != before.actions), np.array([[True], [False]])
        afresh = 2 * changed.sum() >= self.wanted.sum()
        moves = product(
            Partial(_signed_factors, rows),
            jnp.arange(2 * len(group), dtype=jnp.int32),
            jnp.where(entering, group, self._sources * count + before.actions).ravel(),
            jnp.where(afresh, self.wanted & entering, changed).ravel(),
        )
        return jnp.where(afresh, 0, before.sums) + moves


def row_points(
    left: Array | None,
    ahead: Array,
    weight: Array,
    total: Array,
    allowed: Array,
    source: Array | None = None,
) -> Points:
    """Points from rows, whose sums are divided by the `total` weight."""
    columns = ahead.T if ahead.shape[1] <= NARROW else None
    return Points(left, ahead, weight, allowed, 1 / positive_or_one(total), source, columns)


def _factors(rows: Any, counted: Array) -> list[tuple[Array, Array]]:
    left, ahead, weight, shares = rows
    left = jnp.where(counted, weight, 0)[:, None] * (ahead if left is None else left)
    if shares is not None:
        ahead = (shares[:, :, None] * ahead[:, None]).reshape(len(ahead), -1)
    return [(left.T, ahead.T)]


def _signed_factors(rows: Any, entries: Array, counted: Array) -> list[tuple[Array, Array]]:
    size = len(rows[1])
    left, ahead, weight, _ = take(rows, jnp.where(entries < size, entries, entries - size))
    return _factors((left, ahead, jnp.where(entries < size, weight, -weight), None), counted)


def _factors_by_column(rows: Any, counted: Array) -> list[tuple[Array, Array]]:
    """The same for narrow rows, transposed first so that the loops over them are long."""
    left, ahead, weight, shares = rows
    columns = jax.tree.map(jnp.transpose, (ahead, left, shares))
    return [isolated(_column_pair, *columns, jnp.where(counted, weight, 0))]


def _column_pair(
    ahead: Array, left: Array | None, shares: Array, weight: Array
) -> tuple[Array, Array]:
    return weight * (ahead if left is None else left), outer_columns(shares, ahead)
