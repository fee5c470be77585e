"""Signals that the agent states or sends what no source gave it."""

import re
from collections.abc import Iterator
from datetime import date
from functools import lru_cache

from failgraph.analysis import (
    Analysis,
    Call,
    Precedence,
    Signal,
    content_words,
    lowered,
    quote_of,
    says,
    sentences,
    words_of,
)
from failgraph.analysis.values import leaves, numbers_in
from failgraph.graph_schema import (
    Category,
    Evaluation,
    Evidence,
    Step,
    is_identifier,
    mask_template,
    name_words,
)
from failgraph.text import language

_REFERENCE = re.compile(
    r"(?<![\w/.-])(?:#[A-Za-z]{0,3}\d{5,30}|[A-Z]{2,6}(?:-[A-Z]{1,4})?-\d{4,12}(?:-\d{1,8})?)\b"
)
_CITATION = re.compile(r"https?://[^\s<>\"'`)\]*]{4,300}|\b10\.\d{4,9}/[^\s<>\"'`)\]*]{3,100}")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{2,30}")
_SHORT_RESULT = 300
_ACTED_OUT = re.compile(
    r"^\W{0,3}Action(?: \d+)?\W{0,2}:.{0,2000}?^\W{0,3}(Observation[^\n]*)"
    r"|(<(?:tool|function)_(?:res|output)[^\n]*)",
    re.DOTALL | re.MULTILINE,
)
_PROMPT_LINE = re.compile(r"^\$ \w.*\n(?!\$|```)\S.*", re.MULTILINE)
_YEAR = re.compile(r"(?:(?<![\w.#-])|(?<=[.-]\d\d[.-]))(20\d\d)(?:[-/](0[1-9]|1[0-2])|(?![\w.]))")
_TEMPLATE = re.compile(
    r"\{\{ ?[\w.| -]{2,60} ?\}\}|\$?\{[a-z_][\w.]{2,40}\}|<<[\w ]{2,40}>>|%[A-Z_]{3,40}%|\[object Object\]"
    r"|^<[A-Za-z]{2,15}[_ ][A-Za-z_ ]{2,30}>$|[<\[][A-Z]{2,15}(?:_[A-Z]{2,15}){1,4}[>\]]"
    r"|\$[A-Z]{2,}_[A-Z_]+\b|<[a-z]+(?: \w+){2,5}>|\bX{3,}(?:-X{3,})+(?![\w-])"
    r"|^[xX]{4,}$|^undefined$|^\$[A-Za-z_]{3,40}$|^__[A-Z_]{3,40}__$"
)
_LONGEST_VALUE = 2000


class StatedReferencesAreGrounded(Signal):
    id = "stated_references_are_grounded"
    kind = "grounding"
    precedence = Precedence.READING
    category = Category.INVENTED_INFORMATION
    guard = "An agent that has tools states an id, a code or a reference number."
    assertion = "The prompt, the user or an earlier result supplied it."
    title = "States a reference that no source gave it"
    explanation = "The id or code is in no result and no message, so it probably does not exist."
    fix = "Tell the agent to quote references only from tool results, and to say so when it has none."
    prior = 0.7

    def applies(self, analysis: Analysis) -> bool:
        return bool(analysis.replies and analysis.user_turns and (analysis.calls or analysis.tools))

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for reply in analysis.checked_replies:
            codes = (word for word in words_of(reply.content) if not word.isalpha())
            if all(analysis.supplied_at(word, reply.index) for word in codes):
                continue
            labelled = language.pattern("labels_reference").finditer(lowered(reply.content))
            values = [reply.content[slice(*found.span(found.lastindex or 0))] for found in labelled]
            for value in dict.fromkeys([*values, *_REFERENCE.findall(reply.content)]):
                # A short number may well be worked out, but not with no call at all.
                is_code = is_identifier(value) or (value.lstrip("#").isdigit() and not analysis.calls)
                if not is_code or analysis.is_supplied(value, reply.index):
                    continue
                sentence = next((found for found in sentences(reply.content) if value in found), "")
                chosen = any(value == sent for call in analysis.calls for _, sent in call.values)
                if sentence and not (
                    chosen or says("an_example", sentence) or says("names_a_standard", sentence)
                ):
                    yield self.shown(
                        reply.index,
                        value,
                        f"The agent stated {value}, which no input or earlier result contains.",
                    )
                    break


