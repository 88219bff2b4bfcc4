"""The time of SPPI's model and of one iteration, against one iteration of LSPI."""

from functools import partial

import jax
import matplotlib.pyplot as plt
import numpy as np
from common import best_time

import jaxlsrl as lsrl
from reproduce import output
from reproduce.trials import walks


def second_iteration(planner, *arguments):
    """The first may be free, and later ones move ever fewer rows."""
    problem, state = planner.init(*arguments, discount=0.9)
    return best_time(partial(planner.step, problem, planner.step(problem, state)), 0.5)


def sppi_figure_4():
    key, pendulum, maze = jax.random.key(0), lsrl.envs.Pendulum(), lsrl.envs.Maze()
    chain, powers = lsrl.envs.paper_chain("sppi-50")
    problems = {
        "chain, 2,000 rows": (lsrl.collect(key, chain, steps=2000), powers),
        "pendulum, 8,600 rows": (lsrl.collect(key, pendulum, steps=8600), pendulum.features()),
        "maze, 100,000 rows": (walks(key, maze, maze.anywhere, 100_000), maze.features(key)),
    }
    rows = []
    for name, problem in problems.items():
        moments = lsrl.summarize(*problem)
        times = {
            "SPPI model, ms": best_time(partial(lsrl.summarize, *problem), 0.5),
            "SPPI iteration, ms": second_iteration(lsrl.planners.sppi, moments),
            "LSPI iteration, ms": second_iteration(lsrl.planners.lspi, *problem),
        }
        rows.append({"domain": name} | {label: 1e3 * x for label, x in times.items()})
    _, ax = plt.subplots(figsize=(7.5, 3.5), layout="constrained")
    for i, label in enumerate(list(rows[0])[1:]):
        ax.bar(np.arange(3) + 0.27 * (i - 1), [row[label] for row in rows], 0.27, label=label[:-4])
    ax.set(xticks=range(3), xticklabels=problems, ylabel="milliseconds", yscale="log")
    output.picture("sppi_4")
    output.table("sppi_4", rows)
