"""Checks on settings, which raise for concrete values and give a flag for traced ones."""

import difflib
from collections.abc import Callable, Collection
from typing import TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxlsrl._jax.types import PyTree, Scalar

S = TypeVar("S", bound=Scalar | None)
_Values: TypeAlias = np.ndarray | jax.Array
_Range: TypeAlias = tuple[Callable[[_Values], _Values], str]
_UNIT: _Range = (lambda x: (x >= 0) & (x <= 1), "in [0, 1]")
_NON_NEGATIVE: _Range = (lambda x: (x >= 0) & (x < np.inf), "finite and at least 0")
_POSITIVE: _Range = (lambda x: (x > 0) & (x < np.inf), "finite and above 0")
_RANGES: dict[str, _Range] = {
    "discount": _UNIT,
    "epsilon": _UNIT,
    "forgetting": _UNIT,
    "trace_decay": _UNIT,
    "level": (lambda x: (x > 0) & (x < 1), "strictly between 0 and 1"),
    "ridge": _NON_NEGATIVE,
    "reward_ridge": _NON_NEGATIVE,
    "l1": _NON_NEGATIVE,
    "low_rank": _NON_NEGATIVE,
    "tolerance": _NON_NEGATIVE,
    "temperature": _POSITIVE,
    "step_size": _POSITIVE,
    "strength": _POSITIVE,
}


def is_concrete(*trees: PyTree) -> bool:
    """Whether the values can be read now, rather than being traced by jit, vmap or grad."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def require_in_range(**settings: Scalar | None) -> None:
    """Raises for the first setting that is known to be out of its range. None is allowed."""
    for name, value in settings.items():
        if value is None:
            continue
        accepts, wanted = _RANGES[name]
        if np.ndim(value) != 0:
            raise ValueError(f"{name} must be one number; use jax.vmap to try several.")
        if is_concrete(value) and not accepts(np.asarray(value)):
            raise ValueError(f"{name} must be {wanted}, but is {value}.")


def in_range(**settings: Scalar | None) -> jax.Array:
    """The traced twin of `require_in_range`."""
    flags = [_RANGES[name][0](jnp.asarray(x)) for name, x in settings.items() if x is not None]
    return jnp.all(jnp.array(flags, bool))


def require_count(**counts: object) -> None:
    """Raises unless each is None or a positive integer, known before tracing."""
    for name, value in counts.items():
        if value is not None and not (isinstance(value, int | np.integer) and value > 0):
            raise ValueError(f"{name} must be a positive Python integer, but is {value!r}.")


def require_keywords(function: str, given: Collection[str], known: Collection[str]) -> None:
    """Raises for a keyword that is not `known`, against the function that the user called."""
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"It takes {', '.join(known)}."
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}. {hint}")


def as_float(value: S) -> S:
    """Turns Python and NumPy scalars into floats, so that 1 and 0.9 share one compilation."""
    return float(value) if isinstance(value, int | np.number) else value  # type: ignore[return-value]
