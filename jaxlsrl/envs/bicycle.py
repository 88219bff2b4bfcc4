"""Randløv & Alstrøm's bicycle (1998), with the task that Lagoudakis & Parr (2003, §9.3) set it.

The constants, the reward's scale and the random starts are those of the authors' simulators.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl._jax.random import for_one_draw
from jaxlsrl._jax.registry import saved_as
from jaxlsrl._jax.types import Numbers, Scalar
from jaxlsrl.envs.base import Environment, Outcome
from jaxlsrl.features.base import FeatureMap, flat_observation

# In SI units.
_GRAVITY, _TIME_STEP = 9.82, 0.01
_FRAME_MASS, _RIDER_MASS, _TYRE_MASS = 15.0, 60.0, 1.7
_WHEELBASE, _TYRE_RADIUS = 1.11, 0.34
_HEIGHT, _SETBACK = 0.94, 0.66  # of the centre of mass, above the ground and behind the front tyre
_RIDER_HEIGHT = _HEIGHT + 0.3
_MOST_STEER, _MOST_TILT = np.radians(80), np.pi / 15

_MASS = _FRAME_MASS + _RIDER_MASS
_TILT_INERTIA = 13 / 3 * _FRAME_MASS * _HEIGHT**2 + _RIDER_MASS * _RIDER_HEIGHT**2
_TYRE_INERTIA = _TYRE_MASS * _TYRE_RADIUS**2  # about its axle


@pytree
class Bicycle(Environment[Array]):
    """Stay upright, and ride to a goal that starts 1 km to the right.

    A policy sees (θ, θ̇, ω, ω̇, ψ): the handlebar's angle, the tilt, their rates, and the angle by
    which the bicycle points left of the goal. The state has the heading in place of ψ, and then the
    front tyre's (x, y). The actions do nothing, turn the handlebar right or left, or lean right or
    left.

    A step lasts 0.01 s. It pays 0.01 for each metre gained toward the goal, less the rise in
    (ω / 12°)². A tilt past 12° is terminal, and the goal is not. The paper's discount is 0.8.

    Attributes:
        torque: on the handlebar, in newton metres.
        lean: how far the rider moves sideways, in metres.
        noise_scale: each step adds up to this many metres to the lean, uniformly either way.
        speed: in metres a second.
        goal: its (x, y). The bicycle starts at (0, 0), along the y axis.
        goal_radius: see `at_goal`.
        horizon: the time limit of an episode. The default is 2 km of riding.

    Example:
        >>> bicycle = lsrl.envs.Bicycle()
        >>> round(float(bicycle.observe(bicycle.reset(jax.random.key(0)))[4]), 2)
        1.57
    """

    torque: Scalar = 2.0
    lean: Scalar = 0.02
    noise_scale: Scalar = 0.02
    speed: Scalar = 10 / 3.6
    goal: Numbers = (1000.0, 0.0)
    goal_radius: Scalar = 10.0
    horizon: int = static(default=72_000)

    @property
    def num_actions(self) -> int:
        return 5

    @staticmethod
    def features() -> FeatureMap:
        """The paper's 20 products of θ, θ̇, ω, ω̇, ψ, and the angle from facing away."""
        return BicycleFeatures()

    def reset(self, key: Array) -> Array:
        return jnp.array([0, 0, 0, 0, np.pi / 2, 0, 0])

    def perturbed(self, key: Array) -> Array:
        """A nearly upright start with any heading, for `collect(start=...)`."""
        spread = jnp.array([np.pi / 100, 0.1, np.pi / 1200, 0.05, np.pi, 0, 0])
        return spread * jax.random.uniform(key, spread.shape, minval=-1, maxval=1)

    def observe(self, state: Array) -> Array:
        east, north = self._to_goal(state)
        return jnp.stack([*state[:4], _wrapped(state[4] - jnp.arctan2(north, east))])

    def at_goal(self, state: Array) -> Array:
        """Whether the front tyre of one state is within `goal_radius` of the goal."""
        east, north = self._to_goal(state)
        return east**2 + north**2 <= self.goal_radius**2

    def step(self, key: Array, state: Array, action: Array) -> Outcome[Array]:
        steer, steer_rate, tilt, tilt_rate, heading, x, y = state
        turn, shift = jnp.array([[0, -1, 1, 0, 0], [0, 0, 0, -1, 1]], state.dtype)[:, action]
        noise = jax.random.uniform(for_one_draw(key), dtype=state.dtype, minval=-1.0, maxval=1.0)
        lean, spin = self.lean * shift + self.noise_scale * noise, self.speed / _TYRE_RADIUS

        # Euler's method, with the rates first. The spinning tyres couple tilt and steering.
        tipping = self._tilt_torque(steer, steer_rate, tilt + jnp.arctan(lean / _HEIGHT))
        steering = self.torque * turn - 1.5 * _TYRE_INERTIA * spin * tilt_rate
        tilt_rate += _TIME_STEP * tipping / _TILT_INERTIA
        steer_rate += _TIME_STEP * steering / (0.5 * _TYRE_INERTIA)
        next_tilt = tilt + _TIME_STEP * tilt_rate
        steer = jnp.clip(steer + _TIME_STEP * steer_rate, -_MOST_STEER, _MOST_STEER)

        stride = self.speed * _TIME_STEP
        swing = stride * jnp.sin(steer) / _WHEELBASE
        course = heading + steer + swing / 2
        dx, dy = stride * jnp.cos(course), stride * jnp.sin(course)
        reward = 0.01 * self._gain(state, dx, dy) + (tilt**2 - next_tilt**2) / _MOST_TILT**2
        place = _wrapped(heading + swing), x + dx, y + dy
        after = jnp.stack([steer, steer_rate, next_tilt, tilt_rate, *place])
        return after, reward, jnp.abs(next_tilt) > _MOST_TILT

    def _tilt_torque(self, steer: Array, steer_rate: Array, total_tilt: Array) -> Array:
        """Gravity, against the tyres' gyroscopic torque and the centrifugal force of the turn."""
        # Curvatures, not radii, so that riding straight needs no special case.
        front, back = jnp.sin(steer) / _WHEELBASE, jnp.tan(steer) / _WHEELBASE
        centre = back / jnp.sqrt(1 + ((_WHEELBASE - _SETBACK) * back) ** 2)
        outward = _TYRE_MASS * _TYRE_RADIUS * (front + back) + _MASS * _HEIGHT * centre
        righting = _TYRE_INERTIA * self.speed / _TYRE_RADIUS * steer_rate + self.speed**2 * outward
        return _MASS * _GRAVITY * _HEIGHT * jnp.sin(total_tilt) - jnp.cos(total_tilt) * righting

    def _to_goal(self, state: Array) -> tuple[Array, Array]:
        goal = jnp.asarray(self.goal, state.dtype)
        return goal[0] - state[5], goal[1] - state[6]

    def _gain(self, state: Array, dx: Scalar, dy: Scalar) -> Array:
        """The fall in distance, as (a² − b²) / (a + b): in float32, a − b would be mostly noise."""
        east, north = self._to_goal(state)
        before, after = jnp.hypot(east, north), jnp.hypot(east - dx, north - dy)
        return (dx * (2 * east - dx) + dy * (2 * north - dy)) / (before + after)


def _wrapped(angle: Array) -> Array:
    return angle - 2 * np.pi * jnp.round(angle / (2 * np.pi))


@saved_as("bicycle")
@pytree
class BicycleFeatures:
    """See `Bicycle.features`."""

    def __call__(self, obs: Array) -> Array:
        steer, steer_rate, tilt, tilt_rate, psi = flat_observation(obs, 5, "Bicycle.features")
        away = jnp.where(psi > 0, np.pi, -np.pi) - psi
        terms = [jnp.ones_like(tilt)]
        for angle, rate in [(tilt, tilt_rate), (steer, steer_rate)]:
            terms += [angle, rate, angle**2, rate**2, angle * rate]
        terms += [tilt * steer, tilt * steer**2, tilt**2 * steer]
        for angle in (psi, away):
            terms += [angle, angle**2, angle * steer]
        return jnp.stack(terms)
