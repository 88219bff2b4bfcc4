"""Long logs whose sample misleads, against sums in float64."""

import numpy as np
import pytest

import jaxlsrl as lsrl
from jaxlsrl.numerics.precision import scramble
from tests.problems import RAW

ROWS, SIZE = 45_000, 12
UNSAMPLED = np.flatnonzero((np.asarray(scramble(np.arange(ROWS))) >> 1) % 20)[:3]


def plain(obs, weight):
    pass


def outliers(obs, weight):
    obs[UNSAMPLED[0], 1:] = 1e6


def heavy_rows(obs, weight):
    weight[UNSAMPLED] = 1e7


def faint_rare_feature(obs, weight):
    obs[:, 5] = 0
    obs[UNSAMPLED, 5] = 1e-9


def broken_constant(obs, weight):
    obs[UNSAMPLED, 0] = 0


def nearly_a_table(obs, weight):
    obs[:] = np.eye(SIZE)[np.arange(ROWS) % SIZE]
    obs[UNSAMPLED, :2] = 1


@pytest.mark.parametrize(
    "change", [plain, outliers, heavy_rows, faint_rare_feature, broken_constant, nearly_a_table]
)
def test_rows_outside_the_sample_count_in_full(change):
    rng = np.random.default_rng(0)
    obs, weight = rng.normal(size=(ROWS, SIZE)).astype("f4"), np.ones(ROWS, "f4")
    obs[:, 0] = 1
    change(obs, weight)
    action, next_obs = np.zeros(ROWS, int), np.roll(obs, 1, axis=0)
    data = lsrl.Transitions(obs, action, np.ones(ROWS), next_obs, num_actions=1, weight=weight)
    moments = lsrl.summarize(data, RAW)

    x, y = (side @ np.asarray(moments.whitener, float) for side in (obs, next_obs))
    G = (weight * x.T @ x + weight * y.T @ y) / (2 * weight.sum(dtype=float))
    sizes = np.linalg.eigvalsh(G)
    assert sizes.max() < 4 and sizes.min() > 0.05
    # A whitener magnifies rounding by up to 1e4.
    np.testing.assert_allclose(moments.pooled(), G, atol=1e-3)
    assert not moments.one_hot
    assert moments.traits.unit.any() == (change not in (broken_constant, nearly_a_table))
