import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlsrl import features
from jaxlsrl.features import dense


@pytest.mark.parametrize("dimensions", [1, 3, 20])
def test_rbf(dimensions):
    rng = np.random.default_rng(0)
    obs, centers = rng.normal(size=(2, 7, dimensions))
    width = rng.uniform(2, 4, dimensions)
    expected = np.exp(-0.5 * (((obs[:, None] - centers) / width) ** 2).sum(-1))
    np.testing.assert_allclose(
        dense(features.rbf(centers, width, constant=False), obs), expected, rtol=1e-5
    )
    np.testing.assert_allclose(
        dense(features.rbf(centers, width), obs), np.c_[np.ones(7), expected], rtol=1e-5
    )


def test_rbf_wraps_only_periodic_dimensions():
    wrapped = features.rbf([[0.1, 0.1]], period=[0, 1], constant=False)
    np.testing.assert_allclose(
        wrapped(jnp.array([0.9, 0.9])), np.exp(-0.5 * (0.8**2 + 0.2**2)), rtol=1e-6
    )


def test_polynomials_are_floats_with_finite_slopes_at_zero():
    assert features.polynomial(6)(jnp.int32(50))[-1] == np.float32(50.0**6)
    assert jax.jacobian(features.polynomial(2))(0.0).tolist() == [0, 1, 0]
    assert features.polynomial(0)(3.0).tolist() == [1]


def test_fourier():
    values = features.fourier(1, [0, -1], [2, 1])(jnp.array([0.5, 0.0]))
    np.testing.assert_allclose(values, np.cos(np.pi * np.array([0, 0.5, 0.25, 0.75])), atol=1e-6)


def test_random_fourier_features_mimic_a_gaussian_kernel():
    cosines = features.random_fourier(jax.random.key(0), 2, 20_000, width=2.0, constant=False)
    kernel = 2 * (cosines(jnp.zeros(2)) * cosines(jnp.array([2.0, 0.0]))).mean()
    assert abs(kernel - np.exp(-0.5)) < 0.02


def test_tiles_share_cells_in_proportion_to_closeness():
    phi = dense(
        features.tiles(0.0, 1.0, bins=4, tilings=8), np.array([0.3, 0.3 + 0.125, 0.9, 1.0, 7.0])
    )
    assert (phi @ phi[0]).tolist() == [8, 4, 0, 0, 0]
    np.testing.assert_array_equal(phi[3], phi[4])


@pytest.mark.parametrize("count", [1, 2, 7, 64, 200])
def test_a_table_of_states_finds_each_one_and_no_other(count):
    rng = np.random.default_rng(count)
    states = rng.permutation(features.grid(range(-3, 4), range(6), range(5)))
    phi = np.asarray(dense(features.tabular(states[:count]), states))
    np.testing.assert_array_equal(phi[:count] @ phi[:count].T, np.eye(count))
    assert not phi[count:].any()


def test_a_state_outside_the_table_is_not_clamped():
    for table in (features.tabular(3), features.lookup(np.eye(3))):
        assert np.isnan(dense(table, np.array([2, 3, -1, 0.5]))).any(axis=1).tolist() == [
            0,
            1,
            1,
            1,
        ]


def test_combinations():
    sparse = features.concatenate(features.tabular(2), features.tabular(3))
    assert sparse(1).indices.tolist() == [1, 3]
    mixed = features.concatenate(features.tabular(2), lambda s: 5.0 * s, features.precomputed())
    assert mixed(1).tolist() == [0, 1, 5, 1]
    obs = np.c_[np.arange(4.0), np.full(4, 0.1)]
    scaled = dense(features.compose(features.standardize(obs), jnp.negative), obs)
    np.testing.assert_allclose(
        scaled, np.c_[(1.5 - np.arange(4)) / 1.25**0.5, np.zeros(4)], atol=1e-6
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: features.rbf([[0, 0]], 0), "width must be above 0"),
        (lambda: features.rbf([[0, 0]], [1, 2, 3]), "does not fit"),
        (lambda: features.fourier(9, np.zeros(9), 1), "over 10,000"),
        (lambda: features.tiles(np.zeros(12), 1), "fewer bins"),
    ],
)
def test_bad_parameters(make, message):
    with pytest.raises(ValueError, match=message):
        make()
