"""Tasks of clinics and businesses."""
# ruff: noqa: RUF012  (columns are lists, since a data frame takes a tuple as one name)

import functools

import numpy as np
import pandas as pd

from .base import Task, soften


class HIV(Task):
    """Ernst et al. 2006, from the unhealthy steady state (jittered by 10%); random treatment."""

    columns = ["T1", "T2", "T1_infected", "T2_infected", "virus", "effectors"]
    actions, discount = ["none", "RTI", "PI", "both"], 0.98
    log_episodes, log_steps, eval_episodes, eval_steps = 30, 200, 40, 250

    def reset(self, rng, n):
        start = [163573, 5, 11945, 46, 63919, 24] * np.exp(0.1 * rng.normal(size=(n, 6)))
        return dict(zip(self.columns, start.T, strict=True))

    def step(self, rng, state, action, dt=0.025):
        e1, e2 = 0.7 * (action % 2), 0.3 * (action // 2)
        t1, t2, i1, i2, v, e = (state[name] for name in self.columns)
        k1, k2, burst = dt * 8e-7 * (1 - e1), dt * 1e-4 * (1 - 0.34 * e1), dt * 70 * (1 - e2)
        for _ in range(round(5 / dt)):  # semi-implicit Euler: stable, and keeps counts positive
            t1 = (t1 + dt * 1e4) / (1 + dt * 0.01 + k1 * v)
            t2 = (t2 + dt * 31.98) / (1 + dt * 0.01 + k2 * v)
            a, b, death = k1 * t1, k2 * t2, 1 + dt * 0.7 + dt * 1e-5 * e
            i1, i2 = (i1 + a * v) / death, (i2 + b * v) / death
            i = i1 + i2
            v = (v + burst * i) / (1 + dt * 13 + a + b)
            e = e + dt + dt * e * (0.3 * i / (i + 100) - 0.25 * i / (i + 500) - 0.1)
        reward = 1e3 * e - 0.1 * v - 2e4 * e1**2 - 2e3 * e2**2
        return (
            dict(zip(self.columns, (t1, t2, i1, i2, v, e), strict=True)),
            reward,
            np.zeros(len(v), bool),
        )

    def behaviour(self, obs):
        return np.full((len(obs), 4), 0.25)

    def reference(self, obs):
        """Always both drugs: the clinical default, far from the optimum."""
        return np.full(len(obs), "both")


class Inventory(Task):
    """Order 0, 2, ... 28 units, which arrive tomorrow. The log is a noisy order-up-to-30 rule."""

    columns = ["stock", "weekday", "demand_index"]
    actions, discount = list(range(0, 30, 2)), 0.95
    log_episodes, log_steps, eval_episodes, eval_steps = 200, 100, 1000, 120
    DAYS = np.array(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])
    MEAN, CAPACITY = np.array([6, 6, 7, 8, 12, 16, 9]), 50
    PRICE, COST, DELIVERY, HOLDING, STOCKOUT = 5, 3, 6, 0.3, 1

    def reset(self, rng, n):
        day = rng.integers(7, size=n)
        return {
            "stock": rng.integers(5, 25, n),
            "day": day,
            "weekday": self.DAYS[day],
            "demand_index": rng.normal(size=n),
        }

    def _day(self, stock, order, demand):
        sold = np.minimum(stock, demand)
        reward = (
            self.PRICE * sold
            - self.COST * order
            - self.DELIVERY * (order > 0)
            - self.HOLDING * (stock - sold)
            - self.STOCKOUT * (demand - sold)
        )
        return np.minimum(stock - sold + order, self.CAPACITY), reward

    def step(self, rng, state, action):
        index, day = state["demand_index"], (state["day"] + 1) % 7
        demand = rng.poisson(self.MEAN[state["day"]] * np.exp(0.3 * index))
        stock, reward = self._day(state["stock"], 2 * action, demand)
        index = 0.8 * index + 0.6 * rng.normal(size=len(day))
        state = {"stock": stock, "day": day, "weekday": self.DAYS[day], "demand_index": index}
        return state, reward, np.zeros(len(day), bool)

    def behaviour(self, obs):
        wanted = np.clip(30 - obs.stock.to_numpy(), 0, 28)[:, None]
        near = np.exp(-0.5 * ((np.array(self.actions) - wanted) / 4) ** 2)
        return 0.95 * near / near.sum(axis=1, keepdims=True) + 0.05 / 15

    @functools.cached_property
    def _optimum(self):
        grid, demand = np.linspace(-3, 3, 25), np.arange(70)
        drift = np.exp(-0.5 * ((grid - 0.8 * grid[:, None]) / 0.6) ** 2)
        drift /= drift.sum(axis=1, keepdims=True)
        mean = (self.MEAN[:, None] * np.exp(0.3 * grid))[..., None]
        chance = np.exp(demand * np.log(mean) - mean - np.log(np.maximum(demand, 1)).cumsum())
        stock, reward = self._day(*np.ix_(np.arange(51), self.actions, demand))
        reward, value = np.einsum("wzd,sad->wzsa", chance, reward), np.zeros((7, 25, 51))
        moves = np.tensordot(chance, np.eye(51)[stock], (2, 2)).reshape(7, 25, -1, 51)
        for _ in range(150):
            ahead = drift @ np.roll(value, -1, axis=0)
            q = reward + self.discount * (moves @ ahead[..., None]).reshape(reward.shape)
            value = q.max(axis=-1)
        return 2 * q.argmax(axis=-1)

    def reference(self, obs):
        """The optimum, by value iteration with the demand index on a grid."""
        index = np.clip(np.round(4 * obs.demand_index.to_numpy() + 12), 0, 24).astype(int)
        return self._optimum[pd.Index(self.DAYS).get_indexer(obs.weekday), index, obs.stock]


