"""A policy looks too good on the log it was learned from. This measures by how much.

Such a policy carries two more, each fitted to one of the log's `halves`. They are judged twice: on
the half that each would have seen, and on the other. On a fresh log that makes no difference. On
the policy's own log, or on any part of it, the difference is luck.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.transforms import jit
from jaxlsrl._jax.types import Scalar
from jaxlsrl.data.rows import clean
from jaxlsrl.data.splits import blocks
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.evaluation.chances import AnyPolicy, chances_of
from jaxlsrl.evaluation.judge import Judge
from jaxlsrl.evaluation.log import Measure
from jaxlsrl.evaluation.results import Estimate
from jaxlsrl.numerics.precision import scramble
from jaxlsrl.policy import HeldOutValue, LinearPolicy


@jit
def halves(data: Transitions) -> Array:
    """Which (T,) rows are in the second of two random halves of the episodes.

    An episode's contents decide, so it keeps its half when the log is reordered, split or joined.
    """
    block = blocks(data)
    hashes = jax.ops.segment_sum(
        _row_hashes(data, jnp.zeros_like(data.obs[0])), block, len(data) + 20
    )
    # Episodes that happen to be equal must still fall independently, so the copies are numbered.
    order = jnp.argsort(hashes)
    copy = jnp.arange(len(hashes)) - jnp.searchsorted(hashes[order], hashes[order])
    hashes = hashes.at[order].add(scramble(copy))
    return scramble(hashes)[block] % 2 == 1


def _row_hashes(data: Transitions, stand_in: Array | None) -> Array:
    """A hash of each row that ignores its precision; 0 for padding."""
    rows = clean(data, stand_in)
    fields = rows.obs, rows.action, rows.reward, rows.next_obs
    numbers = jnp.column_stack([x.reshape(len(data), -1).astype(jnp.float32) for x in fields])
    words = jax.lax.bitcast_convert_type(numbers, jnp.uint32)
    words = scramble(words + scramble(jnp.arange(numbers.shape[1])))
    return jnp.where(data.weight > 0, scramble(words.sum(axis=1, dtype=jnp.uint32)), 0)


def without_luck(
    judge: Judge, policy: AnyPolicy, data: Transitions, chances: Array, discount: Scalar
) -> Estimate:
    """The estimate for a policy with these `chances`, less what it owes to having seen `data`."""
    estimate = judge(chances)
    if isinstance(policy, LinearPolicy) and policy.halves is not None:
        first, second = (chances_of(_half(policy, x), data) for x in policy.halves)
        seen, unseen = map(judge.measure, _crossed(data, first, second))
        return _against_halves(estimate, judge.estimate(unseen), seen, unseen)
    if isinstance(policy, LinearPolicy) and policy.held_out is not None:
        return _against_record(estimate, policy.held_out, data, discount)
    return estimate


def _half(policy: LinearPolicy, weights: Array) -> LinearPolicy:
    ranked = policy.preferences
    if ranked is not None:
        ranked = dataclasses.replace(ranked, baseline=0 * ranked.baseline, bias=0 * ranked.bias)
    return dataclasses.replace(policy, weights=weights, halves=None, preferences=ranked)


@jit
def _crossed(data: Transitions, first: Array, second: Array) -> tuple[Array, Array]:
    """Each row's chances from the half that it is in, and from the other."""
    in_second = halves(data)[:, None]
    return jnp.where(in_second, second, first), jnp.where(in_second, first, second)


@jit
def _against_halves(whole: Estimate, honest: Estimate, seen: Measure, unseen: Measure) -> Estimate:
    luck, noise = seen.value - unseen.value, jnp.linalg.norm(seen.influence - unseen.influence)
    noise = jnp.minimum(noise, 3 * jnp.linalg.norm(seen.influence))  # doubt must not hide the luck
    luck = jnp.maximum(jnp.minimum(luck, whole.value - honest.value), 0) * (luck > noise)
    lowered = _lowered(whole, luck)
    low, gain_low = (
        jnp.where(luck > 0, jnp.minimum(a, b), a)
        for a, b in ((lowered.low, honest.low), (lowered.gain_low, honest.gain_low))
    )
    return lowered._replace(low=low, gain_low=gain_low)


@jit
def _against_record(
    whole: Estimate, record: HeldOutValue, data: Transitions, discount: Scalar
) -> Estimate:
    """A policy from a file of format 1 has no halves, but a checksum and a held-out value."""
    seen = record.checksum == _row_hashes(data, None).sum(dtype=jnp.uint32)
    honest = jnp.where(jnp.isclose(record.discount, discount), record.value, whole.logged)
    return _lowered(whole, seen * jnp.maximum(whole.value - honest, 0).astype(whole.value.dtype))


def _lowered(x: Estimate, luck: Array) -> Estimate:
    """Half a log teaches less than all of it, so the truth may still be as high as it looked."""
    lower = {name: getattr(x, name) - luck for name in ("value", "low", "gain", "gain_low")}
    return x._replace(**lower, noise=x.noise + luck / 2)
