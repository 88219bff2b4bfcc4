"""The README's picture."""

import jax
import matplotlib.pyplot as plt

import jaxlsrl as lsrl
from reproduce import bicycle, maze, output


def three_tasks():
    _, axes = plt.subplots(1, 3, figsize=(12, 3.1), layout="constrained", width_ratios=(1, 1, 1.4))
    env = lsrl.envs.Pendulum()
    data = lsrl.collect(jax.random.key(0), env, steps=8600)
    policy = lsrl.fit(data, env.features(), method="lam", discount=0.95).policy
    labels = {"xlabel": "angle", "ylabel": "speed", "title": "Pendulum: which way to push"}
    names = ["left", "none", "right"]
    lsrl.plot.policy_map(policy, (-0.4, 0.4), (-2, 2), data=data, names=names, ax=axes[0], **labels)
    maze.draw_paths(axes[1], 400)
    axes[1].set(title="Maze: routes toward the goal", xticks=[], yticks=[])
    bicycle.draw_routes(axes[2], "lspi")
    axes[2].set_title("Bicycle: rides by ten LSPI policies")
    output.picture("overview", shared_legend=False)
