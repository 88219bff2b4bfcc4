"""The automatic fit on classic tasks. Usage: automatic_classics.py DATA_FOLDER [section ...]

The folder holds three public files: acrobot.csv (IntelLabs/coach, Apache-2.0), cartpole.jsonl (Ray
RLlib, Apache-2.0) and icu_sepsis.npz (icu-sepsis/icu-sepsis, MIT).
"""

import sys
from functools import partial
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pandas as pd
from common import balanced, keys, markdown, mean_and_error, read_acrobot, run_sections

import jaxlsrl as lsrl

FOLDER = Path(sys.argv[1])


class StartAnywhere(gymnasium.Wrapper):
    """MountainCar, starting uniformly over its states."""

    def reset(self, **options):
        self.env.reset(**options)
        self.unwrapped.state = self.np_random.uniform([-1.2, -0.07], [0.5, 0.07])
        return np.float32(self.unwrapped.state), {}


class ThreeTorques(gymnasium.ActionWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.action_space = gymnasium.spaces.Discrete(3)

    def action(self, action):
        return np.float32([2 * (action - 1)])


def report(name, make, logs, episodes=20):
    """Prints the median return over the logs."""
    env = gymnasium.vector.SyncVectorEnv([make] * 20)
    run = partial(lsrl.evaluate, jax.random.key(99), env, episodes=episodes)
    policies = (lsrl.fit(data, discount=0.99, progress=False).policy for data in logs)
    returns = [round(float(run(policy).returns.mean()), 2) for policy in policies]
    random = run(None).returns.mean()
    print(f"{name}: median {np.median(returns):.4g} of {returns}; random {random:.4g}", flush=True)


def random_logs(make, count=3, steps=10_000):
    return (lsrl.collect(key, make(), steps=steps) for key in keys(count))


def cartpole():
    make = partial(gymnasium.make, "CartPole-v1")
    report("CartPole, random steps", make, random_logs(make))


def public_logs():
    names = {
        "obs": "obs",
        "action": "actions",
        "reward": "rewards",
        "next_obs": "new_obs",
        "done": "dones",
    }
    table = pd.read_json(FOLDER / "cartpole.jsonl", lines=True)
    data = lsrl.from_table(table, **names, episode="eps_id", time_limit=200)
    report("cartpole.jsonl", partial(gymnasium.make, "CartPole-v1"), [data], 100)
    report(
        "acrobot.csv",
        partial(gymnasium.make, "Acrobot-v1"),
        [read_acrobot(FOLDER / "acrobot.csv")],
        100,
    )


def mountain_car():
    make = partial(gymnasium.make, "MountainCar-v0")

    def anywhere():
        return StartAnywhere(make())

    report("MountainCar", make, random_logs(anywhere))


def pendulum():
    logs = (lsrl.collect(key, lsrl.envs.Pendulum(), steps=320, episodes=25) for key in keys(10))
    policies = [lsrl.fit(data, discount=0.95, progress=False).policy for data in logs]
    steps = [balanced(jax.random.key(1), policy, episodes=10) for policy in policies]
    print("pendulum, 25 episodes:", mean_and_error(steps))


def swing_up():
    def make():
        return ThreeTorques(gymnasium.make("Pendulum-v1"))

    report("Pendulum-v1, three torques", make, random_logs(make))


def tables():
    taxi = next(x for x in gymnasium.registry if x.startswith("Taxi"))
    for name, options, steps, episodes in [
        ("FrozenLake-v1", {}, 10_000, 400),
        ("CliffWalking-v1", {"max_episode_steps": 1000}, 100_000, 20),
        (taxi, {}, 100_000, 100),
    ]:
        make = partial(gymnasium.make, name, **options)
        report(name, make, random_logs(make, steps=steps), episodes)


def sepsis():
    model = np.load(FOLDER / "icu_sepsis.npz")
    ends = np.arange(716) >= 713
    env = lsrl.envs.finite_mdp(model["tx_mat"], model["r_mat"], initial=model["d_0"], terminal=ends)
    chances = np.where(ends[:, None], 1 / 25, model["expert_policy"])
    expert = lsrl.linear_policy(
        lsrl.features.tabular(716), np.log(chances.T + 1e-30), ()
    ).with_rule(temperature=1)
    rows = []
    for key in keys(3):
        data = lsrl.collect(key, env, steps=200_000, episodes=20_000, policy=expert)
        solution = lsrl.fit(data, discount=1, progress=False)
        values = {"expert": expert, "learned": solution.policy}
        rows.append({name: float(env.value(x, discount=1)) for name, x in values.items()})
        rows[-1] |= {"reported": solution.report.value, "caution": solution.report.chosen.caution}
    print(markdown(rows))


if __name__ == "__main__":
    run_sections(cartpole, public_logs, mountain_car, pendulum, swing_up, tables, sepsis)
