"""`make bench`: the library beside NumPy and SciPy, in one run. Name sections to run only those.

SEED chooses the sizes. Set MUSHROOM_PYTHON to an interpreter that has MushroomRL to time its LSPI
too. On a GPU machine the same run measures the GPU, and `batches` then reports fits a second.
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import plain
from common import METHODS, NAMES, best_time, keys, run_sections, seconds
from reproduce.pendulum import study_trial
from side_by_side import SEED, about, compare, show

import jaxlsrl as lsrl

# isort: split
import planners  # the baseline, which `common` puts on the path
import workloads

BASELINE = {"sppi": planners.sppi, "lam": planners.lam_api, "lspi": planners.lspi}
RIDGE = 1e-3


def ours(workload):
    data = lsrl.Transitions(*workload[:5], num_actions=workload.num_actions)
    return data, lsrl.features.rbf(workload.centers, workload.width)


def plane(rows=100_000, **sizes):
    return workloads.plane(SEED, about(rows), **sizes)


def planned(name, workload, discount=0.9, **options):
    """A row for each planner. The results are Q at some states, if the baseline converged."""
    probe = planners.rbf(workload.obs[:200], workload.centers, workload.width)
    name = f"{name}, {len(workload.obs):,} × {probe.shape[1]} × {workload.num_actions}"
    for method in METHODS:

        def fit(data, features, method=method):
            solution = lsrl.fit(data, features, method=method, discount=discount, ridge=RIDGE)
            return solution.policy.weights

        def baseline(method=method):
            weights, steps = BASELINE[method](*workload.design(), discount, RIDGE)
            return weights if steps < 25 else None

        arguments = f"{NAMES[method]}, {name}", fit, partial(ours, workload), baseline
        yield compare(*arguments, view=lambda weights: probe @ weights.T, **options)


def fits():
    """Each call's name ends in rows × features × actions."""
    pendulum = workloads.pendulum(SEED, about(1000))
    show(x for args in [("pendulum", pendulum, 0.95), ("plane", plane())] for x in planned(*args))
    if python := os.environ.get("MUSHROOM_PYTHON"):
        subprocess.run([python, Path(__file__).with_name("mushroom.py")], check=True)


def rows():
    show(x for size in (1000, 10_000, 1_000_000) for x in planned("plane", plane(size)))


def features():
    show(x for size in (3, 6, 18) for x in planned("plane", plane(grid=size)))


def actions():
    show(x for size in (2, 10, 25) for x in planned("plane", plane(num_actions=size)))


def widest():
    show(planned("plane", plane(grid=31), float64=False))


def pendulum_logs(count):
    logs = [workloads.pendulum(SEED + seed) for seed in range(count)]
    longest = max(len(log.obs) for log in logs)

    def padded(log):
        *columns, weight = (
            np.pad(x, [(0, longest - len(x))] + [(0, 0)] * (x.ndim - 1))
            for x in (*log[:5], np.ones(len(log.obs)))
        )
        return lsrl.Transitions(*columns, num_actions=3, weight=weight)

    return logs, jax.tree.map(lambda *x: jnp.stack(x), *map(padded, logs))


def batches():
    (logs, stacked), gaussians = pendulum_logs(100), lsrl.envs.Pendulum.features()

    def row(method):
        fit = partial(lsrl.fit, features=gaussians, method=method, discount=0.95, ridge=RIDGE)

        def baseline():
            for log in logs:
                BASELINE[method](*log.design(), 0.95, RIDGE)

        def trial(key, log):
            return fit(jax.tree.map(lambda x: x[log], stacked)).policy.weights

        name = f"{NAMES[method]}, 100 pendulum logs under vmap"
        cells = compare(name, jax.vmap(fit), lambda: [stacked], baseline, 1.5, float64=False)
        sweep = partial(lsrl.sweep, trial, 1, {"log": range(100)}, progress=False)
        sweep()
        cells["sweep"] = f"{cells['baseline ms'] / 1e3 / best_time(sweep):.1f}×"
        if jax.default_backend() != "cpu":
            many = partial(jax.vmap(fit), jax.tree.map(lambda x: x[np.arange(4096) % 100], stacked))
            many()
            cells["fits a second"] = round(4096 / best_time(many))
        return cells

    show(map(row, METHODS))


def rollouts():
    env, count = lsrl.envs.Pendulum(), about(1000) // 20 * 20
    fit = partial(lsrl.fit, features=env.features(), method="lam", discount=0.95)
    learned = jax.vmap(fit)(pendulum_logs(20)[1]).policy

    def row(policies):
        episodes, chosen = count // policies, np.arange(policies) % 20
        batch = jax.tree.map(lambda x: x[chosen if policies > 1 else 0], learned)
        weights = np.asarray(learned.weights, float)[chosen.repeat(episodes)]

        def run(key, policy):
            return lsrl.evaluate(key, env, policy, episodes=episodes).lengths

        def baseline():
            workloads.balancing_steps(0, weights)

        call, key = (jax.vmap(run), keys(policies)) if policies > 1 else (run, keys(1)[0])
        name = f"{policies:,} policies × {episodes:,} episodes"
        return compare(name, call, lambda: (key, batch), baseline, 1.0, float64=False)

    show(map(row, (1, 20, count)))


