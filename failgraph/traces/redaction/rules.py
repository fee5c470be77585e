"""What counts as a secret. Every pattern takes time in proportion to the text."""

import re
import string
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

SECRET = "SECRET"

# The start of a word, also straight after an escape such as \n in quoted text.
_START = r"(?:(?<=\\[nrt])|(?<![A-Za-z0-9]))(?!(?<=\\)[nrt])"
_BASE64_START = _START.replace("A-Za-z0-9", r"\w+/-")


class Rule(NamedTuple):
    label: str
    pattern: re.Pattern[str]
    """Its last matching group is the value."""
    hints: tuple[str, ...]
    """The pattern is tried only where one of these stands in the text's `sketch`."""
    value: Callable[[re.Match[str]], str | None] = lambda found: found[found.lastindex or 0]
    """The value in the one spelling that is hashed, or None if the match is harmless after all."""


_LONG_NUMBER, _LONG_WORD, _PREFIXED_WORD, _NAMED_VALUE = "\0n", "\0w", "\0p", "\0v"
_ACCOUNT, _NINE_DIGITS = "\0a", "\0s"
# Models and word processors group digits with these too.
_SPACES, _DASHES = "\xa0\u2009\u202f", "\u2010\u2011\u2013"
_TYPESET = dict.fromkeys(_SPACES, " ") | dict.fromkeys(_DASHES, "-")
_GAP, _DASH = f"[ {_SPACES}{_DASHES}.-]", f"[{_DASHES}-]"
_DIGITS = bytes.maketrans(string.digits.encode(), b"0" * 10)
_SHAPES = bytes.maketrans((string.digits + string.ascii_letters).encode(), b"0" * 10 + b"a" * 52)
_BASE64 = bytes.maketrans((string.ascii_letters + string.digits + "+/_-").encode(), b"a" * 66)
_KEY_PREFIXES = (
    "sk-", "pk-lf-", "sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_", "gsk_", "hf_", "r8_", "npm_",
    "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "lsv2_", "xoxb-", "xoxp-", "xoxa-",
    "xapp-", "xai-", "pplx-", "tvly-", "pypi-", "nvapi-", "AIza", "ya29.",
)  # fmt: skip
_KEY_OPENING = re.compile("|".join(map(re.escape, (*_KEY_PREFIXES, "AKIA", "ASIA", "SG.", "eyJ"))))


def sketch(text: str) -> str:
    """The text in lower case, with marks for what it may hold. To search it is far quicker than a regex."""
    plain = text
    for typeset, typed in () if text.isascii() else _TYPESET.items():
        plain = plain.replace(typeset, typed)
    data = plain.encode(errors="replace")
    digits = data.translate(_DIGITS, b" .-")
    marks = _LONG_NUMBER if b"0" * 13 in digits else ""
    shape = data.translate(_SHAPES)
    marks += _NINE_DIGITS if b"000-00-0000" in shape else ""
    marks += _ACCOUNT if b"aa00" in shape and b"0" * 7 in digits else ""
    words = data.translate(_BASE64, b"\\.")
    if b"a" * 18 in words:
        marks += _LONG_WORD if b"a" * 60 in words else ""
        marks += _PREFIXED_WORD if _KEY_OPENING.search(text) else ""
    lowered = text.lower()
    if "value" in lowered and any(map(lowered.__contains__, _NAME_HINTS)):
        marks += _NAMED_VALUE
    return lowered + marks


