"""The static facts about a log that travel with everything learned from it."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

import jax
import numpy as np
from jax import Array

from jaxlsrl._jax.registry import saved_as
from jaxlsrl._jax.types import Numbers
from jaxlsrl.checks import is_concrete
from jaxlsrl.data import frames, ids
from jaxlsrl.data.coding import Coding
from jaxlsrl.data.frames import Frame

# One observation or a batch: numbers, state ids, a data frame, or a dict by column name.
Observations: TypeAlias = Numbers | str | Frame


@saved_as("space")
@dataclasses.dataclass(frozen=True)
class Space:
    """What observations and actions look like."""

    obs_shape: tuple[int, ...]
    labels: tuple[Hashable, ...] | None = None  # the user's name for each action index
    encoded: bool = False  # observations are ids in two words; see `ids`
    masked: bool = False  # the legal actions depend on the state
    coding: Coding | None = None  # how a table's columns became observations

    def observations(self, obs: Observations) -> Any:
        """One observation or a batch, as the user holds it, made ready for a feature map.

        Data frames and dicts are read by name. JAX arrays stay so, and the rest become NumPy's.
        """
        coding = self.coding if self.coding is not None and self.coding.names else None
        rows: Any = obs
        if coding is not None and (named := _named(obs, coding)) is not None:
            return coding.by_name(named)
        if isinstance(obs, Mapping):
            raise ValueError("This log's observations had no names, so obs must be an array.")
        if not isinstance(obs, Array) and is_concrete(obs):
            rows = ids.as_array(obs)
            if coding is not None and not ids.is_encoded(rows, rows.shape[-1:]):
                rows = coding.by_position(rows)
            if coding is not None and not self.encoded and rows.dtype.kind in "iu":
                rows = rows.astype(float) if ids.needs_encoding(rows) else rows
            if not self.encoded and ids.needs_encoding(rows):
                raise ValueError("obs holds strings or integers beyond 32 bits; the log did not.")
        if self.encoded and not ids.is_encoded(rows, np.shape(rows)[-1:]):
            if not is_concrete(rows):
                raise ValueError("Encode state ids with lsrl.encode_ids before tracing them.")
            rows = ids.encode(rows) if coding is None else coding.by_position(np.asarray(rows))
        rows = rows if hasattr(rows, "shape") else jax.numpy.asarray(rows)
        if self.obs_shape == (1,) and rows.shape[-1:] != (1,):
            rows = rows[..., None]
        if rows.shape[rows.ndim - len(self.obs_shape) :] != self.obs_shape:
            hint = "" if coding is None else f" Or pass a data frame or a dict of {coding.names}."
            raise ValueError(
                f"obs has shape {rows.shape}, but one observation has {self.obs_shape}.{hint}"
            )
        return rows if coding is None else coding.without_offsets(rows)

    def batch_shape(self, obs: Array | np.ndarray) -> tuple[int, ...]:
        return tuple(obs.shape[: obs.ndim - len(self.obs_shape)])

    def known(self, obs: Observations) -> Array | np.ndarray:
        """False where an observation has a new category, or a blank where the log had none."""
        rows = self.observations(obs)
        if self.coding is None:
            return np.ones(self.batch_shape(rows), bool)
        return self.coding.known(np.asarray(rows) if is_concrete(rows) else rows)

    def as_logged(self, obs: Array | np.ndarray) -> Frame | np.ndarray:
        """A concrete batch of a log's `obs` in the form that the log had: a table for a table."""
        rows = np.asarray(obs)
        if self.coding is None:
            return ids.bits(rows).astype(np.int64) if self.encoded else rows
        return self.coding.as_frame(rows) if self.coding.names else self.coding.decode(rows)[0]

    def agrees_with(self, other: "Space") -> bool:
        """Whether the same numbers mean the same observations and actions in both."""
        if dataclasses.replace(self, coding=None) != dataclasses.replace(other, coding=None):
            return False
        if self.coding is None or other.coding is None:
            return all(x.coding is None or x.coding.is_plain for x in (self, other))
        return self.coding.agrees_with(other.coding)

    def label(self, action: Array | np.ndarray, obs: Observations | None = None) -> Any:
        """The user's labels for concrete action indices. `obs` serves to explain a failure."""
        action = np.asarray(action)
        if (action < 0).any():
            if obs is not None and self.coding is not None and self.coding.names:
                self.coding.require_finite(np.asarray(self.observations(obs)))
            raise ValueError(
                "No action could be chosen: the observation, the features or the weights are NaN."
            )
        if self.labels is None:
            return action if action.ndim else action.item()
        if action.ndim == 0:
            return self.labels[action.item()]
        alike = len(set(map(type, self.labels))) == 1 and np.isscalar(self.labels[0])
        if alike and (labels := np.array(self.labels)).itemsize <= 256:  # each row pays for it
            return labels[action]
        return np.fromiter(self.labels, object)[action]


def _named(obs: Any, coding: Coding) -> Frame | None:
    """`obs` as a data frame or a dict, if it names its columns."""
    if isinstance(obs, Mapping) or frames.is_frame(obs):
        return obs
    if isinstance(obs, list) and obs and isinstance(obs[0], Mapping):
        table = frames.Table({name: None for record in obs for name in record})
        keys = map(table.resolve, coding.names)
        return {key: [record.get(key) for record in obs] for key in keys}
    if type(obs) is tuple and coding.names == tuple(range(len(obs))):  # a Gymnasium `Tuple`
        return dict(enumerate(obs))
    if hasattr(obs, "_asdict"):  # a row from `itertuples`
        return obs._asdict()
    if frames.library_of(obs) == "pandas" and hasattr(obs, "keys"):  # a row from `iloc`
        is_row = len(coding.names) > 1 and obs.index.dtype.kind not in "iu"
        return (
            dict(obs)
            if is_row or all(isinstance(x, str) and x in obs for x in coding.names)
            else None
        )
    return None
