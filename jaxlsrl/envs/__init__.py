"""Environments, as pytrees of pure functions."""

from jaxlsrl.envs.base import Environment, environment
from jaxlsrl.envs.chains import boyan_chain, chain, paper_chain
from jaxlsrl.envs.finite import FiniteMDP, finite_mdp, random_mdp
from jaxlsrl.envs.pendulum import Pendulum
