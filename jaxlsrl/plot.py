"""Pictures of results, on matplotlib (the `plot` extra). Each function returns its axes."""

import dataclasses
import math
from collections.abc import Hashable, Mapping, Sequence

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_hex
from matplotlib.patches import Patch, Rectangle

from jaxlsrl._jax.types import Numbers
from jaxlsrl.data import coverage
from jaxlsrl.data.space import Observations
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.envs.maze import Maze
from jaxlsrl.features.smooth import grid
from jaxlsrl.planners.core.solution import History, Solution
from jaxlsrl.policy import LinearPolicy

__all__ = [
    "action_values",
    "convergence",
    "iterations",
    "learning_curves",
    "maze_paths",
    "policy_map",
]

_NO_ACTION = "0.85"  # the grey of states where Q is NaN
_SIDE = 200  # the cells along each side of a policy map


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(figsize=(5.5, 3.8), layout="constrained")[1] if ax is None else ax


def _legend(ax: Axes, handles: Sequence[Patch] | None = None) -> None:
    """Beside the axes, where it hides no data."""
    ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _names(policy: LinearPolicy, names: Sequence[Hashable] | None) -> list[str]:
    if names is not None and len(names) != policy.num_actions:
        raise ValueError(f"There are {len(names)} names for {policy.num_actions} actions.")
    default = policy.space.labels or range(policy.num_actions)
    return [str(x) for x in (default if names is None else names)]


def _colors(count: int) -> list[str]:
    """A colour for each action, and a last one for the action −1."""
    if count <= len(plt.rcParams["axes.prop_cycle"]):
        return [*(f"C{a}" for a in range(count)), _NO_ACTION]
    return [*map(to_hex, plt.colormaps["turbo"](np.linspace(0, 1, count))), _NO_ACTION]


def _history(solution: Solution) -> History:
    if solution.history is None or solution.status.ndim:
        raise ValueError("This needs one solution, made with history=True.")
    return solution.history


def learning_curves(
    x: Numbers, curves: Mapping[str, Numbers], *, ax: Axes | None = None, **labels: object
) -> Axes:
    """Draws means over trials, with 95% intervals that stop at the lowest and highest result.

    Args:
        x: (points,) the horizontal positions.
        curves: for each name, its (points, trials) results.
        ax: the axes to draw on; by default a new figure's.
        labels: settings for `ax.set`, such as `xlabel`.

    Returns:
        The axes.

    Example:
        >>> ax = lsrl.plot.learning_curves([10, 100], {"LSPI": [[1, 3], [8, 9]]}, xlabel="rows")
    """
    ax, x = _axes(ax), np.asarray(x)
    results = {name: np.asarray(values, float) for name, values in curves.items()}
    seen = [values[np.isfinite(values)] for values in results.values()]
    low = min((values.min(initial=np.inf) for values in seen), default=np.inf)
    high = max((values.max(initial=-np.inf) for values in seen), default=-np.inf)
    for name, values in results.items():
        mean = values.mean(axis=1)
        margin = 1.96 * values.std(axis=1) / math.sqrt(max(values.shape[1] - 1, 1))
        (line,) = ax.plot(x, mean, marker="o", markersize=3, label=name)
        band = np.clip([mean - margin, mean + margin], low, high)
        ax.fill_between(x, *band, color=line.get_color(), alpha=0.2, lw=0)
    ax.set(**labels)
    _legend(ax)
    return ax


