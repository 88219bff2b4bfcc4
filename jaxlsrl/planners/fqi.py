"""Fitted Q-iteration (Ernst, Geurts & Wehenkel, 2005), with linear regression.

    1. Take samples (s, a, r, s'), and let Q = 0.
    2. Repeat until Q no longer changes:
       a. Give each sample the target r + γ V(s'), where V(s') = max Q(s', ·).
       b. Let Q be the regression of the targets on φ(s, a).

Here V is also kept within the range of returns that the logged rewards allow, so that it cannot
diverge. `core/backups.py` writes step 2 for the loop in `core/loop.py`.
"""

from typing import Unpack

from jaxlsrl._jax.types import Scalar
from jaxlsrl.checks import require_keywords
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.models.summary import Log
from jaxlsrl.planners import lspi
from jaxlsrl.planners.core.backups import backed_up
from jaxlsrl.planners.core.driver import Task
from jaxlsrl.planners.core.problem import Problem, State, step
from jaxlsrl.planners.core.settings import Options, Settings
from jaxlsrl.planners.core.solution import Solution

__all__ = ["fqi", "init", "step"]


def fqi(
    data: Transitions, features: FeatureMap, *, discount: Scalar, **options: Unpack[Options]
) -> Solution:
    """Regresses Q on its own one-step targets, again and again.

    Each iteration is cheap and looks one step further. A run that does not converge returns its
    last iterate.

    Args:
        data: the logged rows.
        features: a feature map. A sparse one may be very long.
        discount: γ, from 0 to 1.
        options: see `Options`.

    Returns:
        A `Solution`, whose policy has (A, n) weights.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> solution = lsrl.fqi(env.expected_rows(), features, discount=0.9)
        >>> solution.policy.action(env.states).tolist()
        [1, 1, 0, 0]
    """
    return task("fqi", Log.of(data, features), discount, options).solve()


def init(
    data: Transitions, features: FeatureMap, *, discount: Scalar, **options: Unpack[Options]
) -> tuple[Problem, State]:
    """The arguments of the first `step`, from those of `fqi`."""
    return task("init", Log.of(data, features), discount, options).start()


def task(caller: str, log: Log, discount: Scalar, options: Options) -> Task[Log]:
    require_keywords(caller, options, Options.__annotations__)
    return Task(_build, log, Settings.of(discount, options))


def _build(log: Log, settings: Settings) -> Problem:
    return backed_up(lspi.build(log, settings), log.data)
