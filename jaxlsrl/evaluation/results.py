"""What `estimate_value` returns."""

from collections.abc import Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxlsrl.checks import is_concrete

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLORS = {"better": "C2", "worse": "C3"}


class Estimate(NamedTuple):
    """A policy's discounted value from the log's start states, beside the logger's.

    Attributes:
        value, low, high: the estimate, and its interval.
        logged: the value of the policy that made the log.
        coverage: from 0 to 1, how far the log vouches for the value. It is 1, less the policy's
            expected discounted steps outside the data, and less its reliance on few rows or on
            extrapolation.
        gain, gain_low, gain_high: `value - logged`, and its own interval.
        noise: how far the gain's interval would reach on either side at full coverage.
    """

    value: Array
    low: Array
    high: Array
    logged: Array
    coverage: Array
    gain: Array
    gain_low: Array
    gain_high: Array
    noise: Array

    @property
    def verdict(self) -> str:
        """In words, how one policy compares with the logger. Not for use under `jit`."""
        if self.gain_low > 0:
            return "better than the log"
        if self.gain_high < 0:
            return "worse than the log"
        if abs(self.gain) > self.noise or self.gain_high - self.gain_low > 4 * self.noise:
            return "undecided, for lack of coverage"
        return "undecided, within noise"

    def __repr__(self) -> str:
        single = all(isinstance(x, Array | float) and np.ndim(x) == 0 for x in self)
        if not (single and is_concrete(self) and np.isfinite(self.value)):
            return f"Estimate({', '.join(f'{k}={x}' for k, x in self._asdict().items())})"
        words = ", ".join(f"{name} {text}" for name, text in _cells(self).items())
        return f"Estimate({self.verdict}: {words})"


def _cells(estimate: Estimate) -> dict[str, str]:
    x = Estimate(*(np.asarray(estimate) + 0.0))  # which turns −0 into 0
    return {
        "gain": f"{x.gain:+.4g} in [{x.gain_low:.4g}, {x.gain_high:.4g}]",
        "value": f"{x.value:.4g} in [{x.low:.4g}, {x.high:.4g}]",
        "logged": f"{x.logged:.4g}",
        "coverage": f"{x.coverage:.2f}",
    }


@jax.tree_util.register_pytree_node_class
class Comparison(Mapping[Hashable, Estimate]):
    """The `Estimate` of each of several policies, by name. It prints as a table."""

    def __init__(self, estimates: Mapping[Hashable, Estimate]) -> None:
        self._estimates = dict(estimates)

    def __getitem__(self, name: Hashable) -> Estimate:
        return self._estimates[name]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._estimates)

    def __len__(self) -> int:
        return len(self._estimates)

    def table(self) -> dict[str, list[object]]:
        """The columns of a data frame: the name, verdict and fields of each policy's estimate."""
        names: dict[str, list[object]] = {"policy": list(self)}
        names["verdict"] = [x.verdict for x in self.values()]
        return names | {k: [float(getattr(x, k)) for x in self.values()] for k in Estimate._fields}

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draws each policy's gain and its interval, and returns the axes. Needs matplotlib."""
        import matplotlib.pyplot as plt

        if ax is None:
            ax = plt.subplots(figsize=(6.5, 1.1 + 0.45 * len(self)), layout="constrained")[1]
        ax.axvline(0, color="0.2", linewidth=0.8)
        for row, x in enumerate(self.values()):
            color = _COLORS.get(x.verdict.split()[0], "0.45")
            noise = np.clip([x.gain - x.noise, x.gain + x.noise], x.gain_low, x.gain_high)
            ax.plot([x.gain_low, x.gain_high], [row, row], color=color, linewidth=1)
            ax.plot(noise, [row, row], color=color, linewidth=4, solid_capstyle="butt")
            ax.plot(x.gain, row, "o", color=color, markerfacecolor="white")
        ax.set_yticks(range(len(self)), [f"{name}\n{x.verdict}" for name, x in self.items()])
        ax.set_ylim(len(self) - 0.5, -0.5)
        ax.set_xlabel("gain over the log (thick: noise; thin: lack of coverage)")
        return ax

    def __repr__(self) -> str:
        if not is_concrete(self) or any(np.ndim(x.value) for x in self.values()):
            return f"Comparison({self._estimates})"
        rows = [{"policy": str(k), "verdict": x.verdict, **_cells(x)} for k, x in self.items()]
        lines = [list(rows[0]), *(list(row.values()) for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def tree_flatten(self) -> tuple[list[Estimate], tuple[Hashable, ...]]:
        """For JAX, which would sort the names of a plain dict."""
        return list(self.values()), tuple(self)

    @classmethod
    def tree_unflatten(cls, names: tuple[Hashable, ...], estimates: list[Estimate]) -> "Comparison":
        """The inverse of `tree_flatten`."""
        return cls(dict(zip(names, estimates, strict=True)))
