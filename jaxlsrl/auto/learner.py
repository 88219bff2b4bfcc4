"""Q-learning on one set of kernels: on each half of a log, or on all of it."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxlsrl._jax.programs import pad, padded_size
from jaxlsrl.auto.backups import CautiousBackups, Half, Scales, Solver, back_up
from jaxlsrl.auto.regression import Components, Design, Sums, regress, row_blocks, uncertainty
from jaxlsrl.auto.sample import Sample, single
from jaxlsrl.models.behaviour import LoggerSupport

# The chance that the next step is unlike any logged one, as a share of its leverage.
_NOVELTY = 0.3
_ORDINARY = 3.0  # times the median leverage
_SETTLED = 2e-3  # movement of Q in a round of backups, over the noise


class Caution(NamedTuple):
    """What a policy pays for leaving the log."""

    anchor: float  # τ, over the deviation of a backup's noise
    doubt: float = 1.0  # how many posterior deviations are taken off Q


class Fit(NamedTuple):
    """A Q function for each half of the log. They are equal if the halves were pooled."""

    weights: np.ndarray  # (2, A, n)
    cautious: np.ndarray  # (2, A, n) less the doubt
    tau: np.ndarray  # (2,)
    targets: np.ndarray  # (T,)
    backups: int
    residual: float  # how far a backup still moves Q, as a root mean square
    settled: bool


class Start(NamedTuple):
    """What earlier fits have found."""

    targets: np.ndarray  # (T,)
    variances: np.ndarray
    waves: np.ndarray


class Learner:
    """A log's rows on some components, with prior variances that suit the `start`'s targets."""

    def __init__(
        self,
        rng: np.random.Generator,
        sample: Sample,
        support: LoggerSupport,
        components: Components,
        start: Start,
        unknowns: int,
        largest_variance: float,
        explored: bool = False,
    ) -> None:
        """`explored` says that the logger tried every action everywhere."""
        self.rng, self.sample, self.components, self.explored = rng, sample, components, explored
        self.design = Design.of(start.waves, components, start.variances, unknowns)
        self.rows = [np.flatnonzero(sample.half == half) for half in (0, 1)]
        level = float(np.average(start.targets, weights=sample.weight))
        parts = [sample[rows] for rows in self.rows]
        features = [components(part.x) for part in parts]
        self.sums = [
            Sums.of(self.design, phi, part, start.targets[rows] - level)
            for phi, part, rows in zip(features, parts, self.rows, strict=True)
        ]
        total = self.sums[0] + self.sums[1]
        self.posterior = regress(self.design, total, start.variances, largest_variance)
        self.states = components(sample.x[rng.integers(len(sample), size=4096)])
        size, roots = padded_size(max(256, *map(len, parts))), self._leverage_roots(total)
        self.halves = tuple(self._half(x, features.pop(0), support, roots, size) for x in parts)

    def _leverage_roots(self, total: Sums) -> np.ndarray:
        """R such that ‖φ R‖² is the leverage of a state, whatever the action."""
        common = np.ix_(*[self.design.wave == 0] * 2)
        gram = (total.gram + self.design.ridge(self.posterior.variances))[common]
        return single(np.linalg.inv(np.linalg.cholesky(gram)).T)

    def _half(
        self, part: Sample, phi: np.ndarray, support: LoggerSupport, roots: np.ndarray, size: int
    ) -> Half:
        across, next_phi = (
            np.zeros(x, np.float32) for x in [(phi.shape[1], size), (size, phi.shape[1])]
        )
        leverage, supports = np.zeros(len(part)), np.zeros(part.legal.shape)
        for rows in row_blocks(len(part)):
            across[:, rows] = phi[rows].T
            next_phi[rows] = self.components(part.next_x[rows])
            leverage[rows] = ((next_phi[rows, : len(roots)] @ roots) ** 2).sum(axis=1)
            supports[rows] = np.where(
                part.next_legal[rows], support.rows(part.next_x[rows]), -np.inf
            )
        supports -= supports.max(axis=1, keepdims=True)
        taken = (part.action[:, None] == np.arange(part.num_actions)) * part.weight[:, None]
        if self.explored and len(part):  # charging ordinary states would only lower the discount
            leverage -= min(_ORDINARY * np.median(leverage), 0.1)
        novelty = _NOVELTY * leverage.clip(0, 1)
        columns = taken, part.reward, part.onward, novelty, supports
        return Half(*jax.device_put([across, next_phi, *(pad(single(x), size) for x in columns)]))

    @functools.cached_property
    def apart(self) -> Solver:
        """The regression of each half of the log by itself."""
        return self._solver(self.sums, np.eye(2))

    @functools.cached_property
    def pooled(self) -> Solver:
        """The regression of the whole log."""
        return self._solver([self.sums[0] + self.sums[1]], np.ones((2, 2)))

    def _solver(self, sums: list[Sums], pooling: np.ndarray) -> Solver:
        design, ridge = self.design, self.design.ridge(self.posterior.variances)
        inverses = single([np.linalg.inv(x.gram + ridge) for x in sums])
        doubt = single(uncertainty(self.rng, design, self.states, inverses)[[0, -1]])
        arrays = design.waves, design.wave, design.part, single(pooling)
        return Solver(*jax.device_put([*arrays, (inverses[0], inverses[-1]), doubt]))

    def fit(
        self,
        solver: Solver,
        caution: Caution,
        targets: np.ndarray,
        backups: float,
        tick: Callable[[], object],
    ) -> Fit:
        """Backs up from (T,) `targets` until Q settles, or about `backups` times."""
        host, targets, done = jax.device_get(solver), targets.copy(), 0
        host = host._replace(doubt=single(caution.doubt * host.doubt))
        solver, anchor = solver._replace(doubt=jax.device_put(host.doubt)), caution.anchor
        weights, rounds = self._regressed(host, targets), []
        while True:
            scales = self._scales(host.pooling, targets, weights)
            system = CautiousBackups(
                self.halves, solver, *jax.device_put([single(anchor), scales, weights])
            )
            before, (weights, found, count) = weights, jax.device_get(back_up(system))
            for rows, y in zip(self.rows, found, strict=True):
                targets[rows] = y[: len(rows)]
            noise, change = np.asarray(scales.noise), self.states[:512] @ (weights - before).mT
            moved = np.sqrt((change**2).mean(axis=(1, 2)))
            # A level that still drifts changes no action, unless episodes can end.
            felt = change.std(axis=(1, 2)) if (self.sample.onward > 0).all() else moved
            settled = bool((felt < _SETTLED * noise + 1e-5).all() or not self.sample.horizon)
            done += int(count)
            rounds.append(weights)
            tick()
            if settled or done >= backups:
                # Backups that do not settle often circle, and their mean is better than any one.
                weights = weights if settled else np.mean(rounds[len(rounds) // 2 :], axis=0)
                cautious = weights - noise[:, None, None] * host.doubt
                residual = moved.max() / max(count, 1) * (self.sample.horizon > 0)
                return Fit(weights, cautious, anchor * noise, targets, done, residual, settled)

    def _regressed(self, solver: Solver, targets: np.ndarray) -> np.ndarray:
        """The (2, A, n) weights that fit (T,) targets."""
        level, design, sums = np.average(targets, weights=self.sample.weight), self.design, []
        for half, rows in zip(jax.device_get(self.halves), self.rows, strict=True):
            centered = pad(single(targets[rows] - level), len(half.taken))
            by_wave = half.phi @ (centered[:, None] * half.taken) @ design.waves
            sums.append(by_wave[design.part, design.wave])
        solved = zip(solver.inverses, solver.pooling @ np.array(sums), strict=True)
        weights = np.stack([design.weights(inverse @ rhs) for inverse, rhs in solved])
        return single(weights + level * (np.arange(design.parts) == 0))

    def _scales(self, pooling: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Scales:
        """No state is worth more than the best reward and then a very good state, or for ever."""
        sample, errors, found = self.sample, np.zeros(len(targets)), []
        for half, w, rows in zip(self.halves, weights, self.rows, strict=True):
            fitted = (w @ np.asarray(half.phi))[sample.action[rows], np.arange(len(rows))]
            errors[rows] = targets[rows] - fitted
        for used in pooling[:, sample.half] > 0:
            used = used | ~used.any()
            y, reward, onward = targets[used], sample.reward[used], sample.onward[used]
            noise = np.sqrt(np.average(errors[used] ** 2, weights=sample.weight[used])) + 1e-6
            level, spread = np.average(y, weights=sample.weight[used]), 3 * y.std()
            forever = reward / np.maximum(1 - onward, 1e-6)
            low = max((reward + onward * (level - spread)).min(), forever.min())
            high = min((reward + onward * (level + spread)).max(), forever.max())
            found.append([noise, level, y.min(), low, high])
        return Scales(*single(found).T)
