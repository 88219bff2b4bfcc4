"""A policy's value where the states are a table, so that the log itself is the model."""

from typing import cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.transforms import jit
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.evaluation import horizon
from jaxlsrl.evaluation.log import Log, Measure
from jaxlsrl.evaluation.lstd import lstd
from jaxlsrl.features import base
from jaxlsrl.features.base import FeatureMap, Sparse
from jaxlsrl.features.discrete import Tabular
from jaxlsrl.numerics.precision import positive_or_one, scramble

_LEAKY_DISCOUNT, _LEAK = 0.99, 0.1  # above that discount; at most this much, for a pair of one row


def indexed(data: Transitions, features: FeatureMap) -> tuple[Transitions, Tabular]:
    """The log with each state replaced by the index of its one feature."""
    rows = row_tools.clean(data)
    here, ahead = (cast(Sparse, base.evaluate(features, obs)) for obs in (rows.obs, rows.next_obs))
    known = jnp.isfinite(here.values + ahead.values)[:, 0] & row_tools.is_valid(data)
    # States that the map does not know share one more index.
    obs, next_obs = (jnp.where(x.values != 0, x.indices, x.size)[:, 0] for x in (here, ahead))
    reward = jnp.where(known, rows.reward, jnp.nan)
    changes = {"obs": obs, "next_obs": next_obs, "action": rows.action, "reward": reward}
    return data.unchecked(**changes, coding=None), Tabular(here.size + 1)


def outcomes_are_certain(data: Transitions, states: Tabular) -> Array:
    """Whether most pairs of a state and an action in an `indexed` log recur, and always alike."""
    real, size = data.weight > 0, states.size * data.num_actions
    pair = data.obs * data.num_actions + data.action
    example = jax.ops.segment_max(jnp.where(real, jnp.arange(len(data)), 0), pair, size)[pair]
    ahead = jnp.where(data.terminal, -1, data.next_obs)
    alike = ~real | (data.reward == data.reward[example]) & (ahead == ahead[example])
    counts = jax.ops.segment_sum(jnp.where(real, jnp.maximum(data.weight, 1), 0), pair, size)
    return alike.all() & (2 * (counts > 1).sum() >= (counts > 0).sum())