_PASSWORD = r"pass(?:word|wd|phrase|code)|pwd"
_CREDENTIAL = (
    r"secret|token|credentials?|(?:api|access|secret|private|account|signing|license|subscription)[ _-]?key"
)
# Without this, every name is tried at every character.
_FIRST_LETTERS = r"(?=[acpstl_][aceiopruvw])"
_NAME_HINTS = (
    "passw", "passp", "passc", "_pass", "-pass", "pwd", "secret", "token", "credential", "key",
    "authorization", "cookie", "cvv", "cvc",
)  # fmt: skip
_STRONG_FIELD = re.compile(
    r"(?:pass(?:word|wd|phrase|code)s?\d?|(?:^|_)(?:cvv|cvc)|password_?(?:confirm(?:ation)?|hash)|_pass|_pwd"
    r"|secret|(?:api|secret|private)_?keys?|(?:^|_)ssn|social_?security(?:_?(?:number|no))?)$"
)
_WEAK_FIELD = re.compile(rf"(?:{_CREDENTIAL}|pwd|authorization|cookie)$")
_NOT_A_VALUE = re.compile(
    r"\A(?:(?:none|null|nil|true|false|undefined|str|string|int|bool|required|optional|missing|invalid|incorrect"
    r"|expired|redacted|hidden|yes|no|n/a|password|secret|token|bearer|basic)\Z"
    r"|[*x•.]+\Z|<[^>]*>\Z|\$\{|\$[A-Z_]+\Z|\{\{|\{\w*\}\Z|%s\Z)",
    re.IGNORECASE,
)
_CODE = re.compile(
    r"\A(?:[A-Za-z_][\w.]*[(\[]|[A-Za-z_]+(?:\.[A-Za-z_]\w*)+\Z|[a-z_]*(?:password|token|secret|key)\d?\Z)"
)
_SHORTEST_TOKEN = 8
_NAME_KEYS = (
    "name", "key", "field", "label", "id", "header", "variable", "selector", "element", "parameterkey",
    "param", "parameter", "setting", "property", "attribute",
)  # fmt: skip
VALUE_KEYS = ("value", "val", "values", "text", "parametervalue", "new_value", "newvalue", "old_value")


@lru_cache(maxsize=4096)
def _shortest_secret(field: str) -> int | None:
    name = re.sub(r"[^a-z0-9]+", "_", field.lower()).rstrip("_")
    return 1 if _STRONG_FIELD.search(name) else _SHORTEST_TOKEN if _WEAK_FIELD.search(name) else None


def is_secret_field(field: str, value: str) -> bool:
    """Whether `value` is a secret by the name that it stands under. A short `token` is some other thing."""
    shortest = _shortest_secret(field[-40:])
    if shortest is None or len(value) < shortest or _NOT_A_VALUE.match(value):
        return False
    return not (field.lower() == "pwd" and value.startswith("/"))


def paired_name(fields: dict[str, object]) -> str | None:
    """The name of a secret that an object such as `{"name": "password", "value": ...}` holds."""
    for key, name in fields.items():
        is_name = key.lower() in _NAME_KEYS or (key, name) == ("type", "password")
        if is_name and isinstance(name, str) and _shortest_secret(name[-40:]):
            return name
    return None


def is_distinctive(word: str) -> bool:
    """Whether a word is unlike ordinary ones, so that it can be replaced wherever it stands."""
    return len(word) >= 6 and not (word.isalpha() and len(word) < 12 and word[1:].islower())


_ASSIGNMENT = re.compile(
    rf"""{_FIRST_LETTERS}(?P<field>{_PASSWORD}|_pass|_pwd|{_CREDENTIAL}|cvv|cvc)(?:\\*+["']|\*\*)?
    (?P<sign>[ \t]{{0,8}}(?:=>|:=|=(?!=)|:(?!:))(?:\*\*)?[ \t]{{0,8}}|\ (?:is|was|to):?\ |\ )
    (?:\\*+"((?:[^"\\\n]|\\[^"\n]){{1,512}}+)\\*+"
      | \\*+'((?:[^'\\\n]|\\[^'\n]){{1,512}}+)\\*+' | `([^`\n]{{1,512}}+)`
      | ((?:[^\s"'`\\,;&<>)\]}}.]|[.,;&)](?=[^\s"'`\\,;&<>)\]}}.])(?![\w-]+=))++))""",
    re.IGNORECASE | re.VERBOSE,
)


