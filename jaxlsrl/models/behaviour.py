"""A model of the policy that made a log: β(a | s), the chance of each action in a state."""

from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.registry import saved_as
from jaxlsrl._jax.transforms import jit
from jaxlsrl.features.from_log import Strangeness

if TYPE_CHECKING:
    import optax

_Rows = TypeVar("_Rows", Array, np.ndarray)

_HIDDEN = 48
_BATCH = 256
_STEPS = 40  # between looks at the held-out rows
_MOST_LOOKS = 100
_PATIENCE = 10
_JUDGES = 8192
_STRANGE_FACTOR = 300


@saved_as("behaviour")
@pytree
class Behaviour:
    """A small network from scaled columns to log β, less that of the likeliest action.

    Loggers tend to follow rules with sharp thresholds, which a network finds and smooth kernels
    blur. Its choice is mixed with slips that ignore the state, as in an ε-greedy rule.
    """

    layers: tuple[tuple[Array, Array], ...]
    slips: Array  # (A,) the log-odds of taking each action by a slip

    def __call__(self, x: Array) -> Array:
        return self._preferences(jnp, x)

    def rows(self, x: np.ndarray) -> np.ndarray:
        """The (T, A) preferences at (T, d) scaled columns."""
        return self._preferences(np, x)

    def chances(self, x: np.ndarray, legal: np.ndarray | None = None) -> np.ndarray:
        """The (T, A) probabilities at (T, d) scaled columns, among the `legal` actions."""
        return np.exp(_normalized(np, self.rows(x), True if legal is None else legal))

    def _preferences(self, xp: ModuleType, x: _Rows) -> _Rows:
        for i, (matrix, bias) in enumerate(self.layers):
            x = (xp.maximum(x, 0) if i else x) @ xp.asarray(matrix) + xp.asarray(bias)
        mixed = xp.logaddexp(_normalized(xp, x, True), xp.asarray(self.slips))
        return mixed - mixed.max(axis=-1, keepdims=True)


@saved_as("logger_support")
@pytree
class LoggerSupport:
    """For each action, 0 if the logger takes it at least 1/e as often as its favourite.

    Below that it is the logarithm of the shortfall, and many times that in a strange state. So a
    policy that strays from the logged states falls back on what the logger would do.
    """

    behaviour: Behaviour
    strangeness: Strangeness | None = None

    def __call__(self, x: Array) -> Array:
        strange = 0 if self.strangeness is None else self.strangeness(x)
        return jnp.minimum(self.behaviour(x) + 1, 0) * (1 + _STRANGE_FACTOR * strange)

    def rows(self, x: np.ndarray) -> np.ndarray:
        """The (T, A) supports at (T, d) scaled columns."""
        strange = 0 if self.strangeness is None else self.strangeness.rows(x)
        return np.minimum(self.behaviour.rows(x) + 1, 0) * (1 + _STRANGE_FACTOR * strange)


def _normalized(xp: ModuleType, logits: _Rows, legal: _Rows | bool) -> _Rows:
    logits = xp.where(legal, logits, -1e9)
    logits = logits - logits.max(axis=-1, keepdims=True)
    return logits - xp.log(xp.exp(logits).sum(axis=-1, keepdims=True))


class Choices(NamedTuple):
    """What the logger saw and did."""

    x: np.ndarray  # (T, d) scaled columns
    action: np.ndarray  # (T,)
    legal: np.ndarray  # (T, A)

    def take(self, rows: np.ndarray) -> "Choices":
        return Choices(*(field[rows] for field in self))


