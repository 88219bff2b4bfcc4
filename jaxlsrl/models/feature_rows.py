"""A log's rows of dense features, which are computed a tile at a time."""

from collections.abc import Callable

from jax import Array
from jax.tree_util import Partial

from jaxlsrl._jax.pytree import pytree, static
from jaxlsrl.data import rows as row_tools
from jaxlsrl.data.rows import Rows
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features.base import FeatureMap, output_of
from jaxlsrl.numerics.linear import MAX_DENSE_UNKNOWNS

_STORED_FEATURES = 2**19


@pytree
class FeatureRows:
    """A small log's features are computed once; a large log's on every pass, to save memory."""

    data: Transitions
    features: FeatureMap
    stored: Rows | None
    size: int = static()

    @staticmethod
    def of(data: Transitions, features: FeatureMap) -> "FeatureRows":
        n, stored = dense_size(data, features), None
        if len(data) * n <= _STORED_FEATURES:
            stored = _featurized(features, row_tools.filler(data), data)
        return FeatureRows(data, features, stored, n)

    @property
    def arrays(self) -> Transitions | Rows:
        """They have one entry a row."""
        return self.stored or self.data

    @property
    def read(self) -> Callable[..., Rows]:
        """Turns any tile of the `arrays` into rows of features."""
        if self.stored:
            return Partial(unchanged)
        return Partial(_featurized, self.features, row_tools.filler(self.data))


def unchanged(rows: Rows) -> Rows:
    return rows


def _featurized(features: FeatureMap, stand_in: Array, data: Transitions) -> Rows:
    return row_tools.featurize(row_tools.clean(data, stand_in), features)


def dense_size(data: Transitions, features: FeatureMap) -> int:
    """The number of features, unless their dense matrices would be too large."""
    n = int(output_of(features, data.obs).size)
    if (unknowns := n * data.num_actions) > MAX_DENSE_UNKNOWNS:
        raise ValueError(
            f"{n:,} features and {data.num_actions} actions need a dense {unknowns:,} x "
            f"{unknowns:,} matrix ({4e-9 * unknowns**2:.1f} GB in float32); the limit is "
            f"{MAX_DENSE_UNKNOWNS:,}. Use fewer features, or method='lspi' with sparse ones, such "
            "as lsrl.features.tabular or lsrl.features.tiles."
        )
    return n
