"""Linear action models, as a view of `Moments`: Algorithm 1 of Yao & Szepesvári (2012).

    Algorithm 1, learning a LAM from samples (φ, a, φ', r)
    1. For each action a, sum over its samples: Hᵃ = Σ φ φᵀ, Eᵃ = Σ φ' φᵀ and eᵃ = Σ φ r.
    2. Fᵃ = Eᵃ (Hᵃ + λ₁ I)⁻¹ and fᵃ = (Hᵃ + λ₂ I)⁻¹ eᵃ.

Step 1 is `summarize`, and step 2 is `whitened_model`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.registry import saved_as
from jaxlsrl._jax.transforms import jit, jit_problem
from jaxlsrl._jax.types import Numbers, Scalar
from jaxlsrl.checks import as_float, is_concrete, require_in_range
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.models.moments import Moments
from jaxlsrl.models.ridge import regress
from jaxlsrl.numerics import whitening
from jaxlsrl.numerics.precision import as_floating, positive_or_one


class PredictionErrors(NamedTuple):
    """For each action, root mean squares over its rows."""

    features: Array  # of ‖φ(s') − F φ(s)‖
    reward: Array  # of r − f · φ(s)


@saved_as("linear_action_model")
@pytree
class LinearActionModel:
    """E[φ(s')] ≈ F[a] @ φ(s) and E[r] ≈ f[a] · φ(s), in the user's feature coordinates.

    Attributes:
        F, f: of shapes (A, n, n) and (A, n).
        features: the feature map φ.
    """

    F: Array
    f: Array
    features: FeatureMap

    def predict(self, phi: Numbers, action: int | Numbers) -> tuple[Array, Array]:
        """The expected next features (..., n) and reward (...), from features (..., n) and actions.

        Under a trace, an action that the model does not have gives NaN.
        """
        return _predict(self, *checked_inputs(phi, action, *self.f.shape))

    @jit
    def errors(self, data: Transitions) -> PredictionErrors:
        """How well the model predicts `data`, which may be held out."""
        rows = row_tools.featurize(row_tools.clean(data), self.features)
        phi, next_phi = rows.obs, row_tools.where_rows(rows.continuing, rows.next_obs, 0)

        def of_action(action: Array) -> Array:
            ahead, reward = self.predict(phi, action)
            squares = jnp.stack(
                [((next_phi - ahead) ** 2).sum(axis=1), (rows.reward - reward) ** 2]
            )
            weight = jnp.where(rows.action == action, rows.weight, 0)
            return jnp.sqrt(squares @ weight / positive_or_one(weight.sum()))

        return PredictionErrors(*jax.lax.map(of_action, jnp.arange(len(self.f))).T)


def checked_inputs(
    phi: Numbers, action: int | Numbers, actions: int, n: int
) -> tuple[Array, Array]:
    """A model's inputs as arrays, with NaN features for any traced action that is out of range."""
    phi = as_floating(phi)
    if phi.shape[-1:] != (n,):
        raise ValueError(f"phi has shape {phi.shape}, but the model has {n} features.")
    if is_concrete(action) and not np.isin(np.asarray(action), range(actions)).all():
        raise ValueError(f"action must be a whole number from 0 to {actions - 1}, not {action}.")
    index = jnp.asarray(action)
    return _spoiled(phi, index, actions=actions), index.astype(jnp.int32)


@jit
def _spoiled(phi: Array, action: Array, *, actions: int) -> Array:
    return jnp.where(
        (action[..., None] == jnp.arange(actions)).any(-1, keepdims=True), phi, jnp.nan
    )


@jit
def _predict(model: LinearActionModel, phi: Array, action: Array) -> tuple[Array, Array]:
    ahead = jnp.einsum("...ij,...j->...i", model.F[action], phi)
    return ahead, (model.f[action] * phi).sum(axis=-1)


def linear_action_model(
    moments: Moments, *, ridge: Scalar | None = None, reward_ridge: Scalar | None = None
) -> LinearActionModel:
    """Algorithm 1 of the LAM-API paper.

    Args:
        moments: from `summarize`.
        ridge: λ₁. The default touches only what the data leaves undetermined.
        reward_ridge: λ₂, by default λ₁.

    Returns:
        A model with `.F` (A, n, n), `.f` (A, n), `.predict(phi, action)` and `.errors(data)`.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> model = lsrl.linear_action_model(lsrl.summarize(env.expected_rows(), features))
        >>> [round(float(x), 2) for x in model.f[0]]
        [-2.0, 2.5, -0.5]
    """
    require_in_range(ridge=ridge, reward_ridge=reward_ridge)
    return _in_user_basis(moments, as_float(ridge), as_float(reward_ridge))


@jit_problem
def _in_user_basis(
    moments: Moments, ridge: Scalar | None, reward_ridge: Scalar | None
) -> LinearActionModel:
    F, f = whitened_model(moments, moments.reward_products(), ridge, reward_ridge)
    F = whitening.invert(moments.whitener).T @ F @ moments.whitener.T
    return LinearActionModel(F, moments.unwhiten(f), moments.features)


def whitened_model(
    moments: Moments,
    e: Array,
    ridge: Scalar | None,
    reward_ridge: Scalar | None,
    pull: Array | None = None,
) -> tuple[Array, Array]:
    """Step 2 in the whitened basis: F (A, n, n) and f (A, n), given e (A, n) and any pull on f."""
    E = moments.mean("y", "x")
    fitted = regress(moments, ridge, jnp.concatenate([E.mT, e[..., None]], axis=2), pull)
    f = fitted if reward_ridge is None else regress(moments, reward_ridge, e[..., None])
    return fitted[..., :-1].mT, f[..., -1]
