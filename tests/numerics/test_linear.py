"""Systems that are large enough to be solved by GMRES first, against NumPy's LU in float64."""

import jax
import numpy as np
import pytest
from scipy.linalg import block_diag

from jaxlsrl.numerics import krylov
from jaxlsrl.numerics.linear import BlockDiagonal, DiscountedSystem

ORDER, SIZE = 570, 190


@jax.jit
def solved(blocks, matrix, rhs, guess):
    return DiscountedSystem(matrix, rhs, BlockDiagonal.of(blocks)).solve(rhs, guess)


def mixing(dtype):
    """Blocks H of very different sizes, and H (I − γ P) for transitions P that mix quickly."""
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(3, SIZE, 2 * SIZE)) * np.array([1e-4, 1, 1e3])[:, None, None]
    blocks, P = roots @ roots.swapaxes(1, 2), rng.dirichlet(np.full(ORDER, 0.1), ORDER)
    H = block_diag(*blocks)
    arrays = blocks, H @ (np.eye(ORDER) - 0.95 * P), H @ rng.normal(size=ORDER)
    return [x.astype(dtype) for x in arrays]


@pytest.mark.parametrize("dtype, tolerance", [("f4", 1e-5), ("f8", 1e-13)])
def test_the_solution_does_not_depend_on_the_guess(x64, dtype, tolerance):
    blocks, matrix, rhs = mixing(dtype)
    exact = np.linalg.solve(matrix.astype(float), rhs)
    for guess in (0 * exact, exact * 1.001, exact * 1e12, exact * np.nan):
        x = solved(blocks, matrix, rhs, guess.astype(dtype))
        np.testing.assert_allclose(x, exact, atol=tolerance * np.abs(exact).max())

    inverse = np.linalg.inv(block_diag(*blocks))
    assert krylov.refined(matrix, rhs, lambda v: inverse @ v, 0 * rhs)[1]  # so LU was not needed


def test_the_far_end_of_a_chain_gets_its_tiny_value():
    """GMRES needs a step for each state here, and the values span 26 orders of magnitude."""
    blocks, rhs = np.tile(np.eye(SIZE), (3, 1, 1)), np.eye(ORDER)[0]
    x = solved(*map(np.float32, (blocks, np.eye(ORDER) - 0.9 * np.eye(ORDER, k=-1), rhs, 0 * rhs)))
    np.testing.assert_allclose(x, 0.9 ** np.arange(ORDER), rtol=1e-4)


def test_the_gradient_solves_the_transposed_system(x64):
    blocks, matrix, rhs = mixing("f8")
    gradient = jax.jit(jax.grad(lambda matrix: solved(blocks, matrix, rhs, rhs)[0]))(matrix)
    expected = -np.outer(np.linalg.solve(matrix.T, np.eye(ORDER)[0]), np.linalg.solve(matrix, rhs))
    np.testing.assert_allclose(gradient, expected, rtol=1e-7)
