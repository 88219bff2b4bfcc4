"""Rollouts and online learners under JAX's transforms and debugging modes."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlsrl as lsrl

KEY = jax.random.key(0)
GAIN, FUEL, SCALE = 1.0, 3.0, 1.0


def countdown(gain):
    def step(key, state, action):
        return state - 1, gain * state, state == 1

    return lsrl.envs.environment(lambda key: jnp.array(3.0), step, num_actions=2)


def value(gain, key=KEY):
    result = lsrl.evaluate(key, countdown(gain), None, episodes=2, horizon=5, discount=0.5)
    return result.returns[0]  # gain × (3 + 2/2 + 1/4)


def everything(key, gain=1.0):
    """Each way to run an environment, with results that do not depend on the key."""
    env, features = countdown(gain), lsrl.features.polynomial(1)
    options = {"discount": 0.0, "epsilon": 0.0}
    policy = lsrl.sarsa(key, env, features, steps=1, step_size=0.5, **options)
    run = lsrl.learn_online(key, env, features, episodes=1, horizon=4, support=4, **options)
    data = lsrl.collect(key, env, steps=4, episodes=1, policy=policy)
    results = (data.reward @ data.weight, value(gain, key), policy.weights[0, 0], run.returns[0])
    return jnp.stack(results)


EVERYTHING = np.array([6, 4.25, 1.5, 6])


def test_a_constant_edited_in_a_notebook_takes_effect(monkeypatch):
    def start(key):
        return jnp.array(FUEL)

    def step(key, state, action):
        return state - 1, GAIN * state, state == 1

    env = lsrl.envs.environment(
        lambda key: jnp.array(2.0), step, num_actions=1, observe=lambda state: SCALE * state
    )
    for name, number, obs, reward in [
        ("GAIN", 1.0, 3, 3),
        ("GAIN", 2.0, 3, 6),
        ("FUEL", 5.0, 5, 10),
        ("SCALE", 3.0, 15, 10),
    ]:
        monkeypatch.setitem(globals(), name, number)
        data = lsrl.collect(KEY, env, steps=1, start=start)
        assert (data.obs[0], data.reward[0]) == (obs, reward)


def test_grad_and_vmap_follow_an_environments_closure():
    assert jax.grad(value)(2.0) == 4.25
    assert jax.vmap(value)(jnp.array([1.0, 2.0])).tolist() == [4.25, 8.5]


def test_sampled_actions_give_a_return_no_gradient_and_exact_values_do():
    env, table = lsrl.envs.chain(4, (1, 2)), lsrl.features.tabular(4)

    def values(weights):
        policy = lsrl.linear_policy(table, weights, ()).with_rule(temperature=1.0)
        sampled = lsrl.evaluate(KEY, env, policy, episodes=2, horizon=5).returns.mean()
        return sampled, env.value(policy, discount=0.9)

    sampled, exact = jax.jit(jax.jacrev(values))(jnp.zeros((2, 4)))
    assert not sampled.any() and np.sign(exact[1]).tolist() == [1, 1, -1, -1]


def test_strict_promotion_rules():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert jax.eval_shape(everything, KEY).shape == (4,)
        envs = lsrl.envs
        for env in (envs.Pendulum(), envs.Maze(), envs.Bicycle(), envs.boyan_chain()[0]):
            jax.eval_shape(env.step, KEY, jax.eval_shape(env.reset, KEY), jnp.int32(0))


def test_rollouts_without_jit():
    with jax.disable_jit():
        assert value(1.0) == 4.25
        assert lsrl.rollout(KEY, countdown(1.0), horizon=2).reward.tolist() == [3, 2]


def check_shard_map():
    mesh = jax.make_mesh((2,), ("i",), axis_types=(jax.sharding.AxisType.Auto,))
    run = jax.shard_map(jax.vmap(everything), mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i"))
    gains = np.arange(1.0, 5)
    results = jax.jit(run)(jax.random.split(KEY, 4), gains)
    np.testing.assert_allclose(results, gains[:, None] * EVERYTHING)


def test_seeds_and_constants_shard_over_devices():
    code = "from tests.envs.test_jax_habits import check_shard_map; check_shard_map()"
    settings = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], env=settings, check=True
    )


def test_a_learner_refuses_gymnasium_and_a_mask_needs_masks():
    import gymnasium

    with pytest.raises(TypeError, match="call collect and fit"):
        lsrl.learn_online(KEY, gymnasium.make("CartPole-v1"), jnp.sin, discount=0.9, episodes=1)
    with pytest.raises(ValueError, match="action_mask"):
        lsrl.collect(KEY, lsrl.envs.Pendulum(), steps=2000, action_mask=True)
