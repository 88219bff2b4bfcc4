"""Each action's regression of [φ(s'), r] on φ(s) under an ℓ1 or a low-rank penalty.

A strength is a multiple of what chance alone would give, so 1 suits logs of any size and features
in any units. Both functions return the slopes (A, n, n + 1) of [y, r] on x, with r less its origin.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.scipy.sparse.linalg import cg

from jaxlsrl._jax import loops
from jaxlsrl._jax.derivatives import standard_numerics
from jaxlsrl.models.moments import Moments
from jaxlsrl.models.ridge import ridge_blocks
from jaxlsrl.numerics import whitening
from jaxlsrl.numerics.linear import solve
from jaxlsrl.numerics.precision import positive_or_one, rounding

_STIFFNESS, _MOST_ROUNDS, _SETTLED = 0.1, 500, 1e-3  # of the lasso's ADMM
_AFFORDABLE = 1.05  # a factor on an output's expected squared error


class _Sums(NamedTuple):
    """One action's means over its own rows, for inputs x and outputs o = [y, r]."""

    rows: Array
    x: Array
    xx: Array
    xo: Array
    oo: Array


def _by_action(moments: Moments) -> _Sums:
    n, count = moments.num_features, moments.counts
    means = moments.by_action / positive_or_one(count)[:, None, None]
    x, o = slice(1, n + 1), jnp.roll(jnp.arange(n + 1, 2 * n + 2), -1)
    return _Sums(count, means[:, 0, x], means[:, x, x], means[:, x, o], means[:, o[:, None], o])


class _Scaled(NamedTuple):
    """One action's regression in the user's coordinates, with inputs of mean square 1."""

    rows: Array
    H: Array
    E: Array
    squares: Array  # of the outputs
    variance: Array  # of the inputs; 0 for a constant
    size: Array  # what each input was divided by


def sparse_slopes(moments: Moments, strength: Array) -> Array:
    """The lasso chooses each output's inputs, and least squares then fits their weights.

    An output with residual deviation σ has the penalty strength · σ √(2 log(n²) / rows) on each
    weight times its feature's deviation, so a constant is free. These slopes are in the user's
    coordinates, where they are sparse.
    """
    root = whitening.invert(moments.whitener)
    outputs = jax.scipy.linalg.block_diag(root, jnp.ones((), root.dtype))

    def scaled(sums: _Sums) -> _Scaled:
        size = jnp.sqrt(positive_or_one((root * (sums.xx @ root)).sum(axis=0)))
        inputs = root / size
        H, E = inputs.T @ sums.xx @ inputs, inputs.T @ sums.xo @ outputs
        variance = (inputs * ((sums.xx - jnp.outer(sums.x, sums.x)) @ inputs)).sum(axis=0)
        variance *= variance > 10 * rounding(H.dtype)
        squares = (outputs * (sums.oo @ outputs)).sum(axis=0)
        return _Scaled(positive_or_one(sums.rows), H, E, squares, variance, size)

    problems = jax.vmap(scaled)(_by_action(moments))
    fixed, strength = lax.stop_gradient((problems, strength))
    lasso = lax.map(lambda x: _lasso(x, strength), fixed)
    linked = _linked(((lasso != 0) & (fixed.variance[..., None] > 0)).any(axis=0))
    return lax.map(lambda x: _refitted(x[0], x[1], linked), (problems, lasso))


