"""The figures of docs/gradients.md. Name sections to run only those."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from common import METHODS, NAMES, balanced, best_time, markdown, run_sections
from workloads import pendulum, plane

import jaxlsrl as lsrl

ENV = lsrl.envs.Pendulum()


def cost():
    def loss(features, data, method, limit=25):
        solution = lsrl.fit(
            data, features, method=method, discount=0.9, max_iterations=limit, history=False
        )
        return solution.policy.q(data.obs[:100]).mean()

    rows = []
    for name, workload in [("pendulum", pendulum(0)), ("plane", plane(0))]:
        data = lsrl.Transitions(*workload[:5], num_actions=workload.num_actions)
        inputs = (lsrl.features.rbf(workload.centers, workload.width), data)
        for method in METHODS:
            value = partial(loss, method=method)
            fit, both = (
                jax.jit(f).lower(*inputs).compile() for f in (value, jax.value_and_grad(value))
            )
            ratio = best_time(partial(both, *inputs), 3) / best_time(partial(fit, *inputs), 2)
            rows.append(
                {"workload": name, "planner": NAMES[method], "value and gradient / fit": ratio}
            )
    print(markdown(rows))
    for limit in (25, 1000):
        program = (
            jax.jit(jax.grad(partial(loss, method="lspi", limit=limit))).lower(*inputs).compile()
        )
        print(
            f"LSPI's gradient on plane, {limit} iterations: {program.memory_analysis().temp_size_in_bytes / 1e6:.1f} MB"
        )


def feature_learning():
    def trial(key, width):
        data, before = lsrl.collect(key, ENV, steps=2000, episodes=200), ENV.features(width)
        after = lsrl.learn_features(key, data, before).features
        fits = {"before": before, "after": after}
        return {
            k: balanced(key, lsrl.fit(data, f, method="lam", discount=0.95).policy)
            for k, f in fits.items()
        }

    widths = [10.0, 0.1, 1.0]
    results = lsrl.sweep(trial, 20, {"width": widths})
    rows = [
        {"starting width": width}
        | {
            f"{f.__name__} {k}": round(float(f(results[k][results["width"] == width])))
            for f in (np.median, np.mean)
            for k in ("before", "after")
        }
        for width in widths
    ]
    print(markdown(rows))


def reward_recovery():
    """The likelihood of an optimal demonstrator's actions under a Boltzmann planner."""
    env, _ = lsrl.envs.paper_chain("lam-50")
    data, q = env.expected_rows(), env.optimal_q(discount=0.9)
    shown = q.argmax(axis=1)

    def policy(reward, **rule):
        rows = data.replace(reward=reward[data.obs])
        return lsrl.lspi(
            rows, lsrl.features.tabular(50), discount=0.9, max_iterations=100, **rule
        ).policy

    def loss(reward):
        return -jnp.log(
            policy(reward, temperature=0.1).probabilities(env.states)[env.states, shown]
        ).mean()

    reward, optimizer, gradient = jnp.zeros(50), optax.adam(0.01), jax.jit(jax.grad(loss))
    state = optimizer.init(reward)
    for _ in range(200):
        update, state = optimizer.update(gradient(reward), state)
        reward += update
    print(
        f"The recovered reward gives the demonstrator's action in {(policy(reward).action(env.states) == shown).sum()} of 50 states."
    )


def influence():
    """Rows ranked by the slope of a held-out loss in their weights, with 20 rewards off by 2."""
    chain, _ = lsrl.envs.paper_chain("lam-50")
    problems = {"chain": (chain, lsrl.features.tabular(50)), "pendulum": (ENV, ENV.features())}

    def trial(key, problem, discount):
        (env, features), (log_key, test_key, error_key) = (
            problems[problem],
            jax.random.split(key, 3),
        )
        data, test = (lsrl.collect(k, env, steps=5000) for k in (log_key, test_key))
        planted = jax.random.choice(error_key, 5000, (20,), replace=False)
        data = data.replace(reward=data.reward.at[planted].add(2.0))

        def held_out_loss(weight):
            policy = lsrl.lspi(data.replace(weight=weight), features, discount=discount).policy
            target = test.reward + discount * ~test.terminal * policy.q(test.next_obs).max(axis=1)
            return ((policy.q(test.obs)[jnp.arange(5000), test.action] - target) ** 2).mean()

        ranked = jnp.argsort(-jax.grad(held_out_loss)(data.weight))
        return jnp.isin(planted, ranked[:40]).sum()

    results = lsrl.sweep(trial, 10, {"problem": list(problems), "discount": [0.9, 0.0]})
    for i in range(0, 40, 10):
        found = results["result"][i : i + 10]
        print(
            f"{results['problem'][i]}, discount {results['discount'][i]}: {found} of 20 are in the top 40"
        )


if __name__ == "__main__":
    run_sections(cost, feature_learning, reward_recovery, influence)