def fit_behaviour(
    rng: np.random.Generator, choices: Choices, weight: np.ndarray, held_out: np.ndarray
) -> Behaviour:
    """Trains on the other rows until the likelihood of the (T,) `held_out` ones stops rising.

    Unless that beats them by two standard errors, the result is the actions' plain frequencies.
    """
    best = plain = _frequencies(rng, choices, weight)
    if not ((weight * held_out).any() and (weight * ~held_out).any()):
        return plain
    rows = np.flatnonzero(held_out & (weight > 0))
    rows = rng.permutation(rows)[:_JUDGES]
    judges, counts = choices.take(rows), weight[rows]
    baseline, best_gain, best_look = _log_likelihood(np, plain, judges), 0.0, 0
    for look, model in enumerate(_training(rng, plain, choices, weight * ~held_out)):
        gains = _log_likelihood(np, model, judges) - baseline
        gain = np.average(gains, weights=counts)
        if gain > best_gain + 1e-4:
            best_gain, best_look = gain, look
            if gain > 2 * gains.std() / np.sqrt(max(counts.sum(), len(counts))):
                best = model
        if look > best_look + _PATIENCE:
            break
    return best


def _frequencies(rng: np.random.Generator, choices: Choices, weight: np.ndarray) -> Behaviour:
    """A network of random hidden layers whose output ignores them."""
    columns, actions = choices.x.shape[1], choices.legal.shape[1]
    taken = np.bincount(choices.action, weight, actions) + 0.01 * weight[weight > 0].min()
    odds = np.ones(actions)
    for _ in range(1 if choices.legal.all() else 10):  # Luce's choice model, by Hunter's updates
        odds = taken / np.maximum((weight / (choices.legal @ odds)) @ choices.legal, taken.min())
    shares = np.log(odds / odds.sum())
    first = rng.normal(size=(columns, _HIDDEN)) / max(columns, 4) ** 0.5
    second = rng.normal(size=(_HIDDEN, _HIDDEN)) / _HIDDEN**0.5
    layers = (
        (first, 0.5 * rng.normal(size=_HIDDEN)),
        (second, np.zeros(_HIDDEN)),
        (np.zeros((_HIDDEN, actions)), shares),
    )
    return Behaviour(*jax.device_put(jax.tree.map(np.float32, (layers, shares - 3))))


def _log_likelihood(xp: ModuleType, model: Behaviour, choices: Choices) -> np.ndarray:
    logs = _normalized(xp, model._preferences(xp, choices.x), choices.legal)
    return xp.where(choices.action[:, None] == xp.arange(logs.shape[1]), logs, 0).sum(axis=1)


def _training(
    rng: np.random.Generator, model: Behaviour, choices: Choices, weight: np.ndarray
) -> Iterator[Behaviour]:
    """The running average of the weights after each few steps. No shape depends on the rows."""
    state, reach = jit(_first_state)(model), weight.cumsum(dtype=float)
    for _ in range(_MOST_LOOKS):
        rows = np.searchsorted(reach, rng.random((_STEPS, _BATCH)) * reach[-1])
        state = _descend(state, choices.take(rows))
        yield state.average


class _Descent(NamedTuple):
    model: Behaviour
    average: Behaviour
    optimizer: "optax.OptState"


def _optimizer() -> "optax.GradientTransformation":
    import optax  # slow to import

    return optax.adam(0.01)


def _first_state(model: Behaviour) -> _Descent:
    return _Descent(model, model, _optimizer().init(model))


@jit
def _descend(state: _Descent, batches: Choices) -> _Descent:
    import optax

    def loss(model: Behaviour, batch: Choices) -> Array:
        # A group lasso on the first layer drops the columns that the logger ignored.
        lasso = jnp.sqrt((model.layers[0][0] ** 2).sum(axis=1) + 1e-6).sum()
        return 1e-3 * lasso - _log_likelihood(jnp, model, batch).mean()

    def step(state: _Descent, batch: Choices) -> tuple[_Descent, None]:
        updates, inner = _optimizer().update(jax.grad(loss)(state.model, batch), state.optimizer)
        model = optax.apply_updates(state.model, updates)
        return _Descent(model, optax.incremental_update(model, state.average, 0.02), inner), None

    return jax.lax.scan(step, state, batches)[0]
