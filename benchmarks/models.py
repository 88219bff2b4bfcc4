"""The figures of docs/models.md. Name sections to run only those: `models.py goals options`."""

import dataclasses
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from common import balanced, keys, markdown, mean_and_error, run_sections

import jaxlsrl as lsrl

MAZE = lsrl.envs.Maze()
CHAIN = lsrl.envs.paper_chain("sppi-20")[0]


def timed(function):
    """The wall-clock and the CPU seconds of one call, and its result."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = jax.block_until_ready(function())
    return np.array([time.perf_counter() - wall, time.process_time() - cpu]), result


def maze_log(key, rows):
    return lsrl.collect(key, lsrl.envs.Maze(horizon=20), steps=rows, start=MAZE.anywhere)


def nearness(position, goal):
    return jnp.exp(-((position[..., :2] - goal) ** 2).sum(axis=-1) / (2 * MAZE.reward_width**2))


def goals(count=1000, rows=100_000, states=3000):
    """The vmap's time includes compiling. Fits are timed on 10 goals, unless --all is given."""
    data, features = maze_log(jax.random.key(0), rows), MAZE.features(jax.random.key(1))
    targets = jax.vmap(MAZE.anywhere)(keys(count, seed=2))[:, :2]
    support, fitted = data.obs[:: rows // states][:states], count if "--all" in sys.argv else 10

    def from_summary():
        moments = lsrl.summarize(data, features)

        def plan(goal):
            reward = lambda obs, action: nearness(obs, goal)  # noqa: E731
            return lsrl.lam_api(moments, support, discount=0.9, reward=reward, history=False).policy

        return jax.vmap(plan)(targets)

    @jax.jit
    def fit(data, goal):
        relabelled = data.replace(reward=nearness(data.obs, goal))
        return lsrl.fit(relabelled, features, method="lam", discount=0.9, history=False).policy

    @jax.jit
    def summarize_again(data, goal):
        moments = lsrl.summarize(data.replace(reward=nearness(data.obs, goal)), features)
        return lsrl.lam_api(moments, support, discount=0.9, history=False).policy

    def score(policy, goal):
        env, acting = lsrl.envs.Maze(goal=goal), policy and policy.with_rule(epsilon=0.2)
        result = lsrl.evaluate(jax.random.key(3), env, acting, episodes=100, start=MAZE.anywhere)
        return result.returns.mean() / MAZE.horizon

    def row(name, seconds, policies):
        scores = [score(policy, goal) for policy, goal in zip(policies, targets[:10], strict=False)]
        return {
            "plans": name,
            "seconds": seconds[0],
            "CPU seconds": seconds[1],
            "mean reward": mean_and_error(scores, 2),
        }

    seconds, batch = timed(from_summary)
    table = [
        row(
            "one summary, one vmap",
            seconds,
            [jax.tree.map(lambda x, i=i: x[i], batch) for i in range(10)],
        )
    ]
    for name, plan in (
        ("a fit each", fit),
        ("a summary each, with the same support", summarize_again),
    ):
        jax.block_until_ready(plan(data, targets[0]))
        seconds, policies = timed(lambda plan=plan: [plan(data, goal) for goal in targets[:fitted]])
        table.append(row(name, seconds * count / fitted, policies))
    print(markdown([*table, row("random actions", (0.0, 0.0), [None] * 10)]))


def noisy_features(key, states, noise=190):
    """A constant, nine Gaussians along the chain, and noise that is drawn anew at each visit."""
    useful = lsrl.features.dense(lsrl.features.rbf(np.linspace(0, 19, 9), width=19 / 8), states)
    return jnp.hstack([useful, jax.random.normal(key, (len(states), noise))])


def penalties(logs=20):
    optimal = CHAIN.value(
        jax.nn.one_hot(CHAIN.optimal_q(discount=0.9).argmax(axis=1), 2), discount=0.9
    )
    settings = [{"l1": x} for x in (1.0, 0.5, 2.0)] + [{}]
    settings += [{"ridge": x} for x in (0.01, 1.0, 100.0)]
    shares = []
    for key in keys(logs):
        log_key, noise_key, test_key = jax.random.split(key, 3)
        walk = lsrl.collect(log_key, dataclasses.replace(CHAIN, horizon=10), steps=1000)
        phi = noisy_features(noise_key, jnp.concatenate([walk.obs, walk.next_obs]))
        data = walk.replace(obs=phi[:1000], next_obs=phi[1000:])
        moments = lsrl.summarize(data, lsrl.features.precomputed())
        seen = noisy_features(test_key, jnp.repeat(CHAIN.states, 200))

        def share(setting, moments=moments, data=data, seen=seen):
            model = lsrl.linear_action_model(moments, **setting)
            chances = lsrl.lam_api(model, data, discount=0.9).policy.probabilities(seen)
            return CHAIN.value(chances.reshape(20, -1, 2).mean(axis=1), discount=0.9) / optimal

        shares.append([share(setting) for setting in settings])
    print(
        markdown(
            [
                {
                    "penalty": setting or "the default ridge",
                    "logs within 5%": f"{(x >= 0.95).sum()} of {logs}",
                    "share of the optimal value": mean_and_error(x, 3),
                }
                for setting, x in zip(settings, np.array(shares).T, strict=True)
            ]
        )
    )


def low_rank(logs=10, n=50, rank=3, rows=1000):
    """The squared error in F, as a share of its square, where the true F has a low rank."""
    errors = []
    for rng in map(np.random.default_rng, range(logs)):
        F = rng.normal(size=(n, rank)) @ rng.normal(size=(rank, n)) / n
        obs, zeros = rng.normal(size=(rows, n)), np.zeros(rows, int)
        data = lsrl.Transitions(
            obs,
            zeros,
            rng.normal(size=rows),
            obs @ F.T + 0.5 * rng.normal(size=obs.shape),
            num_actions=1,
        )
        moments = lsrl.summarize(data, lsrl.features.precomputed())
        settings = [{"low_rank": 1.0}, {}, *({"ridge": x} for x in (10.0, 100.0, 300.0, 1000.0))]
        fits = [np.asarray(lsrl.linear_action_model(moments, **x).F[0]) for x in settings]
        errors.append([((x - F) ** 2).sum() / (F**2).sum() for x in fits])
    print(
        markdown(
            [
                {"penalty": x or "the default ridge", "error": mean_and_error(error, 3)}
                for x, error in zip(settings, np.array(errors).T, strict=True)
            ]
        )
    )


def tasks():
    """For each task: its discount, a log and features from a key, and a policy's score."""
    chain, powers = lsrl.envs.paper_chain("lam-50")
    pendulum = lsrl.envs.Pendulum()
    best = chain.value(
        jax.nn.one_hot(chain.optimal_q(discount=0.9).argmax(axis=1), 2), discount=0.9
    )
    return {
        "chain": (
            0.9,
            lambda key: (
                lsrl.collect(key, dataclasses.replace(chain, horizon=10), steps=5000),
                powers,
            ),
            lambda key, policy: chain.value(policy, discount=0.9) / best,
        ),
        "pendulum": (
            0.95,
            lambda key: (lsrl.collect(key, pendulum, steps=500), pendulum.features()),
            lambda key, policy: balanced(key, policy, episodes=5) / pendulum.horizon,
        ),
        "maze": (
            0.9,
            lambda key: (maze_log(key, 20_000), MAZE.features(jax.random.fold_in(key, 1))),
            lambda key, policy: (
                lsrl.evaluate(key, MAZE, policy, episodes=50, start=MAZE.anywhere).returns.mean()
                / MAZE.horizon
            ),
        ),
    }


def compare(variants, logs=20):
    """A table of scores, with each variant's paired difference from the first of its group."""
    columns = {}
    for name, (discount, log, score) in tasks().items():
        scores = []
        for key in keys(logs):
            log_key, plan_key, score_key = jax.random.split(key, 3)
            data, features = log(log_key)
            model = lsrl.linear_action_model(lsrl.summarize(data, features))
            policies = variants(plan_key, model, data, discount)
            scores.append([[score(score_key, x) for x in group.values()] for group in policies])
        columns[name] = [
            mean_and_error(x, 2)
            if i == 0
            else "+" * bool(x.mean() >= group[0].mean()) + mean_and_error(x - group[0], 2)
            for group in np.array(scores).transpose(1, 2, 0)
            for i, x in enumerate(group)
        ]
    names = [name for group in policies for name in group]
    print(
        markdown(
            [
                {"": name} | {task: x[i] for task, x in columns.items()}
                for i, name in enumerate(names)
            ]
        )
    )


def support():
    def variants(key, model, data, discount):
        def plan(support):
            return lsrl.lam_api(model, support, discount=discount, history=False).policy

        groups, shuffled = [], np.random.default_rng(0).permutation(np.asarray(data.obs))
        for real in (shuffled[: 2 * model.f.shape[1]], shuffled[:500]):
            first = plan(real)
            by_chance = lsrl.generated_support(key, model, real, steps=4)
            by_policy = lsrl.generated_support(
                key, model, real, steps=4, policy=first.with_rule(epsilon=0.2)
            )
            name = "500 real states" if groups else "2n real states"
            groups.append(
                {
                    name: first,
                    "and 4 random steps from each": plan(by_chance),
                    "and 4 steps of their policy": plan(by_policy),
                }
            )
        return groups

    compare(variants)


def lookahead():
    def variants(key, model, data, discount):
        def policies(name, **options):
            solution = lsrl.lam_api(model, data.obs[:2000], discount=discount, **options)
            deeper = {
                f"{k} steps": lsrl.lookahead(model, solution, steps=k, discount=discount)
                for k in (2, 4)
            }
            return {name: solution.policy} | deeper

        return [policies("LAM-API's policy"), policies("after one iteration", max_iterations=1)]

    compare(variants)


def options(discount=0.9):
    """FQI's backups from Q = 0, until every state's value is within 1% of its final one."""
    table, rows = lsrl.features.tabular(104), []
    for goal, slip in (((9, 9), 0.0), ((7, 9), 0.0), ((9, 9), 1 / 3), ((7, 9), 1 / 3)):
        rooms, to_doorways = lsrl.envs.four_rooms(goal, slip)
        rooms, starts = dataclasses.replace(rooms, horizon=5), ~np.asarray(rooms.terminal)
        optimal = np.asarray(rooms.optimal_q(discount=discount).max(axis=1))[starts]
        row = {"goal": goal, "slip": f"{slip:.2f}"}
        both = lsrl.envs.with_options(rooms, to_doorways, discount=discount)
        for name, env in (("primitive actions", rooms), ("with options", both)):
            data = lsrl.collect(jax.random.key(0), env, steps=200_000)
            solution = lsrl.fqi(data, table, discount=discount, max_iterations=100)
            tried = np.asarray(solution.policy.tried)
            values = np.where(tried, solution.history.weights, -np.inf).max(axis=1)[:, starts]
            near = np.abs(values / values[-1] - 1).max(axis=1) < 0.01
            row[name] = (
                f"{near.argmax() + 1} (final error {np.abs(values[-1] - optimal).max():.1g})"
            )
        rows.append(row)
    print(markdown(rows))


if __name__ == "__main__":
    run_sections(goals, penalties, low_rank, support, lookahead, options)
