"""The automatic fit where the states are a table: LSPI, with a price on rarely tried actions.

A rarely tried action that looks good has usually been lucky. So each of its rewards is lowered by
some standard errors, beyond those of the most tried action in its state.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from jaxlsrl._jax.transforms import jit
from jaxlsrl.auto.regression import Components, Design, Sums, first_variances, regress
from jaxlsrl.auto.report import Gain
from jaxlsrl.auto.sample import Sample, single
from jaxlsrl.auto.trials import Search, Trial, best_supported
from jaxlsrl.data.rows import padded
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.evaluation.judge import judge_for
from jaxlsrl.evaluation.table import indexed
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.features.discrete import Tabular, tabular
from jaxlsrl.features.from_log import kernels
from jaxlsrl.planners.core.solution import Solution
from jaxlsrl.planners.lspi import lspi
from jaxlsrl.policy import LinearPolicy

PRICES = (3.0, 1.5, 0.8)  # in standard errors
_FEW_STATES = 128


def states_recur(rng: np.random.Generator, sample: Sample, obs: np.ndarray) -> bool:
    """Whether a table could predict anything: most rows share their state with a different row.

    Copies of one row are no sign of that, since they only count it again.
    """
    obs = obs.reshape(len(obs), -1)
    state = np.unique(obs @ rng.normal(size=obs.shape[1]), return_inverse=True)[1]
    outcome = np.column_stack([sample.action, sample.reward, sample.next_x])
    outcome = outcome @ rng.normal(size=outcome.shape[1])
    example = np.zeros(state.max() + 1)
    example[state] = outcome
    varied = np.bincount(state, ~np.isclose(outcome, example[state], 1e-9, 1e-9)) > 0
    few = len(varied) <= min(_FEW_STATES, sample.count.sum() / 2)
    return few or varied[state].mean() > 0.5


@jit
def _indexed(data: Transitions, table: FeatureMap) -> Transitions:
    return indexed(data, table)[0]


class TableSearch:
    """Indexes the states, and measures the noise in a backup."""

    def __init__(
        self, rng: np.random.Generator, data: Transitions, sample: Sample, discount: float
    ) -> None:
        self.data, self.sample, self.discount, self.table = data, sample, discount, tabular(data)
        rows = jax.device_get(_indexed(padded(data), self.table))
        self.indexed, self.states = rows.unchecked(propensity=None), Tabular(len(self.table.states))  # type: ignore[union-attr]
        state, ahead = rows.obs[sample.index], rows.next_obs[sample.index]
        self.pair = state.astype(np.int64) * data.num_actions + sample.action
        # A row that stands for many is dealt between the halves as they would have been.
        many = rng.binomial(sample.count.astype(np.int64), 0.5)
        second = np.where(sample.count >= 2, many, sample.count * sample.half)
        self.counts = sample.count - second, second

        policy = self._plan(sample.count, 0.0).policy
        q, tried = np.asarray(policy.weights, float), self._by_pair(sample.count).T > 0
        values = np.where(tried.any(axis=0), q.max(axis=0, where=tried, initial=-np.inf), q.min(0))
        self.targets = sample.reward + sample.onward * (values[ahead] - sample.level) / sample.unit
        self.noise = self._noise()

    def _by_pair(self, amounts: np.ndarray) -> np.ndarray:
        size = self.states.size * self.data.num_actions
        return np.bincount(self.pair, amounts, size).reshape(self.states.size, -1)

    def _noise(self) -> float:
        """The deviation of a typical pair's targets. 0 if most pairs recur, and always alike."""
        count = self._by_pair(self.sample.count)
        total = self._by_pair(self.sample.count * self.targets)
        means = total / np.maximum(count, 1e-30)
        squares = self._by_pair(self.sample.count * (self.targets - means.ravel()[self.pair]) ** 2)
        recurring, single = count >= 2, (count > 0) & (count < 2)
        variances = [squares[recurring] / (count[recurring] - 1)]
        if single.sum() > recurring.sum():  # what sets them apart in their state may all be luck
            by_state = total.sum(axis=1) / np.maximum(count.sum(axis=1), 1e-30)
            variances.append((means - by_state[:, None])[single] ** 2)
        # Pairs of few rows often look certain by luck, so the pooled variance is a floor.
        pooled = squares[recurring].sum() / max((count[recurring] - 1).sum(), 1)
        noise = float(np.sqrt(max(np.concatenate(variances).mean(), pooled)))
        return noise if noise > 1e-6 else 0.0

    def beats_kernels(self, rng: np.random.Generator, scaled: Sample, waves: np.ndarray) -> bool:
        """Whether it predicts each half's targets from the other half's as well as kernels do."""
        rows = np.searchsorted(self.sample.index, scaled.index)
        targets = self.targets - np.average(self.targets, weights=self.sample.count)
        components = Components.of(rng, kernels(rng, scaled.x, 256, width=2.5), scaled.x)
        variances, phi = first_variances(len(waves)), components(scaled.x)
        design, errors = Design.of(waves, components, variances, 600), np.zeros(4)
        for train, test in (self.counts, self.counts[::-1]):
            seen = np.zeros(len(train))
            seen[rows] = train[rows]
            sums = Sums.of(
                design, phi, dataclasses.replace(scaled, weight=seen[rows]), targets[rows]
            )
            weights = single(regress(design, sums, variances, 1000.0, updates=3).weights)
            guesses = [(phi @ weights.T)[np.arange(len(rows)), scaled.action]]
            count, total = self._by_pair(seen), self._by_pair(seen * targets)
            by_state = total.sum(axis=1, keepdims=True) / (count.sum(axis=1, keepdims=True) + 1)
            for pull in (1e-6, 1, 10):  # how many rows a state's mean counts for in a pair's
                guesses.append(
                    ((total + pull * by_state) / (count + pull)).ravel()[self.pair[rows]]
                )
            errors += (np.array(guesses) - targets[rows]) ** 2 @ test[rows]
        return bool(errors[1:].min() <= 1.002 * errors[0] + 1e-6)

    def _rows(self, count: np.ndarray) -> Transitions:
        """The indexed log with other counts."""
        weight = np.zeros(len(self.indexed), self.data.weight.dtype)
        weight[self.sample.index] = count if count.any() else self.sample.count
        return self.indexed.unchecked(weight=weight)

    def _plan(self, count: np.ndarray, price: float) -> Solution:
        tries = np.maximum(self._by_pair(count), 1)
        error = tries**-0.5 + 3 / tries  # a few tries may also hide a larger noise than usual
        excess = (error - error.min(axis=1, keepdims=True)).ravel()[self.pair]
        reward = np.array(self.indexed.reward)
        reward[self.sample.index] -= price * self.sample.unit * excess
        rows = self._rows(count).unchecked(reward=reward)
        return lspi(rows, self.states, discount=self.discount, history=False)

    def run(self, tick: Callable[[float], object]) -> Search:
        """Tries each price. Where no outcome is luck, the whole log can both teach and judge."""
        counts = self.counts if self.noise else (self.sample.count,) * 2
        discount, trials = min(self.discount, 1 - 1e-5), []
        judges = [judge_for(self._rows(x), discount, features=self.states) for x in counts[::-1]]
        prices = PRICES if self.noise else (0.0,)
        for price in prices:
            halves = [self._plan(count, price * self.noise).policy for count in counts]
            found = []
            for policy, judge, count in zip(halves, judges, counts[::-1], strict=True):
                measure = judge.measure(self._chances(policy, count))
                variance = ((measure.influence - judge.logger.influence) ** 2).sum()
                found.append([judge.logger.value, measure.value - judge.logger.value, variance])
                tick(0.4 / len(prices))
            logged, gain, variance = np.mean(found, axis=0).tolist()
            rankings = np.stack([x.ranking for x in halves]) if self.noise else None
            solve = functools.cache(functools.partial(self._solve, price, rankings))
            name = f"a table of {self.states.size:,} states"
            trials.append(
                Trial("lspi", name, price, Gain(logged, gain, (variance / 2) ** 0.5), solve)
            )
        return Search(trials, best_supported(trials), ())

    def _chances(self, policy: LinearPolicy, count: np.ndarray) -> Array:
        """The policy's chances in each row, for a judge that has the rows of this `count`.

        An action that the judge saw n times gives way to the logger once in n + 1. That lets the
        policy out of loops that exist only in so small a sample.
        """
        state, legal, tries = self.indexed.obs, self.indexed.legal, self._by_pair(count)
        legal = None if legal is None else legal | ~legal.any(axis=1, keepdims=True)  # in padding
        logger = tries / np.maximum(tries.sum(axis=1, keepdims=True), 1e-30)
        trust = tries / (tries + (1 if self.noise else 1e-9))
        chances = np.asarray(policy.probabilities(state, legal)) * trust[state]
        return jax.device_put(chances + (1 - chances.sum(axis=1, keepdims=True)) * logger[state])

    def _solve(self, price: float, halves: np.ndarray | None) -> Solution:
        solution = self._plan(self.sample.count, price * self.noise)
        policy = dataclasses.replace(
            solution.policy,
            features=self.table,
            space=self.data.space,
            halves=jax.device_put(halves),
        )
        return dataclasses.replace(solution, policy=policy)
