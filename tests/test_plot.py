import jax
import numpy as np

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
