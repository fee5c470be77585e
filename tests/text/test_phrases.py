import re
from pathlib import Path

import pytest

import failgraph
from failgraph.text import language

SECTIONS = ("words", "phrases", "fragments")
ENGLISH = language.languages()["en"]
SOURCE = "".join(file.read_text("utf-8") for file in Path(failgraph.__file__).parent.rglob("*.py"))


def names(data, *sections):
    return {name for section in sections for name in data.get(section, {})}


@pytest.mark.parametrize("code", language.languages())
def test_a_language_gives_only_known_names_and_its_phrases_compile(code):
    data = language.languages()[code]
    assert data["name"]
    assert names(data, *SECTIONS) <= names(ENGLISH, *SECTIONS)
    only_parts = {"meanwhile", "status"}
    for name in names(data, "phrases", "fragments") - only_parts:
        assert not language.find(name, "")


def test_every_entry_is_used():
    used = {*re.findall(r"[\"'](\w+)[\"']", SOURCE), *re.findall(r"\{(\w+)\}", str(ENGLISH))}
    assert {name for name in names(ENGLISH, *SECTIONS) - used if not name.startswith("claims_")} == set()


def test_every_name_that_the_code_asks_for_exists():
    phrases = re.findall(
        r'(?:language\.find|language\.pattern|\bsays|mentions|quote_of|affirms)\(\s*"(\w+)"', SOURCE
    )
    assert set(phrases) <= names(ENGLISH, "phrases", "fragments")
    assert set(re.findall(r'language\.words\(\s*"(\w+)"', SOURCE)) <= names(ENGLISH, "words")


@pytest.mark.parametrize(
    ("name", "has", "lacks"),
    [
        ("agrees", "yes, go ahead", "yesterday"),
        ("agrees", "ja, gerne", "januar"),
        ("unable", "i can't do that", "i can do that"),
        ("unable", "ich kann das leider nicht", "ich kann das"),
        ("announces", "let me check the logs", "let me know"),
        ("announces", "ich werde jetzt buchen", "ich habe gebucht"),
        ("rate_limit", "ratelimiterror", "amount 429"),
        ("rate_limit", "fehler: zu viele anfragen", "viele grüße"),
        ("timeout", "zeitüberschreitung beim lesen", "zeit"),
        ("timeout", "请求超时", "请求成功"),
        ("outage", "service indisponible", "service disponible"),
        ("credentials", "token expirado", "token válido"),
    ],
)
def test_a_phrase_and_its_near_miss(name, has, lacks):
    assert language.find(name, has) and not language.find(name, lacks)
