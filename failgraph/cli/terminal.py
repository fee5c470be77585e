"""Write to the terminal. Everything goes through here as plain text, with no markup and no escape codes."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from enum import IntEnum

import typer
from pydantic import BaseModel
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from failgraph.graph_schema import Rejection, one_line, printable

_PIPED_WIDTH = 160
_MOST_ERRORS = 50


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    ERROR = 2
    TOO_LITTLE_DATA = 3


VERDICT_EXITS = {"pass": Exit.OK, "fail": Exit.FAILED, "insufficient_data": Exit.TOO_LITTLE_DATA}


def _console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal and "COLUMNS" not in os.environ:
        console.width = _PIPED_WIDTH
    return console


def say(text: str = "", style: str = "") -> None:
    _console().print(Text(printable(text), style), soft_wrap=True)


def warn(text: str) -> None:
    _console(stderr=True).print(Text(printable(one_line(text)), "yellow"), soft_wrap=True)


def report_errors(errors: Sequence[Rejection]) -> Exit:
    for error in errors[:_MOST_ERRORS]:
        warn(f"error: {error.place}: {error.detail}")
    if len(errors) > _MOST_ERRORS:
        warn(f"and {len(errors) - _MOST_ERRORS:,} more errors; --json lists them")
    return Exit.ERROR if errors else Exit.OK


def write(document: str) -> None:
    """Markdown or XML that is already escaped, as UTF-8 whatever the terminal's encoding."""
    typer.echo(document.encode(), nl=False)


def print_json(result: BaseModel) -> None:
    typer.echo(result.model_dump_json(indent=2, ensure_ascii=True))


def table(
    headers: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    gap: bool = False,
    empty: str = "",
    limit: int | None = None,
) -> None:
    """A header that starts with `>` is right-aligned, and one that starts with `~` wraps to fit.

    `gap` sets it off from the text above. With no rows, it says `empty` or nothing.
    """
    if not (rows := [*rows]):
        if empty:
            say(empty)
        return
    if gap:
        say()
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        grid.add_column(
            Text(printable(header.lstrip(">~"))),
            justify="right" if header.startswith(">") else "left",
            no_wrap=not header.startswith("~"),
            overflow="fold",
        )
    for row in rows[:limit]:
        grid.add_row(*map(_cell, row))
    _print_trimmed(grid)
    if limit and len(rows) > limit:
        say(f"And {len(rows) - limit:,} more, which --json lists.", "dim")


def section(title: str, *pairs: tuple[str, object], gap: bool = False, style: str = "") -> None:
    """A heading on one line, with its `facts`."""
    say("\n" * gap + one_line(title), f"bold {style}")
    facts(*pairs)


def facts(*pairs: tuple[str, object]) -> None:
    """Labelled values, indented and aligned. A list takes a line an item, and empty values are left out."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in pairs:
        lines = value if isinstance(value, list) else [] if value in (None, "") else [value]
        for number, line in enumerate(lines):
            grid.add_row(Text(f"  {label}" if number == 0 else ""), _cell(line))
    _print_trimmed(grid)


def _print_trimmed(grid: Table) -> None:
    console = _console()
    for segments in console.render_lines(grid, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)


def _cell(value: object) -> Text:
    """Counts, times and lists look the same in every table."""
    if isinstance(value, datetime):
        value = f"{value:%Y-%m-%d %H:%M}"
    elif isinstance(value, list):
        value = ", ".join(value)
    elif type(value) is int:
        value = f"{value:,}"
    return Text("-" if value is None else printable(one_line(str(value))))


@contextmanager
def progress(action: str, unit: str = "runs", every: int = 1000) -> Iterator[Callable[[int], None]]:
    """Counts runs on standard error: live on a terminal, and a line now and then in a log."""
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    console = _console(stderr=True)
    columns = SpinnerColumn(), TextColumn(f"{action}: {{task.completed:,.0f}} {unit}"), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task, done = bar.add_task(action, total=None), 0

        def advance(runs: int) -> None:
            nonlocal done
            before, done = done, done + runs
            bar.advance(task, runs)
            if not console.is_terminal and done // every > before // every:
                console.print(f"{action}: {done:,} {unit}")

        yield advance
