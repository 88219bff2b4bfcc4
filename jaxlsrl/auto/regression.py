"""Bayesian regression on states and actions, in which the actions share strength.

Q(s, a) = Σ u[j, i] · wave_j(a) · φ_i(s). The waves are cosines over the actions in their order, so
wave 0 is what all actions have in common, and the slow ones are what neighbours do. Each wave has
a prior variance, which the evidence sets: where the order means nothing, they come out alike.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np

from jaxlsrl.auto.sample import Sample, single
from jaxlsrl.features.from_log import Kernels, sample_rows

_BLOCK = 4096


def row_blocks(count: int) -> Iterator[slice]:
    return (slice(i, min(i + _BLOCK, count)) for i in range(0, count, _BLOCK))


@dataclasses.dataclass(frozen=True)
class Components:
    """A constant, then the principal components of kernels. A ridge on them penalises roughness."""

    kernels: Kernels
    mixing: np.ndarray  # (1 + K, n), from a constant and the kernels
    variances: np.ndarray  # (n,) in falling order

    @staticmethod
    def of(rng: np.random.Generator, kernels: Kernels, x: np.ndarray) -> "Components":
        values, vectors = np.linalg.eigh(kernels.overlap())
        roots = vectors / np.sqrt(np.maximum(values, 0) + (1e-4 if kernels.smooth else 1e-5))
        phi = kernels.rows(x[sample_rows(rng, np.ones(len(x)), 5000)]) @ roots
        mean = phi.mean(axis=0)
        variances, axes = np.linalg.eigh((phi - mean).T @ (phi - mean) / len(phi))
        mixing = np.vstack([-mean, roots]) @ axes[:, ::-1]
        mixing = np.column_stack([np.arange(len(mixing)) == 0, mixing])
        return Components(kernels, single(mixing), np.r_[np.inf, variances[::-1].clip(1e-30)])

    def __call__(self, x: np.ndarray) -> np.ndarray:
        phi = np.empty((len(x), len(self.variances)), np.float32)
        for rows in row_blocks(len(x)):
            phi[rows] = self.kernels.rows(x[rows]) @ self.mixing[1:] + self.mixing[0]
        return phi

    def on_kernels(self, weights: np.ndarray) -> np.ndarray:
        """(..., n) weights as weights on a constant and the kernels."""
        return weights.astype(float) @ self.mixing.T


def action_waves(ranks: np.ndarray) -> np.ndarray:
    """(A, A): column j is a cosine of j half-periods over the actions, with mean square 1."""
    waves = np.cos(np.pi * np.outer(ranks + 0.5, np.arange(len(ranks))) / len(ranks))
    return single(waves / np.sqrt((waves**2).mean(axis=0)))


def first_variances(num_actions: int) -> np.ndarray:
    """(A, 2) prior variances over that of the noise: of each wave's constant, and of the rest."""
    variances = np.column_stack([np.full(num_actions, 0.1), 0.3 / np.arange(1, num_actions + 1)])
    variances[0] = 1e6, 3
    return variances


