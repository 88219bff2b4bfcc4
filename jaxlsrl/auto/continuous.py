"""The automatic fit where the states are a continuum."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np

from jaxlsrl.auto import papers
from jaxlsrl.auto.backups import Solver
from jaxlsrl.auto.check import Acting, Check
from jaxlsrl.auto.learner import Fit, Learner
from jaxlsrl.auto.regression import Components, action_waves
from jaxlsrl.auto.relevance import learn_relevance
from jaxlsrl.auto.report import Gain
from jaxlsrl.auto.sample import Sample, single, unconfounded
from jaxlsrl.auto.trials import Search, Trial, best_supported, unless_beaten
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features.combine import Composition, Concatenation
from jaxlsrl.features.from_log import RobustScaling, kernels
from jaxlsrl.features.smooth import Polynomial
from jaxlsrl.models.behaviour import Choices, LoggerSupport, fit_behaviour
from jaxlsrl.planners.core.solution import Solution, Status
from jaxlsrl.policy import LinearPolicy, Preferences, linear_policy
from jaxlsrl.rules import Rule

CENTERS = 320
UNKNOWNS = 1000
# τ over the deviation of a backup's noise, from close to the log to nearly free of it.
ANCHORS = (8.0, 1.5, 0.2, 0.015)
_MOST_BACKUPS = 400
_LARGE = 25_000  # rows
_FOLLOWS_EACH_ROW = 100.0  # a prior variance, over that of the noise
_SPARSE = 0.17  # the spacing of the centers, over the radius of the log


@dataclasses.dataclass(frozen=True)
class Family:
    """A kind of kernel."""

    name: str
    width: float
    smooth: bool
    largest_variance: float


SHARP = Family("Matérn kernels", 2.5, False, 1e4)
SMOOTH = Family("Gaussians", 1.3, True, 4.0)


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
        self.support = LoggerSupport(self.behaviour)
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
        self.check = self._check(SHARP)
        tick(0.1)

    def run(self, thorough: bool) -> Search:
        """With `thorough`, also tries what held-out episodes could not justify."""
        probes = self.sample[self.rng.integers(len(self.sample), size=4096)]
        supports = np.where(probes.legal & self.tried, self.support.rows(probes.x), 0)
        rarest = supports.min(axis=1)
        random = rarest.mean() > -0.3 and (rarest < -2).mean() < 0.01  # no policy to keep to
        anchors = (0.0,) if random else ANCHORS
        sharp = self._learner(SHARP)
        trials = self._ladder(SHARP, sharp, anchors, thorough)
        best = best_supported(trials)
        # A firm anchor keeps a policy among the logged states.
        roaming = best.caution * supports.mean() > -0.5 and _extrapolates(sharp)
        if roaming:  # where sharp kernels cannot act, they cannot judge either
            self.check = self._check(SMOOTH)
        if roaming or thorough:
            trials += self._ladder(SMOOTH, self._learner(SMOOTH), [best.caution], thorough)
            best = unless_beaten(trials[-1], best) if roaming else unless_beaten(best, trials[-1])
        # The papers' planners have no anchor, and are worth their compilation on large logs.
        if papers.suit(self.sample) and (
            thorough or (not best.caution and len(self.sample) > _LARGE)
        ):
            challengers = self._papers(sharp.components)
            best, trials = unless_beaten(best, *challengers), trials + challengers
        no_gain = Gain(best.gain.logged, 0.0, 0.0)
        imitation = Trial("imitation", "a network", np.inf, no_gain, lambda: self._imitating(best))
        return Search([*trials, imitation], unless_beaten(best, imitation), self.relevance.tolist())

    def _components(self, family: Family) -> Components:
        x = self.sample.x
        made = kernels(self.rng, x, CENTERS, self.relevance, family.width, family.smooth)
        return Components.of(self.rng, made, x)

    def _check(self, family: Family) -> Check:
        largest = min(family.largest_variance, _FOLLOWS_EACH_ROW)
        return Check(self.sample, self.behaviour, self._components(family), self.start, largest)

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
            halves = [_ranking(learner.components, fit.cautious[i], fit.tau[i]) for i in (0, 1)]
            gain, targets = self._gain(learner.components, *halves), fit.targets
            solve = functools.cache(functools.partial(self._solve, learner, anchor, fit, halves))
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

    def _gain(self, components: Components, first: np.ndarray, second: np.ndarray) -> Gain:
        """Of the rankings learned on each half."""
        return self.check((self._acting(components, first), self._acting(components, second)))

    def _acting(self, components: Components, ranking: np.ndarray) -> Acting:
        constant, bumps, anchors = np.split(single(ranking.T), [1, -len(self.tried)])

        def chances(x: np.ndarray, legal: np.ndarray) -> np.ndarray:
            scores = constant + components.kernels.rows(x) @ bumps + self.support.rows(x) @ anchors
            chosen = np.where(legal, np.where(self.tried, scores, -1e30), -np.inf).argmax(axis=1)
            return chosen[:, None] == np.arange(len(self.tried))

        return chances

    def _solve(
        self, learner: Learner, anchor: float, apart: Fit, halves: list[np.ndarray]
    ) -> Solution:
        fit = self._fit(learner, learner.pooled, anchor, apart.targets, 1.0)
        ranking = _ranking(learner.components, fit.cautious[0], fit.tau[0])
        policy = self._policy(learner.components, fit.weights[0], ranking, *halves)
        status = np.int32(Status.CONVERGED if fit.settled else Status.MAX_ITERATIONS)
        iterations, residual = (
            np.int32(apart.backups + fit.backups),
            single(self.sample.unit * fit.residual),
        )
        numbers = jax.device_put((status, iterations, residual))
        return Solution(policy, numbers[0], numbers[1], numbers[2], None)

    def _papers(self, components: Components) -> list[Trial]:
        plan = papers.planner(self.rng, self.sample, components)

        def weights(solution: Solution) -> np.ndarray:
            found = np.nan_to_num(np.asarray(solution.policy.weights))
            return np.pad(found, [(0, 0), (0, len(components.variances) - found.shape[1])])

        def solve(method: str, halves: list[np.ndarray]) -> Solution:
            solution = plan(method, None)
            ranking = _ranking(components, weights(solution), 0.0)
            policy = self._policy(components, weights(solution), ranking, *halves)
            residual = self.sample.unit * solution.residual
            return dataclasses.replace(solution, policy=policy, residual=residual, theta=None)

        trials = []
        for method in papers.METHODS:
            halves = [_ranking(components, weights(plan(method, half)), 0.0) for half in (0, 1)]
            gain, final = self._gain(components, *halves), functools.partial(solve, method, halves)
            trials.append(Trial(method, SHARP.name, 0.0, gain, functools.cache(final)))
        return trials

    def _policy(
        self, components: Components, q: np.ndarray, ranking: np.ndarray, *halves: np.ndarray
    ) -> LinearPolicy:
        """The policy with the values `q`, on the components, that acts on `ranking`."""
        unit, parts = self.sample.unit, (Polynomial(0), components.kernels, self.support)
        q = unit * np.pad(components.on_kernels(q), [(0, 0), (0, len(q))])
        q[:, 0] += self.sample.level
        weights, baseline = single(q), single(q.mean(axis=0))
        preferences = baseline, single(unit * ranking - (weights - baseline)), single(self.tried)
        return LinearPolicy(
            jax.device_put(weights),
            Composition((self.scaling, Concatenation(parts))),
            jax.device_put(np.broadcast_to(self.tried[:, None], q.shape)),
            Rule(),
            self.data.space,
            halves=jax.device_put(single(unit * np.array(halves))),
            preferences=Preferences(*jax.device_put(preferences)),
        )

    def _imitating(self, trial: Trial) -> Solution:
        """Draws actions as the logger does. Its values are their log-odds."""
        features = Composition((self.scaling, self.behaviour))
        policy = linear_policy(features, single(np.eye(len(self.tried))), self.data.space.obs_shape)
        policy = dataclasses.replace(policy.with_rule(temperature=1.0), space=self.data.space)
        return dataclasses.replace(trial.solve(), policy=policy)


def _ranking(components: Components, weights: np.ndarray, tau: float) -> np.ndarray:
    """The weights that a policy acts on: of a constant, the kernels, and the supports."""
    advantages = components.on_kernels(weights - weights.mean(axis=0))
    return np.column_stack([advantages, tau * np.eye(len(weights))])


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
    close = sharp.posterior.variances[0, 1] > _FOLLOWS_EACH_ROW
    return bool(close and sharp.components.kernels.spacing() * SHARP.width > _SPARSE)
