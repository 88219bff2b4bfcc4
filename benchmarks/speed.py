"""`make bench`: our planners beside the NumPy baseline, in one run. Name sections to run only those.

Set MUSHROOM_PYTHON to an interpreter that has MushroomRL to time its LSPI too. On a GPU machine
the same run measures the GPU, and `batches` then reports fits a second on 4,096 logs.
"""

import gc
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from common import METHODS, NAMES, best_time, keys, markdown, run_sections, seconds
from reproduce.pendulum import study_trial

import jaxlsrl as lsrl

# isort: split
import planners  # the baseline, which `common` puts on the path
import workloads

BASELINE = {"sppi": planners.sppi, "lam": planners.lam_api, "lspi": planners.lspi}
RIDGE = 1e-3
BASELINE_BYTES = 6e9  # larger feature arrays, with the baseline's copies of them, exceed memory


def ours(workload):
    data = lsrl.Transitions(*workload[:5], num_actions=workload.num_actions)
    return data, lsrl.features.rbf(workload.centers, workload.width)


def machine_rates(dtype):
    """The measured operations a second of a large matrix product, and bytes a second of a sum."""
    square, long = jnp.ones((2048, 2048), dtype), jnp.ones(50_000_000, dtype)
    product, total = jax.jit(partial(jnp.matmul, precision="highest")), jax.jit(jnp.sum)
    return 2 * 2048**3 / best_time(lambda: product(square, square)), long.nbytes / best_time(
        lambda: total(long), 0.5
    )


def floor(method, rows, n, actions, iterations, rates, itemsize):
    """The least time for the work that any implementation must do: the products and the solves."""
    unknowns = n if method == "lam" else actions * n
    operations = 2 * rows * n**2 * 2 + iterations * 2 / 3 * unknowns**3
    passes = 0 if method == "sppi" else iterations
    return max(operations / rates[0], passes * rows * n * itemsize / rates[1])


def compare(name, workload, discount, rates, budget=1.5):
    (data, features), count, n = ours(workload), len(workload.obs), len(workload.centers) + 1
    probe = workload.obs[:10_000]
    for method in METHODS:
        fit = partial(lsrl.fit, method=method, discount=discount, ridge=RIDGE)
        cold, solution = seconds(partial(fit, data, features))
        warm, iterations = best_time(partial(fit, data, features), budget), int(solution.iterations)
        jitted = jax.jit(fit).lower(data, features).compile()
        usage = jitted.memory_analysis()
        least = floor(
            method, count, n, workload.num_actions, iterations, rates, data.reward.itemsize
        )
        row = {
            "workload": name,
            "planner": NAMES[method],
            "cold s": cold,
            "warm ms": round(1e3 * warm, 1),
        }
        row |= {
            "ms / iteration": round(1e3 * warm / iterations, 2),
            "peak MB": round(usage.temp_size_in_bytes / 1e6),
        }
        row |= {
            "× floor": round(warm / least, 1),
            "baseline ms": "",
            "speed-up": "",
            "inside a jit": "",
            "Q difference": "",
        }
        if 16 * count * n < BASELINE_BYTES:

            def baseline(method=method):
                return BASELINE[method](*workload.design(), discount, RIDGE)

            time, (weights, steps) = seconds(baseline)
            time = min(time, best_time(baseline, budget)) if time < budget else time
            q = planners.rbf(probe, workload.centers, workload.width) @ weights.T
            difference = f"{np.abs(solution.policy.q(probe) - q).max() / np.abs(q).max():.0e}"
            row |= {"baseline ms": round(1e3 * time, 1), "speed-up": round(time / warm, 1)}
            if warm < budget:
                inside = best_time(partial(jitted, data, features), budget)
                row["inside a jit"] = round(time / inside, 1)
            row["Q difference"] = difference if steps < 25 else "unsettled"
        yield row
        gc.collect()


def show(rows):
    """Prints the table row by row, since the large ones take a while."""
    for i, row in enumerate(rows):
        print("\n".join(markdown([row]).splitlines()[2 if i else 0 :]), flush=True)


def fits():
    def rows():
        rates = machine_rates(jnp.float32)
        yield from compare("pendulum", workloads.pendulum(0), 0.95, rates, 0.5)
        yield from compare("plane", workloads.plane(0), 0.9, rates, 2.5)
        with jax.enable_x64(True):
            yield from compare(
                "plane, float64", workloads.plane(0), 0.9, machine_rates(jnp.float64)
            )

    show(rows())
    if python := os.environ.get("MUSHROOM_PYTHON"):
        subprocess.run([python, Path(__file__).with_name("mushroom.py")], check=True)


def vary(**changes):
    ((name, values),) = changes.items()
    rates = machine_rates(jnp.float32)
    labels = {
        x: f"{x**2 + 1:,} features" if name == "grid" else f"{x:,} {name.removeprefix('num_')}"
        for x in values
    }
    show(
        row
        for x in values
        for row in compare(labels[x], workloads.plane(0, **{name: x}), 0.9, rates, 1.0)
    )


