import ast
from pathlib import Path

import pytest

import failgraph

ROOT = Path(failgraph.__file__).parent
# A package may import those of the rows above its own.
LAYERS = [
    {"graph_schema", "integrations"},
    {"text"},
    {"traces"},
    {"analysis"},
    {"llm"},
    {"checks"},
    {"detection"},
    {"diagnosis"},
    {"storage"},
    {"memory"},
    {"releases"},
    {"guard", "fixes", "alerts"},
    {"service"},
    {"api"},
    {"cli"},
]
PACKAGES = {folder.parent.name for folder in ROOT.glob("*/__init__.py")}


def imported_by(package):
    names = {
        f"{node.module}.{alias.name}"
        for file in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    return {name.split(".")[1] for name in names if name.startswith("failgraph.")} & PACKAGES - {package}


@pytest.mark.parametrize("package", sorted(PACKAGES - {"integrations"}))
def test_imports_point_one_way(package):
    [row] = [number for number, layer in enumerate(LAYERS) if package in layer]
    assert imported_by(package) <= set().union(*LAYERS[:row])


def test_what_runs_inside_an_agent_imports_none_of_the_rest():
    assert imported_by("integrations") == set()
    assert {"text", "graph_schema"} <= imported_by("analysis")
