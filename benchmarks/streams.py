"""The figures of docs/streams.md. Name sections to run only those."""

import resource
from functools import partial

import jax
import numpy as np
from common import balanced, best_time, keys, markdown, mean_and_error, run_sections

import jaxlsrl as lsrl

ENV, REVERSED = lsrl.envs.Pendulum(), lsrl.envs.Pendulum(force=-50.0)
FEATURES, KEY = ENV.features(), jax.random.key(0)


def long_stream():
    """1e8 rows in float32, as 500 shuffles of one log, whose one-pass result is then the truth."""
    data, rng = jax.device_get(lsrl.collect(KEY, ENV, steps=200_000)), np.random.default_rng(0)
    stream, peaks = lsrl.stream(data, FEATURES, support=1024), []
    for _ in range(500):
        for rows in np.split(rng.permutation(len(data)), [1, rng.integers(2, len(data))]):
            stream = stream.update(jax.tree.map(lambda x, rows=rows: x[rows], data))
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)
    print(
        f"{stream.moments.counts.sum():.4g} rows; peak MB at 1e7 and 1e8: {peaks[49]:.0f}, {peaks[-1]:.0f}"
    )
    for name, plan in [("SPPI", lsrl.sppi), ("LAM-API", partial(lsrl.lam_api, support=data))]:
        q, truth = (
            plan(m, discount=0.95).policy.q(data.obs)
            for m in (stream.moments, lsrl.summarize(data, FEATURES))
        )
        print(f"{name}: Q within {np.abs(q - truth).max() / np.abs(truth).max():.1e} of one pass")
    for rows, x in [
        ("2e5", lsrl.summarize_stream([data], FEATURES, support=1024)),
        ("1e8", stream),
    ]:
        step = partial(
            lsrl.planners.lam.step, *lsrl.planners.lam.init(x.moments, x.support, discount=0.95)
        )
        print(f"a LAM-API iteration after {rows} rows: {1e3 * best_time(step):.3f} ms")


def support():
    def trial(key):
        data = lsrl.collect(key, ENV, steps=9000)
        stream = lsrl.stream(data, FEATURES, support=1024, key=key).update(data)
        solutions = {"1,024 states": stream.support, "all 9,000": data}
        return {
            name: balanced(key, lsrl.lam_api(stream.moments, x, discount=0.95).policy)
            for name, x in solutions.items()
        }

    print({name: mean_and_error(x) for name, x in lsrl.sweep(trial, 100).items() if name != "seed"})


def online():
    def trial(key, method):
        def learn(seed, env, **options):
            seeded = jax.random.fold_in(key, seed)
            return lsrl.learn_online(
                seeded, env, FEATURES, discount=0.95, episodes=100, method=method, **options
            )

        def steps(run, episode, env):
            return balanced(key, jax.tree.map(lambda x: x[episode - 1], run.policies), env)

        plain = learn(0, ENV)
        flipped = learn(1, REVERSED, forgetting=0.95, agent=plain.agent)
        return {
            "25": steps(plain, 25, ENV),
            "100": steps(plain, 100, ENV),
            "reversed 100": steps(flipped, 100, REVERSED),
        }

    for method in ("lam", "sppi"):
        results = lsrl.sweep(partial(trial, method=method), 100)
        print(
            method,
            "seeds at 3,000 steps:",
            {k: int((x == 3000).sum()) for k, x in results.items() if k != "seed"},
        )


def priors():
    def trial(key, mass, force, rows):
        source = lsrl.envs.Pendulum(force=force, pole_mass=2 * mass, cart_mass=8 * mass)
        old, new = (
            lsrl.collect(k, env, steps=5000)
            for k, env in zip(jax.random.split(key), (source, ENV), strict=True)
        )
        prior = lsrl.prior_from(lsrl.summarize(old, FEATURES), strength=200)
        moments = lsrl.merge(
            prior, lsrl.summarize(new.replace(weight=np.arange(5000) < rows), FEATURES)
        )
        solutions = {
            "LAM-API": lsrl.lam_api(moments, old, discount=0.95),
            "SPPI": lsrl.sppi(moments, discount=0.95),
        }
        return {name: balanced(key, solution.policy) for name, solution in solutions.items()}

    rows, run = [], jax.jit(jax.vmap(trial, (0, None, None, None)))
    for name, mass, force in [("20% more mass", 1.2, 50.0), ("force reversed", 1.0, -50.0)]:
        for count in (0, 200, 1000, 5000):
            results = run(keys(100), mass, force, count)
            rows.append(
                {"prior": name, "new rows": count}
                | {k: mean_and_error(x) for k, x in results.items()}
            )
    print(markdown(rows))


def sigma_points():
    def distances(key, env, features, discount, steps):
        data = lsrl.collect(key, env, steps=steps)
        lspi, moments = lsrl.lspi(data, features, discount=discount), lsrl.summarize(data, features)
        mixture = lsrl.summarize(data, features, partition=lsrl.partition(key, data, 64))
        variants = {
            "the paper's": lsrl.sppi(moments, discount=discount),
            "fifth order": lsrl.sppi(moments, discount=discount, points=lsrl.fifth_order_points),
            "mixture of 64": lsrl.sppi(mixture, discount=discount),
        }
        errors = {
            name: x.policy.q(data.obs) - lspi.policy.q(data.obs) for name, x in variants.items()
        }
        return {name: float(np.sqrt(np.mean(x**2))) for name, x in errors.items()}

    rows = []
    for name, problem in {
        "pendulum": (ENV, FEATURES, 0.95, 9000),
        "50-state chain": (*lsrl.envs.paper_chain("sppi-50"), 0.9, 20_000),
    }.items():
        trials = [distances(key, *problem) for key in keys(20)]
        rows.append(
            {"problem": name} | {k: float(np.median([x[k] for x in trials])) for k in trials[0]}
        )
    print(markdown(rows))


if __name__ == "__main__":
    run_sections(long_stream, support, online, priors, sigma_points)
