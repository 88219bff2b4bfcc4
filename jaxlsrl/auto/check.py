"""Judges a policy that was learned on one half of a log by the other half, and the reverse.

Each half gives LSTDQ's value, on kernels that no candidate has used: a policy cannot have adapted
to their errors. The standard error adds up each row's influence on that value, so it grows where a
policy leans on few rows, or on states that the kernels fit badly. It is infinite if the backups of
the policy diverge on these kernels: more ridge then gives a number, but a biased one.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlsrl.auto.learner import Start
from jaxlsrl.auto.regression import Components, Design, Sums, regress, row_blocks
from jaxlsrl.auto.report import Gain
from jaxlsrl.auto.sample import Sample, single
from jaxlsrl.models.behaviour import Behaviour

_UNKNOWNS = 600
# A true backup shrinks errors by γ. These are shares of the way from γ to 1: up to the first a
# fitted backup is left as it is, and past the second its value is no evidence at all.
_STABLE, _DIVERGENT = 0.25, 0.75
_STARTS = 20_000
_NEGATIVE = (0.35, 0.65)  # over the positive weights: where doubt begins, and where it is total
_LEAST_GAP = 2e-3  # what the power iteration can resolve
_MORE_RIDGE = (0, 3, 10, 30, 100, 1000, 1e5)

# From (T, d) scaled columns and (T, A) legal actions to (T, A) chances.
Acting = Callable[[np.ndarray, np.ndarray], np.ndarray]


class _Value(NamedTuple):
    value: float
    influence: np.ndarray  # (T,) how much the value changes with each row's reward
    residuals: np.ndarray  # (T,)
    prior: np.ndarray  # (m,) how much it changes with each unit of prior noise
    divergent: bool


class Check:
    """Call it with the policy learned on each half, to get their gain over the logger."""

    def __init__(
        self,
        sample: Sample,
        behaviour: Behaviour,
        components: Components,
        start: Start,
        largest_variance: float,
    ) -> None:
        self.sample, self.design = (
            sample,
            Design.of(start.waves, components, start.variances, _UNKNOWNS),
        )
        self.parts = [sample[sample.half == half] for half in (0, 1)]
        self.features = [(components(part.x), components(part.next_x)) for part in self.parts]
        self.starts = sample[np.flatnonzero(sample.start)[:: 1 + sample.start.sum() // _STARTS]]
        self.first = components(self.starts.x)
        targets = start.targets - np.average(start.targets, weights=sample.weight)
        sums = [
            Sums.of(self.design, self.features[half][0], part, targets[sample.half == half])
            for half, part in enumerate(self.parts)
        ]
        variances = regress(
            self.design, sums[0] + sums[1], start.variances, largest_variance
        ).variances
        self.ridge = self.design.ridge(variances)
        self.grams = [x.gram + self.ridge for x in sums]
        self.logger = [self._value(half, behaviour.chances) for half in (0, 1)]

    def __call__(self, policies: tuple[Acting, Acting]) -> Gain:
        gain, variance, beyond, known = 0.0, 0.0, 0.0, all(map(len, self.parts))
        for half, (part, logger) in enumerate(zip(self.parts, self.logger, strict=True)):
            policy = self._value(half, policies[1 - half])
            gain += (policy.value - logger.value) / 2
            known &= not policy.divergent
            variance += _variance(part, policy, logger) / 4
            beyond = max(beyond, _extrapolated(policy.influence)) if part.onward.any() else beyond
        variance += (beyond * gain / 2) ** 2
        logged = (self.logger[0].value + self.logger[1].value) / 2
        level, unit = self.sample.level, self.sample.unit
        error = unit * variance**0.5 if known else np.inf
        return Gain(float(level + unit * logged), float(unit * gain), float(error))

    def _value(self, half: int, policy: Acting) -> _Value:
        part, (phi, next_phi), design = self.parts[half], self.features[half], self.design
        onward, rhs = np.zeros_like(self.ridge), np.zeros(len(design.part))
        chances, weight = np.zeros(part.legal.shape, np.float32), single(part.weight)
        for rows in row_blocks(len(part)):
            psi = design(phi[rows] * weight[rows, None], part.action[rows])
            rhs += part.logged_reward[rows] @ psi
            if part.onward[rows].any():
                chances[rows] = policy(part.next_x[rows], part.next_legal[rows])
                chances[rows] *= part.onward[rows, None]
                onward += psi.T @ design.expected(next_phi[rows], chances[rows])
        first = self.starts.count[:, None] * policy(self.starts.x, self.starts.legal)
        start = (design.waves.T @ first.T @ self.first)[design.wave, design.part]
        start /= self.starts.count.sum()

        # Off policy, LSTDQ's solution can be one that backups flee from. More ridge ends that.
        discount, excesses = part.onward.max(initial=0), []
        for extra in _MORE_RIDGE:
            gram = self.grams[half] + extra * self.ridge
            excesses.append((_growth(gram, onward) - discount) / max(1 - discount, _LEAST_GAP))
            if excesses[-1] <= _STABLE:
                break
        matrix = gram - onward
        u, adjoint = np.linalg.solve(matrix, rhs), np.linalg.solve(matrix.T, start)
        q, visits = (single(design.weights(x).T) for x in (u, adjoint))
        taken = np.arange(len(part)), part.action
        residuals = part.logged_reward + (chances * (next_phi @ q)).sum(axis=1) - (phi @ q)[taken]
        influence = part.weight * (phi @ visits)[taken]
        prior = adjoint * np.sqrt((1 + extra) * np.diag(self.ridge))
        return _Value(start @ u, influence, residuals, prior, excesses[0] > _DIVERGENT)


def _growth(gram: np.ndarray, onward: np.ndarray) -> float:
    """The spectral radius of the backup u ← gram⁻¹ onward u, by power iteration."""
    if not onward.any():
        return 0.0
    backup, u, growth = single(np.linalg.solve(gram, onward)), single(np.ones(len(gram))), []
    for _ in range(400):
        u = backup @ u
        growth.append(np.linalg.norm(u) + 1e-30)
        u /= growth[-1]
    return float(np.exp(np.log(growth[200:]).mean()))


def _extrapolated(influence: np.ndarray) -> float:
    """From 0 to 1, how far a value lies beyond the rows. Between them, no weight is negative."""
    negative, positive = -influence.clip(max=0).sum(), influence.clip(0).sum()
    return float(np.interp(negative / max(positive, 1e-30), _NEGATIVE, (0, 1)))


def _variance(part: Sample, policy: _Value, logger: _Value) -> float:
    """Of the gain. Few rows can fit well by luck, so it is at least what typical noise implies."""
    if not len(part):
        return 0.0
    effects = policy.influence * policy.residuals - logger.influence * logger.residuals
    seen = (np.bincount(part.episode, effects / np.sqrt(part.count)) ** 2).sum()
    leverage = ((policy.influence - logger.influence) ** 2 / part.count).sum()
    leverage += ((policy.prior - logger.prior) ** 2).sum()
    return max(seen, leverage * np.average(policy.residuals**2, weights=part.weight))
