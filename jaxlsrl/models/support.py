"""The states at which LAM-API takes the greedy action."""

import dataclasses
from typing import TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax import loops
from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.transforms import jit
from jaxlsrl.checks import require_count
from jaxlsrl.data.joining import recode
from jaxlsrl.data.rows import padded, where_rows
from jaxlsrl.data.space import Observations, Space
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.models import linear_action
from jaxlsrl.models.linear_action import Fit, LinearActionModel
from jaxlsrl.models.moments import Moments
from jaxlsrl.models.reservoir import Reservoir
from jaxlsrl.models.ridge import tried_features
from jaxlsrl.models.summary import summarize
from jaxlsrl.numerics import whitening
from jaxlsrl.numerics.precision import positive_or_one
from jaxlsrl.policy import LinearPolicy, draw
from jaxlsrl.rules import allowed_actions


@pytree
class Support:
    """Weighted states for `lam_api`, such as those from `generated_support`.

    Attributes:
        obs, weight: (P, ...) observations and their (P,) weights, where 0 is padding.
        legal: (P, A) masks, if the log had any.
        generated: (P, steps, n) feature vectors that follow each state, and share its weight.
        action, reward: (P,) those of `Transitions`, which are only compared with the log's.
    """

    obs: Array
    weight: Array
    legal: Array | None = None
    generated: Array | None = None
    action: Array | None = None
    reward: Array | None = None

    @property
    def defined_obs(self) -> Array:
        """`obs`, with a real one in the place of padding."""
        return where_rows(self.weight > 0, self.obs, self.obs[jnp.argmax(self.weight > 0)])


SupportLike: TypeAlias = Transitions | Reservoir | Support | Observations


def as_support(given: SupportLike, space: Space, *, with_rewards: bool = False) -> Support:
    """The states of `Transitions` with their weights and masks, or plain observations."""
    if isinstance(given, Transitions) and (space.labels or space.coding):
        given = recode(given, space)
    if isinstance(given, Support):
        support = given
    elif isinstance(given, Transitions) and with_rewards:
        support = Support(given.obs, given.weight, given.legal, None, given.action, given.reward)
    elif isinstance(given, Transitions | Reservoir):
        support = Support(given.obs, given.weight, given.legal)
    else:
        obs = space.observations(given).reshape(-1, *space.obs_shape)
        support = Support(obs, cast(Array, np.ones(len(obs), np.float32)))
    if support.obs.shape[1:] != space.obs_shape or len(support.obs) == 0:
        raise ValueError(
            f"support needs rows of shape {space.obs_shape}, but has shape {support.obs.shape}."
        )
    if space.masked and support.legal is None:
        raise ValueError("The log has legal actions, so support must be Transitions with them.")
    return padded(support)


def fitted_on(model: LinearActionModel, given: SupportLike) -> LinearActionModel:
    """The model, checked. If it was built by hand, the support stands in for its log."""
    if model.fit is not None:
        return linear_action.checked(model)
    if not isinstance(given, Transitions):
        obs, weight = cast(Array, given), None
        if isinstance(given, Reservoir | Support):
            obs, weight = given.obs, given.weight
        zeros = np.zeros(len(obs), np.int32)
        given = Transitions(obs, zeros, zeros, obs, num_actions=1, weight=weight)
    return linear_action.checked(model, summarize(given.unchecked(duration=None), model.features))


def generated_support(
    key: Array,
    model: LinearActionModel,
    support: SupportLike,
    *,
    steps: int,
    policy: LinearPolicy | None = None,
) -> Support:
    """A support for `lam_api`, extended by the feature vectors that a model predicts from it.

    These are expectations, so in general they are the features of no state.

    Args:
        key: a JAX random key.
        model: from `linear_action_model`.
        support: P real states, as for `lam_api`.
        steps: how far the model is followed from each.
        policy: a linear policy on the model's features. By default, random logged actions.

    Returns:
        The states, with `.generated` (P, steps, n) vectors that each count as much as their start.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> model = lsrl.linear_action_model(lsrl.summarize(env.expected_rows(), features))
        >>> support = lsrl.generated_support(jax.random.key(0), model, env.states, steps=2)
        >>> lsrl.lam_api(model, support, discount=0.9).policy.action(env.states).tolist()
        [1, 1, 0, 0]
    """
    require_count(steps=steps)
    model = fitted_on(model, support)
    starts = as_support(support, cast(Fit, model.fit).moments.space)
    if starts.legal is not None:
        raise ValueError("A model cannot tell which actions are legal at the vectors it predicts.")
    generated = _followed(key, model, starts, policy and policy.on_features(), steps=steps)
    return dataclasses.replace(starts, generated=generated)


@jit
def _followed(
    key: Array,
    model: LinearActionModel,
    starts: Support,
    policy: LinearPolicy | None,
    *,
    steps: int,
) -> Array:
    moments, F, _, change = linear_action.for_planning(model, jnp.ones(()))
    to_user, tried = whitening.invert(moments.whitener), tried_features(moments, None)

    def step(x: Array, key: Array) -> tuple[Array, Array]:
        chances = allowed_actions(x, tried) if policy is None else policy.probabilities(x @ to_user)
        taken = jax.nn.one_hot(draw(key, chances.astype(x.dtype)), len(F), dtype=x.dtype)
        ahead = jnp.einsum("pa,aij,pj->pi", taken, F + change, x)
        return ahead, ahead @ to_user

    x = moments.whitened_features(starts.defined_obs)
    return loops.scan(step, x, jax.random.split(key, steps))[1].swapaxes(0, 1)


def contradict(moments: Moments, inverse: Array, x: Array, rows: Support) -> Array:
    """Whether the rewards of some `rows`, with features `x`, cannot be the summarised log's.

    The log's own rows are held to its sampling error, which a draw from the posterior also has.
    Other rows may come from other states, so only a far greater error on many of them counts.

    Args:
        inverse: (A, n, n), of each action's H with a ridge.
    """
    e, H, count = moments.mean("x", "r")[..., 0], moments.mean("x", "x"), moments.counts.sum()
    f, freedom = jnp.einsum("aij,aj->ai", inverse, e), (inverse * H).sum()
    square = moments.mean("r", "r").sum()
    noise = jnp.maximum(square - (f * e).sum(), 0) / jnp.maximum(1 - freedom / count, 0.01) ** 2
    noise += 1e-4 * square

    share = (rows.weight / positive_or_one(rows.weight.sum())).astype(x.dtype)
    reward = jnp.where(share > 0, cast(Array, rows.reward) - moments.origin, 0)
    taken = jnp.arange(len(f))[:, None] == rows.action
    means, products = jnp.stack([taken * share, taken * share * reward]) @ x
    same_rows = jnp.allclose(means, moments.mean("1", "x")[:, 0], rtol=0, atol=1e-4)
    shift = jnp.einsum("ai,aij,aj->", products - e, inverse, products - e)
    shifted = shift > noise * (freedom + 6 * jnp.sqrt(2 * freedom)) / count + 1e-6 * square

    share *= (taken * ((jnp.diagonal(H, axis1=1, axis2=2) > 0) @ (x != 0).T)).any(axis=0)
    errors = share * (reward - (taken * (f @ x.T)).sum(axis=0)) ** 2
    far = errors.sum() - 2 * jnp.linalg.norm(errors) > 4 * noise
    # A constant may only fill the column, in rows that were made for their weights or masks.
    varied = reward.min(where=share > 0, initial=jnp.inf) < reward.max(
        where=share > 0, initial=-jnp.inf
    )
    return jnp.where(same_rows, shifted, far & varied)
