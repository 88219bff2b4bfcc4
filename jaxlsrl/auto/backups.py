"""Cautious, anchored backups, as equations for the planners' loop.

    V(s') = max over a of  Q(s', a) − doubt(s', a) + τ · support(a | s')
    Q(s, a) ← the regression of  r + γ · (V(s') − novelty(s') · (V(s') − floor))

`doubt` is Q's posterior deviation, `support` is 0 for an action that the logger often takes and
negative for a rare one, and `novelty` is the chance that a state is unlike any logged one. So a
policy pays for each step that it will ever take away from the log, and not just for the next.

The unknowns are two Q functions, (2, A, n): one for each half of the log.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.transforms import jit
from jaxlsrl.numerics.linear import Solved
from jaxlsrl.planners.core import equations
from jaxlsrl.planners.core.driver import repeat
from jaxlsrl.planners.core.equations import Choice, Equations
from jaxlsrl.rules import over_actions

BACKUPS_A_CALL = 12


class Half(NamedTuple):
    """Half of a log, padded to T rows. Each product has its large matrix on the left, for speed."""

    phi: Array  # (n, T)
    next_phi: Array  # (T, n)
    taken: Array  # (T, A) the row's weight, at its action
    reward: Array
    onward: Array
    novelty: Array
    support: Array  # (T, A) at the next state; −∞ for an action that is not allowed


class Solver(NamedTuple):
    """The regression; see regression.py."""

    waves: Array
    wave: Array
    part: Array
    pooling: Array  # (2, 2) which halves' rows each Q learns from
    inverses: tuple[Array, Array]  # (m, m)
    doubt: Array  # (2, A, n) for a noise of 1


class Scales(NamedTuple):
    """What the latest targets of each Q were like, (2,). It stays fixed for some backups."""

    noise: Array
    level: Array  # taken out before the regression, or it would drown the rest in float32
    floor: Array
    low: Array  # bounds on the next values, so that a few states cannot run away from the rest
    high: Array


@pytree
class CautiousBackups(Equations):
    """The equations, which are also their own points and their own actor."""

    halves: tuple[Half, ...]
    solver: Solver
    anchor: Array  # τ over the noise
    scales: Scales
    start: Array

    one_step = smooth = True

    @property
    def points(self) -> "CautiousBackups":  # type: ignore[override]
        return self

    @property
    def wanted(self) -> Array:
        return jnp.ones(1, bool)  # greedy actions are not tracked

    allowed = wanted

    def zeros(self) -> Array:
        return self.start

    def weights(self, unknowns: Array) -> Array:
        return unknowns

    def q(self, weights: Array) -> Array:
        """(2, T): the best allowed action's score is all that a backup needs."""
        cautious = weights - self.scales.noise[:, None, None] * self.solver.doubt
        scores = (
            half.next_phi @ w.T + jnp.maximum(self.anchor * noise, 1e-20) * half.support
            for half, w, noise in zip(self.halves, cautious, self.scales.noise, strict=True)
        )
        return jnp.stack([over_actions(jnp.maximum, x) for x in scores])

    def choose(self, q: Array, allowed: Array, actions: Array | None) -> Choice:
        return Choice(jnp.zeros(1, jnp.int32), None, q)

    def bound(self, values: Array) -> Array:
        return jnp.clip(values, self.scales.low[:, None], self.scales.high[:, None])

    def targets(self, values: Array) -> Array:
        """(2, T), from the next values."""
        reward, onward, novelty = (
            jnp.stack([getattr(half, name) for half in self.halves])
            for name in ("reward", "onward", "novelty")
        )
        return reward + onward * (values - novelty * (values - self.scales.floor[:, None]))

    def sums(self, choice: Choice, before: equations.Sums | None) -> Array:
        """The regression of the targets."""
        solver, level = self.solver, self.scales.level[:, None]
        targets = zip(self.halves, self.targets(choice.values) - level, strict=True)
        sums = jnp.stack([half.phi @ (y[:, None] * half.taken) for half, y in targets])
        rhs = solver.pooling @ (sums @ solver.waves)[:, solver.part, solver.wave]
        u = jnp.stack([inverse @ b for inverse, b in zip(solver.inverses, rhs, strict=True)])
        spread = jnp.zeros_like(self.start).at[:, solver.wave, solver.part].set(u)
        return (solver.waves @ spread).at[..., 0].add(level)

    def system(self, sums: Array) -> Solved:  # type: ignore[override]
        return Solved(sums)

    def norm(self, error: Array) -> Array:
        return jnp.abs(error).max()


@jit
def back_up(system: CautiousBackups) -> tuple[Array, Array, Array]:
    """The weights after a few backups, the (2, T) targets of the next, and how many were made.

    Between calls the caller may adjust the scales, show progress, or be interrupted.
    """
    outcome = repeat(system, system, BACKUPS_A_CALL)
    weights = outcome.best.unknowns
    return weights, system.targets(system.bound(system.q(weights))), outcome.iterations