def _assigned(found: re.Match[str]) -> str | None:
    """Prose and code often speak of passwords, so a bare word needs more evidence than a quoted one."""
    value, sign, quoted = found[found.lastindex or 0], found["sign"].strip(" \t*"), found.lastindex != 6
    if not is_secret_field(found["field"], value) or (not quoted and _CODE.match(value)):
        return None
    has_digit = any(map(str.isdigit, value))
    if not sign:
        return value if has_digit and is_distinctive(value) and " " not in value else None
    if quoted or has_digit:
        return value if quoted or len(value) >= 3 else None
    if sign.startswith(("is", "was", "to")):
        return value if is_distinctive(value) and not re.fullmatch("[A-Za-z][a-z-]*", value) else None
    ends_line = found.string[found.end() : found.end() + 1] in ("", "\n", "\r", "\\", "&", ";", '"', "'")
    return value if ends_line or found["sign"] == "=" else None


_LAID_OUT = re.compile(
    rf"""{_FIRST_LETTERS}(?P<field>{_PASSWORD}|{_CREDENTIAL})
    (?: > | \ {{0,20}}\|\ {{0,20}} | :\ ?\r?\n\ {{0,8}}
      | \ (?:for|of)(?:\ [\w@.-]{{1,64}}){{1,3}}?\ is:?\ )
    ([^\s"'`\\<|]{{0,127}}[^\s"'`\\<|.,;:])(?=[.,;]?(?:[\s<|]|\Z))""",
    re.IGNORECASE | re.VERBOSE,
)


def _laid_out(found: re.Match[str]) -> str | None:
    """In an XML element, the next cell or the next line, or further on in the sentence."""
    value = found[2]
    in_element = found.string.startswith("</", found.end())
    looks_made = any(map(str.isdigit, value)) and any(map(str.isalpha, value)) and is_distinctive(value)
    is_secret = is_secret_field(found["field"], value) and not _CODE.match(value)
    return value if is_secret and (in_element or looks_made) else None


_Q = r"""\\{0,7}+["']?"""
_PAIR_NAME = rf"""\b(?:name|key|field|label|id){_Q}\ ?[:=]\ ?{_Q}
    (?P<field>(?<=["'])[\w ./-]{{1,64}}+(?=\\{{0,7}}+["'])|[\w./-]{{1,64}}+){_Q}"""
_OTHER_FIELDS = rf"""[\s,]{{1,64}}+
    (?:{_Q}(?!name|key|value)\w{{1,32}}+{_Q}\ ?[:=]\ ?{_Q}[\w.-]{{0,64}}+{_Q}[\s,]{{1,64}}+){{0,3}}+{_Q}"""
_PAIR_VALUE = rf"""\bvalue{_Q}\ ?[:=]\ ?
    (?:\\{{0,7}}+"([^"\\\n]{{1,512}}+)\\{{0,7}}+" | '([^'\\\n]{{1,512}}+)'
    | ([^\s"'\\,;<>{{}}\[\]()]{{1,512}}+))"""
_NAME_THEN_VALUE = re.compile(_PAIR_NAME + _OTHER_FIELDS + _PAIR_VALUE, re.IGNORECASE | re.VERBOSE)
# Only as the start of an object, or the name could be that of the next pair.
_VALUE_THEN_NAME = re.compile(
    rf"""\{{\s{{0,64}}+{_Q}{_PAIR_VALUE}(?={_OTHER_FIELDS}(?:name|key){_Q}\ ?[:=]\ ?{_Q}
    [\w ./-]{{0,48}}?(?:{_PASSWORD}|{_CREDENTIAL})\\{{0,7}}+["'])""",
    re.IGNORECASE | re.VERBOSE,
)


