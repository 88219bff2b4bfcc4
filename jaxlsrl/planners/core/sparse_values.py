"""LSTDQ's equations on sparse features, which need no matrix (SPPI paper, §4.3.3).

Where a matrix is small enough, factorising it is faster and surer than iterating on it.
"""

from functools import partial
from typing import cast

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import cg

from jaxlsrl._jax import loops
from jaxlsrl._jax.platforms import true_first
from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.types import PyTree
from jaxlsrl.features.base import Sparse
from jaxlsrl.numerics.bins import Bins
from jaxlsrl.numerics.krylov import solve_iteratively
from jaxlsrl.numerics.linear import (
    MAX_DENSE_UNKNOWNS,
    BlockDiagonal,
    DenseSystem,
    block_diagonal,
    solve,
)
from jaxlsrl.planners.core.equations import Choice, Equations, Sums, System
from jaxlsrl.planners.core.sparse_rows import SparseRows, gather

_SMALL_TABLE = 512  # unknowns
_SWEEPS, _CHUNK = 24, 32_768
_REGRESSION_STEPS = 6


@pytree
class SparseValues(Equations):
    """(H + ridge) w = b + γ Σ ψ(s, a) V(s'), as sums over rows."""

    points: SparseRows
    b: Array
    ridge: Array  # a diagonal
    diagonal: Array  # of H + ridge
    discount: Array
    exits: Array  # whether the next values can lie outside the range of the logged returns

    def zeros(self) -> Array:
        return jnp.zeros_like(self.b)

    def weights(self, unknowns: Array) -> Array:
        return unknowns.reshape(-1, self.points.ahead.size)

    def sums(self, choice: Choice, before: Sums | None) -> Sparse:
        return self.points.next_psi(choice)

    def system(self, sums: PyTree) -> System:
        return _Lstdq(self, cast(Sparse, sums), self.b)

    def norm(self, error: Array) -> Array:
        """With H's diagonal for H, which is exact for one-hot features."""
        return jnp.sqrt((error**2 / self.diagonal).sum() / self.points.weight.sum())

    def target(self, values: Array) -> Array:
        return self.b + self.points.weighted_sum(self._ahead(values))

    def error(self, unknowns: Array, choice: Choice) -> Array:
        return self.apply(unknowns, self._ahead(choice.values)) - self.b

    def linearized(self, slopes: Choice) -> System:
        return self.system(self.sums(slopes, None))

    def apply(self, unknowns: Array, ahead: Array | float = 0.0) -> Array:
        """Differences are taken row by row, so a discount near 1 costs no accuracy."""
        differences = gather(self.points.psi, unknowns) - ahead
        return self.points.weighted_sum(differences) + self.ridge * unknowns

    def projection(self, target: Array) -> System:
        """(H + ridge) w = target."""
        raise NotImplementedError

    def solve(self, system: "_Lstdq", rhs: Array, guess: Array | None) -> Array:
        raise NotImplementedError

    def _ahead(self, values: Array) -> Array:
        return self.discount * self.points.onward * self.points.by_row(values)


@pytree
class _Lstdq:
    """(H + ridge − γ Σ ψ next_psiᵀ) w = rhs."""

    equations: SparseValues
    next_psi: Sparse
    rhs: Array

    def apply(self, x: Array) -> Array:
        return self.equations.apply(x, self.equations.discount * gather(self.next_psi, x))

    def error(self, x: Array) -> Array:
        return self.apply(x) - self.rhs

    def solve(self, rhs: Array, guess: Array | None = None) -> Array:
        self, rhs, guess = loops.varying_alike((self, rhs, guess))
        return self.equations.solve(self, rhs, guess)


