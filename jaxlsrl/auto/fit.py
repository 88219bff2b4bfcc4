"""The automatic `fit`: features, planner and settings are chosen from the log."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxlsrl.auto.continuous import fit_continuous
from jaxlsrl.auto.discrete import fit_discrete
from jaxlsrl.auto.features import table_for
from jaxlsrl.checks import is_concrete, require_count, require_in_range
from jaxlsrl.data.faults import raise_first_fault
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.envs.running import evaluate
from jaxlsrl.planners.core.solution import Solution
from jaxlsrl.policy import LinearPolicy


def fit_automatically(
    data: Transitions,
    *,
    discount: Any,
    env: Any = None,
    episodes: int = 10,
    horizon: int | None = None,
    key: Array | None = None,
    progress: bool = True,
) -> Solution:
    """See `fit`."""
    if not is_concrete(data, discount, key):
        raise ValueError(
            "The automatic fit cannot run under jit, vmap or grad; pass features and method."
        )
    require_in_range(discount=discount)
    require_count(episodes=episodes, horizon=horizon)
    raise_first_fault(data.fields, data.num_actions)
    fit_key, rollout_key = jax.random.split(jax.random.key(0) if key is None else key)

    def mean_return(policy: LinearPolicy | None) -> float:
        return float(
            np.mean(evaluate(rollout_key, env, policy, episodes=episodes, horizon=horizon).returns)
        )

    score = None if env is None else mean_return
    if score is not None:
        score(None)  # an unusable environment should fail before the fitting, not after
    if (table := table_for(data)) is not None:
        return fit_discrete(fit_key, data, table, float(discount), score, progress)
    return fit_continuous(fit_key, data, float(discount), score, progress)
