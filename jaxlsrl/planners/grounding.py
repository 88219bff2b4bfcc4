"""LAM-API's inputs: a whitened model and its support, and another reward for them.

Only `rewarded` depends on the new reward, so the rest is done once for a whole batch of them.
"""

import dataclasses
from typing import NamedTuple, NoReturn, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.transforms import jit_problem
from jaxlsrl._jax.types import Scalar
from jaxlsrl.checks import in_range
from jaxlsrl.data import rows as row_tools
from jaxlsrl.models import rewards
from jaxlsrl.models import ridge as ridges
from jaxlsrl.models.linear_action import Fit, LinearActionModel, for_planning, whitened_model
from jaxlsrl.models.moments import Moments
from jaxlsrl.models.rewards import RewardFunction
from jaxlsrl.models.summary import Log, summary_and_rows
from jaxlsrl.models.support import Support, contradict
from jaxlsrl.numerics.linear import BlockDiagonal
from jaxlsrl.numerics.precision import positive_or_one
from jaxlsrl.planners.core.basis import Whitened
from jaxlsrl.planners.core.points import States
from jaxlsrl.planners.core.prior import default_prior, no_prior
from jaxlsrl.planners.core.settings import Settings
from jaxlsrl.rules import allowed_actions


@pytree
class Supported:
    """A summary, or a model with its fit, and a support."""

    model: Moments | LinearActionModel
    support: Support

    @property
    def moments(self) -> Moments:
        return self.model if isinstance(self.model, Moments) else cast(Fit, self.model.fit).moments

    def raise_cause(self) -> NoReturn:
        if not self.moments.valid:
            self.moments.raise_cause()
        used = np.asarray(self.support.weight) > 0
        row_tools.require_finite_features(self.moments.features, self.support.obs, used, "support")
        raise ValueError(
            "support needs finite weights that are not negative, and not all 0; and any generated "
            "vectors must be finite."
        )


class Grounded(NamedTuple):
    """All that Algorithm 2 needs, for Q − level and in the whitened basis."""

    basis: Whitened
    gamma_F: Array  # (A·n, n): γ (Fᵃ)ᵀ for each action
    f: Array  # (A, n)
    points: States
    G: Array  # their second moment
    added: Array  # the ridge on G
    ridged: BlockDiagonal
    v: Array  # what that ridge pulls θ toward
    valid: Array

    def raise_cause(self) -> NoReturn:
        """Its source has been checked by now, which leaves a new reward."""
        raise ValueError("reward is NaN or infinite for some action in a state of the support.")


class _Edits(NamedTuple):
    """What a model's user has changed in its F."""

    change: Array  # whitened
    supplied: Array  # (A, n) the pairs that the log never tried, and that now have a model


def grounded(source: Log | Supported, settings: Settings, reward_ridge: Scalar | None) -> Grounded:
    """For the logged reward. A `Log` is its own support, which saves passes over its rows."""
    return _grounded(source, settings, reward_ridge)[0]


def _grounded(
    source: Log | Supported, settings: Settings, reward_ridge: Scalar | None
) -> tuple[Grounded, Support, _Edits | None]:
    model, edits = getattr(source, "model", None), None
    if isinstance(source, Log):
        moments, rows = summary_and_rows(source, settings.discount, keep_next=False)
        D, x = Support(source.data.obs, rows.weight, source.data.legal), rows.obs
    else:
        moments, D = source.moments.summary(settings.discount), source.support
        x = moments.whitened_features(D.defined_obs)
    settings, real = settings.cast(moments.sums.dtype), D.weight > 0
    tried, prior = ridges.tried_features(moments, settings.ridge), no_prior(moments)
    if isinstance(model, LinearActionModel):  # `rewarded` gives it its prior
        _, F, f, change = for_planning(model, settings.discount)
        changed = (model.F != cast(Fit, model.fit).F).any(axis=1)
        supplied = ~tried & jnp.where(moments.one_hot, changed, changed.any(axis=1, keepdims=True))
        F, tried, edits = F + change, tried | supplied, _Edits(change, supplied)
    else:
        if settings.ridge is None and reward_ridge is None:
            prior = default_prior(moments, settings.discount)
        F, f = whitened_model(moments, prior.rewards, settings.ridge, reward_ridge, prior.q)

    legal = None if D.legal is None else row_tools.where_rows(real, D.legal, True)
    weight = jnp.where(real, D.weight, 0).astype(x.dtype)
    if D.generated is not None:
        x = jnp.vstack([x, *(D.generated.swapaxes(0, 1).astype(x.dtype) @ moments.whitener)])
        weight = jnp.tile(weight, 1 + D.generated.shape[1])
    points = States.of(x, weight, allowed_actions(x, tried, legal, moments.one_hot))
    G = moments.mean("x", "x").sum(axis=0) if isinstance(source, Log) else points.second_moment()
    added = ridges.support_ridge(moments, G, settings.ridge)

    basis, ridged = Whitened.of(moments, tried, prior.level), BlockDiagonal.of((G + added)[None])
    gamma_F = settings.discount * F.mT.reshape(-1, moments.num_features)
    valid = moments.valid & jnp.isfinite(G).all() & (D.weight >= 0).all() & real.any()
    valid &= in_range(ridge=reward_ridge)
    return Grounded(basis, gamma_F, f, points, G, added, ridged, prior.v, valid), D, edits


