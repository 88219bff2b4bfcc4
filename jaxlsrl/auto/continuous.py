"""The automatic `fit` for continuous states: an average of cautious kernel fits.

No one width or ridge suits every task, and held-out errors rank policies too poorly to pick one.
So all are averaged, and the errors on held-out episodes only set their shares.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlsrl._jax.transforms import compiled, jit
from jaxlsrl.auto.candidates import Candidate, SelectionReport, worst_return
from jaxlsrl.auto.features import CENTERS, Kernel, kernel
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.splits import held_out, weighted
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features import compose, rbf
from jaxlsrl.numerics.precision import positive_or_one
from jaxlsrl.planners import fqi, lspi
from jaxlsrl.planners.core.problem import Problem, State, first_state, step
from jaxlsrl.planners.core.settings import make_settings
from jaxlsrl.planners.core.solution import Solution, Status
from jaxlsrl.policy import LinearPolicy
from jaxlsrl.progress import progress_bar
from jaxlsrl.rules import Rule

_ROUNDS = 2  # each holds out other episodes, and draws new centers
_STRETCHES = (0.5, 0.7, 1.0, 1.4)
_RIDGES = (0.006, 0.03, 0.3)
_METHODS = ("fqi", "lspi")
_BACKUPS = 300
_POLICY_ITERATIONS = 2
_HELD_OUT = 0.1


class _Fits(NamedTuple):
    """The fits on one feature map. Arrays have axes for the ridge and the method."""

    kernel: Kernel
    weights: Array  # on the plain Gaussians
    error: Any  # the held-out Bellman error
    value: Array  # the mean over the logged states, above the worst return
    movement: Array  # of the weights in the last iteration, relative to their size


def fit_continuous(
    key: Array,
    data: Transitions,
    discount: float,
    score: Callable[[LinearPolicy], float] | None,
    progress: bool,
) -> Solution:
    """Averages the candidates, or given a `score`, takes the best candidate or average."""
    fits = _fit_rounds(key, data, discount, progress)
    floor = float(jit(worst_return)(data, discount))
    shares, scores, criterion = _shares(fits), fits.error, "Bellman error on held-out episodes"
    if not shares.any():
        row_tools.raise_cause(data, jax.tree.map(lambda x: x[0], fits.kernel).features)
    if score is not None:
        shares, scores = _best_by_rollouts(
            lambda x: score(_average(fits, x, floor, data)), shares, progress
        )
        criterion = "mean return in the environment"
    widths = fits.kernel.gaussians.width.tolist()
    settings = itertools.product(
        *(_named(*x) for x in [("width", widths), ("ridge", _RIDGES), ("method", _METHODS)])
    )
    candidates = tuple(map(Candidate, settings, scores.ravel().tolist(), shares.ravel().tolist()))
    report = SelectionReport(
        f"{CENTERS} Gaussians on standardised observations", criterion, candidates
    )
    used = shares > 0
    status = Status.CONVERGED if fits.movement[used].max() < 1e-3 else Status.MAX_ITERATIONS
    residual = jnp.asarray(shares[used] @ fits.error[used])
    policy = _average(fits, shares, floor, data)
    return Solution(policy, jnp.int32(status), jnp.int32(_BACKUPS), residual, None, report=report)


def _named(name: str, values: Any) -> list[tuple[str, Any]]:
    return [(name, value) for value in values]


def _fit_rounds(key: Array, data: Transitions, discount: float, progress: bool) -> _Fits:
    """The fits on every map, round after round along the leading axis."""
    found, stretches = [], np.array(_STRETCHES, data.reward.dtype)
    fit_round = jax.vmap(_fit_map, (None, None, None, None, 0))
    with progress_bar(_ROUNDS * len(stretches), "fit", progress) as bar:
        for i in range(_ROUNDS):
            found.append(jax.device_get(fit_round(key, i, data, discount, stretches)))
            bar.update(len(stretches))
    return jax.tree.map(lambda *x: np.concatenate(x), *found)


@compiled
def _fit_map(key: Array, turn: Any, data: Transitions, discount: Any, stretch: Any) -> _Fits:
    center_key, split_key = jax.random.split(jax.random.fold_in(key, turn))
    center_key = jax.random.fold_in(center_key, jnp.round(100 * stretch).astype(jnp.int32))
    made, test = kernel(center_key, data, stretch), held_out(split_key, data, _HELD_OUT)
    test &= (data.weight * ~test).any()  # a log too short to split is used whole
    # Values are measured from the worst return, which is where a ridge then pulls them.
    floor = worst_return(data, discount)
    shifted = data.unchecked(reward=data.reward - floor * jnp.where(data.terminal, 1, 1 - discount))
    typical = data.weight.sum() / (data.weight > 0).sum()  # the weights' unit must not matter
    ridges = typical * jnp.array(_RIDGES, data.reward.dtype)
    shared = lspi.build(
        weighted(shifted, ~test), made.features, make_settings(discount, ridge=ridges[1])
    )

    def back_up(ridge: Array) -> tuple[Array, Array]:
        problem = fqi.from_lspi(lspi.with_ridge(shared, ridge), shifted)
        return _iterate(problem, first_state(problem), _BACKUPS)

    def polish(start: tuple[Array, Array]) -> tuple[Array, Array]:
        problem = lspi.with_ridge(shared, start[0])
        return _iterate(
            problem, first_state(problem)._replace(weights=start[1]), _POLICY_ITERATIONS
        )

    # Unlike the planners' own loop, plain steps under vmap let all ridges share each pass.
    fitted = jax.vmap(back_up)(ridges)
    polished = lax.map(polish, (ridges, fitted[0]))
    weights, movement = (jnp.stack(x, axis=1) for x in zip(fitted, polished, strict=True))
    weights = shared.to_user(weights)
    error, value = _judge(shifted, test | ~(data.weight * test).any(), made, weights, discount)
    return _Fits(made, weights @ made.mixing, error, value, movement)


def _iterate(problem: Problem, state: State, count: int) -> tuple[Array, Array]:
    def turn(_: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        return step(problem, carry[0]), carry[0].weights

    state, previous = lax.fori_loop(0, count, turn, (state, state.weights))
    return state.weights, jnp.abs(state.weights - previous).max() / positive_or_one(
        jnp.abs(state.weights).max()
    )


def _judge(
    data: Transitions, test: Array, made: Kernel, weights: Array, discount: Array
) -> tuple[Array, Array]:
    """Each fit's Bellman error on the `test` rows, and its mean value over all of them."""
    rows, legal = (
        row_tools.featurize(row_tools.clean(data), made.features),
        row_tools.next_legal(data),
    )
    q, next_q = weights @ rows.obs.T, weights @ rows.next_obs.T
    taken = (q * jax.nn.one_hot(rows.action, data.num_actions).T).sum(axis=-2)
    best = jnp.where(True if legal is None else legal.T, next_q, -jnp.inf).max(axis=-2)
    errors = rows.reward + discount * rows.continuing * best - taken
    error = jnp.sqrt(jnp.average(errors**2, axis=-1, weights=rows.weight * test))
    return error, jnp.average(q.max(axis=-2), axis=-1, weights=rows.weight)


