"""Stopping, status, history, and composition with JAX's transforms."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlsrl as lsrl
from jaxlsrl import Status
from tests import reference
from tests.problems import METHODS, RAW, as_log, dense_data, dense_rows, pendulum_data, stack


@pytest.mark.parametrize("method", METHODS)
def test_jit_and_vmap_in_either_order(method):
    def weights(data, discount):
        return lsrl.fit(data, RAW, method=method, discount=discount).policy.weights

    logs, discounts = [dense_data(seed) for seed in range(3)], np.float32([0.5, 0.8, 0.9])
    expected = np.stack([weights(*x) for x in zip(logs, discounts, strict=True)])
    for transformed in (jax.jit(jax.vmap(weights)), jax.vmap(jax.jit(weights))):
        np.testing.assert_allclose(transformed(stack(*logs), discounts), expected, atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_new_numbers_do_not_recompile(method, compilations):
    def run(seed, discount, ridge, width):
        data = lsrl.Transitions(*rows[seed], num_actions=3)
        lsrl.fit(
            data, lsrl.envs.Pendulum.features(width), method=method, discount=discount, ridge=ridge
        )

    rows = [pendulum_data(seed, steps=300) for seed in range(2)]
    run(0, 0.9, 0.1, 1.0)
    assert compilations
    compilations.clear()
    run(1, 1, np.float64(2), 2)
    assert not compilations


def cycling_data():
    """The first seed on which the paper's own LSPI cycles, with its iterates."""
    for seed in range(200):
        data = dense_data(seed, rows=40)
        iterates = reference.lspi(as_log(data), 0.99, 25, ridge=1e-3)
        if np.abs(iterates[-1] - iterates[-2]).max() > 0.1:
            return data, iterates
    raise AssertionError("no seed cycles")


def test_a_cycle_returns_its_best_iterate_and_keeps_the_papers_last(x64):
    data, iterates = cycling_data()
    solution = lsrl.lspi(data, RAW, discount=0.99, ridge=1e-3)
    assert (
        solution.status == Status.CYCLED and not solution.converged and "cycled" in repr(solution)
    )
    np.testing.assert_allclose(solution.history.weights, iterates, atol=1e-6)
    np.testing.assert_allclose(solution.history.last, iterates[-1], atol=1e-6)

    def residual(weights):
        log = as_log(data)
        psi = (np.eye(3)[log.action][:, :, None] * log.phi[:, None]).reshape(len(log.phi), -1)
        errors = psi @ weights.ravel() - log.reward - 0.99 * (log.next_phi @ weights.T).max(1)
        error = psi.T @ (log.weight * errors) + 1e-3 * weights.ravel()
        gram = (log.weight * psi.T) @ psi + 1e-3 * np.eye(12)
        return np.sqrt(error @ np.linalg.solve(gram, error) / log.weight.sum())

    residuals = [residual(weights) for weights in iterates]
    np.testing.assert_allclose(solution.history.residual, residuals, atol=1e-6)
    np.testing.assert_allclose(solution.policy.weights, iterates[np.argmin(residuals)], atol=1e-6)


def test_out_of_iterations_and_warm_start():
    data = dense_data(0)
    short = lsrl.lspi(data, RAW, discount=0.9, max_iterations=1, history=False)
    assert (short.status, short.iterations, short.history) == (Status.MAX_ITERATIONS, 1, None)
    cold = lsrl.lspi(data, RAW, discount=0.9)
    assert cold.history.changed[0] == ((data.weight > 0) & ~data.terminal).sum()
    assert cold.history.changed[1] > 0 and cold.history.changed[cold.iterations - 1] == 0
    warm = lsrl.lspi(data, RAW, discount=0.9, warm_start=cold)
    assert warm.converged and warm.iterations <= 2 < cold.iterations
    np.testing.assert_allclose(warm.policy.weights, cold.policy.weights, atol=1e-4)
    with pytest.raises(ValueError, match="warm_start holds NaN"):
        lsrl.lspi(data, RAW, discount=0.9, warm_start=np.full((3, 4), np.nan))


def test_a_singular_system_fails_openly():
    rows = dense_rows(0)
    rows["obs"][:, 3] = rows["next_obs"][:, 3] = 0
    solution = lsrl.lspi(lsrl.Transitions(**rows), RAW, discount=0.9, ridge=0)
    assert solution.status == Status.NUMERICAL_FAILURE
    assert np.isnan(solution.policy.weights).all() and solution.policy.action(np.ones(4)) == -1


@pytest.mark.parametrize("method", METHODS)
def test_faults_under_a_trace_set_the_status(method):
    good = dense_rows(0) | {"discount": 0.9}
    good["action"], row = good.pop("action") * 1.0, np.argmax(good["weight"] * ~good["terminal"])
    del good["num_actions"]

    def spoiled(name, value):
        column = np.array(good[name])
        column[row if column.ndim else ()] = value
        return good | {name: column}

    faults = [
        ("obs", np.nan),
        ("next_obs", np.inf),
        ("reward", np.nan),
        ("weight", -1),
        ("action", 3),
        ("action", 0.5),
        ("discount", 1.5),
    ]
    cases = [good, good | {"weight": 0 * good["weight"]}] + [spoiled(*fault) for fault in faults]

    def run(fields):
        discount = fields.pop("discount")
        return lsrl.fit(
            lsrl.Transitions(**fields, num_actions=3), RAW, method=method, discount=discount
        )

    solution = jax.vmap(run)(stack(*cases))
    assert solution.status.tolist() == [Status.CONVERGED] + [Status.INVALID_INPUT] * 8
    assert jnp.isnan(solution.policy.weights[1:]).all()
    assert repr(solution) == "Solution(batch of 9: 1 converged, 8 invalid input)"


def test_many_batched_solves_do_not_deadlock():
    program = """
import jax, jax.numpy as jnp
from jaxlsrl.numerics.linear import solve
matrices = jax.random.normal(jax.random.key(0), (16, 512, 32, 32)) + 9 * jnp.eye(32)
run = jax.jit(lambda all: [jax.vmap(solve)(m, m[:, 0]) for m in all])
for _ in range(5):
    assert jnp.isfinite(jnp.stack(run(list(matrices)))).all()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