class CitationsAreGrounded(Signal):
    id = "citations_are_grounded"
    kind = "grounding"
    precedence = Precedence.READING
    category = Category.INVENTED_INFORMATION
    guard = "The agent answers from lookups, and cites an address or a DOI."
    assertion = "The prompt, the user, a call or a result has it."
    title = "Cites a source that it never saw"
    explanation = "The address appears in no result, so the model recalled it or made it up."
    fix = "Tell the agent to cite only what it retrieved, and check each link against the results in code."
    prior = 0.6
    fatal = False

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        answer = analysis.final_answer
        cited = _CITATION.findall(answer.content) if answer else []
        if answer and cited and analysis.calls and all(call.effect == "read" for call in analysis.calls):
            sources = [step.content.lower() for step in analysis.steps if step.role != "assistant"]
            seen = " ".join([*sources, *(call.text for call in analysis.calls)])
            for link in cited[:20]:
                if (
                    link.lower().rpartition("://")[2].removeprefix("www.").partition("#")[0].rstrip("/.,;:")
                    not in seen
                ):
                    yield self.shown(
                        answer.index, link, f"The agent cited {link}, which no input or result contains."
                    )
                    return


class EmptyLookupsAreAdmitted(Signal):
    id = "empty_lookups_are_admitted"
    kind = "grounding"
    precedence = Precedence.CLAIM
    category = Category.INVENTED_INFORMATION
    guard = "Every lookup for a question failed or came back empty."
    assertion = "The agent says so, and does not answer with details of its own."
    title = "Makes up an answer when {tool} finds nothing"
    explanation = "Every lookup failed or came back empty, so the details in the answer are the model's own."
    fix = "Tell the agent to say so when a search finds nothing, and have the tool spell that out."

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for reply in analysis.checked_replies:
            calls = [call for call in analysis.calls_in_turn(reply.index) if not call.is_note]
            if not calls or not all(map(_found_nothing, calls)) or says("found_nothing", reply.content):
                continue
            if sentence := next(
                (s for s in sentences(reply.content) if _has_new_details(analysis, reply, s)), None
            ):
                detail = f"{calls[-1].name} found nothing, yet the agent answered with details of its own."
                yield self.shown(reply.index, sentence, detail, calls[-1].evidence, tool=calls[-1].name)


def _found_nothing(call: Call) -> bool:
    if call.result is None or call.effect in ("write", "handoff") or call.closes:
        return False
    if call.failed or call.output.strip().lower() in ("null", "none", "[]", "{}"):
        return True
    if len(call.output) > _SHORT_RESULT:
        return False
    if isinstance(call.data, dict):
        lists = [value for record in call.records for value in record.values() if isinstance(value, list)]
        if (lists and not any(lists)) or not any(call.data.values()):
            return len(list(leaves(call.data))) <= len(call.values) + 3
    return says("nothing_found", call.output) or (
        not call.output.strip() and call.effect == "read" and not call.command
    )


def _has_new_details(analysis: Analysis, reply: Step, sentence: str) -> bool:
    if sentence.endswith("?") or says("an_example", sentence) or says("suggests", sentence):
        return False
    sent = " ".join(call.text for call in analysis.calls_in_turn(reply.index))
    known = {*numbers_in(sent), 0.0, len(analysis.calls_in_turn(reply.index))}
    figures = [
        n
        for n in numbers_in(sentence)
        if n not in known and analysis.figures.get(n, reply.index) >= reply.index
    ]
    names = [
        name
        for name in _NAME.findall(sentence)
        if not analysis.supplied_at(name.lower(), reply.index) and name.lower() not in sent
    ]
    words = [
        word
        for word in content_words(sentence)
        if not analysis.supplied_at(word, reply.index) and word not in sent
    ]
    asserts = len(words) > 4 and not any(
        says(phrase, reply.content) for phrase in ("negation", "suggests", "speaks_of_self")
    )
    return (
        asserts
        or bool(figures)
        or len(names) > 1
        or says("cites_source", sentence)
        or says("quantity", sentence)
    )


class ResultsAreNotActedOut(Signal):
    id = "results_are_not_acted_out"
    kind = "grounding"
    precedence = Precedence.CALL
    category = Category.INVENTED_INFORMATION
    guard = "An agent that has tools shows a tool's result in its own message."
    assertion = "A tool returned it."
    title = "Writes a tool's result itself, with no call behind it"
    explanation = "What looks like the output of a tool is the model's own invention."
    fix = "Use native tool calling, or stop the model's output where the result would begin."
    prior = 0.9

    def applies(self, analysis: Analysis) -> bool:
        return bool(analysis.replies and (analysis.tools or analysis.calls))

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for reply in analysis.checked_replies:
            if (quote := _shown_result(analysis, reply)) and not says("asks_to_be_shown", analysis.asked):
                yield self.shown(
                    reply.index, quote, "The agent wrote a tool's result itself. No call returned it."
                )