def _lasso(problem: _Scaled, strength: Array) -> Array:
    """All outputs at once by ADMM, which also updates each one's σ."""
    rows, H, E, squares, variance, _ = problem
    floor, deviation = 10 * rounding(H.dtype), jnp.sqrt(jnp.abs(variance))[:, None]
    chance = strength * jnp.sqrt(4 * math.log(len(H)) / rows)
    stiffness = _STIFFNESS * jnp.maximum(variance, 10 * floor)[:, None]
    inverse = solve(H + jnp.diag(stiffness[:, 0]), jnp.eye(len(H), dtype=H.dtype))

    def turn(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        rounds, _, sparse, dual = carry
        pull = stiffness * (sparse - dual)
        dense = inverse @ (E + pull)
        # H dense = E + pull − stiffness · dense, so the residual needs no further product.
        residual = squares - (dense * (E - pull + stiffness * dense)).sum(axis=0)
        sigma = jnp.sqrt(jnp.maximum(residual, floor * squares))
        target, threshold = dense + dual, chance * sigma * deviation / stiffness
        after = target - jnp.clip(target, -threshold, threshold)
        gap = deviation * (jnp.abs(dense - after) + jnp.abs(after - sparse))
        return rounds + 1, (gap > _SETTLED * sigma).any(), after, target - after

    zeros = jnp.zeros_like(E)
    start: tuple[Array, ...] = (jnp.int32(0), jnp.array(True), zeros, zeros)
    return loops.while_loop(lambda x: (x[0] < _MOST_ROUNDS) & x[1], turn, start)[2]


def _linked(chosen: Array) -> Array:
    """(n, n + 1): each output's `chosen` inputs, and every feature that choices link with those."""
    links = (chosen[:, :-1] | chosen[:, :-1].T).astype(jnp.float32) + jnp.eye(
        len(chosen), dtype=jnp.float32
    )
    doublings = len(chosen).bit_length()
    return loops.fori_loop(doublings, lambda _, x: jnp.sign(x @ x), links) @ chosen > 0


def _refitted(problem: _Scaled, lasso: Array, linked: Array) -> Array:
    """Least squares on an output's inputs, with the `linked` ones if they cost it little.

    The lasso's own weights would mislead a planner. Their shrinkage acts as a further discount, and
    the small terms that it drops among related features add up over a long horizon.
    """
    rows, H, E, squares, _, size = problem
    tie = 10 * rounding(H.dtype)  # where the inputs are dependent, stay near the lasso

    def fit(chosen: Array, e: Array, square: Array, start: Array) -> tuple[Array, Array]:
        error = chosen * (e - H @ start)
        change = cg(lambda b: chosen * (H @ (chosen * b)) + tie * b, error, maxiter=2 * len(H))[0]
        slopes, left = chosen * (start + change), jnp.maximum(1 - chosen.sum() / rows, tie)
        residual = jnp.maximum(square - slopes @ (2 * e - H @ slopes), tie * square)
        return slopes, residual / left**2  # by generalised cross-validation

    sets = jnp.stack([lasso != 0, (lasso != 0) | linked])
    each_output = jax.vmap(fit, (1, 1, 0, 1), -1)
    (few, many), errors = lax.map(lambda chosen: each_output(chosen, E, squares, lasso), sets)
    return jnp.where(errors[1] <= _AFFORDABLE * errors[0], many, few) / size[:, None]


def low_rank_slopes(moments: Moments, strength: Array) -> Array:
    """Shrinks each canonical direction of the regression by 1 − (λ / t)², or to 0 if t < λ.

    t is its ratio of signal to noise: a singular value of the slopes, between whitened inputs and
    whitened residuals. λ is strength times the greatest t that chance would give. This solves a
    nuclear-norm penalty in which each singular value has the weight λ² / t.
    """
    n, floor = moments.num_features, 10 * rounding(moments.sums.dtype)
    typical = jnp.append(jnp.diag(moments.pooled()), moments.mean("r", "r").sum())

    def of_action(given: tuple[_Sums, Array]) -> Array:
        sums, ridge = given
        root = jnp.linalg.cholesky(sums.xx + ridge)
        cross = solve_triangular(root, sums.xo, lower=True)
        outputs = sums.oo + floor * jnp.diag(positive_or_one(jnp.diag(sums.oo) + floor * typical))
        correlations = cross @ solve(outputs, cross.T)  # its eigenvalues are t² / (1 + t²)
        angle = 2 * jnp.arcsin(jnp.sqrt(n / jnp.maximum(sums.rows, 2.1 * n)))
        gain = _gain(correlations, (strength * jnp.tan(angle)) ** 2)
        return solve_triangular(root.T, gain @ cross)

    ridges = ridge_blocks(moments, None) / positive_or_one(moments.mean("1", "1"))
    return lax.map(of_action, (_by_action(moments), ridges))


def _gains(values: Array, penalty: Array) -> Array:
    values = jnp.clip(values, rounding(values.dtype), 1)
    return jnp.maximum(1 - penalty * (1 - values) / values, 0)


@jax.custom_jvp
def _gain(matrix: Array, penalty: Array) -> Array:
    """`_gains` as a function of a symmetric matrix."""
    values, vectors = jnp.linalg.eigh(matrix)
    return (vectors * _gains(values, penalty)) @ vectors.T


@_gain.defjvp
@standard_numerics
def _gain_change(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """By divided differences, since the derivative of `eigh` is NaN at equal eigenvalues."""
    (values, vectors), penalty = jnp.linalg.eigh(primals[0]), primals[1]
    gains, slopes = jax.jvp(lambda x: _gains(x, penalty), (values,), (jnp.ones_like(values),))
    gaps = values - values[:, None]
    apart = jnp.abs(gaps) > rounding(values.dtype) ** 0.5
    ratios = jnp.where(apart, (gains - gains[:, None]) / jnp.where(apart, gaps, 1), slopes)
    own = jax.jvp(lambda x: _gains(values, x), (penalty,), (tangents[1],))[1]
    change = ratios * (vectors.T @ tangents[0] @ vectors) + jnp.diag(own)
    return (vectors * gains) @ vectors.T, vectors @ change @ vectors.T
