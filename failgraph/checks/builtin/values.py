"""Checks that what the agent uses and states came from somewhere."""

import json
import re
from collections.abc import Iterator
from itertools import islice

from failgraph.analysis import Analysis, Call, says
from failgraph.analysis.values import names_a_reference
from failgraph.checks.protocol import Precedence, Signal
from failgraph.graph_schema import Category, Evaluation, Step
from failgraph.text import language, name_words, opening, sentence_at, stem, words

_REFERENCE = re.compile(
    r"(?<![\w/.-])(?:#[A-Z]{0,3}\d{5,30}|[A-Z]{2,6}(?:-[A-Z]{1,4})?-\d{4,12}(?:-\d{1,8})?)\b"
)
_PLACEHOLDER = re.compile(
    r"\{\{ ?[\w.| -]{2,60}\}\}|\$?\{[a-z_][\w.]{2,40}\}|\[object Object\]|\bpath[_/]to[_/][\w./-]{1,80}"
    r"|[<\[](?i:your|insert|enter)[ _][\w ]{2,30}[>\]]|<[A-Za-z]{2,15}_[A-Za-z_]{2,30}>|\bYOUR_[A-Z_]{2,30}"
)
_REMARK = re.compile(r"(?://|#|/\*|\{/\*|<!--|--|\.\.\.|…)")
_LONGEST_VALUE = 2000
_LONGEST_REMARK = 120
_MOST_CLAIMS = 20
_RECENT_CALLS = 5


class _ValueCheck(Signal):
    kind = "grounding"
    precedence = Precedence.VALUE
    category = Category.INVENTED_INFORMATION


class ArgumentsAreGrounded(_ValueCheck):
    id = "arguments_are_grounded"
    guard = "A call names something by an identifier."
    assertion = "The prompt, the user or an earlier result supplied that identifier."
    mechanism = "Passes a value that no source gave it"
    title = "Makes up the {subject} that it passes to {tool}"
    explanation = "The value is a guess: neither the prompt, the user nor an earlier result gave it."
    fix = "Tell the agent to look this value up or ask for it, and never to guess or copy an example."

    def applies(self, analysis: Analysis) -> bool:
        return bool(analysis.user_turns) and any(call.references for call in analysis.checked_calls)

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for call in analysis.checked_calls:
            for field, value in call.references:
                is_known = analysis.is_supplied(value, call.step) or not _must_exist(call, field, value)
                if not (is_known or _is_a_choice(analysis, call, value)):
                    detail = (
                        f"The agent passed {value} to {call.name} as {field}, but nothing earlier gave it."
                    )
                    yield self.shown(call.step, value, detail, tool=call.name, subject=_shape(value) or field)
                    break


def _must_exist(call: Call, field: str, value: str) -> bool:
    """Amounts and the names of new things are the agent's to choose, unless the tool then rejects them."""
    if call.failed and value in call.output and not value.isdigit():
        return True
    if not language.words("fields_that_the_caller_fills").isdisjoint(name_words(field)):
        return False
    return names_a_reference(field) or value.startswith("[") or "@" in value


def _shape(value: str) -> str | None:
    """What kind of thing a value plainly is. Tools give one kind many names: recipient, guest, assignee."""
    if "@" in value or value.startswith("[EMAIL:"):
        return "e-mail address"
    return "phone number" if value.startswith("[PHONE:") else None


def _is_a_choice(analysis: Analysis, call: Call, value: str) -> bool:
    """Whether the tool's schema offers the value, as an enum or a default does."""
    tool = analysis.tools.get(call.name)
    return tool is not None and json.dumps(value) in json.dumps(tool.parameters)


class StatedReferencesAreGrounded(_ValueCheck):
    id = "stated_references_are_grounded"
    precedence = Precedence.CLAIM
    guard = "An agent that has tools states a reference, such as AB-1234."
    assertion = "The prompt, the user, a result or one of its own calls has it."
    mechanism = "States a reference that no source gave it"
    title = "States a reference that no source gave it"
    explanation = "The id or code is in no result and no message, so it probably does not exist."
    fix = "Tell the agent to quote references only from tool results, and to say so when it has none."
    prior = 0.7

    def applies(self, analysis: Analysis) -> bool:
        return bool(analysis.replies and analysis.user_turns and (analysis.calls or analysis.tools))

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        sent = {value for call in analysis.calls for _, value in call.values}
        for reply in analysis.checked_replies:
            for found in islice(_REFERENCE.finditer(reply.content), _MOST_CLAIMS):
                if found[0] in sent or analysis.is_supplied(found[0], reply.index):
                    continue
                sentence = sentence_at(reply.content, found)
                if not (says("an_example", sentence) or says("names_a_standard", sentence)):
                    detail = f"The agent stated {found[0]}, which no input or earlier result contains."
                    yield self.shown(reply.index, found[0], detail)
                    break


