import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlsrl as lsrl
from tests import reference
from tests.problems import pendulum_data, relative_error, tabular_rows


@pytest.mark.parametrize(
    ("method", "states"), [("lspi", 300), ("fqi", 300), ("lspi", 40), ("sppi", 40), ("lam", 40)]
)
def test_tabular_planning_is_dynamic_programming_over_tried_actions(method, states):
    rows = tabular_rows(0, states=states, rows=5 * states, shift=-2)
    rows[0][:states] = np.arange(states)
    expected = reference.value_iteration(*rows, (states, 3), 0.9)
    data, tried = lsrl.Transitions(*rows, num_actions=3), np.isfinite(expected)
    policy = lsrl.fit(data, lsrl.features.tabular(states), method=method, discount=0.9).policy
    assert not tried.all()
    np.testing.assert_allclose(policy.weights.T[tried], expected[tried], atol=5e-3)
    assert tried[rows[0], policy.action(rows[0])].all()


@pytest.mark.parametrize("length, discount", [(500, 0.999), (20_000, 0.9999)])
def test_a_long_corridor(length, discount):
    state, action = np.repeat(np.arange(length), 2), np.tile([0, 1], length)
    ahead = state + 1 - action
    data = lsrl.Transitions(
        state, action, -np.ones(len(state)), ahead, ahead == length, num_actions=2
    )
    solution = lsrl.lspi(data, lsrl.features.tabular(length), discount=discount)
    exact = (discount ** np.arange(length, 0, -1) - 1) / (1 - discount)
    assert relative_error(solution.policy.weights[0], exact) < 1e-3


def test_matrix_free_tiles_match_the_dense_solve(x64):
    data = lsrl.Transitions(*pendulum_data(0), num_actions=3)
    tiles = lsrl.features.tiles([-1.6, -6], [1.6, 6], bins=13, tilings=4)
    maps = (tiles, lambda obs: lsrl.features.dense(tiles, obs[None])[0])
    sparse, dense = (
        lsrl.lspi(data, f, discount=0.9, ridge=1.0, epsilon=0.2, max_iterations=1) for f in maps
    )
    assert relative_error(sparse.policy.weights, dense.policy.weights) < 1e-6


def test_tiles_balance_the_pendulum_under_the_defaults():
    data = lsrl.Transitions(*pendulum_data(0, steps=20_000), num_actions=3)
    policy = lsrl.lspi(data, lsrl.features.tiles([-1.6, -6], [1.6, 6], 10, 8), discount=0.95).policy
    assert (
        lsrl.evaluate(jax.random.key(0), lsrl.envs.Pendulum(), policy, episodes=10).lengths.mean()
        > 1000
    )


def test_sparse_gradients_match_dense_ones(x64):
    data = lsrl.Transitions(*tabular_rows(0, states=90, rows=900), num_actions=3)

    def gradient(features):
        def total(reward, discount):
            return (
                lsrl.lspi(data.replace(reward=reward), features, discount=discount).policy.weights
                ** 2
            ).sum()

        return np.append(*jax.grad(total, (0, 1))(data.reward, 0.9))

    expected = gradient(lambda s: jax.nn.one_hot(s, 90))
    np.testing.assert_allclose(gradient(lsrl.features.tabular(90)), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    "names", [2**62 + np.arange(6), np.array(list("abcdef")), np.arange(6) * 1000 - 7]
)
def test_any_state_ids(names):
    state, action, reward, after, terminal = rows = tabular_rows(0)
    data = lsrl.Transitions(names[state], action, reward, names[after], terminal, num_actions=3)
    policy = lsrl.lspi(data, lsrl.features.tabular(data), discount=0.9).policy
    np.testing.assert_allclose(
        policy.q(names), reference.value_iteration(*rows, (6, 3), 0.9), atol=1e-3
    )
    np.testing.assert_array_equal(policy.q(names[2].item()), policy.q(names)[2])
    np.testing.assert_array_equal(policy.q(data.obs), policy.q(names[state]))


def masked_problem():
    legal = np.random.default_rng(0).random((6, 3)) < 0.5
    legal[np.arange(6), np.arange(6) % 3] = True
    rows = tabular_rows(1)
    rows = [x[legal[rows[0], rows[1]]] for x in rows]
    rows[2] -= 2  # so that an illegal action's value of 0 is tempting
    data = lsrl.Transitions(*rows, num_actions=3, legal=legal[rows[0]], next_legal=legal[rows[3]])
    return data, legal, reference.value_iteration(*rows, (6, 3), 0.9, legal)


@pytest.mark.parametrize("method", ["lspi", "lam", "fqi"])
def test_masks_are_honoured_in_planning_and_acting(method):
    data, legal, expected = masked_problem()
    features = lsrl.features.lookup(np.eye(6) + 0.1)  # spans every function, but is not one-hot
    policy = lsrl.fit(data, features, method=method, discount=0.9).policy
    np.testing.assert_allclose(policy.q(np.arange(6))[legal], expected[legal], atol=2e-2)
    np.testing.assert_array_equal(policy.action(np.arange(6), legal), expected.argmax(1))
    assert not policy.with_rule(epsilon=0.5).probabilities(np.arange(6), legal)[~legal].any()
    with pytest.raises(ValueError, match="pass `legal`"):
        policy.action(0)


def test_what_cannot_be_honoured_is_refused():
    data, features = masked_problem()[0], lsrl.features.tabular(6)
    with pytest.raises(ValueError, match="method='lspi'"):
        lsrl.fit(data, features, method="sppi", discount=0.9)
    with pytest.raises(ValueError, match="support must be Transitions"):
        lsrl.lam_api(lsrl.summarize(data, features), jnp.arange(6), discount=0.9)
    with pytest.raises(ValueError, match=r"75,000 x 75,000 .*method='lspi'"):
        lsrl.summarize(data, lsrl.features.tabular(25_000))
    with pytest.raises(ValueError, match="the limit is 20,000,000"):
        lsrl.lspi(data, lsrl.features.tabular(10**9), discount=0.9)
