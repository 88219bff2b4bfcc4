"""`Transitions`: logged rows as a pytree."""

import copy
import dataclasses
from collections.abc import Hashable, Sequence
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax.types import Numbers
from jaxlsrl.checks import is_concrete, require_count
from jaxlsrl.data import faults, ids
from jaxlsrl.data.coders import Ids
from jaxlsrl.data.coding import Coding
from jaxlsrl.data.frames import read_column
from jaxlsrl.data.report import Report
from jaxlsrl.data.space import Space

_COLUMNS = (
    *("action", "reward", "terminal", "weight", "episode", "start", "next_action"),
    *("propensity", "duration"),
)
_MASKS = ("legal", "next_legal")
ROW_FIELDS = ("obs", "next_obs", *_COLUMNS, *_MASKS)


@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass(frozen=True, init=False, repr=False, eq=False)
class Transitions:
    """T logged rows, from NumPy or JAX arrays. Bad rows raise, or under a trace give NaN results.

    Attributes:
        obs, next_obs: (T, ...) numbers, or (T,) state ids: integers of any size, or strings.
        action: (T,) indices below `num_actions`.
        num_actions: how many actions there are.
        reward: (T,).
        terminal: (T,) true endings, never time limits. Their `next_obs` is ignored.
        weight: (T,) how many times each row counts. 0 is padding, whose contents never matter.
        episode: (T,) which episode each row is from. An episode's rows are in time order.
        start: (T,) the rows that begin an episode; by default the first row of each.
        next_action: (T,) the action taken at `next_obs`.
        propensity: (T,) the chance that the logger gave the action it took.
        duration: (T,) a row's length in steps; `next_obs` is discounted by `discount ** duration`.
        legal, next_legal: (T, num_actions) the actions allowed at `obs` and at `next_obs`.
        labels: the user's name for each action index.
        coding: how a table's named columns became `obs`.
        report: what a reader such as `from_table` kept and dropped; None after a JAX transform.

    Example:
        >>> lsrl.Transitions([0.0, 1.0], [0, 1], [0, 1], [1.0, 2.0], [False, True], num_actions=2)
        Transitions(2 rows, 1 terminal, obs_shape=(), num_actions=2)
    """

    obs: Array
    action: Array
    reward: Array
    next_obs: Array
    terminal: Array
    num_actions: int
    weight: Array
    episode: Array | None
    start: Array | None
    next_action: Array | None
    propensity: Array | None
    duration: Array | None
    legal: Array | None
    next_legal: Array | None
    labels: tuple[Hashable, ...] | None
    coding: Coding | None
    report: Report | None

    def __init__(
        self,
        obs: Numbers | Sequence[str],
        action: Numbers,
        reward: Numbers,
        next_obs: Numbers | Sequence[str],
        terminal: Numbers | None = None,
        *,
        num_actions: int,
        weight: Numbers | None = None,
        episode: Numbers | Sequence[str] | None = None,
        start: Numbers | None = None,
        next_action: Numbers | None = None,
        propensity: Numbers | None = None,
        duration: Numbers | None = None,
        legal: Numbers | None = None,
        next_legal: Numbers | None = None,
        labels: Sequence[Hashable] | None = None,
        coding: Coding | None = None,
        report: Report | None = None,
    ) -> None:
        require_count(num_actions=num_actions)
        if labels is not None:
            labels = tuple(x.item() if isinstance(x, np.generic) else x for x in labels)
            if not len(set(labels)) == len(labels) == num_actions:
                raise ValueError(f"labels must be {num_actions} distinct values, not {labels}.")
        values = (obs, next_obs, action, reward, terminal, weight, episode, start, next_action)
        fields = dict(
            zip(ROW_FIELDS, (*values, propensity, duration, legal, next_legal), strict=True)
        )
        vars(self).update(_checked(fields, num_actions))
        coding = _text_ids(obs, next_obs) or coding if self.obs.dtype == np.uint32 else coding
        vars(self).update(num_actions=int(num_actions), labels=labels, coding=coding, report=report)

    def replace(self, **changes: Any) -> "Transitions":
        """A checked copy with some fields changed, such as `weight`."""
        return dataclasses.replace(self, **changes)

    def unchecked(self, **changes: object) -> "Transitions":
        """`replace` without its checks and conversions, for arrays that are in the right form."""
        copied = copy.copy(self)
        vars(copied).update(changes)
        return copied

    @property
    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ROW_FIELDS}

    @property
    def space(self) -> Space:
        if self.weight.ndim != 1:
            raise ValueError("These Transitions are a batch of logs; map over it with jax.vmap.")
        shape = self.obs.shape[1:]
        encoded, coding = ids.is_encoded(self.obs, shape), self.coding
        if coding is not None and (coding.shape, "id" in coding.kinds) != (shape, encoded):
            coding = None  # the observations have been replaced by something else
        return Space(shape, self.labels, encoded, self.legal is not None, coding)

    def __getitem__(self, rows: int | slice | Numbers) -> "Transitions":
        """The log of some rows: a slice, row numbers or a mask."""
        if not is_concrete(self, rows):
            index = rows if isinstance(rows, slice) else jnp.atleast_1d(jnp.asarray(rows))
            return jax.tree.map(lambda x: x[index], self)
        wanted = np.arange(len(self))[rows] if isinstance(rows, slice) else np.array(rows, ndmin=1)
        if wanted.ndim > 1 or (wanted.size and wanted.dtype.kind not in "biu"):
            raise IndexError(f"Rows are chosen by a slice, row numbers or a mask, not {rows!r}.")
        if not wanted.size or not len(chosen := np.arange(len(self))[wanted]):
            raise IndexError(f"There are no rows: none of the {len(self):,} is chosen.")
        part = jax.tree.map(lambda x: jax.device_put(np.asarray(x)[chosen]), self)
        report = self.report and dataclasses.replace(self.report, rows=self.report.rows[chosen])
        return part.unchecked(report=report)

    __iter__ = None  # or Python and NumPy would walk through a log one row at a time

    def __len__(self) -> int:
        return len(self.weight)

    def __repr__(self) -> str:
        shape = getattr(self.weight, "shape", None)
        if not isinstance(self.weight, Array) or self.weight.ndim != 1 or not is_concrete(self):
            return f"Transitions(shape={shape}, num_actions={self.num_actions})"
        real = np.asarray(self.weight) > 0
        padding = "" if real.all() else f" and {(~real).sum():,} of padding"
        return (
            f"Transitions({real.sum():,} rows{padding}, {np.asarray(self.terminal)[real].sum():,} "
            f"terminal, obs_shape={self.obs.shape[1:]}, num_actions={self.num_actions})"
        )

    def tree_flatten_with_keys(self) -> tuple[list[Any], Any]:
        children = [(jax.tree_util.GetAttrKey(name), x) for name, x in self.fields.items()]
        return children, (self.num_actions, self.labels, self.coding)

    @classmethod
    def tree_unflatten(
        cls, structure: tuple[object, ...], children: Sequence[object]
    ) -> "Transitions":
        self = object.__new__(cls)  # JAX passes batches and placeholders, which cannot be checked
        vars(self).update(zip(ROW_FIELDS, children, strict=True))
        vars(self).update(zip(("num_actions", "labels", "coding"), structure, strict=True))
        vars(self).update(report=None)
        return self


