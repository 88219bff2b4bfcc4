import jax
import numpy as np
import pytest

import jaxlsrl as lsrl
from tests.problems import RAW, pendulum_data, relative_error, rows_of

KEY = jax.random.key(0)
FEATURES = lsrl.envs.Pendulum.features()


@pytest.fixture(scope="module")
def data():
    return lsrl.Transitions(*pendulum_data(0, steps=12_000), num_actions=3)


def q_values(moments, data):
    solutions = lsrl.sppi(moments, discount=0.95), lsrl.lam_api(moments, data, discount=0.95)
    return np.stack([solution.policy.q(data.obs) for solution in solutions])


@pytest.mark.parametrize("seed", range(3))
def test_any_split_and_order_gives_the_one_pass_result(data, seed):
    rng = np.random.default_rng(seed)
    order = [rng.permutation(12_000), np.argsort(data.action), np.argsort(data.obs[:, 0])][seed]
    cuts = np.unique([1, *rng.integers(2, 3000, 30)])
    stream = lsrl.summarize_stream(
        (rows_of(data, part) for part in np.split(order, cuts)), FEATURES
    )
    assert (
        relative_error(
            q_values(stream.moments, data), q_values(lsrl.summarize(data, FEATURES), data)
        )
        < 1e-3
    )


def test_new_batch_sizes_do_not_recompile(data, compilations):
    stream = lsrl.summarize_stream(
        [rows_of(data, slice(size)) for size in (5, 6)], FEATURES, support=16
    )
    compilations.clear()
    for size in (1, 77, 9000):
        stream = stream.update(rows_of(data, slice(size)), forgetting=0.9)
    assert not compilations


def test_forgetting_weights_earlier_batches_down(data):
    halves = [rows_of(data, slice(6000)), rows_of(data, slice(6000, None))]
    stream = lsrl.summarize_stream(halves, FEATURES, forgetting=0.25)
    expected = lsrl.summarize(data.replace(weight=np.repeat([0.25, 1], 6000)), FEATURES)
    assert relative_error(q_values(stream.moments, data), q_values(expected, data)) < 1e-3


def test_traced_batches_of_one_size_share_an_update(data):
    def streamed(batches):
        return lsrl.summarize_stream(batches, FEATURES, forgetting=0.5).moments

    batches = [rows_of(data, slice(start, start + 500)) for start in range(0, 2000, 500)]
    batches[2] = batches[2].unchecked(obs=batches[2].obs * np.nan, weight=np.zeros(500, "f4"))
    weight = np.pad(np.repeat([0.125, 0.25, 0, 1], 500), (0, 10_000))
    expected = q_values(lsrl.summarize(data.replace(weight=weight), FEATURES), data)
    traced = jax.jit(streamed).trace(batches)
    assert relative_error(q_values(traced.lower().compile()(batches), data), expected) < 1e-3
    assert [step.primitive.name for step in traced.jaxpr.eqns].count("scan") == 1


def test_small_batches_still_count_after_very_many_rows(data):
    batch = rows_of(data, slice(3))
    stream = lsrl.stream(batch, FEATURES).update(data.replace(weight=np.full(12_000, 2.0**15)))
    before = np.asarray(stream.moments.counts, float).sum()
    for _ in range(200):
        stream = stream.update(batch)
    assert abs(np.asarray(stream.moments.counts, float).sum() - before - 600) <= 32


def test_a_bad_batch_is_refused(data):
    with pytest.raises(ValueError, match="obs in row"):
        lsrl.summarize_stream([data], jax.numpy.log)
    with pytest.raises(ValueError, match="4 actions"):
        lsrl.stream(data, FEATURES).update(data.replace(num_actions=4))


def test_the_support_is_an_unbiased_mergeable_sample():
    states, weight = np.arange(40.0), np.linspace(0, 3, 40)
    log = lsrl.Transitions(states, np.zeros(40), np.zeros(40), states, num_actions=1, weight=weight)

    def estimate(key):
        first, second = (lsrl.stream(log, RAW, support=8, key=k) for k in jax.random.split(key))
        support = first.update(log).update(log, forgetting=0.5).merge(second.update(log)).support
        return jax.numpy.zeros(40).at[support.obs.astype(int)].add(support.weight)

    mean = jax.jit(jax.vmap(estimate))(jax.random.split(KEY, 3000)).mean(0)
    np.testing.assert_allclose(
        mean.reshape(4, 10).sum(1), 2.5 * weight.reshape(4, 10).sum(1), rtol=0.08
    )


def regression_log(rows):
    rng = np.random.default_rng(0)
    obs = np.c_[np.ones(rows), rng.normal(size=(rows, 2))]
    reward = obs @ [1, 2, -1] + 0.5 * rng.normal(size=rows)
    return lsrl.Transitions(obs, np.zeros(rows), reward, obs, num_actions=2)


def test_posterior_draws_have_the_spread_of_bayesian_regression():
    log = regression_log(200)
    moments, obs = lsrl.summarize(log, RAW), np.asarray(log.obs)
    draws = jax.vmap(lambda key: lsrl.linear_action_model(lsrl.sample_posterior(key, moments)).f[0])
    slopes = np.asarray(draws(jax.random.split(KEY, 2000)))
    fitted, residual, *_ = np.linalg.lstsq(obs, log.reward)
    np.testing.assert_allclose(slopes.mean(0), fitted, atol=5e-3)
    np.testing.assert_allclose(
        slopes.var(0), residual / 200 * np.diag(np.linalg.inv(obs.T @ obs)), rtol=0.12
    )


def test_priors_count_as_rows():
    log = regression_log(200)
    moments = lsrl.summarize(log, RAW)
    fitted = lsrl.linear_action_model(moments).f[0]
    contrary = lsrl.prior_from(lsrl.summarize(log.replace(reward=-log.reward), RAW), 600)
    np.testing.assert_allclose(
        lsrl.linear_action_model(lsrl.merge(contrary, moments)).f[0], -fitted / 2, atol=1e-4
    )
    blended = lsrl.linear_action_model(lsrl.merge(lsrl.uninformed_prior(moments, 400), moments)).f
    flat = np.array([log.reward.mean(), 0, 0])
    np.testing.assert_allclose(blended, [(fitted + flat) / 2, flat], atol=1e-4)