@pytree
class TableValues(SparseValues):
    """For one-hot features, where H is diagonal."""

    def projection(self, target: Array) -> System:
        return BlockDiagonal(
            *(x[:, None, None] for x in (self.diagonal, 1 / self.diagonal))
        ).system(target)

    def solve(self, system: _Lstdq, rhs: Array, guess: Array | None) -> Array:
        rows, ahead, m = self.points, system.next_psi, len(rhs)
        share = self.discount * rows.weight[:, None] * rows.psi.values * ahead.values
        target = jnp.broadcast_to(rows.psi.indices, share.shape)
        if m <= _SMALL_TABLE:
            matrix = -Bins.of(target * m + ahead.indices, m * m).sum(share).reshape(m, m)
            matrix *= ~jnp.eye(
                m, dtype=bool
            )  # the diagonal follows from the exact sums of the rows
            matrix += jnp.diag(system.apply(jnp.ones_like(rhs)) - matrix.sum(axis=1))
            return DenseSystem(matrix, rhs, self.diagonal).solve(rhs)
        edges = _edges(m, target.ravel(), ahead.indices.ravel(), lax.stop_gradient(share).ravel())
        sweep = partial(_sweeps, lax.stop_gradient(self.diagonal), *edges[2:])
        sweeps = (partial(sweep, *edges[:2]), partial(sweep, *edges[1::-1]))
        return solve_iteratively(system.apply, rhs, self.diagonal, sweeps, guess, 20)


def _edges(m: int, target: Array, source: Array, share: Array) -> tuple[Array, Array, Array, Array]:
    """The terms of γ Σ ψ next_psiᵀ that feed back, in chunks, and how many chunks they fill.

    Only the pairs that the policy itself takes pass value on, which is about one row in A.
    """
    taken = jnp.zeros(m, bool).at[source].max(share != 0)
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

        return residual + loops.fori_loop(count, add, jnp.zeros_like(x)) / diagonal

    return loops.fori_loop(_SWEEPS, sweep, residual)


@pytree
class OverlappingValues(SparseValues):
    """For rows with several active features, as in tile coding."""

    gram: BlockDiagonal | None  # H + ridge, unless it is too large

    @staticmethod
    def of(plain: SparseValues) -> "OverlappingValues":
        rows, n, gram = plain.points, plain.points.ahead.size, None
        if len(plain.b) <= MAX_DENSE_UNKNOWNS:
            own = Sparse(rows.psi.indices % n, rows.psi.values, n)
            ridge = plain.ridge.reshape(-1, n, 1) * jnp.eye(n, dtype=plain.b.dtype)
            gram = BlockDiagonal.of(
                _add_products(ridge.reshape(-1, n), rows, own).reshape(-1, n, n)
            )
        return OverlappingValues(**vars(plain), gram=gram)

    def projection(self, target: Array) -> System:
        return _Regression(self, target) if self.gram is None else self.gram.system(target)

    def solve(self, system: _Lstdq, rhs: Array, guess: Array | None) -> Array:
        if self.gram is None:
            scale = self.diagonal * self.points.psi.indices.shape[1]
            return solve_iteratively(system.apply, rhs, scale, (lambda r: r,) * 2, guess, 120)
        ahead = Sparse(system.next_psi.indices, -self.discount * system.next_psi.values, len(rhs))
        return solve(_add_products(block_diagonal(self.gram.blocks), self.points, ahead), rhs)


def _add_products(matrix: Array, rows: SparseRows, right: Sparse) -> Array:
    """matrix + Σ weight · ψ rightᵀ, taking one of ψ's entries at a time to save memory."""

    def add(flat: Array, entry: tuple[Array, Array]) -> tuple[Array, None]:
        at = entry[0][:, None] * right.size + right.indices
        terms = (rows.weight * entry[1])[:, None] * right.values
        return flat.at[at].add(terms, mode="promise_in_bounds"), None

    entries = (rows.psi.indices.T, rows.psi.values.T)
    return loops.scan(add, matrix.ravel(), entries)[0].reshape(matrix.shape)


@pytree
class _Regression:
    """(H + ridge) w = rhs. A few steps from the last solution leave FQI's fixed point as it is."""

    equations: SparseValues
    rhs: Array

    def error(self, x: Array) -> Array:
        return self.equations.apply(x) - self.rhs

    def solve(self, rhs: Array, guess: Array | None = None) -> Array:
        self, rhs, guess = loops.varying_alike((self, rhs, guess))
        diagonal = lax.stop_gradient(self.equations.diagonal)
        return cg(
            self.equations.apply,
            rhs,
            guess,
            tol=0,
            maxiter=_REGRESSION_STEPS,
            M=lambda r: r / diagonal,
        )[0]
