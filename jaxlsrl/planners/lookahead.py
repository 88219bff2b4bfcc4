"""Acting by a search of several steps in a linear action model.

The model is deterministic in feature space and linear, so the value of a sequence of actions is
linear in φ too. With Q(a) = fᵃ + γ (Fᵃ)ᵀ θ from LAM-API, the weights of a sequence are

    w(a) = Q(a)        w(a, b, …) = fᵃ + γ (Fᵃ)ᵀ w(b, …) = Q(a) + γ (Fᵃ)ᵀ (w(b, …) − θ)

The last form needs no f, so it serves whatever reward was planned for. All the weights are found
once, and acting is one product and a maximum.
"""

from typing import cast

import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import pytree
from jaxlsrl._jax.registry import saved_as
from jaxlsrl._jax.transforms import jit
from jaxlsrl._jax.types import Scalar
from jaxlsrl.checks import as_float, in_range, is_concrete, require_count, require_in_range
from jaxlsrl.features import base
from jaxlsrl.features.base import Sparse
from jaxlsrl.features.combine import Composition
from jaxlsrl.models.linear_action import LinearActionModel, checked, for_planning
from jaxlsrl.planners.core.solution import Solution
from jaxlsrl.policy import LinearPolicy, Preferences
from jaxlsrl.rules import tried_here

MAX_SEQUENCES = 4096  # a batch of states needs this many numbers for each


@saved_as("best_sequences")
@pytree
class BestSequences:
    """From φ to the best value after each first action, which actions are tried, and the level."""

    weights: Array  # (A, sequences that start with it, n), less the baseline
    tried: Array
    baseline: Array

    def __call__(self, features: Array | Sparse) -> Array:
        phi = base.evaluate(lambda _: features, jnp.zeros(1))
        values = base.dot(phi, self.weights.reshape(-1, len(self.baseline)))
        best = values.reshape(len(self.weights), -1).max(axis=1)
        level = base.dot(phi, self.baseline[None])[0]
        return jnp.concatenate([best, tried_here(self.tried, phi)[0], level])


def lookahead(
    model: LinearActionModel, solution: Solution, *, steps: int, discount: Scalar
) -> LinearPolicy:
    """The policy that tries every sequence of actions in the model, and takes the best one's first.

    Args:
        model: from `linear_action_model`.
        solution: of `lam_api`, from this model or its moments and for any reward. Its θ gives the
            value at the end of a sequence.
        steps: the length of a sequence. With 1 the policy is the solution's own. A ** steps is
            limited to 4,096.
        discount: the γ that was planned with.

    Returns:
        A policy with the solution's rule, whose `.q` is the value of each action's best sequence.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> model = lsrl.linear_action_model(lsrl.summarize(env.expected_rows(), features))
        >>> solution = lsrl.lam_api(model, env.states, discount=0.9)
        >>> lsrl.lookahead(model, solution, steps=3, discount=0.9).action(env.states).tolist()
        [1, 1, 0, 0]
    """
    require_count(steps=steps)
    require_in_range(discount=discount)
    if not isinstance(model, LinearActionModel) or getattr(solution, "theta", None) is None:
        raise TypeError("lookahead needs a LinearActionModel, and a Solution of lam_api.")
    policy, theta = solution.policy, cast(Array, solution.theta)
    if policy.weights.shape != jnp.shape(model.f):
        raise ValueError(
            f"The solution's weights {policy.weights.shape} do not match the model's "
            f"{jnp.shape(model.f)}. Use jax.vmap for a batch of either."
        )
    if max(policy.num_actions, 2) ** min(int(steps), 64) > MAX_SEQUENCES:
        raise ValueError(
            f"{policy.num_actions} actions and {steps} steps make more than {MAX_SEQUENCES:,} "
            "sequences. Use fewer steps."
        )
    if model.fit is not None:
        model = checked(model)
    table = model.fit is not None and model.fit.moments.one_hot
    if policy.space.masked and not (is_concrete(table) and table):
        raise ValueError("Except in a table, a model cannot tell which actions are legal later on.")
    return _search(model, policy, theta, as_float(discount), steps=steps)


@jit
def _search(
    model: LinearActionModel, policy: LinearPolicy, theta: Array, discount: Scalar, *, steps: int
) -> LinearPolicy:
    baseline, Q, n = cast(Preferences, policy.preferences).baseline, policy.ranking, len(theta)
    discount = jnp.where(in_range(discount=discount), discount, jnp.nan).astype(Q.dtype)

    whitened = None if model.fit is None else for_planning(model, discount)

    def backed_up(gains: Array) -> Array:
        """(A, k, n): γ (Fᵃ)ᵀ times each of k rows of weights."""
        if whitened is None:
            return discount * gains @ model.F
        moments, F, _, change = whitened
        return moments.unwhiten(discount * moments.whiten(gains) @ (F + change))

    # Later on, an action that a state never tried gains nothing, and one never logged is no choice.
    present = policy.tried.any(axis=1)
    later = jnp.where(present, jnp.arange(len(Q)), present.argmax())
    weights = Q[:, None]
    for _ in range(steps - 1):
        gains = jnp.where(policy.tried[:, None], weights - (theta - baseline), 0)[later]
        weights = Q[:, None] + backed_up(gains.reshape(-1, n))
    return _acting_on(BestSequences(weights, policy.tried, baseline), policy)


def _acting_on(search: BestSequences, policy: LinearPolicy) -> LinearPolicy:
    """A linear policy whose features are the search's results, so that it has every method."""
    rows = jnp.eye(2 * policy.num_actions + 1, dtype=search.weights.dtype)
    (best, flags), level = jnp.split(rows[:-1], 2), rows[-1]
    return LinearPolicy(
        best + level,
        Composition((policy.features, search)),
        (flags > 0) & policy.tried.any(axis=1, keepdims=True),
        policy.rule,
        policy.space,
        preferences=Preferences(level, 0 * best, cast(Preferences, policy.preferences).fallback),
    )
