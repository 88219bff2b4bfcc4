"""What every task can do: write a log, and measure a policy's true value."""

from typing import NamedTuple

import numpy as np
import pandas as pd


class Result(NamedTuple):
    value: float  # discounted
    error: float  # its standard error
    total: float  # undiscounted


def soften(choice, count, epsilon):
    """The probabilities of an epsilon-greedy policy around `choice`."""
    return np.eye(count)[choice] * (1 - epsilon) + epsilon / count


def draw(rng, chances):
    above = rng.random((len(chances), 1)) > chances.cumsum(axis=1)
    return np.minimum(above.sum(axis=1), chances.shape[1] - 1)


class Task:
    """Subclasses give reset, step and behaviour. A state is a dict of arrays, one entry an episode."""

    def observe(self, state):
        return pd.DataFrame({name: state[name] for name in self.columns})

    def log_reset(self, rng, n):
        return self.reset(rng, n)

    def _run(self, policy, reset, seed, episodes, steps):
        rng, action_rng = np.random.default_rng([seed, 0]), np.random.default_rng([seed, 1])
        state, alive = reset(rng, episodes), np.ones(episodes, bool)
        for step in range(steps):
            obs, action, chance = self.observe(state)[alive], np.zeros(episodes, int), 1.0
            if policy is None:
                chances = self.behaviour(obs)
                action[alive] = draw(action_rng, chances)
                chance = chances[np.arange(len(obs)), action[alive]]
            else:
                action[alive] = pd.Index(self.actions).get_indexer(np.asarray(policy(obs)))
                assert (action >= 0).all(), "the policy gave an unknown action"
            state, reward, ended = self.step(rng, state, action)
            yield (
                obs,
                {
                    "action": np.array(self.actions)[action[alive]],
                    "reward": reward[alive],
                    "terminal": ended[alive],
                    "propensity": chance,
                    "episode": np.flatnonzero(alive),
                    "step": step,
                },
            )
            alive = alive & ~ended
            if not alive.any():
                return

    def log(self, seed=0, episodes=None):
        steps = self._run(None, self.log_reset, seed, episodes or self.log_episodes, self.log_steps)
        table = pd.concat([obs.assign(**rest) for obs, rest in steps])
        return table.sort_values(["episode", "step"], ignore_index=True)

    def evaluate(self, policy, seed=10**6, episodes=None):
        episodes = episodes or self.eval_episodes
        value, total = np.zeros((2, episodes))
        for _, row in self._run(policy, self.reset, seed, episodes, self.eval_steps):
            value[row["episode"]] += self.discount ** row["step"] * row["reward"]
            total[row["episode"]] += row["reward"]
        return Result(*map(float, (value.mean(), value.std() / episodes**0.5, total.mean())))