class Retention(Task):
    """Monthly contact with customers; about 200,000 rows. Only the `relevant` columns matter."""

    relevant = ["engagement", "basket_value", "plan", "open_ticket", "discounts_used"]
    CATEGORIES = {
        "region": 8,
        "channel": 5,
        "device": 3,
        "payment": 4,
        "language": 3,
        "industry": 10,
    }
    MONEY, FLAGS = [f"money_{i}" for i in range(6)], [f"flag_{i}" for i in range(5)]
    NUMBERS = [f"score_{i}" for i in range(8)]
    columns = [*relevant, *CATEGORIES, *MONEY, *FLAGS, *NUMBERS]
    actions, discount = ["none", "email", "discount", "call"], 0.9
    log_episodes, log_steps, eval_episodes, eval_steps = 28500, 12, 20000, 45

    def reset(self, rng, n):
        state = {
            "engagement": rng.beta(2, 2, n),
            "basket_value": rng.lognormal(4, 0.8, n),
            "plan": rng.choice(["basic", "plus", "business"], n, p=[0.5, 0.3, 0.2]),
            "open_ticket": rng.random(n) < 0.15,
            "discounts_used": np.zeros(n, int),
        }
        for name, count in self.CATEGORIES.items():
            share = 1 / np.arange(1, count + 1)
            state[name] = rng.choice(
                [f"{name}_{i}" for i in range(count)], n, p=share / share.sum()
            )
        state |= {name: rng.lognormal(4, 1.5, n) for name in self.MONEY}
        state |= {name: rng.random(n) < 0.5 / (1 + i) for i, name in enumerate(self.FLAGS)}
        state |= {name: rng.normal(size=n) for name in self.NUMBERS}
        for name in ["money_0", "money_1", "score_0", "score_1"]:
            state[name][rng.random(n) < 0.15] = np.nan
        return state

    def step(self, rng, state, action):
        e, ticket, used = state["engagement"], state["open_ticket"], state["discounts_used"]
        email, discount, call, n = action == 1, action == 2, action == 3, len(e)
        lift = discount * np.where(state["plan"] == "basic", 0.25, 0.03) * 0.5**used
        bought = rng.random(n) < 0.03 + 0.3 * e + lift
        spent = bought * state["basket_value"] * rng.lognormal(-0.125, 0.5, n)
        reward = spent * (1 - 0.3 * discount) - 0.5 * email - 8 * call
        ticket = ticket & (rng.random(n) > np.where(call, 0.9, 0.15))
        churn = rng.random(n) < 0.03 + 0.2 * (1 - e) ** 2 + 0.25 * ticket
        push = email * np.where(e < 0.5, 0.08, -0.08) + 0.15 * call * (state["plan"] == "business")
        changed = {
            "engagement": np.clip(0.9 * e + 0.035 + push + 0.06 * rng.normal(size=n), 0, 1),
            "open_ticket": ticket | (rng.random(n) < 0.08),
            "discounts_used": used + discount,
        }
        for name in self.NUMBERS[:4]:
            changed[name] = 0.8 * state[name] + 0.6 * rng.normal(size=n)
        return state | changed, reward, churn

    def behaviour(self, obs):
        rules = [
            obs.open_ticket & (obs.basket_value > 60),
            obs.engagement < 0.25,
            obs.engagement < 0.6,
        ]
        return soften(np.select(rules, [3, 2, 1], 0), 4, 0.2)

    def reference(self, obs):
        """A good rule, written with knowledge of the simulator."""
        value, e = obs.basket_value, obs.engagement
        call = (obs.open_ticket & (value > 35)) | (
            (obs.plan == "business") & (value > 70) & (e < 0.85)
        )
        discount = (obs.plan == "basic") & (obs.discounts_used < 1) & (e > 0.42) & (e < 0.7)
        return np.select([call, discount, e < 0.5], ["call", "discount", "email"], "none")


