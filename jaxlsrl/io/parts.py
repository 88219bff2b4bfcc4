"""An environment's observations that come in parts, as dicts and tuples of arrays and text."""

from collections.abc import Hashable, Mapping
from typing import TypeAlias

import numpy as np

from jaxlsrl.data import frames, ids, inference
from jaxlsrl.data.coding import Coding
from jaxlsrl.data.inference import Path

Parts: TypeAlias = dict[Path, np.ndarray]  # rows of each part; a plain array has the path ()


def parts_of(obs: object, batch: bool = True, path: Path = ()) -> Parts:
    """A copy of a batch of observations, or of one as a batch. A dict's keys are sorted."""
    items: list[tuple[Hashable, object]]
    if isinstance(obs, Mapping):
        items = [(key, obs[key]) for key in sorted(obs)]
    elif isinstance(obs, tuple) and not (batch and isinstance(obs[0], str)):
        items = list(enumerate(obs))
    else:
        rows = ids.as_array(obs if batch else [obs])
        return {path: rows.astype(object if rows.dtype.kind in "US" else rows.dtype)}
    return {k: x for key, part in items for k, x in parts_of(part, batch, (*path, key)).items()}


def stacked(batches: list[Parts]) -> Parts:
    return {path: np.concatenate([parts[path] for parts in batches]) for path in batches[0]}


def taken(parts: Parts, rows: np.ndarray | slice) -> Parts:
    return {path: values[rows] for path, values in parts.items()}


def side_by_side(parts: Parts) -> np.ndarray:
    if () in parts:
        return parts[()]
    return np.column_stack([values.reshape(len(values), -1) for values in parts.values()])


def coded(now: Parts, later: Parts) -> tuple[np.ndarray, np.ndarray, Coding | None]:
    """Observations and next observations as arrays, with text parts as categories."""
    is_text = [values.dtype == object for values in now.values()]
    has_names = any(isinstance(key, str) for path in now for key in path)
    if () in now or not (any(is_text) or has_names):
        return side_by_side(now), side_by_side(later), None
    leaves = [
        [frames.read_column(".".join(map(str, path)), side[path]) for side in (now, later)]
        for path in now
    ]
    coders = [
        inference.coder_for(path, sides, "category" if text else "number")
        for path, sides, text in zip(now, leaves, is_text, strict=True)
    ]
    coding = Coding.of(inference.within_budget(coders, leaves))
    obs, next_obs = map(coding.encode, zip(*leaves, strict=True))
    return obs, next_obs, coding


def for_coding(parts: Parts, coding: Coding | None) -> np.ndarray:
    """The rows by name if `coding` names these parts, and otherwise side by side."""
    if () in parts or coding is None or not all(coder.path in parts for coder in coding.columns):
        return side_by_side(parts)
    return coding.encode([frames.read_column(x.name, parts[x.path]) for x in coding.columns])
