"""Redact one text or one JSON value."""

import hmac
import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

from failgraph.traces.redaction.rules import (
    CONTEXT_RULES,
    LISTED_COMMAND,
    MULTILINE_RULES,
    PAIR_RULES,
    SECRET,
    SHAPE_RULES,
    VALUE_KEYS,
    Rule,
    is_distinctive,
    is_secret_field,
    paired_name,
    sketch,
)
from failgraph.traces.values import as_list, unpacked

PLACEHOLDER = re.compile(r"(\[[A-Z_]{1,20}:[0-9a-f]{8,64}\])")

_JSON_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:)?|-?\d[\d.eE+-]*+|[{}\]]', re.DOTALL)
_SCHEME = re.compile(r"(?:bearer|basic|token) +", re.IGNORECASE)
_WORD = re.compile(r"[^\s\"'`\\]{6,}")
_ESCAPED_SPACE = re.compile(r"\\[nrt]")
_LINES = re.compile(r"(?s:.{1,500})[^\n]*\n?")
_WORD_PART = re.compile(r"[^\s\"'`\\=:/@,;&?()<>\[\]{}]{6,}")
_DEEPEST_JSON_IN_JSON = 6
_MESSAGE = '{"role"'
"""In valid JSON this can only open an object, so the text can be cut there and redacted in pieces."""
_LONGEST_CACHED = 32_000


