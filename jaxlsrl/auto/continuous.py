"""The automatic fit where the states are a continuum."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np

from jaxlsrl.auto.backups import Solver
from jaxlsrl.auto.check import Acting, Check
from jaxlsrl.auto.learner import Fit, Learner
from jaxlsrl.auto.regression import Components, action_waves
from jaxlsrl.auto.relevance import learn_relevance
from jaxlsrl.auto.report import Gain
from jaxlsrl.auto.sample import Sample, single, unconfounded
from jaxlsrl.auto.trials import Search, Trial, best_supported, unless_beaten
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.features.combine import Composition, Concatenation
from jaxlsrl.features.from_log import RobustScaling, kernels
from jaxlsrl.features.smooth import Polynomial
from jaxlsrl.models.behaviour import Behaviour, Choices, Support, fit_behaviour
from jaxlsrl.planners.core.solution import Solution, Status
from jaxlsrl.policy import LinearPolicy, Preferences
from jaxlsrl.rules import Rule

CENTERS = 320
UNKNOWNS = 1000
# τ over the deviation of a backup's noise, from close to the log to nearly free of it.
ANCHORS = (8.0, 1.5, 0.2, 0.015)
_MOST_BACKUPS = 400


@dataclasses.dataclass(frozen=True)
class Family:
    """A kind of kernel."""

    name: str
    width: float
    smooth: bool
    largest_variance: float


SHARP = Family("Matérn kernels", 2.5, False, 1000.0)
SMOOTH = Family("Gaussians", 1.3, True, 10.0)


class ContinuousSearch:
    """Learns what the logger did and which columns matter, and then tries kernels and anchors."""

    def __init__(
        self,
        rng: np.random.Generator,
        data: Transitions,
        sample: Sample,
        scaling: RobustScaling,
        tick: Callable[[float], object],
    ) -> None:
        self.rng, self.data, self.scaling, self.tick = rng, data, scaling, tick
        choices = Choices(sample.x, sample.action, sample.legal)
        judges = rng.permutation(sample.episode.max() + 1)[sample.episode] % 5 == 1
        self.behaviour = fit_behaviour(rng, choices, sample.count, judges)
        self.support = Support(self.behaviour)
        if data.propensity is not None:
            chances = self.behaviour.chances(sample.x, sample.legal)
            fitted = chances[np.arange(len(sample)), sample.action]
            sample = unconfounded(sample, fitted, np.asarray(data.propensity)[sample.index])
        self.sample, self.tried = sample, np.bincount(sample.action, minlength=data.num_actions) > 0
        tick(0.1)
        waves = action_waves(action_ranks(data))
        self.relevance, self.start = learn_relevance(
            rng, sample, self.support, waves, lambda share: tick(0.3 * share)
        )
        self.check = Check(sample, self.behaviour, self._components(SHARP), self.start)
        tick(0.1)

    def run(self, thorough: bool) -> Search:
        """With `thorough`, also tries what held-out episodes could not justify."""
        probes = self.sample[self.rng.integers(len(self.sample), size=4096)]
        supports = np.where(probes.legal & self.tried, self.support.rows(probes.x), 0)
        anchors = ANCHORS if supports.min(axis=1).mean() < -0.02 else (0.0,)
        sharp = self._learner(SHARP)
        trials = self._ladder(SHARP, sharp, anchors, thorough)
        best = best_supported(trials)
        # A firm anchor keeps a policy among the logged states.
        roaming = best.caution * supports.mean() > -0.5 and _extrapolates(sharp)
        if roaming or thorough:
            trials += self._ladder(SMOOTH, self._learner(SMOOTH), [best.caution], thorough)
            best = unless_beaten(trials[-1], best) if roaming else unless_beaten(best, trials[-1])
        no_gain = Gain(best.gain.logged, 0.0, 0.0)
        imitation = Trial("imitation", "a network", np.inf, no_gain, lambda: self._imitating(best))
        return Search([*trials, imitation], unless_beaten(best, imitation), self.relevance.tolist())

    def _components(self, family: Family) -> Components:
        x = self.sample.x
        made = kernels(self.rng, x, CENTERS, self.relevance, family.width, family.smooth)
        return Components.of(self.rng, made, x)

    def _learner(self, family: Family) -> Learner:
        arguments = self.sample, self.support, self._components(family), self.start
        return Learner(self.rng, *arguments, UNKNOWNS, family.largest_variance)

    def _ladder(
        self, family: Family, learner: Learner, anchors: Sequence[float], thorough: bool
    ) -> list[Trial]:
        """A trial for each anchor in turn, for as long as the log can judge them."""
        targets, trials = self.start.targets, list[Trial]()
        for anchor in anchors:
            fit = self._fit(learner, learner.apart, anchor, targets, 1.0 if trials else 1.5)
            first, second = (self._acting(learner.components, fit, half) for half in (0, 1))
            gain, targets = self.check((first, second)), fit.targets
            solve = functools.cache(functools.partial(self._solve, learner, anchor, fit))
            trials.append(Trial("fqi", family.name, anchor, gain, solve))
            self.tick(0.2 / len(anchors))
            lost = gain.error > 3 * self.sample.unit * targets.std()
            if gain.low < 0 and (lost or best_supported(trials).gain.low > 0) and not thorough:
                break
        return trials

    def _fit(
        self, learner: Learner, solver: Solver, anchor: float, targets: np.ndarray, horizons: float
    ) -> Fit:
        backups = min(horizons * self.sample.horizon, _MOST_BACKUPS)
        return learner.fit(solver, anchor, targets, backups, lambda: self.tick(0))

    def _ranking(self, components: Components, fit: Fit, half: int) -> np.ndarray:
        """The weights that a policy acts on: of a constant, the kernels, and the supports."""
        advantages = components.on_kernels(fit.cautious[half] - fit.cautious[half].mean(axis=0))
        return np.column_stack([advantages, fit.tau[half] * np.eye(len(advantages))])

    def _acting(self, components: Components, fit: Fit, half: int) -> Acting:
        ranking = single(self._ranking(components, fit, half).T)
        constant, bumps, anchors = np.split(ranking, [1, -len(self.tried)])

        def chances(x: np.ndarray, legal: np.ndarray) -> np.ndarray:
            scores = constant + components.kernels.rows(x) @ bumps + self.support.rows(x) @ anchors
            chosen = np.where(legal, np.where(self.tried, scores, -1e30), -np.inf).argmax(axis=1)
            return chosen[:, None] == np.arange(len(self.tried))

        return chances

    def _solve(self, learner: Learner, anchor: float, halves: Fit) -> Solution:
        fit = self._fit(learner, learner.pooled, anchor, halves.targets, 1.0)
        components, unit = learner.components, self.sample.unit
        q = unit * np.pad(components.on_kernels(fit.weights[0]), [(0, 0), (0, len(self.tried))])
        q[:, 0] += self.sample.level
        policy = dataclasses.replace(
            self._policy(
                components.kernels, self.support, q, unit * self._ranking(components, fit, 0)
            ),
            halves=jax.device_put(
                single([unit * self._ranking(components, halves, i) for i in (0, 1)])
            ),
        )
        status = np.int32(Status.CONVERGED if fit.settled else Status.MAX_ITERATIONS)
        iterations, residual = (
            np.int32(halves.backups + fit.backups),
            single(unit * fit.residual),
        )
        numbers = jax.device_put((status, iterations, residual))
        return Solution(policy, numbers[0], numbers[1], numbers[2], None)

    def _imitating(self, trial: Trial) -> Solution:
        """The logger's own chances, with the values that the `trial` finds."""
        solution, actions = trial.solve(), len(self.tried)
        q, bumps = np.asarray(solution.policy.weights), solution.policy.features.stages[1].parts[1]  # type: ignore[attr-defined]
        ranking = np.eye(actions, q.shape[1], q.shape[1] - actions)
        policy = self._policy(bumps, self.behaviour, q, ranking).with_rule(temperature=1.0)
        return dataclasses.replace(solution, policy=policy)

    def _policy(
        self, bumps: FeatureMap, anchor: Support | Behaviour, q: np.ndarray, ranking: np.ndarray
    ) -> LinearPolicy:
        """The policy with weights `q` that acts on `ranking`."""
        features = Composition((self.scaling, Concatenation((Polynomial(0), bumps, anchor))))
        weights, baseline = single(q), single(q.mean(axis=0))
        bias = single(ranking - (weights - baseline))
        preferences = Preferences(*jax.device_put([baseline, bias, single(self.tried)]))
        tried = jax.device_put(np.broadcast_to(self.tried[:, None], q.shape))
        policy = LinearPolicy(jax.device_put(weights), features, tried, Rule(), self.data.space)
        return dataclasses.replace(policy, preferences=preferences)


def action_ranks(data: Transitions) -> np.ndarray:
    """Each action's place in the order of their labels, if those are numbers, or else its index."""
    if data.labels is not None and all(isinstance(x, int | float) for x in data.labels):
        return np.argsort(np.argsort(np.array(data.labels, float)))
    return np.arange(data.num_actions)


def _extrapolates(sharp: Learner) -> bool:
    """Whether the fit follows each row closely, though the rows are too few to fill the space.

    A policy will then pass between and beyond them, where no held-out row can judge it, and where
    only a smooth function can be trusted.
    """
    close = sharp.posterior.variances[0, 1] > 10 * SMOOTH.largest_variance
    return bool(close and sharp.components.kernels.spacing() * SHARP.width > 0.17)
