from pathlib import Path

import matplotlib.pyplot as plt
from common import METHODS, markdown

FOLDER = Path(__file__).parents[2] / "docs" / "figures"
COLORS = dict(zip(METHODS, ("tab:blue", "tab:orange", "tab:green"), strict=True))


def share_legend():
    """Gives the current figure one legend, beside its panels, in place of theirs."""
    figure, entries = plt.gcf(), {}
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
        if ax.get_legend():
            ax.get_legend().remove()
    if entries:
        figure.legend(entries.values(), entries, loc="outside right upper", frameon=False)


def picture(name, shared_legend=True):
    if shared_legend:
        share_legend()
    plt.savefig(FOLDER / f"{name}.png", dpi=90)
    plt.close("all")


def table(name, rows, note=None):
    text = markdown(rows) + (f"\n{note}\n" if note else "")
    (FOLDER / f"{name}.md").write_text(text, encoding="utf-8")
