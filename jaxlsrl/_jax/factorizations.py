"""LU, Cholesky, QR and triangular solves, in the form that suits each platform.

On a CPU, JAX 0.10 factorises with SciPy's OpenBLAS. After each call that is large enough to use its
threads, they spin for 0.1 s on the cores that the rest of a fit needs, which costs that fit a third
of its speed. So a matrix of middling size is factorised in panels that are too small to wake them,
and XLA does the products in between.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import linalg

from jaxlsrl._jax import loops
from jaxlsrl._jax.platforms import by_platform, swapped

_SPINS = jax.__version_info__ < (0, 11)
# The largest calls that OpenBLAS runs on one thread. Two depend on the bytes of a number.
_LU_ENTRIES, _CHOLESKY_ORDER = {4: 79_999, 8: 19_999}, {4: 255, 8: 127}
_SOLVE_ENTRIES, _QR_ENTRIES = 1023, 8191
_MOST_PANELS = 8  # each is compiled, and on larger matrices the threads earn their keep


def _chosen(
    in_panels: Callable[..., Array], whole: Callable[..., Array], worthwhile: bool, *args: Array
) -> Array:
    if _SPINS and worthwhile:
        return by_platform(*args, cpu=in_panels, accelerator=whole)
    return whole(*args)


@partial(jax.jit, static_argnames="lower")  # so that each size is traced once
def solve_triangular(triangle: Array, rhs: Array, lower: bool = False) -> Array:
    """`triangle⁻¹ rhs`."""
    n, whole = len(triangle), partial(linalg.solve_triangular, lower=lower)

    def few_columns_at_a_time(triangle: Array, rhs: Array) -> Array:
        width = _SOLVE_ENTRIES // n
        parts = jnp.pad(rhs.T, ((0, -rhs.shape[1] % width), (0, 0))).reshape(-1, width, n)
        solved = lax.map(lambda part: whole(triangle, part.T).T, parts)
        return solved.reshape(-1, n)[: rhs.shape[1]].T

    worthwhile = rhs.size > _SOLVE_ENTRIES and n <= _SOLVE_ENTRIES // 4
    return _chosen(few_columns_at_a_time, whole, worthwhile, triangle, rhs)


def cholesky(matrix: Array) -> Array:
    """The lower factor. If there is none, its last entry is NaN."""
    most = _CHOLESKY_ORDER[matrix.dtype.itemsize]

    def in_panels(matrix: Array) -> Array:
        if len(matrix) <= most:
            return jnp.linalg.cholesky(matrix)
        k = len(matrix) // -(-len(matrix) // most)
        corner = jnp.linalg.cholesky(matrix[:k, :k])
        side = solve_triangular(corner, (matrix[:k, k:] + matrix[k:, :k].T) / 2, lower=True)
        rest = in_panels(matrix[k:, k:] - side.T @ side)
        return jnp.block([[corner, jnp.zeros_like(side)], [side.T, rest]])

    return _chosen(in_panels, jnp.linalg.cholesky, 1 < len(matrix) / most <= 5, matrix)


def triangular_root(columns: Array) -> Array:
    """About the R of a QR factorisation, for columns of norm 1 and no singular value below 1e-4."""
    n = columns.shape[1]

    def by_cholesky(columns: Array) -> Array:
        """Shifted CholeskyQR (Fukaya et al., 2020): the second pass undoes the shift."""
        shift = 8 * jnp.finfo(columns.dtype).eps * jnp.eye(n, dtype=columns.dtype)
        first = cholesky(columns.T @ columns + n * shift).T
        rest = columns @ solve_triangular(first, jnp.eye(n, dtype=columns.dtype))
        return cholesky(rest.T @ rest + 2 * shift).T @ first

    worthwhile = columns.size > _QR_ENTRIES and n <= _SOLVE_ENTRIES // 4
    return _chosen(by_cholesky, lambda x: jnp.linalg.qr(x, mode="r"), worthwhile, columns)


@jax.jit
def lu_solve(matrix: Array, rhs: Array) -> Array:
    """`matrix⁻¹ rhs`. A GPU batches the factorisation only if the matrix is square."""

    def square(matrix: Array, rhs: Array) -> Array:
        factors, _, order = lax.linalg.lu(matrix)
        eliminated = linalg.solve_triangular(factors, rhs[order], lower=True, unit_diagonal=True)
        return linalg.solve_triangular(factors, eliminated)

    def augmented(matrix: Array, rhs: Array) -> Array:  # LAPACK then pivots, where JAX would loop
        return _eliminated(jnp.column_stack([matrix, rhs])).reshape(rhs.shape)

    return by_platform(matrix, rhs, cpu=loops.sequential(augmented), accelerator=square)


def _eliminated(system: Array) -> Array:
    """The solution of `system` = [matrix, rhs], by Gaussian elimination with partial pivoting."""
    n, most = len(system), _LU_ENTRIES[system.dtype.itemsize]
    if not (_SPINS and system.size > most and system.shape[1] ** 2 <= 2 * _MOST_PANELS * most):
        factors = lax.linalg.lu(system)[0]
        return solve_triangular(factors[:, :n], factors[:, n:])
    k = min(most // system.shape[1], (n + 1) // 2)
    panel, pivots, _ = lax.linalg.lu(system[:, :k])
    rest = system.at[swapped(pivots, n), k:].get(mode="promise_in_bounds")
    # A unit lower factor is its own LU factorisation, so this applies its inverse to the rest.
    lower = jnp.tril(panel[:k], -1) + jnp.eye(k, dtype=system.dtype)
    top = lax.linalg.lu(jnp.column_stack([lower, rest[:k]]))[0][:, k:]
    later = _eliminated(rest[k:] - panel[k:] @ top)
    first = solve_triangular(panel[:k], top[:, n - k :] - top[:, : n - k] @ later)
    return jnp.vstack([first, later])
