"""Files and folders in, runs out. A file is split into records, and each record goes to the readers."""

from typing import Any, NamedTuple


class Entry(NamedTuple):
    """One record of a file: a JSON value or a row."""

    value: Any
    place: str
