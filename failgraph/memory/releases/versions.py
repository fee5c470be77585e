"""Read a release's name as a version, where it is one."""

import re
from dataclasses import dataclass
from functools import lru_cache

_NAME = re.compile(
    r"""
    (?: .*@ | (?:release|version)[-_/ ]? | (?P<series>[a-z][a-z_/ -]*?)[-_/ ]? )?? v?
    (?P<numbers> \d+ (?: \.\d+ | (?:[-_t:]|-?w) \d{1,6}(?![0-9a-f]) )* )
    (?P<suffix> \D.* )?
    """,
    re.VERBOSE,
)
_HASH = re.compile(r"[0-9a-f]{6,}")
_COMPACT_DATE = re.compile(r"(20\d\d)(0[1-9]|1[0-2])([0-3]\d)(\d{2,6})?")
_YEAR_LAST_DATE = re.compile(r"(?<![\d.])(?:(?:0?[1-9]|[12]\d|3[01])[./_-]){2}20\d\d(?!\d)")
_STAGE = re.compile(r"[._-]?([a-z]+)[._-]?(\d{0,9})(?![0-9a-z])")
_STAGES = {
    "dev": -4, "snapshot": -4, "nightly": -4, "canary": -4, "a": -3, "alpha": -3, "b": -2, "beta": -2,
    "pre": -1, "preview": -1, "rc": -1, "post": 1, "hotfix": 1, "patch": 1, "fix": 1, "p": 1,
}  # fmt: skip
_LONGEST_NAME = 200


@dataclass(frozen=True)
class Version:
    series: str
    """A word before the numbers, as in `build-12`. Only versions of one series can be compared."""
    numbers: tuple[int, ...]
    """Without trailing zeros, so that `1.2` equals `1.2.0`."""
    stage: tuple[int, int]
    """Below zero before the release proper, as a candidate is, and above zero after it."""

    def is_after(self, other: "Version") -> bool:
        return self.series == other.series and (self.numbers, self.stage) > (other.numbers, other.stage)

    @property
    def line(self) -> tuple[str, tuple[int, ...]]:
        """What `1.9.0` and its patches have in common."""
        return self.series, (*self.numbers, 0, 0)[:2]


@lru_cache(maxsize=4096)
def parse_version(name: str) -> Version | None:
    """None for a commit hash, even one of digits alone, and for any other name that has no order."""
    name = name.strip().lower()
    match = _NAME.fullmatch(name) if len(name) <= _LONGEST_NAME else None
    if match is None or _YEAR_LAST_DATE.search(name):
        return None
    parts, suffix = re.findall(r"\d+", match["numbers"]), match["suffix"] or ""
    if date := _COMPACT_DATE.fullmatch(parts[0]):
        parts[:1] = filter(None, date.groups())
    elif _is_not_a_version(name, parts, suffix):
        return None
    numbers = [int(part) for part in parts]
    while numbers and not numbers[-1]:
        numbers.pop()
    return Version(match["series"] or "", tuple(numbers), _stage(suffix))


def _is_not_a_version(name: str, parts: list[str], suffix: str) -> bool:
    if len(parts[0]) > 6:
        return True
    if len(parts) == 1:
        last_word = re.split(r"[^0-9a-z]", name)[-1]
        hashed = bool(_HASH.fullmatch(last_word)) and not last_word.isdigit()
        return hashed or (suffix[:1].isalpha() and not suffix.startswith("rc"))
    return False


def _stage(suffix: str) -> tuple[int, int]:
    """A suffix of no known meaning, such as a commit hash, does not count."""
    match = _STAGE.match(suffix)
    if match is None or match[1] not in _STAGES or (len(match[1]) == 1 and not 0 < len(match[2]) < 4):
        return 0, 0
    return _STAGES[match[1]], int(match[2] or 0)
