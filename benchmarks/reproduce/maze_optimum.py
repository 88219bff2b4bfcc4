"""The best policy in the maze, by dynamic programming on a grid, with the true dynamics."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxlsrl as lsrl

SIDE, HEADINGS = 100, 24  # turns of 15° reach only 24 headings
BACKUPS = 200


class Lookahead(NamedTuple):
    """Tries each action in the true maze, and takes the one that lands best on the grid."""

    maze: lsrl.envs.Maze
    values: jax.Array  # discounted, for each cell

    def sample(self, key, obs):
        cells, rewards = outcomes(self.maze, obs)
        return jnp.argmax(rewards + self.values[cells])


def outcomes(maze, state):
    """The next cell and the reward of each action."""
    after, rewards, _ = jax.vmap(maze.step, (None, None, 0))(None, state, jnp.arange(4))
    x, y = jnp.minimum(after[:, :2] * SIDE, SIDE - 1).astype(int).T
    heading = jnp.round(after[:, 2] * HEADINGS / (2 * np.pi)).astype(int) % HEADINGS
    return (x * SIDE + y) * HEADINGS + heading, rewards


@jax.jit
def solve_on_grid(maze, discount):
    middles = (np.arange(SIDE) + 0.5) / SIDE
    states = lsrl.features.grid(middles, middles, np.arange(HEADINGS) * 2 * np.pi / HEADINGS)
    cells, rewards = jax.vmap(outcomes, (None, 0))(maze, jnp.asarray(states))

    def backup(_, values):
        return discount * (rewards + values[cells]).max(axis=1)

    return Lookahead(maze, jax.lax.fori_loop(0, BACKUPS, backup, jnp.zeros(len(states))))