def iterations(
    solution: Solution,
    states: Numbers,
    which: Sequence[int] | None = None,
    *,
    x: Numbers | None = None,
    names: Sequence[Hashable] | None = None,
    axes: Sequence[Axes] | None = None,
    linestyle: str = "-",
) -> Sequence[Axes]:
    """Draws `action_values` for several iterations, side by side.

    Args:
        solution: a planner's result, with its history.
        states: (S, ...) observations.
        which: the iterations, counted from 1; by default up to the first six. A number past the
            end of the run shows its last iteration.
        x, names, linestyle: as in `action_values`.
        axes: the axes for each panel; by default a new figure's.

    Returns:
        The axes of the panels.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> solution = lsrl.lspi(env.expected_rows(), features, discount=0.9)
        >>> axes = lsrl.plot.iterations(solution, env.states, [1, 2])
    """
    history, names = _history(solution), _names(solution.policy, names)
    which = (
        range(1, min(int(solution.iterations), len(history.weights), 6) + 1)
        if which is None
        else which
    )
    if not all(1 <= k <= len(history.weights) for k in which):
        raise ValueError(f"Iterations count from 1 to {len(history.weights)}, not {which}.")
    if axes is None:
        size = (3.2 * len(which), 3)
        axes = plt.subplots(1, len(which), figsize=size, layout="constrained", squeeze=False)[1][0]
    for ax, k in zip(axes, which, strict=True):
        policy = dataclasses.replace(
            solution.policy, weights=history.weights[k - 1], preferences=None
        )
        action_values(policy, states, x=x, names=names, ax=ax, linestyle=linestyle)
        ax.set_title(f"iteration {min(k, int(solution.iterations))}")
    _legend(axes[-1])
    return axes


def action_values(
    policy: LinearPolicy,
    states: Numbers,
    *,
    x: Numbers | None = None,
    names: Sequence[Hashable] | None = None,
    ax: Axes | None = None,
    linestyle: str = "-",
) -> Axes:
    """Draws each action's value over some states, with the greedy action as a strip below.

    Args:
        policy: one policy. The strip is grey where it has no action, as after a failed fit.
        states: (S, ...) observations.
        x: (S,) their horizontal positions; by default the states themselves.
        names: of the actions; by default their labels.
        ax: the axes to draw on; by default a new figure's.
        linestyle: in matplotlib's notation.

    Returns:
        The axes.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> solution = lsrl.lspi(env.expected_rows(), features, discount=0.9)
        >>> ax = lsrl.plot.action_values(solution.policy, env.states, names=["left", "right"])
    """
    ax, x = _axes(ax), np.asarray(states if x is None else x)
    q, action = np.asarray(policy.q(states)), np.asarray(policy.action(states))
    colors = _colors(policy.num_actions)
    for a, name in enumerate(_names(policy, names)):
        ax.plot(x, q[:, a], linestyle, color=colors[a], label=name)
    strip = [colors[a] for a in action]
    ax.scatter(x, [0.03] * len(x), c=strip, marker="s", s=14, transform=ax.get_xaxis_transform())
    ax.margins(y=0.12)
    ax.set(xlabel="state", ylabel="Q")
    return ax