@pytree
class Table:
    """An `indexed` log."""

    data: Transitions
    states: Tabular

    def measure(self, log: Log, chances: Array | None) -> Measure:
        """The value of the policy with these (T, A) chances, or with None that of the logger."""
        return self._measure(log, *self._shares(log, chances))

    @jit
    def _measure(self, log: Log, share: Array, pair: Array, untried: Array) -> Measure:
        state, ahead = self.data.obs, self.data.next_obs
        now, later, visits = self._solve(log, share)
        value = log.start @ now[0, state]
        targets = log.reward + log.decay * later[:, ahead]
        certain = outcomes_are_certain(self.data, self.states)
        residuals = jax.vmap(lambda x: self._noise(log, pair, share, x))(targets)
        influence = (visits * residuals).sum(axis=0) + log.start * (now[0, state] - value)

        total = visits.sum(axis=0)
        dead_end = (self._by_state(log.weight) == 0)[ahead]
        # A row that every episode would replay, as in a loop at the log's edge, is too little.
        replayed = jnp.maximum(total - jnp.maximum(log.weight, 1), 0).sum()
        thin = jnp.where(certain, 0, replayed + log.on_a_handful(total))
        uncovered = total @ (untried[state] + log.decay * dead_end) + thin
        nothing = jnp.zeros_like(value)[None]
        spread = log.spread(targets[0])
        return Measure(value, log.by_block(influence), nothing, uncovered, total, spread)

    def _by_state(self, amounts: Array) -> Array:
        return jax.ops.segment_sum(amounts, self.data.obs, self.states.size)

    def _by_pair(self, pair: Array, amounts: Array) -> Array:
        """For each row, the sum over the rows of its `pair`."""
        return jax.ops.segment_sum(amounts, pair, self.states.size * self.data.num_actions)[pair]

    @jit
    def _shares(self, log: Log, chances: Array | None) -> tuple[Array, Array, Array]:
        """Each row's share of its state, its pair, and each state's chance of an untried action.

        With the rows so reweighted, LSTD gives LSTDQ's values with one unknown for each state.
        """
        state, action, totals = self.data.obs, self.data.action, self._by_state(log.weight)
        logged = log.weight / positive_or_one(totals)[state]
        if chances is None:
            return logged, state, jnp.zeros_like(totals)
        pair = state * self.data.num_actions + action
        wanted = self._by_state(log.weight[:, None] * chances) / positive_or_one(totals)[:, None]
        share = log.weight * chances[jnp.arange(len(action)), action]
        if self.data.propensity is not None:
            share /= jnp.where(log.weight > 0, self.data.propensity, 1).astype(share.dtype)
        share *= wanted[state, action] / positive_or_one(self._by_pair(pair, share))
        tried = jnp.zeros(wanted.shape, bool).at[state, action].max(share > 0)
        elsewhere = 1 - wanted.sum(axis=1)  # on actions that the log does not have
        untried = (wanted * ~tried).sum(axis=1) + jnp.where(elsewhere > 1e-3, elsewhere, 0)
        share = jnp.where(tried.any(axis=1)[state], share, logged)
        share /= positive_or_one(self._by_state(share))[state]
        return share + self._leak(log, pair, share)[state] * (logged - share), pair, untried

    def _leak(self, log: Log, pair: Array, share: Array) -> Array:
        """In each state, the chance that the policy gives way to the logger.

        A few rows can form a loop by luck. With little discount it would hold the rare episode that
        enters it for ever, and that one's steps would outnumber all the others'.
        """
        tries = self._by_pair(pair, (share > 0) * jnp.maximum(log.weight, 1))
        needed = jnp.maximum(log.discount - _LEAKY_DISCOUNT, 0) / (1 - _LEAKY_DISCOUNT)
        needed *= log.horizon is None and ~outcomes_are_certain(self.data, self.states)
        return _LEAK * needed * self._by_state(share / positive_or_one(tries) ** 2)

    def _solve(self, log: Log, share: Array) -> tuple[Array, Array, Array]:
        """By stage: the (B, S) values now and a step later, and the (B, T) visits to each row."""
        state, ahead, start = self.data.obs, self.data.next_obs, self._by_state(log.start)
        if log.horizon is None:

            def value(reward: Array) -> tuple[Array, Array]:
                rows = self.data.unchecked(weight=share, reward=reward)
                values = lstd(rows, self.states, discount=log.discount, ridge=0.0).weights
                return start @ values, values

            visits, values = jax.grad(value, has_aux=True)(self.data.reward)
            return values[None], values[None], visits[None]

        rewards, onward = self._by_state(share * self.data.reward), share * log.decay
        backup = Partial(_flow, rewards, onward, ahead, state)
        advance = Partial(_flow, start, onward, state, ahead)
        zero = jnp.zeros_like(start)
        visits = horizon.staged_visits(advance, zero, log.horizon)
        return *horizon.staged_values(backup, zero, log.horizon), share * visits[:, state]

    def _noise(self, log: Log, pair: Array, share: Array, targets: Array) -> Array:
        """How far each row's target is from its pair's mean, enlarged to be unbiased in square.

        A pair of one row shows no noise of its own, and is given that of the others.
        """
        used = (share > 0) * jnp.maximum(log.weight, 1)
        count, total = self._by_pair(pair, used), self._by_pair(pair, share)
        noise = targets - self._by_pair(pair, share * targets) / positive_or_one(total)
        noise *= jnp.sqrt(count / jnp.maximum(count - 1, 1))
        recurring = used * (count > 1)
        low, high = log.spread(targets)
        pooled = jnp.sqrt(recurring @ noise**2 / positive_or_one(recurring.sum()))
        pooled = jnp.where(recurring.any(), pooled, (high - low) / 4)
        pooled *= ~outcomes_are_certain(self.data, self.states)
        signs = jnp.where(scramble(jnp.arange(len(pair))) % 2 == 0, 1, -1)
        return jnp.where(count > 1, noise, signs * pooled)


def _flow(constant: Array, amounts: Array, source: Array, target: Array, x: Array) -> Array:
    """`constant + M x`, where M has `amounts` at the positions (target, source)."""
    return constant.at[target].add(amounts * x[source])
