import jax
import numpy as np

import jaxlsrl as lsrl

KEY = jax.random.key(0)


def test_sarsa_finds_the_optimal_chain_policy():
    env, _ = lsrl.envs.paper_chain("lam-4")
    features = lsrl.features.tabular(4)
    policy = lsrl.sarsa(KEY, env, features, steps=40_000, discount=0.9, step_size=0.02, epsilon=0.3)
    assert policy.action(env.states).tolist() == [1, 1, 0, 0]
    exact = env.q_values(policy.with_rule(epsilon=0.3), discount=0.9)
    np.testing.assert_allclose(policy.q(env.states), exact, atol=0.3)


def test_the_online_agent_balances_and_recovers_from_a_reversed_force():
    def trial(key):
        agent, lengths = None, []
        for env in (lsrl.envs.Pendulum(), lsrl.envs.Pendulum(force=-50.0)):
            options = {"discount": 0.95, "episodes": 80, "forgetting": 0.9, "agent": agent}
            agent = lsrl.learn_online(key, env, env.features(), **options).agent
            lengths.append(
                lsrl.evaluate(key, env, agent.policy, episodes=1, horizon=500).lengths[0]
            )
        return lengths

    assert np.median(jax.vmap(trial)(jax.random.split(KEY, 5)), axis=1).tolist() == [500, 500]


def test_online_sppi_starts_from_a_prior():
    env, features = lsrl.envs.chain(4, (1, 2)), lsrl.features.tabular(4)
    prior = lsrl.summarize(env.expected_rows(100), features)
    run = lsrl.learn_online(
        KEY, env, features, discount=0.9, episodes=2, horizon=5, method="sppi", prior=prior
    )
    assert run.agent.policy.action(env.states).tolist() == [1, 1, 0, 0]
    assert round(run.agent.stream.moments.counts.sum()) == 810 and run.lengths.tolist() == [5, 5]
