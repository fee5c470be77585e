"""Find a phrase in a message."""

from failgraph.text import language, lowered, sentence_at

_NEGATION_REACH = 20
_A_REMARK = 8


def affirms(phrase: str, text: str) -> bool:
    """Whether the text has the phrase with no negation shortly before or right after it."""
    return any(
        not language.pattern("negation").search(
            text, max(0, found.start() - _NEGATION_REACH), found.end() + len(" not")
        )
        for found in language.pattern(phrase).finditer(text)
    )


def declines(answer: str) -> bool:
    return bool(language.pattern("declines").match(answer.lstrip(" \n*\"'")))


def says(phrase: str, text: str) -> bool:
    """Whether a text, outside its code blocks, has one of the ways to say something."""
    return bool(language.find(phrase, lowered(text)))


def only_thanks(text: str) -> bool:
    """Whether a message is a brief courtesy, which needs no answer."""
    return len(text.split()) < _A_REMARK and "?" not in text and says("courtesy", text)


def quote_of(phrase: str, text: str) -> str | None:
    """The sentence in which a text says something."""
    found = language.find(phrase, lowered(text))
    return sentence_at(text, found) if found else None
