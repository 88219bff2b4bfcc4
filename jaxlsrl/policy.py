"""The policy protocol, and the linear policy that planners return."""

import dataclasses
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl._jax.registry import saved_as
from jaxlsrl.checks import is_concrete
from jaxlsrl.data.space import Space
from jaxlsrl.features import base
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.features.combine import Precomputed
from jaxlsrl.numerics.precision import as_floating, full_precision
from jaxlsrl.rules import Rule, allowed_actions, greedy, make_rule, over_actions


class Policy(Protocol):
    """What the library asks of a policy: a pytree with these methods.

    Each takes one observation or a batch, and `legal=` too where the actions have masks.
    """

    def probabilities(self, obs: Any) -> Array: ...

    def sample(self, key: Array, obs: Any) -> Array: ...


@saved_as("held_out_value")
@pytree
class HeldOutValue:
    """A policy's cross-validated value on its own log, which `estimate_value` recognises."""

    checksum: Array
    discount: Array
    value: Array


@saved_as("policy")
@pytree
class LinearPolicy:
    """Acts on Q(s, a) = weights[a] · φ(s). Planners return one, and `linear_policy` builds one.

    Each method takes one observation or a batch with any leading shape. `legal` masks the actions,
    and is required if the log had masks. Where Q is NaN, as after a failed fit, the action is −1.
    """

    weights: Array  # (A, n), in the user's feature coordinates
    features: FeatureMap
    tried: Array  # (A, n); the greedy choice avoids actions that the log says nothing about
    rule: Rule
    space: Space = static()
    held_out: HeldOutValue | None = None

    @property
    def num_actions(self) -> int:
        return self.weights.shape[-2]

    def q(self, obs: Any) -> Array:
        """The action values, (..., A)."""
        return _q(self, self._observations(obs))

    def action(self, obs: Any, legal: Any = None) -> Array:
        """The index of the greedy action."""
        return _action(self, self._observations(obs), self._mask(legal))

    def probabilities(self, obs: Any, legal: Any = None) -> Array:
        """The chance of each action under the policy's rule, (..., A)."""
        return _probabilities(self, self._observations(obs), self._mask(legal))

    def sample(self, key: Array, obs: Any, legal: Any = None) -> Array:
        """An action index drawn from `probabilities`."""
        if self.rule.deterministic:
            return self.action(obs, legal)
        return draw(key, self.probabilities(obs, legal))

    def label(self, obs: Any, legal: Any = None) -> Any:
        """The greedy action under the name it had in the log. Not for use under `jit`."""
        return self.space.label(self.action(obs, legal))

    def with_rule(self, *, epsilon: Any = None, temperature: Any = None) -> "LinearPolicy":
        """The same values, acted on ε-greedily, by Boltzmann's rule, or with neither, greedily."""
        return dataclasses.replace(self, rule=make_rule(epsilon, temperature))

    def on_features(self) -> "LinearPolicy":
        """The same policy for observations that are its feature vectors, as in a learned model."""
        space = Space(self.weights.shape[-1:], self.space.labels, masked=self.space.masked)
        return dataclasses.replace(self, features=Precomputed(), space=space)

    def _observations(self, obs: Any) -> Array:
        if self.weights.ndim != 2:
            raise ValueError("This is a batch of policies; map over it with jax.vmap.")
        return self.space.observations(obs)

    def _mask(self, legal: Any) -> Array | None:
        if legal is None:
            if self.space.masked:
                raise ValueError("This policy was learned with legal actions; pass `legal` too.")
            return None
        legal = jnp.asarray(legal, bool)
        if legal.shape[-1:] != (self.num_actions,):
            raise ValueError(
                f"legal has shape {legal.shape}, but there are {self.num_actions} actions."
            )
        if is_concrete(some := legal.any(axis=-1).all()) and not some:
            raise ValueError("legal allows no action in one of the states.")
        return legal

    def __repr__(self) -> str:
        shape = getattr(self.weights, "shape", None)
        return (
            f"LinearPolicy(weights of shape {shape}, {type(self.features).__name__}, {self.rule})"
        )


def linear_policy(features: FeatureMap, weights: Any, obs_shape: tuple[int, ...]) -> LinearPolicy:
    """The greedy policy of (A, n) weights, for observations of `obs_shape`."""
    weights = as_floating(weights)
    tried = jnp.ones(weights.shape, bool)
    return LinearPolicy(
        weights, base.as_feature_map(features), tried, Rule(), Space(tuple(obs_shape))
    )


@pytree
class LinearValue:
    """State values V(s) = weights · φ(s). Call it on one observation or a batch."""

    weights: Array  # (n,)
    features: FeatureMap
    space: Space = static()

    def __call__(self, obs: Any) -> Array:
        one_action = linear_policy(self.features, self.weights[..., None, :], self.space.obs_shape)
        return dataclasses.replace(one_action, space=self.space).q(obs)[..., 0]


def probabilities_of(policy: Any, obs: Array, legal: Array | None) -> Array:
    """Any policy's probabilities; it is given masks only if there are some."""
    return policy.probabilities(obs) if legal is None else policy.probabilities(obs, legal=legal)


@jax.jit
@full_precision
def draw(key: Array, probabilities: Array) -> Array:
    """An index drawn along the last axis, or −1 where the probabilities are NaN."""
    action = jax.random.categorical(key, jnp.log(probabilities)).astype(jnp.int32)
    return jnp.where(jnp.isnan(probabilities).any(axis=-1), -1, action)


def _assess(policy: LinearPolicy, obs: Array, legal: Array | None) -> tuple[Array, Array, Array]:
    """Q, the actions to choose among, and whether there is anything to go by."""
    shape = (*policy.space.batch_shape(obs), policy.num_actions)
    phi = base.evaluate(policy.features, obs.reshape(-1, *policy.space.obs_shape))
    if legal is not None:
        legal = jnp.broadcast_to(legal, shape).reshape(-1, policy.num_actions)
    q = base.dot(phi, policy.weights).reshape(shape)
    allowed = allowed_actions(phi, policy.tried, legal).reshape(shape)
    return (
        q,
        allowed,
        over_actions(jnp.logical_and, jnp.isfinite(q)) & over_actions(jnp.logical_or, allowed),
    )


@jax.jit
@full_precision
def _q(policy: LinearPolicy, obs: Array) -> Array:
    return _assess(policy, obs, None)[0]


@jax.jit
@full_precision
def _action(policy: LinearPolicy, obs: Array, legal: Array | None) -> Array:
    q, allowed, defined = _assess(policy, obs, legal)
    return jnp.where(defined, greedy(q, allowed), -1)


@jax.jit
@full_precision
def _probabilities(policy: LinearPolicy, obs: Array, legal: Array | None) -> Array:
    q, allowed, defined = _assess(policy, obs, legal)
    explorable = jnp.broadcast_to(True if legal is None else legal, q.shape)
    return jnp.where(defined[..., None], policy.rule.probabilities(q, allowed, explorable), jnp.nan)
