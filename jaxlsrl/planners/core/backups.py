"""One-step backups on LSTDQ's equations, with values kept within the possible range of returns."""

import dataclasses
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.types import PyTree
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.planners.core.action_values import ActionValues
from jaxlsrl.planners.core.equations import Choice, ChoicePoints, Equations, Sums, System
from jaxlsrl.planners.core.loop import search
from jaxlsrl.planners.core.problem import Problem
from jaxlsrl.planners.core.sparse_values import SparseValues

_WARMING = 200  # backups


def return_range(data: Transitions, discount: Array) -> tuple[Array, Array]:
    """The least and greatest return that the logged rewards can add up to.

    A return is a mixture of a continuing reward repeated forever, and a terminal reward.
    """
    rows = row_tools.clean(data)
    ending = jnp.maximum(1 - discount * rows.onward(discount), jnp.finfo(rows.reward.dtype).eps)
    extremes, real = rows.reward / ending, rows.weight > 0
    return extremes.min(where=real, initial=jnp.inf), extremes.max(where=real, initial=-jnp.inf)


@pytree
class Backups(Equations):
    """H w = b + γ E[ψ V(s')], with the next values bounded and held fixed in each solve."""

    lstdq: ActionValues | SparseValues
    low: Array
    high: Array

    one_step = True

    @property
    def points(self) -> ChoicePoints:  # type: ignore[override]
        return self.lstdq.points

    def zeros(self) -> Array:
        return self.lstdq.zeros()

    def weights(self, unknowns: Array) -> Array:
        return self.lstdq.weights(unknowns)

    def bound(self, values: Array) -> Array:
        return jnp.clip(values, self.low, self.high)

    def sums(self, choice: Choice, before: Sums | None) -> Array:
        return self.lstdq.target(choice.values)

    def system(self, sums: PyTree) -> System:
        return self.lstdq.projection(cast(Array, sums))

    def norm(self, error: Array) -> Array:
        return self.lstdq.norm(error)

    def linearized(self, slopes: Choice) -> System:
        return self.lstdq.linearized(slopes)


def backed_up(problem: Problem, data: Transitions) -> Problem:
    """The fitted version of LSPI's problem on the same rows."""
    lstdq, level = cast(ActionValues | SparseValues, problem.equations), problem.basis.level
    low, high = (
        x.astype(level.dtype) - level for x in return_range(data, problem.settings.discount)
    )
    # The bounds are known only as well as the level, and a table's exits may lie outside them.
    slack = jnp.where(lstdq.exits, jnp.inf, 4 * jnp.finfo(level.dtype).eps * jnp.abs(level))
    slack = jax.lax.stop_gradient(slack)
    return dataclasses.replace(problem, equations=Backups(lstdq, low - slack, high + slack))


def warmed(problem: Problem, data: Transitions) -> Problem:
    """The problem, started from the result of some backups.

    With many local features, LSTDQ's values of a poor first policy are too wild to improve on.
    """
    settings = dataclasses.replace(problem.settings, max_iterations=_WARMING, history=False)
    fitted = backed_up(dataclasses.replace(problem, settings=settings), data)
    unknowns = search(jax.lax.stop_gradient(fitted)).best.unknowns
    start = problem.basis.to_user(problem.equations.weights(unknowns))
    settings = dataclasses.replace(problem.settings, warm_start=jax.lax.stop_gradient(start))
    return dataclasses.replace(problem, settings=settings)
