"""What the benchmark scripts share."""

import sys
import time
from pathlib import Path

import jax
import numpy as np

import jaxlsrl as lsrl

sys.path.insert(0, str(Path(__file__).parent / "baseline"))  # its files import each other by name

METHODS = ("sppi", "lam", "lspi")
NAMES = {"sppi": "SPPI", "lam": "LAM-API", "lspi": "LSPI"}


def seconds(function):
    """How long one call takes, and its result."""
    start = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - start, result


def best_time(function, budget=1.5):
    """The fastest of the calls that fit in `budget` seconds; at least one."""
    time.sleep(0.15)  # OpenBLAS's threads spin for 0.1 s after their work, slowing whatever follows
    times = [seconds(function)[0]]
    while sum(times) + min(times) < budget and len(times) < 50:
        times.append(seconds(function)[0])
    return min(times)


def keys(count, seed=0):
    return jax.random.split(jax.random.key(seed), count)


def mean_and_error(values, digits=0):
    values = np.asarray(values, float)
    error = values.std(ddof=1) / np.sqrt(values.size)
    return f"{values.mean():.{digits}f} ± {error:.{digits}f}"


def markdown(rows):
    """A list of dicts as a table."""
    cells = [[f"{x:.3g}" if isinstance(x, float) else str(x) for x in row.values()] for row in rows]
    lines = [list(rows[0]), ["---"] * len(rows[0]), *cells]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def balanced(key, policy, env=None, episodes=1):
    """The mean number of steps for which the policy keeps the pendulum up."""
    return lsrl.evaluate(key, env or lsrl.envs.Pendulum(), policy, episodes=episodes).lengths.mean()


def read_acrobot(path):
    import pandas as pd

    return lsrl.from_table(
        pd.read_csv(path),
        obs=[f"state_feature_{i}" for i in range(6)],
        action="action",
        reward="reward",
        terminal=lambda table: table["reward"] == 0,
        episode="episode_id",
        time="transition_number",
    )


def run_sections(*sections):
    """Runs the functions named on the command line, or all of them."""
    by_name = {section.__name__: section for section in sections}
    for name in [x for x in sys.argv[1:] if x in by_name] or by_name:
        print(f"\n## {name}\n", flush=True)
        by_name[name]()
