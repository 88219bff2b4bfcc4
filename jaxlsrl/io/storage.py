"""`save` and `load`. A file is a NumPy .npz archive: a JSON manifest, and the arrays it names."""

import dataclasses
import json
import os
import secrets
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxlsrl._jax.functions import thawed
from jaxlsrl._jax.registry import CLASSES, NAMES
from jaxlsrl.features.base import FeatureMap, for_shape, is_built_in
from jaxlsrl.models.outline import Traits

_Json: TypeAlias = Any  # what the manifest holds, which only `_decode` knows the form of
_NUMBERS = (jax.Array, np.ndarray, np.number, float, int)

FORMAT_VERSION = 2


def save(path: str | os.PathLike[str], x: object) -> None:
    """Writes one object to a file. An existing file is replaced atomically.

    Args:
        path: the file's exact name.
        x: a policy, `Moments`, a stream, a model, state values or a feature map.

    Returns:
        Nothing.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     lsrl.save(f"{folder}/map.npz", lsrl.features.polynomial(2))
    """
    if type(x) not in NAMES and not callable(x):
        parts = [name for name in ("policy", "features") if hasattr(x, name)]
        hint = f" Pass its .{parts[0]}." if parts else ""
        raise TypeError(f"A {type(x).__name__} cannot be saved.{hint}")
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

    Args:
        path: the file.
        features: the feature map again, if it had code of your own, since code is never saved. The
            numbers in a `Partial`, a module or another pytree are restored from the file.

    Returns:
        The saved object.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     lsrl.save(f"{folder}/map.npz", lsrl.features.polynomial(2))
        ...     lsrl.load(f"{folder}/map.npz").degree
        2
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


def _encode(x: object, arrays: dict[str, np.ndarray]) -> _Json:
    if x is None or isinstance(x, bool | int | float | str):
        return x
    if isinstance(x, tuple):
        return [_encode(item, arrays) for item in x]
    if isinstance(x, jax.Array) and jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
        return {"key": _encode(jax.random.key_data(x), arrays), "impl": str(jax.random.key_impl(x))}
    if isinstance(x, jax.Array | np.ndarray | np.generic):
        arrays[name := f"array_{len(arrays)}"] = np.asarray(x)
        # NumPy writes types such as bfloat16 as bare bytes.
        return {"array": name} | ({"dtype": x.dtype.name} if x.dtype.kind == "V" else {})
    if callable(x) and not is_built_in(x):
        leaves = [leaf for leaf in jax.tree.leaves(thawed(x)) if isinstance(leaf, _NUMBERS)]
        return {"user_map": _encode(tuple(leaves), arrays)}
    if type(x) not in NAMES or not dataclasses.is_dataclass(x):
        raise TypeError(f"Labels must be numbers, strings or tuples to be saved, but one is {x!r}.")
    fields = {f.name: _encode(getattr(x, f.name), arrays) for f in dataclasses.fields(x)}
    return {"type": NAMES[type(x)], "fields": fields}


def _decode(x: _Json, arrays: Mapping[str, np.ndarray], features: FeatureMap | None) -> Any:
    if isinstance(x, list):
        return tuple(_decode(item, arrays, features) for item in x)
    if not isinstance(x, dict):
        return x
    if "key" in x:
        return jax.random.wrap_key_data(_decode(x["key"], arrays, None), impl=x["impl"])
    if "array" in x:
        array = arrays[x["array"]]
        if array.dtype.kind == "V":  # format 1 did not name the type
            array = array.view(jnp.dtype(x.get("dtype", "bfloat16")))
        return jnp.asarray(array)
    if "user_map" in x:
        return _restore(features, _decode(x["user_map"], arrays, None))
    fields = {name: _decode(value, arrays, features) for name, value in x["fields"].items()}
    if x["type"] == "moments" and "traits" not in fields:  # format 1
        one_hot, zeros = fields.pop("one_hot"), jnp.zeros_like(fields["whitener"][..., 0])
        fields |= {"origin": zeros[..., 0], "traits": Traits(one_hot, one_hot & False, zeros)}
        actions = fields["sums"].shape[-3]
        fields["unlisted"] = jnp.repeat(zeros[..., None, :], actions, axis=-2)
    if "features" in fields and not is_built_in(fields["features"]):
        space = fields.get("space")
        fields["features"] = for_shape(fields["features"], space and space.obs_shape)
    return CLASSES[x["type"]](**fields)


def _restore(features: FeatureMap | None, saved: tuple[np.ndarray, ...]) -> FeatureMap:
    if features is None:
        raise ValueError("This was saved with your own feature function. Pass it as `features`.")
    leaves, structure = jax.tree.flatten(thawed(features))
    at = [i for i, leaf in enumerate(leaves) if isinstance(leaf, _NUMBERS)]
    if (shapes := [np.shape(x) for x in saved]) != [np.shape(leaves[i]) for i in at]:
        raise ValueError(f"features is not the saved map, which held arrays of shapes {shapes}.")
    restored = {  # an integer is structure, though format 1 held it as an array
        i: type(leaves[i])(x) if isinstance(leaves[i], int) else x
        for i, x in zip(at, saved, strict=True)
    }
    return jax.tree.unflatten(structure, [restored.get(i, leaf) for i, leaf in enumerate(leaves)])
