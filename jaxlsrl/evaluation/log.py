"""What every estimator needs of a log, and what each gives back."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl._jax.types import Scalar
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.splits import blocks, start_rows
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.numerics.precision import positive_or_one
from jaxlsrl.planners.core.settings import Settings

_FEWEST_EPISODES = 20  # a log with fewer is cut into twice as many stretches
_HANDFUL = 20  # rows


@pytree
class Log:
    """A log's rows without their states. Every array is (T,) unless it says otherwise."""

    reward: Array
    weight: Array
    decay: Array  # what the next state's value is multiplied by; 0 after an ending
    start: Array  # each row's share of the start states
    block: Array  # the row's episode, or stretch of one; blocks are independent
    copies: Array  # for each block, how many episodes its weights stand for
    discount: Array
    lowered: Array  # by how much: with no horizon, a discount of 1 would leave no solution
    horizon: int | None = static()

    @staticmethod
    def of(data: Transitions, discount: Scalar, horizon: int | None) -> "Log":
        rows, block = row_tools.clean(data), blocks(data, _FEWEST_EPISODES)
        dtype, real = rows.reward.dtype, rows.weight > 0
        # Weights are counts, unless they are so small that they can only be shares.
        weight = (rows.weight / jnp.minimum(rows.weight.sum() / real.sum(), 1)).astype(dtype)
        given = jnp.asarray(discount, dtype)
        decay = used = given if horizon else Settings.of(discount, {}).cast(dtype).discount
        if rows.duration is not None:
            decay = used ** rows.duration.astype(dtype)
        start, size = start_rows(data) * weight, len(data) + 2 * _FEWEST_EPISODES
        total, members = (jax.ops.segment_sum(x, block, size) for x in (weight, 1 * real))
        copies = jnp.maximum(total / positive_or_one(members), 1)
        decay = jnp.where(rows.continuing, decay, 0)
        start /= start.sum()
        return Log(rows.reward, weight, decay, start, block, copies, used, given - used, horizon)

    @property
    def one_step(self) -> Array:
        """Whether only the first reward of an episode counts."""
        return (self.decay == 0).all() | (self.horizon == 1)

    def by_block(self, influence: Array) -> Array:
        """Sums the rows' (T, ...) effects on an estimate, so that squares add to its variance."""
        sums = jax.ops.segment_sum(influence, self.block, len(self.copies))
        return (sums.T / jnp.sqrt(self.copies)).T

    def spread(self, values: Array) -> tuple[Array, Array]:
        """Two standard deviations below and above the mean of (T,) values."""
        mean = jnp.average(values, weights=self.weight)
        reach = 2 * jnp.sqrt(jnp.average((values - mean) ** 2, weights=self.weight))
        return mean - reach, mean + reach

    def return_range(self) -> tuple[list[Array], list[Array]]:
        """The least and greatest value that the logged rewards allow, and that any would.

        Rewards that are all 0 or at an extreme, such as wins and losses, are taken to have those
        limits. Otherwise only a constant sign is.
        """
        decay, steps = self.decay.max(), self.horizon or jnp.inf
        before_last = jnp.where(decay < 1, (1 - decay ** (steps - 1)) / (1 - decay), steps - 1)
        last = decay ** (steps - 1)
        at_extreme = (self.reward == self.reward.min()) | (self.reward == self.reward.max())
        is_score = (at_extreme | (self.reward == 0)).all()
        seen, possible = [], []
        for side in (-1, 1):
            reward = jnp.where(self.weight > 0, side * self.reward, -jnp.inf)
            staying = jnp.where(self.decay > 0, reward, 0).max(initial=0)
            best = reward.max(initial=0)
            forever = staying * before_last + last * best
            most = jnp.where(staying > 0, jnp.maximum(forever, best), best)
            is_limit = (best == 0) | is_score
            seen.append(side * most)
            possible.append(side * jnp.where(is_limit, most, jnp.inf))
        return seen, possible

    def on_a_handful(self, visits: Array) -> Array:
        """The share of these (T,) visits that very few rows carry."""
        share = jnp.abs(visits) / positive_or_one(jnp.abs(visits).sum())
        return jnp.maximum(share - jnp.maximum(self.weight, 1) / _HANDFUL, 0).sum()


class Measure(NamedTuple):
    """One policy's value, and all that is uncertain about it."""

    value: Array
    influence: Array  # of each block; see `Log.by_block`
    disagreement: Array  # each estimator's, such that the squares add to the variance between them
    uncovered: Array  # the share of the value that the log cannot vouch for; it may exceed 1
    visits: Array  # (T,) how often the policy is expected to take each row, with discounting
    outcomes: tuple[Array, Array]  # the usual range of a row's reward plus its next state's value
