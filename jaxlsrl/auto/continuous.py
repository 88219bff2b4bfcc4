"""The automatic fit where the states are a continuum."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np

from jaxlsrl.auto import papers
from jaxlsrl.auto.backups import Solver
from jaxlsrl.auto.check import Acting, Check
from jaxlsrl.auto.learner import Caution, Fit, Learner
from jaxlsrl.auto.plans import Learned, Plan, ranking_of, values_of
from jaxlsrl.auto.regression import Components, action_waves
from jaxlsrl.auto.relevance import learn_relevance
from jaxlsrl.auto.report import Gain
from jaxlsrl.auto.sample import Sample, single, unconfounded
from jaxlsrl.auto.trials import Search, Trial, best_supported, unless_beaten
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.features.combine import Composition, Concatenation
from jaxlsrl.features.from_log import RobustScaling, kernels, strangeness
from jaxlsrl.features.smooth import Polynomial
from jaxlsrl.models.behaviour import Choices, LoggerSupport, fit_behaviour
from jaxlsrl.planners.core.solution import Solution, Status
from jaxlsrl.policy import LinearPolicy, Preferences, linear_policy
from jaxlsrl.rules import Rule

# From close to the log to nearly free of it.
LADDER = (Caution(8.0), Caution(1.5), Caution(0.2), Caution(0.02, 0.7), Caution(0.003, 0.3))
_MOST_BACKUPS = 400
_LARGE = 25_000  # rows
_FOLLOWS_EACH_ROW = 100.0  # a prior variance, over that of the noise
_CLOSE_FIT = 0.1  # the residuals' deviation, over that of the targets
_SPARSE = 0.17  # the spacing of the centers, over the radius of the log


@dataclasses.dataclass(frozen=True)
class Family:
    """A kind of kernel."""

    centers: int
    unknowns: int
    width: float
    smooth: bool
    largest_variance: float
    name: str
    share: float = 1.0  # in a blend with the sharp kernels


SHARP = Family(320, 1000, 2.5, False, 1e4, "Matérn kernels")
FINE = Family(200, 600, 0.5, True, 100.0, "narrow Gaussians", share=0.5)
TREND = Family(128, 400, 1.3, True, 4.0, "wide Gaussians", share=0.9)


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
        if data.propensity is not None:
            chances = self.behaviour.chances(sample.x, sample.legal)
            fitted = chances[np.arange(len(sample)), sample.action]
            sample = unconfounded(sample, fitted, np.asarray(data.propensity)[sample.index])
        self.sample, self.tried = sample, np.bincount(sample.action, minlength=data.num_actions) > 0
        tick(0.1)
        waves = action_waves(action_ranks(data))
        self.relevance, self.start = learn_relevance(
            rng, sample, LoggerSupport(self.behaviour), waves, lambda share: tick(0.3 * share)
        )
        self.support = LoggerSupport(self.behaviour, strangeness(rng, sample.x, self.relevance))
        arguments = self.behaviour, self._components(SHARP), self.start, _FOLLOWS_EACH_ROW
        self.check = Check(sample, *arguments)
        tick(0.1)

    def run(self, thorough: bool) -> Search:
        """With `thorough`, also tries what held-out episodes could not justify."""
        probes = self.sample[self.rng.integers(len(self.sample), size=4096)]
        plain = LoggerSupport(self.behaviour)
        supports = np.where(probes.legal & self.tried, plain.rows(probes.x), 0)
        rarest = supports.min(axis=1)
        random = rarest.mean() > -0.5 and (rarest < -2).mean() < 0.05  # no policy to keep to
        sharp = self._learner(SHARP, random)
        ladder = (Caution(0.0),) if random else LADDER
        plans = self._ladder(sharp, ladder, thorough)
        trials = list(plans)
        best = best_supported(trials)

        # With nearly certain outcomes and no firm anchor, a policy passes between and beyond the
        # rows. No held-out row can judge it there, so two kinds of kernel share the decision.
        certain = sharp.posterior.variances[0, 1] > _FOLLOWS_EACH_ROW
        sparse = sharp.components.kernels.spacing() * SHARP.width > _SPARSE
        close = sharp.posterior.noise < _CLOSE_FIT * self.start.targets.std()
        roaming = certain and best.caution * supports.mean() > -0.5 and (close or not sparse)
        if roaming or thorough:
            family = TREND if sparse and close else FINE  # then extrapolation is the larger error
            smooth = self._learner(family, random)
            plan = self._backups(smooth, ladder[trials.index(best)], self.start.targets, 1.5)[0]
            plan = plans[best].blended(plan, family.share)
            trials.append(self._trial("fqi", f"{SHARP.name} and {family.name}", best.caution, plan))
            best = unless_beaten(trials[-1], best) if roaming else unless_beaten(best, trials[-1])

        # The papers' planners have no anchor, and are worth their compilation on large logs.
        if papers.suit(self.sample) and (thorough or (random and len(self.sample) > _LARGE)):
            challengers = self._papers(sharp.components)
            best, trials = unless_beaten(best, *challengers), trials + challengers
        if not random:
            no_gain, solve = Gain(best.gain.logged, 0.0, 0.0), best.solve
            trials.append(
                Trial("imitation", "a network", np.inf, no_gain, lambda: self._imitating(solve()))
            )
            best = unless_beaten(best, trials[-1])
        return Search(trials, best, self.relevance.tolist())

    def _components(self, family: Family) -> Components:
        x = self.sample.x
        made = kernels(self.rng, x, family.centers, self.relevance, family.width, family.smooth)
        return Components.of(self.rng, made, x)

    def _learner(self, family: Family, explored: bool) -> Learner:
        arguments = self.sample, self.support, self._components(family), self.start
        return Learner(self.rng, *arguments, family.unknowns, family.largest_variance, explored)

    def _ladder(
        self, learner: Learner, ladder: Sequence[Caution], thorough: bool
    ) -> dict[Trial, Plan]:
        """A trial for each caution in turn, for as long as the log can judge them."""
        targets, plans = self.start.targets, dict[Trial, Plan]()
        for caution in ladder:
            plan, targets = self._backups(learner, caution, targets, 1.0 if plans else 1.5)
            trial = self._trial("fqi", SHARP.name, caution.anchor, plan)
            plans[trial] = plan
            self.tick(0.2 / len(ladder))
            lost = trial.gain.error > 3 * self.sample.unit * targets.std()
            beaten = trial.gain.high < best_supported(list(plans)).gain.low
            if trial.gain.low < 0 and (lost or beaten) and not thorough:
                break
        return plans

    def _backups(
        self, learner: Learner, caution: Caution, targets: np.ndarray, horizons: float
    ) -> tuple[Plan, np.ndarray]:
        """The plan of fitted Q-iteration from these targets, and the targets that it ends with."""

        def fit(solver: Solver, targets: np.ndarray, horizons: float) -> Fit:
            backups = min(horizons * self.sample.horizon, _MOST_BACKUPS)
            return learner.fit(solver, caution, targets, backups, lambda: self.tick(0))

        def ranking(fit: Fit, half: int) -> np.ndarray:
            return ranking_of(learner.components, fit.cautious[half], fit.tau[half])

        def learn() -> Learned:
            last = fit(learner.pooled, apart.targets, 1.0)
            status = Status.CONVERGED if last.settled else Status.MAX_ITERATIONS
            q, backups = (
                values_of(learner.components, last.weights[0]),
                apart.backups + last.backups,
            )
            return Learned(q, ranking(last, 0), status, backups, last.residual)

        apart = fit(learner.apart, targets, horizons)
        halves = np.stack([ranking(apart, half) for half in (0, 1)])
        return Plan((learner.components.kernels,), halves, functools.cache(learn)), apart.targets

    def _papers(self, components: Components) -> list[Trial]:
        planner = papers.planner(self.rng, self.sample, components)

        def learn(method: str, half: int | None = None) -> Learned:
            solution = planner(method, half)
            weights = np.nan_to_num(np.asarray(solution.policy.weights))
            weights = np.pad(weights, [(0, 0), (0, len(components.variances) - weights.shape[1])])
            q, ranking = values_of(components, weights), ranking_of(components, weights, 0.0)
            counts = int(solution.status), int(solution.iterations)
            return Learned(q, ranking, *counts, float(solution.residual))

        def plan(method: str) -> Plan:
            halves = np.stack([learn(method, half).ranking for half in (0, 1)])
            return Plan((components.kernels,), halves, functools.partial(learn, method))

        return [self._trial(x, SHARP.name, 0.0, plan(x)) for x in papers.METHODS]

    def _trial(self, method: str, features: str, anchor: float, plan: Plan) -> Trial:
        gain = self.check((self._acting(plan, 0), self._acting(plan, 1)))
        return Trial(method, features, anchor, gain, functools.cache(lambda: self._solution(plan)))

    def _acting(self, plan: Plan, half: int) -> Acting:
        edges = np.cumsum([1, *(len(x.centers) for x in plan.kernels)])
        constant, *weights = np.split(single(plan.halves[half].T), edges)

        def chances(x: np.ndarray, legal: np.ndarray) -> np.ndarray:
            parts = [*(kernels.rows(x) for kernels in plan.kernels), self.support.rows(x)]
            scores = constant + sum(part @ w for part, w in zip(parts, weights, strict=True))
            chosen = np.where(legal, np.where(self.tried, scores, -1e30), -np.inf).argmax(axis=1)
            return chosen[:, None] == np.arange(len(self.tried))

        return chances

    def _solution(self, plan: Plan) -> Solution:
        """The plan's fit to the whole log, in the rewards' own units."""
        learned, unit = plan.learn(), self.sample.unit
        q = unit * learned.q
        q[:, 0] += self.sample.level
        weights, baseline = single(q), single(q.mean(axis=0))
        bias = single(unit * learned.ranking - (weights - baseline))
        parts: tuple[FeatureMap, ...] = Polynomial(0), *plan.kernels, self.support
        policy = LinearPolicy(
            jax.device_put(weights),
            Composition((self.scaling, Concatenation(parts))),
            jax.device_put(np.broadcast_to(self.tried[:, None], q.shape)),
            Rule(),
            self.data.space,
            halves=jax.device_put(single(unit * plan.halves)),
            preferences=Preferences(*jax.device_put((baseline, bias, single(self.tried)))),
        )
        counts = np.int32(learned.status), np.int32(learned.iterations)
        status, iterations, residual = jax.device_put((*counts, single(unit * learned.residual)))
        return Solution(policy, status, iterations, residual, None)

    def _imitating(self, solution: Solution) -> Solution:
        """Draws actions as the logger does. Its values are their log-odds."""
        features = Composition((self.scaling, self.behaviour))
        policy = linear_policy(features, single(np.eye(len(self.tried))), self.data.space.obs_shape)
        policy = dataclasses.replace(policy.with_rule(temperature=1.0), space=self.data.space)
        return dataclasses.replace(solution, policy=policy)


def action_ranks(data: Transitions) -> np.ndarray:
    """Each action's place in the order of their labels, if those are numbers, or else its index."""
    if data.labels is not None and all(isinstance(x, int | float) for x in data.labels):
        return np.argsort(np.argsort(np.array(data.labels, float)))
    return np.arange(data.num_actions)
