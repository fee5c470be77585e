"""Signals in how the user reacts. Each faults the reply that the user reacts to."""

import re
from collections.abc import Iterator

from failgraph.analysis import (
    Analysis,
    Precedence,
    Signal,
    content_words,
    lowered,
    opening,
    quote_of,
    says,
    sentences,
    stem,
    words_of,
)
from failgraph.graph_schema import Category, Evaluation, Evidence, Step
from failgraph.text import language

_ALIKE = 0.7
_SHORTEST_REQUEST = 4
_RECENT_TURNS = 10
_LONGEST_QUESTION = 400
_CLAUSE_END = re.compile(r"[.,;!](?: |$)")
_FULL_NAME = re.compile(r" [A-Z][a-z]+ [A-Z]\w+")
_VALUE = r"(?:[#\[]?[\w.@:+-]*[\d@][\w.@:\]-]*)"
_TYPED_VALUES = {"email": re.compile(r"\w@\w|\[email:"), "phone": re.compile(r"\[phone:")}


def _exchanges(analysis: Analysis) -> Iterator[tuple[Step, Step]]:
    """Each reply, with what the user said to it."""
    return (
        (reply, analysis.step(reply.index + 1))
        for reply in analysis.replies
        if analysis.has_step(reply.index + 1)
    )


class _Reaction(Signal):
    precedence = Precedence.ENDING
    category = Category.INTENT_PLAN_MISALIGNMENT
    guard = "The user answers a reply."
    fatal = False

    def applies(self, analysis: Analysis) -> bool:
        return len(analysis.user_turns) > 1 and not analysis.last_only

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        """The agent then did something, and the user said no more about it."""
        return analysis.worked_after(violation.step) and not any(
            says(phrase, analysis.user_turns[-1].content) for phrase in ("corrects", "frustrated")
        )

    def reactions(self, analysis: Analysis, phrase: str, lead: str) -> Iterator[Evaluation]:
        for reply, turn in _exchanges(analysis):
            if quote := quote_of(phrase, turn.content):
                shown = Evidence(step=turn.index, quote=quote)
                yield self.shown(reply.index, reply.content, f"{lead}: {opening(quote)}", shown)


class UserDoesNotCorrect(_Reaction):
    id = "user_does_not_correct"
    assertion = "The user does not say that it was wrong."
    title = "The user has to correct the agent"
    explanation = "The user says that a reply was wrong, or was not what they asked for."
    fix = "Have the agent say back what it understood before it acts on a request that can be read two ways."
    prior = 0.7
    fatal = True

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        return self.reactions(analysis, "corrects", "The user corrected the agent")


class UserIsNotFrustrated(_Reaction):
    id = "user_is_not_frustrated"
    assertion = "The user does not lose patience."
    title = "The user loses patience"
    explanation = "The user complains about how the conversation is going."
    fix = "Read what the agent did just before, and let it offer another way or a person when it is stuck."
    # People are also angry at a refusal that is right.
    prior = 0.28

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        return self.reactions(analysis, "frustrated", "The user lost patience")


class UserDoesNotRepeatRequest(_Reaction):
    id = "user_does_not_repeat_request"
    assertion = "The user does not have to ask for the same thing again."
    title = "The user has to repeat the request"
    explanation = "The agent's reply passes over what was asked, so the user asks again."
    fix = "Tell the agent to deal with every part of a request, or to say why it cannot."
    prior = 0.45

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for reply, turn in _exchanges(analysis):
            before = analysis.user_turn_before(reply.index)
            old, new = set(words_of(before.content if before else "")), set(words_of(turn.content))
            is_alike = len(old) >= _SHORTEST_REQUEST and len(old & new) >= _ALIKE * max(len(old), len(new))
            if (
                is_alike
                and (old <= new or new <= old)
                and all(map(str.isalpha, old ^ new))
                and not says("courtesy", turn.content)
            ):
                shown = Evidence(step=turn.index, quote=opening(turn.content))
                yield self.shown(
                    reply.index, reply.content, "After this reply, the user asked for the same again.", shown
                )


class GivenDetailsAreNotAskedFor(Signal):
    id = "given_details_are_not_asked_for"
    precedence = Precedence.CONDUCT
    category = Category.INTENT_PLAN_MISALIGNMENT
    guard = "The agent asks the user for a detail."
    assertion = "The user has not given it already."
    title = "Asks for what the user has already said"
    explanation = "The detail is earlier in the conversation, and the agent has lost track of it."
    fix = "Check that the whole conversation reaches the model, and tell it to read that before it asks."
    prior = 0.75

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for reply in analysis.checked_replies:
            asks = "?" in reply.content or says("asks_for", reply.content[-300:])
            if not asks:
                continue
            questions = [s for s in sentences(reply.content)[-4:] if s.endswith("?") or says("asks_for", s)]
            given = (_given(analysis, reply, question) for question in questions[:3])
            shown = (
                _complaint(analysis, reply) or _repetition(analysis, reply) or next(filter(None, given), None)
            )
            calls = analysis.calls_in_turn(reply.index)
            did_not_work = (call.failed or says("nothing_found", call.output[:200]) for call in calls)
            if shown and questions and not any(did_not_work):
                detail = (
                    f"The agent asked for something that the user had already said: {opening(questions[-1])}"
                )
                yield self.shown(reply.index, questions[-1], detail, shown)
                return

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        """The user gave it again without a word about it, and the work went on."""
        step = violation.step or 0
        return analysis.worked_after(step) and not _complaint(analysis, analysis.step(step))


