"""Planning from a model, and for rewards that the log did not hold."""

import dataclasses
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlsrl as lsrl
from tests.problems import RAW, dense_data, relative_error, tabular_rows

TABLE, STATES = lsrl.features.tabular(6), np.arange(6)
ROWS = tabular_rows(0)
REWARDS = np.random.default_rng(0).normal(size=(4, 3, 6)).astype(np.float32)


def table(rows=ROWS, **fields):
    return lsrl.Transitions(*rows, num_actions=3, **fields)


def counted_model(rows=ROWS, duration=1):
    """γ P for γ = 0.9, as (A, S, S)."""
    state, action, _, after, terminal = rows
    moves, visits = np.zeros((3, 6, 6)), np.zeros((3, 6, 1))
    np.add.at(moves, (action, state, after), ~terminal * 0.9**duration)
    np.add.at(visits, (action, state), 1)
    return moves / visits


def dynamic_programming(reward, moves):
    q = np.zeros((3, 6))
    for _ in range(400):
        q = reward + moves @ q.max(axis=0)
    return q


def test_plans_for_a_batch_of_rewards_equal_dynamic_programming():
    moments = lsrl.summarize(table(), TABLE)
    exact = [dynamic_programming(reward, counted_model()) for reward in REWARDS]
    plans = (
        lambda w: lsrl.lam_api(moments, STATES, discount=0.9, reward=lambda s, a: w[a, s]),
        lambda w: lsrl.sppi(moments, discount=0.9, reward=w),
    )
    for plan in plans:
        assert relative_error(jax.vmap(plan)(REWARDS).policy.weights, exact) < 1e-4


def test_a_model_plans_as_its_moments_do_where_the_log_is_silent(tmp_path):
    state, action, reward, after, _ = ROWS
    kept = (state != 5) & ((state != 2) | (action != 1))
    data = table((state, action, reward - 1000, after), weight=kept)
    moments = lsrl.summarize(data, TABLE)
    lsrl.save(tmp_path / "model", lsrl.linear_action_model(moments))
    model = lsrl.load(tmp_path / "model")

    def advantages(source, **options):
        policy = lsrl.lam_api(source, STATES, discount=0.9, **options).policy
        return np.where(policy.tried, policy.weights - policy.weights[0, 0], 0)

    np.testing.assert_allclose(advantages(model), advantages(moments), atol=5e-3)
    relabelled = data.replace(reward=REWARDS[0][action, state] - 50)
    expected = advantages(lsrl.summarize(relabelled, TABLE))
    edited = dataclasses.replace(model, f=REWARDS[0] - 50)
    np.testing.assert_allclose(advantages(edited), expected, atol=1e-3)
    np.testing.assert_allclose(advantages(model, reward=REWARDS[0] - 50), expected, atol=1e-3)


def test_an_edited_model_can_add_a_move_that_the_log_never_tried():
    state, action, reward, after, terminal = ROWS
    rows = (state, action, reward + 5, after, terminal & False)
    data = table(rows, weight=(state != 2) | (action != 1))
    model = lsrl.linear_action_model(lsrl.summarize(data, TABLE))
    F = (0.95 * model.F).at[1, 4, 2].set(1)
    edited = dataclasses.replace(model, F=F, f=model.f.at[1, 2].set(9))
    exact = dynamic_programming(np.asarray(edited.f), 0.9 * np.asarray(F).mT)
    for source in (edited, lsrl.LinearActionModel(F, edited.f, TABLE)):
        policy = lsrl.lam_api(source, STATES, discount=0.9).policy
        assert relative_error(policy.weights, exact) < 1e-4
        assert policy.action(2) == 1


def test_float32_plans_from_a_model_of_ill_conditioned_features():
    env, features = lsrl.envs.paper_chain("lam-50")
    moments = lsrl.summarize(env.expected_rows(), features)
    direct, modelled = (
        lsrl.lam_api(x, env.states, discount=0.9).policy.q(env.states)
        for x in (moments, lsrl.linear_action_model(moments))
    )
    assert relative_error(modelled, direct) < 2e-3


def test_a_model_of_rows_with_durations_serves_any_discount():
    hours = np.random.default_rng(0).lognormal(size=400)
    model = lsrl.linear_action_model(lsrl.summarize(table(duration=hours), TABLE))
    policy = lsrl.lam_api(model, STATES, discount=0.9, reward=REWARDS[0]).policy
    exact = dynamic_programming(REWARDS[0], counted_model(duration=hours))
    assert relative_error(policy.weights, exact) < 2e-4


def test_a_linear_reward_gives_the_plan_for_relabelled_rows():
    data, weights = dense_data(0, rows=400), REWARDS[0, :, :4]
    rows = data.replace(reward=(weights[data.action] * data.obs).sum(axis=1))
    moments, relabelled = (lsrl.summarize(x, RAW) for x in (data, rows))
    given = lsrl.lam_api(moments, data, discount=0.9, reward=weights)
    assert relative_error(given.theta, lsrl.lam_api(relabelled, rows, discount=0.9).theta) < 1e-4


