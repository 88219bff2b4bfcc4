"""Approximate policy iteration with linear action models (Yao & Szepesvári, 2012).

    Algorithm 2, LAM-API with LSTD
    Take a list D of feature vectors, and a model (Fᵃ, fᵃ) of each action from Algorithm 1.
    Repeat until θ no longer changes:
    1. For each φ in D, take a* = argmax (fᵃ)ᵀ φ + γ θᵀ Fᵃ φ, and let F*, f* be its model.
    2. A = Σ φ (φ − γ F* φ)ᵀ and b = Σ φ (f*)ᵀ φ.
    3. θ = A⁻¹ b.

The paper's A has the opposite sign. Algorithm 1 is in `models/linear_action.py`. Here D is called
the support, `StateValues` writes the three steps, and the loop in `core/loop.py` repeats them.
"""

import dataclasses
import warnings
from typing import Unpack, cast

import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.programs import untraced
from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.types import Numbers, PyTree, Scalar
from jaxlsrl.checks import as_float, is_concrete, require_in_range, require_keywords
from jaxlsrl.models import rewards
from jaxlsrl.models.feature_rows import dense_size
from jaxlsrl.models.linear_action import Fit, LinearActionModel
from jaxlsrl.models.moments import Moments
from jaxlsrl.models.rewards import RewardFunction
from jaxlsrl.models.summary import Log
from jaxlsrl.models.support import SupportLike, as_support, fitted_on
from jaxlsrl.numerics.linear import BlockDiagonal, DenseSystem
from jaxlsrl.planners import grounding
from jaxlsrl.planners.core.driver import Source, Task
from jaxlsrl.planners.core.equations import Choice, Equations, Sums, System
from jaxlsrl.planners.core.points import States
from jaxlsrl.planners.core.problem import Problem, State, step
from jaxlsrl.planners.core.settings import Options, Settings
from jaxlsrl.planners.core.solution import Solution
from jaxlsrl.planners.grounding import Grounded, Supported

__all__ = ["init", "lam_api", "step"]


class LamOptions(Options, total=False):
    """`Options`, of which `ridge` is the paper's λ₁, and LAM-API's own.

    Attributes:
        reward_ridge: the paper's λ₂, by default the same as `ridge`.
        reward: plan for this in place of the logged reward: (A, n) weights on the features, or a
            JAX function of one observation and one action's index, to be fitted over the support.
    """

    reward_ridge: Scalar | None
    reward: RewardFunction | Numbers | None


def lam_api(
    moments: Moments | LinearActionModel,
    support: SupportLike,
    *,
    discount: Scalar,
    **options: Unpack[LamOptions],
) -> Solution:
    """Policy iteration in a linear model of each action, from θ = 0.

    Args:
        moments: from `summarize`; or a model from `linear_action_model`, which has its own ridges.
        support: the states where the greedy action is taken: `Transitions`, whose weights and masks
            count; an array of observations; a stream's `.support`; or a `generated_support`.
        discount: γ, from 0 to 1.
        options: see `LamOptions`.

    Returns:
        A `Solution`, which also has the state-value weights `.theta` (n,) and `.value(obs)`.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> moments = lsrl.summarize(env.expected_rows(), features)
        >>> lsrl.lam_api(moments, env.states, discount=0.9).policy.action(env.states).tolist()
        [1, 1, 0, 0]
    """
    return task("lam_api", _supported(moments, support, options), discount, options).solve()


def init(
    moments: Moments | LinearActionModel,
    support: SupportLike,
    *,
    discount: Scalar,
    **options: Unpack[LamOptions],
) -> tuple[Problem, State]:
    """The arguments of the first `step`, from those of `lam_api`."""
    return task("init", _supported(moments, support, options), discount, options).start()


