"""Linear action models (Yao & Szepesvári, 2012), as a view of `Moments`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.transforms import compiled
from jaxlsrl.checks import as_float, require_in_range
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.models.moments import Moments
from jaxlsrl.models.ridge import regress
from jaxlsrl.numerics import whitening
from jaxlsrl.numerics.precision import full_precision, positive_or_one


class PredictionErrors(NamedTuple):
    """For each action, root mean squares over its rows."""

    features: Array  # of ‖φ(s') − F φ(s)‖
    reward: Array  # of r − f · φ(s)


@pytree
class LinearActionModel:
    """E[φ(s')] ≈ F[a] @ φ(s) and E[r] ≈ f[a] · φ(s), in the user's feature coordinates."""

    F: Array  # (A, n, n)
    f: Array  # (A, n)
    features: FeatureMap

    @full_precision
    def predict(self, phi: Array, action: Array) -> tuple[Array, Array]:
        """The expected next features and reward, from one feature vector."""
        return self.F[action] @ phi, self.f[action] @ phi

    @full_precision
    def errors(self, data: Transitions) -> PredictionErrors:
        """How well the model predicts `data`, which may be held out."""
        rows = row_tools.featurize(row_tools.clean(data), self.features)
        phi, next_phi = rows.obs, row_tools.where_rows(rows.continuing, rows.next_obs, 0)

        def of_action(action: Array) -> Array:
            ahead, reward = jax.vmap(self.predict, (0, None))(phi, action)
            squares = jnp.stack(
                [((next_phi - ahead) ** 2).sum(axis=1), (rows.reward - reward) ** 2]
            )
            weight = jnp.where(rows.action == action, rows.weight, 0)
            return jnp.sqrt(squares @ weight / positive_or_one(weight.sum()))

        return PredictionErrors(*jax.lax.map(of_action, jnp.arange(len(self.f))).T)


def linear_action_model(
    moments: Moments, *, ridge: Any = None, reward_ridge: Any = None
) -> LinearActionModel:
    """Algorithm 1 of the LAM-API paper. `ridge` is λ₁; `reward_ridge` is λ₂, by default λ₁."""
    require_in_range(ridge=ridge, reward_ridge=reward_ridge)
    return _in_user_basis(moments, as_float(ridge), as_float(reward_ridge))


@compiled
def _in_user_basis(moments: Moments, ridge: Any, reward_ridge: Any) -> LinearActionModel:
    dynamics, rewards = whitened_model(moments, ridge, reward_ridge)
    dynamics = moments.whitener @ dynamics @ whitening.invert(moments.whitener)
    return LinearActionModel(dynamics.mT, moments.unwhiten(rewards), moments.features)


def whitened_model(moments: Moments, ridge: Any, reward_ridge: Any = None) -> tuple[Array, Array]:
    """Fᵀ and f in the whitened basis, where E[y] ≈ x @ Fᵀ[a]."""
    targets = jnp.concatenate([moments.mean("x", "y"), moments.mean("x", "r")], axis=2)
    fitted = regress(moments, ridge, targets)
    rewards = fitted[..., -1]
    if reward_ridge is not None:
        rewards = regress(moments, reward_ridge, targets[..., -1:])[..., 0]
    return fitted[..., :-1], rewards
