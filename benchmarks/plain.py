"""Plain NumPy and SciPy versions of the calls that the baseline lacks. Weights are (A, n)."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import gmres


def fqi(phi, action, reward, next_phi, num_actions, discount, ridge, backups):
    rows = [np.flatnonzero(action == a) for a in range(num_actions)]
    parts, penalty = [phi[i] for i in rows], ridge * np.eye(phi.shape[1])
    inverses = [np.linalg.inv(x.T @ x + penalty) for x in parts]
    weights, bounds = (
        np.zeros((num_actions, phi.shape[1])),
        np.sort(reward)[[0, -1]] / (1 - discount),
    )
    for _ in range(backups):
        y = reward + discount * (weights @ next_phi.T).max(axis=0).clip(*bounds)
        weights = np.stack([m @ (y[i] @ x) for m, i, x in zip(inverses, rows, parts, strict=True)])
    return weights


def lstd(phi, action, reward, next_phi, num_actions, discount, ridge):
    matrix = phi.T @ phi - discount * (phi.T @ next_phi) + ridge * np.eye(phi.shape[1])
    return np.linalg.solve(matrix, reward @ phi)


def moments(phi, action, reward, next_phi, num_actions):
    z = np.column_stack([np.ones(len(phi)), phi, reward, next_phi])
    return np.stack([x.T @ x for x in (z[action == a] for a in range(num_actions))])


def sparse_lspi(here, action, reward, there, onward, shape, ridge):
    """`here` and `there` are the (T, k) indices of the active features. It stops at 25 solves."""
    (count, active), (actions, n) = here.shape, shape

    def stacked(indices, action, factor):
        columns = (indices + n * action[:, None]).ravel()
        entries = np.repeat(factor, active), columns, active * np.arange(count + 1)
        return sparse.csr_array(entries, (count, actions * n))

    psi, weights = stacked(here, action, np.ones(count)), np.zeros(shape)
    gram, b = psi.T @ psi + ridge * sparse.eye_array(actions * n), psi.T @ reward
    for _ in range(25):
        greedy, before = weights.T[there].sum(axis=1).argmax(axis=1), weights
        matrix = gram - psi.T @ stacked(there, greedy, onward)
        if active > 1:
            weights = linalg.solve(matrix.toarray(), b).reshape(shape)
        else:  # too large for a dense solve
            scale = sparse.diags_array(1 / matrix.diagonal())
            weights = gmres(scale @ matrix, scale @ b, weights.ravel(), rtol=1e-6)[0].reshape(shape)
        if np.abs(weights - before).max() < 1e-6:
            break
    return weights
