"""The points where a planner takes the greedy action, and the sums that depend on its choice."""

from typing import TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxlsrl._jax.platforms import NARROW, isolated
from jaxlsrl._jax.pytree import pytree
from jaxlsrl.data.rows import Rows
from jaxlsrl.numerics.grouped import Factors, grouped_product, outer_columns, sorting_pays
from jaxlsrl.numerics.precision import positive_or_one
from jaxlsrl.numerics.tiles import take
from jaxlsrl.planners.core.equations import Choice, Sums

R = TypeVar("R")
# Each point's left vector (None if it is the other), the vector ahead, its weight, and any shares.
_Rows: TypeAlias = tuple[Array | None, Array, Array, Array | None]


@pytree
class Points:
    """Pairs of vectors: the action is chosen at `ahead`, and its value is credited to `left`.

    These are SPPI's sigma points. `States` and `Steps` are LAM-API's and LSPI's.
    """

    left: Array | None  # (P, p)
    ahead: Array  # (P, n)
    weight: Array  # (P,)
    allowed: Array  # (P, A)
    scale: Array | float  # a factor on every sum; whole weights round less than shares do

    @property
    def wanted(self) -> Array:
        return self.weight != 0

    @property
    def num_actions(self) -> int:
        return self.allowed.shape[1]

    def q(self, weights: Array) -> Array:
        return self.ahead @ weights.T

    def weighted_sum(self, values: Array) -> Array:
        """Σ weight · value · left, as one vector."""
        return self.scale * (
            (self.weight * values) @ (self.ahead if self.left is None else self.left)
        )

    def policy_products(self, choice: Choice, before: Sums | None) -> Array:
        """Σ weight · left (π ⊗ ahead)ᵀ as a matrix, with a block of columns for each action.

        Given the sums `before`, only the points whose greedy action changed are visited.
        """
        if choice.probabilities is not None:
            return self._spread(choice.probabilities, self.wanted)
        n = self.ahead.shape[1]
        products = n * (n if self.left is None else self.left.shape[1])
        if sorting_pays(self._blocks[1] * self.num_actions, products):
            return self._regrouped(choice.actions, before)
        if before is None:
            return self._spread(self._indicator(choice.actions), self.wanted)
        changed = self.wanted & (choice.actions != before.actions)
        shift = self._indicator(choice.actions) - self._indicator(before.actions)
        return cast(Array, before.terms) + self._spread(shift, changed, few=True)

    def for_first_action(self, total: Array) -> Array:
        """`policy_products` if action 0 is always taken, given `total` = Σ weight · left aheadᵀ."""
        return jnp.pad(total, ((0, 0), (0, (self.num_actions - 1) * total.shape[1])))

    @property
    def _blocks(self) -> tuple[Array, int]:
        """The block of rows that each point's `left` belongs in, and how many blocks there are."""
        return jnp.zeros(len(self.ahead), jnp.int32), 1

    def _indicator(self, actions: Array) -> Array:
        return jax.nn.one_hot(actions, self.num_actions, dtype=self.ahead.dtype)

    def _spread(self, shares: Array, wanted: Array, few: bool = False) -> Array:
        """`policy_products` with any (P, A) shares in the place of π."""
        rows = (self.left, self.ahead, self.weight, shares)
        factors = Partial(_factors_by_column if self.ahead.shape[1] <= NARROW else _factors)
        (sums,) = grouped_product(factors, rows, *self._blocks, wanted, few)
        return self.scale * sums.reshape(-1, sums.shape[-1])

    def _regrouped(self, actions: Array, before: Sums | None) -> Array:
        """`policy_products` of a deterministic policy, with each point sorted into one block.

        Changed points enter their new block and leave their old one, unless it is less work for
        every point to enter afresh. Entry i enters point i, and entry P + i takes it out.
        """
        count, rows = self.num_actions, (self.left, self.ahead, self.weight, None)
        block, blocks = self._blocks
        actions = isolated(jnp.asarray, actions)  # or each use below would choose them again
        group, few = block * count + actions, before is not None

        def product(factors: Factors[R], entries: R, group: Array, wanted: Array) -> Array:
            (sums,) = grouped_product(factors, entries, group, blocks * count, wanted, few)
            sums = sums.reshape(blocks, count, *sums.shape[1:])
            return self.scale * sums.swapaxes(1, 2).reshape(-1, count * self.ahead.shape[1])

        if before is None:
            return product(Partial(_factors), rows, group, self.wanted)
        changed, entering = self.wanted & (actions != before.actions), np.array([[True], [False]])
        afresh = 2 * changed.sum() >= self.wanted.sum()
        moves = product(
            Partial(_signed_factors, rows),
            jnp.arange(2 * len(group), dtype=jnp.int32),
            jnp.where(entering, group, block * count + before.actions).ravel(),
            jnp.where(afresh, self.wanted & entering, changed).ravel(),
        )
        return jnp.where(afresh, 0, cast(Array, before.terms)) + moves


