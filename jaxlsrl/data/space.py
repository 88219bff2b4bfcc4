"""The static facts about a log that travel with everything learned from it."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from jaxlsrl._jax.registry import saved_as
from jaxlsrl.checks import is_concrete
from jaxlsrl.data import ids


@saved_as("space")
@dataclasses.dataclass(frozen=True)
class Space:
    """What observations and actions look like."""

    obs_shape: tuple[int, ...]
    labels: tuple[Hashable, ...] | None = None  # the user's name for each action index
    encoded: bool = False  # observations are ids in two words; see `ids`
    masked: bool = False  # the legal actions depend on the state

    def observations(self, obs: Any) -> Any:
        """One observation or a batch, as the user holds it, made ready for a feature map."""
        if is_concrete(obs) and not isinstance(obs, jax.Array):
            obs = ids.as_array(obs)
            if not self.encoded and ids.needs_encoding(obs):
                raise ValueError("obs holds strings or integers beyond 32 bits; the log did not.")
        if self.encoded and not ids.is_encoded(obs, np.shape(obs)[-1:]):
            if not is_concrete(obs):
                raise ValueError("Encode state ids with lsrl.encode_ids before tracing them.")
            obs = ids.encode(obs)
        obs = obs if hasattr(obs, "shape") else jax.numpy.asarray(obs)
        if self.obs_shape == (1,) and obs.shape[-1:] != (1,):
            obs = obs[..., None]
        if obs.shape[obs.ndim - len(self.obs_shape) :] != self.obs_shape:
            raise ValueError(
                f"obs has shape {obs.shape}, but one observation has {self.obs_shape}."
            )
        return obs

    def batch_shape(self, obs: Any) -> tuple[int, ...]:
        return tuple(obs.shape[: obs.ndim - len(self.obs_shape)])

    def label(self, action: Any) -> Any:
        """The user's labels for concrete action indices."""
        action = np.asarray(action)
        if (action < 0).any():
            raise ValueError("No action could be chosen: the weights or the features are NaN.")
        if self.labels is None:
            return action if action.ndim else action.item()
        if action.ndim == 0:
            return self.labels[action.item()]
        if len(set(map(type, self.labels))) == 1 and np.isscalar(self.labels[0]):
            return np.array(self.labels)[action]
        return np.fromiter(self.labels, object)[action]
