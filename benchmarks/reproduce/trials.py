"""What the maze and the bicycle share."""

from functools import partial

import jax
import jax.numpy as jnp

import jaxlsrl as lsrl


@partial(jax.jit, static_argnums=(2, 3))
def walks(key, env, start, rows):
    """A log of random walks of 20 steps, each from a state that `start` draws."""
    walk = partial(lsrl.collect, env=env, steps=20, start=start)
    logs = jax.vmap(walk)(jax.random.split(key, rows // 20))
    return jax.tree.map(lambda x: x.reshape(rows, *x.shape[2:]), logs)


def stacked(policies):
    return jax.tree.map(lambda *x: jnp.stack(x), *policies)
