"""Learning a feature map's numbers by gradient descent, as one compiled loop."""

import functools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlsrl._jax.pytree import as_pytree
from jaxlsrl._jax.transforms import jit
from jaxlsrl.checks import is_concrete, require_count
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.splits import held_out, weighted
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features import base
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.features.combine import standardize
from jaxlsrl.numerics.linear import solve_blocks
from jaxlsrl.numerics.precision import full_precision, positive_or_one
from jaxlsrl.progress import progress_bar

# (features, the rows to fit on, the held-out rows) -> a loss
Objective = Callable[[FeatureMap, Transitions, Transitions], Array]

_RIDGE = 1e-4
_REPORTS = 20


class LearnedFeatures(NamedTuple):
    features: FeatureMap
    losses: Array  # before each step


@full_precision
def prediction_loss(
    features: FeatureMap, train: Transitions, test: Transitions, discount: Any = 0.9
) -> Array:
    """How badly each action's linear model on the features predicts held-out logged returns.

    It is the logarithm of the unexplained share of their variance. Returns have the shape of a
    value function, and unlike Bellman targets, the features cannot move them. `train` and `test`
    are the same rows in time order, with different weights.
    """
    whole = train.unchecked(weight=train.weight + test.weight)
    rows = row_tools.clean(whole)
    carried = discount * jnp.append(row_tools.continues_previous(whole)[1:], False)

    def add(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        return (row[0] + row[1] * later,) * 2

    returns = lax.scan(add, jnp.zeros_like(rows.reward[0]), (rows.reward, carried), reverse=True)[1]
    returns = jax.vmap(standardize(returns, rows.weight))(returns)[:, 0]
    phi, taken = base.dense(features, rows.obs), jax.nn.one_hot(rows.action, train.num_actions).T
    weighted_phi = (taken * train.weight)[:, None] * phi.T
    gram = weighted_phi @ phi
    size = positive_or_one(jnp.trace(gram, axis1=1, axis2=2) / phi.shape[1])[:, None, None]
    slopes = solve_blocks(gram + _RIDGE * size * jnp.eye(phi.shape[1]), weighted_phi @ returns)
    errors = (taken * test.weight * (slopes @ phi.T - returns) ** 2).sum()
    return jnp.log(errors / positive_or_one(test.weight.sum()) + 1e-3)


def learn_features(
    key: Array,
    data: Transitions,
    features: FeatureMap,
    *,
    optimizer: Any = None,
    steps: int = 200,
    objective: Objective = prediction_loss,
    min_gain: float | None = None,
    progress: bool = True,
) -> LearnedFeatures:
    """Descends `objective` in the floating-point leaves of any pytree feature map.

    Each step holds out a fresh third of the episodes. Widths are learned as logarithms, and periods
    stay fixed. `optimizer` is any of optax's; by default Adam, with a rate that decays from 0.1.

    The features come back unchanged unless the loss falls by `min_gain`. Prediction is only a proxy
    for control, so the default objective must halve its error; any other needs no gain.
    """
    require_count(steps=steps)
    features = base.as_feature_map(features)
    base.output_of(features, data.obs)
    if not _parameters(features):
        raise ValueError(
            "features has no numbers to learn. Use jax.tree_util.Partial to bind some."
        )
    optimizer = _default_optimizer(steps) if optimizer is None else optimizer
    shown = progress and is_concrete(key, data, features)
    losses, keys = [], jax.random.split(key, steps)
    # With a bar to update, the loop returns to Python now and then; it is compiled once.
    stride = max(
        x for x in range(1, steps + 1) if steps % x == 0 and x <= max(steps // _REPORTS, 1)
    )
    stride = stride if shown else steps
    parameters = _parameters(features)
    state = jax.tree.map(_strongly_typed, (parameters, optimizer.init(parameters)))
    with progress_bar(steps, "features", shown) as bar:
        for start in range(0, steps, stride):
            arguments = (state, keys[start : start + stride], data, features, as_pytree(objective))
            state, part = _descend(*arguments, optimizer)
            losses.append(jax.block_until_ready(part))
            bar.update(stride)
    if is_concrete(losses) and not jnp.isfinite(losses[-1][-1]):
        row_tools.raise_cause(data, features, "The loss is not finite. Lower the learning rate.")
    learned = _with_parameters(features, state[0])
    if min_gain is None:
        min_gain = math.log(2) if objective is prediction_loss else -math.inf
    gain = losses[0][0] - _held_out_loss(as_pytree(objective), learned, keys[0], data)
    kept = jax.tree.map(partial(jnp.where, gain < min_gain), features, learned)
    return LearnedFeatures(kept, jnp.concatenate(losses))


@jit
def _held_out_loss(
    objective: Objective, features: FeatureMap, key: Array, data: Transitions
) -> Array:
    test, poison = held_out(key, data, 1 / 3), jnp.where(row_tools.is_valid(data), 1, jnp.nan)
    return poison * objective(features, weighted(data, ~test), weighted(data, test))


@functools.cache
def _default_optimizer(steps: int) -> Any:
    import optax  # slow to import, and needed only here

    return optax.adam(optax.cosine_decay_schedule(0.1, steps))


def _strongly_typed(x: Any) -> Array:
    return jnp.asarray(x, jnp.result_type(x))


def _field(path: Any) -> str | None:
    return getattr(path[-1], "name", None)


def _parameters(features: FeatureMap) -> list[Array]:
    return [
        jnp.log(x) if _field(path) == "width" else jnp.asarray(x)
        for path, x in jax.tree.leaves_with_path(features)
        if _is_learned(path, x)
    ]


def _is_learned(path: Any, x: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(x), jnp.floating) and _field(path) not in (
        "period",
        "states",
    )


def _with_parameters(features: FeatureMap, parameters: list[Array]) -> FeatureMap:
    remaining = iter(parameters)

    def fill(path: Any, x: Any) -> Any:
        if not _is_learned(path, x):
            return x
        return jnp.exp(next(remaining)) if _field(path) == "width" else next(remaining)

    return jax.tree.map_with_path(fill, features)


@partial(jax.jit, static_argnums=5)
@full_precision
def _descend(
    state: Any,
    keys: Array,
    data: Transitions,
    features: FeatureMap,
    objective: Objective,
    optimizer: Any,
) -> tuple[Any, Array]:
    import optax

    def step(state: Any, key: Array) -> tuple[Any, Array]:
        def loss(parameters: list[Array]) -> Array:
            return _held_out_loss(objective, _with_parameters(features, parameters), key, data)

        value, gradient = jax.value_and_grad(loss)(state[0])
        extras = {"value": value, "grad": gradient, "value_fn": loss}  # for line searches
        updates, inner = optax.with_extra_args_support(optimizer).update(
            gradient, state[1], state[0], **extras
        )
        return (optax.apply_updates(state[0], updates), inner), value

    return lax.scan(step, state, keys)
