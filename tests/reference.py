"""The papers' algorithms, transcribed literally in NumPy: row by row, on dense stacked features.

Each returns the (A, n) weights after every iteration. The papers' misprints are corrected as in
docs/papers.md. A row of weight w counts as w rows.
"""

from typing import NamedTuple

import numpy as np


class Log(NamedTuple):
    phi: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_phi: np.ndarray  # 0 after a terminal
    weight: np.ndarray
    num_actions: int

    def rows(self):
        return zip(*self[:5], strict=True)


def stacking(num_actions, n):
    """M[a], which copies φ into block a."""
    return np.eye(num_actions * n).reshape(-1, num_actions, n).transpose(1, 0, 2)


def chances(q, epsilon=0.0, temperature=None):
    if temperature is None:
        chosen = np.eye(len(q))[np.argmax(q)]
    else:
        chosen = np.exp((q - q.max()) / temperature)
    return (1 - epsilon) * chosen / chosen.sum() + epsilon / len(q)


def expected_features(shared, w, phi, rule):
    per_action = shared @ phi
    return chances(per_action @ w, **rule) @ per_action


def lspi(log, discount, iterations, ridge=0.0, shared=None, **rule):
    shared = stacking(log.num_actions, log.phi.shape[1]) if shared is None else shared
    w, history = np.zeros(shared.shape[1]), []
    for _ in range(iterations):
        matrix, b = ridge * np.eye(len(w)), np.zeros(len(w))
        for phi, action, reward, next_phi, weight in log.rows():
            psi, ahead = shared[action] @ phi, expected_features(shared, w, next_phi, rule)
            matrix += weight * np.outer(psi, psi - discount * ahead)
            b += weight * psi * reward
        w = np.linalg.solve(matrix, b)
        history.append(w @ shared)
    return np.array(history)


def sppi(log, discount, iterations, ridge=0.0, shared=None, kappa=0.0, **rule):
    shared = stacking(log.num_actions, log.phi.shape[1]) if shared is None else shared
    m, total = shared.shape[1], log.weight.sum()
    x = np.array([[*shared[a] @ phi, r, *ahead] for phi, a, r, ahead, _ in log.rows()])
    mean = log.weight @ x / total
    covariance = (log.weight * x.T) @ x / total - np.outer(mean, mean)
    d = len(mean)
    root = np.sqrt(d + kappa) * np.linalg.cholesky(covariance + 1e-13 * np.eye(d))
    points = np.vstack([mean, mean + root.T, mean - root.T])
    shares = np.array([kappa] + [0.5] * 2 * d) / (d + kappa)
    w, history = np.zeros(m), []
    for _ in range(iterations):
        y = np.array(
            [[*p[: m + 1], *expected_features(shared, w, p[m + 1 :], rule)] for p in points]
        )
        mu = shares @ y
        second = (shares * (y - mu).T) @ (y - mu) + np.outer(mu, mu)
        matrix = second[:m, :m] - discount * second[:m, m + 1 :] + ridge / total * np.eye(m)
        w = np.linalg.solve(matrix, second[:m, m])
        history.append(w @ shared)
    return np.array(history)


def linear_model(log, ridge, reward_ridge):
    n, count = log.phi.shape[1], log.num_actions
    h, big_e, small_e = np.zeros((count, n, n)), np.zeros((count, n, n)), np.zeros((count, n))
    for phi, action, reward, next_phi, weight in log.rows():
        h[action] += weight * np.outer(phi, phi)
        big_e[action] += weight * np.outer(next_phi, phi)
        small_e[action] += weight * phi * reward
    rewards = np.linalg.solve(h + reward_ridge * np.eye(n), small_e[..., None])[..., 0]
    return big_e @ np.linalg.inv(h + ridge * np.eye(n)), rewards


def lam(log, discount, iterations, ridge=0.0, reward_ridge=None, **rule):
    dynamics, rewards = linear_model(log, ridge, ridge if reward_ridge is None else reward_ridge)
    theta, history = np.zeros(log.phi.shape[1]), []
    for _ in range(iterations):
        matrix, b = 0.0, 0.0
        for phi, *_, weight in log.rows():
            pi = chances(rewards @ phi + discount * (dynamics @ phi) @ theta, **rule)
            matrix += weight * np.outer(phi, discount * pi @ (dynamics @ phi) - phi)
            b += weight * phi * (pi @ rewards @ phi)
        theta = -np.linalg.solve(matrix, b)
        history.append(rewards + discount * theta @ dynamics)
    return np.array(history)


def lstd(log, discount, trace_decay=0.0, first=None):
    trace, matrix, b = 0.0, 0.0, 0.0
    for i, (phi, _, reward, next_phi, weight) in enumerate(log.rows()):
        trace = weight * phi + (0 if first is None or first[i] else discount * trace_decay * trace)
        matrix += np.outer(trace, phi - discount * next_phi)
        b += trace * reward
    return np.linalg.solve(matrix, b)


def value_iteration(state, action, reward, next_state, terminal, shape, discount, allowed=None):
    """Q* of the empirical MDP, where only tried actions count. Untried pairs get −inf."""
    pair, size = state * shape[1] + action, shape[0] * shape[1]
    counts, q = np.bincount(pair, minlength=size), np.zeros(size)
    allowed = counts.reshape(shape) > 0 if allowed is None else allowed
    for _ in range(100_000):
        value = np.nan_to_num(np.where(allowed, q.reshape(shape), -np.inf).max(1), neginf=0)
        target = reward + discount * value[next_state] * ~terminal
        q, previous = np.bincount(pair, target, size) / np.maximum(counts, 1), q
        if np.abs(q - previous).max() < 1e-12:
            break
    return np.where(allowed, q.reshape(shape), -np.inf)
