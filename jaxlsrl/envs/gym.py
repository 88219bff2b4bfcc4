"""Running a policy in Gymnasium environments, single or vector. Nothing here can be traced."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxlsrl.data.transitions import Transitions
from jaxlsrl.envs.simulate import Evaluation, Step, env_indices
from jaxlsrl.io.datasets import discrete_actions, flatten_parts


class _Seen(NamedTuple):
    obs: np.ndarray  # one row a sub-environment
    legal: np.ndarray | None


class _Batch:
    """Any Gymnasium environment as a batch that reports every step as it truly happened."""

    def __init__(self, env: Any, masks: bool) -> None:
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
                reached.obs[i] = _one_row(info["final_obs"][i])
                if reached.legal is not None:
                    reached.legal[i] = info["final_info"]["action_mask"][i]
        elif over.any():
            upcoming = self._see(
                *self.env.reset(options={"reset_mask": over} if self.vector else None)
            )
            if upcoming.legal is not None and reached.legal is not None:
                upcoming.legal[~over] = reached.legal[~over]
        return reached, upcoming, reward, terminal, over

    def _see(self, obs: Any, info: Any) -> _Seen:
        rows = flatten_parts(obs).copy() if self.vector else _one_row(obs)[None]
        if self.masks and "action_mask" not in info:
            raise ValueError("Legal actions need an 'action_mask' in the environment's info.")
        return _Seen(rows, np.array(info["action_mask"], bool, ndmin=2) if self.masks else None)


def _one_row(obs: Any) -> np.ndarray:
    if isinstance(obs, tuple | dict):
        return flatten_parts(jax.tree.map(lambda x: np.array(x)[None], obs))[0]
    return np.array(obs)


@jax.jit
def _sample(policy: Any, key: Array, time: int, obs: Array, masks: dict[str, Any]) -> Array:
    return policy.sample(jax.random.fold_in(key, time), obs, **masks)


def _steps(key: Array, batch: _Batch, policy: Any) -> Iterator[tuple[Step, np.ndarray, np.ndarray]]:
    """Endless steps from a seeded reset, with which of them are real and which end an episode."""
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
            obs = policy.space.observations(seen.obs) if hasattr(policy, "space") else seen.obs
            masks = {} if legal is None else {"legal": legal[:, indices]}
            chosen = np.asarray(_sample(policy, action_key, time, obs, masks)).reshape(batch.size)
            if (chosen < 0).any():
                raise ValueError("No action could be chosen: the weights or the features are NaN.")
            action = indices[chosen]
        real = ~batch.resetting
        reached, upcoming, reward, terminal, over = batch.step(action)
        step: Any = (seen.obs, action, reward, reached.obs, terminal, seen.legal, reached.legal)
        yield Step(*step), real, over
        seen = upcoming


def _batch(env: Any, policy: Any, start: Any, masks: bool = False) -> _Batch:
    if start is not None:
        raise ValueError("A Gymnasium environment chooses its own start; wrap its reset instead.")
    return _Batch(env, masks or getattr(getattr(policy, "space", None), "masked", False))


def time_limit(env: Any) -> int | None:
    inner = getattr(env, "unwrapped", env)
    specs = [getattr(x, "spec", None) for x in (env, *getattr(inner, "envs", ()))]
    return next((spec.max_episode_steps for spec in specs if spec and spec.max_episode_steps), None)


def record(
    key: Array, env: Any, policy: Any, start: Any, episodes: Any, *, steps: int, masks: bool = False
) -> tuple[Transitions, int]:
    """`steps` rows, episode by episode, and how many episodes ended in them.

    Episodes are numbered as they start, so that the first `episodes` do not favour short ones.
    """
    batch, limit = _batch(env, policy, start, masks), np.inf if episodes is None else int(episodes)
    current, started, ended = np.arange(batch.size), batch.size, 0
    parts, rows = [], 0
    for step, real, over in _steps(key, batch, policy):
        kept = np.flatnonzero(real & (current < limit))[: steps - rows]
        parts.append([None if x is None else x[kept] for x in (*step, current)])
        rows, ended = rows + len(kept), ended + int(over[kept].sum())
        current[over], started = started + np.arange(over.sum()), started + over.sum()
        if rows == steps or ended == limit:
            break
    *values, episode = (
        None if x[0] is None else np.concatenate(x) for x in zip(*parts, strict=True)
    )
    assert episode is not None
    order = np.pad(np.argsort(episode, kind="stable"), (0, steps - rows), mode="edge")
    fields: dict[str, Any] = {
        name: None if x is None else x[order] for name, x in zip(Step._fields, values, strict=True)
    }
    fields |= {"episode": episode[order], "start": np.diff(episode[order], prepend=-1) != 0}
    labels = tuple(batch.actions) if batch.actions.start else None
    weight = np.arange(steps) < rows
    return Transitions(
        **fields, num_actions=len(batch.actions), weight=weight, labels=labels
    ), ended


def score(
    key: Array, env: Any, policy: Any, start: Any, discount: float, *, episodes: int, horizon: int
) -> Evaluation:
    """Runs episodes in waves, one a sub-environment, so that short ones are not over-counted."""
    batch, returns, lengths = _batch(env, policy, start), [], []
    for wave_key in jax.random.split(key, -(-episodes // batch.size)):
        total, length = np.zeros(batch.size), np.zeros(batch.size, np.int32)
        running = np.ones(batch.size, bool)
        for time, (step, _, over) in zip(
            range(horizon), _steps(wave_key, batch, policy), strict=False
        ):
            total += np.where(running, float(discount) ** time * np.asarray(step.reward), 0)
            length += running
            running &= ~over
            if not running.any():
                break
        returns.append(total)
        lengths.append(length)
    return Evaluation(
        *(jax.numpy.asarray(np.concatenate(x)[:episodes]) for x in (returns, lengths))
    )
