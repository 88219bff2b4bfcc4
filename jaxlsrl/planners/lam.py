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
from typing import NoReturn, Unpack, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.types import PyTree, Scalar
from jaxlsrl.checks import as_float, in_range, require_in_range, require_keywords
from jaxlsrl.data import rows as row_tools
from jaxlsrl.models import ridge as ridges
from jaxlsrl.models.linear_action import whitened_model
from jaxlsrl.models.moments import Moments
from jaxlsrl.models.summary import Log, summary_and_rows
from jaxlsrl.models.support import Support, SupportLike, as_support
from jaxlsrl.numerics.linear import BlockDiagonal, DenseSystem
from jaxlsrl.planners.core.basis import Whitened
from jaxlsrl.planners.core.driver import Task
from jaxlsrl.planners.core.equations import Choice, Equations, Sums, System
from jaxlsrl.planners.core.points import States
from jaxlsrl.planners.core.prior import default_prior, no_prior
from jaxlsrl.planners.core.problem import Problem, State, step
from jaxlsrl.planners.core.settings import Options, Settings
from jaxlsrl.planners.core.solution import Solution
from jaxlsrl.rules import allowed_actions

__all__ = ["init", "lam_api", "step"]


class LamOptions(Options, total=False):
    """`Options`, of which `ridge` is the paper's λ₁, and LAM-API's own.

    Attributes:
        reward_ridge: the paper's λ₂, by default the same as `ridge`.
    """

    reward_ridge: Scalar | None


def lam_api(
    moments: Moments, support: SupportLike, *, discount: Scalar, **options: Unpack[LamOptions]
) -> Solution:
    """Policy iteration in a linear model of each action, from θ = 0.

    Args:
        moments: from `summarize`.
        support: the states where the greedy action is taken: `Transitions`, whose weights and masks
            count; an array of observations; or a stream's `.support`.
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
    return task("lam_api", _Supported.of(moments, support), discount, options).solve()


def init(
    moments: Moments, support: SupportLike, *, discount: Scalar, **options: Unpack[LamOptions]
) -> tuple[Problem, State]:
    """The arguments of the first `step`, from those of `lam_api`."""
    return task("init", _Supported.of(moments, support), discount, options).start()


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


@pytree
class _Supported:
    moments: Moments
    support: Support

    @staticmethod
    def of(moments: Moments, support: SupportLike) -> "_Supported":
        return _Supported(moments, as_support(support, moments.space))

    def raise_cause(self) -> NoReturn:
        if not self.moments.valid:
            self.moments.raise_cause()
        used = np.asarray(self.support.weight) > 0
        row_tools.require_finite_features(self.moments.features, self.support.obs, used, "support")
        raise ValueError("support needs finite weights that are not negative, and not all 0.")


def task(
    caller: str, source: Log | _Supported, discount: Scalar, options: LamOptions
) -> Task[Log | _Supported]:
    """A `Log` is its own support, which saves passes over its rows."""
    require_keywords(caller, options, LamOptions.__annotations__)
    require_in_range(reward_ridge=options.get("reward_ridge"))
    extras = (as_float(options.get("reward_ridge")),)
    return Task(_build, source, Settings.of(discount, options), extras)


def _build(source: Log | _Supported, settings: Settings, reward_ridge: Array | None) -> Problem:
    if isinstance(source, Log):
        moments, rows = summary_and_rows(source, settings.discount, keep_next=False)
        D = Support(rows.obs, rows.weight, source.data.legal)
    else:
        moments, D = source.moments.summary(settings.discount), source.support
        obs = row_tools.where_rows(D.weight > 0, D.obs, D.obs[jnp.argmax(D.weight > 0)])
        D = dataclasses.replace(D, obs=moments.whitened_features(obs))
    settings, real = settings.cast(moments.sums.dtype), D.weight > 0
    by_default = settings.ridge is None and reward_ridge is None
    prior = default_prior(moments, settings.discount) if by_default else no_prior(moments)
    basis = Whitened.of(moments, ridges.tried_features(moments, settings.ridge), prior.level)

    legal = None if D.legal is None else row_tools.where_rows(real, D.legal, True)
    weight = jnp.where(real, D.weight, 0).astype(D.obs.dtype)
    points = States.of(D.obs, weight, allowed_actions(D.obs, basis.tried, legal))
    G = moments.mean("x", "x").sum(axis=0) if isinstance(source, Log) else points.second_moment()
    added = ridges.support_ridge(moments, G, settings.ridge)

    F, f = whitened_model(moments, prior.rewards, settings.ridge, reward_ridge, prior.q)
    gamma_F = settings.discount * F.mT.reshape(-1, moments.num_features)
    ridged = BlockDiagonal.of((G + added)[None])
    equations = StateValues(points, gamma_F, f.ravel(), G, ridged, added @ prior.v)
    valid = moments.valid & jnp.isfinite(G).all() & (D.weight >= 0).all() & real.any()
    return Problem.of(equations, basis, settings, valid & in_range(ridge=reward_ridge))
