"""What each floating-point precision can resolve."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxlsrl._jax.types import Numbers


def rounding(dtype: DTypeLike) -> float:
    """The relative difference between two values that counts as a tie."""
    return 1.2e-6 if dtype == jnp.float32 else 1e-9


def as_floating(x: Numbers) -> jax.Array:
    """`x` in its own precision but at least float32; integers take JAX's default float."""
    x = jnp.asarray(x)
    if jnp.issubdtype(x.dtype, jnp.floating):
        return x.astype(jnp.promote_types(x.dtype, jnp.float32))
    return x.astype(float)


def positive_or_one(x: jax.Array) -> jax.Array:
    """A safe divisor, for quotients whose numerator is zero wherever `x` is."""
    return jnp.where(x == 0, 1, x)


def power_of_two(x: jax.Array) -> jax.Array:
    """The power of two nearest |x|, which scales a number without rounding it."""
    return jax.lax.reduce_precision(jnp.abs(x), jnp.finfo(x.dtype).nexp, mantissa_bits=0)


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
