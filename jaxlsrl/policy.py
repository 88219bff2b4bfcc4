"""The policy protocol, and the linear policy that planners return."""

import dataclasses
import math
from collections.abc import Callable, Hashable
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsrl._jax.programs import may_pad, padded_size
from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl._jax.random import for_one_draw
from jaxlsrl._jax.registry import saved_as
from jaxlsrl._jax.transforms import jit
from jaxlsrl._jax.types import Numbers, Scalar
from jaxlsrl.checks import is_concrete
from jaxlsrl.data.space import Observations, Space
from jaxlsrl.features import base
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.features.combine import Precomputed, may_be_one_hot
from jaxlsrl.numerics.precision import as_floating
from jaxlsrl.rules import Rule, allowed_actions, greedy, make_rule, over_actions, tried_here


class Policy(Protocol):
    """What the library asks of a policy: a pytree with these methods.

    Each takes one observation or a batch, and `legal=` too where the actions have masks.
    """

    def probabilities(self, obs: Array) -> Array:
        """The chance of each action, (..., A)."""
        ...

    def sample(self, key: Array, obs: Array) -> Array:
        """An action's index for each observation, (...)."""
        ...


@saved_as("held_out_value")
@pytree
class HeldOutValue:
    """A policy's cross-validated value on its own log. Only files of format 1 have one."""

    checksum: Array
    discount: Array
    value: Array


@saved_as("preferences")
@pytree
class Preferences:
    """How a policy ranks actions: by (weights − baseline + bias) · φ(s), or else by `fallback`.

    All actions share the baseline, so it changes no choice. But where it is large, float32 weights
    lose the differences between actions, and `bias` holds what they lost. It also holds an anchor.
    """

    baseline: Array  # (n,)
    bias: Array  # (A, n)
    fallback: Array  # (A,) how well each action did over the whole log, for states that it lacks


