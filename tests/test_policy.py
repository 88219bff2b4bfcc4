import jax
import numpy as np
import pytest

import jaxlsrl as lsrl

POLICY = lsrl.linear_policy(lsrl.features.precomputed(), [[1, 0], [0, 1], [0, 1]], (2,))


def test_one_observation_or_any_batch():
    assert POLICY.q([1.0, 2.0]).tolist() == [1, 2, 2]
    assert POLICY.action(np.array([[[1, 2], [2, 1]]] * 3)).tolist() == [[1, 0]] * 3
    with pytest.raises(ValueError, match=r"one observation has \(2,\)"):
        POLICY.q(np.ones(3))


def test_ties_within_rounding_go_to_the_lowest_action():
    assert POLICY.action([[1.0, 1.000001], [1.0, 1.001]]).tolist() == [0, 1]
    many = lsrl.linear_policy(
        lsrl.features.polynomial(0), np.minimum(np.arange(30), 21)[:, None], ()
    )
    assert many.action(0.0) == 21


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({}, [0, 1, 0]),
        ({"epsilon": 0.3}, [0.1, 0.8, 0.1]),
        ({"temperature": 1 / np.log(2)}, [0.2, 0.4, 0.4]),
    ],
)
def test_samples_follow_the_rule(rule, expected):
    policy, obs = POLICY.with_rule(**rule), np.tile([1.0, 2.0], (20_000, 1))
    np.testing.assert_allclose(policy.probabilities(obs[0]), expected, atol=1e-6)
    counts = np.bincount(policy.sample(jax.random.key(0), obs), minlength=3)
    np.testing.assert_allclose(counts / 20_000, expected, atol=0.015)


def test_nan_gives_no_plausible_action():
    assert POLICY.action([np.nan, 1.0]) == -1
    assert POLICY.with_rule(epsilon=1).sample(jax.random.key(0), [np.nan, 1.0]) == -1
    with pytest.raises(ValueError, match="NaN"):
        POLICY.label([np.nan, 1.0])
