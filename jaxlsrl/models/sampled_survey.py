"""One pass over a long log in place of two: its frame comes from a sample, and is checked after.

Planners that keep every row's features gain too little from this to repay its compilation.
"""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax import loops
from jaxlsrl._jax.derivatives import with_derivative
from jaxlsrl.models.feature_rows import FeatureRows
from jaxlsrl.models.moments import Moments
from jaxlsrl.models.outline import Outline
from jaxlsrl.models.survey import survey
from jaxlsrl.numerics.whitening import sketch_rows

T = TypeVar("T")
Multiply: TypeAlias = Callable[[FeatureRows, Outline], Moments]

_EVERY = 20  # rows for each sampled one, so no direction can seem over 20 times its true strength
_LARGEST_SQUARE = 16  # of a whitened feature on average, where 1 is aimed for


def surveyed(source: FeatureRows, multiply: Multiply) -> Moments:
    """`multiply(source, survey(source))`, up to rounding. `multiply` is a `Partial`."""
    if source.stored or len(source.data) < _fewest_rows(source):
        return _from_all(source, multiply)
    return with_derivative(_from_sample, _from_all)(source, multiply)


def _fewest_rows(source: FeatureRows) -> int:
    """Their sample fills a sketch twice."""
    return 2 * _EVERY * sketch_rows(source.size)


def _from_all(source: FeatureRows, multiply: Multiply) -> Moments:
    return multiply(source, survey(source))


def _from_sample(source: FeatureRows, multiply: Multiply) -> Moments:
    def outlined(every: Array) -> tuple[tuple[Array, Outline], Array]:
        outline = survey(source, every)
        # A sample cannot vouch for a table, or give the size of a feature that it never saw.
        unsure = outline.traits.one_hot | ((outline.root**2).sum(axis=0) == 0).any()
        return (every, outline), unsure

    def multiplied(every: Array) -> tuple[Moments, Array]:
        every, outline = _or_from_all(outlined, every)
        moments = multiply(source, outline)
        return moments, (every > 1) & ~_suits(moments)

    enough = (source.data.weight > 0).sum() >= _fewest_rows(source)
    return _or_from_all(multiplied, jnp.where(enough, _EVERY, 1).astype(jnp.int32))


def _or_from_all(attempt: Callable[[Array], tuple[T, Array]], every: Array) -> T:
    """The result of `attempt(every)`, or if it says that it failed, of `attempt(1)`.

    As a loop, this compiles the attempt once.
    """
    attempt = jax.jit(attempt)

    def turn(carry: tuple[Array, T]) -> tuple[Array, T]:
        result, failed = attempt(jnp.maximum(carry[0], 1))
        return (failed & (carry[0] > 1)).astype(jnp.int32), result

    start = (every, loops.zeros_like(attempt, every)[0])
    return loops.while_loop(lambda carry: loops.any_in_batch(carry[0] > 0), turn, start)[1]


def _suits(moments: Moments) -> Array:
    """Whether the rows outside the sample are whitened too, and have its constant if it has one."""
    G, unit = moments.pooled(), moments.whiten(moments.traits.unit[None])[0]
    mean = (moments.mean("1", "x") + moments.mean("1", "y")).sum(axis=(0, 1)) / 2
    error = unit.any() * (unit @ G @ unit - 2 * unit @ mean + 1)  # E[(unit · x − 1)²]
    return (jnp.diag(G).max() <= _LARGEST_SQUARE) & (error <= 32 * jnp.finfo(G.dtype).eps)
