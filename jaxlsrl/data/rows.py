"""Rows made safe to compute with, and their features."""

from typing import NamedTuple, NoReturn, Protocol, TypeVar
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax.derivatives import standard_numerics
from jaxlsrl._jax.programs import may_pad, pad, padded_size, untraced
from jaxlsrl._jax.types import Scalar
from jaxlsrl.data import faults
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features import base
from jaxlsrl.features.base import FeatureMap

# Longer logs take longer to fit than to compile for, and are not worth a copy.
_SHORTEST, _LONGEST_PADDED = 256, 2**20


class Weighted(Protocol):
    @property
    def weight(self) -> Array: ...


W = TypeVar("W", bound=Weighted)


class Rows(NamedTuple):
    """The fields that planning needs, with nothing undefined left in them."""

    obs: Array
    action: Array
    reward: Array
    next_obs: Array
    continuing: Array  # neither terminal nor padding
    weight: Array
    duration: Array | None = None

    def onward(self, discount: Array | None) -> Array:
        """The factor on each next state's value, beside one `discount`; 0 where there is none."""
        if self.duration is None or discount is None:
            return self.continuing
        # At a discount of 0 the product with it is 0, whatever this is.
        factor = jnp.where(discount > 0, discount, 1).astype(self.duration.dtype)
        return self.continuing * factor ** (self.duration - 1)


def padded(rows: W) -> W:
    """Weighted rows in one of a few sizes, so that logs of many sizes share compiled programs."""
    count = len(rows.weight)
    if not may_pad(rows.weight) or rows.weight.ndim != 1 or count > _LONGEST_PADDED:
        return rows
    size = padded_size(max(count, _SHORTEST))
    return rows if size == count else jax.tree.map(lambda x: pad(x, size), rows)


_latest: WeakKeyDictionary[Transitions, Transitions] = WeakKeyDictionary()


def for_planning(data: Transitions) -> Transitions:
    """The fields that planners read, `padded`. The latest log's are kept for its next fit."""
    if (ready := _latest.get(data) if untraced() else None) is None:
        ready = padded(data.unchecked(episode=None, start=None, propensity=None))
        if untraced():
            _latest.clear()
            _latest[data] = ready = jax.device_put(ready)
    return ready


def where_rows(keep: Array, values: Array, other: Scalar) -> Array:
    """`values` in the rows to `keep`, and `other` elsewhere."""
    return jnp.where(keep.reshape(-1, *[1] * (values.ndim - 1)), values, other)


def filler(data: Transitions) -> Array:
    """A real observation, to stand in for ignored ones."""
    return data.obs[jnp.argmax(data.weight > 0)]


def clean(data: Transitions, stand_in: Array | None = None) -> Rows:
    """Replaces ignored contents before any arithmetic, where a NaN would spoil the gradients."""
    real = data.weight > 0
    continuing = real & ~data.terminal
    stand_in = filler(data) if stand_in is None else stand_in
    return Rows(
        where_rows(real, data.obs, stand_in),
        jnp.where(real, data.action, 0),
        jnp.where(real, data.reward, 0),
        where_rows(continuing, data.next_obs, stand_in),
        continuing,
        jnp.where(real, data.weight, 0),
        None if data.duration is None else jnp.where(continuing, data.duration, 1),
    )


def featurize(rows: Rows, features: FeatureMap) -> Rows:
    """The rows with φ(s) and φ(s') for observations. φ(s') means something only if continuing."""
    phi, next_phi = base.dense(features, rows.obs), base.dense(features, rows.next_obs)
    dtype = jnp.result_type(phi, rows.reward)
    return rows._replace(
        obs=phi.astype(dtype),
        next_obs=next_phi.astype(dtype),
        reward=rows.reward.astype(dtype),
        weight=rows.weight.astype(dtype),
        duration=None if rows.duration is None else rows.duration.astype(dtype),
    )


def next_legal(data: Transitions) -> Array | None:
    """The masks at the next states, with every action allowed where there is no next state."""
    if data.next_legal is None:
        return None
    return where_rows((data.weight > 0) & ~data.terminal, data.next_legal, True)


def is_valid(data: Transitions) -> Array:
    """Whether no row has a fault. Rows made by a JAX transform have never been checked."""
    return ~faults.bad_rows(data.fields, data.num_actions).any()


def continues_previous(data: Transitions) -> Array:
    """Which rows take up where the row before them left off."""
    joined = (data.obs[1:] == data.next_obs[:-1]).all(axis=range(1, data.obs.ndim))
    joined &= (data.weight[:-1] > 0) & (data.weight[1:] > 0) & ~data.terminal[:-1]
    if data.episode is not None:
        joined &= data.episode[1:] == data.episode[:-1]
    return jnp.append(False, joined)


def raise_cause(
    data: Transitions,
    features: FeatureMap,
    otherwise: str = "The features, rewards or weights overflow when squared. Rescale them.",
) -> NoReturn:
    """Explains why concrete rows gave no finite statistics."""
    faults.raise_first_fault(data.fields, data.num_actions)
    real = np.asarray(data.weight) > 0
    require_finite_features(features, data.obs, real, "obs")
    require_finite_features(features, data.next_obs, real & ~np.asarray(data.terminal), "next_obs")
    raise ValueError(otherwise)


@standard_numerics
def require_finite_features(features: FeatureMap, obs: Array, used: np.ndarray, name: str) -> None:
    """Raises an error that names the first used row with a bad feature."""

    def finite(row: Array) -> Array:
        return jnp.isfinite(base.values_of(base.evaluate(features, row[None]))).all()

    bad = used & ~np.asarray(jax.lax.map(finite, obs, batch_size=4096))
    if bad.any():
        row = int(bad.argmax())
        raise ValueError(
            f"features are NaN or infinite for {name} in row {row}: {obs[row]}. Check that the "
            "feature map covers this observation."
        )
