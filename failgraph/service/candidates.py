"""Read the files that describe a candidate config."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pydantic import JsonValue

from failgraph.graph_schema import InvalidInput
from failgraph.traces import decode_text, read_tools

T = TypeVar("T")

_MAX_BYTES = 4 * 2**20


def read_prompt(path: Path) -> str:
    return _read(path, decode_text)


def read_tool_list(path: Path) -> list[JsonValue]:
    return [tool.model_dump() for tool in _read(path, read_tools)]


def _read(path: Path, parse: Callable[[bytes], T]) -> T:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise InvalidInput(f"the file is larger than {_MAX_BYTES // 2**20} MB")
        return parse(data)
    except (OSError, InvalidInput) as error:
        raise InvalidInput(f"{path}: {getattr(error, 'strerror', error)}") from None