def _checked(fields: dict[str, Any], num_actions: int) -> dict[str, Any]:
    """The fields as JAX arrays of their standard shapes and types."""
    given = fields
    fields = {
        name: x if x is None or _is_traced(x) else ids.as_array(x) for name, x in fields.items()
    }
    xp = np if is_concrete(fields) else jnp
    fields = _shaped(xp, fields, num_actions)
    fields["obs"], fields["next_obs"] = _observations(fields["obs"], fields["next_obs"])
    if fields["episode"] is not None and is_concrete(fields["episode"]):
        fields["episode"] = _episode_numbers(fields["episode"])
    if xp is np:
        faults.raise_first_fault(fields, num_actions)
    else:  # The casts below would hide a fractional action, so the reward carries the fault.
        fields["reward"] = jnp.where(
            faults.bad_rows(fields, num_actions), jnp.nan, fields["reward"]
        )
    integers = dict.fromkeys(("action", "next_action", "episode"), np.int32)
    with np.errstate(invalid="ignore"):  # padding may hold NaN
        for name, dtype in (integers | dict.fromkeys(("terminal", "start"), np.bool_)).items():
            if fields[name] is not None:
                fields[name] = fields[name].astype(dtype)
    if xp is jnp:
        return jax.tree.map(jnp.asarray, fields)
    return {name: _on_device(x, given[name]) for name, x in fields.items()}


