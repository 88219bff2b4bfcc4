"""How often `estimate_value` holds the truth, and how often it decides.

    python benchmarks/estimates.py [tasks] [trials] [finite] [sepsis PATH] [large] [TASK...]

"sepsis" needs the path of ICU-Sepsis's dynamics.npz. Run "large" alone, for its memory figure.
"""

import copy
import resource
import sys
from pathlib import Path

import jax
import numpy as np
from common import keys, markdown, run_sections, seconds
from tasks import TASKS

import jaxlsrl as lsrl

TRAINING_LOG, FRESH_LOGS = 100, (21, 22, 23)  # seeds; the last log's propensities are left out

# The best known gain over the log, and how many episodes measure a true value.
BEST_GAIN = {"hiv": 54e6, "inventory": 111, "retention": 17, "maintenance": 25, "noisy_cartpole": 80, "lander": 62, "hill": 0.5, "mountain_car": 45, "swing_up": 490}  # fmt: skip
EPISODES = {"hiv": 40, "inventory": 2000, "retention": 40_000, "maintenance": 3000, "noisy_cartpole": 200, "lander": 100, "hill": 2000, "mountain_car": 1500, "swing_up": 400}  # fmt: skip


def always(action):
    return lambda obs: np.full(len(obs), action)


def pump_and_catch(obs):
    energy = obs.spin**2 / 2 + 15 * (obs.cos - 1)
    catch = np.where(5 * np.arctan2(obs.sin, obs.cos) + obs.spin > 0, -2, 2)
    return np.where(obs.cos > 0.85, catch, np.where(energy * obs.spin < 0, 2, -2))


# For the tasks that have no rule of their own.
RULES = {
    "hill": lambda obs: 1 * (obs.speed > 0),
    "mountain_car": lambda obs: np.where(obs.speed > 0, 2, 0),
    "swing_up": pump_and_catch,
}
BAD = {
    "hiv": always("PI"),
    "inventory": always(28),
    "retention": always("call"),
    "maintenance": always("wait"),
    "noisy_cartpole": lambda obs: 1 * (obs.angle < 0),
    "lander": always(0),
    "hill": lambda obs: 1 * ((obs.speed > 0) & (obs.position < -0.3)),
    "mountain_car": lambda obs: np.where(obs.speed > 0, 0, 2),
    "swing_up": lambda obs: np.where(obs.spin > 0, -2, 2),
}


def read(task, seed, propensity=None):
    names = {"action": "action", "reward": "reward", "terminal": "terminal", "episode": "episode"}
    return lsrl.from_table(task.log(seed), obs=task.columns, **names, propensity=propensity)


def learn(name):
    task = TASKS[name]
    return lsrl.fit(read(task, TRAINING_LOG), discount=task.discount, progress=False).policy


def policies_for(name):
    task = TASKS[name]
    return {
        "learned": learn(name),
        "rule": RULES.get(name) or task.reference,
        "likeliest": lambda obs: np.array(task.actions)[task.behaviour(obs).argmax(axis=1)],
        "bad": BAD[name],
    }


def true_values(name, policies):
    """From the log's start states, until a thousandth of the discounted sum is left."""
    task, far = TASKS[name], copy.copy(TASKS[name])
    far.reset, far.eval_steps = task.log_reset, int(np.log(1e-3) / np.log(task.discount))
    acting = {k: getattr(x, "label", x) for k, x in policies.items()}
    values = {k: far.evaluate(x, episodes=EPISODES[name]).value for k, x in acting.items()}
    return values | {"log": far.evaluate(None, episodes=3 * EPISODES[name]).value}


def cases_of(name):
    """For each log and policy: two intervals hold, the gain is large, is decided, is misjudged."""
    task, policies = TASKS[name], policies_for(name)
    truth, cases = true_values(name, policies), []
    for seed in FRESH_LOGS:
        data = read(task, seed, None if seed == FRESH_LOGS[-1] else "propensity")
        for policy, x in lsrl.estimate_value(policies, data, discount=task.discount).items():
            value, gain = truth[policy], truth[policy] - truth["log"]
            side, large = (
                int(x.gain_low > 0) - int(x.gain_high < 0),
                4 * abs(gain) >= BEST_GAIN[name],
            )
            holds = x.low <= value <= x.high, x.gain_low <= gain <= x.gain_high
            cases.append([*holds, large, large and side * gain > 0, side * gain < 0])
            print(f"{name} {seed} {policy}: value {value:.4g}, gain {gain:+.4g}; {x}", flush=True)
    return np.array(cases, int)


