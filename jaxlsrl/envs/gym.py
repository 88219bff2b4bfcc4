"""Running a policy in Gymnasium environments, single or vector. Nothing here can be traced."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jax import Array

from jaxlsrl._jax.transforms import jit
from jaxlsrl._jax.types import Scalar
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.envs.simulate import Evaluation, env_indices
from jaxlsrl.io import parts
from jaxlsrl.io.datasets import discrete_actions
from jaxlsrl.policy import Policy

Env: TypeAlias = Any  # Gymnasium is an extra, so its types cannot be named


class _Seen(NamedTuple):
    obs: parts.Parts  # a row for each sub-environment
    legal: np.ndarray | None


class _Step(NamedTuple):
    seen: _Seen
    action: np.ndarray
    reward: np.ndarray
    reached: _Seen
    terminal: np.ndarray
    real: np.ndarray  # a transition, rather than a reset
    over: np.ndarray  # terminal or truncated


class _Batch:
    """Any Gymnasium environment as a batch that reports every step as it truly happened."""

    def __init__(self, env: Env, masks: bool) -> None:
        if not hasattr(env, "action_space"):
            raise TypeError(
                f"{type(env).__name__} is no environment of lsrl.envs, Gymnasium or gymnax."
            )
        self.env, self.masks, self.vector = env, masks, hasattr(env, "single_action_space")
        self.size = env.num_envs if self.vector else 1
        self.actions = discrete_actions(
            env.single_action_space if self.vector else env.action_space
        )
        # The metadata is shared between instances, so it can belong to another environment.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self.mode = getattr(mode, "name", "NEXT_STEP") if self.vector else "SINGLE"
        self.resetting = np.zeros(self.size, bool)  # their next step is a reset, not a transition

    def reset(self, seed: int | None) -> _Seen:
        self.resetting[:] = False
        return self._see(*self.env.reset(seed=seed))

    def step(self, action: np.ndarray) -> tuple[_Seen, _Seen, np.ndarray, np.ndarray, np.ndarray]:
        """Where each step led, where the next starts, and the rewards, terminals and endings."""
        action = action + self.actions.start
        obs, *outcome, info = self.env.step(action if self.vector else int(action[0]))
        reward, terminal, truncated = (np.array(x, ndmin=1) for x in outcome)
        over = (terminal | truncated) & ~self.resetting
        reached = upcoming = self._see(obs, info)
        if self.mode == "NEXT_STEP":
            self.resetting = over
        elif self.mode == "SAME_STEP" and over.any():
            reached = self._see(obs, info)
            for i in np.flatnonzero(over):
                for path, row in parts.parts_of(info["final_obs"][i], batch=False).items():
                    reached.obs[path][i] = row[0]
                if reached.legal is not None:
                    reached.legal[i] = info["final_info"]["action_mask"][i]
        elif over.any():
            upcoming = self._see(
                *self.env.reset(options={"reset_mask": over} if self.vector else None)
            )
            if upcoming.legal is not None and reached.legal is not None:
                upcoming.legal[~over] = reached.legal[~over]
        return reached, upcoming, reward, terminal, over

    def _see(self, obs: object, info: dict[str, Any]) -> _Seen:
        rows = parts.parts_of(obs, batch=self.vector)
        if self.masks and "action_mask" not in info:
            raise ValueError("Legal actions need an 'action_mask' in the environment's info.")
        return _Seen(rows, np.array(info["action_mask"], bool, ndmin=2) if self.masks else None)


@jit
def _sample(policy: Policy, key: Array, time: int, obs: Array, masks: dict[str, Any]) -> Array:
    return policy.sample(jax.random.fold_in(key, time), obs, **masks)


def _steps(key: Array, batch: _Batch, policy: Policy | None) -> Iterator[_Step]:
    """Endless steps from a seeded reset."""
    seed_key, action_key = jax.random.split(key)
    generator = np.random.default_rng(np.asarray(jax.random.bits(seed_key, (4,), np.uint32)))
    seen, indices = batch.reset(int(generator.integers(2**31))), env_indices(policy, batch.actions)
    for time in itertools.count():
        # A finished episode's last state may allow nothing; its action is ignored.
        legal = None if seen.legal is None else seen.legal | batch.resetting[:, None]
        if policy is None:
            scores = generator.random((batch.size, len(batch.actions)))
            action = (scores if legal is None else scores + legal).argmax(axis=1)
        else:
            space = getattr(policy, "space", None)
            obs: Any = parts.for_coding(seen.obs, space and space.coding)
            obs = obs if space is None else space.observations(obs)
            masks = {} if legal is None else {"legal": legal[:, indices]}
            chosen = np.asarray(_sample(policy, action_key, time, obs, masks)).reshape(batch.size)
            if (chosen < 0).any():
                raise ValueError("No action could be chosen: the weights or the features are NaN.")
            action = indices[chosen]
        real = ~batch.resetting
        reached, upcoming, reward, terminal, over = batch.step(action)
        yield _Step(seen, action, reward, reached, terminal, real, over)
        seen = upcoming


def _batch(env: Env, policy: Policy | None, start: object, masks: bool = False) -> _Batch:
    if start is not None:
        raise ValueError("A Gymnasium environment chooses its own start; wrap its reset instead.")
    return _Batch(env, masks or getattr(getattr(policy, "space", None), "masked", False))


def time_limit(env: Env) -> int | None:
    """The most steps that an episode can last, if the environment says."""
    inner: Env = getattr(env, "unwrapped", env)
    limits = [getattr(getattr(env, "spec", None), "max_episode_steps", None)]
    if hasattr(inner, "single_action_space"):
        # `make_vec` leaves the registry's limit in the spec, whichever one it was asked for.
        own = inner.get_attr("spec") if hasattr(inner, "get_attr") else ()
        if specs := [x for x in own if x is not None]:
            limits = [x.max_episode_steps for x in specs]
        elif hasattr(inner, "max_episode_steps"):
            limits = [inner.max_episode_steps]
    return None if None in limits else max(filter(None, limits), default=None)


def record(
    key: Array,
    env: Env,
    policy: Policy | None,
    start: object,
    episodes: Scalar | None,
    *,
    steps: int,
    masks: bool = False,
) -> tuple[Transitions, int]:
    """`steps` rows, episode by episode, and how many episodes ended in them.

    Episodes are numbered as they start, so that the first `episodes` do not favour short ones.
    """
    batch, limit = _batch(env, policy, start, masks), np.inf if episodes is None else int(episodes)
    current, started, ended = np.arange(batch.size), batch.size, 0
    run, numbers, rows = [], [], 0
    for step in _steps(key, batch, policy):
        kept = np.flatnonzero(step.real & (current < limit))[: steps - rows]
        run.append(step)
        numbers.append(np.full(batch.size, -1))
        numbers[-1][kept] = current[kept]
        rows, ended = rows + len(kept), ended + int(step.over[kept].sum())
        count = step.over.sum()
        current[step.over], started = started + np.arange(count), started + count
        if rows == steps or ended == limit:
            break
    episode = np.concatenate(numbers)
    order = np.pad(np.argsort(episode, kind="stable")[-rows:], (0, steps - rows), mode="edge")
    whole = jax.tree.map(lambda *x: np.concatenate(x)[order], *run)
    obs, next_obs, coding = parts.coded(whole.seen.obs, whole.reached.obs)
    return Transitions(
        obs,
        whole.action,
        whole.reward,
        next_obs,
        whole.terminal,
        num_actions=len(batch.actions),
        weight=np.arange(steps) < rows,
        episode=episode[order],
        start=np.diff(episode[order], prepend=-1) != 0,
        legal=whole.seen.legal,
        next_legal=whole.reached.legal,
        labels=tuple(batch.actions) if batch.actions.start else None,
        coding=coding,
    ), ended


def score(
    key: Array,
    env: Env,
    policy: Policy | None,
    start: object,
    discount: Scalar,
    *,
    episodes: int,
    horizon: int,
) -> Evaluation:
    """Runs episodes in waves, one a sub-environment, so that short ones are not over-counted."""
    batch, returns, lengths = _batch(env, policy, start), [], []
    for wave_key in jax.random.split(key, -(-episodes // batch.size)):
        total, length = np.zeros(batch.size), np.zeros(batch.size, np.int32)
        running = np.ones(batch.size, bool)
        for time, step in zip(range(horizon), _steps(wave_key, batch, policy), strict=False):
            total += np.where(running, float(discount) ** time * step.reward, 0)
            length += running
            running &= ~step.over
            if not running.any():
                break
        returns.append(total)
        lengths.append(length)
    return Evaluation(
        *(jax.numpy.asarray(np.concatenate(x)[:episodes]) for x in (returns, lengths))
    )
