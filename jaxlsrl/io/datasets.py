"""Logs in the ecosystem's formats: lists of episodes, Minari datasets and D4RL-style dicts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxlsrl.data.transitions import Transitions
from jaxlsrl.io.tables import from_table


def from_episodes(episodes: Iterable[Any], *, actions: Sequence[Any] | None = None) -> Transitions:
    """Reads episodes with T + 1 `observations`, and T `actions`, `rewards` and `terminations`.

    These are keys or attributes. The last row of an episode that did not terminate is a time
    limit. `actions` lists every action's label; by default those that occur, sorted.
    """
    parts = [_episode_columns(number, episode) for number, episode in enumerate(episodes)]
    if not parts:
        raise ValueError("There are no rows: the list of episodes is empty.")
    filled = [part for part in parts if len(part["reward"])] or parts
    table = {name: np.concatenate([part[name] for part in filled]) for name in parts[0]}
    names: dict[str, Any] = {name: name for name in table}
    return _read(table, **names, actions=actions)


def _read(table: Mapping[str, Any], obs: str, **options: Any) -> Transitions:
    """`from_table` for an environment's observations, which have no column name and no offset."""
    first = np.asarray(table[obs][:1])
    as_is = first.dtype.kind == "f" or (first.size > 1 and first.dtype.kind in "biu")
    data = from_table(table, obs=obs, read_as={obs: "number"} if as_is else None, **options)
    return data.unchecked(coding=data.coding and data.coding.unnamed())


def _episode_columns(number: int, episode: Any) -> dict[str, np.ndarray]:
    fields = episode if isinstance(episode, Mapping) else vars(episode)
    for name in ("observations", "actions", "rewards", "terminations"):
        if name not in fields:
            raise ValueError(f"Episode {number} has no {name!r}; it has {list(fields)}.")
    obs, steps = fields["observations"], len(fields["rewards"])
    obs = flatten_parts(obs) if isinstance(obs, Mapping) else np.asarray(obs)
    if len(obs) != steps + 1:
        raise ValueError(
            f"Episode {number} has {len(obs)} observations for {steps} rewards, not {steps + 1}."
        )
    for name in ("actions", "terminations", "truncations"):
        if name in fields and len(fields[name]) != steps:
            raise ValueError(
                f"Episode {number} has {len(fields[name])} {name} for {steps} rewards."
            )
        if name != "actions" and np.any(np.asarray(fields.get(name, []))[:-1]):
            raise ValueError(f"Episode {number} goes on after one of its {name}.")
    return {
        "obs": obs[:-1],
        "next_obs": obs[1:],
        "action": np.asarray(fields["actions"]),
        "reward": np.asarray(fields["rewards"]),
        "terminal": np.asarray(fields["terminations"]),
        "episode": np.full(steps, number),
    }


def flatten_parts(obs: Any) -> np.ndarray:
    """Rows of observations; the parts of a tuple, or of a dict by sorted key, side by side."""
    if isinstance(obs, Mapping):
        obs = tuple(obs[key] for key in sorted(obs))
    if not isinstance(obs, tuple):
        return np.asarray(obs)
    return np.column_stack([part.reshape(len(part), -1) for part in map(flatten_parts, obs)])


def discrete_actions(space: Any) -> range:
    """The actions of a Gymnasium `Discrete` space, which may start above 0."""
    if type(space).__name__ != "Discrete":
        raise ValueError(f"The actions must be Discrete, not {space}.")
    start = int(getattr(space, "start", 0))
    return range(start, start + int(space.n))


def from_minari(dataset: Any) -> Transitions:
    """Reads a `minari.MinariDataset` with discrete actions."""
    episodes = (
        vars(episode) | {"observations": flatten_parts(episode.observations)}
        for episode in dataset.iterate_episodes()
    )
    return from_episodes(episodes, actions=discrete_actions(dataset.action_space))


def from_d4rl(dataset: Mapping[str, Any], *, actions: Sequence[Any] | None = None) -> Transitions:
    """Reads a dict of `observations`, `actions`, `rewards` and `terminals`.

    `timeouts` and `next_observations` are optional. Without the latter, a time limit's row has no
    next observation and is dropped.
    """
    if "timeouts" not in dataset and "next_observations" not in dataset:
        raise ValueError(
            "With neither 'timeouts' nor 'next_observations', a time limit's row would be paired "
            "with the next episode's start. Add 'timeouts', all false if there were no limits."
        )

    def cut_short(table: Any) -> np.ndarray:
        return (table["timeouts"] != 0) & (table["terminals"] == 0)

    return _read(
        dataset,
        obs="observations",
        action="actions",
        reward="rewards",
        next_obs="next_observations" if "next_observations" in dataset else None,
        terminal="terminals",
        truncated=cut_short if "timeouts" in dataset else None,
        actions=actions,
    )
