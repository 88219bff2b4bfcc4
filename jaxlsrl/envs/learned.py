"""The papers' learned models as environments, whose states are feature vectors.

Act in them with `policy.on_features()`.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl.envs.base import Environment
from jaxlsrl.features.base import dense
from jaxlsrl.models.gaussian import GaussianModel, gaussian_model
from jaxlsrl.models.linear_action import LinearActionModel
from jaxlsrl.models.moments import Moments


@pytree
class GaussianMDP(Environment):
    """The generative model of the SPPI paper's Eq. 11 and 12; see `gaussian_mdp`."""

    model: GaussianModel
    horizon: int | None = static(default=None)

    @property
    def num_actions(self) -> int:
        return self.model.R.shape[-1] // self.model.m_next.shape[-1]

    def reset(self, key: Array) -> Array:
        return self.model.sample_state(key)

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, Array, Array]:
        return *self.model.sample(key, state, action), jnp.array(False)


def gaussian_mdp(moments: Moments, *, horizon: int | None = None) -> GaussianMDP:
    """The Gaussian MDP that fits the moments. It starts from a Gaussian fit to the logged φ(s)."""
    return GaussianMDP(gaussian_model(moments), horizon)


@pytree
class AbstractedMDP(Environment):
    """The deterministic MDP that a linear action model defines; see `abstracted_mdp`."""

    model: LinearActionModel
    starts: Array
    horizon: int | None = static(default=None)

    @property
    def num_actions(self) -> int:
        return self.model.f.shape[-2]

    def reset(self, key: Array) -> Array:
        return jax.random.choice(key, self.starts)

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, Array, Array]:
        return *self.model.predict(state, action), jnp.array(False)


def abstracted_mdp(
    model: LinearActionModel, obs: Any, *, horizon: int | None = None
) -> AbstractedMDP:
    """The LAM-API paper's abstracted MDP. It starts from the features of a random row of `obs`."""
    return AbstractedMDP(model, dense(model.features, obs).astype(model.f.dtype), horizon)
