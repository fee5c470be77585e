"""How values travel from step to step: from a cause to its symptom, and into the final answer."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from failgraph.analysis import Analysis, speaker
from failgraph.graph_schema import Step, one_line
from failgraph.text import content_words, language, lowered, words

_SHORTEST_VALUE = 5
_ANSWER_LENGTH = 300
_SHORT_ANSWER = 12
_MESSAGES_SEARCHED = 4
_CHARACTERS_READ = 20_000
_NOTICE_REACH = 100
_MOSTLY = 0.6
_TERM = re.compile(r"\d+(?:[.,:/-]\d+)*|[^\W\d_]\w*")
_SALIENT = re.compile(r"\d+(?:[.,:/-]\d+)*|(?<=[a-z,] )[A-Z]\w{2,}")
_NUMBERING = re.compile(r"^[#*\s(-]{0,8}(?:\w{1,6} )?\d{1,2}[.):](?!\d)", re.MULTILINE)
_EMPHASIS = re.compile(r"\*\*([^*\n:]{1,80})\*\*(?!:)")
_ANSWER_MARKUP = re.compile(r"<answer>|\\boxed\{")
_CODE_BLOCK = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)


class Flow:
    """A graph of steps. An edge says that the later step answers the earlier or reuses a value from it."""

    def __init__(self, analysis: Analysis, start: int) -> None:
        """Only what follows from `start` is read."""
        self._analysis, self._start = analysis, start

    @cached_property
    def _reached_from(self) -> dict[int, int]:
        """Each step that the start leads to, with the step before it on the shortest way there."""
        following = defaultdict(list)
        for earlier, later in sorted({*self._value_edges(), *_answer_edges(self._analysis)}):
            following[earlier].append(later)
        reached, queue = {self._start: self._start}, [self._start]
        for step in queue:
            fresh = [later for later in following[step] if later not in reached]
            reached |= dict.fromkeys(fresh, step)
            queue += fresh
        return reached

    def _value_edges(self) -> Iterator[tuple[int, int]]:
        latest: dict[str, int] = {}
        for step in self._analysis.steps[self._start - 1 :]:
            for value in _values_in(self._analysis, step) if step.role != "system" else ():
                if value in latest:
                    yield latest[value], step.index
                latest[value] = step.index

    def reaches(self, step: int | None) -> bool:
        return step == self._start or step in self._reached_from

    def path(self, end: int) -> list[int]:
        """The shortest chain of steps to `end`, or just the two where nothing links them."""
        if not self.reaches(end):
            return [self._start, end]
        path = [end]
        while path[-1] != self._start:
            path.append(self._reached_from[path[-1]])
        return path[::-1]


def origin_of(analysis: Analysis, value: str) -> int | None:
    """The step that brought an identifier into the run."""
    parts = {word for word in words(value) if _is_value(word)}
    steps = (step for step in analysis.steps if step.role != "system") if parts else ()
    return next((step.index for step in steps if parts <= _values_in(analysis, step)), None)


def _is_value(word: str) -> bool:
    return len(word) >= _SHORTEST_VALUE and not word.replace("_", "").isalpha()


def _values_in(analysis: Analysis, step: Step) -> set[str]:
    """Words with a digit in them, such as ids and codes."""
    return {word for word in set(words(text_of(analysis, step))) if _is_value(word)}


def text_of(analysis: Analysis, step: Step) -> str:
    """A step's message and the values in its calls."""
    calls = analysis.calls_at(step.index) if step.tool_calls else ()
    return "\n".join([step.content, *(value for call in calls for _, value in call.values)])


def is_mentioned(analysis: Analysis, name: str) -> bool:
    """Whether any call's arguments or result hold a name."""
    texts = (text for call in analysis.calls for text in (call.request.written_arguments, call.output))
    return any(name.lower() in text.lower() for text in texts)


def _answer_edges(analysis: Analysis) -> Iterator[tuple[int, int]]:
    for call in analysis.calls:
        if call.result:
            yield call.step, call.result.index
    for sent in analysis.delegations:
        if sent.reply:
            yield sent.request.index, sent.reply.index
    for result in analysis.observations:
        if analysis.has_step(result.index + 1) and analysis.step(result.index + 1).role == "assistant":
            yield result.index, result.index + 1


def is_team(analysis: Analysis) -> bool:
    return len({speaker(step) for step in analysis.steps if step.role != "tool"} - {None}) > 1


