"""Calls outside any trace take another path than calls under jit, and must agree with them."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import threadpoolctl

from jaxlsrl._jax import ordering
from jaxlsrl._jax.transforms import compiled
from jaxlsrl.numerics.linear import solve


@compiled
def solved(matrix, rhs):
    return {"x": solve(matrix, rhs), "size": matrix.sum()}


def systems(count, n=30):
    rng = np.random.default_rng(count)
    return rng.normal(size=(count, n, n)) + 10 * np.eye(n), rng.normal(size=n)


@pytest.mark.parametrize(("count", "cores"), [(1, 2), (4, 2), (5, 2), (7, 3), (5, 4), (2, 8)])
def test_cores_share_a_batch_of_any_size(x64, monkeypatch, count, cores):
    monkeypatch.setattr("os.cpu_count", lambda: cores)
    matrices, rhs = systems(count)
    results = jax.vmap(solved, (0, None))(matrices, rhs)
    np.testing.assert_allclose(results["x"], np.linalg.solve(matrices, rhs), atol=1e-12)
    np.testing.assert_allclose(results["size"], matrices.sum(axis=(1, 2)))


def test_a_shared_batch_nests_under_other_transforms(x64):
    matrices, rhs = systems(3)
    expected, batch = np.linalg.solve(matrices, rhs), jax.vmap(solved, (0, None))
    # The batch itself is concrete in each of these, while something else is traced.
    np.testing.assert_allclose(jax.jit(lambda: batch(matrices, rhs)["x"])(), expected)
    nested = jax.vmap(lambda scale: batch(matrices, scale * rhs)["x"])(jnp.array([1.0, 2.0]))
    np.testing.assert_allclose(nested[1], 2 * expected)
    slope = jax.grad(lambda scale: scale * batch(matrices, rhs)["x"].sum())(1.0)
    np.testing.assert_allclose(slope, expected.sum())


def test_blas_gets_its_threads_back():
    matrices, rhs = systems(8)
    solved(matrices[0], rhs)
    with threadpoolctl.threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = threadpoolctl.threadpool_info()
        list(pool.map(lambda matrix: solved(matrix, rhs), matrices))
        assert threadpoolctl.threadpool_info() == before


@pytest.mark.parametrize("on_cpu", [True, False])
def test_both_orderings_match_numpy(monkeypatch, on_cpu):
    monkeypatch.setattr(ordering, "on_cpu", lambda: on_cpu)
    group = np.random.default_rng(0).integers(7, size=500 + on_cpu).astype(np.int32)
    starts = np.searchsorted(np.sort(group), np.arange(7)).astype(np.int32)
    np.testing.assert_array_equal(
        ordering.argsort_groups(group, starts), np.argsort(group, kind="stable")
    )
    order, count = ordering.true_first(group == 3)
    np.testing.assert_array_equal(order[:count], np.flatnonzero(group == 3))