def tasks():
    cases = {name: cases_of(name) for name in [x for x in sys.argv if x in TASKS] or TASKS}
    cases["all"] = np.concatenate(list(cases.values()))
    rows = []
    for name, found in cases.items():
        value, gain, large, decided, wrong = found.sum(axis=0)
        rows.append({"Task": name, "Value held": f"{value} of {len(found)}", "Gain held": f"{gain} of {len(found)}", "Large gains decided": f"{decided} of {large}", "Wrong side": wrong})  # fmt: skip
    print("\n" + markdown(rows))


def trials(rows=2000, count=200):
    """Randomised one-step trials of 3 actions and 12 covariates, beside importance sampling."""

    def mean_reward(x, action):
        return 2 + x[:, 0] + x[:, 1] ** 2 / 2 + (action == 1) * x[:, 2] + (action == 2) * x[:, 3]

    def policy(x):
        return np.where(x[:, 2] > 0, 1, 2 * (x[:, 3] > 0))

    truth, found = 2.5 + 1.5 / np.sqrt(2 * np.pi), []
    for seed in range(count):
        rng = np.random.default_rng(seed)
        x, action = rng.normal(size=(rows, 12)), rng.integers(3, size=rows)
        reward, chances = mean_reward(x, action) + rng.normal(size=rows), np.full(rows, 1 / 3)
        data = lsrl.Transitions(
            x, action, reward, x, np.ones(rows), num_actions=3, propensity=chances
        )
        e = jax.tree.map(float, lsrl.estimate_value(policy, data, discount=0))
        plain = 2 * 1.645 * (3 * (policy(x) == action) * reward).std() / rows**0.5
        holds = e.low <= truth <= e.high, e.gain_low <= truth - 2.5 <= e.gain_high
        found.append([*holds, (e.high - e.low) / plain])
    value, gain, width = np.mean(found, axis=0)
    print(f"Of {count} trials, {value:.1%} hold the value and {gain:.1%} the gain.")
    print(f"The interval is {width:.2f} times as wide as importance sampling's.")


def finite():
    """Random MDPs of 10 states, with logs of 3,000 steps."""

    def trial(key):
        mdp_key, policy_key, log_key = jax.random.split(key, 3)
        tables = lsrl.envs.random_mdp(mdp_key, 10)
        env = lsrl.envs.finite_mdp(tables.transition, tables.reward, horizon=30)
        weights = jax.random.normal(policy_key, (3, 10))
        policy = lsrl.linear_policy(lsrl.features.tabular(10), weights, ())
        x = lsrl.estimate_value(policy, lsrl.collect(log_key, env, steps=3000), discount=0.9)
        value = env.value(policy, discount=0.9)
        gain = value - env.value(None, discount=0.9)
        return (x.low <= value) & (value <= x.high), (x.gain_low <= gain) & (gain <= x.gain_high)

    value, gain = jax.jit(jax.vmap(trial))(keys(200))
    print(f"Of 200 trials, {value.mean():.1%} hold the value and {gain.mean():.1%} the gain.")


def sepsis(count=10):
    """Logs of 20,000 episodes of ICU-Sepsis's expert, and the policies learned from them."""
    path = next((Path(x) for x in sys.argv if x.endswith(".npz")), None)
    if path is None:
        return print("Skipped: no path was given.")
    model, ends = np.load(path), np.arange(716) >= 713
    env = lsrl.envs.finite_mdp(model["tx_mat"], model["r_mat"], initial=model["d_0"], terminal=ends)
    chances = np.log(np.where(ends[:, None], 1 / 25, model["expert_policy"]).T + 1e-30)
    expert = lsrl.linear_policy(lsrl.features.tabular(716), chances, ()).with_rule(temperature=1)
    rows = []
    for key in keys(count):
        data = lsrl.collect(key, env, steps=200_000, episodes=20_000, policy=expert)
        policies = {"expert": expert, "learned": lsrl.fit(data, discount=1, progress=False).policy}
        rows.append({})
        for name, x in lsrl.estimate_value(policies, data, discount=1).items():
            rows[-1][f"{name}, true"] = f"{env.value(policies[name], discount=1):.3f}"
            rows[-1][name] = f"{x.value:.3f} in [{x.low:.3f}, {x.high:.3f}]"
    print(markdown(rows))


def large():
    """About 200,000 rows of 30 columns, with no propensities; compilation included."""
    task = TASKS["retention"]
    data = read(task, FRESH_LOGS[0])
    took, _ = seconds(lambda: lsrl.estimate_value(task.reference, data, discount=task.discount))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{len(data):,} rows took {took:.1f} s, and the process {peak:.2f} GB at most.")


if __name__ == "__main__":
    run_sections(tasks, trials, finite, sepsis, large)
