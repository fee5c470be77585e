"""All that Failgraph knows of human languages: one TOML file each. `en.toml` explains the format."""

import re
import tomllib
import unicodedata
from collections import Counter
from functools import cache
from importlib.resources import files
from typing import Any

_REFERENCE = re.compile(r"\{([a-z_]+)\}")
_GROUP = re.compile(r"(?<!\\)\((?:(\?P<\w+>)|(?!\?))")
_WORD = re.compile(r"[^\W\d_]+")
_ONLY_LETTERS = bytes(code if chr(code).isalpha() else ord(" ") for code in range(256))
_SAMPLE = 600
_LEAST_LETTERS = 12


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


def identify(text: str) -> str | None:
    """The code of a lower-case text's language, or else the name of its script. None when it is unclear."""
    sample = text[:_SAMPLE]
    found = (
        sample.encode().translate(_ONLY_LETTERS).decode().split()
        if sample.isascii()
        else _WORD.findall(sample)
    )
    if not (letters := "".join(found)).isascii():
        scripts = Counter(unicodedata.name(letter, "?").split()[0] for letter in letters)
        latin = scripts.pop("LATIN", 0)
        # One sign of these scripts says as much as several letters.
        weight = scripts.total() + 2 * sum(
            scripts[name] for name in ("CJK", "HIRAGANA", "KATAKANA", "HANGUL")
        )
        if weight > max(latin, _LEAST_LETTERS):
            script = "HIRAGANA" if scripts["HIRAGANA"] else scripts.most_common(1)[0][0]
            return next((code for code, data in languages().items() if data["script"] == script), script)
    known = words("common").intersection(found)
    (most, code), (second, _) = sorted([(len(known & common), code) for code, common in _common()])[:-3:-1]
    return code if most >= 2 and most >= 1.5 * second else None


def is_named(code: str, text: str) -> bool:
    """Whether a text names a language, as "answer in German" does."""
    return code in languages() and any(name in text for name in _words(languages()[code], "names"))


@cache
def _common() -> list[tuple[str, frozenset[str]]]:
    return [(code, frozenset(_words(data, "common"))) for code, data in languages().items()]


def _words(data: dict[str, Any], name: str) -> list[str]:
    return str(data.get("words", {}).get(name, "")).split()


def _source(data: dict[str, Any], name: str) -> str:
    entries = data.get("phrases", {}).get(name) or data.get("fragments", {}).get(name) or _words(data, name)
    if not entries:
        raise KeyError(f"{data['name']} has no {name!r}")
    return _REFERENCE.sub(lambda inner: f"(?:{_source(data, inner[1])})", "|".join(entries))
