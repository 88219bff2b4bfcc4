"""LSTDQ's equations on sparse features, without any matrix (SPPI paper, §4.3.3)."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxlsrl._jax.ordering import true_first
from jaxlsrl._jax.pytree import pytree
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features import base
from jaxlsrl.features.base import FeatureMap, Sparse
from jaxlsrl.features.discrete import StateTable, Tabular
from jaxlsrl.numerics.krylov import solve_iteratively
from jaxlsrl.planners.core.points import Choice, Tally
from jaxlsrl.planners.core.problem import Equations, Problem, System
from jaxlsrl.planners.core.settings import Settings
from jaxlsrl.policy import LinearPolicy
from jaxlsrl.rules import allowed_actions

MAX_SPARSE_UNKNOWNS = 20_000_000  # GMRES keeps some thirty vectors of this length

_OVERLAP_RIDGE = 1e-4  # a share of H's diagonal; overlapping tiles always leave H singular
_SWEEPS = 24
_CHUNK = 32_768


def suits(data: Transitions, features: FeatureMap) -> bool:
    """Whether the features are sparse, and too many for dense matrices to be the faster way."""
    output = base.output_of(features, data.obs)
    if not isinstance(output, Sparse):
        return False
    most = 256 if len(output.indices) == 1 else 2048
    return output.size * data.num_actions > most or output.size * len(data) > 50_000_000


@pytree
class SparseRows:
    """The logged rows, with ψ(s, a) as indices into the flat (A·n,) weights.

    The points are the rows' next states, or in a plain table each state once.
    """

    psi: Sparse
    weight: Array
    onward: Array  # 1 for a row whose next state has a value, else 0
    point: Array | None  # each row's point, or None if it has its own
    ahead: Sparse  # from here on, one entry a point
    wanted: Array
    allowed: Array

    @property
    def one_hot(self) -> bool:
        return self.psi.indices.shape[1] == 1

    def q(self, weights: Array) -> Array:
        return base.dot(self.ahead, weights)

    def by_row(self, at_points: Array) -> Array:
        return at_points if self.point is None else at_points[self.point]

    def credit(self, values: Array) -> Array:
        """Σ weight · value · ψ, for one value a row."""
        return _scatter(self.psi, self.weight * values)

    def tally(self, choice: Choice, before: Tally | None = None) -> Sparse:
        """E_π ψ(s', a') for each row."""
        indices, values, n = self.ahead.indices, self.ahead.values, self.ahead.size
        if choice.probabilities is None:
            indices += choice.actions[:, None] * n
        else:
            actions = jnp.arange(self.allowed.shape[1])[:, None]
            indices = (actions * n + indices[:, None]).reshape(len(indices), -1)
            values = (choice.probabilities[:, :, None] * values[:, None]).reshape(indices.shape)
        return Sparse(
            self.by_row(indices), self.onward[:, None] * self.by_row(values), self.psi.size
        )


def _gather(rows: Sparse, x: Array) -> Array:
    return (x.at[rows.indices].get(mode="promise_in_bounds") * rows.values).sum(axis=1)


def _scatter(rows: Sparse, amounts: Array) -> Array:
    zeros = jnp.zeros(rows.size, rows.values.dtype)
    return zeros.at[rows.indices].add(amounts[:, None] * rows.values, mode="promise_in_bounds")


@pytree
class SparseValues(Equations):
    """(H + ridge) w = b + γ Σ ψ(s, a) V(s'), as sums over rows."""

    points: SparseRows
    rewards: Array  # b
    penalty: Array  # the ridge's diagonal
    diagonal: Array  # of H + ridge
    discount: Array

    def zeros(self) -> Array:
        return jnp.zeros_like(self.rewards)

    def weights(self, unknowns: Array) -> Array:
        return unknowns.reshape(-1, self.points.ahead.size)

    def target(self, values: Array) -> Array:
        return self.rewards + self.points.credit(
            self.discount * self.points.onward * self.points.by_row(values)
        )

    def error(self, unknowns: Array, values: Array) -> Array:
        return (
            self.apply(unknowns, self.discount * self.points.onward * self.points.by_row(values))
            - self.rewards
        )

    def apply(self, unknowns: Array, ahead: Any) -> Array:
        """Differences are taken row by row, so float32 sums over many rows lose nothing."""
        differences = _gather(self.points.psi, unknowns) - ahead
        return self.points.credit(differences) + self.penalty * unknowns

    def norm(self, error: Array) -> Array:
        """With H's diagonal for H, which is exact for one-hot features."""
        return jnp.sqrt((error**2 / self.diagonal).sum() / self.points.weight.sum())

    def system(self, sums: Sparse) -> System:
        return SparseSystem(self, sums, self.rewards)

    def projection(self, target: Array) -> System:
        return SparseSystem(self, None, target)


@pytree
class SparseSystem:
    """(H + ridge − γ Σ ψ next_psiᵀ) w = rhs, or without `next_psi` a plain regression."""

    equations: SparseValues
    next_psi: Sparse | None
    rhs: Array

    def apply(self, x: Array) -> Array:
        ahead = 0 if self.next_psi is None else self.equations.discount * _gather(self.next_psi, x)
        return self.equations.apply(x, ahead)

    def error(self, x: Array) -> Array:
        return self.apply(x) - self.rhs

    def solve(self, rhs: Array, guess: Array | None = None) -> Array:
        rows, diagonal = self.equations.points, self.equations.diagonal
        if not rows.one_hot:
            scale = diagonal * rows.psi.indices.shape[1]
            return solve_iteratively(self.apply, rhs, scale, (lambda r: r,) * 2, guess, 60)
        if self.next_psi is None:
            return rhs / diagonal
        target, source, share, count = _edges(
            lax.stop_gradient(self.equations), lax.stop_gradient(self.next_psi)
        )
        sweep = partial(_sweeps, lax.stop_gradient(diagonal), share, count)
        sweeps = (partial(sweep, target, source), partial(sweep, source, target))
        return solve_iteratively(self.apply, rhs, diagonal, sweeps, guess, 20)


def _edges(equations: SparseValues, next_psi: Sparse) -> tuple[Array, Array, Array, Array]:
    """The terms of γ Σ ψ next_psiᵀ that feed back, in chunks, and how many chunks they fill.

    Only the pairs that the policy itself takes pass value on, which is about one row in A.
    """
    rows = equations.points
    share = equations.discount * rows.weight[:, None] * rows.psi.values * next_psi.values
    target = jnp.broadcast_to(rows.psi.indices, share.shape).ravel()
    source, share = next_psi.indices.ravel(), share.ravel()
    taken = jnp.zeros(next_psi.size, bool).at[source].max(share != 0)
    order, count = true_first(taken[target] & (share != 0))
    chunk = min(_CHUNK, len(share))
    order = jnp.pad(order, (0, -len(order) % chunk)).reshape(-1, chunk)
    filled = jnp.arange(order.size).reshape(order.shape) < count
    return target[order], source[order], jnp.where(filled, share[order], 0), -(-count // chunk)


def _sweeps(
    diagonal: Array, share: Array, count: Array, target: Array, source: Array, residual: Array
) -> Array:
    """A preconditioner for one-hot features: a few sweeps of iterative policy evaluation."""

    def sweep(_: Array, x: Array) -> Array:
        def add(k: Array, total: Array) -> Array:
            flow = share[k] * x.at[source[k]].get(mode="promise_in_bounds")
            return total.at[target[k]].add(flow, mode="promise_in_bounds")

        return residual + lax.fori_loop(0, count, add, jnp.zeros_like(x)) / diagonal

    return lax.fori_loop(0, _SWEEPS, sweep, residual)


def build(data: Transitions, features: FeatureMap, settings: Settings, by_state: bool) -> Problem:
    """The problem whose points are the logged rows, in the user's own feature coordinates."""
    rows, actions = row_tools.clean(data), data.num_actions
    phi, ahead = base.evaluate(features, rows.obs), base.evaluate(features, rows.next_obs)
    n, dtype = phi.size, jnp.result_type(phi.values, rows.reward)
    if actions * n > MAX_SPARSE_UNKNOWNS:
        raise ValueError(
            f"{n:,} features and {actions} actions make {actions * n:,} unknowns; the limit is "
            f"{MAX_SPARSE_UNKNOWNS:,}. lsrl.features.tabular(data) keeps only the logged states."
        )
    settings, weight = settings.cast(dtype), rows.weight.astype(dtype)
    psi = Sparse(rows.action[:, None] * n + phi.indices, phi.values.astype(dtype), actions * n)
    ahead = Sparse(ahead.indices, ahead.values.astype(dtype), n)
    gram = _scatter(Sparse(psi.indices, psi.values**2, psi.size), weight)
    tried = (gram > 0).reshape(actions, n)
    one_hot = psi.indices.shape[1] == 1
    if settings.ridge is not None:
        tried = jnp.broadcast_to(tried.any(axis=1, keepdims=True), tried.shape)
    default = 0 if one_hot else _OVERLAP_RIDGE * gram
    penalty = jnp.where(gram == 0, 1, default if settings.ridge is None else settings.ridge)
    onward, point, wanted = rows.continuing, None, rows.continuing
    finite = jnp.isfinite(gram.sum() + ahead.values.sum())
    if by_state and isinstance(features, Tabular | StateTable) and data.legal is None:
        onward, point = onward & (ahead.values[:, 0] != 0), ahead.indices[:, 0]
        ahead = Sparse(jnp.arange(n, dtype=point.dtype)[:, None], jnp.ones((n, 1), dtype), n)
        wanted = jnp.zeros(n, bool).at[point].max(onward)
    allowed = allowed_actions(ahead, tried, row_tools.next_legal(data))
    points = SparseRows(psi, weight, onward.astype(dtype), point, ahead, wanted, allowed)
    rewards = points.credit(rows.reward.astype(dtype))
    equations = SparseValues(points, rewards, penalty, gram + penalty, settings.solvable_discount)
    template = LinearPolicy(
        jnp.zeros(tried.shape, dtype), features, tried, settings.rule, data.space
    )
    valid = row_tools.is_valid(data) & (weight > 0).any() & finite
    return Problem(equations, settings, template, None, valid & settings.valid)
