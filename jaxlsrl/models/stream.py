"""Moments of a log that is never stored."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TypedDict, Unpack

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.factorizations import solve_triangular
from jaxlsrl._jax.loops import either, scan
from jaxlsrl._jax.platforms import stream_chunk
from jaxlsrl._jax.programs import pad
from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.registry import saved_as
from jaxlsrl._jax.transforms import jit_problem
from jaxlsrl._jax.types import Scalar
from jaxlsrl.checks import (
    as_float,
    in_range,
    is_concrete,
    require_count,
    require_in_range,
    require_keywords,
)
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.joining import recode
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features.base import FeatureMap, as_feature_map
from jaxlsrl.models import moments as algebra
from jaxlsrl.models.feature_rows import FeatureRows
from jaxlsrl.models.moments import Moments
from jaxlsrl.models.outline import Frame, Outline
from jaxlsrl.models.partition import Partition
from jaxlsrl.models.reservoir import Reservoir, empty_reservoir, merge_reservoirs, reservoir_of
from jaxlsrl.models.summary import summary_in, unchecked_summary
from jaxlsrl.models.survey import survey
from jaxlsrl.numerics.precision import compensated_add

_DRIFT = 8  # the mean squared stretch between two bases at which a stream changes to the new one


@saved_as("stream")
@pytree
class Stream:
    """Running `moments`, and optionally a bounded `support` for LAM-API; `stream` makes one.

    Attributes:
        moments: of every row so far.
        support: a weighted sample of their states, or None.
        lost: what rounding has dropped from the sums so far.
        key: for the next draw of the sample.
    """

    moments: Moments
    support: Reservoir | None
    lost: Array
    key: Array

    def update(self, data: Transitions, *, forgetting: Scalar = 1.0) -> "Stream":
        """Multiplies the weight of all earlier rows by `forgetting`, and adds these."""
        require_in_range(forgetting=forgetting)
        space, actions = self.moments.space, self.moments.num_actions
        data = recode(data, space, actions) if space.labels or space.coding else data
        if data.num_actions != actions or not space.agrees_with(data.space):
            raise ValueError(
                f"This batch has {data.num_actions} actions and {data.space}, but the stream has "
                f"{actions} and {space}."
            )
        if (data.duration is not None) != self.moments.timed:
            raise ValueError("Either every batch of a stream has durations, or none has.")
        if not is_concrete(self, data, forgetting):
            return _absorb(self, data, forgetting)[0]
        valid: Array | bool = True
        for chunk in _chunks(data):
            (self, valid), forgetting = _absorb(self, chunk, as_float(forgetting)), 1.0
        if is_concrete(valid) and not valid:  # a bad chunk spoils all later sums
            row_tools.raise_cause(data, self.moments.features)
        return self

    def merge(self, other: "Stream") -> "Stream":
        """The stream of both one's rows and the other's, which should have had another key."""
        sizes = [None if x.support is None else len(x.support.obs) for x in (self, other)]
        if sizes[0] != sizes[1]:
            raise ValueError(f"These streams have supports of different sizes: {sizes}.")
        support = self.support and other.support and merge_reservoirs(self.support, other.support)
        moments = algebra.merge(self.moments, other.moments)
        return Stream(moments, support, jnp.zeros_like(self.lost), self.key)


class StreamOptions(TypedDict, total=False):
    """The keywords of `stream`."""

    support: int | None
    prior: Moments | None
    partition: Partition | None
    key: Array | None


def stream(
    like: Transitions,
    features: FeatureMap,
    *,
    support: int | None = None,
    prior: Moments | None = None,
    partition: Partition | None = None,
    key: Array | None = None,
) -> Stream:
    """An empty stream, to which `.update(batch)` adds rows.

    Args:
        like: a batch with the right shapes. Its rows are not added.
        features, partition: as for `summarize`.
        support: how many states to keep as a sample for LAM-API.
        prior: moments to begin with.
        key: for drawing that sample.

    Returns:
        A `Stream`.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> lsrl.stream(env.expected_rows(), features).moments.counts.tolist()
        [0.0, 0.0]
    """
    require_count(support=support)
    features = as_feature_map(features, like.obs)
    shapes = jax.eval_shape(unchecked_summary, like, features, partition)
    moments = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    zeros, identity = moments.sums, jnp.eye(shapes.num_features, dtype=shapes.sums.dtype)
    moments = dataclasses.replace(
        moments, whitener=identity, features=features, partition=partition
    )
    if prior is not None:
        moments = algebra.merge(moments, prior)
    reservoir = None if support is None else empty_reservoir(like, support)
    return Stream(moments, reservoir, zeros, jax.random.key(0) if key is None else key)


def summarize_stream(
    batches: Iterable[Transitions],
    features: FeatureMap,
    *,
    forgetting: Scalar = 1.0,
    **options: Unpack[StreamOptions],
) -> Stream:
    """The stream of all the batches, which are never held at once.

    Args:
        batches: logs of any sizes, such as a generator gives.
        features: a feature map.
        forgetting: multiplies the weight of all earlier rows before each batch.
        options: the keywords of `stream`.

    Returns:
        A `Stream`.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> batches = [env.expected_rows()] * 3
        >>> lsrl.summarize_stream(batches, features).moments.counts.round().tolist()
        [12.0, 12.0]
    """
    require_keywords("summarize_stream", options, ["forgetting", *StreamOptions.__annotations__])
    batches = iter(batches)
    if (first := next(batches, None)) is None:
        raise ValueError("There are no rows: the iterator gave no batch.")
    require_in_range(forgetting=forgetting)
    result = stream(first, features, **options)

    def add(result: Stream, step: tuple[Transitions, Scalar]) -> tuple[Stream, None]:
        return result.update(step[0], forgetting=step[1]), None

    steps = itertools.chain([(first, 1.0)], zip(batches, itertools.repeat(forgetting)))
    for traced_type, run in itertools.groupby(steps, lambda step: _traced_type(step[0])):
        if traced_type is None:
            for step in run:
                result = add(result, step)[0]
        else:  # written out, every update would be compiled, and have memory of its own
            result = scan(add, result, jax.tree.map(lambda *x: jnp.stack(x), *run))[0]
    return result


def _traced_type(batch: Transitions) -> object:
    leaves, structure = jax.tree.flatten(batch)
    return None if is_concrete(batch) else (structure, [jax.typeof(x) for x in leaves])


def _chunks(data: Transitions) -> Iterator[Transitions]:
    unused = dict.fromkeys(("episode", "start", "next_action", "propensity"))
    data, size = data.unchecked(**unused), stream_chunk(len(data))
    for start in range(0, len(data), size):
        yield jax.tree.map(partial(pad, rows=size, start=start), data)


@jit_problem
def _absorb(stream: Stream, data: Transitions, forgetting: Scalar) -> tuple[Stream, Array]:
    factor = jnp.where(in_range(forgetting=forgetting), forgetting, jnp.nan).astype(
        stream.lost.dtype
    )
    old, lost = stream.moments.scaled(factor), stream.lost * factor
    source = FeatureRows.of(data, old.features)
    new = summary_in(_next_frame(old, survey(source)), source, old.partition)
    old, lost = either(
        (new.whitener != old.whitener).any() | (new.origin != old.origin),
        lambda: (algebra.rebase(old, new.whitener, new.origin), jnp.zeros_like(lost)),
        lambda: (old, lost),
    )
    # An all-padding batch has no real row to stand in for the others, and must change nothing.
    added = jnp.where((data.weight == 0).all(), 0, new.sums)
    sums, lost = compensated_add(old.sums, lost, added)
    moments = dataclasses.replace(
        old, sums=sums, traits=new.traits, unlisted=old.unlisted + new.unlisted
    )
    key, support = stream.key, stream.support
    if support is not None:
        key, draw_key = jax.random.split(key)
        support = merge_reservoirs(support.scaled(factor), reservoir_of(draw_key, data))
    return Stream(moments, support, lost, key), jnp.isfinite(sums).all()


def _next_frame(old: Moments, batch: Outline) -> Frame:
    """Each change of frame rounds the whole sum, so it waits until the old one has gone stale."""
    earlier, whitener = algebra.outline_of(old), jax.lax.stop_gradient(old.whitener)
    best = earlier.pooled_with(batch).frame()
    stale = (_stretch(whitener, best.whitener) > _DRIFT) | (earlier.weight == 0)
    stale |= jnp.abs(earlier.origin) > 2 * jnp.abs(best.origin)
    return jax.tree.map(
        partial(jnp.where, stale), best, Frame(whitener, earlier.origin, best.traits)
    )


def _stretch(a: Array, b: Array) -> Array:
    """How far one whitener is from the other, either way: 1 if they are equal."""
    ratios = [(solve_triangular(x, y) ** 2).sum() / len(a) for x, y in ((a, b), (b, a))]
    return jnp.maximum(*ratios)
