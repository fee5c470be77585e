"""The parts of the manual that are written from the code. `make docs` writes them anew."""

import ast
import inspect
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

from typer.main import get_command

from failgraph.cli.app import app
from failgraph.llm import LlmSettings
from failgraph.service.local import TeamService
from failgraph.service.operations import operations_of, parts_of
from failgraph.service.settings import Settings

DOCS = Path(__file__).parent.parent / "docs"
MARK = "<!-- `make docs` writes the rest of this page from the code. -->\n"


def table(header, rows):
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in (header, *rows)]
    return "\n".join([lines[0], "|".join(["---"] * len(header)), *lines[1:]]) + "\n"


def settings_table(kind):
    """A setting's meaning is the docstring under its field."""
    body = ast.parse(inspect.getsource(kind)).body[0].body
    meanings = {
        field.target.id: " ".join(text.value.value.split())
        for field, text in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }
    rows = []
    for name, field in kind.model_fields.items():
        default = "" if field.default in (None, [], {}) else f"`{field.default}`".lower()
        variable = kind.model_config["env_prefix"] + name.upper()
        rows.append((f"`{variable}`", default.replace(".0`", "`"), meanings[name]))
    return table(("Variable", "Default", "Meaning"), rows)


def settings():
    return f"## Settings\n\n{settings_table(Settings)}\n## LLM settings\n\n{settings_table(LlmSettings)}"


def routes():
    rows = [
        (operation.path.replace(":path", ""), operation.method, f"{part}.{operation.function.__name__}")
        for part, kind in {"": TeamService, **parts_of(TeamService)}.items()
        for operation in operations_of(kind)
    ]
    cells = [(f"`{method} {path}`", f"`{name.lstrip('.')}`") for path, method, name in sorted(rows)]
    return table(("Under `/api/v1`", "In Python"), cells)


def commands():
    panels = defaultdict(list)
    for name, command in get_command(app).commands.items():
        if not command.hidden:
            below = [f"`{sub}`" for sub, one in getattr(command, "commands", {}).items() if not one.hidden]
            summary = " ".join(command.help.split("\n\n")[0].split())
            panels[command.rich_help_panel].append((f"`{name}`", summary, ", ".join(below)))
    header = ("Command", "Does", "Subcommands")
    return "\n".join(f"## {panel}\n\n{table(header, rows)}" for panel, rows in panels.items())


PARTS = {"api.md": routes, "commands.md": commands, "configuration.md": settings}


def current(name):
    written = (DOCS / name).read_text(encoding="utf-8").partition(MARK)[0]
    return f"{written}{MARK}\n{PARTS[name]()}"


if __name__ == "__main__":
    for page in PARTS:
        (DOCS / page).write_text(current(page), encoding="utf-8")
