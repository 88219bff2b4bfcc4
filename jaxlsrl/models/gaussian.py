"""SPPI's joint Gaussian over [φ(s, a), r, φ(s')] and its Gaussian MDP, as views of `Moments`."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.derivatives import standard_numerics
from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.registry import saved_as
from jaxlsrl._jax.transforms import jit_problem
from jaxlsrl._jax.types import Numbers
from jaxlsrl.models.linear_action import checked_inputs
from jaxlsrl.models.moments import Moments, rebase
from jaxlsrl.models.ridge import action_priors
from jaxlsrl.numerics import whitening
from jaxlsrl.numerics.linear import block_diagonal, selective_ridge, solve
from jaxlsrl.numerics.precision import positive_or_one
from jaxlsrl.numerics.sigma import Gaussian, covariance_root


@standard_numerics
def joint_gaussian(moments: Moments, *, whitened: bool = False) -> Gaussian:
    """The mean and covariance of [φ(s, a), r, φ(s')], Eq. 13 of the SPPI paper.

    Args:
        moments: from `summarize`.
        whitened: give features in the basis of `moments.whitener`, which keeps float32 accurate.
            `moments.unwhiten` maps weights back.

    Returns:
        `.mean` (d,) and `.covariance` (d, d), where d = A·n + 1 + n: φ(s, a) has one block of
        features for each action.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> lsrl.joint_gaussian(lsrl.summarize(env.expected_rows(), features)).mean.shape
        (10,)
    """
    if not whitened:
        moments = rebase(moments, jnp.eye(moments.num_features, dtype=moments.sums.dtype))
    n = moments.num_features
    sums = moments.by_action / positive_or_one(moments.counts.sum())
    state, outcome = slice(1, n + 1), slice(n + 1, None)
    cross = sums[:, state, outcome].reshape(-1, n + 1)
    outcomes = sums[:, outcome, outcome].sum(axis=0)
    second = jnp.block([[block_diagonal(sums[:, state, state]), cross], [cross.T, outcomes]])
    mean = jnp.concatenate([sums[:, 0, state].ravel(), sums[:, 0, outcome].sum(axis=0)])
    return Gaussian(mean.at[len(cross)].add(moments.origin), second - jnp.outer(mean, mean))


def project(gaussian: Gaussian, basis: Array) -> Gaussian:
    """Replaces the leading `len(basis)` entries v by basisᵀ v."""

    def apply(x: Array) -> Array:
        return jnp.concatenate([basis.T @ x[: len(basis)], x[len(basis) :]])

    return Gaussian(apply(gaussian.mean), apply(apply(gaussian.covariance).T))


@saved_as("gaussian_model")
@pytree
class GaussianModel:
    """Eq. 11–14: φ(s') ~ N(m_next + F φ(s, a), S_next) and r ~ N(m_reward + R φ(s, a), s²).

    All is in the user's coordinates, with φ(s, a) stacked.

    Attributes:
        F, R: of shapes (n, A·n) and (A·n,).
        m_next, m_reward: the offsets, (n,) and a number.
        next_root: the Cholesky root of `S_next`.
        reward_deviation: s.
        state_mean, state_root: the mean of the logged φ(s), and the root of their covariance.
    """

    F: Array
    R: Array
    m_next: Array
    m_reward: Array
    next_root: Array
    reward_deviation: Array
    state_mean: Array
    state_root: Array

    @property
    @standard_numerics
    def S_next(self) -> Array:
        """The covariance of the next features, (n, n)."""
        return self.next_root @ self.next_root.T

    @standard_numerics
    def sample(self, key: Array, phi: Numbers, action: int | Numbers) -> tuple[Array, Array]:
        """Next features (..., n) and a reward (...), from features (..., n) and actions."""
        n = len(self.m_next)
        phi, action = checked_inputs(phi, action, len(self.R) // n, n)
        taken = jnp.arange(len(self.R) // n) == action[..., None]
        stacked = (taken[..., None] * phi[..., None, :]).reshape(*phi.shape[:-1], -1)
        noise = jax.random.normal(key, (*phi.shape[:-1], n + 1), self.F.dtype)
        reward = self.m_reward + stacked @ self.R + self.reward_deviation * noise[..., n]
        return self.m_next + stacked @ self.F.T + noise[..., :n] @ self.next_root.T, reward

    @standard_numerics
    def sample_state(self, key: Array) -> Array:
        """Features (n,) from a Gaussian fit to the logged φ(s)."""
        noise = jax.random.normal(key, self.state_mean.shape, self.F.dtype)
        return self.state_mean + self.state_root @ noise


@jit_problem
def gaussian_model(moments: Moments) -> GaussianModel:
    """The SPPI paper's maximum-likelihood Gaussian MDP, by Eq. 14.

    Args:
        moments: from `summarize`. Where Σ_sa is singular, the default ridge picks F.

    Returns:
        A model with `.F`, `.R`, `.m_next`, `.m_reward`, `.S_next`, `.reward_deviation` and
        `.sample(key, phi, action)`.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> lsrl.gaussian_model(lsrl.summarize(env.expected_rows(), features)).F.shape
        (3, 6)
    """
    mean, covariance = joint_gaussian(moments, whitened=True)
    n, m = moments.num_features, moments.num_actions * moments.num_features
    inputs, cross = covariance[:m, :m], covariance[:m, m:]
    penalty = selective_ridge(inputs[None], block_diagonal(action_priors(moments))[None])[0]
    slopes = solve(inputs + penalty, cross)  # Rᵀ, then Fᵀ
    offsets, noise = mean[m:] - mean[:m] @ slopes, covariance[m:, m:] - cross.T @ slopes
    # The whitened rows' own sizes set the jitter, as they set the rounding in these differences.
    next_root = covariance_root(Gaussian(jnp.sqrt(jnp.diag(moments.pooled())), noise[1:, 1:]), (n,))
    state = moments.mean("1", "x").sum(axis=(0, 1))
    spread = moments.mean("x", "x").sum(axis=0) - jnp.outer(state, state)
    to_user = whitening.invert(moments.whitener).T
    slopes = (moments.whitener @ slopes.reshape(-1, n, n + 1)).reshape(m, n + 1)
    return GaussianModel(
        F=to_user @ slopes[:, 1:].T,
        R=slopes[:, 0],
        m_next=to_user @ offsets[1:],
        m_reward=offsets[0],
        next_root=to_user @ next_root,
        reward_deviation=jnp.sqrt(jnp.maximum(noise[0, 0], 0)),
        state_mean=to_user @ state,
        state_root=to_user @ covariance_root(Gaussian(state, spread), (n,)),
    )
