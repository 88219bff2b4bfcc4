"""Chain walks. States count from 0 here, where the papers count from 1."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from jaxlsrl._jax.types import Scalar
from jaxlsrl.envs.finite import FiniteMDP, finite_mdp
from jaxlsrl.features import FeatureMap, lookup, rbf


def chain(num_states: int, rewarded: Sequence[int], slip: Scalar = 0.1) -> FiniteMDP:
    """A chain walk, where action 0 moves left and 1 right. A move into a wall stays put.

    Args:
        num_states: the length of the chain.
        rewarded: the states that pay 1 when they are left, counted from 0.
        slip: the chance that a move goes the other way.

    Returns:
        An MDP with no endings, which starts in any state.

    Example:
        >>> lsrl.envs.chain(4, rewarded=[1, 2]).optimal_q(discount=0.9).argmax(axis=1).tolist()
        [1, 1, 0, 0]
    """
    if not all(0 <= state < num_states for state in rewarded):
        raise ValueError(f"rewarded states count from 0 to {num_states - 1}, not {rewarded}.")
    states = np.arange(num_states)
    moves = np.eye(num_states)[np.clip(states[:, None] + [-1, 1], 0, num_states - 1)]
    reward = np.isin(states, rewarded)[:, None] * np.ones(2)
    return finite_mdp((1 - slip) * jnp.asarray(moves) + slip * moves[:, ::-1], reward)


def _powers(num_states: int, degree: int) -> FeatureMap:
    return lookup(np.vander(np.arange(1.0, num_states + 1), degree + 1, increasing=True))


def paper_chain(name: str) -> tuple[FiniteMDP, FeatureMap]:
    """One of the papers' chains, with its features. Their discount is 0.9.

    Args:
        name: "lam-4", "sppi-20", "sppi-50" or "lam-50": the paper, and the number of states.

    Returns:
        The MDP and the paper's feature map for it.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> features(env.states[2]).tolist()  # powers of the state, which the paper counts from 1
        [1.0, 3.0, 9.0]
    """
    match name:
        case "lam-4":
            return chain(4, (1, 2)), _powers(4, 2)
        case "sppi-20":
            return chain(20, (0, 19)), _powers(20, 4)
        case "sppi-50":
            return chain(50, (10, 39)), _powers(50, 4)
        case "lam-50":
            return chain(50, (9, 40)), rbf(np.arange(0, 46, 5), width=50**0.5)
    raise ValueError(f"name must be 'lam-4', 'sppi-20', 'sppi-50' or 'lam-50', not {name!r}.")


def boyan_chain() -> tuple[FiniteMDP, FeatureMap]:
    """Boyan's 13-state chain with its four features, whose exact weights are (−24, −16, −8, 0).

    From state 12, each step goes down by one or two and pays −3; the last, from 1 to 0, pays −2.

    Returns:
        The MDP, which has one action, and its feature map.

    Example:
        >>> env, features = lsrl.envs.boyan_chain()
        >>> round(float(env.value(None, discount=1.0)))
        -24
    """
    states = np.arange(13)
    transition = sum(np.eye(13)[np.maximum(states - hop, 0)] for hop in (1, 2)) / 2
    reward = np.where(states == 1, -2.0, -3.0)
    mdp = finite_mdp(
        np.expand_dims(transition, 1), reward[:, None], initial=states == 12, terminal=states == 0
    )
    return mdp, lookup(np.maximum(1 - np.abs(states[:, None] - [12, 8, 4, 0]) / 4, 0))
