"""LSPI on a public Acrobot log. Usage: acrobot.py PATH/acrobot.csv

The log is `tutorials/Resources/acrobot_dataset.csv` of IntelLabs/coach (Apache-2.0).
"""

import sys

import gymnasium
import jax
from common import keys, read_acrobot

import jaxlsrl as lsrl
from jaxlsrl import features

data = read_acrobot(sys.argv[1])
print(data, "\nthe log's own mean return:", round(float(data.reward.sum() / data.start.sum())))
for key in keys(3):
    cosines = features.random_fourier(key, obs_size=6, count=128, width=4.0)
    solution = lsrl.lspi(
        data, features.compose(features.standardize(data.obs), cosines), discount=0.99, ridge=0.1
    )
    result = lsrl.evaluate(
        jax.random.key(1), gymnasium.make("Acrobot-v1"), solution.policy, episodes=50
    )
    print(f"{solution}: mean return {result.returns.mean():.0f} over 50 episodes")
