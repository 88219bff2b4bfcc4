"""Priors as pseudo-data, and draws from the posterior, both as `Moments`.

Within each action, the model is a linear regression of [r, φ(s')] on [1, φ(s)] with Gaussian
noise. Its conjugate prior adds to the second moments, so `merge(prior, moments)` is the posterior.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxlsrl._jax.derivatives import standard_numerics
from jaxlsrl._jax.transforms import jit_problem
from jaxlsrl._jax.types import Scalar
from jaxlsrl.checks import require_in_range
from jaxlsrl.models.moments import Moments
from jaxlsrl.numerics.sigma import Gaussian, covariance_root


def prior_from(moments: Moments, strength: Scalar) -> Moments:
    """A similar task's moments, made to count as `strength` rows in all.

    Args:
        moments: the other task's, with the same features and actions.
        strength: a number of rows.

    Returns:
        `Moments` to `merge` with this task's.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> moments = lsrl.summarize(env.expected_rows(), features)
        >>> lsrl.prior_from(moments, strength=200).counts.round().tolist()
        [100.0, 100.0]
    """
    require_in_range(strength=strength)
    return moments.scaled(strength / moments.counts.sum())


@standard_numerics
def uninformed_prior(moments: Moments, strength: Scalar = 1.0) -> Moments:
    """`strength` rows, spread over all actions, whose outcomes depend on neither state nor action.

    Args:
        moments: give only the typical sizes of states and outcomes.
        strength: a number of rows.

    Returns:
        `Moments` to `merge` with the log's.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> moments = lsrl.summarize(env.expected_rows(), features)
        >>> lsrl.uninformed_prior(moments, strength=2).counts.round().tolist()
        [1.0, 1.0]
    """
    total = prior_from(moments, strength).sums
    pooled = total.sum(axis=-3, keepdims=True) / moments.num_actions
    count, means = pooled[..., :1, :1], pooled[..., :1, :]
    independent = means.mT * means / jnp.where(count == 0, 1, count)
    is_input = jnp.arange(total.shape[-1]) <= moments.num_features
    sums = jnp.where(is_input[:, None] == is_input, pooled, independent)
    return dataclasses.replace(moments, sums=jnp.broadcast_to(sums, total.shape))


@jit_problem
def sample_posterior(key: Array, moments: Moments) -> Moments:
    """Moments of the same states, with each action's model drawn from its posterior.

    Map it and a planner over keys for a spread of policies and values. The noise is taken to be
    the same in every state, and a row's weight to be a count.

    Args:
        key: a JAX random key.
        moments: the log's, merged with any prior.

    Returns:
        `Moments` for any planner that takes them.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> moments = lsrl.summarize(env.expected_rows(), features)
        >>> lsrl.sample_posterior(jax.random.key(0), moments).counts.round().tolist()
        [4.0, 4.0]
    """
    if moments.timed:
        raise ValueError("sample_posterior has no model of durations; summarize rows without them.")
    flat = moments.sums.reshape(-1, *moments.sums.shape[-2:])
    drawn = jax.lax.map(lambda x: _draw(*x), (jax.random.split(key, len(flat)), flat))
    drawn = drawn.reshape(moments.sums.shape)
    # SPPI reads one-hot states off the outcomes' own moments, which must stay as they were.
    is_state = (jnp.arange(flat.shape[-1]) - 1) // moments.num_features == 0
    fixed = moments.one_hot & (is_state[:, None] == is_state)
    return dataclasses.replace(moments, sums=jnp.where(fixed, moments.sums, drawn))


def _draw(key: Array, sums: Array) -> Array:
    """In the Cholesky factor [[L, 0], [B, N]] of the sums, B is the regression and N its residual.

    The noise covariance is inverse-Wishart around N Nᵀ, and B is then normal with that covariance.
    """
    p, count, dtype = len(sums) // 2, sums[0, 0], sums.dtype  # p inputs, and as many outcomes
    root = covariance_root(Gaussian(jnp.zeros_like(sums[0]), sums), (1, p - 1, 1, p - 1))
    chi_key, wishart_key, slope_key = jax.random.split(key, 3)
    freedom = count + p + 1 - jnp.arange(p, dtype=dtype)  # so that E[noise] = N Nᵀ / count
    bartlett = jnp.tril(jax.random.normal(wishart_key, (p, p), dtype), -1)
    bartlett += jnp.diag(jnp.sqrt(jax.random.chisquare(chi_key, freedom, dtype=dtype)))
    noise = solve_triangular(bartlett, root[p:, p:].T, lower=True).T
    slopes = root[p:, :p] + noise @ jax.random.normal(slope_key, (p, p), dtype)
    cross, outcomes = slopes @ root[:p, :p].T, slopes @ slopes.T + count * noise @ noise.T
    return jnp.where(count == 0, 0, jnp.block([[sums[:p, :p], cross.T], [cross, outcomes]]))
