"""The papers' learned models as environments, whose states are feature vectors.

Act in them with `policy.on_features()`.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl.envs.base import Environment, Outcome
from jaxlsrl.features.base import dense
from jaxlsrl.models.gaussian import GaussianModel, gaussian_model
from jaxlsrl.models.linear_action import LinearActionModel
from jaxlsrl.models.moments import Moments


@pytree
class GaussianMDP(Environment[Array]):
    """The generative model of the SPPI paper's Eq. 11 and 12; see `gaussian_mdp`."""

    model: GaussianModel
    horizon: int | None = static(default=None)

    @property
    def num_actions(self) -> int:
        return self.model.R.shape[-1] // self.model.m_next.shape[-1]

    def reset(self, key: Array) -> Array:
        return self.model.sample_state(key)

    def step(self, key: Array, state: Array, action: Array) -> Outcome[Array]:
        return *self.model.sample(key, state, action), jnp.array(False)


def gaussian_mdp(moments: Moments, *, horizon: int | None = None) -> GaussianMDP:
    """The Gaussian MDP that fits the moments. It is the SPPI paper's generative model.

    Args:
        moments: of a log, from `summarize`.
        horizon: the time limit of an episode.

    Returns:
        An environment whose states are (n,) feature vectors, so act in it with
        `policy.on_features()`. It starts from a Gaussian fit to the logged φ(s).

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> model = lsrl.envs.gaussian_mdp(lsrl.summarize(env.expected_rows(), features))
        >>> model.reset(jax.random.key(0)).shape
        (3,)
    """
    return GaussianMDP(gaussian_model(moments), horizon)


@pytree
class AbstractedMDP(Environment[Array]):
    """The deterministic MDP that a linear action model defines; see `abstracted_mdp`."""

    model: LinearActionModel
    starts: Array
    horizon: int | None = static(default=None)

    @property
    def num_actions(self) -> int:
        return self.model.f.shape[-2]

    def reset(self, key: Array) -> Array:
        return jax.random.choice(key, self.starts)

    def step(self, key: Array, state: Array, action: Array) -> Outcome[Array]:
        return *self.model.predict(state, action), jnp.array(False)


def abstracted_mdp(
    model: LinearActionModel, obs: Array, *, horizon: int | None = None
) -> AbstractedMDP:
    """The LAM-API paper's abstracted MDP, which moves as a linear action model predicts.

    Args:
        model: from `linear_action_model`.
        obs: (T, ...) observations. An episode starts from the features of a random one.
        horizon: the time limit of an episode.

    Returns:
        An environment whose states are (n,) feature vectors, so act in it with
        `policy.on_features()`.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> model = lsrl.linear_action_model(lsrl.summarize(env.expected_rows(), features))
        >>> lsrl.envs.abstracted_mdp(model, env.states).starts.shape
        (4, 3)
    """
    return AbstractedMDP(model, dense(model.features, obs).astype(model.f.dtype), horizon)
