"""Balancing a bicycle and riding it to a goal, as in §9.3 of Lagoudakis & Parr (2003)."""

import functools
import itertools

import jax
import matplotlib.pyplot as plt
import numpy as np
from common import METHODS, NAMES, keys, mean_and_error
from tqdm.auto import tqdm

import jaxlsrl as lsrl
from reproduce import output
from reproduce.trials import stacked, walks

BICYCLE = lsrl.envs.Bicycle()
ROWS = 100_000
RIDGE = 1e-6  # 1e-7 and 1e-5 did best on six logs that no trial uses
TRIALS, RIDES = 100, 2


@jax.tree_util.register_static
class Arrivals(lsrl.envs.Environment):
    """The bicycle, paid 1 for each step at the goal."""

    num_actions, horizon = BICYCLE.num_actions, BICYCLE.horizon
    reset, observe = BICYCLE.reset, BICYCLE.observe

    def step(self, key, state, action):
        after, _, fallen = BICYCLE.step(key, state, action)
        return after, BICYCLE.at_goal(after).astype(float), fallen


def learn(key, method, ridge=RIDGE):
    data = walks(key, BICYCLE, BICYCLE.perturbed, ROWS)
    return lsrl.fit(data, BICYCLE.features(), method=method, discount=0.8, ridge=ridge)


def measure(method, ridge):
    """For each trial, the share of rides that reach the goal, their mean steps, and iterations."""
    solutions = [learn(key, method, ridge) for key in keys(TRIALS)]
    ride = jax.vmap(lambda key, policy: lsrl.evaluate(key, Arrivals(), policy, episodes=RIDES))
    rides = jax.device_get(ride(keys(TRIALS, seed=2), stacked([s.policy for s in solutions])))
    iterations = [int(s.iterations) for s in solutions]
    return 100 * (rides.returns > 0).mean(axis=1), rides.lengths.mean(axis=1), iterations


@functools.cache
def route(method, trial):
    """The (2, steps) positions of one ride, as far as the goal. A log has only observations."""
    policy = learn(keys(TRIALS)[trial], method).policy
    states, fallen = jax.device_get(_ride(jax.random.key(trial), policy))
    over = fallen | np.asarray(jax.vmap(BICYCLE.at_goal)(states))
    return states[: over.argmax() + 1 if over.any() else None, 5:].T


@jax.jit
def _ride(key, policy):
    def step(state, key):
        state, _, fallen = BICYCLE.step(key, state, policy.action(BICYCLE.observe(state)))
        return state, (state, fallen)

    return jax.lax.scan(step, BICYCLE.reset(key), jax.random.split(key, BICYCLE.horizon))[1]


def draw_routes(ax, method, trials=10):
    for trial in range(trials):
        x, y = route(method, trial)
        ax.plot(x, y, color=output.COLORS[method], linewidth=1)
        ax.plot(x[-1], y[-1], "x", color=output.COLORS[method])
    ax.plot(0, 0, "ko", markersize=4)
    ax.plot(*BICYCLE.goal, "k*", markersize=12)
    ax.set(xlabel="metres")
    ax.set_aspect("equal", adjustable="datalim")


def table_and_routes():
    runs = list(itertools.product((RIDGE, None), METHODS))
    rows = []
    for ridge, method in tqdm(runs, "bicycle", leave=False):
        arrivals, steps, iterations = measure(method, ridge)
        rows.append(
            {
                "planner": NAMES[method],
                "ridge": ridge or "default",
                "reaches the goal, %": mean_and_error(arrivals),
                "steps balanced": mean_and_error(steps),
                "worst policy's steps": f"{steps.min():.0f}",
                "iterations": mean_and_error(iterations, 1),
            }
        )
    published = ["LSPI, published", "", "about 95", "about 70000", "36000 or more", "6 to 8"]
    output.table("bicycle", [dict(zip(rows[0], published, strict=True)), *rows])

    _, axes = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
    for ax, method in zip(axes, METHODS, strict=True):
        draw_routes(ax, method)
        ax.set_title(f"{NAMES[method]}, from each of ten logs")
    output.picture("bicycle")
