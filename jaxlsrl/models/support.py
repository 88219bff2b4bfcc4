"""The states at which LAM-API takes the greedy action."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import pytree
from jaxlsrl.data.space import Space


@pytree
class Support:
    """Weighted states. Weight 0 is padding."""

    obs: Array
    weight: Array
    legal: Array | None = None


def as_support(support: Any, space: Space) -> Support:
    """The states of `Transitions` with their weights and masks, or plain observations."""
    if hasattr(support, "weight"):
        support = Support(support.obs, support.weight, support.legal)
    else:
        obs = space.observations(support)
        obs = obs.reshape(-1, *space.obs_shape)
        support = Support(obs, jnp.ones(len(obs), jnp.float32))
    if support.obs.shape[1:] != space.obs_shape or len(support.obs) == 0:
        raise ValueError(
            f"support needs rows of shape {space.obs_shape}, but has shape {support.obs.shape}."
        )
    if space.masked and support.legal is None:
        raise ValueError("The log has legal actions, so support must be Transitions with them.")
    return support
