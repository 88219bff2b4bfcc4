"""Random MDPs and chain walks."""

import dataclasses

import jax
import matplotlib.pyplot as plt
import numpy as np
from common import NAMES, mean_and_error

import jaxlsrl as lsrl
from reproduce import output


def random_problem(key, tabular):
    mdp_key, feature_key = jax.random.split(key)
    table = jax.random.uniform(feature_key, (50, 25))
    return lsrl.envs.random_mdp(mdp_key), lsrl.features.tabular(
        50
    ) if tabular else lsrl.features.lookup(table)


PROBLEMS = {
    "random MDP, tabular": (lambda key: random_problem(key, True), 1000),
    "random MDP, 25 features": (lambda key: random_problem(key, False), 1000),
    "20-state chain": (lambda key: lsrl.envs.paper_chain("sppi-20"), 1000),
    "50-state chain": (lambda key: lsrl.envs.paper_chain("sppi-50"), 2000),
}


def average_rewards(key, problem):
    (make, steps), (make_key, log_key, test_key) = PROBLEMS[problem], jax.random.split(key, 3)
    env, features = make(make_key)
    data = lsrl.collect(log_key, env, steps=steps)
    policies = {
        m: lsrl.fit(data, features, method=m, discount=0.9).policy for m in ("sppi", "lspi")
    }
    return {
        m: lsrl.evaluate(test_key, env, p, episodes=1, horizon=1000).returns[0] / 1000
        for m, p in policies.items()
    }


def sppi_figure_2():
    results = lsrl.sweep(average_rewards, 50, {"problem": list(PROBLEMS)})
    rewards = {m: results[m].reshape(len(PROBLEMS), -1) for m in ("sppi", "lspi")}
    _, ax = plt.subplots(figsize=(7.5, 3.5), layout="constrained")
    for shift, (method, x) in zip((-0.2, 0.2), rewards.items(), strict=True):
        ax.bar(
            np.arange(4) + shift,
            x.mean(1),
            0.4,
            yerr=1.96 * x.std(1) / 7,
            label=NAMES[method],
            color=output.COLORS[method],
        )
    ax.set(
        xticks=range(4),
        xticklabels=[x.replace(", ", ",\n") for x in PROBLEMS],
        ylabel="average reward",
    )
    output.picture("sppi_2")
    columns = {
        "SPPI": rewards["sppi"],
        "LSPI": rewards["lspi"],
        "SPPI − LSPI": rewards["sppi"] - rewards["lspi"],
    }
    rows = [
        {"problem": p} | {k: mean_and_error(x[i], 3) for k, x in columns.items()}
        for i, p in enumerate(PROBLEMS)
    ]
    output.table("sppi_2", rows)


def at_iteration(solution, k, start):
    weights = solution.history.weights[k - 1] if k else start
    return dataclasses.replace(solution.policy, weights=weights)


def moves(policy, env):
    return "".join("LR"[action] for action in policy.action(env.states))


def draw_run(axes, chain, samples, method, ridge, which):
    """Draws some iterations, with 0 for the start, and gives their policies as table rows."""
    env, features = lsrl.envs.paper_chain(chain)
    data = env.expected_rows(samples)
    solution = lsrl.fit(data, features, method=method, discount=0.9, ridge=ridge)
    start = lsrl.linear_action_model(lsrl.summarize(data, features), ridge=ridge).f * (
        method == "lam"
    )
    rows = []
    for ax, k in zip(axes, which, strict=True):
        policy = at_iteration(solution, k, start)
        lsrl.plot.action_values(
            policy, env.states, x=env.states + 1, names=["left", "right"], ax=ax
        )
        ax.set_title(f"{NAMES[method]}, iteration {k}")
        run = {"planner": NAMES[method], "ridge": ridge, "settles at": int(solution.iterations)}
        rows.append(run | {"iteration": k, "policy": f"`{moves(policy, env)}`"})
    return rows


def panels(rows, columns):
    return plt.subplots(
        rows, columns, figsize=(3.1 * columns + 1, 2.7 * rows), layout="constrained", squeeze=False
    )[1]


@jax.enable_x64(True)
def lam_figure_1():
    axes = panels(2, 4)
    rows = draw_run(axes[0], "lam-4", 10, "lam", 0.01, range(4))
    rows += draw_run(axes[1], "lam-4", 10, "lspi", 0, range(4))
    output.picture("lam_1")
    output.table("lam_1", rows)


@jax.enable_x64(True)
def lam_figures_2_to_4():
    runs = {
        "lam_2": ("lspi", 0, (0, 1, 7)),
        "lam_3": ("lspi", 0, (8, 9, 14)),
        "lam_4": ("lam", 100, (0, 1, 2, 4)),
    }
    rows = []
    for name, run in runs.items():
        rows += draw_run(panels(1, len(run[2]))[0], "lam-50", 100, *run)
        output.picture(name)
    output.table("lam_2_to_4", rows)

    env, gaussians = lsrl.envs.paper_chain("lam-50")
    data, rows = env.expected_rows(100), []
    for name, features in [
        ("11 RBFs", gaussians),
        ("5 powers", lsrl.envs.paper_chain("sppi-50")[1]),
    ]:
        model = lsrl.linear_action_model(lsrl.summarize(data, features), ridge=100)
        reward = np.asarray(lsrl.features.dense(features, env.states) @ model.f[0])
        policy = lsrl.fit(data, features, method="lam", discount=0.9, ridge=100).policy
        peaks = f"{reward[:25].argmax() + 1} and {reward[25:].argmax() + 26}"
        value = float(env.value(policy, discount=0.9))
        rows.append(
            {
                "features": name,
                "predicted reward peaks": peaks,
                "mean value": value,
                "policy": f"`{moves(policy, env)}`",
            }
        )
    output.table("lam_polynomial", rows)
