"""MushroomRL's LSPI on `plane`. `speed.py` runs this in an interpreter that has MushroomRL 1.10."""

import sys
import time
from pathlib import Path

import numpy as np
from mushroom_rl.algorithms.value import LSPI
from mushroom_rl.core import MDPInfo
from mushroom_rl.features import Features
from mushroom_rl.policy import EpsGreedy
from mushroom_rl.utils.parameters import Parameter
from mushroom_rl.utils.spaces import Box, Discrete

sys.path.insert(0, str(Path(__file__).parent / "baseline"))
from planners import rbf
from workloads import plane

log = plane(0)
n = len(log.centers) + 1
features = Features(
    n_outputs=n, function=lambda obs: rbf(np.atleast_2d(obs), log.centers, log.width)
)
task = MDPInfo(Box(np.zeros(2), np.ones(2)), Discrete(log.num_actions), gamma=0.9, horizon=100)
shapes = {"input_shape": (n,), "output_shape": (log.num_actions,), "n_actions": log.num_actions}
agent = LSPI(
    task, EpsGreedy(Parameter(0.0)), approximator_params=shapes, epsilon=1e-6, features=features
)
rows = list(
    zip(
        log.obs,
        log.action[:, None],
        log.reward,
        log.next_obs,
        log.terminal,
        log.terminal,
        strict=True,
    )
)
start = time.perf_counter()
agent.fit(rows)
print(f"MushroomRL's LSPI on plane: {time.perf_counter() - start:.1f} s")
