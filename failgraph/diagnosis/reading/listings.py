"""The lists of records inside a tool's result."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from failgraph.diagnosis.reading.values import JsonObject, field_words, leaves, words_of
from failgraph.graph_schema import name_words


@dataclass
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