def _paired(found: re.Match[str]) -> str | None:
    """In YAML, HTML or a printed dictionary. JSON is read by its structure instead."""
    value = found[found.lastindex or 0]
    field = found.groupdict().get("field", "password")
    return value if is_secret_field(field, value) and not _CODE.match(value) else None


def _token(found: re.Match[str]) -> str | None:
    """A generated token has digits, capitals or a long run of letters, as a hyphenated phrase does not."""
    value = found[1]
    return value if re.search(r"\d|.[A-Z]|[a-z]{16}", value) else None


def _link_key(found: re.Match[str]) -> str | None:
    return None if _NAMED_THING.fullmatch(found[1]) else found[1]


def _card(found: re.Match[str]) -> str | None:
    digits = re.sub(r"\D", "", found[1])
    doubled = sum(sum(divmod(int(digit) * 2, 10)) for digit in digits[-2::-2])
    passes_luhn = (doubled + sum(map(int, digits[::-2]))) % 10 == 0
    return digits if passes_luhn and _ISSUED.fullmatch(digits) else None


def _iban(found: re.Match[str]) -> str | None:
    number = re.sub(r"\W", "", found[1]).upper()
    return number if int("".join(str(int(sign, 36)) for sign in number[4:] + number[:4])) % 97 == 1 else None


def _social_security(found: re.Match[str]) -> str:
    return re.sub(r"\D", "", found[1])


def _blob(found: re.Match[str]) -> str | None:
    blob = found[1]
    return blob if re.search("[A-Z]", blob) and re.search("[a-z0-9=]", blob) else None


_NAMED_THING = re.compile(r"[A-Z]{2,10}-\d{1,6}|[a-z]{1,11}(?:[_.+-][a-z]{1,15}){0,8}|.*\.[a-z]{2,4}")
"""A ticket, a few words or a file."""
_ISSUED = re.compile(
    r"4\d{15}|(?:5[1-5]|2[2-7]|35|6[025]|64)\d{14}|3[47]\d{13}|3[068]\d{12}|(?:4\d|62)\d{17}"
)
_IBAN_COUNTRIES = {
    15: "NO", 16: "BE", 18: "DK FI FK FO GL NL SD", 19: "MK SI", 20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV", 22: "BG BH CR DE GB GE IE ME RS VA", 23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG", 25: "LY PT ST", 26: "IS TR", 27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV", 29: "BR EG PS QA UA", 30: "JO KW MU YE", 31: "MT SC",
    32: "LC", 33: "RU",
}  # fmt: skip
"""By the length of their numbers, which tells where one that is written in groups ends."""
_IBAN = "|".join(
    rf"(?:{countries.replace(' ', '|')})\d\d(?:{_GAP}{{0,2}}[A-Z0-9]){{{length - 4}}}"
    for length, countries in _IBAN_COUNTRIES.items()
)
_KEY = (
    rf"(?:{'|'.join(map(re.escape, _KEY_PREFIXES))})[\w-]{{16,}}+|A[KS]IA[A-Z0-9]{{16}}\b"
    r"|SG\.[\w-]{16,64}+\.[\w-]{16,}+|(?<![_-])eyJ[\w-]{8,}+\.[\w-]{2,}+\.[\w-]*+"
)

PAIR_RULES = [Rule(SECRET, pair, (_NAMED_VALUE,), _paired) for pair in (_NAME_THEN_VALUE, _VALUE_THEN_NAME)]

_QUOTE = r"""\\{0,7}+["']"""
_NEXT_WORD, _LISTED = rf"{_QUOTE},\s{{0,64}}+{_QUOTE}", r"""[^"'\\\n]"""
LISTED_COMMAND = Rule(
    SECRET,
    re.compile(
        rf"(?:\b(?:mysql|mariadb)[\w.-]{{0,12}}+(?:{_NEXT_WORD}{_LISTED}{{0,256}}+){{0,20}}?{_NEXT_WORD}-p"
        rf"|(?:--(?:password|token|api-key|secret)|\bsshpass{_NEXT_WORD}-p){_NEXT_WORD}(?![-$]))"
        rf"({_LISTED}{{1,256}}+)(?={_QUOTE})"
    ),
    ("mysql", "mariadb", "sshpass", "--password", "--token", "--api-key", "--secret"),
)
"""A command as a list of its words. It hides only the inside of one string, so JSON stays valid."""