def _shares(fits: _Fits) -> np.ndarray:
    """Each ridge gets a part, which its fits share in inverse proportion to their squared errors.

    Larger ridges are biased on purpose, so errors are compared only at the same ridge, and in the
    same round, whose held-out episodes are the same. But a fit counts for less the more of the
    value its caution has erased. LSPI's fit takes the place of FQI's where it has settled further
    and predicts better.
    """
    error = np.where(np.isfinite(fits.error), fits.error.astype(float) + 1e-30, np.inf)
    polished = (fits.movement[..., 1] < fits.movement[..., 0]) & (error[..., 1] < error[..., 0])
    merit = np.stack([~polished, polished], axis=-1) / error**2
    value = np.fmax(fits.value[..., :1].astype(float), 1e-30)
    kept = value / value.max(axis=1, keepdims=True)
    by_round = merit.reshape(_ROUNDS, -1, *merit.shape[1:])
    relative = by_round / np.maximum(by_round.sum(axis=(1, 3), keepdims=True), 1e-300)
    shares = kept**8 * relative.reshape(merit.shape)
    return shares / max(shares.sum(), 1e-300)


def _best_by_rollouts(
    score: Callable[[np.ndarray], float], average: np.ndarray, progress: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The best of the average, its parts by ridge and its members; and the members' scores."""
    members = np.eye(average.size).reshape(-1, *average.shape)[average.ravel() > 0]
    by_ridge = [
        part / part.sum() for x in np.eye(len(_RIDGES)) if (part := average * x[:, None]).any()
    ]
    options, results = [average, *by_ridge, *members], []
    with progress_bar(len(options), "rollouts", progress) as bar:
        for shares in options:
            results.append(score(shares))
            bar.update()
    scores = np.full(average.shape, np.nan)
    scores[average > 0] = results[-len(members) :]
    return options[int(np.nanargmax(results))], scores


def _average(fits: _Fits, shares: np.ndarray, floor: float, data: Transitions) -> LinearPolicy:
    """One linear policy over all the Gaussians, with a constant for the worst return."""
    gaussians = fits.kernel.gaussians
    widths = np.repeat(gaussians.width, CENTERS)[:, None]
    scaling = jax.tree.map(lambda x: jnp.asarray(x[0]), fits.kernel.scaling)
    features = compose(scaling, rbf(np.concatenate(gaussians.centers), widths))
    parts = np.einsum("frm,frman->afn", shares, np.nan_to_num(fits.weights)).reshape(
        data.num_actions, -1
    )
    weights = np.column_stack([np.full(data.num_actions, floor), parts]).astype(fits.weights.dtype)
    present = np.isin(
        np.arange(data.num_actions), np.asarray(data.action)[np.asarray(data.weight) > 0]
    )
    tried = jnp.asarray(np.broadcast_to(present[:, None], weights.shape))
    return LinearPolicy(jnp.asarray(weights), features, tried, Rule(), data.space)
