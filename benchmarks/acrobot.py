"""LSPI and FQI on a public Acrobot log. Usage: acrobot.py PATH/acrobot.csv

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
env, scaling = gymnasium.make("Acrobot-v1"), features.standardize(data.obs)
for method, width in [("lspi", 2.0), ("fqi", 3.0)]:
    returns = []
    for key in keys(3):
        cosines = features.compose(
            scaling, features.random_fourier(key, obs_size=6, count=128, width=width)
        )
        policy = lsrl.fit(data, cosines, method=method, discount=0.99, ridge=0.1).policy
        returns.append(
            round(lsrl.evaluate(jax.random.key(1), env, policy, episodes=50).returns.mean())
        )
    print(f"{method}: mean returns over 50 episodes, for three draws of the features:", *returns)
