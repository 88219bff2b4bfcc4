"""Fares, doses, servers, offers and a ferry: mixed columns, noisy rewards, narrow and wide logs."""

import numpy as np
from scipy.special import expit as logistic

from .base import Task, soften


class Seats(Task):
    """Twelve fares for 30 days of sales. The log is narrow: a rule on the seats left, ± a step."""

    columns = ("seats", "days", "route", "searches", "rival_fare")
    actions, discount = tuple(range(60, 300, 20)), 0.99
    log_episodes, log_steps, eval_episodes, eval_steps = 600, 30, 2000, 30

    def reset(self, rng, n):
        return {
            "seats": rng.integers(30, 60, n),
            "days": np.full(n, 30),
            "route": rng.choice(["beach", "city", "business"], n),
            "searches": rng.lognormal(5, 0.7, n),
            "rival_fare": np.where(rng.random(n) < 0.2, np.nan, rng.normal(150, 25, n)),
        }

    def step(self, rng, state, action):
        fare, route, days = 60 + 20 * action, state["route"], state["days"]
        willing = np.select([route == "beach", route == "city"], [100, 140], 190) + 60 * (days < 8)
        visitors = 3 * (state["searches"] / 150) ** 0.5
        sold = np.minimum(rng.poisson(visitors * logistic((willing - fare) / 25)), state["seats"])
        searches = 150 * (state["searches"] / 150) ** 0.9 * rng.lognormal(0, 0.3, len(fare))
        changed = {"seats": state["seats"] - sold, "days": days - 1, "searches": searches}
        return state | changed, 1.0 * fare * sold, (days <= 1) | (changed["seats"] == 0)

    def behaviour(self, obs):
        usual = np.clip(7 - 2 * (obs.seats / obs.days).to_numpy(), 1, 9)[:, None]
        near = np.exp(-0.5 * (np.arange(12) - usual) ** 2)
        return 0.97 * near / near.sum(axis=1, keepdims=True) + 0.03 / 12


class Dosing(Task):
    """Keep a noisy marker near 100; too low can end the stay. A timid protocol slips on 5%."""

    columns = ("marker", "on_board", "weight", "kidneys", "meal", "ward", "pulse")
    actions, discount = ("hold", "low", "medium", "high"), 0.95
    log_episodes, log_steps, eval_episodes, eval_steps = 300, 48, 1000, 100

    def reset(self, rng, n):
        return {
            "marker": rng.lognormal(5.2, 0.25, n),
            "on_board": np.zeros(n),
            "weight": rng.normal(80, 15, n).clip(45),
            "kidneys": rng.choice(["normal", "impaired"], n, p=[0.75, 0.25]),
            "meal": rng.random(n) < 0.2,
            "ward": rng.choice(list("ABCDE"), n),
            "pulse": rng.normal(75, 10, n),
        }

    def step(self, rng, state, action):
        n, kept = len(action), np.where(state["kidneys"] == "impaired", 0.7, 0.45)
        drug = kept * state["on_board"] + np.array([0, 1, 2, 4])[action] * 80 / state["weight"]
        marker = state["marker"] + 0.12 * (220 - state["marker"]) + 25 * state["meal"] - 6 * drug
        marker = (marker * rng.lognormal(0, 0.05, n)).clip(20)
        crisis = rng.random(n) < 0.5 * logistic((55 - marker) / 5)
        reward = 1 - 3 * np.log(marker / 100) ** 2 - 30 * crisis + 0.5 * rng.normal(size=n)
        changed = {"marker": marker, "on_board": drug, "meal": rng.random(n) < 0.2}
        return state | changed | {"pulse": rng.normal(75, 10, n)}, reward, crisis

    def behaviour(self, obs):
        return soften(np.digitize(obs.marker, [120, 160, 220]), 4, 0.05)


