"""Any kind of policy, as its probabilities of a log's actions at the log's states."""

from collections.abc import Callable, Hashable, Sequence
from typing import Protocol, TypeAlias, runtime_checkable

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax.programs import pad
from jaxlsrl._jax.transforms import jit
from jaxlsrl.checks import is_concrete
from jaxlsrl.data import frames, labels
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.joining import recode
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.policy import LinearPolicy, Policy, probabilities_of


@runtime_checkable
class Predictor(Protocol):
    """A model in the style of scikit-learn."""

    def predict(self, obs: frames.Frame | np.ndarray, /) -> object: ...


AnyPolicy: TypeAlias = Policy | Predictor | Callable[..., object]


def is_policy(policy: object) -> bool:
    return hasattr(policy, "probabilities") or isinstance(policy, Predictor) or callable(policy)


def chances_of(policy: AnyPolicy, data: Transitions) -> Array:
    """The (T, A) probabilities, for the log once it is `padded`.

    They sum to less than 1 where the policy takes actions that the log lacks.
    """
    count, data = len(data), row_tools.padded(data)
    given: Array | np.ndarray
    if hasattr(policy, "probabilities"):
        given, names = _of_policy(policy, data)  # type: ignore[arg-type]
    elif isinstance(policy, Predictor):
        given, names = _of_function(policy.predict, data, count)
    elif callable(policy):
        given, names = _of_function(policy, data, count)
    else:
        raise TypeError(f"{type(policy).__name__} is no policy. From a Solution, pass its .policy.")
    index = labels.positions(_names(data), names)
    if (index < 0).all():
        raise ValueError(
            f"The policy's actions {tuple(names)[:9]} are not the log's {_names(data)}."
        )
    given = pad(given, len(data)) if len(given) < len(data) else given
    chances, undefined, illegal = _checked(data, given, index)
    for rows, problem in (
        (undefined, "are NaN, negative, or do not sum to 1"),
        (illegal, "allow only actions that are not legal there"),
    ):
        if is_concrete(rows) and np.asarray(rows).any():
            raise ValueError(f"The policy's probabilities for row {np.argmax(rows)} {problem}.")
    return chances


def _names(data: Transitions) -> Sequence[Hashable]:
    return data.labels or tuple(range(data.num_actions))


@jit
def _states(data: Transitions) -> tuple[Array, Array | None]:
    legal = None if data.legal is None else row_tools.where_rows(data.weight > 0, data.legal, True)
    return row_tools.clean(data).obs, legal


def _of_policy(policy: Policy, data: Transitions) -> tuple[Array, Sequence[Hashable]]:
    count = data.num_actions
    if isinstance(policy, LinearPolicy):
        data, count = recode(data, policy.space, policy.num_actions), policy.num_actions
    obs, legal = _states(data)
    chances = probabilities_of(policy, obs, None if legal is None else legal[:, :count])
    if chances.shape != (len(data), count):
        raise ValueError(f"The policy has {chances.shape[-1]} actions, but the log {count}.")
    return chances, _names(data)[:count]


def _of_function(
    function: Callable[..., object], data: Transitions, count: int
) -> tuple[Array | np.ndarray, Sequence[Hashable]]:
    obs, names = _states(data)[0], _names(data)
    result = function(data.space.as_logged(np.asarray(obs)[:count]) if is_concrete(obs) else obs)
    if isinstance(result, Array) and not is_concrete(result):  # so it can only hold numbers
        if result.ndim < 2 and not all(isinstance(x, int | float) for x in names):
            raise ValueError(f"Under jit or vmap, return the probabilities of the actions {names}.")
        return (result if result.ndim == 2 else 1.0 * (result[:, None] == np.array(names))), names
    if hasattr(result, "columns") and (labels.positions(list(result.columns), names) >= 0).any():
        return np.asarray(result, float), list(result.columns)
    several = isinstance(names[0], tuple)
    values = np.asarray(result, object if several else None)
    if values.ndim == 0:
        values = np.broadcast_to(values, count)
    if len(values) != count or values.ndim > 2:
        raise ValueError(
            f"The policy must return an action, or a row of probabilities, for each of the "
            f"{count} observations it is given, but returned shape {values.shape}."
        )
    # Scikit-learn's predict_proba has a column for each class that it has met.
    columns = list(getattr(getattr(function, "__self__", None), "classes_", names))
    if values.ndim == 2 and values.shape[1] == len(columns) and _are_chances(values):
        return values.astype(float), columns
    if values.ndim == 2 and values.shape[1] != (len(names[0]) if several else 1):  # type: ignore[arg-type]
        raise ValueError(
            f"The policy returned shape {values.shape}. Probabilities need a column for each of "
            f"the actions {names}, and must sum to 1 in each row."
        )
    taken = list(map(tuple, values.tolist())) if several else values.ravel().tolist()
    distinct = list(dict.fromkeys(taken))
    if any(label is None or label != label for label in distinct) and None not in names:
        raise ValueError("The policy returned a blank in place of an action.")
    place = dict(zip(distinct, labels.positions(distinct, names), strict=True))
    if max(place.values()) < 0 and not _are_like(distinct, names):
        raise ValueError(f"The policy's actions {distinct[:9]} are not the log's {names}.")
    # The last column is for the actions that the log lacks.
    chances = np.zeros((count, len(names) + 1), np.float32)
    chances[np.arange(count), [place[label] for label in taken]] = 1
    return chances, [*names, object()]


def _are_like(actions: Sequence[Hashable], names: Sequence[Hashable]) -> bool:
    """Whether `actions` could be further actions of the log, and not indices or scores."""
    return len(actions) == 1 and type(actions[0]) is type(names[0])


def _are_chances(values: np.ndarray) -> bool:
    try:
        return bool((np.abs(values.astype(float).sum(axis=1) - 1) < 1e-3).all())
    except (TypeError, ValueError):
        return False


@jit
def _checked(
    data: Transitions, chances: Array | np.ndarray, index: np.ndarray
) -> tuple[Array, Array, Array]:
    """The columns at `index`, confined to the legal actions; and the rows with either fault."""
    real, legal = data.weight > 0, _states(data)[1]
    defined = (jnp.abs(chances.sum(axis=1) - 1) < 1e-3) & (chances >= 0).all(axis=1)
    ours = jnp.where(index >= 0, chances[:, index], 0).astype(data.reward.dtype)
    barred = 0 if legal is None else (ours * ~legal).sum(axis=1)
    allowed = chances.sum(axis=1) - barred
    ours = (ours if legal is None else ours * legal) / allowed[:, None]
    ours = row_tools.where_rows(real, row_tools.where_rows(defined, ours, jnp.nan), 0)
    return ours, real & ~defined, real & (allowed <= 1e-6)
