"""Derivatives against central finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxlsrl as lsrl
from tests.problems import (
    METHODS,
    RAW,
    dense_data,
    dense_rows,
    pendulum_data,
    relative_error,
    tabular_rows,
)

PROBE = np.random.default_rng(0).normal(size=(3, 4))


def bent(bend, obs):
    return obs.at[1:].add(bend * jnp.sin(obs[1:]))  # the constant stays, so Σ is singular


def assert_matches_differences(method, numbers, rows=None, **options):
    rows = dict(rows or dense_rows(0))
    point = {name: rows.pop(name) for name in ("obs", "next_obs", "reward", "weight")}
    point |= {"bend": np.array([0.3, -0.2, 0.1]), "discount": 0.8} | numbers

    def loss(point):
        point = dict(point)
        data = lsrl.Transitions(
            **rows, **{x: point.pop(x) for x in ("obs", "next_obs", "reward", "weight")}
        )
        features = Partial(bent, point.pop("bend"))
        solution = lsrl.fit(data, features, method=method, history=False, **point, **options)
        return (solution.policy.weights * PROBE).sum()

    gradient, value, rng = jax.jit(jax.grad(loss))(point), jax.jit(loss), np.random.default_rng(1)
    for name, x in point.items():
        assert np.isfinite(gradient[name]).all(), name
        direction = rng.normal(size=np.shape(x)) * (np.nan_to_num(x) != 0) * (np.asarray(x) != 1)
        up, down = (value(point | {name: x + h * direction}) for h in (1e-6, -1e-6))
        slope = (gradient[name] * direction).sum()
        np.testing.assert_allclose(slope, (up - down) / 2e-6, rtol=1e-5, atol=1e-7, err_msg=name)


@pytest.mark.parametrize(
    ("method", "numbers"),
    [
        ("sppi", {}),
        ("sppi", {"ridge": 0.3, "temperature": 0.5}),
        ("lam", {}),
        ("lam", {"ridge": 0.3, "epsilon": 0.2}),
        ("lspi", {"epsilon": 0.2, "temperature": 0.5}),
    ],
    ids=str,
)
def test_fixed_points(x64, method, numbers):
    assert_matches_differences(method, numbers, tolerance=1e-13, max_iterations=100)


@pytest.mark.parametrize(
    ("method", "numbers"), [("lspi", {}), ("lam", {"temperature": 0.5}), ("fqi", {})]
)
def test_unconverged_runs(x64, method, numbers):
    assert_matches_differences(method, numbers | {"ridge": 0.3}, max_iterations=2)


def test_converged_fitted_q_iteration(x64):
    assert_matches_differences("fqi", {"ridge": 0.3}, tolerance=1e-14)


def test_transforms_compose_in_any_order(x64):
    data, discounts = dense_data(0), jnp.array([0.5, 0.8])

    def loss(discount):
        return (
            lsrl.fit(data, RAW, method="lam", discount=discount, ridge=0.1).policy.weights * PROBE
        ).sum()

    inner = jax.jit(jax.vmap(jax.grad(loss)))
    expected = inner(discounts)
    np.testing.assert_allclose(
        jax.jit(jax.grad(lambda x: jax.vmap(loss)(x).sum()))(discounts), expected
    )
    np.testing.assert_allclose(jax.jit(jax.jacfwd(loss))(0.8), expected[1])
    curvature = (inner(discounts + 1e-6) - inner(discounts - 1e-6)) / 2e-6
    np.testing.assert_allclose(jax.jit(jax.hessian(loss))(0.8), curvature[1], rtol=1e-5)


def test_one_hot_gradients_agree_between_sppi_and_lspi():
    data = lsrl.Transitions(*tabular_rows(0, rows=60), num_actions=3)

    def loss(weight, method):
        rows = data.replace(weight=weight)
        return lsrl.fit(
            rows, lsrl.features.tabular(7), method=method, discount=0.9
        ).policy.weights.sum()

    sppi, lspi = (
        jax.jit(jax.grad(loss), static_argnums=1)(data.weight, m) for m in ("sppi", "lspi")
    )
    assert relative_error(sppi, lspi) < 1e-3


@pytest.mark.parametrize("method", METHODS)
def test_float32_gradients_on_the_pendulum(method):
    rows = pendulum_data(0)

    def gradient():
        def loss(features):
            data = lsrl.Transitions(*rows, num_actions=3)
            return lsrl.fit(data, features, method=method, discount=0.95).policy.q(rows[0]).mean()

        result = jax.jit(jax.grad(loss))(lsrl.envs.Pendulum.features())
        return np.append(result.centers, result.width)

    single = gradient()
    with jax.enable_x64(True):
        assert relative_error(single, gradient()) < 0.01


@pytest.mark.parametrize("method", ["sppi", "lspi"])
def test_one_gradient_through_a_batch_of_logs(x64, method):
    """What is differentiated is shared by the batch, and reaches the features through a closure."""
    logs = jax.tree.map(lambda *x: jnp.stack(x), dense_data(0), dense_data(1))

    def loss(bend):
        def fit(data):
            return lsrl.fit(data, lambda x: jnp.tanh(bend * x), method=method, discount=0.8)

        return (jax.vmap(fit)(logs).policy.weights * PROBE).sum()

    above, below = jax.vmap(loss)(0.5 + jnp.array([1e-6, -1e-6]))
    np.testing.assert_allclose(jax.grad(loss)(0.5), (above - below) / 2e-6, rtol=1e-5)


def test_moments_of_one_closure_merge_under_a_trace():
    @jax.jit
    def rows(scale):
        def features(x):
            return scale * x

        return lsrl.merge(*(lsrl.summarize(dense_data(i), features) for i in (0, 1))).counts.sum()

    np.testing.assert_allclose(rows(2.0), sum(dense_data(i).weight.sum() for i in (0, 1)), 1e-5)
