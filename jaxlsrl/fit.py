"""`fit`: from rows to a solution in one call."""

from typing import Any

from jaxlsrl.auto.fit import fit_automatically
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features.base import FeatureMap
from jaxlsrl.planners import lam, sppi
from jaxlsrl.planners.core.solution import Solution
from jaxlsrl.planners.fqi import fqi
from jaxlsrl.planners.lspi import lspi


def fit(
    data: Transitions,
    features: FeatureMap | None = None,
    *,
    method: str | None = None,
    discount: Any,
    **options: Any,
) -> Solution:
    """Learns a policy from logged rows.

    With `features`, `method` is "sppi", "lam", "lspi" (the default) or "fqi", and the `options`
    are that planner's.

    With neither, it makes features from the data, tries many cautious fits, and averages or selects
    them on held-out episodes. `solution.report` tells what it tried. This cannot be traced, and its
    `options` are:

        env: select by the mean return of `episodes` (10) rollouts of at most `horizon` steps.
        key: for its random choices, which are the same on every call by default.
        progress: False hides the progress bar.
    """
    if features is None:
        if method is not None:
            raise ValueError("Pass features with a method, or neither to have both chosen.")
        return fit_automatically(data, discount=discount, **options)
    match method:
        case "sppi":
            return sppi.fit_rows(data, features, discount=discount, **options)
        case "lam":
            return lam.fit_rows(data, features, discount=discount, **options)
        case "lspi" | None:
            return lspi(data, features, discount=discount, **options)
        case "fqi":
            return fqi(data, features, discount=discount, **options)
    raise ValueError(f"method must be 'sppi', 'lam', 'lspi' or 'fqi', not {method!r}.")
