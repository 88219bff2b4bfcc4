"""Names for the kinds of value that the library takes."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from jax import Array

# One number, which may be traced.
Scalar: TypeAlias = float | Array | np.number | np.ndarray
# An array, or nested lists that make one.
Numbers: TypeAlias = Scalar | Sequence["Numbers"]
# Any nest of containers and arrays. Which one is for the caller to say.
PyTree: TypeAlias = object
