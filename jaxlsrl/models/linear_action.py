"""Linear action models, as a view of `Moments`: Algorithm 1 of Yao & Szepesvári (2012).

    Algorithm 1, learning a LAM from samples (φ, a, φ', r)
    1. For each action a, sum over its samples: Hᵃ = Σ φ φᵀ, Eᵃ = Σ φ' φᵀ and eᵃ = Σ φ r.
    2. Fᵃ = Eᵃ (Hᵃ + λ₁ I)⁻¹ and fᵃ = (Hᵃ + λ₂ I)⁻¹ eᵃ.

Step 1 is `summarize`, and step 2 is `whitened_model`. `penalties.py` has other forms of step 2.
"""

import dataclasses
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.registry import saved_as
from jaxlsrl._jax.transforms import jit, jit_problem
from jaxlsrl._jax.types import Numbers, Scalar
from jaxlsrl.checks import as_float, in_range, is_concrete, require_in_range
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features.base import FeatureMap, for_shape
from jaxlsrl.models.moments import Moments
from jaxlsrl.models.penalties import low_rank_slopes, sparse_slopes
from jaxlsrl.models.rewards import unit_weights
from jaxlsrl.models.ridge import regress
from jaxlsrl.numerics import whitening
from jaxlsrl.numerics.precision import as_floating, positive_or_one


class PredictionErrors(NamedTuple):
    """For each action, root mean squares over its rows."""

    features: Array  # of ‖φ(s') − F φ(s)‖
    reward: Array  # of r − f · φ(s)


@saved_as("model_penalties")
@pytree
class Penalties:
    """The keywords of `linear_action_model`."""

    ridge: Scalar | None = None
    reward_ridge: Scalar | None = None
    l1: Scalar | None = None
    low_rank: Scalar | None = None

    @property
    def by_default(self) -> bool:
        return not jax.tree.leaves(self)


@saved_as("model_fit")
@pytree
class Fit:
    """A model as it was fitted. Float32 cannot recover its whitened form from the user's."""

    moments: Moments
    penalties: Penalties
    F: Array
    f: Array
    whitened_F: Array
    whitened_f: Array


@saved_as("linear_action_model")
@pytree
class LinearActionModel:
    """E[φ(s')] ≈ F[a] @ φ(s) and E[r] ≈ f[a] · φ(s), in the user's feature coordinates.

    `lam_api` plans with it, also after `dataclasses.replace` has given it another F or f.

    Attributes:
        F, f: of shapes (A, n, n) and (A, n).
        features: the feature map φ.
        fit: what it was learned from, which tells a planner what the log has tried.
    """

    F: Array
    f: Array
    features: FeatureMap
    fit: Fit | None = None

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
    moments: Moments,
    *,
    ridge: Scalar | None = None,
    reward_ridge: Scalar | None = None,
    l1: Scalar | None = None,
    low_rank: Scalar | None = None,
) -> LinearActionModel:
    """Algorithm 1 of the LAM-API paper.

    Args:
        moments: from `summarize`.
        ridge: λ₁. The default touches only what the data leaves undetermined.
        reward_ridge: λ₂, by default λ₁.
        l1: in place of the ridges, makes F and f sparse. At 1 it drops the weights that chance
            could explain, whatever the log's size and the features' units.
        low_rank: in place of the ridges, lowers the rank of F and f together. At 1 it drops the
            directions that chance could explain.

    Returns:
        A model with `.F` (A, n, n), `.f` (A, n), `.predict(phi, action)` and `.errors(data)`.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> model = lsrl.linear_action_model(lsrl.summarize(env.expected_rows(), features))
        >>> [round(float(x), 2) for x in model.f[0]]
        [-2.0, 2.5, -0.5]
    """
    if not isinstance(moments, Moments):
        raise TypeError(f"moments must come from summarize, but is a {type(moments).__name__}.")
    penalties = Penalties(*map(as_float, (ridge, reward_ridge, l1, low_rank)))
    require_in_range(**vars(penalties))
    if sum(x is not None for x in (reward_ridge if ridge is None else ridge, l1, low_rank)) > 1:
        raise ValueError("Pass only one kind of penalty: the ridges, l1 or low_rank.")
    fit = Fit(moments, penalties, *_fitted(moments, penalties))
    return LinearActionModel(fit.F, fit.f, moments.features, fit)


