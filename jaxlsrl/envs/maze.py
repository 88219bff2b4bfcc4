"""The SPPI paper's continuous maze. The paper gives no geometry, so this one is ours."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl._jax.registry import saved_as
from jaxlsrl._jax.types import Numbers, Scalar
from jaxlsrl.envs.base import Environment, Outcome
from jaxlsrl.features import FeatureMap, compose, rbf

_TURN = np.pi / 12


def _blocks() -> np.ndarray:
    return np.array([[[0.4, 0.25], [0.65, 0.55]], [[0.0, 0.65], [0.2, 1.0]]])


@pytree
class Maze(Environment[Array]):
    """A robot at (x, y, heading) in the unit square, with a route on either side of a block.

    The actions go forward, go back, turn left and turn right by 15°. A move that would touch a
    wall does not happen. The reward is a Gaussian of the distance to the goal, with peak 1.

    Attributes:
        blocks: (blocks, 2, 2), the low and the high corner of each.
        origin: the (x, y, heading) at which episodes start.
        goal: its (x, y).
        stride: the length of a move.
        reward_width: the standard deviation of the reward's Gaussian.
        horizon: the time limit of an episode.

    Example:
        >>> lsrl.envs.Maze(goal=(0.9, 0.1)).num_actions
        4
    """

    blocks: Numbers = dataclasses.field(default_factory=_blocks)
    origin: Numbers = (0.1, 0.1, 0.0)
    goal: Numbers = (0.8, 0.8)
    stride: Scalar = 0.15
    reward_width: Scalar = 0.4
    horizon: int = static(default=100)

    @property
    def num_actions(self) -> int:
        return 4

    def features(self, key: Array, count: int = 100, width: Scalar = 0.5) -> FeatureMap:
        """`count` Gaussians around random states, with the heading as a point on a circle."""
        centers = jax.vmap(self.anywhere)(jax.random.split(key, count))
        return compose(Heading(), rbf(jax.vmap(Heading())(centers), width, constant=False))

    def reset(self, key: Array) -> Array:
        return jnp.asarray(self.origin, float)

    def anywhere(self, key: Array) -> Array:
        """A uniformly random state outside the blocks, for `collect(start=...)`."""
        tries = jax.random.uniform(key, (12, 3))
        free = ~jax.vmap(lambda x: self._blocked(x[:2], x[:2]))(tries)
        found = tries[free.argmax()] * jnp.array([1, 1, 2 * np.pi])
        return jnp.where(free.any(), found, self.reset(key))

    def step(self, key: Array, state: Array, action: Array) -> Outcome[Array]:
        position, heading = state[:2], state[2]
        gear, turn = jnp.array([[1, -1, 0, 0], [0, 0, 1, -1]], state.dtype)[:, action]
        target = position + gear * self.stride * jnp.stack([jnp.cos(heading), jnp.sin(heading)])
        position = jnp.where(self._blocked(position, target), position, target)
        distance = ((position - jnp.asarray(self.goal, state.dtype)) ** 2).sum()
        after = jnp.append(position, (heading + turn * _TURN) % (2 * np.pi))
        return after, jnp.exp(-distance / (2 * self.reward_width**2)), jnp.array(False)

    def _blocked(self, start: Array, end: Array) -> Array:
        """Whether the segment leaves the square, or is within a block on both axes at once."""
        direction = jnp.where(end == start, 1e-12, end - start)
        crossings = (jnp.asarray(self.blocks, start.dtype) - start[None, None]) / direction[
            None, None
        ]
        enters, leaves = crossings.min(axis=1).max(axis=1), crossings.max(axis=1).min(axis=1)
        hits = jnp.maximum(enters, 0) <= jnp.minimum(leaves, 1)
        return hits.any() | ((end < 0) | (end > 1)).any()


@saved_as("heading")
@pytree
class Heading:
    """(x, y, θ) as (x, y, 0.8 cos θ, 0.8 sin θ)."""

    def __call__(self, obs: Array) -> Array:
        return jnp.stack([obs[0], obs[1], 0.8 * jnp.cos(obs[2]), 0.8 * jnp.sin(obs[2])])
