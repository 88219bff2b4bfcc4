"""Which columns matter: small fits in turn, each stretching the columns by what the last found."""

from collections.abc import Callable

import numpy as np

from jaxlsrl.auto.learner import Caution, Learner, Start
from jaxlsrl.auto.regression import Components, Design, Sums, first_variances, regress
from jaxlsrl.auto.sample import Sample, single
from jaxlsrl.features.from_log import kernels, sample_rows
from jaxlsrl.models.behaviour import LoggerSupport

ROUNDS = 4
_CENTERS = 128
_UNKNOWNS = 400
_ROWS = 60_000
_WIDTH = 1.0
_LARGEST_VARIANCE = 10.0
_CAUTION = Caution(2.0)


def learn_relevance(
    rng: np.random.Generator,
    whole: Sample,
    support: LoggerSupport,
    waves: np.ndarray,
    tick: Callable[[float], object],
) -> tuple[np.ndarray, Start]:
    """Each column's relevance from 0 to 1, and a start for fits to the `whole` sample."""
    sample = whole.thinned(rng, _ROWS)
    start = Start(sample.reward, first_variances(len(waves)), waves)
    relevance, least = np.ones(sample.x.shape[1]), 0.5 * _steered(rng, sample)

    def components() -> Components:
        return Components.of(
            rng, kernels(rng, sample.x, _CENTERS, relevance, _WIDTH, True), sample.x
        )

    for _ in range(ROUNDS):
        learner = Learner(rng, sample, support, components(), start, _UNKNOWNS, _LARGEST_VARIANCE)
        fit = learner.fit(
            learner.pooled, _CAUTION, start.targets, min(sample.horizon / 3, 60), lambda: tick(0)
        )
        start = Start(fit.targets, learner.posterior.variances, waves)
        probes = sample[sample_rows(rng, sample.weight, 3000)]
        first, second = (_slopes(components(), sample, half, start, probes) for half in (0, 1))
        # Slopes on which two independent fits disagree are noise.
        size = (first**2 + second**2).mean(axis=0) / 2 + 1e-30
        agreement = np.maximum((first * second).mean(axis=0) / size, 0.05)
        relevance = (size * agreement**2) ** 0.25
        relevance = np.maximum(relevance / relevance.max(), least)
        tick(1 / ROUNDS)

    if sample is not whole:
        values = learner.components(whole.next_x) @ single(fit.cautious[0].T)
        values += fit.tau[0] * support.rows(whole.next_x)
        best = values.max(axis=1, where=whole.next_legal, initial=-np.inf)
        best = best.clip(start.targets.min(), start.targets.max())
        start = start._replace(targets=whole.reward + whole.onward * best)
    return relevance, start


def _slopes(
    components: Components, sample: Sample, half: int, start: Start, probes: Sample
) -> np.ndarray:
    """The slopes at the `probes` of a regression on one half of the sample."""
    rows = (sample.half == half) | (sample.half != half).all()
    part, design = sample[rows], Design.of(start.waves, components, start.variances, _UNKNOWNS)
    targets = start.targets[rows] - np.average(start.targets[rows], weights=part.weight)
    sums = Sums.of(design, components(part.x), part, targets)
    weights = regress(design, sums, start.variances, _LARGEST_VARIANCE, updates=1).weights
    return components.kernels.slopes(probes.x, components.on_kernels(weights)[probes.action, 1:])


def _steered(rng: np.random.Generator, sample: Sample) -> np.ndarray:
    """The share of each column's change that the action and the other columns explain.

    A policy can drive such a column out of the log's range, so it must stay in sight even if the
    logged values do not depend on it.
    """
    part = sample[sample_rows(rng, sample.onward, 20_000)]
    causes = np.column_stack([part.x, np.eye(part.num_actions)[part.action]])
    if len(part) <= 2 * causes.shape[1]:
        return np.zeros(part.x.shape[1])
    x, ahead = (v - v.mean(axis=0, dtype=float) for v in (part.x, part.next_x))
    slopes = np.linalg.solve(causes.T @ causes + 1e-6 * np.eye(causes.shape[1]), causes.T @ ahead)
    left = (ahead - causes @ slopes).var(axis=0) / (1 - causes.shape[1] / len(part))
    alone = (ahead - x * (x * ahead).sum(axis=0) / ((x * x).sum(axis=0) + 1e-9)).var(axis=0)
    return np.clip(1 - (left + 1e-6) / (alone + 1e-6), 0, 1)
