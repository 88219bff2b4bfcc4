"""From action values to a choice: greedy, ε-greedy and Boltzmann. Actions are the last axis."""

import dataclasses
import functools
from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxlsrl._jax import loops
from jaxlsrl._jax.derivatives import standard_numerics
from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.registry import saved_as
from jaxlsrl._jax.types import Scalar
from jaxlsrl.checks import as_float, require_in_range
from jaxlsrl.features import base
from jaxlsrl.features.base import Sparse
from jaxlsrl.numerics.precision import rounding
from jaxlsrl.numerics.tiles import map_rows


def over_actions(combine: Callable[[Array, Array], Array], x: Array) -> Array:
    """Reduces the last axis. A few terms written out fuse into one loop; a reduction does not."""
    if x.shape[-1] > 16:
        return cast(jnp.ufunc, combine).reduce(x, axis=-1)
    return functools.reduce(combine, (x[..., i] for i in range(x.shape[-1])))


def greedy(q: Array, allowed: Array | bool = True) -> Array:
    """The best allowed action. Ties within rounding go to the lowest, or they flip forever."""
    q = jnp.where(allowed, q, -jnp.inf)
    best = over_actions(jnp.maximum, q)[..., None]
    near_best = q >= best - rounding(q.dtype) * jnp.abs(best)
    count = q.shape[-1]
    return over_actions(
        jnp.minimum, jnp.where(near_best, jnp.arange(count, dtype=jnp.int32), count - 1)
    )


@standard_numerics
def allowed_actions(
    phi: Array | Sparse, tried: Array, legal: Array | None = None, local: Array | bool = True
) -> Array:
    """(T, A): the legal actions tried in each state; failing that, anywhere; failing that, all.

    `local` is a plain False if no feature can tell where an action was tried.
    """
    values = base.values_of(phi)
    legal = jnp.ones((values.shape[0], len(tried)), bool) if legal is None else legal
    if local is False:
        return _narrowed(legal, tried.any(axis=1))

    def narrow(allowed: Array) -> Array:
        states = jax.lax.stop_gradient(phi)
        here = map_rows(Partial(tried_here, tried), states, values.shape[1])
        return _narrowed(_narrowed(allowed, tried.any(axis=1)), here)

    return loops.cond(loops.any_in_batch(~tried.all()), narrow, lambda allowed: allowed, legal)


def _narrowed(allowed: Array, preferred: Array) -> Array:
    both = allowed & preferred
    return jnp.where(over_actions(jnp.logical_or, both)[:, None], both, allowed)


def tried_here(tried: Array, phi: Array | Sparse) -> Array:
    """(T, A): whether the action was logged with any of the features that are non-zero here."""
    values = base.values_of(phi)
    active = (values != 0).astype(values.dtype)
    used = dataclasses.replace(phi, values=active) if isinstance(phi, Sparse) else active
    return base.dot(used, tried.astype(values.dtype)) > 0


@saved_as("rule")
@pytree
class Rule:
    """Greedy, or Boltzmann with a `temperature`; then uniformly random with chance `epsilon`."""

    epsilon: Scalar | None = None
    temperature: Scalar | None = None

    @property
    def deterministic(self) -> bool:
        return self.epsilon is None and self.temperature is None

    def probabilities(
        self, q: Array, allowed: Array, explorable: Array | None = None, action: Array | None = None
    ) -> Array:
        """Chooses among `allowed` actions, and explores among `explorable` ones or else the same.

        `action` takes the place of the greedy action.
        """
        if self.temperature is None:
            action = greedy(q, allowed) if action is None else action
            chances = jax.nn.one_hot(action, q.shape[-1], dtype=q.dtype)
        else:
            chances = jax.nn.softmax(q / jnp.asarray(self.temperature, q.dtype), where=allowed)
        if self.epsilon is None:
            return chances
        uniform = (allowed if explorable is None else explorable).astype(q.dtype)
        epsilon = jnp.asarray(self.epsilon, q.dtype)
        return (1 - epsilon) * chances + epsilon * uniform / uniform.sum(axis=-1, keepdims=True)


def make_rule(epsilon: Scalar | None = None, temperature: Scalar | None = None) -> Rule:
    require_in_range(epsilon=epsilon, temperature=temperature)
    return Rule(as_float(epsilon), as_float(temperature))