def _on_device(x: np.ndarray | None, given: object) -> Array | None:
    # Copied, since a CPU device may share the memory of an array that the user goes on to change.
    return None if x is None else jax.device_put(x if isinstance(given, Array) else x.copy())


def _text_ids(obs: object, next_obs: object) -> Coding | None:
    """A coding that remembers the strings behind hashed ids."""
    arrays = [ids.as_array(x) for x in (obs, next_obs) if not isinstance(x, Array)]
    if not any(x.dtype.kind in "OUT" for x in arrays):
        return None
    coder = Ids(())
    coder.spellings.update(ids.spellings({value for x in arrays for value in x.ravel().tolist()}))
    return Coding((coder,), (2,))


def _is_traced(x: object) -> bool:
    return isinstance(x, jax.core.Tracer)


def _shaped(xp: ModuleType, fields: dict[str, Any], num_actions: int) -> dict[str, Any]:
    if fields["obs"].ndim == 0 or len(fields["obs"]) == 0:
        raise ValueError(f"There are no rows: obs has shape {fields['obs'].shape}.")
    if (fields["legal"] is None) != (fields["next_legal"] is None):
        raise ValueError("legal and next_legal must be given together.")
    rows = len(fields["obs"])
    allowed: dict[str, Any] = {name: [(rows,), (rows, 1)] for name in _COLUMNS}
    allowed |= {name: [(rows, num_actions)] for name in _MASKS} | {
        "next_obs": [fields["obs"].shape]
    }
    for name, shapes in allowed.items():
        if (value := fields[name]) is None:
            continue
        if value.shape not in shapes:
            raise ValueError(f"{name} has shape {value.shape}, but obs calls for {shapes[0]}.")
        if name not in ("episode", "next_obs") and value.dtype.kind not in "biufV":
            raise ValueError(f"{name} must hold numbers; lsrl.from_table reads labels and text.")
        fields[name] = (
            value.reshape(shapes[0]).astype(bool) if name in _MASKS else value.reshape(shapes[0])
        )
    fields["reward"] = ids.to_float(fields["reward"])
    if fields["terminal"] is None:
        fields["terminal"] = xp.zeros(rows, bool)
    for name in ("propensity", "duration"):
        fields[name] = None if fields[name] is None else ids.to_float(fields[name])
    weight = fields["weight"]
    fields["weight"] = xp.ones_like(fields["reward"]) if weight is None else ids.to_float(weight)
    return fields


def _observations(obs: Any, next_obs: Any) -> tuple[Any, Any]:
    if is_concrete(obs, next_obs):
        encoded = ids.needs_encoding(obs) or ids.needs_encoding(next_obs)
        obs = ids.as_observations(obs, "obs", encoded=encoded)
        next_obs = ids.as_observations(next_obs, "next_obs", encoded=encoded)
    dtype = jnp.result_type(obs, next_obs)
    return obs.astype(dtype, copy=False), next_obs.astype(dtype, copy=False)


def _episode_numbers(episode: np.ndarray) -> np.ndarray:
    if episode.dtype.kind in "iu" and not ids.needs_encoding(episode):
        return episode
    return read_column("episode", episode).ranks()
