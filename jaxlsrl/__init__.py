"""Least-squares reinforcement learning in JAX."""

from jaxlsrl import envs, features, planners
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.envs.running import collect, evaluate, rollout
from jaxlsrl.fit import fit
from jaxlsrl.models.gaussian import joint_gaussian
from jaxlsrl.models.linear_action import linear_action_model
from jaxlsrl.models.moments import Moments, merge
from jaxlsrl.models.summary import summarize
from jaxlsrl.numerics.sigma import sigma_points, unscented_transform
from jaxlsrl.planners.fqi import fqi
from jaxlsrl.planners.lam import lam_api
from jaxlsrl.planners.lspi import lspi
from jaxlsrl.planners.solution import Solution, Status
from jaxlsrl.planners.sppi import sppi
from jaxlsrl.planners.sppi_steps import lstd_solve, policy_transform
from jaxlsrl.policy import LinearPolicy, linear_policy
from jaxlsrl.data.datasets import from_d4rl, from_episodes, from_minari
from jaxlsrl.data.ids import encode as encode_ids
from jaxlsrl.data.tables import from_table
from jaxlsrl.models.bayes import prior_from, sample_posterior, uninformed_prior
from jaxlsrl.models.gaussian import gaussian_model
from jaxlsrl.models.partition import partition
from jaxlsrl.models.stream import Stream, stream, summarize_stream
from jaxlsrl.numerics.sigma import fifth_order_points
from jaxlsrl.online.control import learn_online
from jaxlsrl.online.sarsa import sarsa
from jaxlsrl.planners.evaluation import lstd, lstdq
from jaxlsrl.planners.td import td, td_update
from jaxlsrl.storage import load, save
from jaxlsrl.policy import LinearValue, Policy
from jaxlsrl.tuning.sweep import sweep
from jaxlsrl.distributed import merge_hosts, summarize_distributed
from jaxlsrl.tuning.feature_learning import learn_features, prediction_loss
