"""Learning a feature map's numbers by gradient descent, as one compiled loop."""

import functools
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import KeyPath, Partial

from jaxlsrl._jax import loops
from jaxlsrl._jax.derivatives import standard_numerics
from jaxlsrl._jax.functions import NUMBER, freeze, thawed
from jaxlsrl._jax.transforms import jit
from jaxlsrl._jax.types import PyTree, Scalar
from jaxlsrl.checks import is_concrete, require_count
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.splits import held_out, weighted
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features import base
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.features.combine import standardize
from jaxlsrl.numerics.linear import solve_blocks
from jaxlsrl.numerics.precision import positive_or_one
from jaxlsrl.progress import progress_bar

if TYPE_CHECKING:
    import optax

# (features, the rows to fit on, the held-out rows) -> a loss
Objective: TypeAlias = Callable[[FeatureMap, Transitions, Transitions], Array]

_RIDGE = 1e-4
_REPORTS = 20


class LearnedFeatures(NamedTuple):
    """The result of `learn_features`.

    Attributes:
        features: a map of the same type as the one given.
        losses: (steps,) the held-out loss before each step.
    """

    features: FeatureMap
    losses: Array


@standard_numerics
def prediction_loss(
    features: FeatureMap, train: Transitions, test: Transitions, discount: Scalar = 0.9
) -> Array:
    """How badly each action's linear model on the features predicts held-out logged returns.

    It is the logarithm of the unexplained share of their variance. Returns have the shape of a
    value function, and unlike Bellman targets, the features cannot move them.

    Args:
        features: a feature map.
        train, test: the same rows in time order, with different weights.
        discount: of the returns.

    Returns:
        One number.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> data = env.expected_rows()
        >>> bool(jax.jit(lsrl.prediction_loss)(features, data, data) < 0)
        True
    """
    whole = train.unchecked(weight=train.weight + test.weight)
    rows = row_tools.clean(whole)
    carried = discount * rows.onward(jnp.asarray(discount))
    carried *= jnp.append(row_tools.continues_previous(whole)[1:], False)

    def add(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        return (row[0] + row[1] * later,) * 2

    returns = loops.scan(add, jnp.zeros_like(rows.reward[0]), (rows.reward, carried), reverse=True)[
        1
    ]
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
    optimizer: "optax.GradientTransformation | None" = None,
    steps: int = 200,
    objective: Objective = prediction_loss,
    min_gain: float | None = None,
    progress: bool = True,
) -> LearnedFeatures:
    """Descends `objective` in the floating-point leaves of any pytree feature map.

    Each step holds out a fresh third of the episodes. Widths are learned as logarithms, and periods
    stay fixed.

    Args:
        key: a JAX random key.
        data: the logged rows, with each episode's in order.
        features: one of `lsrl.features`, a `Partial`, or a module of Equinox or Flax.
        optimizer: any of optax's; by default Adam, with a rate that decays from 0.1.
        steps: how many updates.
        objective: a loss of (features, the rows to fit on, the held-out rows).
        min_gain: the features come back unchanged unless the loss falls by this much. Prediction is
            only a proxy for control, so by default its error must halve; any other needs no gain.
        progress: False shows none.

    Returns:
        `.features`, and the `.losses` (steps,).

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> data = env.expected_rows()
        >>> lsrl.learn_features(jax.random.key(0), data, features, steps=2).losses.shape
        (2,)
    """
    require_count(steps=steps)
    features = base.as_feature_map(features, data.obs)
    base.output_of(features, data.obs)
    if not _parameters(features):
        raise ValueError(
            "features has no numbers to learn. Use jax.tree_util.Partial to bind some."
        )
    loss = (
        None
        if objective is prediction_loss
        else freeze(Partial(_on_original, objective), features, data, data)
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
            arguments = (state, keys[start : start + stride], data, features, loss)
            state, part = _descend(*arguments, optimizer=optimizer)
            losses.append(jax.block_until_ready(part))
            bar.update(stride)
    if is_concrete(losses) and not jnp.isfinite(losses[-1][-1]):
        row_tools.raise_cause(data, features, "The loss is not finite. Lower the learning rate.")
    learned = _with_parameters(features, state[0])
    if min_gain is None:
        min_gain = math.log(2) if objective is prediction_loss else -math.inf
    gain = losses[0][0] - _held_out_loss(loss, learned, keys[0], data)
    kept = jax.tree.map(partial(jnp.where, gain < min_gain), features, learned)
    return LearnedFeatures(thawed(kept), jnp.concatenate(losses))


def _on_original(objective: Objective, features: FeatureMap, *rows: Transitions) -> Array:
    return objective(thawed(features), *rows)


@jit
def _held_out_loss(
    objective: Objective | None, features: FeatureMap, key: Array, data: Transitions
) -> Array:
    test, poison = held_out(key, data, 1 / 3), jnp.where(row_tools.is_valid(data), 1, jnp.nan)
    return poison * (objective or prediction_loss)(
        features, weighted(data, ~test), weighted(data, test)
    )


@functools.lru_cache(maxsize=8)
def _default_optimizer(steps: int) -> "optax.GradientTransformation":
    import optax  # slow to import, and needed only here

    return optax.adam(optax.cosine_decay_schedule(0.1, steps))


def _strongly_typed(x: Scalar) -> Array:
    return jnp.asarray(x, jnp.result_type(x))


def _kinds(features: FeatureMap) -> list[str | None]:
    """For each leaf, "width" if it is learned as a logarithm, "plain" if as it is, or else None."""

    def kind(path: KeyPath, x: Scalar) -> str | None:
        name = getattr(path[-1], "name", None)
        if not jnp.issubdtype(jax.typeof(x).dtype, jnp.floating) or name in ("period", "states"):
            return None
        return "width" if name == "width" else "plain"

    own = jax.tree.leaves_with_path(thawed(features))
    numbers = [kind(path, x) for path, x in own if isinstance(x, NUMBER)]
    return numbers + [None] * (len(jax.tree.leaves(features)) - len(numbers))  # what it closed over


def _parameters(features: FeatureMap) -> list[Array]:
    leaves = zip(_kinds(features), jax.tree.leaves(features), strict=True)
    return [jnp.log(x) if kind == "width" else jnp.asarray(x) for kind, x in leaves if kind]


def _with_parameters(features: FeatureMap, parameters: list[Array]) -> FeatureMap:
    (leaves, structure), remaining = jax.tree.flatten(features), iter(parameters)
    for i, kind in enumerate(_kinds(features)):
        if kind:
            leaves[i] = jnp.exp(next(remaining)) if kind == "width" else next(remaining)
    return jax.tree.unflatten(structure, leaves)


@jit
def _descend(
    state: tuple[list[Array], PyTree],
    keys: Array,
    data: Transitions,
    features: FeatureMap,
    objective: Objective | None,
    *,
    optimizer: "optax.GradientTransformation",
) -> tuple[tuple[list[Array], PyTree], Array]:
    import optax

    def step(
        state: tuple[list[Array], PyTree], key: Array
    ) -> tuple[tuple[list[Array], PyTree], Array]:
        def loss(parameters: list[Array]) -> Array:
            return _held_out_loss(objective, _with_parameters(features, parameters), key, data)

        value, gradient = jax.value_and_grad(loss)(state[0])
        extras = {"value": value, "grad": gradient, "value_fn": loss}  # for line searches
        updates, inner = optax.with_extra_args_support(optimizer).update(
            gradient, state[1], state[0], **extras
        )
        return (optax.apply_updates(state[0], updates), inner), value

    return loops.scan(step, state, keys)
