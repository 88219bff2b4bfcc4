"""Sigma point policy iteration (Bowling, Geramifard & Wingate, 2008).

    Algorithm 3, SPPI
    1. From the samples, estimate the joint Gaussian N(μ, Σ) of x = [φ(s, a), r, φ(s')].   Eq. 13
    2. Repeat until w no longer changes:
       a. Find the first two moments of T_π(x) = [φ(s, a), r, E_π φ(s', a')].              Eq. 17
       b. Compute w from them.                                                             Eq. 16
       c. Let π be greedy in w.

Step 1 is `joint_gaussian` in `models/gaussian.py`. Step 2a is `policy_transform`, below, through
`sigma_points` and `unscented_transform` in `numerics/sigma.py`. Step 2b is `lstd_solve`, below.

`sppi` gets the same w with less work. Write ψ for φ(s, a), and ψ' for E_π φ(s', a'). Eq. 16 only
adds μ μᵀ back to the covariances of Eq. 17, so with sigma points xᵢ and their weights Wᵢ it is

    A = Σ Wᵢ ψᵢ ψᵢᵀ − γ Σ Wᵢ ψᵢ ψ'ᵢᵀ        b = Σ Wᵢ ψᵢ rᵢ

T_π leaves ψ and r alone, and sigma points keep second moments. So the first term of A, and b, are
the log's own E[ψ ψᵀ] and E[ψ r] under every policy, and only the second term needs the points.
That is LSPI's system with the sigma points for its samples, which `build` hands to the loop.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Unpack, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from jaxlsrl._jax.derivatives import standard_numerics
from jaxlsrl._jax.functions import freeze
from jaxlsrl._jax.loops import either
from jaxlsrl._jax.transforms import jit_problem
from jaxlsrl._jax.types import Numbers, Scalar
from jaxlsrl.checks import as_float, in_range, is_concrete, require_in_range, require_keywords
from jaxlsrl.models import rewards
from jaxlsrl.models.feature_rows import dense_size
from jaxlsrl.models.gaussian import joint_gaussian, project
from jaxlsrl.models.moments import Moments, basis_change, rebase
from jaxlsrl.models.ridge import ridge_whitener
from jaxlsrl.models.summary import Log
from jaxlsrl.numerics.linear import solve
from jaxlsrl.numerics.precision import as_floating, positive_or_one
from jaxlsrl.numerics.sigma import SigmaPoints, sigma_points
from jaxlsrl.planners.core.action_values import (
    ActionValues,
    Regression,
    SharedRegression,
    regression,
)
from jaxlsrl.planners.core.basis import Whitened
from jaxlsrl.planners.core.driver import Source, Task
from jaxlsrl.planners.core.points import Points
from jaxlsrl.planners.core.problem import Problem, State, step
from jaxlsrl.planners.core.settings import Settings
from jaxlsrl.planners.core.solution import Solution
from jaxlsrl.planners.lspi import LspiOptions
from jaxlsrl.rules import allowed_actions, make_rule

__all__ = ["init", "sppi", "step"]

SigmaRule = Callable[..., SigmaPoints]


class SppiOptions(LspiOptions, total=False):
    """`LspiOptions`, and SPPI's own.

    Attributes:
        kappa: the paper's κ, by default 0.
        points: a rule with the signature of `sigma_points`, which is the default.
        reward: (A, n) weights on the features, to plan for in place of the logged reward.
    """

    kappa: Scalar
    points: SigmaRule
    reward: Numbers | None


def sppi(moments: Moments, *, discount: Scalar, **options: Unpack[SppiOptions]) -> Solution:
    """Policy iteration that takes the greedy action at sigma points, from Q = 0.

    An iteration's cost does not depend on the number of rows. The weights rank actions, but they
    are not value estimates, and they depend on the order of the features.

    Args:
        moments: from `summarize`. With a partition, each cell gets sigma points of its own.
        discount: γ, from 0 to 1.
        options: see `SppiOptions`.

    Returns:
        A `Solution`, whose policy has (A, n) weights.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> moments = lsrl.summarize(env.expected_rows(), features)
        >>> lsrl.sppi(moments, discount=0.9).policy.action(env.states).tolist()
        [1, 1, 0, 0]
    """
    return task("sppi", moments, discount, options).solve()


def init(
    moments: Moments, *, discount: Scalar, **options: Unpack[SppiOptions]
) -> tuple[Problem, State]:
    """The arguments of the first `step`, from those of `sppi`."""
    return task("init", moments, discount, options).start()


def policy_transform(
    weights: Numbers,
    *,
    epsilon: Scalar | None = None,
    temperature: Scalar | None = None,
    shared: Array | None = None,
) -> Callable[[Array], Array]:
    """The map T_π from [φ(s, a), r, φ(s')] to [φ(s, a), r, E_π φ(s', a')].

    Args:
        weights: (A, n), in which π is greedy.
        epsilon, temperature: make π ε-greedy or Boltzmann.
        shared: (A, m, n), for φ(s', a') = shared[a'] @ φ(s') in place of stacking.

    Returns:
        A function of one point, for `unscented_transform`.

    Example:
        >>> lsrl.policy_transform([[0.0], [1.0]])(np.array([1.0, 0.0, 5.0, 2.0])).tolist()
        [1.0, 0.0, 5.0, 0.0, 2.0]
    """
    w, rule = as_floating(weights), make_rule(epsilon, temperature)
    if w.ndim != 2:
        raise ValueError(f"weights must have shape (actions, features), not {w.shape}.")

    @standard_numerics
    def T_pi(x: Array) -> Array:
        kept, phi = x[: -w.shape[1]], x[-w.shape[1] :]
        pi = rule.probabilities(w @ phi, jnp.ones(len(w), bool))
        expected = jnp.outer(pi, phi).ravel() if shared is None else pi @ (shared @ phi)
        return jnp.concatenate([kept, expected])

    return T_pi


@standard_numerics
def lstd_solve(mean: Array, covariance: Array, *, discount: Scalar, ridge: Scalar = 0.0) -> Array:
    """Eq. 16: the weights w = A⁻¹ b, from the moments of [φ(s, a), r, φ(s', a')].

    Args:
        mean, covariance: of shapes (2m + 1,) and (2m + 1, 2m + 1).
        discount: γ, from 0 to 1.
        ridge: added to A. That is a mean over rows, so a planner's λ is λ / rows here.

    Returns:
        A vector (m,).

    Example:
        >>> lsrl.lstd_solve(jnp.ones(3), jnp.zeros((3, 3)), discount=0.5).tolist()
        [2.0]
    """
    require_in_range(discount=discount, ridge=ridge)
    mu, Sigma, m = mean, covariance, len(mean) // 2
    if (mu.shape, Sigma.shape) != ((2 * m + 1,), (2 * m + 1,) * 2):
        raise ValueError(f"A mean {mu.shape} and a covariance {Sigma.shape} need one odd size.")
    sa, r, next_sa = slice(m), m, slice(m + 1, None)
    A = Sigma[sa, sa] + jnp.outer(mu[sa], mu[sa])
    A -= discount * (Sigma[sa, next_sa] + jnp.outer(mu[sa], mu[next_sa]))
    b = Sigma[sa, r] + mu[sa] * mu[r]
    w = solve(A + ridge * jnp.eye(m, dtype=A.dtype), b.astype(A.dtype))
    return jnp.where(in_range(discount=discount, ridge=ridge), w, jnp.nan)


def task(
    caller: str, source: Moments | Log, discount: Scalar, options: SppiOptions
) -> Task[Source]:
    require_keywords(caller, options, SppiOptions.__annotations__)
    if not isinstance(source, Moments | Log):
        raise TypeError(
            f"SPPI plans from Moments, not a {type(source).__name__}: its sigma points need the "
            "log's joint Gaussian. lam_api can plan from a LinearActionModel."
        )
    log, shared = source.data if isinstance(source, Log) else source, options.get("shared")
    if log.space.masked:
        raise ValueError(
            "SPPI cannot honour legal actions, as its sigma points are not states. Use "
            "method='lspi', 'lam' or 'fqi'."
        )
    kappa, rule = as_float(options.get("kappa", 0.0)), None
    if "kappa" in options or "points" in options:
        n = _size(source)
        blocks = (log.num_actions * n if shared is None else shared.shape[1], 1, n)
        d = sum(blocks)
        if is_concrete(kappa) and not kappa > -d:
            raise ValueError(f"kappa must exceed -{d}, the joint Gaussian's size, but is {kappa}.")
        like = (jax.ShapeDtypeStruct(x, jnp.result_type(float)) for x in ((d,), (d, d), ()))
        rule = freeze(Partial(_in_blocks, options.get("points", sigma_points), blocks), *like)
    settings, reward = Settings.of(discount, options), options.get("reward")
    if reward is None:
        return Task(build, source, settings, (rule, kappa, shared))
    if callable(reward):
        raise TypeError(
            "SPPI has no states to call a reward on. Pass (A, n) weights, or use LAM-API."
        )
    weights = rewards.as_weights(reward, log.num_actions, _size(source))
    # A `vmap` over rewards, or over any setting but these, leaves this call unbatched.
    few = dataclasses.replace(Settings.of(discount, {}), ridge=settings.ridge)
    unrewarded = _unrewarded(source, few, rule, kappa, shared)
    return Task(_rewarded, source, settings, (unrewarded, weights, shared))


def _size(source: Moments | Log) -> int:
    if isinstance(source, Log):
        return dense_size(source.data, source.features)
    return source.num_features


@jit_problem
def _unrewarded(
    source: Moments | Log,
    settings: Settings,
    rule: SigmaRule | None,
    kappa: Scalar,
    shared: Array | None,
) -> Problem:
    """A reward that is linear in φ(s, a) moves no sigma point's features."""
    moments = rewards.without_rewards(source.summary(settings.discount))
    return build(moments, settings, rule, kappa, shared)


def _rewarded(
    source: Moments | Log, settings: Settings, base: Problem, weights: Array, shared: Array | None
) -> Problem:
    moments, settings = cast(Whitened, base.basis).moments, settings.cast(base.basis.level.dtype)
    fitted, basis = regression(
        rewards.plus_rewards(moments, moments.whiten(weights)), settings, shared
    )
    equations = ActionValues(cast(Points, base.equations.points), fitted, settings.discount)
    return Problem.of(equations, basis, settings, base.valid & jnp.isfinite(weights).all())


def _in_blocks(rule: SigmaRule, blocks: tuple[int, ...], *args: Array) -> SigmaPoints:
    return rule(*args, blocks=blocks)


def build(
    source: Moments | Log,
    settings: Settings,
    rule: SigmaRule | None,
    kappa: Scalar,
    shared: Array | None,
) -> Problem:
    """The problem whose points are the sigma points."""
    moments = based = source.summary(settings.discount)
    settings, n = settings.cast(moments.sums.dtype), moments.num_features
    if settings.ridge is not None and shared is None:
        based = rebase(moments, ridge_whitener(moments, settings.ridge))
    fitted, basis = regression(based, settings, shared)
    place = rule or partial(sigma_points, blocks=(len(fitted.b), 1, n))

    def sigma() -> tuple[Array, Array, Array]:
        # Found in the data's own basis, where the jitter is small beside every direction.
        psi, phi, W = _sigma_points(moments, fitted, lambda mu, Sigma: place(mu, Sigma, kappa))
        if based is moments:
            return psi, phi, W
        change = basis_change(moments, based.whitener)
        return (psi.reshape(-1, n) @ change).reshape(psi.shape), phi @ change, W

    def states() -> tuple[Array, Array, Array]:
        return _states(based, fitted, len(jax.eval_shape(sigma)[2]))

    psi, phi, W = sigma() if basis.table is False else either(basis.table, states, sigma)
    points = Points(psi, phi, W, allowed_actions(phi, basis.tried, None, basis.table), 1.0)
    return Problem.of(
        ActionValues(points, fitted, settings.discount), basis, settings, moments.valid
    )


def _sigma_points(
    moments: Moments, fitted: Regression, rule: SigmaRule
) -> tuple[Array, Array, Array]:
    """Step 1, and its sigma points as their parts φ(s, a) and φ(s'), and their weights."""
    m = len(fitted.b)

    def of_cell(sums: Array) -> SigmaPoints:
        # r is not used, but its offset would set the jitter that φ(s') is conditioned on.
        cell = dataclasses.replace(moments, sums=sums, origin=0 * moments.origin, partition=None)
        gaussian = joint_gaussian(cell, whitened=True)
        if isinstance(fitted, SharedRegression):
            gaussian = project(gaussian, fitted.projection)
        x, W = rule(*gaussian)
        return SigmaPoints(x, W * (cell.counts.sum() / moments.counts.sum()))

    if moments.partition is None:
        x, W = of_cell(moments.sums)
    else:
        x, W = jax.tree.map(jnp.concatenate, lax.map(of_cell, moments.sums))
    return x[:, :m], x[:, m + 1 :], W


def _states(moments: Moments, fitted: Regression, count: int) -> tuple[Array, Array, Array]:
    """On one-hot features a policy is a linear map (§4.3.2), so one point for each state is exact.

    A sigma point there is no state, and its greedy action would mean nothing.
    """
    n = moments.num_features
    squares, sums = jnp.diag(moments.mean("y", "y").sum(axis=0)), moments.mean("1", "y").sum((0, 1))
    height = positive_or_one(squares) / positive_or_one(sums)  # of each state's non-zero feature
    psi = fitted.to_psi(moments.mean("x", "y").reshape(-1, n)).T / height[:, None]
    unused = (0, count - n)  # both branches must give as many points
    W = jnp.pad((sums > 0).astype(sums.dtype), unused)
    return jnp.pad(psi, (unused, (0, 0))), jnp.pad(jnp.diag(height), (unused, (0, 0))), W