MULTILINE_RULES = (
    LISTED_COMMAND,
    Rule(
        SECRET,
        re.compile(
            r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----(?:[\w\s+/=:,.]|\\++[nr/]|-(?!----))*+"
            r"(?:-----END [A-Z ]{0,40}-----)?)"
        ),
        ("private key",),
    ),
    *PAIR_RULES,
    Rule(
        "BLOB",
        re.compile(r"^((?:[A-Za-z0-9+/]{60,80}+\r?\n){3,}[A-Za-z0-9+/]++={0,2})(?=\r?$)", re.MULTILINE),
        (_LONG_WORD,),
        _blob,
    ),
)

_OPTIONS = r"""(?:(?>\\\r?\n|"[^"\n]{0,200}+"|'[^'\n]{0,200}+'|;(?=["'])|[^\n|;&]){0,200}?\ )??"""
CONTEXT_RULES = (
    Rule(
        SECRET,
        re.compile(  # a password may hold a slash, but a port or a drive before a path is none
            r"://[^\s:/\"'\\]{0,128}+:([^\s/\"'\\]{1,256}"
            r"|(?<!//[A-Z]:)(?!\d{1,5}[/?#]|[$%{<])[^\s@\]\"'\\]{1,256}+)@(?=[\w\[])"
        ),
        ("@",),
    ),
    Rule(
        SECRET,
        re.compile(
            r"(?:hooks\.slack\.com/services/|/api/webhooks/(?=\d{17})|telegram\.org/bot)([\w/:-]{20,}+)"
        ),
        ("hooks.slack", "/api/webhooks/", "telegram.org"),
    ),
    Rule(SECRET, re.compile(r"(?i:identified (?:with \w{1,32} )?by) '([^'\\\n]{1,256}+)'"), ("identified ",)),
    Rule(SECRET, re.compile(r"(?i:bearer) ++([\w~+/=-]{8,}+(?:\.[\w~+/=-]++)*+)"), ("bearer ",), _token),
    Rule(
        SECRET,
        re.compile(
            r"(?i:authorization[\\\"']*+[:=] ?[\\\"']*+(?:basic|bearer|token|apikey) )([\w~+/=.-]{6,}+)"
        ),
        ("authorization",),
    ),
    Rule(
        SECRET,
        re.compile(r"(?i:authorization)[\\\"']*+: ?[\\\"']*+([\w~+/=.-]{20,}+)"),
        ("authorization",),
        _token,
    ),
    # In a sentence about the option, more words follow.
    Rule(SECRET, re.compile(r"--password ([^\W\d]{4,256}+)(?= -|[\"'\\\n]|\Z)"), ("--password ",)),
    Rule(
        SECRET,
        re.compile(r"\bcurl [^\n]{0,200}?(?<= )(?:-u|--user) [\"']?[\w.@-]{1,64}:([^\s\"'\\$]++)"),
        ("curl ",),
    ),
    Rule(
        SECRET,
        re.compile(
            r"(?:[?&;]|%3F|%26|\\u0026)(?:[\w.-]{1,32}[_-])?(?:sig|signature|hmac|auth|jwt|pass|pw)(?:=|%3D)"
            r"((?:[\w~+/=.-]|%(?!26)){8,}+)",
            re.IGNORECASE,
        ),
        ("sig=", "signature=", "hmac=", "auth=", "jwt=", "pass=", "pw=", "%3d"),
    ),
    # These two also name harmless things, such as an object's key or a discount code.
    Rule(
        SECRET,
        re.compile(
            r"(?:[?&;]|\\u0026)(?:key|code(?==[\w%-]{16}))=((?=[\w~+%=.-]{8})[\w~+%=-]++(?:\.[\w-]++)*+)(?!/\w)",
            re.IGNORECASE,
        ),
        ("key=", "code="),
        _link_key,
    ),
    Rule(
        SECRET,
        re.compile(
            rf"(?:\b(?:mysql|mariadb)[\w.-]{{0,12}}+\ {_OPTIONS}-p"
            rf"|\b(?:sshpass|mongo\w{{0,8}}+|(?:docker|podman)\ login)\ {_OPTIONS}-p\ ?"
            rf"|\bredis-cli\ {_OPTIONS}-a\ |\bsqlcmd\ {_OPTIONS}-P\ ?)"
            r"""(?:\\{0,7}+"([^"\\\n$]{1,256}+)|'([^'\n]{1,256}+)|(?!\d++:\d)([^\s"'`\\$;-][^\s"'`\\;]*+))"""
        ),
        ("mysql", "mariadb", "sshpass", "mongo", " login ", "redis-cli", "sqlcmd"),
    ),
    Rule(SECRET, re.compile(r"(?i:\bcookie): ?([\w.-]{1,64}=[^\n\"'\\]{8,4096}+)"), ("cookie",)),
    Rule(SECRET, _LAID_OUT, _NAME_HINTS, _laid_out),
    Rule(SECRET, _ASSIGNMENT, _NAME_HINTS, _assigned),
)
"""Secrets that are known by what stands round them."""

