"""Static checks: a call against the tools that the agent was given."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from failgraph.analysis import Analysis, Call
from failgraph.checks.protocol import Check, Precedence
from failgraph.checks.schemas import validator_for
from failgraph.graph_schema import Category, Evaluation, Evidence, one_line
from failgraph.text import opening

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator


class _StaticCheck(Check):
    source = "static"
    kind = "arguments"
    precedence = Precedence.CALL
    category = Category.INVALID_INVOCATION
    prior = 0.9
    proves = conclusive = True

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        """A call that the tool accepted anyway did no harm."""
        calls = analysis.calls_at(violation.step, violation.tool)
        return all(call.result and call not in analysis.unrecovered for call in calls)

    def is_proof(self, analysis: Analysis, violation: Evaluation) -> bool:
        """The call was rejected, and the run ends there. An agent that speaks again may have done without."""
        end = len(analysis.steps)
        ends = any(
            call.failed and call.step == violation.step for call in analysis.calls_at(end, violation.tool)
        )
        return ends and not (end in analysis.faults or analysis.run.incomplete)


class ToolExists(_StaticCheck):
    id = "tool_exists"
    needs_whole_run = False
    guard = "The agent calls a tool, and the run lists its tools."
    assertion = "The tool is one of them."
    mechanism = "Calls a tool that it does not have"
    title = "Calls {tool}, a tool that it does not have"
    explanation = "The model uses a name that is not among the tools it was given, so nothing runs."
    fix = "Give the agent this tool, or remove the mention of it from the prompt and its examples."

    def evaluate(self, analysis: Analysis) -> Iterator[Evaluation]:
        known = {tool.name for tool in analysis.run.tools}
        for call in analysis.checked_calls if known else ():
            if call.name in known or call.is_code:
                yield self.passed()
            else:
                detail = f"The agent called {call.name}, which is not among its tools."
                yield self.violated(call.step, detail, [call.evidence], tool=call.name)

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        """No retry can make a missing tool work. The remedy is another that does the same kind of job."""
        last_success = analysis.last_success
        calls = analysis.calls_at(violation.step, violation.tool)
        return super().recovered(analysis, violation) or all(
            last_success.get(call.effect, 0) > call.step for call in calls
        )


class ArgumentsAreJson(_StaticCheck):
    id = "arguments_are_json"
    guard = "The agent calls a tool."
    assertion = "The arguments are a JSON object."
    mechanism = "Writes arguments that cannot be parsed"
    title = "Sends {tool} arguments that are not valid JSON"
    explanation = "The arguments cannot be parsed, so the tool never gets what the model meant to send."
    fix = "Turn on strict tool calling, and return the parse error to the model so that it can retry."

    def evaluate(self, analysis: Analysis) -> Iterator[Evaluation]:
        for call in analysis.checked_calls:
            if (written := call.request.malformed_arguments) is None:
                yield self.passed()
            else:
                detail = f"The arguments of {call.name} are not a JSON object."
                evidence = [Evidence(step=call.step, quote=opening(written) or call.name)]
                yield self.violated(call.step, detail, evidence, tool=call.name)


class ArgumentsFitSchema(_StaticCheck):
    id = "arguments_fit_schema"
    guard = "The agent calls a tool that has a JSON Schema."
    assertion = "The arguments fit the schema."
    mechanism = "Sends arguments that break the tool's schema"
    title = "Calls {tool} with {subject}"
    explanation = "The call breaks the tool's declared schema, and no later call corrects it."
    fix = "Describe this argument more clearly in the tool's schema, or turn on strict tool calling."

    def evaluate(self, analysis: Analysis) -> Iterator[Evaluation]:
        called = {call.name for call in analysis.calls}
        validators = {
            tool.name: validator_for(json.dumps(tool.parameters))
            for tool in analysis.run.tools
            if tool.parameters and tool.name in called
        }
        for call in analysis.checked_calls:
            if (
                call.name in validators
                and call.is_recorded
                and not call.is_code
                and call.request.malformed_arguments is None
            ):
                yield self._evaluate_call(call, validators[call.name])

    def _evaluate_call(self, call: Call, validator: "Validator | str") -> Evaluation:
        from jsonschema.exceptions import best_match
        from referencing.exceptions import Unresolvable

        if isinstance(validator, str):
            return self._unusable(call, validator)
        try:
            error = best_match(validator.iter_errors(call.request.arguments))
        except Unresolvable as missing:
            return self._unusable(call, f"it refers to {missing.ref}, which it does not contain")
        if error is None:
            return self.passed()
        detail = f"The arguments of {call.name} do not fit its schema: {one_line(error.message, 200)}."
        return self.violated(call.step, detail, [call.evidence], tool=call.name, subject=_describe(error))

    def _unusable(self, call: Call, reason: str) -> Evaluation:
        detail = f"The schema of {call.name} cannot be used: {one_line(reason, 200)}."
        return Evaluation(
            constraint_id=self.id, status="error", step=call.step, tool=call.name, detail=detail
        )


def _describe(error: "ValidationError") -> str:
    """The fault without the value: `no amount`, or `a wrong type for amount`."""
    field = ".".join(part for part in error.absolute_path if isinstance(part, str))
    if error.validator == "required" and isinstance(error.validator_value, list):
        given = error.instance if isinstance(error.instance, dict) else {}
        missing = next(name for name in error.validator_value if name not in given)
        return f"no {field}.{missing}" if field else f"no {missing}"
    if error.validator == "additionalProperties":
        return "an argument that it does not take"
    return f"a wrong {'type' if error.validator == 'type' else 'value'} for {field or 'its arguments'}"