@dataclasses.dataclass(frozen=True)
class Design:
    """The m products ψ_k(s, a) = waves[a, wave[k]] · φ(s)[part[k]] that the prior favours most."""

    waves: np.ndarray
    wave: np.ndarray
    part: np.ndarray
    parts: int

    @staticmethod
    def of(waves: np.ndarray, components: Components, variances: np.ndarray, most: int) -> "Design":
        prior = np.outer(variances[:, 1], components.variances)
        kept = np.sort(np.argsort(-prior.ravel(), kind="stable")[: most + len(waves)])
        return Design(waves, *np.divmod(kept, prior.shape[1]), prior.shape[1])

    def __call__(self, phi: np.ndarray, action: np.ndarray) -> np.ndarray:
        """ψ, (T, m)."""
        return phi.take(self.part, axis=1) * self.waves[:, self.wave].take(action, axis=0)

    def expected(self, phi: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """The mean of ψ under (T, A) chances."""
        return phi.take(self.part, axis=1) * (single(chances) @ self.waves[:, self.wave])

    def weights(self, unknowns: np.ndarray) -> np.ndarray:
        """u as (A, n) weights."""
        spread = np.zeros((len(self.waves), self.parts))
        spread[self.wave, self.part] = unknowns
        return self.waves @ spread

    @property
    def group(self) -> np.ndarray:
        """Each product's index in the flattened variances."""
        return 2 * self.wave + (self.part > 0)

    def ridge(self, variances: np.ndarray) -> np.ndarray:
        return np.diag(1 / variances.ravel()[self.group])


@dataclasses.dataclass(frozen=True)
class Sums:
    """Weighted sums over rows, of ψψᵀ, ψy, y² and 1."""

    gram: np.ndarray
    rhs: np.ndarray
    squares: float
    count: float

    @staticmethod
    def of(design: Design, phi: np.ndarray, sample: Sample, targets: np.ndarray) -> "Sums":
        gram, rhs = np.zeros((len(design.part),) * 2), np.zeros(len(design.part))
        root = single(np.sqrt(sample.weight))
        targets = single(root * targets)
        for rows in row_blocks(len(sample)):
            psi = design(phi[rows] * root[rows, None], sample.action[rows])
            gram += psi.T @ psi
            rhs += targets[rows] @ psi
        # What float32 products leave of a direction that the rows lack must not pass for data.
        gram += np.diag(1e-6 * np.diag(gram))
        return Sums(gram, rhs, float(np.square(targets, dtype=float).sum()), sample.weight.sum())

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )


@dataclasses.dataclass(frozen=True)
class Posterior:
    """A regression's result."""

    weights: np.ndarray  # (A, n)
    variances: np.ndarray  # (A, 2)
    noise: float  # the residuals' deviation


def regress(
    design: Design, sums: Sums, variances: np.ndarray, largest: float, updates: int = 2
) -> Posterior:
    """Fits the weights, and the prior variances up to `largest` by MacKay's evidence updates."""
    for _ in range(updates):
        ridge = design.ridge(variances)
        inverse = np.linalg.inv(sums.gram + ridge)
        u, determined = inverse @ sums.rhs, 1 - np.diag(inverse) * np.diag(ridge)
        unexplained = max(sums.squares - 2 * u @ sums.rhs + u @ sums.gram @ u, 1e-6 * sums.squares)
        noise = unexplained / max(sums.count - determined.sum(), 1) + 1e-12
        size, freedom = (
            np.bincount(design.group, x, variances.size).reshape(-1, 2)
            for x in (u**2 / noise, determined)
        )
        # One constant says little of its own variance, so the waves' constants pool half-way.
        for x in (size, freedom):
            x[1:, 0] += x[1:, 0].sum() / max(len(x) - 1, 1)
        variances = np.where(freedom > 1e-6, size / np.maximum(freedom, 1e-6), variances)
        variances = variances.clip(1e-6, largest)
        variances[0, 0] = 1e6
    return Posterior(design.weights(u), variances, float(np.sqrt(noise)))


def uncertainty(
    rng: np.random.Generator, design: Design, phi: np.ndarray, inverses: np.ndarray
) -> np.ndarray:
    """(F, A, n) weights for Q's posterior deviation over the noise's, given (F, m, m) inverses.

    The deviation is itself regressed on ψ, so that a policy that heeds it is still linear.
    """
    count = 6 * len(design.part)
    psi = design(phi[rng.integers(len(phi), size=count)], np.arange(count) % len(design.waves))
    deviations = [np.sqrt(((psi @ x) * psi).sum(axis=1).clip(0)) for x in inverses]
    gram = (psi.T @ psi).astype(float)
    gram += np.diag(0.02 + 1e-6 * np.diag(gram))
    fitted = np.linalg.solve(gram, psi.T @ np.column_stack(deviations))
    return np.stack([design.weights(x) for x in fitted.T])
