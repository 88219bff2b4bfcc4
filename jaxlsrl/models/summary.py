"""From rows to `Moments`: a survey finds a whitener, and one pass over the rows multiplies."""

import itertools
import math
from collections.abc import Callable
from typing import NoReturn, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxlsrl._jax.platforms import NARROW, isolated
from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.transforms import jit_problem
from jaxlsrl.checks import is_concrete
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.rows import Rows
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features import base
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.features.discrete import StateTable
from jaxlsrl.models import durations
from jaxlsrl.models.feature_rows import FeatureRows, unchanged
from jaxlsrl.models.moments import Moments
from jaxlsrl.models.outline import Frame, Outline
from jaxlsrl.models.partition import Partition
from jaxlsrl.models.sampled_survey import surveyed
from jaxlsrl.models.survey import survey
from jaxlsrl.numerics import tiles, whitening
from jaxlsrl.numerics.grouped import Factors, grouped_product
from jaxlsrl.numerics.linear import MAX_DENSE_UNKNOWNS

R = TypeVar("R")


def summarize(
    data: Transitions, features: FeatureMap, *, partition: Partition | None = None
) -> Moments:
    """Everything that SPPI and LAM-API need to know about the rows, in constant size.

    Args:
        data: the logged rows.
        features: a feature map of length n.
        partition: gives each of its cells sums of its own, and SPPI one Gaussian for each.

    Returns:
        `Moments`, which also keep the feature map.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> lsrl.summarize(env.expected_rows(), features).counts.round().tolist()
        [4.0, 4.0]
    """
    log = Log.of(data, features)
    moments = unchecked_summary(log.data, log.features, partition)
    if is_concrete(moments) and not moments.valid:
        if data.duration is not None and (np.asarray(data.duration) > durations.LONGEST).any():
            raise ValueError(f"summarize takes durations up to {durations.LONGEST:,.0f} steps.")
        log.raise_cause()
    return moments


@pytree
class Log:
    """Rows and their feature map, ready to be an argument of compiled code."""

    data: Transitions
    features: FeatureMap

    @staticmethod
    def of(data: Transitions, features: FeatureMap) -> "Log":
        if not isinstance(data, Transitions):
            raise TypeError(f"data must be Transitions, not {type(data).__name__}.")
        return Log(row_tools.for_planning(data), base.as_feature_map(features, data.obs))

    def summary(self, discount: Array, ridge: Array | None = None) -> Moments:
        """The moments to plan from, in which every step is discounted by `discount` once.

        Their basis suits the `ridge`.
        """
        multiply = Partial(_summary, None, discount, ridge)
        return surveyed(FeatureRows.of(self.data, self.features), multiply)

    def raise_cause(self) -> NoReturn:
        row_tools.raise_cause(self.data, self.features)


@jit_problem
def unchecked_summary(
    data: Transitions, features: FeatureMap, partition: Partition | None
) -> Moments:
    """`summarize`, with NaN in place of errors."""
    return surveyed(FeatureRows.of(data, features), Partial(_summary, partition, None, None))


def _summary(
    partition: Partition | None,
    discount: Array | None,
    ridge: Array | None,
    source: FeatureRows,
    outline: Outline,
) -> Moments:
    return summary_in(outline.frame(ridge), source, partition, discount)


def summary_in(
    frame: Frame, source: FeatureRows, partition: Partition | None, discount: Array | None = None
) -> Moments:
    """The moments in a given frame. This is for use inside compiled code."""
    lower, timed = frame.whitener.T, source.data.duration is not None and discount is None
    factors = Partial(_factors, source.read, lower, lower, frame.origin, discount)
    return _moments(source, frame, factors, source.arrays, partition, timed)


def summary_and_rows(
    log: Log, discount: Array, ridge: Array | None = None, *, keep_next: bool = True
) -> tuple[Moments, Rows]:
    """`log.summary` in a basis that suits the `ridge`, and every row with x and y for observations.

    This is for use inside compiled code. Without `keep_next`, y is used tile by tile, not stored.
    """
    source = FeatureRows.of(log.data, log.features)
    frame, read = survey(source).frame(ridge), source.read
    arrays: object = source.arrays
    rows = tiles.map_rows(Partial(_read_whitened, read, frame.whitener.T), arrays, source.size)
    if keep_next:
        arrays, read, for_y = rows, Partial(unchanged), None
    else:  # XLA drops the halves of `rows` and of `arrays` that go unused
        arrays, read, for_y = (arrays, rows.obs), Partial(_with_obs, read), frame.whitener.T
    factors = Partial(_factors, read, None, for_y, frame.origin, discount)
    return _moments(source, frame, factors, arrays), rows