@pytree
class States(Points):
    """Many weighted states, each of which is its own `left`."""

    columns: Array  # `ahead` transposed, which is faster to multiply if narrow

    @staticmethod
    def of(x: Array, weight: Array, allowed: Array) -> "States":
        return States(None, x, weight, allowed, 1 / positive_or_one(weight.sum()), _columns(x))

    def q(self, weights: Array) -> Array:
        if not len(self.columns):
            return isolated(lambda x, w: w @ x.T, self.ahead, weights).T
        return isolated(lambda columns, w: w @ columns, self.columns, weights).T

    def second_moment(self) -> Array:
        """Σ weight · ahead aheadᵀ."""
        rows = (None, self.ahead, self.weight, None)
        return (
            self.scale * grouped_product(Partial(_factors), rows, *self._blocks, self.wanted)[0][0]
        )


@pytree
class Steps(States):
    """Logged rows: `left` is x, in the block of the logged action, and `ahead` is y."""

    left: Array
    action: Array  # (P,)

    @staticmethod
    def from_rows(rows: Rows, discount: Array, allowed: Array) -> "Steps":
        weight, scale = rows.weight * rows.onward(discount), 1 / positive_or_one(rows.weight.sum())
        y = rows.next_obs
        return Steps(rows.obs, y, weight, allowed, scale, _columns(y), rows.action)

    def weighted_sum(self, values: Array) -> Array:
        taken = self.action == jnp.arange(self.num_actions)[:, None]
        return self.scale * (jnp.where(taken, self.weight * values, 0) @ self.left).ravel()

    @property
    def _blocks(self) -> tuple[Array, int]:
        return self.action, self.num_actions


def _columns(x: Array) -> Array:
    """The transpose of narrow rows, and nothing of wide ones."""
    return x.T if x.shape[1] <= NARROW else x.T[:0]


def _factors(rows: _Rows, counted: Array) -> list[tuple[Array, Array]]:
    left, ahead, weight, shares = rows
    left = jnp.where(counted, weight, 0)[:, None] * (ahead if left is None else left)
    if shares is not None:
        ahead = (shares[:, :, None] * ahead[:, None]).reshape(len(ahead), -1)
    return [(left.T, ahead.T)]


def _signed_factors(rows: _Rows, entries: Array, counted: Array) -> list[tuple[Array, Array]]:
    size = len(rows[1])
    left, ahead, weight, _ = take(rows, jnp.where(entries < size, entries, entries - size))
    return _factors((left, ahead, jnp.where(entries < size, weight, -weight), None), counted)


def _factors_by_column(rows: _Rows, counted: Array) -> list[tuple[Array, Array]]:
    """The same for narrow rows, transposed first so that the loops over them are long."""
    left, ahead, weight, shares = rows
    columns = jax.tree.map(jnp.transpose, (ahead, left, shares))
    return [isolated(_column_pair, *columns, jnp.where(counted, weight, 0))]


def _column_pair(
    ahead: Array, left: Array | None, shares: Array, weight: Array
) -> tuple[Array, Array]:
    return weight * (ahead if left is None else left), outer_columns(shares, ahead)
