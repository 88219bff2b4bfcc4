"""Least-squares reinforcement learning in JAX. `jaxlsrl.plot` is loaded on first use."""

import importlib
from types import ModuleType

from jaxlsrl import envs, features, planners
from jaxlsrl.data.ids import encode as encode_ids
from jaxlsrl.data.joining import concatenate
from jaxlsrl.data.splits import split
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.distributed import merge_hosts, summarize_distributed
from jaxlsrl.envs.running import collect, evaluate, rollout
from jaxlsrl.evaluation.estimate import estimate_value
from jaxlsrl.evaluation.lstd import lstd, lstdq
from jaxlsrl.evaluation.results import Comparison, Estimate
from jaxlsrl.evaluation.td import td, td_update
from jaxlsrl.fit import fit
from jaxlsrl.io.datasets import from_d4rl, from_episodes, from_minari
from jaxlsrl.io.storage import load, save
from jaxlsrl.io.tables import from_table
from jaxlsrl.learn_features import learn_features, prediction_loss
from jaxlsrl.models.bayes import prior_from, sample_posterior, uninformed_prior
from jaxlsrl.models.gaussian import gaussian_model, joint_gaussian
from jaxlsrl.models.linear_action import LinearActionModel, linear_action_model
from jaxlsrl.models.moments import Moments, merge
from jaxlsrl.models.partition import partition
from jaxlsrl.models.stream import Stream, stream, summarize_stream
from jaxlsrl.models.summary import summarize
from jaxlsrl.models.support import generated_support
from jaxlsrl.numerics.sigma import fifth_order_points, sigma_points, unscented_transform
from jaxlsrl.online.control import learn_online
from jaxlsrl.online.sarsa import sarsa
from jaxlsrl.planners.core.solution import Solution, Status
from jaxlsrl.planners.fqi import fqi
from jaxlsrl.planners.lam import lam_api
from jaxlsrl.planners.lookahead import lookahead
from jaxlsrl.planners.lspi import lspi
from jaxlsrl.planners.sppi import lstd_solve, policy_transform, sppi
from jaxlsrl.policy import LinearPolicy, LinearValue, Policy, linear_policy
from jaxlsrl.sweep import sweep

__version__ = "0.3.0"

__all__ = [
    "Comparison",
    "Estimate",
    "LinearActionModel",
    "LinearPolicy",
    "LinearValue",
    "Moments",
    "Policy",
    "Solution",
    "Status",
    "Stream",
    "Transitions",
    "collect",
    "concatenate",
    "encode_ids",
    "envs",
    "estimate_value",
    "evaluate",
    "features",
    "fifth_order_points",
    "fit",
    "fqi",
    "from_d4rl",
    "from_episodes",
    "from_minari",
    "from_table",
    "gaussian_model",
    "generated_support",
    "joint_gaussian",
    "lam_api",
    "learn_features",
    "learn_online",
    "linear_action_model",
    "linear_policy",
    "load",
    "lookahead",
    "lspi",
    "lstd",
    "lstd_solve",
    "lstdq",
    "merge",
    "merge_hosts",
    "partition",
    "planners",
    "policy_transform",
    "prediction_loss",
    "prior_from",
    "rollout",
    "sample_posterior",
    "sarsa",
    "save",
    "sigma_points",
    "split",
    "sppi",
    "stream",
    "summarize",
    "summarize_distributed",
    "summarize_stream",
    "sweep",
    "td",
    "td_update",
    "uninformed_prior",
    "unscented_transform",
]


def __getattr__(name: str) -> ModuleType:
    if name == "plot":  # it needs matplotlib, which is an extra
        return importlib.import_module("jaxlsrl.plot")
    raise AttributeError(f"module 'jaxlsrl' has no attribute {name!r}")
