"""The planners, and the loop that they share.

`iterate` runs that loop on a linear system of your own. Each planner's module has `init` and
`step`, which run one iteration at a time:

    problem, state = lsrl.planners.sppi.init(moments, discount=0.95)
    state = lsrl.planners.sppi.step(problem, state)
    policy = problem.policy(state.weights)
"""

from jaxlsrl.planners.core.settings import Options
from jaxlsrl.planners.custom import Samples, iterate
from jaxlsrl.planners.lam import LamOptions
from jaxlsrl.planners.lspi import LspiOptions
from jaxlsrl.planners.sppi import SppiOptions

__all__ = ["LamOptions", "LspiOptions", "Options", "Samples", "SppiOptions", "iterate"]
