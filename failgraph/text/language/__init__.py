"""All that Failgraph knows of human languages: one TOML file each. `en.toml` explains the format."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

_REFERENCE = re.compile(r"\{([a-z_]+)\}")
_GROUP = re.compile(r"(?<!\\)\((?:(\?P<\w+>)|(?!\?))")


@cache
def languages() -> dict[str, dict[str, Any]]:
    """Each language's data, by its code."""
    found = sorted((file for file in files(__name__).iterdir() if file.name.endswith(".toml")), key=str)
    return {file.name.removesuffix(".toml"): tomllib.loads(file.read_text("utf-8")) for file in found}


@cache
def words(name: str) -> frozenset[str]:
    """A list of words, in every language."""
    return frozenset(word for data in languages().values() for word in _words(data, name))


@cache
def pattern(name: str) -> re.Pattern[str]:
    """The ways to say one thing, in every language. It takes lower-case text."""
    whole, anywhere = [], []
    for data in languages().values():
        if name in data.get("phrases", {}):
            whole.append(_source(data, name))
        elif name in data.get("fragments", {}):
            anywhere.append(_source(data, name))
    if whole:
        # A phrase that ends in a mark, such as a colon, may run straight into a word.
        anywhere.insert(0, rf"(?<!\w)(?:{'|'.join(whole)})(?:(?!\w)|(?<!\w))")
    if not anywhere:
        raise KeyError(f"no language has the phrase {name!r}")
    return re.compile(_GROUP.sub(lambda group: "(" if group[1] else "(?:", "|".join(anywhere)))


@cache
def numerals() -> dict[str, int]:
    """The small numbers, by the word for each."""
    return {word: at for data in languages().values() for at, word in enumerate(_words(data, "numerals"))}


def find(name: str, text: str) -> re.Match[str] | None:
    return pattern(name).search(text)


def captured(found: re.Match[str]) -> list[str]:
    """What the named groups of the phrase that matched have caught, in order."""
    return [group for group in found.groups() if group is not None]


def _words(data: dict[str, Any], name: str) -> list[str]:
    return str(data.get("words", {}).get(name, "")).split()


def _source(data: dict[str, Any], name: str) -> str:
    entries = data.get("phrases", {}).get(name) or data.get("fragments", {}).get(name) or _words(data, name)
    if not entries:
        raise KeyError(f"{data['name']} has no {name!r}")
    return _REFERENCE.sub(lambda inner: f"(?:{_source(data, inner[1])})", "|".join(entries))
