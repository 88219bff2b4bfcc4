"""GMRES, for linear systems that are cheaper to apply than to factorise."""

from collections.abc import Callable
from typing import TypeAlias

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxlsrl._jax import loops
from jaxlsrl._jax.platforms import matvec
from jaxlsrl.numerics.precision import positive_or_one

Operator: TypeAlias = Callable[[Array], Array]
_Carry: TypeAlias = tuple[Array, Array, Array, Array, Array]

_MAX_RESTARTS = 2000
_LARGEST_BASIS = 100_000_000  # numbers
_PATIENCE = 3  # restarts without progress, after which rounding is all that is left
_DENSE_RESTART = 48
_LEAST_PACE, _LEAST_GAIN = 0.92, 30  # of a step and of a restart; short of them, LU is quicker


def solve_iteratively(
    apply: Operator,
    rhs: Array,
    diagonal: Array,
    refine: tuple[Operator, Operator],
    guess: Array | None,
    restart: int,
) -> Array:
    """Solves `apply(x) = rhs` by preconditioned GMRES, or gives NaN if that stalls far short.

    The equations are divided by `diagonal`. `refine` then approximates the inverses of what is
    left, for the matrix and for its transpose. The matrices of LSTD are not symmetric, which rules
    out conjugate gradients.
    """
    diagonal, guess = lax.stop_gradient((diagonal, guess))
    restart = min(restart, max(_LARGEST_BASIS // len(rhs), 4))

    def solver(precondition: Operator, start: Array | None) -> Callable[[Operator, Array], Array]:
        return lambda times, b: _restarted(
            lambda x: times(x) / diagonal, b / diagonal, precondition, start, restart
        )

    return lax.custom_linear_solve(apply, rhs, solver(refine[0], guess), solver(refine[1], None))


def _restarted(
    apply: Operator, rhs: Array, precondition: Operator, guess: Array | None, restart: int
) -> Array:
    eps = jnp.finfo(rhs.dtype).eps

    def assess(x: Array) -> tuple[Array, Array]:
        """The preconditioned residual, and the size of the plain one."""
        residual = rhs - apply(x)
        return precondition(residual), jnp.linalg.norm(residual)

    def noise(x: Array) -> Array:
        return 100 * eps * jnp.linalg.norm(x)

    def cycle(carry: _Carry) -> _Carry:
        x, residual, size, stalls, count = carry
        tolerance = jnp.maximum(eps**0.5, 0.5 * eps * jnp.linalg.norm(x) / size)
        # Preconditioned on the right, it would magnify the terms that the sweeps leave out.
        length = jnp.linalg.norm(residual)
        x += length * _gmres(
            lambda v: precondition(apply(v)), residual / length, tolerance, restart
        )
        residual, new_size = assess(x)
        # Along a chain of many states progress is slow, but real until rounding sets in.
        creeping = (new_size > noise(x)) & (jnp.linalg.norm(residual) < 0.999 * length)
        progress = creeping | (new_size < 0.98 * size)
        return x, residual, new_size, jnp.where(progress, 0, stalls + 1), count + 1

    def unfinished(carry: _Carry) -> Array:
        x, _, size, stalls, count = carry
        return (
            (size > 2 * eps * jnp.linalg.norm(x)) & (stalls < _PATIENCE) & (count < _MAX_RESTARTS)
        )

    x = jnp.zeros_like(rhs) if guess is None else guess
    x, _, size, _, _ = loops.while_loop(
        unfinished, cycle, (x, *assess(x), jnp.array(0), jnp.array(0))
    )
    close = size <= jnp.minimum(1e-4 * jnp.linalg.norm(x), 1e-2 * jnp.linalg.norm(rhs))
    return jnp.where(close | (size <= noise(x)), x, jnp.nan)


def refined(matrix: Array, rhs: Array, precondition: Operator, guess: Array) -> tuple[Array, Array]:
    """Improves `guess` while that is quick, and tells whether it then solves `matrix @ x = rhs`.

    It does if every equation holds to the rounding of its own terms (Oettli & Prager, 1964), which
    is more than LU promises.
    """
    eps = jnp.finfo(rhs.dtype).eps

    def cycle(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        x, residual, excess, _ = carry
        length = jnp.linalg.norm(direction := precondition(residual))
        step = _gmres(
            lambda v: precondition(matvec(matrix, v)),
            direction / positive_or_one(length),
            jnp.maximum(0.1 / excess, 4 * eps),
            _DENSE_RESTART,
            _LEAST_PACE,
        )
        return (*assess(x + length * step), excess)

    def assess(x: Array) -> tuple[Array, Array, Array]:
        residual = rhs - matvec(matrix, x)
        rounding = 8 * eps * (jnp.abs(matrix * x).sum(axis=1) + jnp.abs(rhs))
        return x, residual, (jnp.abs(residual) / positive_or_one(rounding)).max()

    def unfinished(carry: tuple[Array, Array, Array, Array]) -> Array:
        return (carry[2] > 1) & (_LEAST_GAIN * carry[2] < carry[3])

    start = (*assess(guess), jnp.array(jnp.inf, rhs.dtype))
    x, _, excess, _ = loops.while_loop(unfinished, cycle, start)
    return x, excess <= 1


def _gmres(apply: Operator, rhs: Array, tolerance: Array, most: int, pace: float = 1.0) -> Array:
    """Up to `most` steps on a unit `rhs`. JAX's own GMRES does not run under `shard_map`.

    It gives up if its residual falls well behind a factor of `pace` for each step.
    The rows of V are the Krylov basis, and Q holds the rotations that make its matrix triangular.
    """

    def extend(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        k, V, Q, R = carry
        w, column = apply(V[k]), jnp.zeros_like(Q[0])
        for _ in range(2):  # once leaves float32 vectors far from orthogonal
            overlap = matvec(V, w)
            w, column = w - overlap @ V, column + overlap
        length = jnp.linalg.norm(w)
        column = column.at[k + 1].set(length)
        on_diagonal = Q[k] @ column
        rotation = jnp.array([[on_diagonal, length], [-length, on_diagonal]])
        rotation /= positive_or_one(jnp.hypot(on_diagonal, length))
        Q = lax.dynamic_update_slice_in_dim(Q, rotation @ lax.dynamic_slice_in_dim(Q, k, 2), k, 0)
        return k + 1, V.at[k + 1].set(w / positive_or_one(length)), Q, R.at[:, k].set(Q @ column)

    def unfinished(carry: tuple[Array, Array, Array, Array]) -> Array:
        k, _, Q, _ = carry
        residual = jnp.abs(Q[k, 0])
        return (k < most) & (residual > tolerance) & (residual < 2.5 * pace**k) | (k == 0)

    identity = jnp.eye(most + 1, dtype=rhs.dtype)
    start = (
        jnp.int32(0),
        jnp.zeros((most + 1, len(rhs)), rhs.dtype).at[0].set(rhs),
        identity,
        identity,
    )
    k, V, Q, R = loops.while_loop(unfinished, extend, start)
    return solve_triangular(R, Q[:, 0] * (jnp.arange(most + 1) < k)) @ V
