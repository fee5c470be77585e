"""Redact one text or one JSON value."""

import hmac
import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from failgraph.traces.redaction.rules import (
    CONTEXT_RULES,
    SECRET,
    SHAPE_RULES,
    Rule,
    is_distinctive,
    is_secret_field,
    sketch,
)
from failgraph.traces.values import unpacked

PLACEHOLDER = re.compile(r"(\[[A-Z_]{1,20}:[0-9a-f]{8,64}\])")

_JSON_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:)?|-?\d[\d.eE+-]*+|[{}\]]', re.DOTALL)
_SCHEME = re.compile(r"(?:bearer|basic|token) +", re.IGNORECASE)
_WORD = re.compile(r"[^\s\"'`\\]{6,}")
_WORD_PART = re.compile(r"[^=:/@,;&?()<>\[\]{}]{6,}")
_DEEPEST_JSON_IN_JSON = 6


class Scrubber:
    def __init__(self, secret: bytes, patterns: Sequence[re.Pattern[str]], *, builtin: bool) -> None:
        self._secret, self._patterns, self._builtin = secret, patterns, builtin
        self._shapes = SHAPE_RULES if builtin else ()
        self._rules = (*CONTEXT_RULES, *SHAPE_RULES) if builtin else ()
        # JSON may hide any character behind an escape.
        self._hints = tuple({"\\u00", *(hint for rule in self._rules for hint in rule.hints)})

    def digest(self, value: str) -> str:
        return hmac.digest(self._secret, value.encode(errors="replace"), "sha256").hex()

    def placeholder(self, label: str, value: str) -> str:
        return f"[{label}:{self.digest(value)[:12]}]"

    def may_change(self, text: str) -> bool:
        return bool(self._patterns) or any(map(sketch(text).__contains__, self._hints))

    def text(self, text: str, depth: int = 0) -> str:
        if not self.may_change(text):
            return text
        if depth < _DEEPEST_JSON_IN_JSON and is_json(text):
            return rewrite_json(text, partial(self.field, depth=depth + 1))
        once = self._prose(text, self._rules)
        # A placeholder ends a word, which can bare a value that was joined to it.
        return text if once == text else self._prose(once, self._rules)

    def field(self, name: str, value: str, depth: int = 0) -> str:
        """Redact a value that stands under `name`."""
        if name and self._builtin and is_secret_field(name, value):
            return self._conceal(value)
        redacted = self.text(value, depth)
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
        hints = sketch(text)
        for rule in rules:
            if any(map(hints.__contains__, rule.hints)):
                text = _replace(text, rule.pattern, partial(self._apply, rule))
        return text

    def _apply(self, rule: Rule, found: re.Match[str]) -> str:
        value = rule.value(found)
        if value is None:
            return found[0]
        start, end = found.span(found.lastindex or 0)
        hidden = self._conceal(value) if rule in CONTEXT_RULES else self.placeholder(rule.label, value)
        return found.string[found.start() : start] + hidden + found.string[end : found.end()]

    def without_known(self, placeholders: set[str], text: str, depth: int = 0) -> str:
        """Replace each word whose placeholder is among `placeholders`."""
        if depth < _DEEPEST_JSON_IN_JSON and is_json(text):
            return rewrite_json(text, lambda _, value: self.without_known(placeholders, value, depth + 1))

        def hide(found: re.Match[str]) -> str:
            for word in (found[0], found[0].rstrip(".,;:?)"), found[0].strip(".,;:!?()*")):
                if is_distinctive(word) and (placeholder := self.placeholder(SECRET, word)) in placeholders:
                    return found[0].replace(word, placeholder, 1)
            return found[0]

        return _replace(_replace(text, _WORD, hide), _WORD_PART, hide) if len(text) >= 6 else text


def _replace(text: str, pattern: re.Pattern[str], replacement: Callable[[re.Match[str]], str]) -> str:
    """As `pattern.sub`, but it leaves placeholders alone, so that redacting twice changes nothing."""
    parts = PLACEHOLDER.split(text)
    parts[::2] = [pattern.sub(replacement, part) for part in parts[::2]]
    return "".join(parts)


def is_json(text: str) -> bool:
    return isinstance(unpacked(f"[{text}]" if text.startswith('"') else text), (dict, list))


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


def rewrite_value(value: Any, redact: Callable[[str, str], str], name: str = "") -> Any:
    """As `rewrite_json`, for JSON that has been parsed."""
    if isinstance(value, dict):
        return {redact("", key): rewrite_value(item, redact, key) for key, item in value.items()}
    if isinstance(value, list):
        return [rewrite_value(item, redact, name) for item in value]
    if value is None or isinstance(value, bool):
        return value
    redacted = redact(name, str(value))
    return value if redacted == str(value) else redacted
