"""Four rooms joined by doorways, with options that lead to them."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxlsrl.envs.finite import FiniteMDP, finite_mdp
from jaxlsrl.envs.options import Option

# Letters are the rooms' cells, and + is a doorway.
_PLAN = """
#############
#aaaaa#bbbbb#
#aaaaa#bbbbb#
#aaaaa+bbbbb#
#aaaaa#bbbbb#
#aaaaa#bbbbb#
##+####bbbbb#
#ccccc###+###
#ccccc#ddddd#
#ccccc#ddddd#
#ccccc+ddddd#
#ccccc#ddddd#
#############
"""
_MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])


def four_rooms(goal: tuple[int, int] = (9, 9), slip: float = 0.0) -> tuple[FiniteMDP, list[Option]]:
    """A 13 × 13 grid of four rooms, whose 104 free cells are the states, row by row.

    The actions go up, down, left and right. Reaching the goal pays 1 and ends the episode.

    Args:
        goal: its row and column, where the outer wall is at 0 and 12.
        slip: the chance that a move goes one of the other three ways.

    Returns:
        The MDP, and for `with_options` the eight options that lead from a room, or its other
        doorway, to one of its two doorways. Each stops on leaving the room.

    Example:
        >>> env, options = lsrl.envs.four_rooms()
        >>> env.num_states, len(options)
        (104, 8)
    """
    plan = np.array([list(line) for line in _PLAN.split()])
    cells, kind = np.argwhere(plan != "#"), plan[plan != "#"]
    states, at_goal = np.arange(len(cells)), (cells == goal).all(axis=1)
    if not at_goal.any():
        raise ValueError(f"goal {goal} is not a free cell of this grid:{_PLAN}")
    reached = (cells[:, None, None] + _MOVES[:, None] == cells).all(axis=3)
    after = np.where(reached.any(axis=2), reached.argmax(axis=2), states[:, None])
    moves = np.eye(len(cells))[after]
    transition = (1 - slip) * moves + slip * (moves.sum(axis=1, keepdims=True) - moves) / 3

    options = []
    for inside in (kind == room for room in "abcd"):
        doorways = (kind == "+") & inside[after].any(axis=1)
        for doorway in states[doorways]:
            distance = np.abs(cells - cells[doorway]).sum(axis=1)
            towards = np.where(inside | (states == doorway), distance, np.inf)[after].argmin(axis=1)
            tables = towards, ~inside, (inside | doorways) & (states != doorway)
            options.append(Option(*(Partial(_entry, jnp.asarray(x)) for x in tables)))
    return finite_mdp(transition, at_goal * np.ones_like(moves), terminal=at_goal), options


def _entry(table: Array, state: Array) -> Array:
    return table[state]