@pytree
class StateValues(Equations):
    """Algorithm 2, where G[a] is Σ φ φᵀ over the part of D whose greedy action is a."""

    points: States
    gamma_F: Array  # (A·n, n): γ (Fᵃ)ᵀ for each action
    f: Array  # (A·n,)
    G: Array  # over all of D
    ridged: BlockDiagonal  # G with its ridge
    pull: Array  # what that ridge adds to b

    def zeros(self) -> Array:
        return jnp.zeros_like(self.pull)

    def weights(self, unknowns: Array) -> Array:
        """Step 1's objective is linear in φ, with the weights fᵃ + γ (Fᵃ)ᵀ θ."""
        return (self.f + self.gamma_F @ unknowns).reshape(-1, len(unknowns))

    def sums(self, choice: Choice, before: Sums | None) -> Array:
        """Every G[a], side by side."""
        return self.points.policy_products(choice, before)

    def system(self, sums: PyTree) -> System:
        """Step 2, an action at a time: A = G − γ Σ G[a] (Fᵃ)ᵀ and b = Σ G[a] fᵃ."""
        G = cast(Array, sums)
        A, b = self.ridged.blocks[0] - G @ self.gamma_F, G @ self.f + self.pull
        return DenseSystem(A, b, self.ridged.diagonal)

    def norm(self, error: Array) -> Array:
        return self.ridged.dual_norm(error)

    def first_sums(self) -> Array:
        return self.points.for_first_action(self.G)

    def error(self, unknowns: Array, choice: Choice) -> Array:
        return self.ridged.times(unknowns) - self.points.weighted_sum(choice.values) - self.pull

    def linearized(self, slopes: Choice) -> System:
        return self.system(self.sums(slopes, None))

    def state_values(self, unknowns: Array) -> Array:
        return unknowns


def _supported(
    model: Moments | LinearActionModel, support: SupportLike, options: LamOptions
) -> Supported:
    if isinstance(model, LinearActionModel):
        model = fitted_on(model, support)
        return Supported(model, as_support(support, cast(Fit, model.fit).moments.space))
    if not isinstance(model, Moments):
        raise TypeError(
            f"lam_api plans from Moments or a LinearActionModel, not a {type(model).__name__}."
        )
    compared = untraced() and options.get("reward") is None
    return Supported(model, as_support(support, model.space, with_rewards=compared))


def task(
    caller: str, source: Log | Supported, discount: Scalar, options: LamOptions
) -> Task[Source]:
    require_keywords(caller, options, LamOptions.__annotations__)
    require_in_range(reward_ridge=options.get("reward_ridge"))
    settings, reward_ridge = Settings.of(discount, options), as_float(options.get("reward_ridge"))
    reward, fitted = _checked_reward(source, options), None
    if isinstance(source, Supported) and isinstance(model := source.model, LinearActionModel):
        if settings.ridge is not None or reward_ridge is not None:
            raise ValueError("A model is fitted already. Pass its ridges to linear_action_model.")
        fit = cast(Fit, model.fit)
        settings = dataclasses.replace(settings, ridge=cast(Array, fit.penalties.ridge))
        reward, fitted = (model.f, fit.f) if reward is None else (reward, None)
        source = Supported(dataclasses.replace(model, f=fit.f), source.support)
    elif reward is None and (isinstance(source, Log) or source.support.reward is None):
        return Task(build, source, settings, (reward_ridge,))

    # A `vmap` over rewards, or over any setting but these, leaves this call unbatched.
    shared = dataclasses.replace(Settings.of(discount, {}), ridge=settings.ridge)
    ready = grounding.prepared(source, shared, reward_ridge, for_function=callable(reward))
    if is_concrete(ready.ground.valid) and not ready.ground.valid:
        source.raise_cause()
    if reward is not None:
        return Task(_problem, grounding.rewarded(ready, shared, reward, fitted), settings)
    if ready.contradicted:
        warnings.warn(
            "The support's rewards differ from those in the moments, and lam_api plans for the "
            "moments'. For another reward, pass reward= or summarize the new rows. If this is "
            "meant, pass the support's .obs.",
            stacklevel=3,
        )
    return Task(_problem, ready.ground, settings)


def _checked_reward(source: Log | Supported, options: LamOptions) -> Array | RewardFunction | None:
    if (reward := options.get("reward")) is None:
        return None
    if options.get("reward_ridge") is not None:
        raise ValueError("reward_ridge is for the logged rewards, so it cannot go with reward.")
    rows = source.data if isinstance(source, Log) else source.support
    if callable(reward):
        return rewards.as_function(reward, rows.obs)
    if isinstance(source, Log):
        n = dense_size(source.data, source.features)
        return rewards.as_weights(reward, source.data.num_actions, n)
    return rewards.as_weights(reward, source.moments.num_actions, source.moments.num_features)


def build(source: Log | Supported, settings: Settings, reward_ridge: Array | None) -> Problem:
    """The problem for the logged reward."""
    return _problem(grounding.grounded(source, settings, reward_ridge), settings)


def _problem(x: Grounded, settings: Settings) -> Problem:
    equations = StateValues(x.points, x.gamma_F, x.f.ravel(), x.G, x.ridged, x.added @ x.v)
    return Problem.of(equations, x.basis, settings.cast(x.f.dtype), x.valid)
