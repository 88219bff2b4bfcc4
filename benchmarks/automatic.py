"""The figures of docs/automatic.md. Usage: automatic.py DATA_FOLDER [section ...]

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
from common import balanced, keys, markdown, mean_and_error, read_acrobot, run_sections, seconds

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


def report(name, make, logs, episodes=20, make_logged=None):
    """Prints the median return over the logs, and the first policy's estimated and true values."""
    env, returns, times = gymnasium.vector.SyncVectorEnv([make] * 20), [], []
    run = partial(lsrl.evaluate, jax.random.key(99), env, episodes=episodes)
    for data in logs:
        time, solution = seconds(partial(lsrl.fit, data, discount=0.99, progress=False))
        if not returns:
            estimate = lsrl.estimate_value(solution.policy, data, discount=0.99)
            logged = gymnasium.vector.SyncVectorEnv(
                [make_logged or make] * 20
            )  # the same starts as the log
            true = lsrl.evaluate(
                keys(1)[0], logged, solution.policy, episodes=max(episodes, 100), discount=0.99
            ).returns.mean()
        returns.append(round(float(run(solution.policy).returns.mean()), 2))
        times.append(time)
    print(
        f"{name}: median {np.median(returns):.4g} of {returns}; random {run(None).returns.mean():.4g}"
    )
    print(f"  slowest fit {max(times):.1f} s; {estimate}, true {true:.4g}", flush=True)


def random_logs(make, count=10, steps=10_000):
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

    report("MountainCar", make, random_logs(anywhere), make_logged=anywhere)


def pendulum():
    logs = (lsrl.collect(key, lsrl.envs.Pendulum(), steps=320, episodes=25) for key in keys(100))
    policies = [lsrl.fit(data, discount=0.95, progress=False).policy for data in logs]
    stacked = jax.tree.map(lambda *x: np.stack(x), *policies)
    print("pendulum, 25 episodes:", mean_and_error(jax.vmap(balanced)(keys(100, seed=1), stacked)))


def untuned():
    """Tasks that played no part in choosing the defaults."""
    tasks = {
        "Pendulum-v1 swing-up, 3 torques": (
            lambda: ThreeTorques(gymnasium.make("Pendulum-v1")),
            10_000,
            20,
        ),
        "FrozenLake-v1": (partial(gymnasium.make, "FrozenLake-v1"), 10_000, 400),
        "CliffWalking-v1": (
            partial(gymnasium.make, "CliffWalking-v1", max_episode_steps=1000),
            100_000,
            20,
        ),
        "Taxi": (
            partial(gymnasium.make, next(x for x in gymnasium.registry if x.startswith("Taxi"))),
            100_000,
            100,
        ),
    }
    for name, (make, steps, episodes) in tasks.items():
        report(name, make, random_logs(make, 3, steps), episodes)


def coverage():
    def trial(key):
        mdp_key, policy_key, log_key, draw_key = jax.random.split(key, 4)
        tables = lsrl.envs.random_mdp(mdp_key, 10)
        env = lsrl.envs.finite_mdp(tables.transition, tables.reward, horizon=30)
        policy = lsrl.linear_policy(
            lsrl.features.tabular(10), jax.random.normal(policy_key, (3, 10)), ()
        )
        estimate = lsrl.estimate_value(
            policy, lsrl.collect(log_key, env, steps=3000), discount=0.9, key=draw_key
        )
        truth = env.value(policy, discount=0.9)
        return (estimate.low <= truth) & (truth <= estimate.high)

    print(
        f"90% intervals cover the truth in {lsrl.sweep(trial, 200)['result'].mean():.1%} of 200 trials"
    )


def sepsis():
    model = np.load(FOLDER / "icu_sepsis.npz")
    ends = np.arange(716) >= 713
    env = lsrl.envs.finite_mdp(model["tx_mat"], model["r_mat"], initial=model["d_0"], terminal=ends)
    chances = np.where(ends[:, None], 1 / 25, model["expert_policy"])
    expert = lsrl.linear_policy(
        lsrl.features.tabular(716), np.log(chances.T + 1e-30), ()
    ).with_rule(temperature=1)
    rows = []
    for key in keys(10):
        data = lsrl.collect(key, env, steps=200_000, episodes=20_000, policy=expert)
        time, solution = seconds(partial(lsrl.fit, data, discount=1, progress=False))
        rows.append({"fit s": time})
        for name, policy in [("expert", expert), ("learned", solution.policy)]:
            rows[-1][f"{name}, true"] = f"{env.value(policy, discount=1):.4f}"
            rows[-1][name] = f"{lsrl.estimate_value(policy, data, discount=1).value:.4f}"
    print(markdown(rows))


if __name__ == "__main__":
    run_sections(cartpole, public_logs, mountain_car, pendulum, untuned, coverage, sepsis)
