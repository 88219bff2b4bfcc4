"""Feature maps. Each is a pytree, so its numbers can be vmapped and differentiated."""

from jaxlsrl.features.base import FeatureMap, Sparse, dense
from jaxlsrl.features.combine import compose, concatenate, precomputed, standardize
from jaxlsrl.features.discrete import lookup, tabular, tiles
from jaxlsrl.features.smooth import fourier, grid, polynomial, random_fourier, rbf

__all__ = [
    "FeatureMap",
    "Sparse",
    "compose",
    "concatenate",
    "dense",
    "fourier",
    "grid",
    "lookup",
    "polynomial",
    "precomputed",
    "random_fourier",
    "rbf",
    "standardize",
    "tabular",
    "tiles",
]
