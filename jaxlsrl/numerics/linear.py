"""The one linear solve, and the ridge that makes any system solvable."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlsrl._jax import loops
from jaxlsrl._jax.factorizations import lu_solve
from jaxlsrl._jax.platforms import by_platform, matvec
from jaxlsrl._jax.pytree import pytree
from jaxlsrl.numerics import krylov
from jaxlsrl.numerics.precision import positive_or_one, power_of_two

# Dense systems past this many unknowns are refused: a fit holds several matrices of this order,
# each 400 MB in float32, and solves one in every iteration.
MAX_DENSE_UNKNOWNS = 10_000
_LARGEST_QUICK_LU = {4: 250, 8: 560}  # by the bytes of a number: more digits take GMRES more steps


def solve(matrix: Array, rhs: Array, method: Callable[[Array, Array], Array] = lu_solve) -> Array:
    """`matrix⁻¹ rhs`, for a vector or a matrix `rhs`. Its derivatives use `method` too."""
    matrix, rhs = loops.varying_alike((matrix, rhs))
    fixed = lax.stop_gradient(matrix)
    return lax.custom_linear_solve(
        lambda x: matrix @ x,
        rhs,
        solve=lambda _, b: method(fixed, b),
        transpose_solve=lambda _, b: method(fixed.T, b),
    )


def solve_blocks(matrices: Array, rhs: Array) -> Array:
    """`solve` for each matrix along the leading axis."""
    return jax.vmap(solve)(matrices, rhs)


def block_diagonal(blocks: Array) -> Array:
    """(B, k, k) blocks as one (B·k, B·k) matrix."""
    count, k, _ = blocks.shape
    on_diagonal = jnp.eye(count, dtype=bool)[:, None, :, None]
    return jnp.where(on_diagonal, blocks[:, :, None, :], 0).reshape(count * k, count * k)


def selective_ridge(gram: Array, prior: Array) -> Array:
    """P ((H + P)⁻¹ P)⁴ for each block: P where H is empty, and nearly nothing where H ≫ P.

    In a direction where H = h·P, it adds P / (1 + h)⁴.
    """
    shrink = solve_blocks(gram + prior, prior)
    squared = shrink @ shrink
    return squared.mT @ prior @ squared


@pytree
class Solved:
    """The equations `x = rhs`."""

    rhs: Array

    def error(self, x: Array) -> Array:
        return x - self.rhs

    def solve(self, rhs: Array, guess: Array | None = None) -> Array:
        return rhs


@pytree
class DenseSystem:
    """The equations `matrix @ x = rhs`."""

    matrix: Array
    rhs: Array
    weight: Array | None = None  # of each equation; unless divided out, the heavy drown the light

    def error(self, x: Array) -> Array:
        return self.matrix @ x - self.rhs

    def solve(self, rhs: Array, guess: Array | None = None) -> Array:
        if self.weight is None:
            return solve(self.matrix, rhs)
        scale = 1 / power_of_two(positive_or_one(lax.stop_gradient(self.weight)))
        return solve(scale[:, None] * self.matrix, scale * rhs)


@pytree
class BlockDiagonal:
    """A positive definite matrix of (B, k, k) blocks, which is inverted once and applied often."""

    blocks: Array
    inverse: Array

    @staticmethod
    def of(blocks: Array) -> "BlockDiagonal":
        identity = jnp.broadcast_to(jnp.eye(blocks.shape[-1], dtype=blocks.dtype), blocks.shape)
        return BlockDiagonal(blocks, solve_blocks(blocks, identity))

    @property
    def diagonal(self) -> Array:
        return jnp.diagonal(self.blocks, axis1=1, axis2=2).ravel()

    def times(self, x: Array) -> Array:
        return _blockwise(self.blocks, x)

    def dual_norm(self, x: Array) -> Array:
        """√(xᵀ M⁻¹ x)."""
        return jnp.sqrt(jnp.abs(x @ _blockwise(self.inverse, x)))

    def system(self, rhs: Array) -> "BlockSystem":
        return BlockSystem(self, rhs)


@pytree
class DiscountedSystem:
    """The equations `matrix @ x = rhs`, where the matrix is H − γ M.

    H⁻¹ M acts much like a matrix of transitions, so GMRES with H⁻¹ as a rule needs only a few dozen
    products. On a CPU those take a fraction of LU's time, unless the matrix is small.
    """

    matrix: Array
    rhs: Array
    H: BlockDiagonal

    def error(self, x: Array) -> Array:
        return matvec(self.matrix, x) - self.rhs

    def solve(self, rhs: Array, guess: Array | None = None) -> Array:
        if len(rhs) <= _LARGEST_QUICK_LU[rhs.dtype.itemsize]:
            return DenseSystem(self.matrix, rhs, self.H.diagonal).solve(rhs)
        H, guess = lax.stop_gradient((self.H, jnp.zeros_like(rhs) if guess is None else guess))
        return solve(self.matrix, rhs, partial(_by_gmres_or_lu, H, guess))


@jax.jit
def _by_gmres_or_lu(H: BlockDiagonal, guess: Array, matrix: Array, rhs: Array) -> Array:
    def by_lu(H: BlockDiagonal, guess: Array, matrix: Array, rhs: Array) -> Array:
        return DenseSystem(matrix, rhs, H.diagonal).solve(rhs)

    def gmres_first(H: BlockDiagonal, guess: Array, matrix: Array, rhs: Array) -> Array:
        x, solved = krylov.refined(matrix, rhs, partial(_blockwise, H.inverse), guess)
        return loops.cond(solved, lambda: x, lambda: by_lu(H, guess, matrix, rhs))

    return by_platform(H, guess, matrix, rhs, cpu=loops.sequential(gmres_first), accelerator=by_lu)


@pytree
class BlockSystem:
    """The equations `matrix @ x = rhs`, for a matrix whose inverse is at hand."""

    matrix: BlockDiagonal
    rhs: Array

    def error(self, x: Array) -> Array:
        return self.matrix.times(x) - self.rhs

    def solve(self, rhs: Array, guess: Array | None = None) -> Array:
        if guess is None:
            return _blockwise(self.matrix.inverse, rhs)
        # As a correction, so that rounding in the inverse cannot shift a fixed point.
        return guess + _blockwise(self.matrix.inverse, rhs - self.matrix.times(guess))


def _blockwise(blocks: Array, x: Array) -> Array:
    return matvec(blocks, x.reshape(len(blocks), -1)).ravel()
