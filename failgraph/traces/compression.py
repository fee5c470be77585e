"""Read gzip, zstd and HTTP's deflate as a stream of limited size."""

import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from failgraph.graph_schema import InvalidInput
from failgraph.traces.limits import BLOCK, check_bytes

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_HEAD_BYTES = 512


@contextmanager
def decompressed(
    source: BinaryIO, limit: int | None, *, deflated: bool = False
) -> Iterator[tuple[BinaryIO, bytes]]:
    """The stream and its first bytes. It ends where the data is damaged, which is raised on leaving."""
    raw = _Stream(source.read, limit)
    if deflated:
        raw = _Stream(_inflater(raw), limit)
    elif raw.head.startswith(b"\x1f\x8b"):
        raw = _Stream(gzip.GzipFile(fileobj=io.BufferedReader(raw)).read1, limit)
    elif raw.head.startswith(b"\x28\xb5\x2f\xfd"):
        raw = _Stream(zstd.ZstdFile(io.BufferedReader(raw)).read1, limit)
    try:
        yield io.BufferedReader(raw), raw.head
    except InvalidInput as error:
        raise raw.damage or error from None
    if raw.damage:
        raise raw.damage


def check_size(data: bytes, limit: int, *, deflated: bool = False) -> None:
    """Measure it first, so that what is past the limit is never held."""
    with decompressed(io.BytesIO(data), limit, deflated=deflated) as (stream, _):
        while stream.read(BLOCK):
            pass


class _Stream(io.RawIOBase):
    """Its first bytes can be looked at, though it cannot seek."""

    def __init__(self, read: Callable[[int], bytes], limit: int | None) -> None:
        self._read, self._limit, self._size = read, limit, 0
        self.damage: InvalidInput | None = None
        """To raise it at once would lose the lines that are buffered."""
        self.head = b""
        while len(self.head) < _HEAD_BYTES and (more := self._take(_HEAD_BYTES)):
            self.head += more
        self._unread = self.head

    def _take(self, size: int) -> bytes:
        data = b""
        try:
            data = b"" if self.damage else self._read(size)
        except EOFError:
            self.damage = InvalidInput("the compressed data is cut off")
        except (gzip.BadGzipFile, zlib.error, zstd.ZstdError):
            self.damage = InvalidInput("the compressed data is damaged")
        self._size += len(data)
        check_bytes(self._size, self._limit)
        return data

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread[: len(buffer)] or self._take(len(buffer))
        self._unread = self._unread[len(data) :]
        buffer[: len(data)] = data
        return len(data)


def _inflater(raw: _Stream) -> Callable[[int], bytes]:
    """HTTP's `deflate` is zlib's format, though some clients leave out its header."""
    has_header = raw.head and raw.head[0] & 0x0F == 8 and int.from_bytes(raw.head[:2]) % 31 == 0
    inflater = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)

    def read(size: int) -> bytes:
        while not inflater.eof:
            data = inflater.unconsumed_tail or raw.read(io.DEFAULT_BUFFER_SIZE)
            if block := inflater.decompress(data, size):
                return block
            if not data and not inflater.eof:
                raise EOFError
        return b""

    return read
