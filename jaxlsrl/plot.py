"""Pictures of results, on matplotlib (the `plot` extra). Each function returns its axes."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch, Rectangle

from jaxlsrl.data.transitions import Transitions
from jaxlsrl.envs.maze import Maze
from jaxlsrl.features.smooth import grid
from jaxlsrl.planners.core.solution import History, Solution
from jaxlsrl.policy import LinearPolicy


def _axes(ax: Any) -> Any:
    return plt.subplots(figsize=(5.5, 3.8), layout="constrained")[1] if ax is None else ax


def _names(policy: LinearPolicy, names: Sequence[Any] | None) -> list[str]:
    return [str(x) for x in names or policy.space.labels or range(policy.num_actions)]


def _history(solution: Solution) -> History:
    if solution.history is None or solution.status.ndim:
        raise ValueError("This needs one solution, made with history=True.")
    return solution.history


def learning_curves(x: Any, curves: Mapping[str, Any], *, ax: Any = None, **labels: Any) -> Any:
    """For each (len(x), trials) array, its mean with a 95% interval. `labels` go to `ax.set`."""
    ax = _axes(ax)
    for name, values in curves.items():
        values = np.asarray(values, float)
        mean = values.mean(axis=1)
        margin = 1.96 * values.std(axis=1) / math.sqrt(max(values.shape[1] - 1, 1))
        (line,) = ax.plot(x, mean, marker="o", markersize=3, label=name)
        ax.fill_between(x, mean - margin, mean + margin, color=line.get_color(), alpha=0.2, lw=0)
    ax.set(**labels)
    ax.legend()
    return ax


def iterations(
    solution: Solution,
    states: Any,
    which: Sequence[int] | None = None,
    *,
    x: Any = None,
    names: Sequence[Any] | None = None,
    axes: Any = None,
    linestyle: str = "-",
) -> Any:
    """One panel an iteration: each action's value over `states`, with the greedy action below.

    Iterations count from 1. `x` places the states, and `names` names the actions.
    """
    history, names = _history(solution), _names(solution.policy, names)
    which = which or range(1, min(int(solution.iterations), 6) + 1)
    if axes is None:
        size = (3.2 * len(which), 3)
        axes = plt.subplots(1, len(which), figsize=size, layout="constrained", squeeze=False)[1][0]
    x = np.asarray(states if x is None else x)
    for ax, k in zip(axes, which, strict=True):
        policy = dataclasses.replace(solution.policy, weights=history.weights[k - 1])
        action_values(policy, states, x=x, names=names, ax=ax, linestyle=linestyle)
        ax.set_title(f"iteration {k}")
    axes[0].legend(fontsize="small")
    return axes


def action_values(
    policy: LinearPolicy,
    states: Any,
    *,
    x: Any = None,
    names: Sequence[Any] | None = None,
    ax: Any = None,
    linestyle: str = "-",
) -> Any:
    """Each action's value over `states`, with the greedy action as a strip below."""
    ax, x = _axes(ax), np.asarray(states if x is None else x)
    q, action = np.asarray(policy.q(states)), np.asarray(policy.action(states))
    for a, name in enumerate(_names(policy, names)):
        ax.plot(x, q[:, a], linestyle, color=f"C{a}", label=name)
    colors = [f"C{a}" for a in action]
    ax.scatter(
        x, np.full(len(x), 0.03), c=colors, marker="s", s=14, transform=ax.get_xaxis_transform()
    )
    ax.margins(y=0.12)
    ax.set(xlabel="state", ylabel="Q")
    return ax


def policy_map(
    policy: LinearPolicy,
    xlim: tuple[float, float],
    ylim: tuple[float, float],
    *,
    dimensions: tuple[int, int] = (0, 1),
    at: Any = 0.0,
    names: Sequence[Any] | None = None,
    ax: Any = None,
    **labels: Any,
) -> Any:
    """The greedy action over two `dimensions` of the observation, with the others as in `at`."""
    ax, side = _axes(ax), 200
    obs = np.full((side * side, *policy.space.obs_shape), at, float)
    obs[:, dimensions] = grid(np.linspace(*xlim, side), np.linspace(*ylim, side))
    action = np.asarray(policy.action(obs)).reshape(side, side).T
    colors = [f"C{a}" for a in range(policy.num_actions)]
    limits = {"vmin": -0.5, "vmax": len(colors) - 0.5, "extent": (*xlim, *ylim)}
    ax.imshow(
        action,
        ListedColormap(colors),
        origin="lower",
        aspect="auto",
        interpolation="nearest",
        **limits,
    )
    ax.legend(
        handles=[
            Patch(color=c, label=x) for c, x in zip(colors, _names(policy, names), strict=True)
        ]
    )
    ax.set(**labels)
    return ax


def maze_paths(maze: Maze, paths: Mapping[str, Transitions], *, ax: Any = None) -> Any:
    """The maze, and the path of each rollout. A cross marks where it ended."""
    ax = _axes(ax)
    for low, high in np.asarray(maze.blocks):
        ax.add_patch(Rectangle(low, *(high - low), color="0.6"))
    for name, path in paths.items():
        obs, next_obs, weight = jax.device_get((path.obs, path.next_obs, path.weight))
        positions = np.vstack([obs[:1], next_obs[weight > 0]])[:, :2].T
        (line,) = ax.plot(*positions, marker=".", label=name)
        ax.plot(*positions[:, -1], "x", color=line.get_color(), markersize=10)
    ax.plot(*maze.goal, "k*", markersize=14, label="goal")
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    ax.legend(fontsize="small", loc="upper center")
    return ax


def convergence(solution: Solution, *, ax: Any = None) -> Any:
    """The projected Bellman residual and the number of changed actions, by iteration."""
    ax, history, count = _axes(ax), _history(solution), int(solution.iterations)
    steps, twin = np.arange(1, count + 1), ax.twinx()
    twin.bar(steps, history.changed[:count], color="C1", alpha=0.3)
    twin.set_ylabel("changed actions", color="C1")
    ax.semilogy(steps, history.residual[:count], marker="o")
    ax.set_ylabel("projected Bellman residual", color="C0")
    ax.set_xlabel("iteration")
    return ax
