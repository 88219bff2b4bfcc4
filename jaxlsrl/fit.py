"""`fit`: from rows to a solution in one call."""

import inspect
from collections.abc import Callable
from typing import cast

from jaxlsrl._jax.types import Scalar
from jaxlsrl.auto.fit import fit_automatically
from jaxlsrl.checks import require_keywords
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.models.summary import Log
from jaxlsrl.planners import fqi, lam, lspi, sppi
from jaxlsrl.planners.core.driver import Task
from jaxlsrl.planners.core.solution import Solution

_TASKS = {"sppi": sppi.task, "lam": lam.task, "lspi": lspi.task, "fqi": fqi.task}


def fit(
    data: Transitions,
    features: FeatureMap | None = None,
    *,
    method: str | None = None,
    discount: Scalar,
    **options: object,
) -> Solution:
    """Learns a policy from logged rows.

    With neither `features` nor `method`, both are chosen from the log, and `solution.report` tells
    how. That cannot be traced.

    Args:
        data: the logged rows.
        features: a feature map.
        method: "sppi", "lam", "lspi" (the default) or "fqi".
        discount: γ, from 0 to 1.
        options: the planner's keywords. The automatic fit has these: `env`, to select by the mean
            return of `episodes` rollouts of at most `horizon` steps; `key`, for its random choices,
            which are by default the same on every call; and `progress=False`, to show none.

    Returns:
        A `Solution`.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> solution = lsrl.fit(env.expected_rows(), features, method="lspi", discount=0.9)
        >>> solution.policy.action(env.states).tolist()
        [1, 1, 0, 0]
    """
    if features is None:
        if method is not None:
            raise ValueError("Pass features with a method, or neither to have both chosen.")
        require_keywords("fit", options, list(inspect.signature(fit_automatically).parameters)[1:])
        return cast(Callable[..., Solution], fit_automatically)(data, discount=discount, **options)
    if (method := "lspi" if method is None else method) not in _TASKS:
        raise ValueError(f"method must be 'sppi', 'lam', 'lspi' or 'fqi', not {method!r}.")
    task = cast(Callable[..., Task[Log]], _TASKS[method])
    return task("fit", Log.of(data, features), discount, options).solve()
