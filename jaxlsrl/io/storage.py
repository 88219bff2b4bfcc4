"""`save` and `load`. A file is a NumPy .npz archive: a JSON manifest, and the arrays it names."""

import dataclasses
import json
import os
import secrets
import zipfile
import zlib
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlsrl._jax.registry import CLASSES, NAMES
from jaxlsrl.features.base import FeatureMap, as_feature_map
from jaxlsrl.models.moments import Moments
from jaxlsrl.policy import LinearPolicy

FORMAT_VERSION = 2


def save(path: str | os.PathLike[str], x: LinearPolicy | Moments) -> None:
    """Writes a policy or `Moments` to exactly `path`. An existing file is replaced atomically."""
    if not isinstance(x, LinearPolicy | Moments):
        hint = " From a Solution, pass its .policy." if hasattr(x, "policy") else ""
        raise TypeError(f"Only a policy or Moments can be saved, not {type(x).__name__}.{hint}")
    arrays: dict[str, Any] = {}
    manifest = {"format": "jaxlsrl", "version": FORMAT_VERSION, "content": _encode(x, arrays)}
    path = Path(path).resolve()  # write through a link, rather than replace it
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with temporary.open("xb") as file:
            if path.exists():
                temporary.chmod(path.stat().st_mode)
            np.savez(file, manifest=json.dumps(manifest), **arrays)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], features: FeatureMap | None = None) -> Any:
    """Reads what `save` wrote, in the current precision.

    Code is never saved. If the feature map had a function of your own, pass the map again as
    `features`; the numbers in a `Partial` or another pytree are restored from the file.
    """
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays = dict(archive)
            manifest = json.loads(str(arrays["manifest"]))
            version = int(manifest["version"])
            known = manifest["format"] == "jaxlsrl"
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            KeyError,
            TypeError,
            ValueError,
            OSError,
            RuntimeError,
        ):
            known = False
    if not known:
        raise ValueError(f"{path} is not a jaxlsrl file, or it is truncated or damaged.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, newer than this release's {FORMAT_VERSION}. "
            "Upgrade jaxlsrl."
        )
    return _decode(manifest["content"], arrays, features)


def _is_ours(x: Any) -> bool:
    """Whether a feature map can be rebuilt without the user's code."""
    parts = getattr(x, "parts", ()) or getattr(x, "stages", ())
    return type(x) in NAMES and all(map(_is_ours, parts))


def _encode(x: Any, arrays: dict[str, Any]) -> Any:
    if x is None or isinstance(x, bool | int | float | str):
        return x
    if isinstance(x, tuple):
        return [_encode(item, arrays) for item in x]
    if isinstance(x, jax.Array | np.ndarray | np.generic):
        arrays[name := f"array_{len(arrays)}"] = np.asarray(x)
        return {"array": name}
    if callable(x) and not _is_ours(x):
        return {"user_map": _encode(tuple(jax.tree.leaves(x)), arrays)}
    if type(x) not in NAMES:
        raise TypeError(f"Labels must be numbers, strings or tuples to be saved, but one is {x!r}.")
    fields = {f.name: _encode(getattr(x, f.name), arrays) for f in dataclasses.fields(x)}
    return {"type": NAMES[type(x)], "fields": fields}


def _decode(x: Any, arrays: dict[str, Any], features: FeatureMap | None) -> Any:
    if isinstance(x, list):
        return tuple(_decode(item, arrays, features) for item in x)
    if not isinstance(x, dict):
        return x
    if "array" in x:
        return jnp.asarray(arrays[x["array"]])
    if "user_map" in x:
        return _restore(features, _decode(x["user_map"], arrays, None))
    fields = {name: _decode(value, arrays, features) for name, value in x["fields"].items()}
    return CLASSES[x["type"]](**fields)


def _restore(features: FeatureMap | None, saved: tuple[Any, ...]) -> FeatureMap:
    if features is None:
        raise ValueError("This was saved with your own feature function. Pass it as `features`.")
    given, structure = jax.tree.flatten(as_feature_map(features))
    if (shapes := [np.shape(x) for x in saved]) != [np.shape(x) for x in given]:
        raise ValueError(f"features is not the saved map, which held arrays of shapes {shapes}.")
    return jax.tree.unflatten(structure, saved)
