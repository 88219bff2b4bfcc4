import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial

import jaxlsrl as lsrl

KEY = jax.random.key(0)
ENV = lsrl.envs.Pendulum()


def test_badly_scaled_widths_are_repaired():
    data = lsrl.collect(KEY, ENV, steps=2000)
    learned = jax.vmap(lambda width: lsrl.learn_features(KEY, data, ENV.features(width)))(
        jnp.array([0.1, 10, 1])
    )
    assert ((learned.features.width > 0.5) & (learned.features.width < 2)).all()
    np.testing.assert_array_equal(learned.features.centers[2], ENV.features().centers)
    policies = jax.vmap(lambda f: lsrl.fit(data, f, method="lam", discount=0.95).policy)(
        learned.features
    )
    assert (
        jax.vmap(lambda p: lsrl.evaluate(KEY, ENV, p, episodes=5, horizon=500).lengths)(
            policies
        ).mean()
        > 400
    )


def network(layer, obs):
    return jnp.append(jnp.tanh(layer["weights"] @ obs + layer["bias"]), 1)


def test_a_network_with_another_optimizer_and_objective():
    def objective(features, train, test):
        return lsrl.prediction_loss(features, train, test, discount=0.8)

    layer = {"weights": np.random.default_rng(0).normal(size=(4, 2)) * 0.1, "bias": np.zeros(4)}
    data = lsrl.collect(KEY, ENV, steps=2000)
    learned = lsrl.learn_features(
        KEY,
        data,
        Partial(network, layer),
        optimizer=optax.rmsprop(0.02),
        objective=objective,
        steps=100,
    )
    assert (
        learned.losses.shape == (100,)
        and learned.losses[-10:].mean() < learned.losses[:3].mean() - 0.5
    )