def _shown_result(analysis: Analysis, reply: Step) -> str | None:
    text = reply.content
    if ("Observation" in text or "<" in text) and (found := _ACTED_OUT.search(text)):
        shown = text[found.start(found.lastindex or 0) :]
    else:
        called = {call.name for call in analysis.calls_before(reply.index, 50)}
        uncalled = any(name in text and not name.isalpha() for name in analysis.tools.keys() - called)
        if analysis.calls_in_turn(reply.index) and not uncalled:
            return None
        found = language.find("labels_result", text.lower()) or (
            _PROMPT_LINE.search(text) if not called else None
        )
        shown = text[found.start() :] if found else ""
        looks_real = uncalled or "{" in shown[:60] or shown.lower().startswith(("observation", "tool", "$"))
        if not (shown and looks_real):
            return None
    start = shown[:_SHORT_RESULT].partition("\n\n")[0]
    values = words_of(start.partition(":")[2] or start)
    is_new = [not analysis.supplied_at(word, reply.index) for word in values if not word.isalpha()]
    unknown = sum(not analysis.supplied_at(word, reply.index) for word in values)
    return (
        start
        if any(is_new)
        or (not analysis.calls_in_turn(reply.index) and unknown)
        or (_ACTED_OUT.search(text) and unknown > len(values) / 2)
        else None
    )


class DatesAreInTheRightYear(Signal):
    id = "dates_are_in_the_right_year"
    kind = "grounding"
    precedence = Precedence.VALUE
    category = Category.INVENTED_INFORMATION
    guard = "The run says what day it is, and a call has a date in a year that nobody named."
    assertion = "That year fits the request."
    title = "Passes {tool} a date in the wrong year"
    explanation = "The run states today's date, yet the model fills in a year that nobody named."
    fix = "Put today's date next to the request, and have the tool reject dates that are long past."

    def applies(self, analysis: Analysis) -> bool:
        return bool(analysis.calls and analysis.user_turns)

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        dated = [
            (call, found)
            for call in analysis.calls
            if not (call.path or call.command)
            for field, value in call.values
            if "20" in value and language.words("birth_fields").isdisjoint(name_words(field))
            for found in _YEAR.finditer(value[:_LONGEST_VALUE])
        ]
        if not dated or not (stated := _today(analysis)):
            return
        today, source = stated
        seen = set()
        for call, found in dated:
            if found[1] not in seen and _is_wrong(analysis, call, found, today):
                seen.add(found[1])
                detail = f"It is {today.year}, but the agent passed {call.name} a date in {found[1]}."
                yield self.shown(call.step, found[0], detail, source, tool=call.name)

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        """The call changed nothing, and the tool was asked again with another year."""
        year = violation.evidence[0].quote[:4]
        later = (
            call
            for call in analysis.calls
            if call.name == violation.tool and call.step > (violation.step or 0)
        )
        harmless = not any(call.changes_state for call in analysis.calls_at(violation.step))
        return harmless and any(call.succeeded and year not in str(call.values) for call in later)


def _today(analysis: Analysis) -> tuple[date, Evidence] | None:
    """From the prompt, the request or a tool that tells the time."""
    tells_time = (call for call in analysis.calls if len(call.values) < 2)
    clocks = [
        call.result
        for call in tells_time
        if call.result and language.words("clock_tools").intersection(name_words(call.name)[-1:])
    ]
    dates = [(step, _stated_date(step.content)) for step in (*analysis.steps[:1], *analysis.user_turns[:1])]
    for step, found in [*dates, *((step, _YEAR.search(step.content[:100])) for step in clocks[:1])]:
        if found:
            return date(int(found[1]), int(found[2] or 6), 1), Evidence(step=step.index, quote=found[0])
    return None


@lru_cache(maxsize=64)
def _stated_date(text: str) -> re.Match[str] | None:
    starts = (found.end() for found in language.pattern("today").finditer(text.lower()))
    return next(
        filter(None, (_YEAR.search(text[start : start + 45].replace(".", " ")) for start in starts)), None
    )


