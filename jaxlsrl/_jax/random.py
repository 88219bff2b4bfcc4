"""JAX's default random numbers, in a form that is quick to draw a few at a time.

On a CPU, JAX runs the rounds of Threefry as a loop of small kernels, which costs more than all the
rest of a simple environment's step. Written out, they fuse with their neighbours.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.random import define_prng_impl, threefry_prng_impl

# Threefry-2x32 with 20 rounds, from Salmon et al. (2011).
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def _bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    schedule = key[0], key[1], key[0] ^ key[1] ^ jnp.uint32(_PARITY)
    x, y = key[0], key[1] + jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    for i in range(1, 6):
        for r in _ROTATIONS[(i - 1) % 2]:
            x += y
            y = x ^ ((y << r) | (y >> (32 - r)))
        x, y = x + schedule[i % 3], y + schedule[(i + 1) % 3] + i
    if width == 64:
        return (x.astype(jnp.uint64) << 32) | y.astype(jnp.uint64)
    return (x ^ y).astype(f"uint{width}")


_WRITTEN_OUT = define_prng_impl(
    key_shape=(2,),
    seed=threefry_prng_impl.seed,
    split=threefry_prng_impl.split,
    fold_in=threefry_prng_impl.fold_in,
    random_bits=_bits,
    name="threefry2x32_written_out",
)


def for_one_draw(key: Array) -> Array:
    """A key that gives the same numbers. Keep it from users' code: `poisson` would refuse it."""
    if jax.random.key_impl(key) != "threefry2x32":
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key), impl=_WRITTEN_OUT)
