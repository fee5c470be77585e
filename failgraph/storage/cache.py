"""Keep what was worked out from stored rows, for as long as they stay the same."""

from collections.abc import Hashable
from threading import Lock
from typing import Generic, TypeVar

from cachetools import LRUCache

V = TypeVar("V")


class VersionedCache(Generic[V]):
    """Safe to share between threads. A key holds one version, so a newer one takes the older one's room."""

    def __init__(self, size: int) -> None:
        self._entries: LRUCache[Hashable, tuple[object, V]] = LRUCache(size)
        self._lock = Lock()

    def get(self, key: Hashable, version: object) -> V | None:
        with self._lock:
            entry = self._entries.get(key)
        return entry[1] if entry and entry[0] == version else None

    def put(self, key: Hashable, version: object, value: V) -> V:
        with self._lock:
            self._entries[key] = version, value
        return value
