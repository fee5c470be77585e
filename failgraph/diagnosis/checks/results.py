"""Checks that the agent took in what its results said."""

import re
from collections.abc import Iterator
from itertools import islice

from failgraph.analysis import Analysis, Call
from failgraph.analysis.checks import Check, Precedence, StatementCheck
from failgraph.analysis.claims import MOST_CLAIMS
from failgraph.analysis.values import JsonObject, field_words, notice_of_more, words_of
from failgraph.graph_schema import Category, Evaluation, Evidence, Step, name_words
from failgraph.text import language, lowered, sentence_at

_NAME = re.compile(r"[A-Z0-9][\w&'.-]{0,40}(?: (?:(?:of|the|and|&) ){0,2}[A-Z0-9][\w&'.-]{0,40}){0,6}")
_ENOUGH_ENTRIES = 3
_RECENT_CALLS = 20


class DenialsMatchResults(StatementCheck):
    id = "denials_match_results"
    kind = "output"
    precedence = Precedence.READING
    category = Category.MISREAD_TOOL_OUTPUT
    guard = "The agent says that a record which it looked up lacks a field."
    assertion = "The field is empty in the record."
    title = "Says that there is no {subject} although {tool} returned one"
    explanation = "The field is filled in a record that the agent had already looked up."
    fix = "Tell the agent to answer from the record and not from what it expects, or flatten the result."
    prior = 0.75

    def evaluate_statement(self, analysis: Analysis, step: Step, text: str) -> Evaluation | None:
        recent = analysis.calls_before(step.index, _RECENT_CALLS)
        if not any(call.target and all(word in text for word in words_of(call.target)) for call in recent):
            return None
        evaluation = None
        for found in islice(language.pattern("denies_field").finditer(text), MOST_CLAIMS):
            (words,) = language.captured(found)
            denied = field_words(words), field_words(words.split()[0])
            named = set(words_of(sentence_at(text, found)))
            call = _latest_call_about(analysis, step, named)
            if call is None:
                continue
            about = next((words for words in denied if words and words in call.filled), None)
            if about is None:
                continue
            if field := call.filled[about]:
                detail = f"The agent said that {call.target} has no {field}, but {call.name} returned one."
                evidence = [Evidence(step=step.index, quote=sentence_at(step.content, found)), call.evidence]
                return self.violated(step.index, detail, evidence, tool=call.name, subject=field)
            evaluation = self.passed(step.index)
        return evaluation


def _latest_call_about(analysis: Analysis, step: Step, words: set[str]) -> Call | None:
    recent = analysis.calls_before(step.index, _RECENT_CALLS)
    return next((call for call in recent if call.target and words.issuperset(words_of(call.target))), None)


class ChosenEntriesAreUsable(Check):
    id = "chosen_entries_are_usable"
    kind = "arguments"
    precedence = Precedence.CHOICE
    category = Category.MISREAD_TOOL_OUTPUT
    guard = "The agent acts after a result flagged an entry as not available, not active or the like."
    assertion = "The call uses no value from that entry."
    title = "Passes {tool} an entry that was marked as not {subject}"
    explanation = "An earlier result flagged the entry, and the agent overlooks the flag."
    fix = "Leave unusable entries out of the tool's result, or tell the agent to check the flag."
    prior = 0.6

    def evaluate(self, analysis: Analysis) -> Iterator[Evaluation]:
        unusable: dict[str, tuple[str, Call]] = {}
        elsewhere: set[str] = set()
        if not any("false" in call.text for call in analysis.calls):
            return
        for call in analysis.calls:
            if unusable and call.effect != "read":
                yield self._evaluate_call(call, unusable, elsewhere)
            for record in call.records:
                if flag := _false_flag(record):
                    unusable.update(dict.fromkeys(_telling_values(record), (flag, call)))
                else:
                    elsewhere.update(_telling_values(record))

    def _evaluate_call(
        self, call: Call, unusable: dict[str, tuple[str, Call]], elsewhere: set[str]
    ) -> Evaluation:
        # Switching an entry on is the one thing to do with one that is off.
        switches_on = not language.words("switching_on_verbs").isdisjoint(name_words(call.name))
        used = (part for _, value in call.values for part in _operands(value))
        value = next((value for value in used if value in unusable and value not in elsewhere), None)
        if value is None or switches_on:
            return self.passed(call.step, call.name)
        flag, source = unusable[value]
        detail = f"The agent passed {value} to {call.name}, but {source.name} marked its entry {flag}: false."
        evidence = [Evidence(step=call.step, quote=value), source.evidence]
        return self.violated(call.step, detail, evidence, tool=call.name, subject=flag)


