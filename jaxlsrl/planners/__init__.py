"""Planners. Each module's `init` and `step` run one iteration at a time:

problem, state = lsrl.planners.sppi.init(moments, discount=0.95)
state = lsrl.planners.sppi.step(problem, state)
policy = problem.policy(state.weights)
"""
