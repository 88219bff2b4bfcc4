"""Options, from collecting them to planning with them."""

import jax
import numpy as np

import jaxlsrl as lsrl


def test_options_to_the_doorways_reach_the_optimal_values_in_fewer_backups():
    rooms, options = lsrl.envs.four_rooms()
    env, key = lsrl.envs.with_options(rooms, options, discount=0.9), jax.random.key(0)
    data = jax.device_get(lsrl.collect(key, env, steps=20_000))
    assert (data.duration[data.action < 4] == 1).all()
    np.testing.assert_allclose(data.reward, data.terminal * 0.9 ** (data.duration - 1), rtol=1e-5)

    optimal, free = np.zeros(104), ~np.asarray(rooms.terminal)
    moves, pays = np.asarray(rooms.transition) * free, np.asarray(rooms.transition) @ ~free
    for _ in range(20):
        optimal = (pays + 0.9 * moves @ optimal).max(axis=1) * free

    def backups(weight):
        solution = lsrl.fqi(data.replace(weight=weight), lsrl.features.tabular(104), discount=0.9)
        errors = np.abs(np.asarray(solution.history.weights).max(axis=1) - optimal).max(axis=1)
        assert errors[-1] < 1e-4
        return (errors < 1e-4).argmax() + 1, solution.policy

    (without, _), (with_options, policy) = backups(data.action < 4), backups(data.weight)
    assert without == 16  # the steps from the far corner
    assert with_options <= 8
    mixing_ties = policy.with_rule(temperature=1e-3)
    result = lsrl.evaluate(key, env, mixing_ties, episodes=4, horizon=30, discount=0.9, start=0)
    np.testing.assert_allclose(result.returns, optimal[0], rtol=1e-4)
    assert result.lengths.min() < 16
