"""Logs in the ecosystem's formats: lists of episodes, Minari datasets and D4RL-style dicts."""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from jaxlsrl.data import ids
from jaxlsrl.data.frames import Table
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.io import parts
from jaxlsrl.io.tables import from_table


class MinariDataset(Protocol):
    @property
    def action_space(self) -> object: ...

    def iterate_episodes(self) -> Iterable[object]: ...


def from_episodes(
    episodes: Iterable[object], *, actions: Sequence[Hashable] | None = None
) -> Transitions:
    """Reads a list of episodes. The last row of one that did not terminate is a time limit.

    Args:
        episodes: each has T + 1 `observations`, and T `actions`, `rewards` and `terminations`, as
            keys or attributes. Observations may be a dict of arrays and lists of text.
        actions: every action's label, in order; by default those that occur, sorted.

    Returns:
        `Transitions` with a row for each step.

    Example:
        >>> episode = dict(observations=[0, 1, 2], actions=["up", "up"], rewards=[0, 1])
        >>> lsrl.from_episodes([episode | dict(terminations=[False, True])])
        Transitions(2 rows, 1 terminal, obs_shape=(), num_actions=1)
    """
    read = [_read_episode(number, episode) for number, episode in enumerate(episodes)]
    if not (read := [(seen, steps) for seen, steps in read if len(steps["reward"])]):
        raise ValueError("There are no rows: the list of episodes is empty, or they have no steps.")
    table = {name: np.concatenate([steps[name] for _, steps in read]) for name in read[0][1]}
    table["obs"], table["next_obs"], coding = parts.coded(
        parts.stacked([parts.taken(seen, slice(-1)) for seen, _ in read]),
        parts.stacked([parts.taken(seen, slice(1, None)) for seen, _ in read]),
    )
    data = _read(table, **{name: name for name in table}, actions=actions)
    if coding is None or data.report is None:
        return data
    report = dataclasses.replace(data.report, columns=coding.readings)
    return data.unchecked(coding=coding, report=report)


def _read(table: Mapping[str, Any], obs: str, **options: Any) -> Transitions:
    """`from_table` for an environment's observations, which have no column name and no offset."""
    first = np.asarray(table[obs][:1])
    as_is = first.dtype.kind == "f" or (first.size > 1 and first.dtype.kind in "biu")
    data = from_table(table, obs=obs, read_as={obs: "number"} if as_is else None, **options)
    return data.unchecked(coding=data.coding and data.coding.unnamed())


def _read_episode(number: int, episode: object) -> tuple[parts.Parts, dict[str, np.ndarray]]:
    fields = episode if isinstance(episode, Mapping) else vars(episode)
    for name in ("observations", "actions", "rewards", "terminations"):
        if name not in fields:
            raise ValueError(f"Episode {number} has no {name!r}; it has {list(fields)}.")
    obs, steps = fields["observations"], len(fields["rewards"])
    if isinstance(obs, list | tuple) and obs and isinstance(obs[0], Mapping | tuple):
        seen = parts.stacked([parts.parts_of(one, batch=False) for one in obs])
    else:
        seen = parts.parts_of(list(obs) if isinstance(obs, tuple) else obs)
    for count in map(len, seen.values()):
        if count != steps + 1:
            raise ValueError(
                f"Episode {number} has {count} observations for {steps} rewards, not {steps + 1}."
            )
    for name in ("actions", "terminations", "truncations"):
        if name in fields and len(fields[name]) != steps:
            raise ValueError(
                f"Episode {number} has {len(fields[name])} {name} for {steps} rewards."
            )
        if name != "actions" and np.any(np.asarray(fields.get(name, []))[:-1]):
            raise ValueError(f"Episode {number} goes on after one of its {name}.")
    return seen, {
        "action": ids.as_array(fields["actions"]),
        "reward": ids.as_array(fields["rewards"]),
        "terminal": ids.as_array(fields["terminations"]),
        "episode": np.full(steps, number),
    }


def discrete_actions(space: Any) -> range:
    """The actions of a Gymnasium or gymnax `Discrete` space, which need not start at 0."""
    if all(kind.__name__ != "Discrete" for kind in type(space).__mro__):
        raise ValueError(f"The actions must be Discrete, not {space}.")
    start = int(getattr(space, "start", 0))
    return range(start, start + int(space.n))


def from_minari(dataset: MinariDataset) -> Transitions:
    """Reads a Minari dataset.

    Args:
        dataset: a `minari.MinariDataset` with `Discrete` actions.

    Returns:
        `Transitions` with a row for each step. The parts of an observation lie side by side, and
        those that are text are categories.

    Example:
        >>> import minari  # doctest: +SKIP
        >>> lsrl.from_minari(minari.load_dataset("D4RL/minigrid/fourrooms-v0"))  # doctest: +SKIP
    """
    episodes = (
        vars(episode) | {"observations": _keyed(vars(episode)["observations"])}
        for episode in dataset.iterate_episodes()
    )
    return from_episodes(episodes, actions=discrete_actions(dataset.action_space))


def _keyed(obs: object) -> object:
    """A tuple of parts as a dict, since `from_episodes` would take it for a tuple of steps."""
    return dict(enumerate(obs)) if isinstance(obs, tuple) else obs


def from_d4rl(
    dataset: Mapping[str, np.ndarray], *, actions: Sequence[Hashable] | None = None
) -> Transitions:
    """Reads a dict of arrays in D4RL's layout.

    Args:
        dataset: `observations`, `actions`, `rewards` and `terminals`, and one or both of `timeouts`
            and `next_observations`. Without the latter, a time limit's row is dropped.
        actions: every action's label, in order; by default those that occur, sorted.

    Returns:
        `Transitions`, whose `report` lists the rows that were dropped.

    Example:
        >>> log = dict(observations=[0, 1, 2], actions=[0, 1, 0], rewards=[0, 1, 0])
        >>> lsrl.from_d4rl(log | dict(terminals=[0, 0, 0], timeouts=[0, 0, 1]))
        Transitions(2 rows, 0 terminal, obs_shape=(), num_actions=2)
    """
    if "timeouts" not in dataset and "next_observations" not in dataset:
        raise ValueError(
            "With neither 'timeouts' nor 'next_observations', a time limit's row would be paired "
            "with the next episode's start. Add 'timeouts', all false if there were no limits."
        )

    def cut_short(table: Table) -> np.ndarray:
        return (table["timeouts"] != 0) & (table["terminals"] == 0)

    return _read(
        dataset,
        obs=str(Table(dataset).resolve("observations")),
        action="actions",
        reward="rewards",
        next_obs="next_observations" if "next_observations" in dataset else None,
        terminal="terminals",
        truncated=cut_short if "timeouts" in dataset else None,
        actions=actions,
    )