def rows():
    vary(rows=[1000, 10_000, 1_000_000, 10_000_000])


def features():
    vary(grid=[3, 6, 18, 31])


def actions():
    vary(num_actions=[2, 10, 25])


def batches():
    logs = [workloads.pendulum(seed) for seed in range(100)]
    longest, gaussians = max(len(log.obs) for log in logs), ours(logs[0])[1]

    def padded(log):
        *columns, weight = (
            np.pad(x, [(0, longest - len(x))] + [(0, 0)] * (x.ndim - 1))
            for x in (*log[:5], np.ones(len(log.obs)))
        )
        return lsrl.Transitions(*columns, num_actions=3, weight=weight)

    stacked, table = jax.tree.map(lambda *x: jnp.stack(x), *map(padded, logs)), []
    for method in METHODS:
        fit = partial(lsrl.fit, features=gaussians, method=method, discount=0.95, ridge=RIDGE)

        def trial(key, log, fit=fit):
            return fit(jax.tree.map(lambda x: x[log], stacked)).policy.weights

        calls = {
            "vmap": partial(jax.vmap(fit), stacked),
            "jit(vmap)": partial(jax.jit(jax.vmap(fit)), stacked),
            "sweep": partial(lsrl.sweep, trial, 1, {"log": range(100)}, progress=False),
        }
        base = best_time(lambda m=method: [BASELINE[m](*log.design(), 0.95, RIDGE) for log in logs])
        table.append({"100 pendulum fits": NAMES[method], "baseline ms": round(1e3 * base)})
        for name, call in calls.items():
            cold, warm = seconds(call)[0], best_time(call)
            table[-1] |= {
                f"{name} cold s": cold,
                f"{name} ms": round(1e3 * warm),
                f"{name} speed-up": round(base / warm, 1),
            }
        if jax.default_backend() != "cpu":
            many = partial(jax.vmap(fit), jax.tree.map(lambda x: x[np.arange(4096) % 100], stacked))
            many()
            table[-1]["fits a second"] = round(4096 / best_time(many))
    print(markdown(table))

    policies = jax.tree.map(
        lambda x: jnp.concatenate([x] * 10),
        jax.vmap(partial(lsrl.fit, features=gaussians, method="lam", discount=0.95))(
            stacked
        ).policy,
    )
    run = jax.vmap(lambda key, policy: lsrl.evaluate(key, lsrl.envs.Pendulum(), policy, episodes=1))
    falling = jax.tree.map(lambda x: 0 * x if x is policies.weights else x, policies)
    cold = seconds(partial(run, keys(1000), policies))[0]
    warm, early = (best_time(partial(run, keys(1000), x)) for x in (policies, falling))
    base = best_time(partial(workloads.balancing_steps, 0, np.asarray(policies.weights, float)), 3)
    print(
        f"1,000 rollouts: cold {cold:.1f} s, warm {1e3 * warm:.0f} ms, baseline {1e3 * base:.0f} ms, speed-up {base / warm:.1f}"
    )
    jitted = partial(jax.jit(run), keys(1000), policies)
    jitted()
    print(f"inside a jit: speed-up {base / best_time(jitted):.1f}")
    alone = partial(
        lsrl.evaluate,
        keys(1)[0],
        lsrl.envs.Pendulum(),
        jax.tree.map(lambda x: x[0], policies),
        episodes=1000,
    )
    alone()
    print(f"1,000 episodes of one policy: speed-up {base / best_time(alone):.1f}")
    print(f"1,000 rollouts that all fall at once: {1e3 * early:.1f} ms")


def sppi():
    workload = workloads.plane(0)
    whole, (_, steps) = seconds(lambda: planners.textbook_lspi(*workload.design(), 0.9, RIDGE))
    fit = partial(lsrl.fit, *ours(workload), method="sppi", discount=0.9, ridge=RIDGE)
    fit()
    print(
        f"textbook LSPI: {whole:.2f} s, {1e3 * whole / steps:.0f} ms an iteration; a whole SPPI fit is {whole / best_time(fit):.0f}× faster"
    )
    for count in (1000, 100_000, 10_000_000):
        data, gaussians = ours(workloads.plane(0, count))
        problem, state = lsrl.planners.sppi.init(
            lsrl.summarize(data, gaussians), discount=0.9, ridge=RIDGE
        )
        lsrl.planners.sppi.step(problem, state)
        time = best_time(partial(lsrl.planners.sppi.step, problem, state), 0.5)
        print(
            f"an SPPI iteration at {count:,} rows: {1e3 * time:.2f} ms, {whole / steps / time:.0f}× faster"
        )
    usage = jax.jit(lsrl.summarize).lower(data, gaussians).compile().memory_analysis()
    print(
        f"summarize on {count:,} rows needs {usage.temp_size_in_bytes / 1e6:.0f} MB beyond its input"
    )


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
    run_sections(fits, batches, sppi, study, rows, features, actions)
