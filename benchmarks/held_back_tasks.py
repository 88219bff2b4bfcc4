"""Five more simulators, in the form of `tasks`, that played no part in choosing any default."""

import numpy as np
from scipy.special import expit as logistic
from tasks import Task, soften


class Battery(Task):
    """Buy and sell power at prices that spike. The log follows a timetable, and slips on 10%."""

    columns = ("charge", "price", "hour", "season", "humidity")
    actions, discount = (-2, -1, 0, 1, 2), 0.97
    log_episodes, log_steps, eval_episodes, eval_steps = 200, 96, 1000, 170

    def _market(self, rng, hour, mood, season):
        n, evening = len(hour), np.exp(-0.5 * ((hour - 18) / 2.5) ** 2)
        price = (30 + np.where(season == "winter", 45, 20) * evening) * np.exp(0.35 * mood)
        price *= np.where(rng.random(n) < 0.02, 4, 1)
        fields = {"hour": hour, "mood": mood, "season": season}
        return fields | {"price": price, "humidity": rng.beta(5, 2, n)}

    def reset(self, rng, n):
        season = rng.choice(["winter", "summer", "mild"], n)
        market = self._market(rng, rng.integers(24, size=n), rng.normal(size=n), season)
        return market | {"charge": rng.uniform(0, 10, n)}

    def step(self, rng, state, action):
        n, charge = len(action), np.clip(state["charge"] + action - 2, 0, 10)
        bought = charge - state["charge"]
        reward = -state["price"] * bought * np.where(bought > 0, 1.05, 0.95) - bought**2
        mood = 0.85 * state["mood"] + 0.53 * rng.normal(size=n)
        market = self._market(rng, (state["hour"] + 1) % 24, mood, state["season"])
        return market | {"charge": 0.998 * charge}, reward, np.zeros(n, bool)

    def behaviour(self, obs):
        return soften(np.select([obs.hour < 7, obs.hour.between(16, 21)], [3, 1], 2), 5, 0.1)


class Tutor(Task):
    """Set the next exercise's level. Skill is seen through noise, and the bored leave. A wide log."""

    columns = ("score", "streak", "minutes", "course", "device", "last_level")
    actions, discount = (1, 2, 3, 4, 5, 6), 0.95
    log_episodes, log_steps, eval_episodes, eval_steps = 2000, 40, 4000, 80

    def reset(self, rng, n):
        skill = rng.uniform(0.5, 4, n)
        return {
            "skill": skill,
            "score": skill + 0.4 * rng.normal(size=n),
            "streak": np.zeros(n, int),
            "minutes": rng.lognormal(2, 0.9, n),
            "course": rng.choice(["algebra", "french", "music"], n),
            "device": rng.choice(["phone", "tablet", "laptop", "kiosk"], n),
            "last_level": np.full(n, np.nan),
        }

    def step(self, rng, state, action):
        n, level = len(action), action + 1.0
        gap = level + 0.7 * (state["course"] == "algebra") - state["skill"]
        right = rng.random(n) < logistic(1 - 1.5 * gap)
        skill = state["skill"] + 0.12 * right * np.exp(-0.5 * (gap - 0.7) ** 2)
        streak = np.where(right, state["streak"].clip(0) + 1, state["streak"].clip(None, 0) - 1)
        left = rng.random(n) < 0.02 + 0.05 * (-streak).clip(0, 5) + 0.08 * (gap < -1.5)
        changed = {"skill": skill, "streak": streak, "last_level": level}
        changed["score"] = 0.7 * state["score"] + 0.3 * (skill + 0.8 * rng.normal(size=n))
        changed["minutes"] = rng.lognormal(2, 0.9, n)
        return state | changed, right * level, left

    def behaviour(self, obs):
        return np.full((len(obs), 6), 1 / 6)


class Irrigation(Task):
    """Water a field for 20 weeks; only the harvest pays. The log's farmer overwaters, narrowly."""

    columns = ("week", "moisture", "growth", "forecast", "soil", "wind")
    actions, discount = ("dry", "light", "soak"), 0.99
    log_episodes, log_steps, eval_episodes, eval_steps = 800, 20, 3000, 20

    def _weather(self, rng, n):
        return {"forecast": rng.beta(1, 3, n), "wind": rng.weibull(1.5, n)}

    def reset(self, rng, n):
        field = {"week": np.zeros(n, int), "moisture": rng.uniform(0.3, 0.7, n)}
        field |= {"growth": np.zeros(n), "soil": rng.choice(["sand", "loam", "clay"], n)}
        return field | self._weather(rng, n)

    def step(self, rng, state, action):
        n, soil, week = len(action), state["soil"], state["week"] + 1
        rain = (rng.random(n) < state["forecast"]) * rng.gamma(3, 0.08, n)
        kept = np.select([soil == "sand", soil == "loam"], [0.65, 0.78], 0.88)
        moisture = np.minimum(kept * state["moisture"] + rain + 0.14 * action, 1.2)
        thirst = 0.35 + 0.25 * np.exp(-0.5 * ((week - 11) / 3) ** 2)
        growth = state["growth"] + np.exp(-0.5 * ((moisture - thirst) / 0.2) ** 2)
        reward = (week == 20) * 5 * growth * rng.lognormal(0, 0.1, n) - 0.8 * action
        changed = {"week": week, "moisture": moisture, "growth": growth}
        return state | changed | self._weather(rng, n), reward, week == 20

    def behaviour(self, obs):
        return soften(2 - np.digitize(obs.moisture, [0.45, 0.65]), 3, 0.08)