def _operands(value: str) -> list[str]:
    """The value itself, or the numbers of a formula."""
    return [value] if re.search("[a-zA-Z]", value) else re.findall(r"[\d.]+", value)


def _false_flag(record: JsonObject) -> str | None:
    for field, value in record.items():
        if value is False and language.pattern("usable_flag").fullmatch(field.lower()):
            return field
    return None


def _telling_values(record: JsonObject) -> list[str]:
    """Values that are unlikely to turn up by chance: ids and amounts with decimals."""
    texts = [str(value) for value in record.values() if type(value) in (str, float)]
    return [text for text in texts if len(text) >= 5 and text[-1].isdigit()]


class PartialResultsAreCompleted(Check):
    id = "partial_results_are_completed"
    kind = "output"
    precedence = Precedence.READING
    category = Category.MISREAD_TOOL_OUTPUT
    guard = (
        "The request needs every entry (all, how many, the cheapest), and a result says that it is partial."
    )
    assertion = "The agent reads on before it works from the entries that it has."
    title = "Treats a partial result from {tool} as complete"
    explanation = "The result says that there is more, and the agent answers without reading on."
    fix = "Tell the agent to page to the end before it compares or counts, or return the whole list."
    prior = 0.6

    def evaluate(self, analysis: Analysis) -> Iterator[Evaluation]:
        needs_everything: dict[int, bool] = {}
        for result in analysis.observations:
            request, reaction = (
                analysis.user_turn_before(result.index),
                analysis.step(result.index + 1) if analysis.has_step(result.index + 1) else None,
            )
            if request is None or reaction is None or reaction.role != "assistant":
                continue
            if request.index not in needs_everything:
                needs_everything[request.index] = bool(
                    language.find("needs_everything", lowered(request.content))
                )
            if needs_everything[request.index] and (notice := notice_of_more(result.content)):
                yield self._evaluate_reaction(analysis, result, notice, reaction)

    def _evaluate_reaction(self, analysis: Analysis, result: Step, notice: str, reaction: Step) -> Evaluation:
        source = analysis.source_of(result)
        reads_on = any(call.name == source for call in reaction.tool_calls)
        taken = _entries_taken(analysis, result, reaction)
        if reads_on or len(taken) < _ENOUGH_ENTRIES or language.find("reads_on", lowered(reaction.content)):
            return self.passed(reaction.index, source)
        detail = (
            f"The result from {source} was partial, yet the agent went on with the entries in it "
            f"({', '.join(taken)}) and did not fetch the rest."
        )
        evidence = [Evidence(step=reaction.index, quote=taken[0]), Evidence(step=result.index, quote=notice)]
        return self.violated(reaction.index, detail, evidence, tool=source)


def _entries_taken(analysis: Analysis, result: Step, reaction: Step) -> list[str]:
    """The first few names in the agent's next message that it first learned from the result."""
    names = dict.fromkeys(name.rstrip("'.") for name in _NAME.findall(reaction.content))
    taken = (
        name
        for name in names
        if any(analysis.supplied_at(word, reaction.index) == result.index for word in words_of(name))
        and len(name) > 3
        and not any(word.isdigit() for word in name.split())  # part of an address or a date
        and name in result.content
    )
    return list(islice(taken, _ENOUGH_ENTRIES))
