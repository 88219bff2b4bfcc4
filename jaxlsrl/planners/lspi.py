"""Least-squares policy iteration (Lagoudakis & Parr, 2003), as Algorithm 2 of the SPPI paper.

    Algorithm 2, LSPI
    1. Take samples (s, a, r, s').
    2. b = Σ φ(s, a) r                                                           Eq. 10
    3. Repeat until w no longer changes:
       a. A = Σ φ(s, a) (φ(s, a) − γ E_π[φ(s', a') | s'])ᵀ, and w = A⁻¹ b        Eq. 8 and 9
       b. Let π be greedy in w.

`build` sets up step 3a for the loop in `core/loop.py`, as `core/action_values.py` or for sparse
features `core/sparse_values.py` writes it.
"""

from typing import Unpack

from jax import Array

from jaxlsrl._jax.types import Scalar
from jaxlsrl.checks import require_keywords
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features.base import FeatureMap, Sparse, output_of
from jaxlsrl.models.summary import Log, summary_and_rows
from jaxlsrl.planners.core import sparse
from jaxlsrl.planners.core.action_values import LoggedActionValues, regression
from jaxlsrl.planners.core.backups import warmed
from jaxlsrl.planners.core.driver import Task
from jaxlsrl.planners.core.points import Steps
from jaxlsrl.planners.core.problem import Problem, State, step
from jaxlsrl.planners.core.settings import Options, Settings
from jaxlsrl.planners.core.solution import Solution
from jaxlsrl.planners.core.sparse_values import OverlappingValues
from jaxlsrl.rules import allowed_actions

__all__ = ["init", "lspi", "step"]


class LspiOptions(Options, total=False):
    """`Options`, and LSPI's own.

    Attributes:
        shared: (A, m, n), for state-action features shared[a] @ φ in place of one copy of φ for
            each action.
    """

    shared: Array | None


def lspi(
    data: Transitions, features: FeatureMap, *, discount: Scalar, **options: Unpack[LspiOptions]
) -> Solution:
    """Policy iteration that takes the greedy action at every logged next state, from Q = 0.

    Args:
        data: the logged rows.
        features: a feature map. A sparse one may be very long.
        discount: γ, from 0 to 1.
        options: see `LspiOptions`.

    Returns:
        A `Solution`, whose policy has (A, n) weights.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> solution = lsrl.lspi(env.expected_rows(), features, discount=0.9)
        >>> solution.policy.action(env.states).tolist()
        [1, 1, 0, 0]
    """
    return task("lspi", Log.of(data, features), discount, options).solve()


def init(
    data: Transitions, features: FeatureMap, *, discount: Scalar, **options: Unpack[LspiOptions]
) -> tuple[Problem, State]:
    """The arguments of the first `step`, from those of `lspi`."""
    return task("init", Log.of(data, features), discount, options).start()


def task(caller: str, log: Log, discount: Scalar, options: LspiOptions) -> Task[Log]:
    require_keywords(caller, options, LspiOptions.__annotations__)
    return Task(_improvement, log, Settings.of(discount, options), (options.get("shared"),))


def _improvement(log: Log, settings: Settings, shared: Array | None) -> Problem:
    problem = build(log, settings, shared)
    overlapping = isinstance(problem.equations, OverlappingValues)
    if overlapping and settings.ridge is None and settings.warm_start is None:
        return warmed(problem, log.data)
    return problem


def build(
    log: Log, settings: Settings, shared: Array | None = None, *, by_state: bool = True
) -> Problem:
    """The problem whose points are the logged next states, or `by_state` in a table, its states."""
    if shared is None and isinstance(output_of(log.features, log.data.obs), Sparse):
        return sparse.build(log, settings, by_state)
    ridge = settings.ridge if shared is None else None
    moments, rows = summary_and_rows(log, settings.discount, ridge)
    settings = settings.cast(moments.sums.dtype)
    fitted, basis = regression(moments, settings, shared)
    allowed = allowed_actions(
        rows.next_obs, basis.tried, row_tools.next_legal(log.data), basis.table
    )
    points = Steps.from_rows(rows, settings.discount, allowed)
    total = moments.mean("x", "y").reshape(-1, moments.num_features)
    equations = LoggedActionValues(points, fitted, settings.discount, total)
    return Problem.of(equations, basis, settings, moments.valid)