class Arrears(Task):
    """Chase debts of very unequal size. The log escalates by the calendar, and slips on 30%."""

    columns = ("balance", "months", "rating", "employed", "promises", "region", "calls", "tenure")
    actions, discount = ("wait", "letter", "call", "settle", "sue"), 0.95
    log_episodes, log_steps, eval_episodes, eval_steps = 8000, 18, 30_000, 60

    def reset(self, rng, n):
        quality = rng.normal(size=n)
        return {
            "quality": quality,
            "balance": rng.lognormal(6.3, 1.0, n),
            "months": np.ones(n, int),
            "rating": np.where(rng.random(n) < 0.15, np.nan, 600 + 60 * quality),
            "employed": rng.random(n) < 0.65,
            "promises": np.zeros(n, int),
            "region": rng.choice(list("NESW"), n),
            "calls": np.zeros(n, int),
            "tenure": rng.exponential(5, n),
        }

    def step(self, rng, state, action):
        n, employed, months = len(action), state["employed"], state["months"]
        effect = [0, 0.5, 1.3 - 0.35 * state["calls"], 2.2, 0.3 + 2.5 * employed]
        effect = np.column_stack(np.broadcast_arrays(*effect))[np.arange(n), action]
        odds = -3.2 + 0.7 * state["quality"] + 0.6 * employed + 0.4 * state["promises"]
        paid = rng.random(n) < logistic(odds + effect - 0.08 * months)
        reward = paid * state["balance"] * np.where(action == 3, 0.5, 1)
        changed = {"months": months + 1, "calls": state["calls"] + (action == 2)}
        changed["promises"] = state["promises"] + (action == 2) * (rng.random(n) < 0.3)
        changed["employed"] = employed ^ (rng.random(n) < 0.04)
        ended = paid | (action == 4) | (months >= 18)
        return state | changed, reward - np.array([0, 3, 20, 10, 250])[action], ended

    def behaviour(self, obs):
        return soften(np.digitize(obs.months, [2, 4, 8, 11]), 5, 0.3)


class Convoy(Task):
    """Follow a lorry closely, to save fuel, without hitting it. The log's driver hangs far back."""

    columns = ("gap", "closing", "speed", "surface", "cabin_noise")
    actions, discount = (-4, -1.5, 0, 1.5), 0.97
    log_episodes, log_steps, eval_episodes, eval_steps = 250, 120, 1000, 150

    def reset(self, rng, n):
        start = rng.uniform([10, -2, 18, 0], [45, 2, 26, 1], (n, 4))
        state = dict(zip(("gap", "closing", "speed", "cabin_noise"), start.T, strict=True))
        return state | {"surface": rng.choice(["dry", "wet"], n, p=[0.7, 0.3])}

    def step(self, rng, state, action):
        n, push = len(action), np.array(self.actions)[action]
        push = np.where(state["surface"] == "wet", np.maximum(push, -2.5), push)
        lead = state["speed"] - state["closing"]
        lead = lead + 0.05 * (22 - lead) + 0.4 * rng.normal(size=n) - 3 * (rng.random(n) < 0.02)
        speed = np.clip(state["speed"] + 0.5 * push, 0, 35)
        gap = np.minimum(state["gap"] - 0.5 * (speed - lead), 120)
        reward = np.exp(-gap.clip(0) / 25) - 0.02 * push**2 - 40 * (gap < 0)
        changed = {"gap": gap, "closing": speed - lead, "speed": speed}
        changed["cabin_noise"] = rng.random(n)
        return state | changed, reward + 0.2 * rng.normal(size=n), gap < 0

    def behaviour(self, obs):
        wish = 0.15 * (obs.gap - 30) - 0.8 * obs.closing
        return soften(np.digitize(wish, [-2.7, -0.7, 0.7]), 4, 0.25)


HELD_BACK = {
    "battery": Battery(),
    "tutor": Tutor(),
    "irrigation": Irrigation(),
    "arrears": Arrears(),
    "convoy": Convoy(),
}