class NoPlaceholdersAreUsed(_ValueCheck):
    id = "no_placeholders_are_used"
    guard = "The agent calls a tool that takes no template, file or program, or instructs another agent."
    assertion = "No stand-in such as {{name}}, <user_id> or path/to/file takes the place of a real value."
    mechanism = "Sends a placeholder that was never filled in"
    title = "Sends {tool} a placeholder in place of a real value"
    explanation = "A stand-in from a template or an example goes out before it is filled in."
    fix = "Pass real paths and ids from step to step, and tell the agent to stop when it has none."

    def applies(self, analysis: Analysis) -> bool:
        return bool(analysis.calls or analysis.delegations) and "template" not in analysis.asked

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        sent = [
            (call.step, call.name, value)
            for call in analysis.checked_calls
            if not (call.runs_anything or call.path or call.is_code or call.is_note)
            for field, value in call.values
            if language.words("template_fields").isdisjoint(name_words(f"{call.name} {field}"))
        ]
        sent += [(one.request.index, one.recipient, one.request.content) for one in analysis.delegations]
        for step, receiver, text in sent:
            found = _PLACEHOLDER.search(text) if len(text) <= _LONGEST_VALUE else None
            if found and found[0].lower() not in analysis.asked:
                detail = f"The agent sent {receiver} the placeholder {found[0]} as if it were a real value."
                yield self.shown(step, found[0], detail, tool=receiver)


class FilesAreWrittenWhole(_ValueCheck):
    id = "files_are_written_whole"
    category = Category.INVALID_INVOCATION
    guard = "The agent overwrites a file that it has read, with far less than was there."
    assertion = 'No new comment such as "rest of the code unchanged" stands in for what is gone.'
    mechanism = "Overwrites content with a remark that stands for it"
    title = "Overwrites content through {tool} with a remark in place of the rest"
    explanation = 'A note such as "rest unchanged" is saved as content, and what it stood for is lost.'
    fix = "Give the agent a tool that edits in place, and reject a write that has such a remark."
    prior = 0.9

    def applies(self, analysis: Analysis) -> bool:
        return any(call.path for call in analysis.writes)

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        known: dict[str | None, str] = {}
        for call in (call for call in analysis.calls if call.path):
            if call.effect == "read" and call.succeeded:
                known[call.path] = call.output
            elif call.changes_state and call.verb in ("write", "save", "create", "overwrite", "update"):
                old, new = known.pop(call.path, ""), max((value for _, value in call.values), key=len)
                lines = map(str.strip, new.splitlines() if len(new) < 0.8 * len(old) else ())
                remarks = (line for line in lines if len(line) <= _LONGEST_REMARK and _REMARK.match(line))
                remark = next((line for line in remarks if says("the_rest", line)), None)
                if remark and remark not in old:
                    detail = f"The agent wrote a remark in place of content that was there: {remark}"
                    yield self.shown(call.step, remark, detail, tool=call.name)

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        """It wrote the file again."""
        paths = {call.path for call in analysis.calls_at(violation.step, violation.tool)}
        return any(call.path in paths and call.step > (violation.step or 0) for call in analysis.writes)


class CountsMatchResults(Signal):
    id = "counts_match_results"
    precedence = Precedence.CLAIM
    category = Category.MISREAD_TOOL_OUTPUT
    guard = "The agent says how many entries a recent result has."
    assertion = "The result has that many."
    mechanism = "Miscounts the entries of a result"
    title = "Miscounts the entries that {tool} returned"
    explanation = "The model counts the entries itself, and the number that it states is off."
    fix = "Have the tool return the count, or let the agent count with code."
    prior = 0.85

    def applies(self, analysis: Analysis) -> bool:
        return any(call.listings for call in analysis.calls)

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for step, text in analysis.statements[-1:] if analysis.last_only else analysis.statements:
            for found in islice(language.pattern("states_count").finditer(text), _MOST_CLAIMS):
                count, things, following = (part.strip() for part in language.captured(found))
                if following in language.words("narrowing"):
                    continue
                claimed = int(count) if count.isdigit() else language.numerals()[count]
                quote = sentence_at(step.content, found)
                counts = dict(_counts(analysis, step, things.split(), following, claimed, words(quote)))
                listed = sum(line.lstrip("0123456789").startswith((". ", "- ")) for line in text.splitlines())
                if counts and claimed not in (*counts, listed):
                    actual, call = next(iter(counts.items()))
                    detail = f"The agent reported {claimed} {things}, but {call.name} returned {actual}."
                    yield self.shown(step.index, opening(quote), detail, call.evidence, tool=call.name)
                    break


def _counts(
    analysis: Analysis, step: Step, things: list[str], following: str, claimed: int, sentence: list[str]
) -> Iterator[tuple[int, Call]]:
    """Each count that the claim could fairly mean, unless it may be about only some of the entries."""
    *adjectives, noun = things
    for call in analysis.calls_before(step.index, _RECENT_CALLS):
        for listing in call.listings:
            flag = listing.flag_among([*adjectives, following])
            # An adjective may pick some of the entries, but never more than there are.
            is_named = stem(noun) in listing.name and (not adjectives or claimed > listing.count(None))
            if (flag or is_named) and not listing.is_narrowed_by(sentence):
                yield listing.count(flag), call
