"""Linear systems that are only ever applied, never stored."""

from collections.abc import Callable
from typing import TypeAlias

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import gmres

from jaxlsrl._jax import loops
from jaxlsrl.numerics.precision import positive_or_one

Operator: TypeAlias = Callable[[Array], Array]
_Carry: TypeAlias = tuple[Array, Array, Array, Array, Array]

_MAX_RESTARTS = 200
_PATIENCE = 3  # restarts without progress, after which rounding is all that is left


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

    def solver(precondition: Operator, start: Array | None) -> Callable[[Operator, Array], Array]:
        return lambda matvec, b: _restarted(
            lambda x: matvec(x) / diagonal, b / diagonal, precondition, start, restart
        )

    return lax.custom_linear_solve(apply, rhs, solver(refine[0], guess), solver(refine[1], None))


def _restarted(
    apply: Operator, rhs: Array, precondition: Operator, guess: Array | None, restart: int
) -> Array:
    eps = jnp.finfo(rhs.dtype).eps

    def assess(x: Array) -> tuple[Array, Array]:
        residual = rhs - apply(x)
        return residual, jnp.linalg.norm(residual)

    def cycle(carry: _Carry) -> _Carry:
        x, residual, size, stalls, count = carry
        # JAX's thresholds are absolute, so each cycle solves for a correction of unit size.
        correction, _ = gmres(
            apply,
            residual / size,
            tol=jnp.maximum(eps**0.5, 0.5 * eps * jnp.linalg.norm(x) / size),
            restart=restart,
            maxiter=1,
            M=precondition,
            solve_method="incremental",
        )
        x += size * correction
        residual, new_size = assess(x)
        return x, residual, new_size, jnp.where(new_size < 0.98 * size, 0, stalls + 1), count + 1

    def unfinished(carry: _Carry) -> Array:
        x, _, size, stalls, count = carry
        return (
            (size > 2 * eps * jnp.linalg.norm(x)) & (stalls < _PATIENCE) & (count < _MAX_RESTARTS)
        )

    x = jnp.zeros_like(rhs) if guess is None else guess
    x, _, size, _, _ = loops.while_loop(
        unfinished, cycle, (x, *assess(x), jnp.array(0), jnp.array(0))
    )
    return jnp.where(size / positive_or_one(jnp.linalg.norm(x)) <= 1e-4, x, jnp.nan)
