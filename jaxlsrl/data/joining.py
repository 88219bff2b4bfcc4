"""Logs that were read apart, brought to one coding and one list of actions."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from jaxlsrl.checks import is_concrete
from jaxlsrl.data import frames, inference, labels, splits
from jaxlsrl.data.categories import Categories, Tags
from jaxlsrl.data.coders import Coder, Ids
from jaxlsrl.data.coding import Coding
from jaxlsrl.data.column import Column, of_array
from jaxlsrl.data.space import Space
from jaxlsrl.data.transitions import ROW_FIELDS, Transitions


def recode(data: Transitions, space: Space, num_actions: int | None = None) -> Transitions:
    """The log with the observations and action indices of another log's `space`.

    Actions that `space` lacks come after its own, so the result may have more. `num_actions` is
    needed only where `space` has no labels. A log that already agrees may be traced.
    """
    data = _with_coding(data, space)
    if space.labels is None:
        count = num_actions or data.num_actions
        # Without a table behind it, such a space has only indices to go by.
        if space.coding is None and count == data.num_actions:
            return data
        return _with_actions(data, range(count))
    return _with_actions(data, space.labels)


def _with_coding(data: Transitions, space: Space) -> Transitions:
    ours, coding = data.space, space.coding
    relabelled = dataclasses.replace(ours, labels=space.labels, masked=space.masked)
    if relabelled.agrees_with(space):
        return data if coding is None or coding == ours.coding else data.unchecked(coding=coding)
    if coding is None or not coding.names:
        if ours.obs_shape == space.obs_shape:
            return data
        raise ValueError(f"This log has observations of {ours.obs_shape}, not {space.obs_shape}.")
    if not is_concrete(data):
        raise ValueError(
            "This log's columns are coded differently, and cannot be recoded under a JAX "
            "transform. Read it with from_table(..., like=...)."
        )

    def recoded(obs: np.ndarray) -> np.ndarray:
        if ours.coding is None or not ours.coding.names:
            return space.observations(ours.as_logged(obs))
        leaves = _leaves(ours.coding, obs, [coder.path for coder in coding.columns])
        coding.require_readable(leaves)
        return coding.encode(leaves)

    obs, next_obs = map(recoded, _observations(data))
    return data.replace(obs=obs, next_obs=next_obs, coding=coding)


def _observations(data: Transitions) -> tuple[np.ndarray, np.ndarray]:
    """`obs` and `next_obs`, with real observations in place of those that are ignored."""
    obs, next_obs, real = np.array(data.obs), np.array(data.next_obs), np.asarray(data.weight) > 0
    obs[~real] = obs[real.argmax()]
    ignored = ~real | np.asarray(data.terminal)
    next_obs[ignored] = obs[ignored]
    return obs, next_obs


def _key(path: Sequence[Hashable]) -> tuple[Hashable, ...]:
    return (frames.plain(path[0]), *path[1:]) if path else ()


def _leaves(coding: Coding, obs: np.ndarray, paths: Sequence[inference.Path]) -> list[Column]:
    """The source columns at `paths`. A key that its dicts never had is blank."""
    found = dict(zip((_key(x.path) for x in coding.columns), coding.decode(obs), strict=True))
    leaves = []
    for path in paths:
        name = ".".join(map(str, path))
        if _key(path) in found:
            leaves.append(frames.read_column(name, found[_key(path)]))
        elif any(key[:1] == _key(path)[:1] for key in found):
            leaves.append(of_array(name, np.full(len(obs), np.nan)))
        else:
            raise ValueError(f"There is no column {name!r} in a log of {coding.names}.")
    return leaves


def _labels(data: Transitions) -> Sequence[Hashable]:
    return data.labels or range(data.num_actions)


def _with_actions(data: Transitions, wanted: Sequence[Hashable]) -> Transitions:
    own = _labels(data)
    if tuple(own) == tuple(wanted):
        return data
    index = labels.positions(own, wanted)
    if (index < 0).all():
        raise ValueError(f"The actions {tuple(wanted)} are not the log's {tuple(own)}.")
    merged = [*wanted, *(label for label, i in zip(own, index, strict=True) if i < 0)]
    index = labels.positions(own, merged)
    source = labels.positions(merged, own)
    xp = np if is_concrete(data) else data.action.__array_namespace__()
    changes = {}
    for name in ("action", "next_action"):
        if (action := getattr(data, name)) is not None:
            changes[name] = xp.take(xp.asarray(index), xp.asarray(action), mode="clip")
    for name in ("legal", "next_legal"):
        if (mask := getattr(data, name)) is not None:
            changes[name] = xp.asarray(mask)[:, source] & (source >= 0)
    return data.replace(**changes, num_actions=len(merged), labels=labels.as_labels(merged))


def concatenate(*logs: Transitions) -> Transitions:
    """The rows of several logs, one after another.

    The result has every action and category that any of them has. Episodes of different logs stay
    apart. Not for use under a JAX transform.

    Args:
        logs: `Transitions` of the same observation columns.

    Returns:
        One `Transitions`, with no `report`.

    Example:
        >>> may = dict(plan=["free"], age=[30], offer=["none"], paid=[0])
        >>> june = dict(plan=["pro"], age=[40], offer=["call"], paid=[9])
        >>> names = dict(obs=["plan", "age"], action="offer", reward="paid", terminal=True)
        >>> both = lsrl.concatenate(lsrl.from_table(may, **names), lsrl.from_table(june, **names))
        >>> both.labels, both.obs.tolist()
        (('call', 'none'), [[1.0, 0.0, 30.0], [0.0, 1.0, 40.0]])
    """
    if not logs or not all(isinstance(log, Transitions) for log in logs):
        raise TypeError("concatenate takes one or more Transitions, as in concatenate(*logs).")
    if not is_concrete(logs):
        raise ValueError("Logs cannot be concatenated under a JAX transform.")
    actions = _all_actions(logs)
    spaces = [dataclasses.replace(log.space, labels=None, masked=False) for log in logs]
    space = next((x for x in spaces if x.coding is not None), spaces[0])
    if not all(map(space.agrees_with, spaces)) or space.encoded:
        space = _common_space(logs, space)
    parts = [_with_actions(_with_coding(log, space), actions) for log in logs]
    fields: dict[str, Any] = {name: _joined(name, parts) for name in ROW_FIELDS}
    return Transitions(
        **fields, num_actions=len(actions), labels=labels.as_labels(actions), coding=space.coding
    )


def _all_actions(logs: Sequence[Transitions]) -> list[Hashable]:
    """The longest list if it has them all, and otherwise all of them, sorted."""
    longest = list(_labels(max(logs, key=lambda log: log.num_actions)))
    merged = list(longest)
    for own in map(_labels, logs):
        merged += [x for x, i in zip(own, labels.positions(own, merged), strict=True) if i < 0]
    return merged if merged == longest else sorted(merged, key=labels.order)


def _common_space(logs: Sequence[Transitions], first: Space) -> Space:
    """The space that reading the logs' rows as one table would give."""
    codings = [log.space.coding for log in logs]
    if first.coding is None or None in codings:  # a log without names is taken by position
        return first
    coders: dict[tuple[Hashable, ...], list[Coder]] = {}
    for coder in (coder for coding in codings if coding for coder in coding.columns):
        coders.setdefault(_key(coder.path), []).append(coder)
    if not first.coding.names:
        merged = Ids(())
        for coder in (coder for group in coders.values() for coder in group):
            merged.spellings.update(getattr(coder, "spellings", {}))
        return dataclasses.replace(first, coding=Coding((merged,), (2,)))
    paths = [group[0].path for group in coders.values()]
    leaves = [
        _leaves(coding, obs, paths)
        for log, coding in zip(logs, codings, strict=True)
        if coding is not None
        for obs in _observations(log)
    ]
    parts = list(zip(*leaves, strict=True))
    inferred = [
        inference.coder_for(group[0].path, part, _reading(group))
        for group, part in zip(coders.values(), parts, strict=True)
    ]
    wide = Coding.of(inference.within_budget(inferred, parts))
    shape = first.obs_shape if len(wide.kinds) == len(first.coding.kinds) else wide.shape
    coding = dataclasses.replace(first.coding, columns=wide.columns, shape=shape)
    return Space(shape, encoded="id" in coding.kinds, coding=coding)


def _reading(coders: Sequence[Coder]) -> inference.Reading | None:
    readings: dict[type, inference.Reading] = {Ids: "id", Tags: "tags", Categories: "category"}
    return next((x for kind, x in readings.items() if kind in map(type, coders)), None)


def _joined(name: str, parts: Sequence[Transitions]) -> np.ndarray | None:
    values = [getattr(part, name) for part in parts]
    if all(x is None for x in values):
        return None
    if name == "episode":
        numbers = [np.asarray(splits.episode_numbers(part)) for part in parts]
        firsts = np.cumsum([0, *(x.max() + 1 for x in numbers)])
        return np.concatenate([x + first for x, first in zip(numbers, firsts, strict=False)])
    for i, part in enumerate(parts):
        if values[i] is not None:
            continue
        if name in ("propensity", "next_action"):
            raise ValueError(
                f"Log {i} has no {name}, but another has. Drop it with .replace({name}=None)."
            )
        shape = (len(part), part.num_actions) if "legal" in name else len(part)
        values[i] = splits.start_rows(part) if name == "start" else np.ones(shape, bool)
    return np.concatenate(values)