@saved_as("policy")
@pytree
class LinearPolicy:
    """Acts on Q(s, a) = weights[a] · φ(s). Planners return one, and `linear_policy` builds one.

    Each method takes one observation or a batch with any leading shape. `legal` masks the actions,
    and is required if the log had masks. Where the observation or Q is NaN, the action is −1.

    Attributes:
        weights: (A, n), in the coordinates of `features`.
        features: the feature map φ, as it was when the policy was made.
        tried: (A, n) whether the log supports each action where each feature is non-zero.
        rule: greedy, ε-greedy or Boltzmann; see `with_rule`.
        space: the observations' shape and coding, and the actions' labels.
        held_out, halves: what `estimate_value` needs to judge a policy on its own log.
        preferences: what the choice of action depends on, beside the weights.
    """

    weights: Array
    features: FeatureMap
    tried: Array
    rule: Rule
    space: Space = static()
    held_out: HeldOutValue | None = None
    halves: Array | None = None  # (2, A, n) weights; see evaluation/own_log.py
    preferences: Preferences | None = None

    @property
    def num_actions(self) -> int:
        """How many actions there are."""
        return self.weights.shape[-2]

    def q(self, obs: Observations) -> Array:
        """The action values, (..., A)."""
        return self._over_batch(_q, obs)

    def action(self, obs: Observations, legal: Numbers | None = None) -> Array:
        """The index of the greedy action, (...). Ties within rounding go to the lowest."""
        return self._over_batch(_action, obs, self._mask(legal))

    def probabilities(self, obs: Observations, legal: Numbers | None = None) -> Array:
        """The chance of each action under the policy's rule, (..., A)."""
        return self._over_batch(_probabilities, obs, self._mask(legal))

    def sample(self, key: Array, obs: Observations, legal: Numbers | None = None) -> Array:
        """An action index drawn from `probabilities`, (...)."""
        if self.rule.deterministic:
            return self.action(obs, legal)
        return self._over_batch(_sample, obs, self._mask(legal), key)

    def label(self, obs: Observations, legal: Numbers | None = None) -> Hashable | np.ndarray:
        """The greedy action under the name it had in the log, (...). Not for use under `jit`."""
        return self.space.label(self.action(obs, legal), obs)

    def known(self, obs: Observations) -> Array:
        """Whether the log has anything to say about each state, (...).

        It does if the log left a state that shares an active feature with this one, and its
        categories were logged.
        """
        return self._over_batch(_known, obs)

    def with_rule(
        self, *, epsilon: Scalar | None = None, temperature: Scalar | None = None
    ) -> "LinearPolicy":
        """The same values, acted on ε-greedily, by Boltzmann's rule, or with neither, greedily."""
        return dataclasses.replace(self, rule=make_rule(epsilon, temperature))

    def on_features(self) -> "LinearPolicy":
        """The same policy for observations that are its feature vectors, as in a learned model."""
        space = Space(self.weights.shape[-1:], self.space.labels, masked=self.space.masked)
        return dataclasses.replace(self, features=Precomputed(), space=space)

    @property
    def ranking(self) -> Array:
        """The (A, n) weights by which the policy ranks actions."""
        if self.preferences is None:
            return self.weights
        return self.weights - self.preferences.baseline[..., None, :] + self.preferences.bias

    def _over_batch(
        self,
        method: Callable[..., Array],
        given: Observations,
        legal: Array | np.ndarray | None = None,
        *key: Array,
    ) -> Array:
        """`method` on a batch, which is padded so that all sizes share a few compiled programs."""
        if self.weights.ndim != 2:
            raise ValueError("This is a batch of policies; map over it with jax.vmap.")
        obs = self.space.observations(given)
        shape = self.space.batch_shape(obs)
        rows = math.prod(shape)
        if not may_pad(obs) or rows == 0 or shape in ((), (padded_size(rows),)):
            return method(self, obs, legal, *key)

        def padded(x: Array | np.ndarray, *row: int) -> np.ndarray:
            return np.resize(np.broadcast_to(x, (*shape, *row)), (padded_size(rows), *row))

        legal = None if legal is None else padded(legal, self.num_actions)
        result = np.asarray(method(self, padded(obs, *self.space.obs_shape), legal, *key))
        return jax.device_put(result[:rows].reshape(*shape, *result.shape[1:]))

    def _mask(self, legal: Numbers | None) -> Array | np.ndarray | None:
        if legal is None:
            if self.space.masked:
                raise ValueError("This policy was learned with legal actions; pass `legal` too.")
            return None
        mask = np.asarray(legal, bool) if is_concrete(legal) else jnp.asarray(legal, bool)
        if mask.shape[-1:] != (self.num_actions,):
            raise ValueError(
                f"legal has shape {mask.shape}, but there are {self.num_actions} actions."
            )
        if is_concrete(mask) and not mask.any(axis=-1).all():
            raise ValueError("legal allows no action in one of the states.")
        return mask

    def __repr__(self) -> str:
        shape = getattr(self.weights, "shape", None)
        features = type(getattr(self.features, "original", self.features)).__name__
        return f"LinearPolicy(weights of shape {shape}, {features}, {self.rule})"


def linear_policy(
    features: FeatureMap, weights: Numbers, obs_shape: tuple[int, ...]
) -> LinearPolicy:
    """The greedy policy of given weights.

    Args:
        features: a feature map of length n.
        weights: (A, n).
        obs_shape: the shape of one observation.

    Returns:
        A policy that takes every action to have been tried everywhere.

    Example:
        >>> policy = lsrl.linear_policy(lsrl.features.precomputed(), [[1, 0], [0, 1]], (2,))
        >>> policy.action([[3.0, 1.0], [1.0, 3.0]]).tolist()
        [0, 1]
    """
    weights, space = as_floating(weights), Space(tuple(obs_shape))
    features = base.for_shape(features, space.obs_shape)
    zeros = jnp.zeros_like(weights)
    preferences = Preferences(zeros[..., 0, :], zeros, zeros[..., 0])
    return LinearPolicy(weights, features, zeros == 0, Rule(), space, preferences=preferences)


