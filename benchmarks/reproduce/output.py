from pathlib import Path

import matplotlib.pyplot as plt
from common import markdown

FOLDER = Path(__file__).parents[2] / "docs" / "figures"


def picture(name):
    plt.savefig(FOLDER / f"{name}.png", dpi=90)
    plt.close("all")


def table(name, rows):
    (FOLDER / f"{name}.md").write_text(markdown(rows), encoding="utf-8")
