"""`make demo`: all three planners on the pendulum, over 100 vmapped seeds."""

from functools import partial

import jax
from common import METHODS, NAMES, balanced, keys, markdown, mean_and_error, seconds

import jaxlsrl as lsrl

env = lsrl.envs.Pendulum()
logs = jax.vmap(partial(lsrl.collect, env=env, steps=9500, episodes=1000))(keys(100))
rows = []
for method in METHODS:
    fit_all = partial(
        jax.vmap(partial(lsrl.fit, features=env.features(), method=method, discount=0.95)), logs
    )
    cold, warm = seconds(fit_all)[0], seconds(fit_all)
    steps = jax.vmap(balanced)(keys(100, seed=1), warm[1].policy)
    rows.append(
        {
            "planner": NAMES[method],
            "steps balanced (of 3000)": mean_and_error(steps),
            "iterations": mean_and_error(warm[1].iterations, 1),
            "first call, s": cold,
            "then, ms a fit": warm[0] * 10,
        }
    )
print("100 seeds, each with 1,000 random episodes\n\n" + markdown(rows))
