"""What pyproject.toml declares, against what the source imports."""

import ast
import importlib.metadata
import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OF_ONE_PYTHON = {"backports", "compression"}  # zstd, before 3.14 and from it on


def name_of(requirement):
    return re.sub(r"[_.]", "-", re.match(r"[\w.-]+", requirement)[0].lower())


def imported():
    for file in (ROOT / "proxy").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_all_that_is_imported_is_declared():
    extras = [each for group in PROJECT["optional-dependencies"].values() for each in group]
    declared = set(map(name_of, [*PROJECT["dependencies"], *extras]))
    providers = importlib.metadata.packages_distributions()
    modules = set(imported()) - sys.stdlib_module_names - OF_ONE_PYTHON - {"sidecar"}
    assert [name for name in modules if declared.isdisjoint(map(name_of, providers.get(name, [name])))] == []
