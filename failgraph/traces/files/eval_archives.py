"""Inspect's `.eval` archives, as one log for each sample."""

import re
import sys
import zlib
from collections.abc import Iterator
from typing import IO, Any

from failgraph.graph_schema import InvalidInput, Rejection
from failgraph.traces.decoding import parse_json
from failgraph.traces.files import Entry
from failgraph.traces.limits import MAX_REQUEST_BYTES, check_bytes
from failgraph.traces.validation import rejection
from failgraph.traces.values import as_dict

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

_HEADERS = ("header.json", "_journal/start.json")
_SAMPLE = re.compile(r"samples/.*_epoch_\d+(/sample)?\.json", re.DOTALL)


def eval_entries(file: IO[bytes], name: str, max_bytes: int | None) -> Iterator[Entry | Rejection]:
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise InvalidInput("the file is a zip archive that is cut off or damaged") from None
    sizes = {info.filename: info.file_size for info in archive.infolist()}
    check_bytes(sum(sizes.values()), max_bytes)
    if "xl/workbook.xml" in sizes:
        raise InvalidInput("the file is an Excel workbook; save it as CSV")
    if not (found := [path for path in _HEADERS if path in sizes]):
        raise InvalidInput("the file is a zip archive, but no Inspect log; unpack it and name the folder")
    header = as_dict(_member(archive, found[0]))
    samples = [sample for path in sizes if (sample := _SAMPLE.fullmatch(path))]
    if not samples:
        yield Entry(header, name)
    for sample in samples:
        try:
            if sample[1]:
                raise InvalidInput("the sample is in chunks; use `inspect log convert --to json`")
            yield Entry(header | {"samples": [_member(archive, sample[0])]}, name)
        except InvalidInput as error:
            yield rejection(f"{name} {sample[0]}", error)


def _member(archive: Any, path: str) -> Any:
    check_bytes(archive.getinfo(path).file_size)
    try:
        with archive.open(path) as opened:
            return parse_json(opened.read(MAX_REQUEST_BYTES))
    except (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, RuntimeError, ValueError):
        raise InvalidInput("the archive is damaged") from None
