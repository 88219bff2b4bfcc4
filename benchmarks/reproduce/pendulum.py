"""The inverted pendulum."""

import jax
import numpy as np
from common import METHODS, NAMES, balanced, mean_and_error

import jaxlsrl as lsrl
from reproduce import output

STUDY_SIZES = np.arange(50, 1001, 50)
# Read from Figures 6 and 7 of the LAM-API paper, at these numbers of episodes.
PUBLISHED_SIZES = (50, 100, 200, 400, 1000)
PUBLISHED = {
    "steps": {"lspi": (1165, 2010, 2540, 2750, 2995), "lam": (2280, 2882, 2997, 2999, 3000)},
    "iterations": {"lspi": (10.9, 9.4, 8.9, 8.3, 6.4), "lam": (6.7, 5.1, 4.5, 4.3, 4.3)},
}


def learning_curve(env, sizes, methods):
    """A trial that fits each planner to the first N episodes of one log, and rolls each out once."""

    def trial(key):
        log_key, test_key = jax.random.split(key)
        data, features = lsrl.collect(log_key, env, steps=9300, episodes=1000), env.features()

        def fits(size):
            rows, options = (
                data.replace(weight=data.episode < size),
                {"discount": 0.95, "history": False},
            )
            solutions = [lsrl.fit(rows, features, method=m, **options) for m in methods]
            return jax.tree.map(
                lambda *x: jax.numpy.stack(x), *[(s.policy, s.iterations) for s in solutions]
            )

        policies, iterations = jax.lax.map(fits, sizes)
        test_keys = jax.random.split(test_key, iterations.shape)
        return {
            "steps": jax.vmap(jax.vmap(lambda k, p: balanced(k, p, env)))(test_keys, policies),
            "iterations": iterations,
        }

    return trial


def study_trial():
    return learning_curve(lsrl.envs.Pendulum(noise="gaussian"), STUDY_SIZES, METHODS)


def curves(results, name, methods):
    """For each planner, an array of (sizes, trials)."""
    return dict(zip(methods, np.array(results[name]).T, strict=True))


def draw(name, sizes, by_method, **labels):
    lsrl.plot.learning_curves(
        sizes, {NAMES[m]: x for m, x in by_method.items()}, xlabel="training episodes", **labels
    )
    output.picture(name)


def sppi_figure_3():
    sizes, methods = np.array([10, 25, 50, 100, 200, 400, 1000]), METHODS
    steps = curves(
        lsrl.sweep(learning_curve(lsrl.envs.Pendulum(), sizes, methods), 200), "steps", methods
    )
    draw("sppi_3", sizes, steps, ylabel="steps balanced", xscale="log")
    rows = [
        {"episodes": n} | {NAMES[m]: mean_and_error(x[i]) for m, x in steps.items()}
        for i, n in enumerate(sizes)
    ]
    output.table("sppi_3", rows)


def lam_figures_6_and_7():
    results = lsrl.sweep(study_trial(), 100)
    for name, measure, label, digits in [
        ("lam_6", "steps", "steps balanced", 0),
        ("lam_7", "iterations", "iterations", 1),
    ]:
        measured = curves(results, measure, METHODS)
        draw(name, STUDY_SIZES, measured, ylabel=label)
        rows = []
        for i, size in enumerate(STUDY_SIZES):
            rows.append({"episodes": size})
            for method in METHODS:
                rows[-1][NAMES[method]] = mean_and_error(measured[method][i], digits)
                if published := PUBLISHED[measure].get(method):
                    value = dict(zip(PUBLISHED_SIZES, published, strict=True)).get(size, "")
                    rows[-1][f"{NAMES[method]}, published"] = value
        output.table(name, rows)
