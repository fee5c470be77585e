"""Find the values that travel through a run: identifiers, numbers and the records in tool results."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from pydantic import JsonValue

from failgraph.text import is_identifier, language, name_words, stem, words

JsonObject = dict[str, Any]

_SINGLE_TOKEN = re.compile(r"#?[\w-]{3,80}|\[[A-Z_]{1,30}:[0-9a-f]{8,64}\]")
ADDRESS = re.compile(r"[\w.+-]{1,64}@[\w-]{1,63}\.[\w.-]{2,100}")
_DATE = re.compile(r"\d{4}-\d{2}(?:-\d{2}|$)")


def words_of(text: str) -> list[str]:
    """The words of a text that may be JSON, in which an escaped line break separates them too."""
    return words(text.replace("\\n", " "))


def is_reference(value: str) -> bool:
    """Whether a whole value names one thing, as an order's id or a redacted address does."""
    if ADDRESS.fullmatch(value):
        return True
    if not _SINGLE_TOKEN.fullmatch(value) or _DATE.match(value):
        return False
    return value.startswith("[") or is_identifier(value)


@lru_cache(maxsize=4096)
def names_a_reference(field: str) -> bool:
    return not language.words("reference_fields").isdisjoint(name_words(field)[-1:])


@lru_cache(maxsize=4096)
def field_words(field: str) -> tuple[str, ...]:
    """What a field is about: `invoiceIds` and `invoice number` give the same stem."""
    return tuple(stem(word) for word in name_words(field) if word not in language.words("reference_fields"))


def leaves(value: JsonValue, field: str = "") -> Iterator[tuple[str, str]]:
    """Each string and number inside `value` as text, with the name of the nearest field around it."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from leaves(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from leaves(inner, field)
    elif value is not None and not isinstance(value, bool):
        yield field, str(value)


def parse_result(text: str) -> tuple[object, list[JsonObject]]:
    """A JSON result and every object in it. A result that is not JSON has neither."""
    objects: list[JsonObject] = []

    def collect(found: JsonObject) -> JsonObject:
        objects.append(found)
        return found

    if not text.lstrip().startswith(("{", "[")):
        return None, []
    try:
        return json.loads(text, object_hook=collect), objects
    except (ValueError, RecursionError):
        return None, []


@dataclass(frozen=True)
class Listing:
    name: tuple[str, ...]
    entries: list[JsonObject]

    def flag_among(self, words: list[str]) -> str | None:
        """The yes-or-no field of the entries that one of the words names."""
        flags = (field for field, value in self.entries[0].items() if isinstance(value, bool))
        return next((flag for flag in flags if set(name_words(flag)[-1:]) & set(words)), None)

    def count(self, flag: str | None) -> int:
        """The entries for which a flag is true, or all of them."""
        return len(self.entries) if flag is None else self._true_flags[flag]

    @cached_property
    def _true_flags(self) -> Counter[str]:
        return Counter(field for entry in self.entries for field, value in entry.items() if value is True)

    def is_narrowed_by(self, words: Iterable[str]) -> bool:
        """Whether one of the words is a value that only some of the entries have."""
        return any(0 < self._entries_with[word] < len(self.entries) for word in words if word.isalpha())

    @cached_property
    def _entries_with(self) -> Counter[str]:
        texts = (" ".join(value for _, value in leaves(entry)) for entry in self.entries)
        return Counter(word for text in texts for word in set(words_of(text)))


def find_listings(fields: Iterable[tuple[str, object]]) -> Iterator[Listing]:
    """Arrays of records, and objects that map ids to records."""
    for name, value in fields:
        entries = list(value.values()) if isinstance(value, dict) else value
        if isinstance(entries, list) and len(entries) > 1 and all(isinstance(e, dict) for e in entries):
            yield Listing(field_words(name), entries)
