"""Simulators whose logs look like those of businesses, clinics and controllers.

    task = TASKS["inventory"]
    table = task.log(seed=0)                  # one row a step; `episodes=` sets the size
    task.evaluate(policy)                     # the true value; policy(DataFrame) -> labels
    task.evaluate(None)                       # that of the logging policy
    task.evaluate(task.reference)             # that of a rule written by hand, where there is one

A table has `task.columns`, then action, reward, terminal, propensity, episode and step. Logs are cut
at `log_steps`; true returns run to `eval_steps`, where little of the discounted sum is left.
Only "lander" needs more (gymnasium[box2d]).
"""

from .base import Result, Task, draw, soften
from .control import CartPole, Hill, Lander, MountainCar, SwingUp
from .operations import HIV, Inventory, Maintenance, Retention
from .services import Dosing, Ferry, Offers, Seats, Servers

__all__ = ["FURTHER", "TASKS", "Result", "Task", "draw", "soften"]

TASKS = {
    "hiv": HIV(),
    "inventory": Inventory(),
    "retention": Retention(),
    "maintenance": Maintenance(),
    "noisy_cartpole": CartPole(noise=8),
    "lander": Lander(),
    "hill": Hill(),
    "mountain_car": MountainCar(),
    "swing_up": SwingUp(),
}
FURTHER = {
    "seats": Seats(),
    "dosing": Dosing(),
    "servers": Servers(),
    "offers": Offers(),
    "ferry": Ferry(),
}
