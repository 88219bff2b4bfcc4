"""Calls outside any trace take another path than calls under jit, and must agree with them."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlsrl as lsrl
from jaxlsrl._jax import programs
from jaxlsrl._jax.transforms import jit, jit_problem
from jaxlsrl.numerics.linear import solve
from tests.problems import RAW, dense_data


@jit_problem
def solved(matrix, rhs):
    return {"x": solve(matrix, rhs), "size": matrix.sum()}


def systems(count, n=30):
    rng = np.random.default_rng(count)
    return rng.normal(size=(count, n, n)) + 10 * np.eye(n), rng.normal(size=n)


@pytest.mark.parametrize(("count", "cores"), [(1, 2), (4, 2), (5, 2), (7, 3), (5, 4), (2, 8)])
def test_cores_share_a_batch_of_any_size(x64, monkeypatch, count, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(cores), raising=False)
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


def test_logs_and_batches_of_many_sizes_share_a_few_programs(compilations):
    def run(rows):
        data = dense_data(0, rows=rows)
        policy = lsrl.lspi(data, RAW, discount=0.9).policy
        obs = np.random.default_rng(rows).normal(size=(rows, 4))
        np.testing.assert_allclose(policy.q(obs), obs @ np.asarray(policy.weights).T, atol=1e-4)
        assert policy.action(obs, np.ones(3, bool)).shape == (rows,)

    run(130)
    compilations.clear()
    for rows in range(131, 256, 20):
        run(rows)
    assert not compilations


def test_programs_that_fall_out_of_use_are_freed():
    doubled = jit(lambda x: 2 * x)
    first = weakref.ref(programs.program_for(jnp.negative, 0.0))
    for size in range(100):
        assert doubled(np.ones(size)).shape == (size,)
    gc.collect()
    assert first() is None
