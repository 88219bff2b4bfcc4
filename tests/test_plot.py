import jax
import numpy as np
import pytest
from matplotlib.colors import to_rgba

import jaxlsrl as lsrl
from jaxlsrl import plot
from jaxlsrl.data import coverage


def test_learning_curves_show_means():
    ax = plot.learning_curves([1, 2], {"a": [[0, 2], [4, 6]]}, xlabel="rows")
    assert ax.lines[0].get_ydata().tolist() == [1, 5] and ax.get_xlabel() == "rows"


def test_policy_maps_put_the_first_dimension_across():
    policy = lsrl.linear_policy(lsrl.features.precomputed(), [[0, 0, 1], [1, 0, 0]], (3,))
    image = plot.policy_map(policy, (0, 1), (0, 1), at=[0, 0, 0.5]).images[0].get_array()
    assert not image[:, :100].any() and image[:, 100:].all()


def test_iterations_and_convergence_follow_the_history():
    env, features = lsrl.envs.paper_chain("lam-4")
    solution = lsrl.lspi(env.expected_rows(), features, discount=0.9)
    last = plot.iterations(solution, env.states)[-1]
    np.testing.assert_allclose(
        last.lines[1].get_ydata(), solution.policy.q(env.states)[:, 1], rtol=1e-5
    )
    assert len(plot.convergence(solution).lines[0].get_ydata()) == solution.iterations


def test_maze_paths_start_at_the_origin():
    maze = lsrl.envs.Maze()
    ax = plot.maze_paths(maze, {"random": lsrl.rollout(jax.random.key(0), maze, horizon=5)})
    np.testing.assert_allclose(ax.lines[0].get_xydata()[0], [0.1, 0.1])


def test_a_failed_policy_is_painted_as_no_action():
    failed = lsrl.linear_policy(lsrl.features.precomputed(), np.full((2, 3), np.nan), (3,))
    ax = plot.policy_map(failed, (0, 1), (0, 1))
    legend = {x.get_label(): x.get_facecolor() for x in ax.get_legend().get_patches()}
    assert len(set(legend.values())) == 3
    assert (ax.images[0].to_rgba(ax.images[0].get_array()) == legend["no action"]).all()
    strip = plot.action_values(failed, np.eye(3), x=[0, 1, 2]).collections[0].get_facecolors()
    assert (strip == legend["no action"]).all() and legend["0"] == to_rgba("C0")


def test_many_actions_get_distinct_colours():
    policy = lsrl.linear_policy(lsrl.features.precomputed(), np.ones((12, 3)), (3,))
    lines = plot.action_values(policy, np.eye(3), x=[0, 1, 2]).lines
    assert len({to_rgba(line.get_color()) for line in lines}) == 12


def test_bands_stay_within_the_scores():
    ax = plot.learning_curves([1, 2], {"a": [[0, 0, 0, 9], [10, 10, 10, 1]], "b": [[np.nan]] * 2})
    heights = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert heights.min() == 0 and heights.max() == 10


def test_legends_lie_outside_the_axes():
    ax = plot.learning_curves([1, 2], {"a": [[0, 2], [4, 6]]})
    assert not ax.get_legend().get_window_extent().overlaps(ax.get_window_extent())


def test_an_iteration_past_the_end_is_titled_as_the_last():
    env, features = lsrl.envs.paper_chain("lam-4")
    solution = lsrl.lspi(env.expected_rows(), features, discount=0.9)
    titles = [ax.get_title() for ax in plot.iterations(solution, env.states, [1, 25])]
    assert solution.iterations < 25 and titles[1] == f"iteration {solution.iterations}"


def test_nearest_rows_agree_with_a_full_search():
    points = np.random.default_rng(0).integers(-3, 24, (40, 2))
    nearest, distance = coverage.nearest_rows(points * [1, -2], [(0, 20), (0, -40)], 21)
    cells = np.indices((21, 21)).transpose(1, 2, 0)
    on_map = points[((points >= 0) & (points <= 20)).all(axis=1)]
    least = np.linalg.norm(cells[:, :, None] - on_map, axis=-1).min(axis=-1)
    np.testing.assert_allclose(20 * distance, least, rtol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(cells - points[nearest], axis=-1), least)


def test_a_policy_map_fades_away_from_the_log_and_takes_other_dimensions_from_it():
    policy = lsrl.linear_policy(lsrl.features.precomputed(), [[0, 0, -1], [0, 0, 1]], (3,))
    obs = np.array([[0.1, 0.5, -1], [0.9, 0.1, 1], [0.5, 0.9, 1]])
    data = lsrl.Transitions(
        obs, [0, 1, 0], np.zeros(3), obs, [False] * 3, weight=[1, 1, 0], num_actions=2
    )
    image = plot.policy_map(policy, (0, 1), (0, 1), data=data).images[0]
    logged, padding = ([100, 20], [20, 179]), (179, 100)
    assert image.get_array()[logged].tolist() == [0, 1]
    assert (image.get_alpha()[logged] > 0.9).all() and image.get_alpha()[padding] < 0.2

    ax = plot.policy_map(policy, data=obs, at=-1)
    assert not ax.images[0].get_array().any()
    np.testing.assert_allclose(ax.get_xlim(), (0.06, 0.94), atol=0.01)
    with pytest.raises(ValueError, match="data, or both xlim and ylim"):
        plot.policy_map(policy)