def _read_whitened(read: Callable[[R], Rows], lower: Array, tile: R) -> Rows:
    rows = read(tile)
    x, y = (whitening.apply(lower, phi) for phi in (rows.obs, rows.next_obs))
    return rows._replace(obs=x, next_obs=y)


def _with_obs(read: Callable[[R], Rows], tile: tuple[R, Array]) -> Rows:
    return read(tile[0])._replace(obs=tile[1])


def _moments(
    source: FeatureRows,
    frame: Frame,
    factors: Factors[tuple[R, Array | None]],
    arrays: R,
    partition: Partition | None = None,
    timed: bool = False,
) -> Moments:
    data, features = source.data, source.features
    space, group, shape = data.space, data.action, [data.num_actions]
    if partition is not None:
        group, shape = partition.assign(data) * data.num_actions + group, [partition.size, *shape]
    count, size = math.prod(shape), 2 * len(frame.whitener) + 2

    def sums_of(cells: int, cell: Array | int, factor: Array | None) -> Array:
        if cells * count > data.num_actions:
            _require_room(cells * count * size**2)
        groups = (cell * count + group, cells * count)
        upper = grouped_product(factors, (arrays, factor), *groups, data.weight > 0)
        return _symmetric(upper).reshape(cells, *shape, size, size)

    if timed:
        duration = jnp.asarray(row_tools.clean(data).duration, frame.whitener.dtype)
        sums = durations.by_duration(duration, Partial(sums_of, durations.COUNT))
    else:
        sums = sums_of(1, 0, None)[0]
    sums *= jnp.where(row_tools.is_valid(data), 1, jnp.nan)
    unlisted = jnp.zeros((data.num_actions, len(frame.whitener)), sums.dtype)
    if isinstance(features, StateTable):  # in the sums, such a row looks like a terminal
        rows = row_tools.clean(data)
        here, there = (jax.vmap(features)(obs) for obs in (rows.obs, rows.next_obs))
        lost = rows.weight * rows.continuing * here.values * (there.values == 0)
        unlisted = unlisted.at[rows.action, here.indices].add(lost.astype(sums.dtype))
    return Moments(sums, *frame, unlisted, features, space, partition, timed)


def _require_room(entries: int) -> None:
    if entries > MAX_DENSE_UNKNOWNS**2:
        raise ValueError(
            f"The partition or the durations need {entries:,} sums; the limit is "
            f"{MAX_DENSE_UNKNOWNS**2:,}. Use fewer components or features, or lsrl.fit."
        )


def _factors(
    read: Callable[[R], Rows],
    for_x: Array | None,
    for_y: Array | None,
    origin: Array,
    discount: Array | None,
    tile: tuple[R, Array | None],
    counted: Array,
) -> list[tuple[Array, Array]]:
    """The blocks of z zᵀ on and above its diagonal, for z = √weight · [1, r, x, y].

    `for_x` and `for_y` are the transposed whitener, or None where `read` gives x or y already. A
    tile may come with factors on its weights.
    """
    rows = read(tile[0])
    weight = rows.weight if tile[1] is None else rows.weight * tile[1]
    counted &= weight > 0
    root = jnp.where(counted, jnp.sqrt(jnp.where(counted, weight, 1)), 0)
    root, onward = isolated(lambda *x: x, root, root * rows.onward(discount))
    phi = rows.obs.T
    if for_x is None and len(phi) <= NARROW:  # or the joining below would transpose it, slowly
        phi = isolated(jnp.asarray, phi)
    blocks = [
        jnp.stack([root, root * (rows.reward - origin)]),
        *whitening.in_blocks(for_x, root * phi),
        *whitening.in_blocks(for_y, onward * rows.next_obs.T),
    ]
    if for_x is not None or rows.obs.shape[1] <= NARROW:  # joining would transpose wide stored rows
        blocks[:2] = [jnp.vstack(blocks[:2])]
    return list(itertools.combinations_with_replacement(blocks, 2))


def _symmetric(upper: list[Array]) -> Array:
    """The matrices whose blocks are `upper`, row by row, with r moved to its place after x."""
    count = math.isqrt(2 * len(upper))
    block = dict(zip(itertools.combinations_with_replacement(range(count), 2), upper, strict=True))
    sums = jnp.block(
        [[block[i, j] if i <= j else block[j, i].mT for j in range(count)] for i in range(count)]
    )
    order = np.insert(np.delete(np.arange(sums.shape[-1]), 1), sums.shape[-1] // 2, 1)
    return sums[:, order[:, None], order]
