"""The manual's examples and the notebooks run."""

import os
import re
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
# `make test-wheel` has compiled the README's examples as users do, so they are in the cache.
README = pytest.param(ROOT / "README.md", marks=pytest.mark.optimized)
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page, tmp_path, monkeypatch):
    """A page's blocks run in order, in one namespace, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        lines_above = "\n" * text.count("\n", 0, block.start(1))  # so that tracebacks find the line
        exec(compile(lines_above + block[1], page, "exec"), namespace)


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda x: x.stem)
def test_notebook(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    assert any(
        "image/png" in x.get("data", {}) for cell in notebook.cells for x in cell.get("outputs", [])
    )
    settings = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute(
        env=os.environ | settings
    )
