"""What must not change a result, for every planner, on the dense path and the sparse ones."""

import jax
import numpy as np
import pytest

import jaxlsrl as lsrl
from tests import reference
from tests.problems import RAW, dense_rows, relative_error, tabular_rows

ALL = ("sppi", "lam", "lspi", "fqi")
FIELDS = ("obs", "action", "reward", "next_obs", "terminal")


def dense(seed):
    rows = dense_rows(seed, rows=200)
    kept = (rows["weight"] > 0) & ~rows["terminal"]
    return [rows[name][kept] for name in FIELDS[:4]], RAW


def table(seed, states=6):
    """Its last state is reached once, and never left."""
    rows = list(tabular_rows(seed, states=states - 1, rows=max(8 * states, 120))[:4])
    rows[3][0] = states - 1
    return rows, lsrl.features.tabular(states)


def large_table(seed):
    return table(seed, states=300)


def tiles(seed):
    rng = np.random.default_rng(seed)
    obs, action = rng.random(160), rng.integers(3, size=160)
    after = np.clip(obs + 0.1 * (action - 1) + 0.03 * rng.normal(size=160), 0, 1)
    return [obs, action, np.sin(5 * after), after], lsrl.features.tiles(0, 1, 4, 3)


CASES = [(kind, method) for kind in (dense, table) for method in ALL]
CASES += [(kind, method) for kind in (large_table, tiles) for method in ("lspi", "fqi")]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("kind", "method"), CASES)
def test_shift_scale_order_and_weights(kind, method, seed):
    (obs, action, reward, after), features = kind(seed)
    reward, rng = np.round(64 * reward) / 64, np.random.default_rng(seed)  # shifts round nothing
    counts = 1 + (rng.random(len(obs)) < 0.25)

    def fit(reward, rows=slice(None), weight=counts):
        columns = (x[rows] for x in (obs, action, reward, after))
        data = lsrl.Transitions(*columns, num_actions=3, weight=weight)
        policy = lsrl.fit(data, features, method=method, discount=0.9).policy
        return np.asarray(policy.q(obs)), np.asarray(policy.action(obs))

    q, chosen = fit(reward)
    tried = np.abs(q) > 0 if kind in (table, large_table) else np.ones(q.shape, bool)
    for shift in (-30_000, 100):
        shifted_q, shifted = fit(reward + shift)
        assert (shifted == chosen).mean() > 0.99
        assert relative_error(shifted_q[tried], q[tried] + shift / 0.1) < 1e-5
    order = rng.permutation(len(obs))
    for factor, (other, _) in [
        (1e-4, fit(1e-4 * reward)),
        (1e4, fit(1e4 * reward)),
        (1, fit(reward, order, counts[order])),
        (1, fit(reward, np.repeat(np.arange(len(obs)), counts), None)),
    ]:
        assert relative_error(other, factor * q) < 2e-3


@pytest.mark.parametrize("method", ALL)
def test_rewards_of_a_hundred_at_a_long_horizon(method):
    state, action, reward, after, _ = tabular_rows(3, rows=200)
    exact = reference.value_iteration(state, action, reward, after, 0 * state > 0, (6, 3), 0.999)
    data = lsrl.Transitions(state, action, 100 + reward, after, num_actions=3)
    solution = lsrl.fit(data, lsrl.features.tabular(6), method=method, discount=0.999)
    assert solution.converged
    np.testing.assert_array_equal(solution.policy.action(np.arange(6)), exact.argmax(axis=1))
    np.testing.assert_allclose(solution.policy.weights.T, exact + 1e5, rtol=3e-5)


@pytest.mark.parametrize("terminal", [False, True])
def test_a_small_gap_between_large_values_is_no_tie(terminal):
    data = lsrl.Transitions([0, 0], [0, 1], [1e6, 1e6 + 5], [0, 0], [terminal] * 2, num_actions=3)
    assert lsrl.lspi(data, lsrl.features.tabular(6), discount=0.9).policy.action(0) == 1


@pytest.mark.parametrize(("method", "states"), [(x, 6) for x in ALL] + [("lspi", 300)])
def test_weights_by_state_change_nothing_in_a_table(method, states):
    for seed in range(3):
        rows = tabular_rows(seed, states=states, rows=max(8 * states, 200))
        rows[0][:states] = np.arange(states)
        weight = 10 ** np.random.default_rng(seed).uniform(-6, 6, states)[rows[0]]
        data = lsrl.Transitions(*rows, num_actions=3, weight=weight)
        policy = lsrl.fit(data, lsrl.features.tabular(states), method=method, discount=0.9).policy
        exact = reference.value_iteration(*rows, (states, 3), 0.9)
        tried = np.isfinite(exact)
        np.testing.assert_allclose(policy.weights.T[tried], exact[tried], rtol=1e-3)


def test_sums_by_index_stay_exact_over_millions_of_terms():
    from jaxlsrl.numerics.bins import Bins

    index = (np.arange(3_000_000) % 50 == 0).astype(np.int32)
    terms = np.where(np.arange(len(index)) < 1_000_000, 9.99, 0.3).astype(np.float32)
    totals = jax.jit(lambda index, terms: Bins.of(index, 5).sum(terms))(index, terms)
    np.testing.assert_allclose(totals, np.bincount(index, terms, 5), rtol=3e-6)


def test_merged_and_streamed_moments_keep_a_large_offset_out():
    (obs, action, reward, after), _ = dense(0)
    data = lsrl.Transitions(obs, action, np.round(64 * reward) / 64 + 30_000, after, num_actions=3)
    halves = [data[:80], data[80:]]
    expected = lsrl.lam_api(lsrl.summarize(data, RAW), data, discount=0.9).policy.action(obs)
    merged = lsrl.merge(*(lsrl.summarize(half, RAW) for half in halves))
    for moments in (merged, lsrl.summarize_stream(halves, RAW).moments):
        actions = lsrl.lam_api(moments, data, discount=0.9).policy.action(obs)
        np.testing.assert_array_equal(actions, expected)
