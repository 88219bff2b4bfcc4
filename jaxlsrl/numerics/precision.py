"""What each floating-point precision can resolve."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

F = TypeVar("F", bound=Callable[..., Any])


def full_precision(function: F) -> F:
    """Keeps a GPU from rounding the matrix products inside `function` to TF32."""

    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return cast(F, wrapped)


def rounding(dtype: DTypeLike) -> float:
    """The relative difference that rounding in a solve can explain."""
    return 6e-6 if dtype == jnp.float32 else 1e-9


def as_floating(x: Any) -> jax.Array:
    """`x` in its own precision but at least float32; integers take JAX's default float."""
    x = jnp.asarray(x)
    if jnp.issubdtype(x.dtype, jnp.floating):
        return x.astype(jnp.promote_types(x.dtype, jnp.float32))
    return x.astype(float)


def positive_or_one(x: jax.Array) -> jax.Array:
    """A safe divisor, for quotients whose numerator is zero wherever `x` is."""
    return jnp.where(x == 0, 1, x)


def compensated_add(
    total: jax.Array, lost: jax.Array, term: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Kahan's sum: adds `term`, and carries what rounding dropped into the next addition."""
    term = term + lost
    updated = total + term
    return updated, term - (updated - total)


def scramble(index: jax.Array) -> jax.Array:
    """Hashes integers to uint32, at a small part of a random generator's compile time."""
    bits = index.astype(jnp.uint32) + jnp.uint32(0x9E3779B9)
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
