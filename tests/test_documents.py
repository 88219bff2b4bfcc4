"""The README's examples and the notebooks run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]


def test_the_readmes_first_example(tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[
        1
    ]
    output = subprocess.run(
        [sys.executable, "-c", example], cwd=tmp_path, capture_output=True, check=True
    )
    assert float(output.stdout) > 2000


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