class _Projection(NamedTuple):
    """Least squares over the support's real states, for each action or for all alike."""

    obs: Array
    share: Array  # (A, P) or (1, P)
    G: BlockDiagonal


@jit_problem
def _projected(onto: _Projection, ground: Grounded, reward: RewardFunction) -> tuple[Array, Array]:
    """A reward's origin, and the whitened (A, n) weights of the rest."""
    x, used = ground.points.ahead[: len(onto.obs)], onto.share > 0
    r = jnp.where(used, rewards.tabulate(reward, onto.obs, len(ground.f)), 0).astype(x.dtype)
    ends = r.min(where=used, initial=jnp.inf), r.max(where=used, initial=-jnp.inf)
    origin = jax.lax.stop_gradient(jnp.clip(0, *ends)) * ground.basis.moments.traits.unit.any()
    return origin, (onto.G.inverse @ ((onto.share * (r - origin)) @ x)[..., None])[..., 0]


def _projection(ground: Grounded, D: Support, ridge: Array | None) -> _Projection:
    x, weight = ground.points.ahead[: len(D.obs)], ground.points.weight[None, : len(D.obs)]
    weight = weight if D.legal is None else weight * D.legal.T
    G = ground.ridged
    if D.legal is not None or D.generated is not None:

        def ridged(weight: Array) -> Array:
            G = States.of(x, weight, ground.points.allowed[: len(x)]).second_moment()
            return G + ridges.support_ridge(ground.basis.moments, G, ridge)

        G = BlockDiagonal.of(jax.lax.map(ridged, weight))
    return _Projection(D.defined_obs, weight / positive_or_one(weight.sum(1, keepdims=True)), G)


@pytree
class Prepared:
    """A `Grounded` model, with what it takes to give it any reward."""

    ground: Grounded
    edits: _Edits | None
    ridge: Array  # (A, n, n) the default one
    H: BlockDiagonal | None  # with that ridge, if its prior applies
    projection: _Projection | None
    contradicted: Array | bool  # whether the support's rewards cannot be the log's


@jit_problem
def prepared(
    source: Log | Supported, settings: Settings, reward_ridge: Scalar | None, *, for_function: bool
) -> Prepared:
    """The part of planning that no new reward changes."""
    ground, D, edits = _grounded(source, settings, reward_ridge)
    moments, model = ground.basis.moments, getattr(source, "model", None)
    by_default = settings.ridge is None and reward_ridge is None
    if isinstance(model, LinearActionModel):
        by_default = cast(Fit, model.fit).penalties.by_default
    ridge = ridges.ridge_blocks(moments, None)
    H = BlockDiagonal.of(moments.mean("x", "x") + ridge)
    return Prepared(
        ground,
        edits,
        ridge,
        H if by_default else None,
        _projection(ground, D, settings.ridge) if for_function else None,
        D.reward is not None and contradict(moments, H.inverse, ground.points.ahead, D),
    )


def rewarded(
    ready: Prepared, settings: Settings, reward: Array | RewardFunction, fitted: Array | None
) -> Grounded:
    """The same for another reward, as if the log had held it.

    Weights that are near a model's `fitted` f count as a change to the logged rewards, which the
    moments hold more precisely. A reward function has a small program of its own, so that a new one
    does not compile the planner again.
    """
    ground, origin = ready.ground, None
    if callable(reward):
        origin, reward = _projected(cast(_Projection, ready.projection), ground, reward)
    ready = dataclasses.replace(ready, projection=None)
    f, v, level, baseline, valid = _reward_terms(ready, settings, reward, origin, fitted)
    basis = dataclasses.replace(ground.basis, level=level, baseline=baseline)
    return ground._replace(basis=basis, f=f, v=v, valid=valid)


@jit_problem
def _reward_terms(
    ready: Prepared, settings: Settings, weights: Array, origin: Array | None, fitted: Array | None
) -> tuple[Array, Array, Array, Array, Array]:
    """Weights that come with an `origin` are whitened already."""
    ground, moments, near = ready.ground, ready.ground.basis.moments, jnp.array(False)
    unit, discount = rewards.unit_weights(moments), settings.cast(ground.f.dtype).discount
    if fitted is not None:
        near = jnp.abs(weights - fitted).sum() < jnp.abs(weights).sum()
        weights -= near * fitted
    if origin is None:
        weights, origin = moments.whiten(weights), jnp.zeros_like(moments.origin)
    f, valid = near * ground.f + weights + origin * unit, ground.valid & jnp.isfinite(weights).all()
    if ready.H is None:
        return f, ground.v, ground.basis.level, ground.basis.baseline, valid

    moments = rewards.without_rewards(moments, unless=near)
    moments = dataclasses.replace(moments, origin=moments.origin + origin)
    prior = default_prior(rewards.plus_rewards(moments, weights), discount)
    target = (prior.rewards + ready.ridge @ prior.q).ravel()
    pulled = ready.H.system(target).solve(target).reshape(f.shape)
    if ready.edits is not None:  # an edited F need not carry the level on whole
        pulled += discount * prior.level * (unit @ ready.edits.change)
        exact = f - prior.level * (unit - (ground.gamma_F @ unit).reshape(f.shape))
        pulled = jnp.where(ready.edits.supplied, exact, pulled)
    return pulled, prior.v, prior.level, prior.level * moments.traits.unit, valid
