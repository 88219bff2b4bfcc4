"""Tasks of controllers."""
# ruff: noqa: RUF012  (columns are lists, since a data frame takes a tuple as one name)

import numpy as np

from .base import Task, soften


class CartPole(Task):
    """Gymnasium's CartPole-v1, with columns of pure noise; about 10,000 random steps."""

    actions, discount = [0, 1], 0.99
    log_episodes, log_steps, eval_episodes, eval_steps = 450, 500, 100, 500

    def __init__(self, noise=8):
        self.columns = ["x", "speed", "angle", "spin", *(f"noise_{i}" for i in range(noise))]

    def _state(self, rng, physical):
        noise = rng.normal(size=(len(self.columns) - 4, len(physical[0])))
        return dict(zip(self.columns, [*physical, *noise], strict=True))

    def reset(self, rng, n):
        return self._state(rng, rng.uniform(-0.05, 0.05, (4, n)))

    def step(self, rng, state, action):
        x, speed, angle, spin = (state[name] for name in self.columns[:4])
        sin, cos = np.sin(angle), np.cos(angle)
        push = (20 * action - 10 + 0.05 * spin**2 * sin) / 1.1
        turn = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1))
        x, speed = x + 0.02 * speed, speed + 0.02 * (push - 0.05 * turn * cos / 1.1)
        angle, spin = angle + 0.02 * spin, spin + 0.02 * turn
        ended = (abs(x) > 2.4) | (abs(angle) > np.radians(12))
        return self._state(rng, (x, speed, angle, spin)), np.ones(len(x)), ended

    def behaviour(self, obs):
        return np.full((len(obs), 2), 0.5)

    def reference(self, obs):
        return (0.1 * obs.x + 0.3 * obs.speed + 3 * obs.angle + obs.spin > 0).astype(int)


class Lander(Task):
    """LunarLander-v3 under its built-in heuristic with epsilon 0.3; the log is 100,000 steps."""

    columns = ["x", "y", "vx", "vy", "angle", "spin", "left_leg", "right_leg"]
    actions, discount = [0, 1, 2, 3], 0.99
    log_episodes, log_steps, eval_episodes, eval_steps = 480, 1000, 100, 1000

    def log(self, seed=0, episodes=None):
        return super().log(seed, episodes).iloc[: None if episodes else 100_000]

    def reset(self, rng, n):
        import gymnasium

        envs = [gymnasium.make("LunarLander-v3").unwrapped for _ in range(n)]
        obs = np.array([env.reset(seed=int(rng.integers(2**31)))[0] for env in envs])
        return dict(zip(self.columns, obs.T, strict=True), envs=envs, ended=np.zeros(n, bool))

    def step(self, rng, state, action):
        obs, reward, ended = (
            np.zeros((len(action), 8)),
            np.zeros(len(action)),
            state["ended"].copy(),
        )
        for i in np.flatnonzero(~ended):
            obs[i], reward[i], ended[i], _, _ = state["envs"][i].step(int(action[i]))
        return (
            dict(zip(self.columns, obs.T, strict=True), envs=state["envs"], ended=ended),
            reward,
            ended,
        )

    def behaviour(self, obs):
        return soften(self.reference(obs), 4, 0.3)

    def reference(self, obs):
        """Gymnasium's heuristic."""
        from types import SimpleNamespace

        from gymnasium.envs.box2d.lunar_lander import heuristic

        env = SimpleNamespace(continuous=False, unwrapped=SimpleNamespace(continuous=False))
        return np.array([heuristic(env, row) for row in obs.to_numpy()])


class Hill(Task):
    """The car on the hill of Ernst et al. 2005. About 1 random episode in 40 reaches the top."""

    columns, actions, discount = ["position", "speed"], [0, 1], 0.95
    log_episodes, log_steps, eval_episodes, eval_steps = 1000, 1000, 20, 100

    def reset(self, rng, n):
        return {"position": np.full(n, -0.5), "speed": np.zeros(n)}

    def step(self, rng, state, action):
        p, v = state["position"].clip(-1.5, 1.5), state["speed"].clip(-4, 4)  # only ended cars
        for _ in range(100):
            slope = np.where(p < 0, 2 * p + 1, (1 + 5 * p**2) ** -1.5)
            curve = np.where(p < 0, 2, -15 * p * (1 + 5 * p**2) ** -2.5)
            force = 8.0 * action - 4 - 9.81 * slope - v**2 * slope * curve
            p, v = p + 0.001 * v, v + 0.001 * force / (1 + slope**2)
        reward = np.where((p < -1) | (abs(v) > 3), -1.0, 1.0 * (p > 1))
        return {"position": p, "speed": v}, reward, reward != 0

    def behaviour(self, obs):
        return np.full((len(obs), 2), 0.5)


class MountainCar(Task):
    """Gymnasium's MountainCar-v0. The log is 1,000 random walks of 10 steps from anywhere."""

    columns, actions, discount = ["position", "speed"], [0, 1, 2], 0.99
    log_episodes, log_steps, eval_episodes, eval_steps = 1000, 10, 50, 200

    def reset(self, rng, n):
        return {"position": rng.uniform(-0.6, -0.4, n), "speed": np.zeros(n)}

    def log_reset(self, rng, n):
        return {"position": rng.uniform(-1.2, 0.5, n), "speed": rng.uniform(-0.07, 0.07, n)}

    def step(self, rng, state, action):
        push = (action - 1) * 0.001 - 0.0025 * np.cos(3 * state["position"])
        v = np.clip(state["speed"] + push, -0.07, 0.07)
        p = np.clip(state["position"] + v, -1.2, 0.6)
        return (
            {"position": p, "speed": np.where((p <= -1.2) & (v < 0), 0, v)},
            -np.ones(len(p)),
            p >= 0.5,
        )

    def behaviour(self, obs):
        return np.full((len(obs), 3), 1 / 3)


class SwingUp(Task):
    """Gymnasium's Pendulum-v1 with three torques; 10,000 random steps."""

    columns, actions, discount = ["cos", "sin", "spin"], [-2, 0, 2], 0.99
    log_episodes, log_steps, eval_episodes, eval_steps = 50, 200, 100, 200

    def _state(self, angle, spin):
        return {"angle": angle, "cos": np.cos(angle), "sin": np.sin(angle), "spin": spin}

    def reset(self, rng, n):
        return self._state(rng.uniform(-np.pi, np.pi, n), rng.uniform(-1, 1, n))

    def step(self, rng, state, action):
        torque, angle = 2.0 * (action - 1), (state["angle"] + np.pi) % (2 * np.pi) - np.pi
        reward = -(angle**2 + 0.1 * state["spin"] ** 2 + 0.001 * torque**2)
        spin = np.clip(state["spin"] + (15 * np.sin(angle) + 3 * torque) * 0.05, -8, 8)
        return self._state(angle + 0.05 * spin, spin), reward, np.zeros(len(spin), bool)

    def behaviour(self, obs):
        return np.full((len(obs), 3), 1 / 3)