def _both_forms(moments: Moments, penalties: Penalties) -> tuple[Array, Array, Array, Array]:
    """F and f in the user's coordinates, and then in the whitened basis."""
    penalties = jax.tree.map(lambda x: jnp.asarray(x, moments.sums.dtype), penalties)
    poison = jnp.where(in_range(**vars(penalties)), 1, jnp.nan).astype(moments.sums.dtype)
    if penalties.l1 is not None:
        slopes = poison * sparse_slopes(moments, jnp.asarray(penalties.l1))
        F, f = slopes[..., :-1].mT, slopes[..., -1] + moments.origin * moments.traits.unit
        return F, f, *whiten(moments, F, f)
    if penalties.low_rank is not None:
        slopes = low_rank_slopes(moments, jnp.asarray(penalties.low_rank))
        F, f = slopes[..., :-1].mT, slopes[..., -1] + moments.origin * unit_weights(moments)
    else:
        e = moments.reward_products()
        F, f = whitened_model(moments, e, penalties.ridge, penalties.reward_ridge)
    F, f = poison * F, poison * f
    to_user = whitening.invert(moments.whitener).T
    return to_user @ F @ moments.whitener.T, moments.unwhiten(f), F, f


_fitted = jit_problem(_both_forms)


def whiten(moments: Moments, F: Array, f: Array) -> tuple[Array, Array]:
    """A model in the user's coordinates, in the whitened basis."""
    rows = (moments.whitener.T @ F).reshape(-1, moments.num_features)
    return moments.whiten(rows).reshape(F.shape), moments.whiten(f)


def for_planning(model: LinearActionModel, discount: Array) -> tuple[Moments, Array, Array, Array]:
    """The moments, F and f as fitted, and the change made to F since, in the whitened basis.

    Every step is discounted by `discount` once, so rows with durations need another fit.
    """
    fit = cast(Fit, model.fit)
    moments, F, f = fit.moments.summary(discount), fit.whitened_F, fit.whitened_f
    if fit.moments.timed:
        F, f = _both_forms(moments, fit.penalties)[2:]
    return moments, F, f, whiten(moments, (model.F - fit.F).astype(F.dtype), fit.f)[0]


def checked(model: LinearActionModel, moments: Moments | None = None) -> LinearActionModel:
    """The model, ready for compiled code. `moments` of some states stand in for a missing fit."""
    F, f, fit = as_floating(model.F), as_floating(model.f), model.fit
    moments = cast(Moments, moments) if fit is None else fit.moments
    actions, n = len(f) if fit is None else moments.num_actions, moments.num_features
    if (F.shape, f.shape) != ((actions, n, n), (actions, n)):
        raise ValueError(
            f"The model's F and f have shapes {F.shape} and {f.shape}, but need {(actions, n, n)} "
            f"and {(actions, n)}. Use jax.vmap for several models."
        )
    if is_concrete(F, f) and not (np.isfinite(F).all() and np.isfinite(f).all()):
        raise ValueError("The model's F or f holds NaN or infinite weights.")
    fit = fit or _stand_in(moments, F, f)
    features = for_shape(model.features, moments.space.obs_shape)
    moments = dataclasses.replace(fit.moments, features=features)
    return LinearActionModel(F, f, features, dataclasses.replace(fit, moments=moments))


@jit
def _stand_in(moments: Moments, F: Array, f: Array) -> Fit:
    """Every action is taken to have been tried in those states, unless its model is all zeros."""
    present = (F != 0).any(axis=(1, 2)) | (f != 0).any(axis=1)
    sums = present[:, None, None] * moments.by_action.sum(axis=0)
    moments = dataclasses.replace(moments, sums=sums, unlisted=jnp.zeros(f.shape, sums.dtype))
    F, f = F.astype(sums.dtype), f.astype(sums.dtype)
    return Fit(moments, Penalties(reward_ridge=0.0), F, f, *whiten(moments, F, f))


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
