"""The inverted pendulum on a cart, as in Lagoudakis & Parr (2003)."""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl._jax.random import for_one_draw
from jaxlsrl._jax.types import Scalar
from jaxlsrl.envs.base import Environment, Outcome
from jaxlsrl.features.smooth import RBF, grid, rbf


@pytree
class Pendulum(Environment[Array]):
    """Keep the pole up. The state is (θ, θ̇); the actions push with −force, 0 and +force.

    The step that takes |θ| past π/2 pays −1 and is terminal. The papers use a discount of 0.95.

    Attributes:
        force, noise_scale: in newtons.
        pole_mass, cart_mass, length, gravity, time_step: in SI units.
        noise: what is added to the force: "uniform" on ±`noise_scale` as in the papers' text, or
            "gaussian" with that standard deviation as in Lagoudakis & Parr's code.
        horizon: the time limit of an episode.

    Example:
        >>> lsrl.envs.Pendulum(pole_mass=3.0).reset(jax.random.key(0)).shape
        (2,)
    """

    force: Scalar = 50.0
    noise_scale: Scalar = 10.0
    pole_mass: Scalar = 2.0
    cart_mass: Scalar = 8.0
    length: Scalar = 0.5
    gravity: Scalar = 9.8
    time_step: Scalar = 0.1
    noise: Literal["uniform", "gaussian"] = static(default="uniform")
    horizon: int = static(default=3000)

    def __post_init__(self) -> None:
        if self.noise not in ("uniform", "gaussian"):
            raise ValueError(f"noise must be 'uniform' or 'gaussian', not {self.noise!r}.")

    @property
    def num_actions(self) -> int:
        return 3

    @staticmethod
    def features(width: Scalar = 1.0) -> RBF:
        """The papers' features: a constant and nine Gaussians."""
        return rbf(grid([-np.pi / 4, 0, np.pi / 4], [-1, 0, 1]), width)

    def reset(self, key: Array) -> Array:
        return jax.random.uniform(key, (2,), minval=-0.2, maxval=0.2)

    def step(self, key: Array, state: Array, action: Array) -> Outcome[Array]:
        key = for_one_draw(key)
        if self.noise == "gaussian":
            noise = jax.random.normal(key, dtype=state.dtype)
        else:
            noise = jax.random.uniform(key, dtype=state.dtype, minval=-1.0, maxval=1.0)
        push = self.force * (jnp.asarray(action, state.dtype) - 1) + self.noise_scale * noise
        # One Runge-Kutta step, on scalars so that a batch of pendulums vectorises.
        angle, speed, dt = state[0], state[1], self.time_step
        a1 = self._acceleration(angle, speed, push)
        v2 = speed + dt / 2 * a1
        a2 = self._acceleration(angle + dt / 2 * speed, v2, push)
        v3 = speed + dt / 2 * a2
        a3 = self._acceleration(angle + dt / 2 * v2, v3, push)
        v4 = speed + dt * a3
        a4 = self._acceleration(angle + dt * v3, v4, push)
        angle += dt / 6 * (speed + 2 * v2 + 2 * v3 + v4)
        speed += dt / 6 * (a1 + 2 * a2 + 2 * a3 + a4)
        fallen = jnp.abs(angle) > np.pi / 2
        return jnp.stack([angle, speed]), jnp.where(fallen, -1, 0).astype(state.dtype), fallen

    def _acceleration(self, angle: Array, speed: Array, push: Array) -> Array:
        alpha = 1 / (self.pole_mass + self.cart_mass)
        inertia = alpha * self.pole_mass * self.length
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        torque = self.gravity * sin - inertia * speed**2 * sin * cos - alpha * cos * push
        return torque / (4 * self.length / 3 - inertia * cos**2)
