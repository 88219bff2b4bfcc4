"""The continuous maze. Its geometry is ours."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from common import METHODS, NAMES, keys, mean_and_error
from tqdm.auto import tqdm

import jaxlsrl as lsrl
from reproduce import output

MAZE = lsrl.envs.Maze()
SIZES = (3000, 10_000, 30_000, 100_000)
# Every planner tries the same settings on the same logs, which the reported trials do not use.
SETTINGS = list(
    itertools.product((0.35, 0.5, 0.7), (1e-4, 1e-1), (0.9, 0.97))
)  # width, ridge, discount
TUNING_TRIALS = 2


@partial(jax.jit, static_argnums=1)
def walks(key, rows):
    """Random walks of 100 steps from uniform starts."""
    logs = jax.vmap(partial(lsrl.collect, env=MAZE, steps=100, start=MAZE.anywhere))(
        jax.random.split(key, rows // 100)
    )
    return jax.tree.map(lambda x: x.reshape(rows, *x.shape[2:]), logs)


def learn(key, rows, method, width, ridge, discount):
    log_key, feature_key = jax.random.split(key)
    features = MAZE.features(feature_key, width=width)
    return lsrl.fit(
        walks(log_key, rows), features, method=method, discount=discount, ridge=ridge
    ).policy


def average_rewards(policies, epsilon, steps=50_000):
    def one(key, policy):
        acting = policy and policy.with_rule(epsilon=epsilon)
        return lsrl.evaluate(key, MAZE, acting, episodes=1, horizon=steps).returns[0] / steps

    stacked = jax.tree.map(lambda *x: jnp.stack(x), *policies)
    return np.asarray(jax.vmap(one)(keys(len(policies), seed=2), stacked))


def tune(method):
    trials = tqdm(
        list(itertools.product(SETTINGS, keys(TUNING_TRIALS, seed=1))),
        f"tuning {method}",
        leave=False,
    )
    scores = average_rewards(
        [learn(key, SIZES[-1], method, *x) for x, key in trials], 0.2, steps=10_000
    )
    return SETTINGS[scores.reshape(len(SETTINGS), -1).mean(axis=1).argmax()]


def sppi_figures_5_and_6():
    settings = {method: tune(method) for method in METHODS}
    trials = tqdm(list(itertools.product(METHODS, SIZES, keys(30))), "maze", leave=False)
    policies = [learn(key, rows, method, *settings[method]) for method, rows, key in trials]
    rewards = {
        acting: average_rewards(policies, epsilon).reshape(len(METHODS), len(SIZES), -1)
        for acting, epsilon in [("ε = 0.2", 0.2), ("greedy", None)]
    }
    random = average_rewards([None] * 30, None)
    _, axes = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained", sharey=True)
    for ax, (acting, values) in zip(axes, rewards.items(), strict=True):
        ax.axhline(random.mean(), color="0.5", linestyle=":", label="random")
        named = {NAMES[m]: x for m, x in zip(METHODS, values, strict=True)}
        lsrl.plot.learning_curves(
            SIZES, named, ax=ax, xscale="log", xlabel="rows", ylabel="average reward", title=acting
        )
    output.picture("sppi_5")
    rows = [
        {"planner": NAMES[m], "width, ridge, discount": str(settings[m])[1:-1], "rows": f"{size:,}"}
        | {acting: mean_and_error(x[i, j], 3) for acting, x in rewards.items()}
        for (i, m), (j, size) in itertools.product(enumerate(METHODS), enumerate(SIZES))
    ]
    output.table(
        "sppi_5",
        [
            *rows,
            dict(zip(rows[0], ["random", "", "", *[mean_and_error(random, 3)] * 2], strict=True)),
        ],
    )

    first = dict(zip(METHODS, policies[(len(SIZES) - 1) * 30 :: len(SIZES) * 30], strict=True))
    _, axes = plt.subplots(1, 2, figsize=(8, 4), layout="constrained")
    for ax, epsilon in zip(axes, (0.2, None), strict=True):
        run = partial(lsrl.rollout, jax.random.key(3), MAZE, horizon=1000)
        lsrl.plot.maze_paths(
            MAZE, {NAMES[m]: run(p.with_rule(epsilon=epsilon)) for m, p in first.items()}, ax=ax
        )
        ax.set_title(f"ε = {epsilon}" if epsilon else "greedy")
    output.picture("sppi_6")
