"""State ids that JAX's 32-bit types cannot hold: large integers and strings.

Each becomes two uint32 words. The encoding needs no vocabulary, so logs that were read apart
agree with each other, and it is the same in either precision.
"""

import hashlib
from collections.abc import Collection
from typing import TypeVar

import jax
import numpy as np

Values = TypeVar("Values", np.ndarray, jax.Array)


def is_encoded(obs: object, shape: tuple[int, ...]) -> bool:
    """Whether observations of this type and `shape` are encoded ids."""
    return bool(getattr(obs, "dtype", None) == np.uint32) and shape == (2,)


def encode(ids: object) -> np.ndarray:
    """State ids in the form that `Transitions` stores, for use under a JAX transform.

    Args:
        ids: integers of any size, or strings, in any shape.

    Returns:
        uint32 words of shape (..., 2): integers exactly, and strings by a 64-bit hash.

    Example:
        >>> lsrl.encode_ids([7, 2**32]).tolist()
        [[0, 7], [1, 0]]
    """
    ids = as_array(ids)
    if ids.dtype.kind in "iu":
        words = ids.astype(np.uint64)
    elif ids.dtype.kind == "f":
        raise ValueError("State ids must be integers or strings: a float may have lost digits.")
    else:
        values = ids.ravel().tolist()
        codes = {value: key for key, value in spellings(set(values)).items()}
        words = np.array([codes[value] for value in values], np.uint64).reshape(ids.shape)
    return np.stack([words >> np.uint64(32), words], axis=-1).astype(np.uint32)


def code(value: object) -> int:
    """The 64 bits of one id."""
    if isinstance(value, int | np.integer) and -(2**63) <= value < 2**64:
        return int(value) % 2**64
    return int.from_bytes(hashlib.blake2b(str(value).encode(), digest_size=8).digest())


def spellings(distinct: Collection[object]) -> dict[int, object]:
    """Distinct ids by their codes."""
    found = {code(value): value for value in distinct}
    if len(found) < len(distinct):
        raise ValueError("Two state ids share a 64-bit hash. Number the states instead.")
    return found


def bits(words: np.ndarray) -> np.ndarray:
    """The codes of encoded ids."""
    return words[..., 0].astype(np.uint64) << np.uint64(32) | words[..., 1]


def needs_encoding(values: np.ndarray) -> bool:
    """Whether `values` are strings, or integers beyond int32."""
    if values.dtype.kind in "iu":
        if is_encoded(values, values.shape[1:]) or values.size == 0:
            return False
        return not -(2**31) <= values.min() <= values.max() < 2**31
    return values.dtype.kind not in "fb"


def as_array(values: object) -> np.ndarray:
    """`np.asarray`, with NaN for masked values and the numeric type of Python numbers.

    Lists of strings become objects, since NumPy would pad each to the length of the longest.
    """
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        numeric = values.dtype.kind in "biuf"
        return np.ma.filled(values.astype(float if numeric else object), np.nan)
    array = np.array(values, object) if _has_text(values) else np.asarray(values)
    if array.dtype == object and not any(isinstance(x, str) for x in array.flat):
        inferred = np.array(array.tolist())
        # NumPy makes floats of integers that share no type, which would lose their last digits.
        if inferred.dtype.kind != "f" or not all(isinstance(x, int) for x in array.flat):
            return inferred
    return array


def _has_text(values: object) -> bool:
    if not isinstance(values, list | tuple) or not values:
        return False
    return str in set(map(type, values)) or _has_text(values[0])


def as_observations(values: object, name: str, *, encoded: bool = False) -> np.ndarray:
    """Concrete rows of observations in a type that JAX keeps: floats, int32 or encoded ids."""
    values = as_array(values)
    if encoded or needs_encoding(values):
        if values.size != len(values):
            raise ValueError(
                f"{name} holds strings or integers beyond 32 bits, which work only as one id a "
                "row. Join the columns into one id, or convert measurements to floats."
            )
        return encode(values.reshape(-1))
    if values.dtype.kind == "f":
        return to_float(values)
    return values if is_encoded(values, values.shape[1:]) else values.astype(np.int32, copy=False)


def to_float(values: Values) -> Values:
    """NumPy or JAX `values` in JAX's default float, unless they are float32 already."""
    dtype = np.float32 if values.dtype == np.float32 else jax.dtypes.canonicalize_dtype(float)
    with np.errstate(over="ignore"):  # an overflow is reported afterwards, with its row
        return values.astype(dtype, copy=False)