SHAPE_RULES = (
    Rule("BLOB", re.compile(r";base64,([A-Za-z0-9+/=]{16,}+)"), (";base64,",)),
    Rule(SECRET, re.compile(f"{_START}({_KEY})", re.ASCII), (_PREFIXED_WORD,), _token),
    Rule("BLOB", re.compile(rf"{_BASE64_START}([\w+/-]{{256,}}+={{0,2}})", re.ASCII), (_LONG_WORD,), _blob),
    Rule(
        "EMAIL",
        re.compile(
            rf"{_START}(?!git@)(\w[\w.+-]{{0,63}}+(?:@|%40)(?!\dx\.)(?:[\w-]{{1,63}}+\.){{1,8}}[^\W\d_]{{2,24}})(?![^\W_])"
        ),
        ("@", "%40"),
        lambda found: found[1].lower().replace("%40", "@"),
    ),
    Rule(
        "IBAN",
        re.compile(rf"{_START}(?=[A-Z]{{2}}\d\d)({_IBAN})(?![A-Z0-9])", re.ASCII | re.IGNORECASE),
        (_ACCOUNT,),
        _iban,
    ),
    Rule(
        "SSN",
        re.compile(
            rf"{_START}(?<![_-])((?!000|666|9)\d{{3}}{_DASH}(?!00)\d\d{_DASH}(?!0000)\d{{4}})(?!\w|-\d)",
            re.ASCII,
        ),
        (_NINE_DIGITS,),
        _social_security,
    ),
    Rule(
        "SSN",
        re.compile(r"(?i:(?<![a-z])ssn|social.security)[^\d\n\[]{1,24}+(\d{3}[ .-]?\d\d[ .-]?\d{4})(?!\d)"),
        ("ssn", "social"),
        _social_security,
    ),
    Rule(
        "CARD",
        re.compile(
            _START + r"(?<!_)(?<!\d[.-])"
            r"(?=[3-6]|2[2-7])"
            rf"(\d{{14,19}}+|\d{{4}}{_GAP}{{1,3}}\d{{6}}{_GAP}{{1,3}}\d{{4,5}}|\d{{4}}(?:{_GAP}{{1,3}}\d{{4}}){{3}})"
            r"(?!\w|[.-]\d)",
            re.ASCII,
        ),
        (_LONG_NUMBER,),
        _card,
    ),
)
"""Values that are known by their own form."""
