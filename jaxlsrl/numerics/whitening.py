"""A change of basis that makes vectors roughly orthonormal before they are multiplied.

Normal equations square a condition number, which float32 cannot afford. A whitener W is upper
triangular with a positive diagonal, so it leaves Cholesky sigma points unchanged. Results do not
depend on it, so it is never differentiated.
"""

import itertools

import jax.numpy as jnp
from jax import Array, lax

from jaxlsrl._jax.factorizations import solve_triangular, triangular_root
from jaxlsrl._jax.platforms import NARROW, isolated
from jaxlsrl.numerics.precision import power_of_two, scramble

# No direction is magnified beyond this share of its columns' size, or rounding would pass for data.
_FLOOR = 1e-4
_BLOCK = 128  # narrower blocks save operations, but multiply more slowly


def random_signs(weight: Array, index: Array) -> Array:
    """A (T,) factor for each row v, such that any sums of rows roughly keep Σ weight · v vᵀ.

    The factors follow `index`. Their sizes vary as well as their signs, so that equal rows cannot
    cancel.
    """
    uniform = scramble(index).astype(weight.dtype) / 2.0**32 - 0.5
    return jnp.sqrt(weight) * (uniform + jnp.where(uniform < 0, -0.75, 0.75))


def sketch_rows(n: int) -> int:
    return 4 * n + 61


def sketch(signed: Array, n: int) -> Array:
    """Adds (k, T) vectors that have `random_signs` into about 4n rows, for n features."""
    buckets = min(sketch_rows(n), signed.shape[1])
    padded = jnp.pad(signed, ((0, 0), (0, -signed.shape[1] % buckets)))
    return padded.reshape(len(signed), -1, buckets).sum(axis=1).T


def whitener(factor: Array, diagonal: Array | bool = False, ridge: Array | None = None) -> Array:
    """W such that `factor @ W` is about orthonormal.

    Args:
        factor: (k, n), any matrix with roughly the second moment to be whitened.
        diagonal: only rescale, which suits orthogonal columns better than a sketch does.
        ridge: whiten the second moment plus this times the identity. In a basis made without it,
            a ridge can be so ill-conditioned that its rounding swamps the data.
    """
    if ridge is not None:
        identity = jnp.eye(factor.shape[1], dtype=factor.dtype)
        factor = jnp.vstack(
            [factor, jnp.sqrt(lax.stop_gradient(ridge)).astype(factor.dtype) * identity]
        )
    factor = lax.stop_gradient(factor)
    size = jnp.sqrt((factor**2).sum(axis=0))
    unit = jnp.where(size == 0, 1, size)
    floor = jnp.where(diagonal | (size == 0), 1, _FLOOR).astype(size.dtype)
    stacked = jnp.vstack([jnp.where(diagonal, 0, factor / unit), jnp.diag(floor)])
    root = triangular_root(stacked)
    inverse, on_diagonal = invert(root) / unit[:, None], jnp.eye(len(unit), dtype=bool)
    scale = jnp.where(on_diagonal, inverse, 0).sum(axis=0)
    # With powers of two on the diagonal, a leading constant and one-hot features sum exactly.
    # Any other repeated term rounds the same way each time, which biases a long float32 sum.
    powers = power_of_two(scale)
    return jnp.where(on_diagonal, powers, inverse * (powers / scale))


def apply(lower: Array, vectors: Array) -> Array:
    """`vectors @ W`, given Wᵀ. A product that has to transpose W is slower."""
    if len(lower) <= NARROW:  # left to itself, XLA would take the product along the short axis
        return isolated(lambda columns, w: w @ columns, vectors.T, lower).T
    return jnp.vstack(in_blocks(lower, vectors.T)).T


def in_blocks(lower: Array | None, columns: Array) -> list[Array]:
    """Wᵀ times (n, T) columns, in blocks of rows that skip its zeros. None only splits them."""
    n = len(columns)
    count = min(max(n // _BLOCK, 1), 4)
    edges = itertools.pairwise(n * i // count for i in range(count + 1))
    return [columns[i:j] if lower is None else lower[i:j, :j] @ columns[:j] for i, j in edges]


def invert(triangle: Array) -> Array:
    """The inverse of an upper triangular matrix."""
    return solve_triangular(triangle, jnp.eye(len(triangle), dtype=triangle.dtype))
