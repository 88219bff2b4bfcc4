"""The public loop, and the keywords that all planners share."""

import jax
import numpy as np
import pytest

import jaxlsrl as lsrl
from tests.problems import RAW, as_log, dense_data, relative_error, tabular_rows


def bellman_residual(x):
    differences = x.phi - x.discount[:, None] * x.next_phi
    weighted = x.weight * differences.T
    return weighted @ differences, weighted @ x.reward


def backup(x):
    weighted = x.weight * x.phi.T
    return weighted @ x.phi, weighted @ (x.reward + x.discount * x.next_value)


def test_bellman_residual_minimisation_and_its_gradient(x64):
    data = dense_data(0)
    solution = lsrl.planners.iterate(bellman_residual, data, RAW, discount=0.5, ridge=0)
    log, weights = as_log(data), np.asarray(solution.policy.weights)

    def stacked(phi, action):
        return (np.eye(3)[action][:, :, None] * phi[:, None]).reshape(len(phi), -1)

    def least_squares(discount):
        ahead = stacked(log.next_phi, (log.next_phi @ weights.T).argmax(axis=1))
        root = np.sqrt(log.weight)
        design = root[:, None] * (stacked(log.phi, log.action) - discount * ahead)
        return np.linalg.lstsq(design, root * log.reward)[0]

    assert solution.converged and solution.history.weights.shape == (25, 3, 4)
    np.testing.assert_allclose(weights.ravel(), least_squares(0.5), atol=1e-8)
    slope = jax.jacfwd(
        lambda x: (
            lsrl.planners.iterate(bellman_residual, data, RAW, discount=x, ridge=0).policy.weights
        )
    )(0.5)
    expected = (least_squares(0.5 + 1e-6) - least_squares(0.5 - 1e-6)) / 2e-6
    np.testing.assert_allclose(slope.ravel(), expected, atol=1e-6)


def test_backups_of_ones_own_reach_lspis_fixed_point_and_its_gradient():
    data = dense_data(0)

    def own(discount):
        return lsrl.planners.iterate(backup, data, RAW, discount=discount, one_step=True)

    def lspi(discount):
        return lsrl.lspi(data, RAW, discount=discount)

    ours, theirs = (
        jax.jvp(lambda x, f=f: f(x).policy.weights, (0.8,), (1.0,)) for f in (own, lspi)
    )
    assert relative_error(ours[0], theirs[0]) < 1e-3 and relative_error(ours[1], theirs[1]) < 1e-3


@pytest.mark.parametrize("method", ["sppi", "lam", "lspi"])
def test_an_anchor_gives_the_soft_fixed_point_around_it(method):
    state, action, reward, after, terminal = rows = tabular_rows(0, rows=200)
    logits, table = np.random.default_rng(0).normal(size=(6, 3)), lsrl.features.tabular(6)
    q, pair = np.zeros((6, 3)), 3 * state + action
    for _ in range(300):
        chances = np.exp(logits / 2 + q / 0.5)
        chances /= chances.sum(axis=1, keepdims=True)
        targets = reward + 0.9 * ~terminal * (chances * q).sum(axis=1)[after]
        q = (np.bincount(pair, targets) / np.bincount(pair)).reshape(6, 3)
    anchor = lsrl.linear_policy(table, logits.T, ()).with_rule(temperature=2)
    data = lsrl.Transitions(*rows, num_actions=3)
    options = {"discount": 0.9, "anchor": anchor, "temperature": 0.5}
    policy = lsrl.fit(data, table, method=method, **options).policy
    np.testing.assert_allclose(policy.weights.T, q, atol=1e-3)
    np.testing.assert_allclose(policy.probabilities(np.arange(6)), chances, atol=1e-3)


def test_a_mistyped_keyword_is_named_against_the_function_called():
    data = dense_data(0)
    for name, call in {
        "lspi": lambda **x: lsrl.lspi(data, RAW, **x),
        "fqi": lambda **x: lsrl.fqi(data, RAW, **x),
        "sppi": lambda **x: lsrl.sppi(lsrl.summarize(data, RAW), **x),
        "lam_api": lambda **x: lsrl.lam_api(lsrl.summarize(data, RAW), data, **x),
        "fit": lambda **x: lsrl.fit(data, RAW, method="sppi", **x),
    }.items():
        with pytest.raises(TypeError, match=rf"^{name}\(\) .* 'rigde'. Did you mean 'ridge'"):
            call(discount=0.9, rigde=1)
    with pytest.raises(TypeError, match=r"^fit\(\) .* 'ridge'"):
        lsrl.fit(data, discount=0.9, ridge=1)
    with pytest.raises(TypeError, match="'kappa'"):
        lsrl.fit(data, RAW, method="lam", discount=0.9, kappa=1)
