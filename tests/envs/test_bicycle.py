import math

import jax
import numpy as np
import pytest

import jaxlsrl as lsrl

KEY = jax.random.key(0)
QUIET = lsrl.envs.Bicycle(noise_scale=0.0)
STEPS = jax.jit(jax.vmap(QUIET.step, (None, 0, 0)))


def balance(theta, theta_dot, omega, omega_dot, torque, shift):
    """Randløv & Alstrøm's equations as they give them, with the radii of the turn."""
    v, h, mass, tyre = 10 / 3.6, 0.94, 75, 1.7 * 0.34**2
    front, back = 1.11 / abs(math.sin(theta)), 1.11 / abs(math.tan(theta))
    turning = 1.7 * 0.34 * (1 / front + 1 / back) + mass * h / math.hypot(1.11 - 0.66, back)
    phi = omega + math.atan(shift / h)
    against = tyre * v / 0.34 * theta_dot + np.sign(theta) * v**2 * turning
    inertia = 13 / 3 * 15 * h**2 + 60 * (h + 0.3) ** 2
    theta_dot += 0.01 * (torque - 1.5 * tyre * v / 0.34 * omega_dot) / (tyre / 2)
    omega_dot += 0.01 * (mass * h * 9.82 * math.sin(phi) - math.cos(phi) * against) / inertia
    theta = np.clip(theta + 0.01 * theta_dot, -1.39626, 1.39626)
    return theta, theta_dot, omega + 0.01 * omega_dot, omega_dot


def test_a_step_follows_the_equations_and_the_geometry():
    rng = np.random.default_rng(0)
    states = (rng.uniform(-1, 1, (200, 7)) * [1.39, 9, 0.21, 1, np.pi, 50, 50]).astype(np.float32)
    actions = np.arange(200) % 5
    after, reward, fallen = jax.device_get(STEPS(KEY, states, actions))
    states = states.astype(float)
    controls = np.array([(0, 0), (-2, 0), (2, 0), (0, -0.02), (0, 0.02)])[actions]
    expected = np.array([balance(*x) for x in np.hstack([states[:, :4], controls])])
    np.testing.assert_allclose(after[:, :4], expected, atol=1e-5)
    assert 0 < fallen.sum() < 200 and (fallen == (abs(expected[:, 2]) > np.radians(12))).all()

    # Each tyre rolls 10 km/h the way that it points. Positions are complex numbers here.
    stride, pointing = 0.1 / 3.6, np.exp(1j * states[:, 4])
    front = states[:, 5] + 1j * states[:, 6]
    moved = front + stride * pointing * np.exp(1j * expected[:, 0])
    frame = moved - (front + (stride - 1.11) * pointing)
    np.testing.assert_allclose(after[:, 5] + 1j * after[:, 6], moved, atol=5e-4)
    np.testing.assert_allclose(np.exp(1j * after[:, 4]), frame / abs(frame), atol=7e-4)
    upright = (states[:, 2] ** 2 - expected[:, 2] ** 2) / np.radians(12) ** 2
    gain = abs(front - 1000) - abs(moved - 1000)
    np.testing.assert_allclose(reward, upright + 0.01 * gain, atol=5e-6)


def test_the_angle_to_the_goal_and_its_features(tmp_path):
    beyond = np.array([0.2, 3, 0.1, 5, -0.75 * np.pi, 1009, 0], np.float32)
    obs = QUIET.observe(beyond)
    np.testing.assert_allclose(obs, [0.2, 3, 0.1, 5, np.pi / 4], rtol=1e-6)
    assert QUIET.at_goal(beyond) and not QUIET.at_goal(beyond + np.float32(2))
    psi, away = np.pi / 4, 0.75 * np.pi
    expected = [1, 0.1, 5, 0.01, 25, 0.5, 0.2, 3, 0.04, 9, 0.6, 0.02, 0.004, 0.002]
    expected += [psi, psi**2, 0.2 * psi, away, away**2, 0.2 * away]
    lsrl.save(tmp_path / "policy.npz", lsrl.linear_policy(QUIET.features(), np.eye(20), (5,)))
    features = lsrl.load(tmp_path / "policy.npz").features
    np.testing.assert_allclose(features(obs), expected, rtol=1e-5)
    assert features(-obs)[17] == pytest.approx(-away)


def test_lspi_learns_to_ride_to_the_goal():
    short = lsrl.envs.Bicycle(horizon=20)
    data = lsrl.collect(KEY, short, steps=100_000, start=short.perturbed)
    policy = lsrl.lspi(data, short.features(), discount=0.8, ridge=1e-6).policy
    ride = lsrl.rollout(KEY, lsrl.envs.Bicycle(), policy, horizon=40_000)
    assert ride.weight.all() and np.cumsum(ride.reward).max() > 9.8  # 0.01 a metre