@saved_as("value")
@pytree
class LinearValue:
    """State values V(s) = weights · φ(s). Call it on one observation or a batch.

    Attributes:
        weights: (n,).
        features: the feature map φ.
        space: the observations' shape and coding.
    """

    weights: Array
    features: FeatureMap
    space: Space = static()

    def __call__(self, obs: Observations) -> Array:
        weights = self.weights[..., None, :]
        one_action = LinearPolicy(weights, self.features, weights != 0, Rule(), self.space)
        return one_action._over_batch(_value, obs)


def probabilities_of(policy: Policy, obs: Array, legal: Array | None) -> Array:
    """Any policy's probabilities; it is given masks only if there are some."""
    return policy.probabilities(obs, **({} if legal is None else {"legal": legal}))


@jit
def draw(key: Array, probabilities: Array) -> Array:
    """An index drawn along the last axis, or −1 where the probabilities are NaN."""
    action = jax.random.categorical(for_one_draw(key), jnp.log(probabilities)).astype(jnp.int32)
    return jnp.where(jnp.isnan(probabilities).any(axis=-1), -1, action)


def _features(policy: LinearPolicy, obs: Array) -> tuple[Array | base.Sparse, Array]:
    """φ for the batch as rows, and whether each observation is whole, in the batch's shape."""
    whole = ~jnp.isnan(obs).any(axis=range(obs.ndim - len(policy.space.obs_shape), obs.ndim))
    return base.evaluate(policy.features, obs.reshape(-1, *policy.space.obs_shape)), whole


def _assess(policy: LinearPolicy, obs: Array, legal: Array | None) -> tuple[Array, Array, Array]:
    """Each action's score, the actions to choose among, and whether there is anything to go by."""
    phi, whole = _features(policy, obs)
    shape = (*whole.shape, policy.num_actions)
    if legal is not None:
        legal = jnp.broadcast_to(legal, shape).reshape(-1, policy.num_actions)
    local = may_be_one_hot(policy.features, policy.weights.shape[-1])
    scores = base.dot(phi, policy.ranking)
    allowed = allowed_actions(phi, policy.tried, legal, local)
    defined = over_actions(jnp.logical_and, jnp.isfinite(scores))
    defined &= over_actions(jnp.logical_or, allowed)
    if local and policy.preferences is not None:
        scores = jnp.where(_seen(policy, phi), scores, policy.preferences.fallback)
    return scores.reshape(shape), allowed.reshape(shape), whole & defined.reshape(whole.shape)


def _seen(policy: LinearPolicy, phi: Array | base.Sparse) -> Array:
    return tried_here(policy.tried.any(axis=0, keepdims=True), phi)


@jit
def _known(policy: LinearPolicy, obs: Array, legal: None) -> Array:
    phi, whole = _features(policy, obs)
    seen = _seen(policy, phi)[:, 0] & jnp.isfinite(base.values_of(phi)).all(axis=1)
    return whole & seen.reshape(whole.shape) & policy.space.known(obs)


@jit
def _q(policy: LinearPolicy, obs: Array, legal: None) -> Array:
    phi, whole = _features(policy, obs)
    q = base.dot(phi, policy.weights).reshape(*whole.shape, policy.num_actions)
    return jnp.where(whole[..., None], q, jnp.nan)


@jit
def _value(policy: LinearPolicy, obs: Array, legal: None) -> Array:
    return _q(policy, obs, None)[..., 0]


@jit
def _action(policy: LinearPolicy, obs: Array, legal: Array | None) -> Array:
    scores, allowed, defined = _assess(policy, obs, legal)
    return jnp.where(defined, greedy(scores, allowed), -1)


@jit
def _probabilities(policy: LinearPolicy, obs: Array, legal: Array | None) -> Array:
    scores, allowed, defined = _assess(policy, obs, legal)
    explorable = jnp.broadcast_to(True if legal is None else legal, scores.shape)
    chances = policy.rule.probabilities(scores, allowed, explorable)
    return jnp.where(defined[..., None], chances, jnp.nan)


@jit
def _sample(policy: LinearPolicy, obs: Array, legal: Array | None, key: Array) -> Array:
    return draw(key, _probabilities(policy, obs, legal))
