"""The continuous maze. Its geometry is ours."""

import functools
import itertools
from typing import NamedTuple

import jax
import matplotlib.pyplot as plt
import numpy as np
from common import METHODS, NAMES, keys, mean_and_error
from scipy.stats import qmc
from tqdm.auto import tqdm

import jaxlsrl as lsrl
from jaxlsrl.envs.maze import Heading
from reproduce import output
from reproduce.maze_optimum import solve_on_grid
from reproduce.trials import stacked, walks

MAZE = lsrl.envs.Maze()
SIZES = (10_000, 30_000, 100_000)
TRIALS, STEPS = 30, 50_000
# The features, discounts and ridges were chosen on logs that no trial uses.
PAPER_COUNT = 100
PAPER_SETTINGS = {"sppi": (0.35, 0.1), "lam": (0.7, 1e-4), "lspi": (0.7, 1e-4)}  # width, ridge
FINER_WIDTHS = {200: (0.3, 0.38), 400: (0.25, 0.3)}  # in position and in heading, by count
FINER_METHODS = ("sppi", "lam")  # LSPI would take minutes more


class Finer(NamedTuple):
    """Gaussians that sum to 1, which spares the values a ripple from one centre to the next."""

    gaussians: lsrl.features.FeatureMap

    @staticmethod
    def of(count):
        """The centres follow a Halton sequence, as random ones leave gaps."""
        states = qmc.Halton(3, seed=2).random(count) * [1, 1, 2 * np.pi]
        widths = np.repeat(FINER_WIDTHS[count], 2)
        return Finer(lsrl.features.rbf(jax.vmap(Heading())(states), widths, constant=False))

    def __call__(self, obs):
        phi = self.gaussians(Heading()(obs))
        return phi / phi.sum()


def methods_for(count):
    return METHODS if count == PAPER_COUNT else FINER_METHODS


def log_and_key(rows, trial):
    log_key, feature_key = jax.random.split(keys(TRIALS)[trial])
    return walks(log_key, MAZE, MAZE.anywhere, rows), feature_key


@functools.lru_cache(1)  # the planners take turns on it
def finer_summary(count, rows, trial):
    data = log_and_key(rows, trial)[0]
    return lsrl.summarize(data, Finer.of(count)), data.obs[::5]


@functools.cache
def learn(count, rows, trial, method):
    if count == PAPER_COUNT:
        (data, key), (width, ridge) = log_and_key(rows, trial), PAPER_SETTINGS[method]
        features = MAZE.features(key, count, width)
        return lsrl.fit(data, features, method=method, discount=0.9, ridge=ridge).policy
    moments, support = finer_summary(count, rows, trial)
    plan = lsrl.sppi if method == "sppi" else functools.partial(lsrl.lam_api, support=support)
    return plan(moments, discount=0.93, ridge=1e-5, history=False).policy


def average_rewards(policies):
    def one(key, policy):
        return lsrl.evaluate(key, MAZE, policy, episodes=1, horizon=STEPS).returns[0] / STEPS

    return np.asarray(jax.vmap(one)(keys(len(policies), seed=2), stacked(policies)))


def measure(count, rows, epsilon):
    """For each planner, the average reward in each trial."""
    methods = methods_for(count)
    runs = tqdm(list(itertools.product(range(TRIALS), methods)), f"{count} features", leave=False)
    policies = [learn(count, rows, *run).with_rule(epsilon=epsilon) for run in runs]
    return dict(zip(methods, average_rewards(policies).reshape(TRIALS, -1).T, strict=True))


@functools.cache
def optimum():
    return solve_on_grid(MAZE, discount=0.95)


def draw_paths(ax, count):
    """The greedy policies of the first trial, and the optimum."""
    policies = {NAMES[m]: learn(count, SIZES[-1], 0, m) for m in methods_for(count)}
    run = functools.partial(lsrl.rollout, jax.random.key(3), MAZE, horizon=100)
    paths = {name: run(policy) for name, policy in (policies | {"optimum": optimum()}).items()}
    ax.set_prop_cycle(color=[*(output.COLORS[m] for m in methods_for(count)), "k"])
    lsrl.plot.maze_paths(MAZE, paths, ax=ax)


def sppi_figures_5_and_6():
    counts = (PAPER_COUNT, *FINER_WIDTHS)
    panels = {
        "The paper's features, ε = 0.2": ("rows", {n: (PAPER_COUNT, n, 0.2) for n in SIZES}),
        "The paper's features, greedy": ("rows", {n: (PAPER_COUNT, n, None) for n in SIZES}),
        "Finer features, greedy": ("features", {n: (n, SIZES[-1], None) for n in counts}),
    }
    runs = dict.fromkeys(run for _, points in panels.values() for run in points.values())
    results = {run: measure(*run) for run in runs}
    random, best = average_rewards([None] * TRIALS), average_rewards([optimum()])[0]

    _, axes = plt.subplots(1, 3, figsize=(12, 3.5), layout="constrained", sharey=True)
    for ax, (title, (label, points)) in zip(axes, panels.items(), strict=True):
        ax.axhline(best, color="k", linestyle="--", linewidth=1, label="optimum")
        ax.axhline(random.mean(), color="0.5", linestyle=":", label="random")
        shown = [results[run] for run in points.values()]
        curves = {NAMES[m]: [x[m] for x in shown] for m in shown[-1]}
        lsrl.plot.learning_curves(list(points), curves, ax=ax, xscale="log", xlabel=label)
        ax.set(title=title, xticks=list(points), xticklabels=[f"{x:,}" for x in points])
        ax.minorticks_off()
    axes[0].set(ylabel="average reward", ylim=(0, 1.03))
    output.picture("sppi_5")
    rows = [
        {"features": count, "rows": f"{size:,}", "acting": f"ε = {noise}" if noise else "greedy"}
        | {NAMES[m]: mean_and_error(rewards[m], 3) if m in rewards else "" for m in METHODS}
        for (count, size, noise), rewards in results.items()
    ]
    note = f"Random actions average {mean_and_error(random, 3)}, and the optimum {best:.4f}."
    output.table("sppi_5", rows, note)

    _, axes = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
    for ax, count in zip(axes, (PAPER_COUNT, counts[-1]), strict=True):
        draw_paths(ax, count)
        ax.set_title(f"{count} features, greedy")
    output.picture("sppi_6")
