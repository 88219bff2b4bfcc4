"""The automatic `fit` for discrete states: LSPI on the actions that were tried often enough.

A rarely tried action that looks good has usually been lucky. How often is enough is chosen by the
value that one half of the episodes gives to the policy learned from the other.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax.transforms import jit
from jaxlsrl.auto.candidates import Candidate, SelectionReport, worst_return
from jaxlsrl.data.splits import checksum, held_out, start_rows, weighted
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.evaluation import off_policy
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.features.discrete import Tabular
from jaxlsrl.planners.core.solution import Solution
from jaxlsrl.planners.lspi import lspi
from jaxlsrl.policy import HeldOutValue, LinearPolicy
from jaxlsrl.progress import progress_bar

_LEAST_TRIES = (1, 6, 20, 60)
_SPLITS = 2
_MAX_ITERATIONS = 200  # a corridor can take one iteration a step


def fit_discrete(
    key: Array,
    data: Transitions,
    table: FeatureMap,
    discount: float,
    score: Callable[[LinearPolicy], float] | None,
    progress: bool,
) -> Solution:
    """Takes the number of tries with the best held-out value, or the best `score` if given."""
    indexed, states = off_policy.indexed(data, table)
    certain, starts = _outcomes_are_certain(indexed), jit(start_rows)(data)
    halves = [jit(held_out)(x, data, 0.5) for x in jax.random.split(key, _SPLITS)]
    folds = [fold for half in halves for fold in ((half, ~half), (~half, half))]
    if certain:  # where no outcome is luck, the whole log can both teach and judge
        folds = [(data.weight > 0, data.weight > 0)]

    def solve(least: int) -> Solution:
        solution = _cautious(indexed, states, discount, float(least))
        policy = dataclasses.replace(solution.policy, features=table, space=data.space)
        return dataclasses.replace(solution, policy=policy)

    def cross_validate(least: int) -> float:
        results = []
        for train, test in folds:
            # Half the tries would allow the same actions, and as many would admit the same luck.
            policy = _cautious(weighted(indexed, train), states, discount, least / 2**0.5).policy
            results.append(_held_out_value(policy, weighted(indexed, test), starts, discount))
        return float(np.mean(results))

    options, scores = _LEAST_TRIES[:1] if certain else _LEAST_TRIES, []
    with progress_bar(len(options), "fit", progress) as bar:
        for least in options:
            scores.append(cross_validate(least) if score is None else score(solve(least).policy))
            bar.update()
    best = int(np.argmax(np.nan_to_num(scores, nan=-np.inf)))
    value = scores[best] if score is None else cross_validate(options[best])
    candidates = tuple(
        Candidate((("method", "lspi"), ("least tries", least)), scores[i], float(i == best))
        for i, least in enumerate(options)
    )
    judged = "value on a log of certain outcomes" if certain else "value on held-out episodes"
    criterion = judged if score is None else "mean return in the environment"
    report = SelectionReport(f"a table of {states.size:,} states", criterion, candidates, value)
    solution = solve(options[best])
    record = HeldOutValue(checksum(data), jnp.asarray(discount), jnp.asarray(value))
    policy = dataclasses.replace(solution.policy, held_out=None if certain else record)
    return dataclasses.replace(solution, policy=policy, report=report)


def _outcomes_are_certain(data: Transitions) -> bool:
    """Whether most pairs of a state and an action recur, and always with the same outcome."""
    real = np.asarray(data.weight) > 0
    pair = (np.asarray(data.obs, np.int64) * data.num_actions + np.asarray(data.action))[real]
    _, first, which = np.unique(pair, return_index=True, return_inverse=True)
    outcomes = (np.asarray(data.reward), np.where(data.terminal, -1, data.next_obs))
    same = all((x[real] == x[real][first][which]).all() for x in outcomes)
    return same and bool((np.bincount(which) > 1).mean() >= 0.5)


@jit
def _cautious(data: Transitions, states: Tabular, discount: Any, least: Any) -> Solution:
    """A state's most tried action is always allowed. A state never left has the worst value."""
    counts = off_policy.pair_totals(data, states, (data.weight > 0).astype(data.weight.dtype))
    enough = counts >= jnp.minimum(least, counts.max(axis=1, keepdims=True))
    dead_end = ~data.terminal & (counts.sum(axis=1) == 0)[data.next_obs]
    reward = data.reward + jnp.where(dead_end, discount * worst_return(data, discount), 0)
    rows = weighted(data.unchecked(reward=reward), enough[data.obs, data.action])
    discount = jnp.minimum(discount, 1 - 1e-4)  # clearly prefers progress to a costless loop
    return lspi(rows, states, discount=discount, max_iterations=_MAX_ITERATIONS, history=False)


@jit
def _held_out_value(policy: LinearPolicy, data: Transitions, starts: Array, discount: Any) -> Array:
    """From all the log's start states, so that a half without any can still be judged."""
    assert isinstance(policy.features, Tabular)
    # A trace of noise lets the policy out of loops that exist only in so small a sample.
    chances = off_policy.row_chances(policy.with_rule(epsilon=1e-3), data)
    values = off_policy.table_values(data, policy.features, chances, data.reward, discount)
    return jnp.average(values, weights=starts & jnp.isfinite(values))
