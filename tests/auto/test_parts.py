"""What the automatic fit is made of, against independent truths. Little here compiles."""

import dataclasses
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jaxlsrl as lsrl
from jaxlsrl.auto import regression
from jaxlsrl.auto.check import Check
from jaxlsrl.auto.learner import Start
from jaxlsrl.auto.plans import Plan
from jaxlsrl.auto.report import Candidate, Gain, SelectionReport
from jaxlsrl.auto.sample import sample_of
from jaxlsrl.auto.table import states_recur
from jaxlsrl.auto.trials import Trial, best_supported, unless_beaten
from jaxlsrl.features.from_log import kernels, robust_scaling, strangeness


def test_scaling_takes_logarithms_of_heavy_tails_and_ignores_wild_values():
    rng = np.random.default_rng(0)
    z = rng.normal(size=2000)
    obs = np.c_[7 + 1e-3 * z, np.exp(3 * z), z > 1.5, np.full(2000, 4.0)]
    obs[0, 0] = -999
    scaling = robust_scaling(rng, obs, np.ones(2000))
    x = scaling.rows(obs)
    np.testing.assert_allclose(x[1:, 0], (z[1:] - z.mean()) / z.std(), atol=0.02)
    assert np.corrcoef(x[:, 1], z)[0, 1] > 0.99 and np.abs(x).max() < 6
    assert np.ptp(x[:, 2]) == pytest.approx(2**0.5) and not x[:, 3].any()
    np.testing.assert_allclose(jax.jit(jax.vmap(scaling.__call__))(obs), x, atol=1e-2)


@pytest.mark.parametrize("smooth", [False, True])
def test_kernels_cover_thin_places_and_know_their_slopes(smooth):
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(0, 0.01, (1900, 2)), rng.uniform(1, 5, (100, 2))]
    made = kernels(rng, x, 40, np.array([1, 0.5]), smooth=smooth)
    assert (np.asarray(made.centers)[:, 0] > 0.5).mean() > 0.7
    weights, at, step = rng.normal(size=40), x[-5:], np.array([0.01, 0])
    change = (made.rows(at + step) - made.rows(at - step)) @ weights / 0.02
    np.testing.assert_allclose(made.slopes(at, weights)[:, 0], change, atol=2e-3)


def sample_with(x, action):
    data = lsrl.Transitions(x, action, np.zeros(len(x)), x, np.ones(len(x)), num_actions=60)
    return dataclasses.replace(sample_of(data, 0.9), x=x, next_x=x)


def test_ordered_actions_share_with_their_neighbours():
    """Each of 60 prices is tried only 17 times."""
    rng = np.random.default_rng(0)
    x, action = rng.random((1000, 1), np.float32), rng.integers(60, size=1000)
    targets = -((action / 60 - x[:, 0]) ** 2) + 0.05 * rng.normal(size=1000)
    components = regression.Components.of(rng, kernels(rng, x, 30, width=2.5), x)
    variances, waves = regression.first_variances(60), regression.action_waves(np.arange(60))
    design = regression.Design.of(waves, components, variances, 300)
    sums = regression.Sums.of(design, components(x), sample_with(x, action), targets)
    found = regression.regress(design, sums, variances, 1000.0, updates=6)
    best = (components(np.array([[0.25], [0.75]])) @ found.weights.T).argmax(axis=1)
    assert np.abs(best - [15, 45]).max() <= 7 and found.noise == pytest.approx(0.05, rel=0.1)


def test_copies_of_rows_do_not_make_a_table():
    rng = np.random.default_rng(0)
    x, action = np.repeat(rng.random((200, 1), np.float32), 5, 0), rng.integers(60, size=1000)
    assert states_recur(rng, sample_with(x, action), x)
    assert not states_recur(rng, sample_with(x, np.repeat(action[:200], 5)), x)


