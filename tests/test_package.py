"""What the package imports is what it declares."""

import ast
import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
# The modules that may import an extra's packages.
EXTRAS = {"gymnax.py": "gymnax", "gym.py": "gymnasium", "datasets.py": "minari"}
EXTRAS |= dict.fromkeys(["plot.py", "figure.py", "report.py", "results.py"], "plot")


def names(requirements):
    return {re.match(r"\w+", line)[0] for line in requirements}


def imports(path):
    found = set()
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            found |= names(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            found |= names([node.module])
    return found - sys.stdlib_module_names - {"jaxlsrl"}


def test_every_import_is_declared_and_every_dependency_is_imported():
    required = set()
    for path in (ROOT / "jaxlsrl").rglob("*.py"):
        optional = PROJECT["optional-dependencies"].get(EXTRAS.get(path.name), ())
        required |= imports(path) - names(optional)
    required -= {"scipy"}  # imported only under JAX 0.10, which depends on it
    assert required == names(PROJECT["dependencies"]) - {"ml_dtypes"}  # only a limit on JAX's own
