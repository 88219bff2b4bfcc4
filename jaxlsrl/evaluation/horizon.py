"""Values and visits of a linear model, for ever or up to a horizon.

Both solve x = b + M x: values look ahead through the model, and visits flow forward through its
transpose. Under a horizon they change with time, so the steps are grouped into a few stages. A sum
with no horizon is one stage.
"""

from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxlsrl._jax import loops
from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.types import PyTree
from jaxlsrl.numerics.linear import Solved, solve
from jaxlsrl.planners.core.driver import repeat
from jaxlsrl.planners.core.equations import Choice, Equations, Following, Sums, System

Backup = Callable[[Array], Array]  # x -> b + M x, as a Partial

_MOST_STAGES = 8


def staged_values(backup: Backup, zero: Array, horizon: int) -> tuple[Array, Array]:
    """The (B, n) values at the first step of each stage, and at the step after it."""
    remaining = horizon - 1 - _stages(horizon)[-2::-1]
    ahead = _iterates(backup, zero, np.diff(remaining, prepend=0))[::-1]
    return jax.vmap(backup)(ahead), ahead


def staged_visits(advance: Backup, zero: Array, horizon: int) -> Array:
    """The (B, n) visits within each stage."""
    totals = _iterates(advance, zero, np.diff(_stages(horizon)))
    return jnp.diff(totals, axis=0, prepend=zero[None])


def dense_values(
    gram: Array, onward: Array, rewards: Array, horizon: int | None
) -> tuple[Array, Array]:
    """`staged_values` for the equations `gram @ x = rewards + onward @ x`."""
    if horizon is None:
        values = solve(gram - onward, rewards)[None]
        return values, values
    return staged_values(_backup(gram, onward, rewards), jnp.zeros_like(rewards), horizon)


def dense_visits(gram: Array, onward: Array, start: Array, horizon: int | None) -> Array:
    """`staged_visits` for the same equations, from the mean features of the `start` states."""
    if horizon is None:
        return solve((gram - onward).T, start)[None]
    return staged_visits(_backup(gram, onward.T, start), jnp.zeros_like(start), horizon)


def _stages(horizon: int) -> np.ndarray:
    """The step at which each stage begins, and then the horizon."""
    return np.linspace(0, horizon, min(horizon, _MOST_STAGES) + 1).round().astype(int)


def _backup(gram: Array, onward: Array, constant: Array) -> Backup:
    return Partial(_affine, solve(gram, jnp.column_stack([onward, constant])))


def _affine(matrix: Array, x: Array) -> Array:
    return matrix @ jnp.append(x, 1)


def _iterates(backup: Backup, zero: Array, counts: np.ndarray) -> Array:
    """Where the backups have got to after each of `counts` more."""

    def run(x: Array, count: Array) -> tuple[Array, Array]:
        countdown = _Countdown(_Unknowns(jnp.ones(len(x) + 1, bool)), backup, jnp.append(x, count))
        outcome = repeat(countdown, Following(jnp.ones((1, 1))), int(counts.max()) + 1)
        return outcome.best.unknowns[:-1], outcome.best.unknowns[:-1]

    return loops.scan(run, zero, jnp.asarray(counts, zero.dtype))[1]


@pytree
class _Unknowns:
    """The loop's points. Each unknown is one, with a single action."""

    wanted: Array

    @property
    def allowed(self) -> Array:
        return self.wanted[:, None]

    def q(self, weights: Array) -> Array:
        return weights.T


@pytree
class _Countdown(Equations):
    """Backups whose last unknown counts those left, so that one program serves every stage."""

    points: _Unknowns
    backup: Backup
    first: Array

    one_step = True

    def zeros(self) -> Array:
        return self.first

    def weights(self, unknowns: Array) -> Array:
        return unknowns[None]

    def sums(self, choice: Choice, before: Sums | None) -> Array:
        x, left = choice.values[:-1], choice.values[-1]
        return jnp.where(left > 0, jnp.append(self.backup(x), left - 1), choice.values)

    def system(self, sums: PyTree) -> System:
        return Solved(cast(Array, sums))

    def norm(self, error: Array) -> Array:
        return jnp.abs(error).max()
