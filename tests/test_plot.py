import jax
import numpy as np
from matplotlib.colors import to_rgba

import jaxlsrl as lsrl
from jaxlsrl import plot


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
