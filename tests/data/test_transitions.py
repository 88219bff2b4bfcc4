import jax
import numpy as np
import pytest

import jaxlsrl as lsrl


def fields(**changes):
    rows = {
        "obs": np.ones((4, 2)),
        "action": [0, 1, 0, 1],
        "reward": np.arange(4.0),
        "next_obs": np.ones((4, 2)),
    }
    return rows | {"num_actions": 2} | changes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": [0, 0, np.nan, np.nan]}, "reward is NaN or infinite in row 2"),
        ({"obs": [[0, 0], [0, np.inf], [0, 0], [0, 0]]}, "^obs is NaN or infinite in row 1"),
        ({"next_obs": np.full((4, 2), 1e60), "terminal": [1, 0, 0, 0]}, "next_obs .* row 1"),
        ({"action": [0, 1, 2, 0]}, "action .* row 2"),
        ({"action": [0, -1, 0, 0]}, "action .* row 1"),
        ({"action": [0, 0, 0, 0.5]}, "action .* row 3"),
        ({"action": [0, 0, 0, 2**32]}, "action .* row 3"),
        ({"action": list("abab")}, "from_table"),
        ({"weight": [1, -1, 1, 1]}, "weight .* row 1"),
        ({"propensity": [1, 0.5, 0, 1]}, "propensity .* row 2"),
        ({"duration": [1, np.nan, 1, 1]}, "duration .* row 1"),
        ({"weight": np.zeros(4)}, "no rows"),
        ({"terminal": [0, 0, np.nan, 0]}, "terminal .* row 2"),
        ({"reward": np.zeros(3)}, r"reward has shape \(3,\)"),
        ({"next_obs": np.zeros((4, 3))}, "next_obs has shape"),
        ({"obs": np.zeros((0, 2))}, "no rows"),
        ({"obs": np.full((4, 2), 2**40)}, "beyond 32 bits"),
        ({"legal": np.eye(2)[[0, 1, 1, 1]], "next_legal": np.ones((4, 2))}, "not legal .* row 2"),
        ({"legal": np.ones((4, 2)), "next_legal": np.zeros((4, 2))}, "allows no action in row 0"),
    ],
)
def test_faults_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        lsrl.Transitions(**fields(**change))


def test_columns_work_like_vectors_and_padding_may_hold_anything():
    data = lsrl.Transitions(
        **fields(action=[[0.0], [1], [np.nan], [1]], reward=np.ones((4, 1)), weight=[1, 1, 0, 1])
    )
    assert data.action.shape == data.reward.shape == (4,)
    assert (
        repr(data)
        == "Transitions(3 rows and 1 of padding, 0 terminal, obs_shape=(2,), num_actions=2)"
    )


def test_later_changes_to_the_users_arrays_do_not_reach_the_log():
    rewards = [
        np.zeros(4096, np.float32) for _ in range(20)
    ]  # some are aligned, so could be shared
    logs = [lsrl.Transitions(x, x, x, x, num_actions=1) for x in rewards]
    for reward in rewards:
        reward += 1
    assert not any(data.reward.any() for data in logs)


def test_rows_spoiled_by_a_transform_still_raise():
    data = lsrl.Transitions(**fields())
    spoiled = jax.tree.map(lambda x: x + 5 if x is data.action else x, data)
    with pytest.raises(ValueError, match=r"action .* row 0"):
        lsrl.summarize(spoiled, lsrl.features.precomputed())
