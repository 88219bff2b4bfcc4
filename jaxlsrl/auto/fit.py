"""The automatic `fit`: features, planner and settings are chosen from the log."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxlsrl._jax.derivatives import standard_numerics
from jaxlsrl._jax.types import Scalar
from jaxlsrl.auto.continuous import ContinuousSearch, action_ranks
from jaxlsrl.auto.departures import columns_that_matter, departures
from jaxlsrl.auto.regression import action_waves
from jaxlsrl.auto.report import Candidate, SelectionReport
from jaxlsrl.auto.sample import Sample, sample_of
from jaxlsrl.auto.table import TableSearch, states_recur
from jaxlsrl.auto.trials import Search
from jaxlsrl.checks import is_concrete, require_count, require_in_range
from jaxlsrl.data.faults import raise_first_fault
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.envs.base import Environment
from jaxlsrl.envs.running import OutsideEnvironment, evaluate
from jaxlsrl.features.from_log import RobustScaling, robust_scaling
from jaxlsrl.planners.core.solution import Solution
from jaxlsrl.policy import LinearPolicy
from jaxlsrl.progress import progress_bar

MOST_ROWS = 200_000
_MOST_PAIRS = 4_000_000  # rows × actions
_STEPS = 100


@standard_numerics
def fit_automatically(
    data: Transitions,
    *,
    discount: Scalar,
    env: Environment[Any] | OutsideEnvironment | None = None,
    episodes: int | None = None,
    horizon: int | None = None,
    key: Array | None = None,
    progress: bool = True,
) -> Solution:
    """See `fit`."""
    if not is_concrete(data, discount, key):
        raise ValueError(
            "The automatic fit cannot run under jit, vmap or grad; pass features and method."
        )
    if env is None and (episodes is not None or horizon is not None):
        raise ValueError("episodes and horizon describe rollouts, so they need env too.")
    require_in_range(discount=discount)
    require_count(episodes=episodes, horizon=horizon)
    raise_first_fault(data.fields, data.num_actions)
    key = jax.random.key(0) if key is None else key
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))

    def mean_return(policy: LinearPolicy | None) -> float:
        assert env is not None
        runs = evaluate(key, env, policy, episodes=episodes or 10, horizon=horizon)
        return float(np.mean(runs.returns))

    if env is not None:
        mean_return(None)  # an unusable environment should fail before the fitting, not after
    with progress_bar(_STEPS, "fit", progress) as bar:

        def tick(share: float) -> None:
            bar.update(min(round(share * _STEPS), _STEPS - bar.n))

        search, sample = _search(rng, data, float(discount), env is not None, tick)
        scores, best = [trial.gain.low for trial in search.trials], search.best
        if env is not None:
            scores = [mean_return(trial.solve().policy) for trial in search.trials]
            if np.nanmax(scores) > scores[search.trials.index(best)]:
                best = search.trials[int(np.nanargmax(scores))]
        solution = best.solve()
    candidates = tuple(
        Candidate(x.method, x.features, x.caution, x.gain, score, x is best)
        for x, score in zip(search.trials, scores, strict=True)
    )
    report = SelectionReport(
        candidates,
        by_rollouts=env is not None,
        columns=columns_that_matter(data, search.relevance),
        departures=departures(rng, data, sample, solution.policy),
    )
    return dataclasses.replace(solution, report=report)


def _search(
    rng: np.random.Generator,
    data: Transitions,
    discount: float,
    thorough: bool,
    tick: Callable[[float], None],
) -> tuple[Search, Sample]:
    """Ids are a table. Numbers are one only if that predicts held-out rows as well as kernels."""
    whole = sample_of(data, discount)
    tick(0.02)
    if data.space.encoded:
        return TableSearch(rng, data, whole, discount).run(tick), whole
    obs, most = np.asarray(data.obs), min(MOST_ROWS, _MOST_PAIRS // data.num_actions)
    scaling = robust_scaling(rng, obs, np.asarray(data.weight))
    sample = _with_columns(whole.thinned(rng, most), data, scaling)
    if states_recur(rng, sample, obs[sample.index]):
        table = TableSearch(rng, data, whole, discount)
        if table.beats_kernels(rng, sample, action_waves(action_ranks(data))):
            return table.run(tick), sample
    return ContinuousSearch(rng, data, sample, scaling, tick).run(thorough), sample


def _with_columns(sample: Sample, data: Transitions, scaling: RobustScaling) -> Sample:
    x, going_on = scaling.rows(np.asarray(data.obs)[sample.index]), sample.onward > 0
    next_x = x.copy()
    next_x[going_on] = scaling.rows(np.asarray(data.next_obs)[sample.index[going_on]])
    return dataclasses.replace(sample, x=x, next_x=next_x)