def is_idle_notice(step: Step) -> bool:
    """What a group's code runner says when its turn comes and it has nothing to run."""
    return bool(step.agent and language.find("nothing_to_run", lowered(step.content[:_NOTICE_REACH])))


def actor_at(analysis: Analysis, step: int) -> str:
    """Who took a step. For a tool's result, the agent that called it."""
    acted = analysis.step(next((call.step for call in analysis.calls_at(step)), step))
    return speaker(acted) or ("user" if acted.role == "user" else analysis.run.agent)


@dataclass(frozen=True, slots=True)
class Answer:
    step: int
    text: str
    terms: frozenset[str]
    """Its figures, names and words that the request did not already hold."""
    is_marked: bool
    """Whether the agent itself called it the answer."""


def terms_of(text: str) -> set[str]:
    """Lower-case words and whole figures, without the numbers of list items."""
    found = _TERM.findall(_NUMBERING.sub("", text[:_CHARACTERS_READ]).lower())
    return {term.replace(",", "").removesuffix(".00").removesuffix(".0") for term in found}


def find_answer(analysis: Analysis) -> Answer | None:
    """What the run gave as its result. A team may sign off after it, and a conversation seldom has one."""
    is_conversation = sum(not turn.agent for turn in analysis.user_turns) > 1
    given = terms_of(analysis.request.content) if analysis.request else set()
    latest = [step for step in analysis.steps[-2 * _MESSAGES_SEARCHED :] if not is_idle_notice(step)]
    closing = [step for step in latest[-_MESSAGES_SEARCHED:] if step.role == "assistant"]
    said = [(step, text) for step in reversed(closing) if (text := _closing_words(analysis, step))]
    for extract in (_marked,) if is_conversation else (_marked, _emphasised, _salient):
        for step, text in said:
            quote, terms = extract(text)
            if terms := terms - given or (terms if extract is _marked else set()):
                return Answer(
                    step.index, one_line(quote, _ANSWER_LENGTH), frozenset(terms), extract is _marked
                )
    return None


def _closing_words(analysis: Analysis, step: Step) -> str:
    """Some agents give their answer as the one argument of a last call."""
    if all(call.is_code for call in analysis.calls_at(step.index)):
        return _CODE_BLOCK.sub("", step.content[-_CHARACTERS_READ:])
    call = analysis.calls[-1]
    is_last = call.step == step.index >= len(analysis.steps) - 1
    return f"answer: {call.values[0][1]}" if is_last and "answer" in call.name.lower() and call.values else ""


def _marked(text: str) -> tuple[str, set[str]]:
    markers = [*language.pattern("answer_marker").finditer(lowered(text)), *_ANSWER_MARKUP.finditer(text)]
    if not markers:
        return "", set()
    following = text[max(marker.end() for marker in markers) :].lstrip("*: \n")
    answer = following.partition("\n")[0].partition("</")[0]
    if len(answer.split()) > _SHORT_ANSWER:
        return answer, _emphasised(answer)[1] or _salient(answer)[1]
    return answer.strip("*}. "), _telling(answer)


def _emphasised(text: str) -> tuple[str, set[str]]:
    """Bold type inside a sentence, as opposed to a heading."""
    spans = [
        found[1]
        for found in _EMPHASIS.finditer(text)
        if any(map(str.isalpha, text[text.rfind("\n", 0, found.start()) + 1 : found.start()]))
    ]
    return (spans[-1], _telling(spans[-1])) if spans else ("", set())


def _salient(text: str) -> tuple[str, set[str]]:
    return text, terms_of("\t".join(_SALIENT.findall(_NUMBERING.sub("", text))))


def _telling(text: str) -> set[str]:
    terms = terms_of(f"= {text}")
    return {term for term in terms if not term.isalpha()} | set(content_words(text)) or terms


def steps_holding(analysis: Analysis, terms: frozenset[str], after: int = 0) -> Iterator[Step]:
    """The steps that have most of the terms, in order. A figure in an error is there by chance."""
    needed = _MOSTLY * len(terms)
    for step in analysis.steps[after:]:
        if (step.is_error and step.role == "tool") or is_idle_notice(step):
            continue
        text = text_of(analysis, step)[:_CHARACTERS_READ]
        plain = text.lower().replace(",", "")
        if sum(term in plain for term in terms) >= needed and len(terms & terms_of(text)) >= needed:
            yield step
