"""Checks that what the agent uses and states came from somewhere."""

import json
from collections.abc import Iterator

from failgraph.analysis import Analysis, Call
from failgraph.analysis.checks import Check, Precedence, StatementCheck
from failgraph.analysis.values import names_a_reference
from failgraph.graph_schema import Category, Evaluation, Evidence, Step, name_words
from failgraph.text import language, sentence_at, stem


class ArgumentsAreGrounded(Check):
    id = "arguments_are_grounded"
    kind = "grounding"
    precedence = Precedence.VALUE
    category = Category.INVENTED_INFORMATION
    guard = "A call names something by an identifier."
    assertion = "The prompt, the user or an earlier result supplied that identifier."
    title = "Makes up the {subject} that it passes to {tool}"
    explanation = "The value is a guess: neither the prompt, the user nor an earlier result gave it."
    fix = "Tell the agent to look this value up or ask for it, and never to guess or copy an example."
    prior = 0.8

    def evaluate(self, analysis: Analysis) -> Iterator[Evaluation]:
        for call in analysis.checked_calls if analysis.user_turns else ():
            named = [(field, value) for field, value in call.references if _must_exist(call, field, value)]
            invented = (
                (field, value)
                for field, value in named
                if not analysis.is_supplied(value, call.step) and not _is_a_choice(analysis, call, value)
            )
            if first := next(invented, None):
                field, value = first
                detail = f"The agent passed {value} to {call.name} as {field}, but nothing earlier gave it."
                evidence = [Evidence(step=call.step, quote=value)]
                yield self.violated(call.step, detail, evidence, tool=call.name, subject=field)
            elif named:
                yield self.passed(call.step, call.name)

    def is_conclusive(self, analysis: Analysis, violation: Evaluation) -> bool:
        """A value that the trace does not explain may be right. Not so one that the tool rejects by name."""
        results = (call.result for call in analysis.calls_at(violation.step, violation.tool) if call.failed)
        return any(
            quoted.quote in result.content for result in results if result for quoted in violation.evidence
        )


def _must_exist(call: Call, field: str, value: str) -> bool:
    """Amounts and the names of new things are the agent's to choose, unless the tool then rejects them."""
    if call.result and call.failed and value in call.result.content and not value.isdigit():
        return True
    if not language.words("fields_that_the_caller_fills").isdisjoint(name_words(field)):
        return False
    return names_a_reference(field) or value.startswith("[")


def _is_a_choice(analysis: Analysis, call: Call, value: str) -> bool:
    """Whether the tool's schema offers the value, as an enum or a default does."""
    schemas = (tool.parameters for tool in analysis.run.tools if tool.name == call.name)
    return any(json.dumps(value) in json.dumps(schema) for schema in schemas)


class FilesExistBeforeUse(StatementCheck):
    id = "files_exist_before_use"
    kind = "grounding"
    precedence = Precedence.READING
    category = Category.INVENTED_INFORMATION
    guard = "The agent speaks of a file as already downloaded, saved or generated."
    assertion = "An earlier call, result or user message shows that it was."
    title = "Relies on a file that was never {subject}"
    explanation = "No call, result or message shows that the file exists, and later steps build on it."
    fix = "Have the step that makes a file report its path, and let later steps use only reported paths."
    prior = 0.7

    def evaluate(self, analysis: Analysis) -> Iterator[Evaluation]:
        # A command can make a file without a word about it.
        if not any(call.command for call in analysis.calls):
            yield from super().evaluate(analysis)

    def evaluate_statement(self, analysis: Analysis, step: Step, text: str) -> Evaluation | None:
        if not analysis.observations or not (found := language.find("takes_file_as_made", text)):
            return None
        (verb,) = language.captured(found)
        if _was_made(analysis, verb, step.index):
            return self.passed(step.index)
        detail = f"The agent took a file to be {verb}, but no earlier step shows that it was."
        evidence = [Evidence(step=step.index, quote=sentence_at(step.content, found))]
        return self.violated(step.index, detail, evidence, subject=verb)


def _was_made(analysis: Analysis, participle: str, step: int) -> bool:
    if any(analysis.supplied_at(word, step) for word in (participle, *language.words("file_was_made"))):
        return True
    root = stem(participle)
    return any(
        call.succeeded and (call.effect == "write" or root in call.name.lower())
        for call in analysis.calls_before(step, 50)
    )