class Servers(Task):
    """Start or stop a server as two queues and the hour change. Whole numbers; a random log."""

    columns = ("urgent", "routine", "servers", "hour")
    actions, discount = ("stop", "keep", "start"), 0.95
    log_episodes, log_steps, eval_episodes, eval_steps = 150, 96, 1000, 120

    def reset(self, rng, n):
        return dict(
            zip(self.columns, rng.integers([0, 0, 1, 0], [3, 8, 7, 24], (n, 4)).T, strict=True)
        )

    def step(self, rng, state, action):
        servers = np.clip(state["servers"] + action - 1, 1, 8)
        load = 1 + 0.7 * np.sin(2 * np.pi * state["hour"] / 24)
        urgent = state["urgent"] + rng.poisson(1.5 * load)
        routine = state["routine"] + rng.poisson(3 * load)
        capacity = rng.poisson(1.5 * servers)
        routine = np.clip(routine - np.maximum(capacity - urgent, 0), 0, 40)
        urgent = np.clip(urgent - capacity, 0, 20)
        cost = 2 * urgent + 0.3 * routine + 1.5 * servers + 2 * (action == 2)
        state = dict(
            zip(self.columns, (urgent, routine, servers, (state["hour"] + 1) % 24), strict=True)
        )
        return state, -cost, np.zeros(len(action), bool)

    def behaviour(self, obs):
        return np.full((len(obs), 3), 1 / 3)


class Offers(Task):
    """One of eight offers for each visitor, with rare, heavy-tailed sales. The log favours two."""

    EXTRA = tuple(f"extra_{i}" for i in range(10))
    columns = ("age", "income", "segment", "mobile", *EXTRA)
    actions, discount = tuple(f"offer_{x}" for x in "abcdefgh"), 0.9
    log_episodes, log_steps, eval_episodes, eval_steps = 20_000, 1, 100_000, 1

    def reset(self, rng, n):
        state = {name: rng.standard_t(3, n) for name in self.EXTRA}
        return state | {
            "age": rng.integers(18, 80, n),
            "income": np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(10.5, 0.8, n)),
            "segment": rng.choice(["new", "loyal", "lapsed", "staff"], n, p=[0.4, 0.35, 0.2, 0.05]),
            "mobile": rng.random(n) < 0.6,
        }

    def step(self, rng, state, action):
        n, rich = len(action), np.nan_to_num(np.log(state["income"]) - 10.5)
        young, lapsed = (45 - state["age"]) / 20, state["segment"] == "lapsed"
        appeal = [0.4, 0.2 + 0.6 * young, 0.8 * rich, 1.6 * lapsed - 0.5, -0.5, -0.2]
        appeal += [state["mobile"] * young - 0.2, 0.5 - young**2]
        chosen = np.column_stack(np.broadcast_arrays(*appeal))[np.arange(n), action]
        bought = rng.random(n) < logistic(chosen - 1.7 + 0.3 * rich)
        return state, bought * rng.lognormal(3, 0.7, n), np.ones(n, bool)

    def behaviour(self, obs):
        return soften((obs.age < 35).to_numpy(int), 8, 0.4)


class Ferry(Task):
    """Steer across a gusty river to a pier, past a rock. The log's pilot is half random."""

    columns = ("across", "along", "heading", "current", "radio")
    actions, discount = ("left", "straight", "right"), 0.97
    log_episodes, log_steps, eval_episodes, eval_steps = 500, 80, 1000, 120

    def reset(self, rng, n):
        start = rng.uniform([0, -0.3, -0.5, 0.2, 0], [0.05, 0.3, 0.5, 0.7, 1], (n, 5))
        return dict(zip(self.columns, start.T, strict=True))

    def step(self, rng, state, action):
        n, x = len(action), state["across"]
        heading = np.clip(state["heading"] + 0.3 * (action - 1) + 0.05 * rng.normal(size=n), -2, 2)
        drift = state["current"] * 4 * (x * (1 - x)).clip(0) + 0.15 * rng.normal(size=n)
        x, y = x + 0.04 * np.cos(heading), state["along"] + 0.04 * (np.sin(heading) + drift)
        wrecked = (np.hypot(x - 0.55, y - 0.15) < 0.1) | (abs(y) > 1) | (x < -0.2)
        reward = (
            10 * (x >= 1) * np.exp(-((y / 0.15) ** 2)) - 10 * wrecked + rng.normal(-0.1, 0.2, n)
        )
        changed = {"across": x, "along": y, "heading": heading, "radio": rng.random(n)}
        return state | changed, reward, wrecked | (x >= 1)

    def behaviour(self, obs):
        error = np.arctan2(-obs.along, 1.1 - obs.across) - obs.heading
        return soften(np.digitize(error, [-0.15, 0.15]), 3, 0.5)
