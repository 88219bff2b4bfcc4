"""What has to be known of some rows to choose the basis that their moments are kept in."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.registry import saved_as
from jaxlsrl.numerics import whitening
from jaxlsrl.numerics.precision import positive_or_one


@saved_as("traits")
@pytree
class Traits:
    """What held in every row."""

    one_hot: Array  # no feature was negative, and no observation had two non-zero ones
    endless: Array  # none was terminal
    unit: Array  # (n,) weights with unit · φ = 1, if the rows were endless and some do; or else 0

    def __and__(self, other: "Traits") -> "Traits":
        unit = self.unit * jnp.allclose(self.unit, other.unit, rtol=1e-5, atol=0)
        return Traits(self.one_hot & other.one_hot, self.endless & other.endless, unit)


class Frame(NamedTuple):
    """The fields of `Moments` that are known before its sums."""

    whitener: Array
    origin: Array
    traits: Traits


class Outline(NamedTuple):
    """A rough account of some rows, which is never differentiated."""

    root: Array  # (k, n): rootᵀ root is about the second moment of φ(s) and φ(s') together
    weight: Array  # of all the rows
    origin: Array
    traits: Traits

    def frame(self, ridge: Array | None = None) -> Frame:
        """One that suits these rows, and the `ridge`."""
        per_row = None if ridge is None else ridge / positive_or_one(self.weight)
        whitener = whitening.whitener(self.root, self.traits.one_hot, per_row)
        return Frame(whitener, self.origin, self.traits)

    def pooled_with(self, other: "Outline") -> "Outline":
        """The outline of both sets of rows together, either of which may be empty."""
        a, b, weight = self, other, self.weight + other.weight
        shares = (jnp.where(x.weight > 0, jnp.sqrt(x.weight / weight) * x.root, 0) for x in (a, b))
        both = jnp.clip(0, jnp.minimum(a.origin, b.origin), jnp.maximum(a.origin, b.origin))
        origin, traits = jax.tree.map(
            lambda x, y, both: jnp.where(a.weight > 0, jnp.where(b.weight > 0, both, x), y),
            *((a.origin, a.traits), (b.origin, b.traits), (both, a.traits & b.traits)),
        )
        return Outline(jnp.vstack(list(shares)), weight, origin * traits.unit.any(), traits)