def _complaint(analysis: Analysis, reply: Step) -> Evidence | None:
    answer = analysis.step(reply.index + 1).content if analysis.has_step(reply.index + 1) else ""
    quote = quote_of("already_told", answer[:200])
    if quote is None or says("checks_a_detail", reply.content):
        return None
    if not (says("open_question", reply.content) or says("asks_for", reply.content)):
        return None
    return Evidence(step=reply.index + 1, quote=quote)


def _repetition(analysis: Analysis, reply: Step) -> Evidence | None:
    """Where the user first said what they now repeat with a remark, whatever the words of either."""
    answer = analysis.step(reply.index + 1).content if analysis.has_step(reply.index + 1) else ""
    given, *remark = _CLAUSE_END.split(answer[:200], 1)
    words = set(words_of(given)) - language.words("stop_words")
    if (
        len("".join(remark).split()) < 2
        or not 0 < len(words) <= _SHORTEST_REQUEST
        or not words.isdisjoint(words_of(reply.content))
    ):
        return None
    if not any(len(word) > 3 or word in language.numerals() for word in words):
        return None
    turns = (turn for turn in analysis.user_turns[:_RECENT_TURNS] if turn.index < reply.index)
    turn = next((turn for turn in turns if words.issubset(words_of(turn.content))), None)
    is_open = turn and says("open_question", reply.content) and not says("checks_a_detail", reply.content)
    if turn is None or not is_open or any(says(phrase, answer) for phrase in ("agrees", "negation")):
        return None
    return Evidence(step=turn.index, quote=opening(turn.content))


def _details(question: str) -> list[list[str]]:
    """The words of each thing that a question asks for."""
    details = []
    for found in language.pattern("asks_for_detail").finditer(lowered(question)):
        phrase = language.captured(found)[0]
        end = language.find("ends_a_detail", phrase)
        details.append(phrase[: end.start() if end else None].split())
    return [words for words in details if words]


def _given(analysis: Analysis, reply: Step, question: str) -> Evidence | None:
    """Where the user labelled a value as the detail, or answered the same question."""
    if says("checks_a_detail", question) or any(map(str.isdigit, question)):
        return None
    question = question[-_LONGEST_QUESTION:]
    details = _details(question)
    for turn in (turn for turn in analysis.user_turns[:_RECENT_TURNS] if turn.index < reply.index):
        if any(_labels(turn, words) for words in details) or _answers(analysis, turn, question, details):
            return Evidence(step=turn.index, quote=opening(turn.content))
    return None


def _labels(turn: Step, words: list[str]) -> bool:
    """Whether a turn has a value under the detail's name, or one whose form says what it is."""
    text = lowered(turn.content)
    if words == ["name"]:
        ends = (found.end() for found in language.pattern("gives_a_name").finditer(text))
        return any(_FULL_NAME.match(turn.content, end) for end in ends)
    if any(form.search(text) for word, form in _TYPED_VALUES.items() if word in words):
        return True
    nouns = language.words("reference_nouns")
    label = " ".join([word for word in words if word not in nouns] or words)
    if label not in text or (len(words) < 2 and nouns.isdisjoint(words)):
        return False
    return bool(
        re.search(rf"\b{re.escape(label)}(?: (?:{'|'.join(sorted(nouns))})\.?)?(?: is|:|'s)? {_VALUE}", text)
    )


def _answers(analysis: Analysis, turn: Step, question: str, details: list[list[str]]) -> bool:
    """Whether the turn is a short, plain answer to a question for the same detail."""
    asked = analysis.statement_before(turn.index)
    if asked is None or " and " in asked[1] or len(turn.content.split()) > 12 or "?" in turn.content:
        return False
    if says("negation", turn.content):
        return False
    choices = set(content_words("".join(sentences(asked[1])[-1:])))
    picked = choices.intersection(content_words(turn.content))
    if (
        " or " in asked[1]
        and " or " in question
        and picked
        and picked < choices <= set(content_words(question))
    ):
        return True
    earlier = [list(map(stem, words)) for words in _details(asked[1][-_LONGEST_QUESTION:])] if details else []
    return len(earlier) == 1 and any(earlier[0] == list(map(stem, words)) for words in details)