class Maintenance(Task):
    """Wear brings failures. The log's expert acts too early, and slips on 1% of steps."""

    columns = ["wear", "load", "repairs", "age", "temperature"]
    actions, discount = ["wait", "repair", "replace"], 0.97
    log_episodes, log_steps, eval_episodes, eval_steps = 100, 200, 1000, 200

    def __init__(self, epsilon=0.01):
        self.epsilon = epsilon

    def reset(self, rng, n):
        load, zeros = rng.uniform(0.5, 1.5, n), np.zeros(n, int)
        return {
            "wear": rng.uniform(0, 0.3, n),
            "load": load,
            "repairs": zeros,
            "age": zeros,
            "temperature": 50 + 10 * load + 3 * rng.normal(size=n),
        }

    def step(self, rng, state, action):
        n, load = len(action), state["load"]
        wear = state["wear"] * np.array([1, 0.3, 0])[action]
        repairs = np.where(action == 2, 0, state["repairs"] + (action == 1))
        failed = rng.random(n) < 0.5 / (1 + np.exp(-12 * (wear - 0.95)))
        reward = 10 * (1 - 0.4 * wear) - np.array([0, 15, 60])[action] - 300 * failed
        wear = wear + rng.gamma(2, 0.015, n) * load * (1 + 0.3 * repairs)
        state = {
            "wear": wear * ~failed,
            "load": load,
            "repairs": repairs * ~failed,
            "age": (state["age"] + 1) * ~(failed | (action == 2)),
            "temperature": 50 + 10 * load + 3 * rng.normal(size=n),
        }
        return state, reward, np.zeros(n, bool)

    def _rule(self, obs, wear, repairs):
        return np.where(obs.wear < wear, 0, np.where(obs.repairs < repairs, 1, 2))

    def behaviour(self, obs):
        return soften(self._rule(obs, 0.4, 2), 3, self.epsilon)

    def reference(self, obs):
        """A better rule of the same form, chosen by hand."""
        return np.array(self.actions)[self._rule(obs, 0.55, 4)]
