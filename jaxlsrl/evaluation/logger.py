"""How to reweight the logger's rows so that they stand for another policy's."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.transforms import jit
from jaxlsrl.evaluation.log import Log
from jaxlsrl.numerics.precision import positive_or_one

_LARGEST_RATIO = 20
_STRATA = 16  # of fitted chances, each a third of the one before


@pytree
class Logger:
    """The actions of the policy that made a log, and its chances of taking them."""

    action: Array  # (T,)
    chances: Array  # as logged, (T,); or as fitted for every action, (T, A)

    @jit
    def ratios(self, log: Log, policy: Array | None) -> tuple[Array, Array]:
        """Each row's importance ratio, and the chance that the policy takes an untried action.

        The (T, A) `policy` sums to less than 1 where it takes actions that the log does not have.
        None stands for the logger.
        """
        if policy is None:
            return jnp.ones_like(log.weight), jnp.zeros((), log.weight.dtype)
        share, rows = log.weight / log.weight.sum(), jnp.arange(len(policy))
        taken = policy[rows, self.action]
        if self.chances.ndim == 1:
            ratio = taken / self.chances
            tried = jax.ops.segment_sum(share, self.action, policy.shape[1]) > 0
            # The ratios have a mean of 1, less the chance of what the logger would never do.
            lacking = share @ (1 - ratio)
            error = jnp.sqrt(share @ (ratio - share @ ratio) ** 2 / log.weight.sum())
            untried = jnp.maximum(share @ (1 - policy @ tried), lacking * (lacking > 3 * error))
        else:
            # A fitted chance may be off by a factor, so the ratios are scaled to have the right
            # total among actions of about the same chance.
            stratum = jnp.clip(-jnp.log(self.chances) / jnp.log(3), 0, _STRATA - 1).astype(int)
            wanted = jnp.zeros(_STRATA, share.dtype).at[stratum].add(share[:, None] * policy)
            stratum, ratio = stratum[rows, self.action], taken / self.chances[rows, self.action]
            found = jax.ops.segment_sum(share * ratio, stratum, _STRATA)
            ratio *= (wanted / positive_or_one(found))[stratum]
            untried = wanted @ (found == 0) + share @ (1 - policy.sum(axis=1))
        # Where the policy is sure of its action, a smaller ratio only gives the state less weight,
        # and the visits make up for that. After one step there are no visits to do so.
        most = jnp.maximum(_LARGEST_RATIO, 2 * (share @ ratio) / positive_or_one(share @ taken))
        ratio = jnp.where((taken == 1) & ~log.one_step, jnp.minimum(ratio, most), ratio)
        # A policy that makes every logged choice is the logger, which also stands in if none.
        same = ((taken == 1) | (share == 0)).all() & (self.chances.ndim == 2)
        ratio = jnp.where(same | (share @ ratio == 0), 1, ratio)
        return ratio, jnp.where(same | (untried < 1e-4), 0, untried)
