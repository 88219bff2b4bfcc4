"""What makes a row invalid, written once for NumPy (to raise) and JAX (to flag)."""

from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

Fault = tuple[str, Any, str]  # the field, which rows are bad, what is wrong with them


def _faults(xp: ModuleType, fields: Mapping[str, Any], num_actions: int) -> Iterator[Fault]:
    weight, terminal = fields["weight"], fields["terminal"]
    yield "weight", ~((weight >= 0) & (weight < np.inf)), "is negative, NaN or infinite"
    real = weight != 0
    ended = terminal.astype(bool)
    yield "terminal", real & (terminal != ended.astype(terminal.dtype)), "is neither true nor false"
    continuing = real & ~ended
    for name, rows in [("obs", real), ("reward", real), ("next_obs", continuing)]:
        values = fields[name].reshape(len(rows), -1)
        # NumPy is slow along a short axis, and a flag for each number would cost memory.
        if xp is not np or not np.isfinite([values.min(initial=0), values.max(initial=0)]).all():
            yield name, rows & ~xp.isfinite(values).all(axis=1), "is NaN or infinite"
    for name, rows in [("action", real), ("next_action", continuing)]:
        if (action := fields[name]) is not None:
            known = (action >= 0) & (action < num_actions)
            if jnp.issubdtype(action.dtype, jnp.floating):
                known &= action == xp.floor(action)
            yield name, rows & ~known, f"is not a whole number from 0 to {num_actions - 1}"
    if (chance := fields["propensity"]) is not None:
        yield "propensity", real & ~((chance > 0) & (chance <= 1 + 1e-6)), "is not in (0, 1]"
    if (steps := fields["duration"]) is not None:
        yield "duration", real & ~((steps >= 0) & (steps < np.inf)), "is negative, NaN or infinite"
    if fields["legal"] is not None:
        taken = (
            fields["action"][:, None] == xp.arange(num_actions, dtype=fields["action"].dtype)[None]
        )
        yield "action", real & ~(taken & fields["legal"]).any(axis=1), "is not legal in its state"
        yield "next_legal", continuing & ~fields["next_legal"].any(axis=1), "allows no action"


def raise_first_fault(fields: Mapping[str, Any], num_actions: int) -> None:
    """Raises an error that names the field and the first bad row, if there is one."""
    fields = {name: None if x is None else np.asarray(x) for name, x in fields.items()}
    for name, bad, problem in _faults(np, fields, num_actions):
        if bad.any():
            row = int(bad.argmax())
            raise ValueError(f"{name} {problem} in row {row}: {fields[name][row]}.")
    if not fields["weight"].any():
        raise ValueError("There are no rows: every weight is 0.")


def bad_rows(fields: Mapping[str, Any], num_actions: int) -> Array:
    """Which rows have a fault, under a trace."""
    flags = jnp.zeros(len(fields["weight"]), bool)
    for _, bad, _ in _faults(jnp, fields, num_actions):
        flags |= bad
    return flags