class Scrubber:
    def __init__(self, secret: bytes, patterns: Sequence[re.Pattern[str]], *, builtin: bool) -> None:
        self._secret, self._patterns, self._builtin = secret, patterns, builtin
        self._multiline = MULTILINE_RULES if builtin else ()
        self._shapes = SHAPE_RULES if builtin else ()
        self._rules = (*CONTEXT_RULES, *SHAPE_RULES) if builtin else ()
        # JSON may hide any character behind an escape.
        self._hints = tuple(
            {"\\u00", *(hint for rule in (*self._multiline, *self._rules) for hint in rule.hints)}
        )
        # Prompts repeat from run to run, histories from span to span, and keys and small values everywhere.
        self._short_field = lru_cache(maxsize=16_384)(self._field)
        self._long_field = lru_cache(maxsize=512)(self._field)
        self._known_piece = lru_cache(maxsize=2048)(self._piece)

    def digest(self, value: str) -> str:
        return hmac.digest(self._secret, value.encode(errors="replace"), "sha256").hex()

    def placeholder(self, label: str, value: str) -> str:
        return f"[{label}:{self.digest(value)[:12]}]"

    def _may_change(self, text: str) -> bool:
        return bool(self._patterns) or any(map(sketch(text).__contains__, self._hints))

    def _history(self, text: str) -> str | None:
        """Each model call repeats the earlier messages, so each of those is redacted once.

        None if the text is no JSON with messages, or if one of them may name a secret for another.
        """
        opening, *messages = text.split(_MESSAGE)
        if not messages or (parsed := parsed_json(text)) is None:
            return None
        pieces = [
            (self._known_piece if len(piece) <= _LONGEST_CACHED else self._piece)(piece)
            for piece in (opening, *(_MESSAGE + message for message in messages))
        ]
        if any(names_a_secret for _, names_a_secret in pieces) and self._paired(text, parsed):
            return None
        return "".join(redacted for redacted, _ in pieces)

    def _piece(self, text: str) -> tuple[str, bool]:
        """Redacted, and whether it has a field that names a secret."""
        names_a_secret = False

        def redact(name: str, value: str) -> str:
            nonlocal names_a_secret
            names_a_secret = names_a_secret or bool(paired_name({name: value}))
            return self.field(name, value, depth=1)

        redacted = rewrite_json(self._commands(text), redact) if self._may_change(text) else text
        return redacted, names_a_secret

    def _commands(self, text: str) -> str:
        """JSON is otherwise redacted a string at a time, and an option does not say whose it is."""
        is_possible = self._builtin and any(map(text.__contains__, LISTED_COMMAND.hints))
        return self._apply_all([LISTED_COMMAND], text) if is_possible else text

    def _paired(self, text: str, parsed: object) -> dict[str, str]:
        return dict(_paired_secrets(parsed)) if self._builtin and _may_pair(text) else {}

    def _text(self, text: str, depth: int) -> str:
        if not depth and (history := self._history(text)):
            return history
        if not self._may_change(text):
            return text
        if depth < _DEEPEST_JSON_IN_JSON and (parsed := parsed_json(text)) is not None:
            paired = self._paired(text, parsed)
            return rewrite_json(
                self._commands(text),
                lambda name, value: self.field(name and paired.get(value, name), value, depth + 1),
            )
        once = self._prose(text, self._rules)
        # A placeholder ends a word, which can bare a value that was joined to it.
        return text if once == text else self._prose(once, self._rules)

    def field(self, name: str, value: str, depth: int = 0) -> str:
        """Redact a value that stands under `name`."""
        size = len(name) + len(value)
        if size <= 200:
            return self._short_field(name, value, depth)
        return (self._long_field if size <= _LONGEST_CACHED else self._field)(name, value, depth)

    def _field(self, name: str, value: str, depth: int) -> str:
        if name and self._builtin and is_secret_field(name, value) and not PLACEHOLDER.fullmatch(value):
            return self._conceal(value)
        redacted = self._text(value, depth)
        if name and redacted == value and self._matches_with_name(name, value):
            return self.placeholder("CUSTOM", value)
        return redacted

    def _matches_with_name(self, name: str, value: str) -> bool:
        """A user's pattern may be written for JSON text, and take in the key as well as the value."""
        if not self._patterns or PLACEHOLDER.search(name + value) or value[:1] in ("", "{", "["):
            return False
        pair = f'"{name}": "{value}"'
        found = (pattern.search(pair) for pattern in self._patterns)
        return any(match and match.start() < len(name) + 2 < match.end() - 3 for match in found)

    def _conceal(self, value: str) -> str:
        scheme = _SCHEME.match(value)
        prefix, value = (scheme[0], value[scheme.end() :]) if scheme else ("", value)
        # A value with a form of its own gets the placeholder that it would get anywhere else.
        shaped = self._prose(value, self._shapes)
        return prefix + (shaped if PLACEHOLDER.fullmatch(shaped) else self.placeholder(SECRET, value))

    def _prose(self, text: str, rules: Sequence[Rule]) -> str:
        for pattern in self._patterns:
            text = _replace(text, pattern, lambda found: found[0] and self.placeholder("CUSTOM", found[0]))
        text = self._apply_all(self._multiline, text)
        # Most of a long text holds no hint, so the other rules take it a few lines at a time.
        return _LINES.sub(lambda lines: self._apply_all(rules, lines[0]), text)

    def _apply_all(self, rules: Sequence[Rule], text: str) -> str:
        hints = set(filter(sketch(text).__contains__, self._hints))
        for rule in rules if hints else ():
            if not hints.isdisjoint(rule.hints):
                text = _replace(text, rule.pattern, partial(self._apply, rule))
        return text

    def _apply(self, rule: Rule, found: re.Match[str]) -> str:
        value = rule.value(found)
        if value is None:
            return found[0]
        start, end = found.span(found.lastindex or 0)
        hidden = (
            self._conceal(value)
            if rule in (*CONTEXT_RULES, *PAIR_RULES, LISTED_COMMAND)
            else self.placeholder(rule.label, value)
        )
        return found.string[found.start() : start] + hidden + found.string[end : found.end()]

    def words_behind(self, placeholders: set[str], text: str) -> dict[str, str]:
        """The words of `text` whose placeholder is among `placeholders`, each with that placeholder."""
        words = set(_WORD.findall(_ESCAPED_SPACE.sub(" ", text)))
        words |= set(_WORD_PART.findall(" ".join(words)))
        spellings = {spelling for word in words for spelling in _spellings(word)}
        found = ((word, self.placeholder(SECRET, word)) for word in spellings if is_distinctive(word))
        return {word: placeholder for word, placeholder in found if placeholder in placeholders}


