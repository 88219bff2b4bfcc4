"""A log as the automatic fit works on it: NumPy rows, in two halves of whole episodes."""

import dataclasses

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxlsrl._jax.transforms import jit
from jaxlsrl.data.rows import padded
from jaxlsrl.data.splits import blocks, start_rows
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.evaluation.own_log import halves

_LONGEST_HORIZON = 1000


def single(x: ArrayLike) -> np.ndarray:
    """In float32, in which all the work on rows is done."""
    return np.asarray(x, np.float32)


@dataclasses.dataclass(frozen=True)
class Sample:
    """T real rows. Values are `level + unit · Q`, where Q is that of these rewards."""

    index: np.ndarray  # of each row in the log
    action: np.ndarray
    reward: np.ndarray  # to learn from, with wild values drawn in
    logged_reward: np.ndarray  # to be judged by
    onward: np.ndarray  # the factor on the next state's value: discount ** duration, or 0
    count: np.ndarray  # how many times the row was seen
    weight: np.ndarray  # in a regression: the count, corrected for what only the logger saw
    legal: np.ndarray  # (T, A)
    next_legal: np.ndarray  # (T, A) without the actions that were never tried, if any are left
    episode: np.ndarray
    start: np.ndarray
    half: np.ndarray  # 0 or 1
    x: np.ndarray  # (T, d) scaled columns
    next_x: np.ndarray
    level: float
    unit: float

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: np.ndarray) -> "Sample":
        fields = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return dataclasses.replace(self, **fields)

    @property
    def num_actions(self) -> int:
        return self.legal.shape[1]

    @property
    def horizon(self) -> float:
        """How many rows ahead a policy that never ends would look."""
        going_on = self.onward[self.onward > 0]
        return (
            min(1 / max(1 - float(going_on.mean()), 1e-6), _LONGEST_HORIZON) if going_on.size else 0
        )

    def thinned(self, rng: np.random.Generator, most: int) -> "Sample":
        """At most about `most` rows, by whole episodes if there are many."""
        if len(self) <= most:
            return self
        groups = self.episode if self.episode.max() > 200 else np.arange(len(self))
        kept = rng.random(groups.max() + 1)[groups] < most / len(self)
        return self[kept | (self.start & ~(kept & self.start).any())]


def sample_of(data: Transitions, discount: float) -> Sample:
    """The log's real rows, with no columns yet."""
    index = np.flatnonzero(np.asarray(data.weight) > 0)

    def column(field: object, default: float | bool = 1.0) -> np.ndarray:
        return np.full(len(index), default) if field is None else np.asarray(field)[index]

    action, terminal = column(data.action), column(data.terminal)
    count = column(data.weight).astype(float)
    count /= min(count.mean(), 1)  # a row was seen at least once, whatever the weights' unit
    onward = min(discount, 1 - 1e-4) ** column(data.duration).astype(float) * ~terminal

    # Measuring Q from the log's own value is exact, and makes a constant in the rewards vanish.
    reward = column(data.reward).astype(float)
    usual = count * ~_wild(reward, onward, count)
    level = float(usual @ reward / max(usual @ (1 - onward), 1e-30))
    reward -= (1 - onward) * level
    unit = float(np.sqrt(np.average(reward**2, weights=usual)))
    unit = unit if unit > 1e-9 * abs(level) else 1.0
    tame = reward.clip(reward[usual > 0].min(), reward[usual > 0].max())

    anything = np.ones((len(index), data.num_actions), bool)
    legal = anything if data.legal is None else column(data.legal)
    next_legal = (
        anything if data.next_legal is None else column(data.next_legal) | terminal[:, None]
    )
    tried = next_legal & (np.bincount(action, minlength=data.num_actions) > 0)
    next_legal = np.where(tried.any(axis=1, keepdims=True), tried, next_legal)
    episode, start, half = map(column, _episodes(padded(data)))
    nothing = np.zeros((len(index), 0), np.float32)
    return Sample(
        index=index,
        action=action,
        reward=single(tame / unit),
        logged_reward=single(reward / unit),
        onward=single(onward),
        count=count,
        weight=count,
        legal=legal,
        next_legal=next_legal,
        episode=episode,
        start=start | ~start.any(),
        half=half.astype(int),
        x=nothing,
        next_x=nothing,
        level=level,
        unit=unit,
    )


def _wild(reward: np.ndarray, onward: np.ndarray, count: np.ndarray) -> np.ndarray:
    """The very few rewards that each vary more than all the others together.

    So few rows cannot show where such rewards come, and a fit to them would spoil the rest. Two
    kinds are never wild: the only rewards that vary at all, and a prize that ends an episode.
    """
    suspect = np.zeros(len(reward), bool)
    suspect[np.argsort(-np.abs(reward - np.median(reward)))[: min(len(reward) // 300, 3)]] = True
    others = count * ~suspect
    excess = reward - (1 - onward) * (others @ reward) / max(others @ (1 - onward), 1e-30)
    squares = others @ excess**2
    prize = (excess > 0) & (onward == 0) & onward.any()
    wild = suspect & (excess**2 > squares) & (count < 2) & ~prize
    return wild & (squares > 1e-12 * (others @ reward**2))


@jit
def _episodes(data: Transitions) -> tuple[Array, Array, Array]:
    return blocks(data), start_rows(data), halves(data)


def unconfounded(sample: Sample, fitted: np.ndarray, propensity: np.ndarray) -> Sample:
    """Reweights the rows as if the logger had seen only the state.

    `fitted` is the chance of each logged action given the state, and `propensity` its real chance.
    """
    ratio = np.clip(fitted / propensity, 0.05, 20)
    sums = (np.bincount(sample.action, sample.count * ratio**power) for power in (1, 2))
    worth = next(sums) / np.maximum(next(sums), 1e-30)  # uneven weights hold less evidence
    return dataclasses.replace(sample, weight=sample.count * ratio * worth[sample.action])
