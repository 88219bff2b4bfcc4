"""State ids that JAX's 32-bit types cannot hold: large integers and strings.

Each becomes two uint32 words. The encoding needs no vocabulary, so logs that were read apart
agree with each other, and it is the same in either precision.
"""

import hashlib
from typing import Any

import jax
import numpy as np


def is_encoded(obs: Any, shape: tuple[int, ...]) -> bool:
    """Whether observations of this type and `shape` are encoded ids."""
    return bool(getattr(obs, "dtype", None) == np.uint32) and shape == (2,)


def encode(ids: Any) -> np.ndarray:
    """Integers exactly, and strings by a 64-bit hash, with a last axis of two words."""
    ids = np.asarray(ids)
    if ids.dtype.kind in "iu":
        bits = ids.astype(np.uint64)
    elif ids.dtype.kind == "f":
        raise ValueError("State ids must be integers or strings: a float may have lost digits.")
    else:
        values = ids.ravel().tolist()
        codes = {value: _code(value) for value in set(values)}
        if len(set(codes.values())) < len(codes):
            raise ValueError("Two state ids share a 64-bit hash. Number the states instead.")
        bits = np.array([codes[value] for value in values], np.uint64).reshape(ids.shape)
    return np.stack([bits >> np.uint64(32), bits], axis=-1).astype(np.uint32)


def _code(value: Any) -> int:
    if isinstance(value, int | np.integer) and -(2**63) <= value < 2**64:
        return int(value) % 2**64
    return int.from_bytes(hashlib.blake2b(str(value).encode(), digest_size=8).digest())


def needs_encoding(values: np.ndarray) -> bool:
    """Whether `values` are strings, or integers beyond int32."""
    if values.dtype.kind in "iu":
        if is_encoded(values, values.shape[1:]) or values.size == 0:
            return False
        return not -(2**31) <= values.min() <= values.max() < 2**31
    return values.dtype.kind not in "fb"


def as_array(values: Any) -> np.ndarray:
    """`np.asarray`, which also finds the numeric type of an array of Python numbers."""
    array = np.asarray(values)
    if array.dtype == object and not any(isinstance(x, str) for x in array.flat):
        inferred = np.array(array.tolist())
        # NumPy makes floats of integers that share no type, which would lose their last digits.
        if inferred.dtype.kind != "f" or not all(isinstance(x, int) for x in array.flat):
            return inferred
    return array


def as_observations(values: Any, name: str, *, encoded: bool = False) -> np.ndarray:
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


def to_float(values: Any) -> Any:
    """NumPy or JAX `values` in JAX's default float, unless they are float32 already."""
    dtype = np.float32 if values.dtype == np.float32 else jax.dtypes.canonicalize_dtype(float)
    with np.errstate(over="ignore"):  # an overflow is reported afterwards, with its row
        return values.astype(dtype, copy=False)
