"""What JAX's users do with any library."""

import dataclasses

import equinox
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx
from jax.tree_util import Partial

import jaxlsrl as lsrl
from tests.problems import RAW, dense_data, stack

DATA, OBS = dense_data(0), np.random.default_rng(0).normal(size=(8, 4))
BEND, GAINS = 1.0, np.ones(4)


def bent(obs):
    return jax.lax.scan(lambda x, _: (jnp.tanh(BEND * x), None), GAINS * obs, length=1)[0]


def test_a_function_is_read_afresh_and_a_policy_keeps_its_version(monkeypatch, compilations):
    def weights():
        return lsrl.lspi(DATA, bent, discount=0.9).policy

    first = weights()
    expected = np.tanh(OBS) @ np.asarray(first.weights).T
    compilations.clear()
    np.testing.assert_array_equal(weights().weights, first.weights)
    GAINS[0] = 2  # an array is an input of the program, and so needs no new one
    assert not np.allclose(weights().weights, first.weights) and not compilations
    GAINS[0] = 1
    monkeypatch.setitem(globals(), "BEND", 3.0)
    assert not np.allclose(weights().weights, first.weights)
    np.testing.assert_allclose(first.q(OBS), expected, atol=1e-5)


def in_linen(seed):
    layer = linen.Dense(4)
    return Partial(layer.apply, layer.init(jax.random.key(seed), jnp.ones(4)))


@pytest.mark.parametrize(
    "module",
    [
        lambda seed: equinox.nn.MLP(4, 4, 4, 1, key=jax.random.key(seed)),
        lambda seed: nnx.Linear(4, 4, rngs=nnx.Rngs(seed)),
        in_linen,
    ],
    ids=["equinox", "nnx", "linen"],
)
def test_modules_train_save_and_load(module, tmp_path):
    start = module(0)
    learned = lsrl.learn_features(jax.random.key(0), DATA, start, steps=2, min_gain=-9).features
    assert type(learned) is type(start) and not np.allclose(learned(OBS[0]), start(OBS[0]))
    lsrl.save(tmp_path / "map", learned)
    np.testing.assert_array_equal(lsrl.load(tmp_path / "map", module(1))(OBS[0]), learned(OBS[0]))
    policy = lsrl.linear_policy(learned, OBS[:3], (4,))
    lsrl.save(tmp_path / "policy", policy)
    np.testing.assert_array_equal(lsrl.load(tmp_path / "policy", module(1)).q(OBS), policy.q(OBS))


@pytest.mark.parametrize("method", ["sppi", "lam", "lspi", "fqi"])
def test_the_strict_modes(method):
    def actions(data):
        return lsrl.fit(data, RAW, method=method, discount=0.9).policy.action(data.obs[:1])

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert jax.eval_shape(actions, DATA).shape == (1,)


def test_a_policy_runs_without_jit_and_exports_for_any_batch():
    policy = lsrl.lspi(DATA, RAW, discount=0.9).policy
    with jax.disable_jit():
        expected = policy.action(OBS)
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 4"), jnp.float32)
    exported = jax.export.export(jax.jit(policy.action))(shape)
    np.testing.assert_array_equal(exported.call(OBS.astype(np.float32)), expected)


def test_a_batch_of_solutions_is_indexed():
    batch = jax.vmap(lambda x: lsrl.lspi(x, RAW, discount=0.9))(stack(dense_data(1), DATA))
    alone = lsrl.lspi(DATA, RAW, discount=0.9)
    np.testing.assert_allclose(batch[1].policy.q(OBS), alone.policy.q(OBS), atol=1e-4)
    assert len(list(batch)) == 2 and batch[:1].status.shape == (1,)
    with pytest.raises(TypeError, match="batch"):
        alone[0]


def test_replaced_weights_are_acted_on():
    policy = lsrl.lspi(DATA, RAW, discount=0.9).policy
    flipped = dataclasses.replace(policy, weights=-policy.weights)
    np.testing.assert_array_equal(flipped.action(OBS), policy.q(OBS).argmin(axis=1))