def test_the_gradient_in_a_reward_is_the_policys_discounted_visits():
    moments, moves = lsrl.summarize(table(), TABLE), counted_model()

    def value(w):
        return lsrl.lam_api(moments, STATES, discount=0.9, reward=lambda s, a: w[a, s]).theta[0]

    best = dynamic_programming(REWARDS[0], moves).argmax(axis=0)
    visits = np.linalg.inv(np.eye(6) - moves[best, STATES])[0]
    slope = jax.jit(jax.grad(value))(REWARDS[0])
    assert relative_error(slope, (np.arange(3)[:, None] == best) * visits) < 1e-4


def test_a_support_with_other_rewards_is_reported():
    data = dense_data(0, rows=400)
    moments = lsrl.summarize(data, RAW)
    for changed in (
        data.replace(reward=-data.reward),
        data[:300].replace(reward=data.obs[:300, 2] + 2),
    ):
        with pytest.warns(UserWarning, match="reward="):
            lsrl.lam_api(moments, changed, discount=0.9)
    with warnings.catch_warnings(action="error"):
        for same in (data, data[:300], data[:300].replace(reward=np.full(300, 7.0))):
            lsrl.lam_api(moments, same, discount=0.9)


def test_bad_rewards_and_models_are_refused():
    moments = lsrl.summarize(table(), TABLE)
    model = lsrl.linear_action_model(moments)
    for source, options, message in (
        (moments, {"reward": np.ones((6, 3))}, r"need \(3, 6\)"),
        (moments, {"reward": np.full((3, 6), np.nan)}, "NaN"),
        (moments, {"reward": lambda s: s}, "one observation"),
        (moments, {"reward": lambda s, a: jnp.ones(3)}, "one number"),
        (moments, {"reward": lambda s, a: 1 / s}, "reward is NaN or infinite"),
        (model, {"ridge": 1.0}, "linear_action_model"),
        (dataclasses.replace(model, f=model.f[0]), {}, "shapes"),
    ):
        with pytest.raises(ValueError, match=message):
            lsrl.lam_api(source, STATES, discount=0.9, **options)
    with pytest.raises(TypeError, match="no states"):
        lsrl.sppi(moments, discount=0.9, reward=lambda s, a: s)


def test_lstdq_from_moments_gives_a_policys_exact_values():
    env = lsrl.envs.random_mdp(jax.random.key(0), 6)
    for features in (TABLE, lsrl.features.lookup(np.eye(6))):
        moments = lsrl.summarize(env.expected_rows(), features)
        policy = lsrl.linear_policy(features, REWARDS[0], ()).with_rule(epsilon=0.3)
        values = lsrl.lstdq(moments, policy, discount=0.9).q(env.states)
        assert relative_error(values, env.q_values(policy, discount=0.9)) < 1e-4
    with pytest.raises(ValueError, match="support="):
        lsrl.lstdq(moments, lsrl.linear_policy(TABLE, REWARDS[0], ()), discount=0.9)


def test_a_lookahead_is_the_best_of_all_sequences_in_the_model(tmp_path):
    data = dense_data(0, rows=400)
    moments = lsrl.summarize(data, RAW)
    model, obs = lsrl.linear_action_model(moments), np.asarray(data.obs)[data.weight > 0][:8]
    solution = lsrl.lam_api(moments, data, discount=0.9)
    F, f, theta = (np.asarray(x, float) for x in (model.F, model.f, solution.theta))

    def q(phi, steps):
        after = [F[a] @ phi for a in range(3)]
        return f @ phi + 0.9 * np.array(
            [q(x, steps - 1).max() if steps > 1 else theta @ x for x in after]
        )

    lsrl.save(tmp_path / "policy", lsrl.lookahead(model, solution, steps=3, discount=0.9))
    policy, exact = lsrl.load(tmp_path / "policy"), np.array([q(phi, 3) for phi in obs])
    assert relative_error(policy.q(obs), exact) < 1e-4
    np.testing.assert_array_equal(policy.action(obs), exact.argmax(axis=1))
    with pytest.raises(ValueError, match="sequences"):
        lsrl.lookahead(model, solution, steps=9, discount=0.9)


def test_generated_vectors_follow_the_model_and_count_as_states():
    data = dense_data(0, rows=400)
    model, obs = lsrl.linear_action_model(lsrl.summarize(data, RAW)), data.obs[data.weight > 0][:9]
    second = lsrl.linear_policy(RAW, np.outer([0, 1, 0], [1, 0, 0, 0]), (4,))
    support = lsrl.generated_support(jax.random.key(0), model, obs, steps=2, policy=second)
    F = np.asarray(model.F[1])
    vectors = np.vstack([obs, obs @ F.T, obs @ F.T @ F.T])
    generated, listed = (lsrl.lam_api(model, x, discount=0.9).theta for x in (support, vectors))
    assert relative_error(generated, listed) < 1e-4
