"""Each planner against a literal transcription of its paper, and the papers' exact results."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlsrl as lsrl
from tests import reference
from tests.problems import METHODS, RAW, as_log, dense_data, relative_error, tabular_rows

pytestmark = pytest.mark.usefixtures("x64")


def assert_same_iterates(data, method, **options):
    solution = lsrl.fit(data, RAW, method=method, discount=0.9, max_iterations=8, **options)
    log = as_log(data)
    expected = getattr(reference, method)(log, 0.9, 8, **options)
    np.testing.assert_allclose(
        solution.history.weights @ log.phi.T, expected @ log.phi.T, atol=1e-6
    )
    return solution


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "options", [{}, {"ridge": 0.5}, {"epsilon": 0.3}, {"temperature": 0.4}], ids=str
)
def test_iterates_match_the_paper(method, options):
    for seed in range(4):
        assert_same_iterates(dense_data(seed), method, **options)


@pytest.mark.parametrize("method", METHODS)
def test_iterates_match_where_rows_are_sorted_and_moved(method):
    assert_same_iterates(dense_data(0, rows=1500, n=35), method, ridge=0.1)


def test_iterates_match_where_changed_rows_are_packed():
    assert_same_iterates(dense_data(0, rows=1500), "lspi")


@pytest.mark.parametrize(("method", "options"), [("lspi", {}), ("sppi", {"ridge": 0.3})], ids=str)
def test_shared_weights(method, options):
    shared = np.random.default_rng(0).normal(size=(3, 7, 4))
    assert_same_iterates(dense_data(1), method, shared=shared, **options)


def test_kappa_and_separate_ridges():
    assert_same_iterates(dense_data(2), "sppi", kappa=2.0)
    assert_same_iterates(dense_data(2), "lam", ridge=3.0, reward_ridge=0.2)


def test_lam_gives_theta_and_takes_any_support():
    data = dense_data(0)
    log, moments = as_log(data), lsrl.summarize(data, RAW)
    solution = lsrl.lam_api(moments, data, discount=0.9)
    assert relative_error(solution.policy.weights, reference.lam(log, 0.9, 25)[-1]) < 1e-6
    solution = lsrl.lam_api(moments, log.phi, discount=0.9)
    best = np.max(solution.policy.q(log.phi), axis=1)
    np.testing.assert_allclose(solution.theta, np.linalg.lstsq(log.phi, best)[0], atol=1e-6)
    np.testing.assert_allclose(solution.value(log.phi), log.phi @ solution.theta)


def test_sppi_from_the_building_blocks():
    moments = lsrl.summarize(dense_data(0), RAW)
    points = lsrl.sigma_points(*lsrl.joint_gaussian(moments))
    weights = jnp.zeros((3, 4))
    for expected in lsrl.sppi(moments, discount=0.9).history.weights[:5]:
        transformed = lsrl.unscented_transform(lsrl.policy_transform(weights), points)
        weights = lsrl.lstd_solve(*transformed, discount=0.9).reshape(3, 4)
        np.testing.assert_allclose(weights, expected, atol=1e-6)


def test_init_and_step_give_the_history():
    data = dense_data(0)
    moments = lsrl.summarize(data, RAW)
    inputs = {"sppi": (moments,), "lam": (moments, data), "lspi": (data, RAW), "fqi": (data, RAW)}
    for method, arguments in inputs.items():
        planner = getattr(lsrl.planners, method)
        problem, state = planner.init(*arguments, discount=0.9)
        for expected in lsrl.fit(data, RAW, method=method, discount=0.9).history.weights[:3]:
            state = planner.step(problem, state)
            np.testing.assert_allclose(problem.policy(state.weights).weights, expected, atol=1e-9)


def own_one_hot(state):
    return 3 * jax.nn.one_hot(state, 6)


@pytest.mark.parametrize(
    ("features", "options"),
    [(lsrl.features.tabular(6), {}), (own_one_hot, {}), (own_one_hot, {"temperature": 0.5})],
)
def test_sppi_is_lspi_on_one_hot_features(features, options):
    for seed in range(3):
        data = lsrl.Transitions(*tabular_rows(seed, rows=60), num_actions=3)
        sppi, lspi = (
            lsrl.fit(data, features, method=m, discount=0.9, **options) for m in ("sppi", "lspi")
        )
        np.testing.assert_allclose(sppi.policy.weights, lspi.policy.weights, atol=1e-9)


def test_sppi_is_lstd_with_one_action():
    data = dense_data(0, num_actions=1)
    weights = lsrl.fit(data, RAW, method="sppi", discount=0.9).policy.weights
    np.testing.assert_allclose(weights[0], reference.lstd(as_log(data), 0.9), atol=1e-7)


def moves(weights, features, env):
    return "".join("LR"[a] for a in lsrl.linear_policy(features, weights, ()).action(env.states))


def test_four_state_chain():
    env, features = lsrl.envs.paper_chain("lam-4")
    data = env.expected_rows(10)
    model = lsrl.linear_action_model(lsrl.summarize(data, features), ridge=0.01)
    assert np.asarray(model.f).round(4).tolist() == [[-1.9675, 2.4702, -0.4943]] * 2
    history = lsrl.fit(data, features, method="lam", discount=0.9, ridge=0.01).history
    assert [moves(w, features, env) for w in history.weights[:2]] == ["RRRL", "RRLL"]


def test_fifty_state_chain():
    env, features = lsrl.envs.paper_chain("lam-50")
    data, optimal = env.expected_rows(100), "R" * 9 + "L" * 16 + "R" * 16 + "L" * 9
    lspi = lsrl.fit(data, features, method="lspi", discount=0.9, ridge=0)
    lam = lsrl.fit(data, features, method="lam", discount=0.9, ridge=100)
    assert (lspi.iterations, lam.iterations) == (14, 4)
    assert (
        moves(lspi.history.weights[0], features, env)
        == "LLLLLRRRRRRLLLLLLLLLLLLLLLLLLLLLLLRRRRRRRRRLLLLLLR"
    )
    assert (
        moves(lam.history.weights[0], features, env)
        == "RRRRRRRRRRRLLLLLLLLLLLLLLLLLRRRRRRRRRRRRRRRRLLLLLL"
    )
    assert moves(lam.history.weights[1], features, env) == optimal
    assert moves(lspi.policy.weights, features, env) == optimal
    assert round(float(env.optimal_q(discount=0.9)[9].max()), 4) == 4.8002
