"""`fit`: from rows to a solution in one call."""

from typing import Any

from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.models.summary import summarize
from jaxlsrl.planners.fqi import fqi
from jaxlsrl.planners import lam
from jaxlsrl.planners.lspi import lspi
from jaxlsrl.planners.solution import Solution
from jaxlsrl.planners.sppi import sppi


def fit(
    data: Transitions, features: FeatureMap, *, method: str, discount: Any, **options: Any
) -> Solution:
    """Runs a planner on logged rows."""
    match method:
        case "sppi":
            return sppi(summarize(data, features), discount=discount, **options)
        case "lam":
            return lam.fit_rows(data, features, discount=discount, **options)
        case "lspi":
            return lspi(data, features, discount=discount, **options)
        case "fqi":
            return fqi(data, features, discount=discount, **options)
    raise ValueError(f"method must be 'sppi', 'lam', 'lspi' or 'fqi', not {method!r}.")
