"""The states at which LAM-API takes the greedy action."""

from typing import TypeAlias, cast

import numpy as np
from jax import Array

from jaxlsrl._jax.pytree import pytree
from jaxlsrl.data.joining import recode
from jaxlsrl.data.rows import padded
from jaxlsrl.data.space import Observations, Space
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.models.reservoir import Reservoir

SupportLike: TypeAlias = Transitions | Reservoir | Observations


@pytree
class Support:
    """Weighted states. Weight 0 is padding."""

    obs: Array
    weight: Array
    legal: Array | None = None


def as_support(given: SupportLike, space: Space) -> Support:
    """The states of `Transitions` with their weights and masks, or plain observations."""
    if isinstance(given, Transitions) and (space.labels or space.coding):
        given = recode(given, space)
    if isinstance(given, Transitions | Reservoir):
        support = Support(given.obs, given.weight, given.legal)
    else:
        obs = space.observations(given).reshape(-1, *space.obs_shape)
        support = Support(obs, cast(Array, np.ones(len(obs), np.float32)))
    if support.obs.shape[1:] != space.obs_shape or len(support.obs) == 0:
        raise ValueError(
            f"support needs rows of shape {space.obs_shape}, but has shape {support.obs.shape}."
        )
    if space.masked and support.legal is None:
        raise ValueError("The log has legal actions, so support must be Transitions with them.")
    return padded(support)
