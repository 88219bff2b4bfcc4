import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxlsrl as lsrl
from jaxlsrl.numerics import tiles, whitening
from jaxlsrl.numerics.grouped import grouped_product
from jaxlsrl.numerics.sigma import Gaussian, covariance_root


def factors(scale, rows, counted):
    return [(scale * counted * rows[0].T, rows[1].T)]


@pytest.mark.parametrize(
    ("rows", "width", "groups", "few"),
    [
        (1, 3, 2, False),
        (3000, 3, 4, True),
        (3000, 30, 7, False),
        (50, 30, 60, False),
        (150_000, 9, 2, False),
    ],
)
def test_grouped_product_and_its_derivative(x64, rows, width, groups, few):
    rng = np.random.default_rng(rows)
    x, y = rng.normal(size=(2, rows, width))
    group, wanted = rng.integers(groups, size=rows) // 2 * 2, rng.random(rows) < 0.8
    member, probe = np.eye(groups)[group] * wanted[:, None], rng.normal(size=(groups, width, width))

    def total(scale, x):
        (sums,) = grouped_product(
            Partial(factors, scale), (x, jnp.asarray(y)), group, groups, wanted, few
        )
        return (sums * probe).sum(), sums

    expected = np.einsum("tg,tp,tq->gpq", member, x, y, optimize=True)
    np.testing.assert_allclose(jax.jit(total)(2.0, x)[1], 2 * expected, atol=1e-9)
    (by_scale, by_x), _ = jax.jit(jax.grad(total, (0, 1), has_aux=True))(2.0, x)
    np.testing.assert_allclose(by_scale, (expected * probe).sum())
    np.testing.assert_allclose(
        by_x, 2 * np.einsum("tg,gpq,tq->tp", member, probe, y, optimize=True), atol=1e-9
    )


def test_long_sums_are_compensated():
    values = np.full(2_000_000, 0.1, np.float32)
    first = Partial(lambda tile, filled: tile[0] * filled[0])
    total = jax.jit(lambda x: tiles.sum_tiles(first, x, tiles.in_place(x > 0, 16)))(values)
    assert abs(total[0] / 12_500 - 1) < 1e-6


def test_whitener_is_triangular_and_roughly_whitens():
    rng = np.random.default_rng(0)
    vectors = np.vander(rng.uniform(1, 50, 5000), 5, increasing=True).astype(np.float32)
    sketch = whitening.sketch(
        vectors.T * whitening.random_signs(jnp.ones(5000), jnp.arange(5000)), 5
    )
    whitener = np.asarray(whitening.whitener(sketch / 5000**0.5), float)
    assert (np.diag(whitener) > 0).all() and not np.tril(whitener, -1).any()
    assert np.linalg.cond(vectors @ whitener) < 4


@pytest.mark.parametrize("rule", [lsrl.sigma_points, lsrl.fifth_order_points])
@pytest.mark.parametrize("rank", [2, 5])
def test_sigma_points_keep_the_moments_of_a_linear_map(rule, rank):
    rng = np.random.default_rng(rank)
    mean, root, linear = rng.normal(size=5), rng.normal(size=(5, rank)), rng.normal(size=(3, 5))
    result = lsrl.unscented_transform(lambda x: linear @ x, rule(mean, root @ root.T, 1.0))
    np.testing.assert_allclose(result.mean, linear @ mean, atol=1e-5)
    np.testing.assert_allclose(result.covariance, linear @ root @ root.T @ linear.T, atol=5e-3)


def test_fifth_order_points_match_fourth_moments():
    points, weights = lsrl.fifth_order_points(np.zeros(6), np.eye(6))
    np.testing.assert_allclose(weights @ points**4, 3, rtol=1e-3)
    np.testing.assert_allclose(weights @ (points[:, 0] * points[:, 4]) ** 2, 1, rtol=1e-3)


def test_jitter_grows_only_as_far_as_rounding_explains():
    def root(excess):
        return covariance_root(
            Gaussian(jnp.zeros(2), jnp.array([[1, 1 + excess], [1 + excess, 1]]))
        )

    assert jnp.isfinite(root(2e-4)).all() and jnp.isnan(root(0.5)).any()
