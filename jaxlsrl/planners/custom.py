"""A researcher's own planner, on the one loop."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias, Unpack, cast

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.functions import freeze
from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl._jax.types import PyTree, Scalar
from jaxlsrl.checks import require_keywords
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features import base
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.models import ridge as ridges
from jaxlsrl.models.feature_rows import dense_size
from jaxlsrl.models.summary import Log, summary_and_rows
from jaxlsrl.numerics.linear import BlockDiagonal, DenseSystem, block_diagonal
from jaxlsrl.planners.core.basis import Whitened
from jaxlsrl.planners.core.driver import Task
from jaxlsrl.planners.core.equations import Choice, Equations, Sums, System
from jaxlsrl.planners.core.points import Steps
from jaxlsrl.planners.core.problem import Problem
from jaxlsrl.planners.core.settings import Options, Settings
from jaxlsrl.planners.core.solution import Solution
from jaxlsrl.rules import allowed_actions


class Samples(NamedTuple):
    """The logged rows under the current policy, in a basis where float32 is accurate.

    Attributes:
        phi: (T, m) φ(s, a), where m = A·n.
        next_phi: (T, m) E_π φ(s', a').
        reward: (T,).
        discount: (T,) each row's own, which is 0 after a terminal.
        weight: (T,) shares that add up to 1. Some rows are padding, with a share of 0.
        next_value: (T,) `next_phi @ w` for the current w, if the planner is `one_step`.
    """

    phi: Array
    next_phi: Array
    reward: Array
    discount: Array
    weight: Array
    next_value: Array | None


LinearSystem: TypeAlias = Callable[[Samples], tuple[Array, Array]]


def iterate(
    system: LinearSystem,
    data: Transitions,
    features: FeatureMap,
    *,
    discount: Scalar,
    one_step: bool = False,
    **options: Unpack[Options],
) -> Solution:
    """Policy iteration on a linear system of your own, with the built-in planners' loop.

    Args:
        system: from `Samples` to the (m, m) matrix A and the (m,) vector b of A w = b. The ridge is
            added to A.
        data, features, discount: as for `lspi`.
        one_step: whether the system depends on the current w, through `Samples.next_value`.
        options: see `Options`.

    Returns:
        A `Solution`, with its status, history and gradients.

    Example:
        >>> def lstdq(x):
        ...     weighted = x.weight * x.phi.T
        ...     return weighted @ (x.phi - x.discount[:, None] * x.next_phi), weighted @ x.reward
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> solution = lsrl.planners.iterate(lstdq, env.expected_rows(), features, discount=0.9)
        >>> solution.policy.action(env.states).tolist()
        [1, 1, 0, 0]
    """
    require_keywords("iterate", options, Options.__annotations__)
    log = Log.of(data, features)
    dtype = jnp.result_type(base.values_of(base.output_of(log.features, data.obs)), data.reward)
    shape = (len(log.data), data.num_actions * dense_size(data, log.features))
    wide, column = (cast(Array, jax.ShapeDtypeStruct(x, dtype)) for x in (shape, shape[:1]))
    frozen = freeze(
        system, Samples(wide, wide, column, column, column, column if one_step else None)
    )
    build = _one_step if one_step else _build
    return Task(build, log, Settings.of(discount, options), (frozen,)).solve()


@pytree
class _Custom(Equations):
    points: Steps
    samples: Samples  # but for the parts that depend on the policy
    function: LinearSystem
    ridge: Array  # (A, n, n)
    gram: BlockDiagonal
    one_step: bool = static()  # type: ignore[misc]

    def zeros(self) -> Array:
        return jnp.zeros_like(self.samples.phi[0])

    def weights(self, unknowns: Array) -> Array:
        return unknowns.reshape(len(self.ridge), -1)

    def sums(self, choice: Choice, before: Sums | None) -> DenseSystem:
        chances = choice.probabilities
        if chances is None:
            chances = jax.nn.one_hot(choice.actions, len(self.ridge), dtype=self.ridge.dtype)
        next_value = choice.values if self.one_step else None
        ahead = _stacked(chances, self.points.ahead)
        A, b = self.function(self.samples._replace(next_phi=ahead, next_value=next_value))
        if (A.shape, b.shape) != ((m := ahead.shape[1], m), (m,)):
            raise ValueError(
                f"system must give shapes {(m, m)} and {(m,)}, not {A.shape} and {b.shape}."
            )
        return DenseSystem(A + block_diagonal(self.ridge), b, self.gram.diagonal)

    def system(self, sums: PyTree) -> System:
        return cast(DenseSystem, sums)

    def norm(self, error: Array) -> Array:
        return self.gram.dual_norm(error)


def _stacked(chances: Array, x: Array) -> Array:
    return (chances[:, :, None] * x[:, None]).reshape(len(x), -1)


def _build(log: Log, settings: Settings, system: LinearSystem, one_step: bool = False) -> Problem:
    moments, rows = summary_and_rows(log, settings.discount, settings.ridge)
    settings = settings.cast(moments.sums.dtype)
    ridge, tried = (
        ridges.ridge_blocks(moments, settings.ridge),
        ridges.tried_features(moments, settings.ridge),
    )
    allowed = allowed_actions(rows.next_obs, tried, row_tools.next_legal(log.data))
    points = Steps.from_rows(rows, settings.discount, allowed)
    phi = _stacked(jax.nn.one_hot(rows.action, len(ridge), dtype=ridge.dtype), rows.obs)
    discount = settings.discount * rows.onward(settings.discount)
    samples = Samples(phi, phi, rows.reward, discount, rows.weight * points.scale, None)
    gram = BlockDiagonal.of(moments.mean("x", "x") + ridge)
    basis = Whitened.of(moments, tried, jnp.zeros_like(moments.origin))
    equations = _Custom(
        points=points, samples=samples, function=system, ridge=ridge, gram=gram, one_step=one_step
    )
    return Problem.of(equations, basis, settings, moments.valid)


def _one_step(log: Log, settings: Settings, system: LinearSystem) -> Problem:
    return _build(log, settings, system, one_step=True)