def _spellings(word: str) -> tuple[str, str, str]:
    """A word may or may not own the punctuation round it."""
    return word, word.rstrip(".,;:?)"), word.strip(".,;:!?()*")


def replace_words(replacements: dict[str, str], text: str, depth: int = 0) -> str:
    if depth < _DEEPEST_JSON_IN_JSON and parsed_json(text) is not None:
        return rewrite_json(text, lambda _, value: replace_words(replacements, value, depth + 1))

    def hide(found: re.Match[str]) -> str:
        word = next(filter(replacements.__contains__, _spellings(found[0])), None)
        return found[0].replace(word, replacements[word], 1) if word else found[0]

    return _replace(_replace(text, _WORD, hide), _WORD_PART, hide)


def _replace(text: str, pattern: re.Pattern[str], replacement: Callable[[re.Match[str]], str]) -> str:
    """As `pattern.sub`, but it leaves placeholders alone, so that redacting twice changes nothing."""
    parts = PLACEHOLDER.split(text)
    parts[::2] = [pattern.sub(replacement, part) for part in parts[::2]]
    return "".join(parts)


def parsed_json(text: str) -> object:
    parsed = unpacked(f"[{text}]" if text.startswith('"') else text)
    return None if isinstance(parsed, str) else parsed


def _may_pair(text: str) -> bool:
    lowered = text.lower()
    return any(key in lowered for key in VALUE_KEYS)


def _paired_secrets(value: object, name: str | None = None) -> Iterator[tuple[str, str]]:
    """Each value that a sibling names as a secret, with that name."""
    if isinstance(value, dict):
        paired = paired_name(value)
        for key, item in value.items():
            if (
                (own := paired if key.lower() in VALUE_KEYS else None)
                or name
                or isinstance(item, (dict, list))
            ):
                yield from _paired_secrets(item, own or (name if key.lower().endswith("value") else None))
    elif isinstance(value, list):
        for item in value:
            yield from _paired_secrets(item, name)
    elif name:
        yield str(value), name


def rewrite_json(text: str, redact: Callable[[str, str], str]) -> str:
    """Pass each key, string and number of valid JSON through `redact(name, value)`, and keep the layout."""
    name = ""

    def rewrite(token: re.Match[str]) -> str:
        nonlocal name
        literal, colon = token[1], token[2] or ""
        if token[0] in "{}]":
            name = ""
            return token[0]
        value = (
            token[0]
            if not literal
            else json.loads(literal, strict=False)
            if "\\" in literal
            else literal[1:-1]
        )
        redacted = redact("" if colon else name, value)
        name = value if colon else name
        return (
            token[0] if redacted == value else json.dumps(redacted, ensure_ascii=token[0].isascii()) + colon
        )

    return _JSON_TOKEN.sub(rewrite, text)


def _rewritten_command(words: list[str], redact: Callable[[str, str], str]) -> list[str]:
    """As one text, since a word may be a secret by those before it."""
    return as_list(unpacked(redact("", json.dumps(words, ensure_ascii=False)))) or words


def rewrite_value(value: Any, redact: Callable[[str, str], str], name: str = "") -> Any:
    """As `rewrite_json`, for JSON that has been parsed."""
    if isinstance(value, str):
        return redact(name, value)
    if isinstance(value, dict):
        paired = len(value) > 1 and paired_name(value)
        return {
            redact("", key): rewrite_value(
                item, redact, paired if paired and key.lower() in VALUE_KEYS else key
            )
            for key, item in value.items()
        }
    if isinstance(value, list):
        if all(isinstance(word, str) for word in value) and any(word.startswith("-") for word in value):
            value = _rewritten_command(value, redact)
        return [rewrite_value(item, redact, name) for item in value]
    if value is None or isinstance(value, bool):
        return value
    redacted = redact(name, str(value))
    return value if redacted == str(value) else redacted
