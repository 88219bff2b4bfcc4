"""The automatic fit beside its peers. Usage: automatic.py [section or task ...]

The sections are `tasks`, `further`, `held_back` and `size`. Each fit runs in a new process, so its
CPU time and its memory include compilation. The trees need LightGBM, and "lander" needs Box2D.
"""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from common import markdown
from held_back_tasks import HELD_BACK
from tasks import FURTHER, TASKS

import jaxlsrl as lsrl

EVERY_TASK = TASKS | FURTHER | HELD_BACK
# Medians over the same logs, and CPU seconds, of `trees` below and of d3rlpy 2.8's discrete CQL
# (20,000 steps of 64 rows, rate 5e-4), whose pins need an environment of its own.
PEERS = {
    "maintenance": ("60 (5 s)", "217 (54 s)"),
    "lander": ("-43 (16 s)", "56 (56 s)"),
    "retention": ("79.4 (22 s)", "73.1 (64 s)"),
    "hill": ("0.28 (5 s)", "0.04 (50 s)"),
    "hiv": ("1.0e+07 (6 s)", "5.6e+07 (49 s)"),
    "inventory": ("168 (12 s)", "148 (48 s)"),
    "noisy_cartpole": ("69 (7 s)", "83 (57 s)"),
    "mountain_car": ("-75 (4 s)", "-87 (51 s)"),
    "swing_up": ("-350 (5 s)", "-121 (45 s)"),
}


def automatic(task, table):
    names = {name: name for name in ("action", "reward", "terminal", "episode")}
    data = lsrl.from_table(table, obs=list(task.columns), **names)
    return lsrl.fit(data, discount=task.discount, progress=False).policy.label


def trees(task, table):
    """Fitted Q-iteration on LightGBM, with the action as a column."""
    import lightgbm

    names, actions = list(task.columns), np.array(task.actions)
    levels = pd.get_dummies(table[names]).columns

    def encode(frame):
        return pd.get_dummies(frame[names]).reindex(columns=levels, fill_value=0).to_numpy("f4")

    def q(x):
        each = (np.c_[x, np.full(len(x), a)] for a in range(len(actions)))
        return np.column_stack([model.predict(z, num_threads=1) for z in each])

    rows = np.flatnonzero(table.terminal | (table.episode.shift(-1) == table.episode))
    x, reward, going_on = (
        encode(table),
        table.reward.to_numpy()[rows],
        ~table.terminal.to_numpy()[rows],
    )
    options = {"learning_rate": 0.2, "verbose": -1, "num_threads": 1}
    inputs = np.c_[x, pd.Index(actions).get_indexer(table.action)][rows]
    train = lightgbm.Dataset(inputs, reward, params=options).construct()
    model = lightgbm.train(options, train, 50)
    backups = min(2 / (1 - task.discount), 100 if len(x) < 90_000 else 40) if going_on.any() else 1
    for _ in range(int(backups) - 1):
        ahead = q(x[np.minimum(rows + 1, len(x) - 1)]).max(axis=1)
        train.set_label(reward + task.discount * going_on * ahead)
        model = lightgbm.train(options, train, 50)
    return lambda frame: actions[q(encode(frame)).argmax(axis=1)]


def measure(method, name, seed):
    task = EVERY_TASK[name]
    table, start = task.log(seed), time.process_time()
    policy = method(task, table)
    seconds = time.process_time() - start
    return task.evaluate(policy), seconds


def afresh(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def row(name):
    log = EVERY_TASK[name].evaluate(None)
    ours, seconds = zip(*(afresh(measure, automatic, name, seed) for seed in range(3)), strict=True)
    cells = {"Task": name, "The log": f"{log.value:.3g} ± {log.error:.2g}"}
    if name in PEERS:
        cells |= dict(zip(("Trees", "CQL"), PEERS[name], strict=True))
    else:
        theirs, times = zip(*(measure(trees, name, seed) for seed in range(3)), strict=True)
        cells["Trees"] = f"{np.median([x.value for x in theirs]):.3g} ({np.median(times):.0f} s)"
    cells["fit"] = f"{np.median([x.value for x in ours]):.4g} ({np.median(seconds):.0f} s)"
    cells["Each log"] = ", ".join(f"{x.value:.4g}" for x in ours) + f" ± {ours[0].error:.2g}"
    print(cells, file=sys.stderr, flush=True)
    return cells


def fit_of_size(rows, columns):
    """Episodes of 20 steps, in which the action pushes one column and pays by it."""
    rng = np.random.default_rng(0)
    obs, next_obs = rng.standard_normal((2, rows, columns), np.float32)
    action, step = rng.integers(3, size=rows), np.arange(rows)
    next_obs[:, 0] = 0.8 * obs[:, 0] + 0.3 * (action - 1) + 0.5 * next_obs[:, 0]
    reward = (action - 1) * obs[:, 1] + obs[:, 0] + rng.normal(size=rows)
    fields = obs, action, reward, next_obs, step % 20 == 19
    data, start = lsrl.Transitions(*fields, num_actions=3, episode=step // 20), time.process_time()
    report = lsrl.fit(data, discount=0.9, progress=False).report
    return {
        "Rows": f"{rows:,}",
        "Columns": f"{columns:,}",
        "CPU seconds": round(time.process_time() - start),
        "Peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        "Result": report.verdict,
    }


if __name__ == "__main__":
    asked = sys.argv[1:] or ["tasks", "further", "held_back", "size"]
    for section, names in [("tasks", PEERS), ("further", FURTHER), ("held_back", HELD_BACK)]:
        if chosen := [name for name in names if name in asked or section in asked]:
            print(markdown([row(name) for name in chosen]), flush=True)
    if "size" in asked:
        sizes = [(100_000, 40), (1_000_000, 40), (2000, 1000)]
        print(markdown([afresh(fit_of_size, *size) for size in sizes]))
