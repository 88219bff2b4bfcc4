"""Each factorisation against NumPy's, at sizes that are cut into panels on JAX 0.10."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlsrl._jax.factorizations import cholesky, lu_solve, solve_triangular
from jaxlsrl._jax.random import for_one_draw
from jaxlsrl.numerics.whitening import whitener


@pytest.mark.parametrize("dtype, n, tolerance", [("f4", 430, 5e-3), ("f8", 210, 1e-10)])
def test_panels_change_no_result(x64, dtype, n, tolerance):
    rng = np.random.default_rng(0)
    matrix, rhs = rng.normal(size=(n, n)).astype(dtype), rng.normal(size=(n, 7)).astype(dtype)
    matrix[: n // 2, : n // 2] = 0  # so that the pivots must come from other panels
    exact = np.linalg.solve(matrix.astype(float), rhs)
    np.testing.assert_allclose(lu_solve(matrix, rhs), exact, atol=tolerance * np.abs(exact).max())

    gram = matrix @ matrix.T / n + np.eye(n, dtype=dtype)
    root, factorise = np.linalg.cholesky(gram), jax.jit(cholesky)
    np.testing.assert_allclose(factorise(gram), root, atol=tolerance / 100)
    assert np.isnan(factorise(gram - 2 * np.eye(n, dtype=dtype))[-1, -1])
    solved = solve_triangular(root[:200, :200], rhs[:200], lower=True)
    np.testing.assert_allclose(root[:200, :200] @ solved, rhs[:200], atol=tolerance / 100)


@pytest.mark.parametrize("n", [40, 250])
def test_wide_whiteners_resolve_nearly_dependent_columns(n):
    rng, whiten = np.random.default_rng(n), jax.jit(whitener)
    left, right = (np.linalg.qr(rng.normal(size=(rows, n)))[0] for rows in (4 * n, n))
    factor = np.float32(left * np.logspace(0, -3.5, n) @ right.T * np.logspace(-6, 6, n))
    sizes = np.linalg.svd(factor.astype(float) @ whiten(factor), compute_uv=False)
    assert sizes.min() > 0.5 and sizes.max() < 1.5
    for degenerate in (np.ones_like(factor), 0 * factor, factor[:, np.arange(n) % 3]):
        assert np.linalg.norm(degenerate.astype(float) @ whiten(degenerate), 2) < 1.5


@pytest.mark.parametrize("make", [jax.random.key, lambda seed: jax.random.key(seed, impl="rbg")])
def test_a_key_for_one_draw_gives_the_numbers_of_jax(x64, make):
    @jax.jit
    def draws(key):
        types = jnp.uint8, jnp.uint32, jnp.uint64
        return jax.random.normal(key), *(jax.random.bits(key, (2, 3), x) for x in types)

    jax.tree.map(np.testing.assert_array_equal, draws(for_one_draw(make(5))), draws(make(5)))