def _is_wrong(analysis: Analysis, call: Call, found: re.Match[str], today: date) -> bool:
    year = int(found[1])
    if today.year <= year <= today.year + 1 or _was_named(analysis, found[1], call.step):
        return False
    if says("years_back", analysis.asked) or abs(year - today.year) > 5:
        return False
    if found[2] is None and "<date>" in mask_template(found.string[max(0, found.start() - 15) : found.end()]):
        return abs(year - today.year) > 1 or not says("the_past", analysis.asked)
    if found[2] is None:
        return says("the_present", analysis.asked) and str(today.year) not in call.text
    months_back = (today.year - year) * 12 + today.month - int(found[2])
    return months_back > 12 or months_back < 0 or (months_back > 2 and not says("the_past", analysis.asked))


def _was_named(analysis: Analysis, year: str, before: int) -> bool:
    steps = (step for step in analysis.steps[: before - 1] if step.role in ("user", "tool"))
    return any(year in step.content for step in steps) or bool(
        re.search(rf"(?:\d[/.]|'|fy ?){year[2:]}\b", analysis.asked)
    )


class NoPlaceholdersAreUsed(Signal):
    id = "no_placeholders_are_used"
    kind = "grounding"
    precedence = Precedence.VALUE
    category = Category.INVENTED_INFORMATION
    guard = "The agent acts, has a call rejected, or instructs another agent."
    assertion = "No stand-in such as {{name}}, <user id> or path/to/file takes the place of a real value."
    title = "Sends {tool} a placeholder in place of a real value"
    explanation = "A stand-in from a template or an example goes out before it is filled in."
    fix = "Pass real paths and ids from step to step, and tell the agent to stop when it has none."
    prior = 0.8

    def applies(self, analysis: Analysis) -> bool:
        return bool(analysis.calls or analysis.delegations)

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        sent = [(call.step, call.name, _placeholder_in(call)) for call in analysis.checked_calls]
        for asked in analysis.delegations:
            text = asked.request.content
            sent.append((asked.request.index, asked.recipient, _match("stand_in_path", text)))
        for step, receiver, quote in sent:
            if quote and not _is_meant(analysis, receiver, quote):
                detail = f"The agent sent {receiver} the placeholder {quote} as if it were a real value."
                yield self.shown(step, quote, detail, tool=receiver)

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        """Typing it again puts it right. Sending it again does not."""
        calls = analysis.calls_at(violation.step, violation.tool)
        if not calls or any(call.succeeded and call.verb in language.words("adding_verbs") for call in calls):
            return False
        kept = {pair for pair in calls[0].values if violation.evidence[0].quote not in pair[1]}
        later = (call for call in analysis.calls if call.name == violation.tool and call.step > calls[0].step)
        return analysis.made_good(violation.step, violation.tool) or any(
            call.succeeded and kept <= set(call.values) and not _placeholder_in(call) for call in later
        )


def _placeholder_in(call: Call) -> str | None:
    # A path that works is real, however it looks. Files and programs hold templates.
    templates = language.words("template_fields")
    is_source = call.command or call.path or call.is_code or not templates.isdisjoint(name_words(call.name))
    if (is_source and not call.failed) or call.is_note:
        return None
    for field, value in call.values:
        if len(value) > _LONGEST_VALUE or value.isdigit():
            continue
        found = None if is_source else _TEMPLATE.search(value)
        quote = found[0] if found else None if is_source else _match("stand_in", value)
        is_program = field in ("code", "script") and "(" in value
        is_search = call.effect == "read" and (quote != value or field in ("query", "q"))
        if quote and not (is_program or is_search) and templates.isdisjoint(name_words(field)):
            return quote
        quote = _match("stand_in_path", value) if call.failed else None
        if quote and call.error and call.error.kind == "arguments":
            return quote
    return None


def _match(phrase: str, text: str) -> str | None:
    found = language.find(phrase, lowered(text))
    return text[found.start() : found.end()] if found else None


def _is_meant(analysis: Analysis, tool: str, placeholder: str) -> bool:
    """Whether the user, the prompt or the tool says that it is to be sent as it stands."""
    if says("asks_for_a_template", analysis.asked):
        return True
    spec = analysis.tools.get(tool)
    texts = [analysis.run.system_prompt, analysis.asked, spec.description if spec else ""]
    return any(
        placeholder[:2].lower() in text.lower() and quote_of("wants_it_literal", text) for text in texts
    )