def others():
    """FQI, `lstd`, `summarize`, streams, tile coding and tables, beside `plain.py`."""
    log, rng = plane(), np.random.default_rng(SEED)
    probe = planners.rbf(log.obs[:200], log.centers, log.width)
    options, cuts = {"discount": 0.9, "ridge": RIDGE}, range(0, len(log.obs) - 8000, 8000)

    def dense(name, call, baseline, arguments=lambda: ours(log)):
        return compare(name, call, arguments, baseline, view=lambda x: probe @ x.T, float64=False)

    def streamed(batches, features):
        return lsrl.summarize_stream(batches, features).moments

    def plain_moments(parts):
        sum(plain.moments(*part.design()) for part in parts)

    def sparse(name, obs, next_obs, features):
        data = lsrl.Transitions(obs, log.action, log.reward, next_obs, num_actions=4)
        here, there = (lsrl.features.base.evaluate(features, x) for x in (obs, next_obs))
        arrays = np.asarray(here.indices), log.action, log.reward, np.asarray(there.indices)
        baseline = partial(plain.sparse_lspi, *arrays, np.full(len(obs), 0.9), (4, here.size), 0.1)

        def call(data):
            return lsrl.lspi(data, features, discount=0.9, ridge=0.1).policy.weights

        return compare(name, call, lambda: [data], baseline, float64=False)

    def table():
        yield dense(
            "fqi, 50 backups",
            lambda *x: lsrl.fqi(*x, **options, max_iterations=50).policy.weights,
            lambda: plain.fqi(*log.design(), 0.9, RIDGE, 50),
        )
        yield dense(
            "lstd",
            lambda *x: lsrl.lstd(*x, **options).weights,
            lambda: plain.lstd(*log.design(), 0.9, RIDGE),
        )
        yield dense("summarize", lsrl.summarize, partial(plain_moments, [log]))
        parts = [workloads.Workload(*(x[i : i + 8000] for x in log[:5]), *log[5:]) for i in cuts]
        yield dense(
            f"a stream of {len(parts)} batches",
            streamed,
            partial(plain_moments, parts),
            lambda: ([ours(part)[0] for part in parts], ours(log)[1]),
        )
        tiles = lsrl.features.tiles([0, 0], [1, 1], 8, 6)
        yield sparse("lspi, 6 tilings of 8 × 8", log.obs, log.next_obs, tiles)
        states = about(5000)
        here, there = rng.integers(states, size=(2, len(log.obs)))
        yield sparse(f"lspi, {states:,} states", here, there, lsrl.features.tabular(states))

    show(table())


def iterations():
    """LSPI and LAM-API revisit only the rows whose action changed, so later iterations are cheap."""
    workload, options = plane(), {"discount": 0.9, "ridge": RIDGE}
    (data, gaussians), modules = ours(workload), lsrl.planners
    moments = lsrl.summarize(data, gaussians)
    starts = {
        "SPPI": modules.sppi.init(moments, **options),
        "LAM-API": modules.lam.init(moments, data, **options),
        "LSPI": modules.lspi.init(data, gaussians, **options),
    }

    def row(name):
        (problem, state), cells = starts[name], {"ms for iteration": name}
        for count in range(1, 9):
            step = partial(modules.lspi.step, problem, state)
            state = step()
            cells[str(count)] = round(1e3 * best_time(step, 0.2), 1)
        return cells

    show(map(row, starts))
    whole, (_, steps) = seconds(lambda: planners.textbook_lspi(*workload.design(), 0.9, RIDGE))
    print(f"textbook LSPI: {1e3 * whole / steps:.0f} ms for each iteration")


def study():
    run = partial(lsrl.sweep, study_trial(), 100, progress=False)
    print(f"the LAM-API paper's pendulum study: {seconds(run)[0]:.1f} s with compilation")
    if jax.default_backend() != "cpu":
        print(f"and warm: {best_time(run):.2f} s")
    program = """
import time; start = time.perf_counter()
import numpy as np, jaxlsrl as lsrl, workloads
log = workloads.pendulum(0)
lsrl.fit(lsrl.Transitions(*log[:5], num_actions=3), lsrl.envs.Pendulum.features(), method="{}", discount=0.95)
print(f"import and a first pendulum fit, {}: {{time.perf_counter() - start:.1f}} s")"""
    for method in METHODS:
        subprocess.run(
            [sys.executable, "-c", program.format(method, NAMES[method])],
            cwd=Path(workloads.__file__).parent,
            check=True,
        )


if __name__ == "__main__":
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, {os.cpu_count()} cores")
    run_sections(
        fits, batches, rollouts, others, iterations, study, rows, features, actions, widest
    )
