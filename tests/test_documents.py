"""The manual's examples and the notebooks run, and their links lead somewhere."""

import ast
import json
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
README, PAGES = ROOT / "README.md", sorted((ROOT / "docs").glob("*.md"))
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs blocks in order in an empty folder, showing values and drawing figures as Jupyter does.

    A kernel of their own would import JAX and trace the library again for each notebook.
    """
    monkeypatch.chdir(tmp_path)

    def run(path, blocks):
        namespace = {"__name__": "__main__"}
        for block in blocks:
            exec(compile(ast.Interactive(ast.parse(block, path).body), path, "single"), namespace)
        for number in plt.get_fignums():
            plt.figure(number).canvas.draw()

    return run


# `make test-wheel` has compiled the README's examples as users do, so they are in the cache.
@pytest.mark.parametrize(
    "page", [pytest.param(README, marks=pytest.mark.optimized), *PAGES], ids=lambda x: x.stem
)
def test_page(page, run):
    text = page.read_text("utf-8")
    blocks = re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    # Blank lines in front, so that a traceback gives the page's own line number.
    run(page, ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in blocks])


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda x: x.stem)
def test_notebook(path, run):
    cells = [x for x in json.loads(path.read_text("utf-8"))["cells"] if x["cell_type"] == "code"]
    assert any("image/png" in x.get("data", {}) for cell in cells for x in cell["outputs"])
    run(path.name, ["".join(cell["source"]) for cell in cells])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {*slugs, *(f"{slug}-1" for slug in slugs if slugs.count(slug) > 1)}


def test_links():
    broken = []
    for page in (README, *PAGES):
        for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert not broken
