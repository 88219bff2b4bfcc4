"""Environments, as pytrees of pure functions."""

from jaxlsrl.envs.base import Environment, environment
from jaxlsrl.envs.bicycle import Bicycle
from jaxlsrl.envs.chains import boyan_chain, chain, paper_chain
from jaxlsrl.envs.finite import FiniteMDP, finite_mdp, random_mdp
from jaxlsrl.envs.gymnax import from_gymnax
from jaxlsrl.envs.learned import abstracted_mdp, gaussian_mdp
from jaxlsrl.envs.maze import Maze
from jaxlsrl.envs.options import Option, with_options
from jaxlsrl.envs.pendulum import Pendulum
from jaxlsrl.envs.rooms import four_rooms

__all__ = [
    "Bicycle",
    "Environment",
    "FiniteMDP",
    "Maze",
    "Option",
    "Pendulum",
    "abstracted_mdp",
    "boyan_chain",
    "chain",
    "environment",
    "finite_mdp",
    "four_rooms",
    "from_gymnax",
    "gaussian_mdp",
    "paper_chain",
    "random_mdp",
    "with_options",
]
