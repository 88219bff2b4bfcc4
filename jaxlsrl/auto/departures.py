"""Describes a learned policy in the log's own terms: its columns, and its actions' labels."""

from collections.abc import Sequence

import numpy as np

from jaxlsrl.auto.report import Departure
from jaxlsrl.auto.sample import Sample
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features.from_log import sample_rows
from jaxlsrl.policy import LinearPolicy

_ROWS = 4096
_DESCRIBED = 8


def _sources(data: Transitions) -> Sequence[str]:
    """The name of each coded column's source."""
    coding = data.space.coding
    if coding is not None and coding.names:
        return coding.sources
    return [f"obs[{i}]" for i in range(int(np.prod(data.space.obs_shape)))]


def columns_that_matter(
    data: Transitions, relevance: Sequence[float]
) -> tuple[tuple[str, float], ...]:
    """Each source column with the relevance of its foremost coded one, in falling order."""
    ranked: dict[str, float] = {}
    for name, x in sorted(zip(_sources(data), relevance, strict=False), key=lambda x: -x[1]):
        ranked.setdefault(name, x)
    return tuple(ranked.items())


def departures(
    rng: np.random.Generator, data: Transitions, sample: Sample, policy: LinearPolicy
) -> tuple[Departure, ...]:
    """Each pair of a logged action and another that the policy takes there, the commonest first."""
    part = sample[np.resize(sample_rows(rng, sample.count, _ROWS), _ROWS)]
    obs, actions = np.asarray(data.obs)[part.index], data.num_actions
    chosen = np.asarray(policy.action(obs, None if data.legal is None else part.legal))
    pair, labels = part.action * actions + chosen, data.labels or range(actions)
    differing, which = np.unique(pair[chosen != part.action], return_inverse=True)
    shares = np.bincount(which, part.count[chosen != part.action]) / part.count.sum()
    found: list[Departure] = []
    for i in np.argsort(-shares, kind="stable"):
        logged, taken = divmod(int(differing[i]), actions)
        peers, where = part.action == logged, ""
        if len(found) < _DESCRIBED and part.x.size:
            where = _distinction(data, obs[peers], part.x[peers], chosen[peers] == taken)
        found.append(Departure(labels[logged], labels[taken], float(shares[i]), where))
    return tuple(found)


def _distinction(data: Transitions, obs: np.ndarray, x: np.ndarray, inside: np.ndarray) -> str:
    """The column that most sets the rows `inside` apart, with its usual values there."""
    if inside.all():
        return ""
    shift = np.abs(x[inside].mean(axis=0) - x[~inside].mean(axis=0)) / (x.std(axis=0) + 1e-6)
    column, coding = int(shift.argmax()), data.space.coding
    if shift[column] < 0.3 + 3 * (1 / inside.sum() + 1 / (~inside).sum()) ** 0.5:
        return ""
    name, cells = _sources(data)[column], obs[inside].reshape(inside.sum(), -1)[:, column]
    if coding is not None and coding.names:
        source = next(i for i, at in enumerate(coding.slices) if column < at.stop)
        if coding.kinds[column] != "measurement" or coding.sources.count(name) <= 2:
            cells = coding.decode(obs[inside])[source]
    if cells.ndim == 1 and cells.dtype.kind in "iuf" and np.isfinite(cells).mean() > 0.5:
        low, high = np.nanquantile(cells, [0.1, 0.9], method="nearest")
        return f"{name} is {low:.3g}" + f" to {high:.3g}" * bool(high > low)
    values, counts = np.unique([str(cell) for cell in cells], return_counts=True)
    return f"{name} is {values[counts.argmax()]}"
