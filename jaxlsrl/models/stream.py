"""Moments of a log that is never stored."""

import dataclasses
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.transforms import compiled, either
from jaxlsrl.checks import as_float, in_range, is_concrete, require_count, require_in_range
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features.base import FeatureMap, as_feature_map
from jaxlsrl.models import moments as algebra
from jaxlsrl.models.moments import Moments
from jaxlsrl.models.partition import Partition
from jaxlsrl.models.reservoir import Reservoir, empty_reservoir, merge_reservoirs, reservoir_of
from jaxlsrl.models.summary import unchecked_summary
from jaxlsrl.numerics.precision import compensated_add

_CHUNK = 8192  # batches are cut or padded to this many rows, so that one compilation serves all
_DRIFT = 8  # the mean squared stretch between two bases at which a stream changes to the new one


@pytree
class Stream:
    """Running `moments`, and optionally a bounded `support` for LAM-API; `stream` makes one."""

    moments: Moments
    support: Reservoir | None
    lost: Array  # what rounding has dropped from the sums so far
    key: Array

    def update(self, data: Transitions, *, forgetting: Any = 1.0) -> "Stream":
        """Multiplies the weight of all earlier rows by `forgetting`, and adds these."""
        require_in_range(forgetting=forgetting)
        if (data.space, data.num_actions) != (self.moments.space, self.moments.num_actions):
            raise ValueError(
                f"This batch has {data.num_actions} actions and {data.space}, but the stream has "
                f"{self.moments.num_actions} and {self.moments.space}."
            )
        if not is_concrete(self, data, forgetting):
            return _absorb(self, data, forgetting)[0]
        for chunk in _chunks(data):
            self, valid = _absorb(self, chunk, as_float(forgetting))
            if is_concrete(valid) and not valid:
                row_tools.raise_cause(data, self.moments.features)
            forgetting = 1.0
        return self

    def merge(self, other: "Stream") -> "Stream":
        """The stream of both one's rows and the other's, which should have had another key."""
        sizes = [None if x.support is None else len(x.support.obs) for x in (self, other)]
        if sizes[0] != sizes[1]:
            raise ValueError(f"These streams have supports of different sizes: {sizes}.")
        support = self.support and other.support and merge_reservoirs(self.support, other.support)
        moments = algebra.merge(self.moments, other.moments)
        return Stream(moments, support, jnp.zeros_like(self.lost), self.key)


def stream(
    like: Transitions,
    features: FeatureMap,
    *,
    support: int | None = None,
    prior: Moments | None = None,
    partition: Partition | None = None,
    key: Array | None = None,
) -> Stream:
    """An empty stream for batches shaped `like` this one, whose rows are not added.

    Args:
        support: how many states to keep as a sample for LAM-API, drawn with `key`.
        prior: moments to begin with.
    """
    require_count(support=support)
    features = as_feature_map(features)
    shapes = jax.eval_shape(unchecked_summary, like, features, partition)
    zeros = jnp.zeros_like(shapes.sums)
    identity = jnp.eye(shapes.num_features, dtype=zeros.dtype)
    moments = Moments(zeros, identity, jnp.array(True), features, like.space, partition)
    if prior is not None:
        moments = algebra.merge(moments, prior)
    reservoir = None if support is None else empty_reservoir(like, support)
    return Stream(moments, reservoir, zeros, jax.random.key(0) if key is None else key)


def summarize_stream(
    batches: Iterable[Transitions], features: FeatureMap, *, forgetting: Any = 1.0, **options: Any
) -> Stream:
    """Adds each batch in turn, with `forgetting` before each. See `stream` for the `options`."""
    batches = iter(batches)
    if (first := next(batches, None)) is None:
        raise ValueError("There are no rows: the iterator gave no batch.")
    result = stream(first, features, **options).update(first)
    for batch in batches:
        result = result.update(batch, forgetting=forgetting)
    return result


def _chunks(data: Transitions) -> Iterator[Transitions]:
    """Cut in NumPy, since JAX would compile a slice for each new size."""
    rows = jax.tree.map(np.asarray, data.unchecked(episode=None, start=None, next_action=None))

    def chunk(x: np.ndarray, start: int) -> np.ndarray:
        part = x[start : start + _CHUNK]
        return np.concatenate([part, np.zeros((_CHUNK - len(part), *x.shape[1:]), x.dtype)])

    for start in range(0, len(data), _CHUNK):
        yield jax.tree.map(partial(chunk, start=start), rows)


@compiled
def _absorb(stream: Stream, data: Transitions, forgetting: Array) -> tuple[Stream, Array]:
    factor = jnp.where(in_range(forgetting=forgetting), forgetting, jnp.nan).astype(
        stream.lost.dtype
    )
    old, lost = stream.moments.scaled(factor), stream.lost * factor
    new = unchecked_summary(data, old.features, old.partition)
    # An all-padding batch has no real row to stand in for the others, and must change nothing.
    empty = (data.weight == 0).all()
    new = jax.tree.map(lambda x, y: jnp.where(empty, x, y), old.scaled(0.0), new)
    # Each change of basis rounds the whole sum, so it waits until the old basis has gone stale.
    whitener = algebra.pooled_whitener(old, new)
    old, lost = either(
        _stretch(old.whitener, whitener) > _DRIFT,
        lambda: (algebra.rebase(old, whitener), jnp.zeros_like(lost)),
        lambda: (old, lost),
    )
    sums, lost = compensated_add(old.sums, lost, algebra.rebase(new, old.whitener).sums)
    moments = dataclasses.replace(old, sums=sums, one_hot=old.one_hot & new.one_hot)
    key, support = stream.key, stream.support
    if support is not None:
        key, draw_key = jax.random.split(key)
        support = merge_reservoirs(support.scaled(factor), reservoir_of(draw_key, data))
    return Stream(moments, support, lost, key), jnp.isfinite(sums).all()


def _stretch(a: Array, b: Array) -> Array:
    """How far one whitener is from the other, either way: 1 if they are equal."""
    ratios = [(solve_triangular(x, y) ** 2).sum() / len(a) for x, y in ((a, b), (b, a))]
    return jnp.maximum(*ratios)
