"""What a shell command or a SQL statement does."""

import re
from functools import lru_cache

from failgraph.text import ToolEffect, name_words, tool_effect

_LONGEST = 4000
_HEREDOC = re.compile(
    r"<<-? ?['\"]?(\w{1,40}+)['\"]?([^\n]*+).*?(?:^[ \t]*+\1[ \t]*+$|\Z)", re.DOTALL | re.MULTILINE
)
_QUOTED = re.compile(r"'[^']*'|\"(?:[^\"\\]|\\.)*\"", re.DOTALL)
_SEPARATOR = re.compile(r"&&|\|\|?|[;\n]")
_PREFIX = re.compile(r"\w+=\S*|sudo|env|time|timeout|nice|nohup|xargs|npx|bunx|do|then|\d+[smh]?|-\S*")
_REDIRECT = re.compile(r"(?<![\d&=-])>>?\s*(?!/dev/|&)[^\s>]")
_WRITING_FLAG = re.compile(
    r"^(?:sed|perl) .*-\w*i\b|^find .* -delete\b"
    r"|^curl .*(?:(?:-X ?|--request )(?:POST|PUT|PATCH|DELETE)| -[doOF]\b| --data)"
)
_NEUTRAL = frozenset({"cd", "export", "set", "source", "true", "sleep", "pushd", "popd", "done", "fi", "for"})
_READS = frozenset(
    """awk cat cut date df diff du echo file find free grep head hexdump id jq less ls nl od printf ps pwd rg
    sed sort stat strings tail test tr tree uname uniq wc whereis which whoami xxd""".split()  # noqa: SIM905
)
_WRITES = frozenset(
    "chmod chown cp dd ln mkdir mv pkill rm rmdir rsync shred tee touch unzip wget".split()  # noqa: SIM905
)
_READING_SUBCOMMANDS = frozenset({"blame", "info", "log", "logs", "plan", "ps", "status", "top", "version"})
_WRITING_SUBCOMMANDS = frozenset({"checkout", "clean", "pull", "rebase", "rm", "stash", "start", "stop"})
_VERIFIERS = frozenset(
    """test tests spec specs pytest unittest jest vitest mocha rspec phpunit ctest nextest tox nox make build
    compile tsc lint eslint ruff clippy mypy mvn gradle gradlew""".split()  # noqa: SIM905
)
_STATIC = frozenset(
    "black build clippy compile eslint fmt format gofmt lint mypy prettier ruff rustfmt tsc vet".split()  # noqa: SIM905
)
_SQL = re.compile(
    r"\s*+(?:--[^\n]*+\n\s*+)*+\(?(?:select\s.*\bfrom\s|select\s+\d|with\s++\w++.*\bas\s*\("
    r"|(?:insert|merge)\s+into\s|update\s+\S+\s+set\s|delete\s+from\s|truncate\s|(?:drop|alter|create)\s+(?:\w+\s+)?"
    r"(?:table|index|view|schema|database|user|role)\s)",
    re.IGNORECASE | re.DOTALL,
)
_SQL_CHANGE = re.compile(
    r"(?:^|[;()])[ \t]*+(?:insert|update|delete|merge|drop|alter|create|truncate|grant|revoke)\s",
    re.IGNORECASE | re.MULTILINE,
)


def is_sql(text: str) -> bool:
    return bool(_SQL.match(text[:_LONGEST]))


def sql_effect(statement: str) -> ToolEffect:
    return "write" if _SQL_CHANGE.search(_QUOTED.sub("''", statement[:_LONGEST])) else "read"


@lru_cache(maxsize=256)
def simple_commands(command: str) -> tuple[tuple[str, ...], ...]:
    """The words of each program that a command line runs, without scripts, quotes and `cd`."""
    found = []
    bare = _QUOTED.sub("''", _HEREDOC.sub(r"\2", command[:_LONGEST]).replace("\\\n", " "))
    for part in _SEPARATOR.split(bare):
        words = part.strip(" ()").split()
        start = next((at for at, word in enumerate(words) if not _PREFIX.fullmatch(word)), len(words))
        if words[start:] and words[start] not in _NEUTRAL and not words[start].startswith("#"):
            found.append((words[start].rpartition("/")[2], *words[start + 1 :]))
    return tuple(found)


def shell_effect(command: str) -> ToolEffect:
    """It writes if any part does, and reads only if all do."""
    effects = {_effect(words) for words in simple_commands(command)}
    return "write" if "write" in effects else "read" if effects == {"read"} else "other"


def _effect(words: tuple[str, ...]) -> ToolEffect:
    line = " ".join(words)
    if words[0] in _WRITES or _REDIRECT.search(line) or _WRITING_FLAG.search(line):
        return "write"
    if words[0] in _READS:
        return "read"
    if _verifies(words):
        return "other"
    # `git push`, `aws s3 rm`, and an editor tool whose command is `view` or `str_replace`.
    for word in [word for word in words if re.fullmatch(r"[a-z_]+|[A-Z]\w+-\w+", word)][:3]:
        effect = "write" if word in _WRITING_SUBCOMMANDS else tool_effect(word)
        if word in _READING_SUBCOMMANDS or effect in ("read", "write"):
            return "write" if effect == "write" else "read"
    return "other"


def runs_tests(command: str) -> bool:
    """Whether it runs tests, a linter or a build."""
    return any(_verifies(words) for words in simple_commands(command))


def only_inspects_code(command: str) -> bool:
    """Whether all that it verifies is style, types or the build, which says nothing of the tests."""
    verifying = [
        set(name_words(" ".join(words[:4])))
        for words in simple_commands(command)
        if _verifies(words) or _effect(words) == "other"
    ]
    return bool(verifying) and all(words & _STATIC and not words & {"test", "tests"} for words in verifying)


def names_tests(name: str) -> bool:
    return not _VERIFIERS.isdisjoint(name_words(name))


def _verifies(words: tuple[str, ...]) -> bool:
    manages = words[0] in _READS | _WRITES | {"git"} or not {"install", "add"}.isdisjoint(words[1:4])
    return not manages and names_tests(" ".join(words[:4]))
