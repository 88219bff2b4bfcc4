"""Time and peak memory at the library's limits. Run each section in a process of its own."""

import resource
import time
from functools import partial

import numpy as np
from common import run_sections, seconds
from plain import sparse_lspi
from tasks import TASKS

import jaxlsrl as lsrl


def peak():
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB"


def many_sizes():
    """1,000 fits of different sizes, each followed by a policy call of a new size."""
    rng, start, features = (
        np.random.default_rng(0),
        time.perf_counter(),
        lsrl.envs.Pendulum.features(),
    )
    for batch, rows in enumerate(rng.choice(np.arange(1000, 10_001), 1000, replace=False), 1):
        obs, action = rng.normal(size=(rows, 2)), rng.integers(3, size=rows)
        after = 0.9 * obs + 0.1 * action[:, None]
        data = lsrl.Transitions(obs, action, -(after**2).sum(axis=1), after, num_actions=3)
        lsrl.fit(data, features, discount=0.9).policy.action(obs[:batch])
    print(f"1,000 sizes: {time.perf_counter() - start:.0f} s, {peak()}")


def largest_table():
    """20 million unknowns, from a million rows."""
    rng, states, rows = np.random.default_rng(0), 5_000_000, 1_000_000
    state = 25 * rng.integers(states // 25, size=(2, rows))
    data = lsrl.Transitions(
        state[0], rng.integers(4, size=rows), -rng.random(rows), state[1], num_actions=4
    )
    for method in ("lspi", "fqi"):
        fit = partial(lsrl.fit, data, lsrl.features.tabular(states), method=method, discount=0.9)
        print(method, *seconds(lambda fit=fit: repr(fit())), peak(), flush=True)


def busy_pair():
    """20 million rows of one state and action."""
    rows = 20_400_000
    action, state = (np.arange(rows) % 51 == 0).astype(np.int32), np.zeros(rows, np.int32)
    rewards = np.float32([9.99, 10])
    data = lsrl.Transitions(state, action, rewards[action], state, state == 0, num_actions=2)
    q = lsrl.lspi(data, lsrl.features.tabular(1000), discount=0.9).policy.q(0)
    print(f"relative error {np.abs(q / rewards - 1).max():.0e}, {peak()}")


def tiles():
    """The textbook mountain car, beside LSPI by a sparse product and a dense solve in SciPy."""
    task, features = TASKS["mountain_car"], lsrl.features.tiles([-1.2, -0.07], [0.6, 0.07], 10, 8)
    names = {name: name for name in ("action", "reward", "terminal", "episode")}
    data = lsrl.from_table(task.log(0, 10_000), obs=task.columns, **names)

    def in_scipy():
        here, there = (
            np.asarray(lsrl.features.base.evaluate(features, x).indices)
            for x in (data.obs, data.next_obs)
        )
        arrays = here, np.asarray(data.action), np.asarray(data.reward), there
        shape = 3, features(data.obs[0]).size
        weights = sparse_lspi(*arrays, 0.99 * ~np.asarray(data.terminal), shape, ridge=1.0)
        return lsrl.linear_policy(features, weights, (2,))

    fits = {
        x: lambda x=x: lsrl.fit(data, features, method=x, discount=0.99).policy
        for x in ("lspi", "fqi")
    }
    for name, fit in (fits | {"SciPy": in_scipy}).items():
        (cold, policy), warm = seconds(fit), seconds(fit)[0]
        total = task.evaluate(lambda frame, policy=policy: policy.label(frame.to_numpy())).total
        print(f"{name}: first call {cold:.1f} s, then {warm:.1f} s; return {total:.0f}")


if __name__ == "__main__":
    run_sections(many_sizes, largest_table, busy_pair, tiles)
