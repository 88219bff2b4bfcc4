"""Tabular LSPI on 25,000 states and 7 actions, against dynamic programming on the same rows.

Usage: large_tables.py random|grid ROWS
"""

import resource
import sys

import numpy as np
from common import seconds
from scipy import sparse

import jaxlsrl as lsrl

STATES, ACTIONS, DISCOUNT = 25_000, 7, 0.99
kind, rows, rng = sys.argv[1], int(float(sys.argv[2])), np.random.default_rng(0)
state, action = (
    rng.integers(STATES, size=rows, dtype=np.int32),
    rng.integers(ACTIONS, size=rows, dtype=np.int32),
)
if kind == "grid":  # local moves mix slowly, which is the hard case for an iterative solver
    after = (
        state
        + np.int32([0, 1, -1, 158, -158, 159, -159])[np.where(rng.random(rows) < 0.8, action, 0)]
    )
else:
    after = rng.integers(STATES, size=(STATES, ACTIONS, 4), dtype=np.int32)[
        state, action, rng.integers(4, size=rows)
    ]
after, reward = after % STATES, -rng.random((STATES, ACTIONS), np.float32)[state, action]


def fit():
    data = lsrl.Transitions(state, action, reward, after, num_actions=ACTIONS)
    return lsrl.fit(data, lsrl.features.tabular(STATES), method="lspi", discount=DISCOUNT)


(cold, solution), warm = seconds(fit), seconds(fit)[0]
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6

pair = state * ACTIONS + action
counts = np.bincount(pair, minlength=STATES * ACTIONS)
transition = sparse.csr_array((1 / counts[pair], (pair, after)), (len(counts), STATES))
paid, value = (
    np.where(counts > 0, np.bincount(pair, reward / counts[pair], len(counts)), -np.inf),
    np.zeros(STATES),
)
for _ in range(1500):
    q = (paid + DISCOUNT * (transition @ value)).reshape(STATES, ACTIONS)
    value = q.max(axis=1)
tried = np.isfinite(q)
error = np.abs(solution.policy.weights.T - q)[tried].max() / np.abs(q[tried]).max()
print(
    f"{kind}, {rows:,} rows: {solution}; first call {cold:.1f} s, then {warm:.1f} s; {peak:.2f} GB; Q within {error:.1e}"
)