def test_only_a_gain_beyond_doubt_moves_the_choice():
    def trials(*gains):
        return [Trial("fqi", "", 1.0, Gain(0, *gain), list) for gain in gains]

    ladder = trials((1, 0.1), (3, 0.5), (9, 5), (np.nan, np.nan))
    assert best_supported(ladder) is ladder[1]
    assert best_supported(bolder := trials((3, 0.5), (9, 4))) is bolder[1]
    assert best_supported(unproven := trials((0, 1), (3, 2))) is unproven[0]
    assert best_supported(lucky := trials((60, 60), (80, 10))) is lucky[0]
    assert unless_beaten(ladder[0], *ladder[1:]) is ladder[1]
    assert unless_beaten(ladder[2], ladder[1]) is ladder[2]


def test_strangeness_rises_only_away_from_the_log_in_columns_that_matter():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(-4, 0.3, (2000, 2)), rng.normal(4, 0.3, (2000, 2))].astype(np.float32)
    strange = strangeness(rng, x, np.array([1.0, 0.0]))
    assert (strange.rows(x) > 0).mean() < 0.05
    probes = np.float32([[0, 4], [4, 40]])
    np.testing.assert_array_equal(strange.rows(probes), [[1], [0]])
    np.testing.assert_array_equal(jax.vmap(strange.__call__)(probes), [[1], [0]])


def test_a_blend_of_plans_scores_as_their_weighted_mean():
    rng = np.random.default_rng(0)
    first, second = (Plan((n,), rng.normal(size=(2, 3, 1 + n + 3)), list) for n in (4, 6))
    a, b, supports = (rng.normal(size=n) for n in (4, 6, 3))
    np.testing.assert_allclose(
        first.blended(second, 0.9).halves @ np.r_[1, a, b, supports],
        0.1 * first.halves @ np.r_[1, a, supports] + 0.9 * second.halves @ np.r_[1, b, supports],
    )


def test_wide_gaussians_never_hold_rows_by_centers_by_columns():
    rng = np.random.default_rng(0)
    obs, centers = rng.random((64, 99), np.float32), rng.random((50, 99), np.float32)
    width, period = rng.uniform(2, 4, 99), np.arange(99) % 2
    features = lsrl.features.rbf(centers, width, period=period, constant=False)
    program = jax.jit(jax.vmap(features.__call__)).lower(obs)
    offsets = obs[:, None] - centers
    expected = np.exp(-0.5 * (((offsets - period * offsets.round()) / width) ** 2).sum(axis=-1))
    np.testing.assert_allclose(program.compile()(obs), expected, rtol=1e-5)
    assert not any(shape in program.as_text() for shape in ["64x99x50", "64x50x99", "99x64x50"])


@pytest.mark.parametrize("discount, judged", [(0.4, True), (0.9, False)])
def test_a_policy_whose_backups_diverge_is_not_judged(discount, judged):
    """Tsitsiklis & Van Roy's example: a feature that doubles on each step diverges past γ = 1/2."""
    rng = np.random.default_rng(0)
    x = np.float32(rng.choice([-1, 1], (400, 1)))
    data = lsrl.Transitions(x, np.zeros(400, int), x[:, 0], 2 * x, num_actions=1)
    sample = dataclasses.replace(sample_of(data, discount), x=x, next_x=2 * x)
    made = regression.Components.of(rng, kernels(rng, x, 2), x)

    class Line(regression.Components):
        def __call__(self, x):
            return np.c_[np.ones(len(x)), x, 0 * x].astype(np.float32)

    def always(x, legal):
        return np.ones((len(x), 1))

    start = Start(sample.reward, regression.first_variances(1), np.ones((1, 1), np.float32))
    check = Check(sample, SimpleNamespace(chances=always), Line(**vars(made)), start, 100.0)
    assert np.isfinite(check((always, always)).error) == judged


def test_a_gain_that_cannot_be_judged_has_a_bar_across_its_panel():
    candidate = Candidate("fqi", "kernels", 0.0, Gain(1.0, 5.0, np.inf), -np.inf, True)
    (ax,) = SelectionReport((candidate,), False, (), ()).plot().axes
    across = [x for x in ax.lines if x.get_transform() is ax.get_yaxis_transform()]
    assert [list(x.get_xdata()) for x in across] == [[0, 1]]
