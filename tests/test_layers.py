"""The layout of the package, read from its source: imports in functions and by string count too."""

import ast
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import failgraph

ROOT = Path(failgraph.__file__).parent
# A package may import those of the rows above its own.
LAYERS = [
    {"graph_schema", "integrations"},
    {"text", "statistics"},
    {"traces"},
    {"analysis"},
    {"llm"},
    {"checks"},
    {"detection"},
    {"diagnosis"},
    {"storage"},
    {"memory"},
    {"releases"},
    {"guard", "fixes", "alerts", "monitors"},
    {"service"},
    {"api"},
    {"cli"},
    {"__main__"},
]
FILES = {
    ".".join(file.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): file
    for file in ROOT.rglob("*.py")
}


def imports_in(source):
    """The modules of ours that it names, in an import or in a string."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in FILES else node.module for name in names}
        elif isinstance(node, ast.Constant) and str(node.value).startswith("failgraph."):
            found.add(node.value.partition(":")[0])
    return found & FILES.keys()


@cache
def imports():
    found = {name: imports_in(file.read_text(encoding="utf-8")) - {name} for name, file in FILES.items()}
    found["failgraph.checks.registry"].remove("failgraph.checks")  # the name of an entry-point group
    found["failgraph.analysis"].remove("failgraph.checks")  # where the released docs import `Signal` from
    return found


def package_of(module):
    return module.split(".")[1] if "." in module else "service"  # the root only re-exports


def imported_by(package):
    modules = (module for module in FILES if package_of(module) == package)
    return {package_of(name) for module in modules for name in imports()[module]} - {package}


@pytest.mark.parametrize("package", sorted({*map(package_of, FILES)}))
def test_imports_point_one_way(package):
    [row] = [number for number, layer in enumerate(LAYERS) if package in layer]
    assert imported_by(package) <= set().union(*LAYERS[:row])


def test_no_modules_import_each_other_in_a_circle():
    assert len([*TopologicalSorter(imports()).static_order()]) == len(FILES)


@pytest.mark.parametrize(
    "source",
    [
        "def late():\n    import failgraph.cli.app",
        "if TYPE_CHECKING:\n    from failgraph.cli import app",
        "import_module('failgraph.cli.app')",
        "READER = 'failgraph.cli.app:main'",
    ],
)
def test_a_hidden_import_is_seen(source):
    assert imports_in(source) == {"failgraph.cli.app"}