def policy_map(
    policy: LinearPolicy,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    *,
    data: Transitions | Observations | None = None,
    dimensions: tuple[int, int] = (0, 1),
    at: Numbers | None = None,
    names: Sequence[Hashable] | None = None,
    ax: Axes | None = None,
    **labels: object,
) -> Axes:
    """Paints the greedy action over two dimensions of the observation.

    Args:
        policy: one policy. The map is grey where it has no action, as after a failed fit.
        xlim, ylim: the range of each of the two dimensions; by default that of `data`.
        data: the log, or its observations. Dots show some of its rows, and the map fades away
            from them, where the policy is only a guess.
        dimensions: which go across and up.
        at: an observation, or one number, that gives the other dimensions. By default they are
            those of the row of `data` that is nearest on the map, or else 0.
        names: of the actions; by default their labels.
        ax: the axes to draw on; by default a new figure's.
        labels: settings for `ax.set`, such as `xlabel`.

    Returns:
        The axes.

    Example:
        >>> policy = lsrl.linear_policy(lsrl.features.precomputed(), np.eye(2), obs_shape=(2,))
        >>> logged = np.random.default_rng(0).normal(size=(500, 2))
        >>> ax = lsrl.plot.policy_map(policy, data=logged, xlabel="angle", ylabel="speed")
    """
    shape, names = policy.space.obs_shape, _names(policy, names)
    if len(shape) != 1 or shape[0] < 2 or policy.space.encoded:
        raise ValueError("A policy map needs observations that are vectors of 2 or more numbers.")
    rows = None if data is None else coverage.logged_rows(data, policy.space)
    limits = [
        coverage.limits(None if rows is None else rows[:, dimension], given)
        for dimension, given in zip(dimensions, (xlim, ylim), strict=True)
    ]
    ax, opacity = _axes(ax), np.ones((_SIDE, _SIDE))
    obs = np.full((_SIDE * _SIDE, *shape), 0.0 if at is None else at, float)
    if rows is not None:
        nearest, distance = coverage.nearest_rows(rows[:, dimensions], limits, _SIDE)
        opacity = 0.12 + 0.88 * np.exp(-((distance / 0.025) ** 2))
        obs = rows[nearest.ravel()] if at is None else obs
        dots = np.random.default_rng(0).choice(rows, min(len(rows), 1000), replace=False)
        ax.scatter(
            dots[:, dimensions[0]], dots[:, dimensions[1]], s=1.5, c="k", alpha=0.4, linewidths=0
        )
    obs[:, dimensions] = grid(*(np.linspace(*x, _SIDE) for x in limits))
    action = np.asarray(policy.action(obs)).reshape(_SIDE, _SIDE).T
    colors = _colors(policy.num_actions)
    ax.imshow(
        np.ma.masked_less(action, 0),
        ListedColormap(colors[:-1]).with_extremes(bad=_NO_ACTION),
        vmin=-0.5,
        vmax=policy.num_actions - 0.5,
        alpha=None if rows is None else opacity.T,
        extent=(*limits[0], *limits[1]),
        origin="lower",
        aspect="auto",
        interpolation="nearest",
    )
    entries = [*names, "no action"] if (action < 0).any() else names
    _legend(ax, [Patch(color=colors[a], label=name) for a, name in enumerate(entries)])
    ax.set(**{"xlim": limits[0], "ylim": limits[1], **labels})
    return ax


def maze_paths(maze: Maze, paths: Mapping[str, Transitions], *, ax: Axes | None = None) -> Axes:
    """Draws a maze and paths through it. A cross marks where each ended.

    Args:
        maze: the environment.
        paths: for each name, an episode from `rollout`.
        ax: the axes to draw on; by default a new figure's.

    Returns:
        The axes.

    Example:
        >>> maze = lsrl.envs.Maze()
        >>> path = lsrl.rollout(jax.random.key(0), maze, horizon=5)
        >>> ax = lsrl.plot.maze_paths(maze, {"random": path})
    """
    ax = _axes(ax)
    for low, high in np.asarray(maze.blocks):
        ax.add_patch(Rectangle(low, *(high - low), color="0.6"))
    for name, path in paths.items():
        obs, next_obs, weight = jax.device_get((path.obs, path.next_obs, path.weight))
        positions = np.vstack([obs[:1], next_obs[weight > 0]])[:, :2].T
        (line,) = ax.plot(*positions, marker=".", label=name)
        ax.plot(*positions[:, -1], "x", color=line.get_color(), markersize=10)
    ax.plot(*np.asarray(maze.goal), "k*", markersize=14, label="goal")
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    _legend(ax)
    return ax


def convergence(solution: Solution, *, ax: Axes | None = None) -> Axes:
    """Draws the projected Bellman residual and the number of changed actions, by iteration.

    Args:
        solution: a planner's result, with its history.
        ax: the axes to draw on; by default a new figure's.

    Returns:
        The axes of the residual.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> solution = lsrl.lspi(env.expected_rows(), features, discount=0.9)
        >>> ax = lsrl.plot.convergence(solution)
    """
    ax, history = _axes(ax), _history(solution)
    count = min(int(solution.iterations), len(history.residual))
    steps, twin = np.arange(1, count + 1), ax.twinx()
    twin.bar(steps, history.changed[:count], color="C1", alpha=0.3)
    ax.set(zorder=twin.get_zorder() + 1, facecolor="none")  # the line goes over the bars
    twin.set_ylabel("changed actions", color="C1")
    ax.semilogy(steps, history.residual[:count], marker="o")
    ax.set_ylabel("projected Bellman residual", color="C0")
    ax.set_xlabel("iteration")
    return ax
