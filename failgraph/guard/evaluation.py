"""Hold a step to guard rules. They see its real values, and what comes back quotes only redacted ones."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from failgraph.analysis import Analysis
from failgraph.checks.cel.facts import places_by_scope, plain_facts
from failgraph.checks.cel.rules import names_in
from failgraph.graph_schema import Evaluation, Evidence, Run, one_line
from failgraph.guard.arguments import as_received
from failgraph.guard.context import Context
from failgraph.storage.models import GuardRule, RuleText
from failgraph.traces.redaction.scrubber import PLACEHOLDER

_NAME = r"""['"]([\w.:/-]+)['"]"""
_FOR_ONE_TOOL = re.compile(rf"tool == {_NAME}(?: && [^|?]*)?")
_COMPARED_TOOLS = re.compile(
    rf"\b(?:previous_)?tool\s*(?:[!=]=\s*({_NAME})|in\s*\[([^\[\]]*)\])"
    rf"|({_NAME})\s*(?:in tools|[!=]=\s*tool)\b"
)
_LOOKED_UP_TOOL = re.compile(rf"\b(?:called|count|result_of)\(\s*{_NAME}")
_FIELD = re.compile(rf"\.\??(\w+)|\[\??{_NAME}\]")
# Equal values have equal placeholders, so these come out the same on a redacted run.
_ONLY_COMPARED = re.compile(r"""\b(?:has|seen)\(args[\w.]+\)|['"]\s?:\s?args[\w.]+\s?[,}]""")
_ALL_ARGUMENTS = re.compile(r"\bargs\b(?!\.\??\w+\b(?!\()|\[\??['\"])")
_TEXTS = ("text", "last_user", "last_reply")
_HISTORY = {"called", "count", "result_of", "seen", "last_user", "last_reply", "previous_tool"}
_QUOTE_LENGTH = 300


class Breach(NamedTuple):
    """A rule that a step broke, or that could not be decided on it."""

    rule: GuardRule
    tool: str | None
    subject: str
    evidence: list[Evidence]
    error: str | None


def cel_of(rule: GuardRule | RuleText) -> str:
    return f"{rule.when or ''}\n{rule.require}"


def tools_named(rule: GuardRule | RuleText) -> set[str]:
    compared = (part for found in _COMPARED_TOOLS.findall(cel_of(rule)) for part in found)
    return {*re.findall(_NAME, " ".join(compared)), *_LOOKED_UP_TOOL.findall(cel_of(rule))}


def looks_back(rule: GuardRule | RuleText) -> bool:
    return not _HISTORY.isdisjoint(names_in(cel_of(rule)))


def may_apply(scope: str, when: str | None, analysis: Analysis) -> bool:
    """Most steps concern no rule, and need not be copied to the process that runs CEL."""
    named = _FOR_ONE_TOOL.fullmatch(when or "")
    return scope != "call" or any(not named or call.name == named[1] for call in analysis.checked_calls)


def objections(
    context: Context, rules: Sequence[GuardRule], analysis: Analysis, since: int = 0
) -> list[Evaluation]:
    """Where the rules are broken or undecided, from step `since` on."""
    log = context.sandbox.evaluate(analysis, [rule.constraint(rule.id) for rule in rules], since=since)
    found = [one for one in log.evaluations if one.status in ("violated", "error")]
    decided = {(one.constraint_id, one.call) for one in found}
    found += [
        one for one in _unreadable(rules, analysis, since) if (one.constraint_id, one.call) not in decided
    ]
    return sorted(found, key=lambda one: one.step or 0)


def _unreadable(rules: Sequence[GuardRule], analysis: Analysis, since: int) -> Iterator[Evaluation]:
    """Broken JSON looks like no arguments to `has()`, though a framework may repair it and make the call."""
    for place, call in enumerate(analysis.calls):
        for rule in rules if call.request.malformed_arguments and call.step >= since else ():
            if "args" in names_in(cel_of(rule)) and call.name in (tools_named(rule) or {call.name}):
                detail = "its arguments are not a JSON object"
                yield Evaluation(
                    constraint_id=rule.id, status="error", step=call.step, call=place, detail=detail
                )


def breaches(
    context: Context, rules: Sequence[GuardRule], run: Run, redacted: Run, *, last_call: bool
) -> Iterator[Breach]:
    """At the run's last step or, with `last_call`, at the last call of that step."""
    step = len(run.steps)
    real, safe = (context.analyse(as_received(one), partial=True, last_only=True) for one in (run, redacted))
    # A rule can name a secret only by its placeholder, which only the redacted run has.
    on_safe = {rule.id for rule in rules if PLACEHOLDER.search(cel_of(rule))}
    found = objections(context, [rule for rule in rules if rule.id not in on_safe], real, step)
    on_safe |= {one.constraint_id for one in found if one.step}
    # Quotes and errors may hold any value, so they are taken from a second pass, over the redacted run.
    again = objections(context, [rule for rule in rules if rule.id in on_safe], safe, step)
    quotable = {(one.constraint_id, one.call, one.status): one for one in again}
    by_id = {rule.id: rule for rule in rules}
    found += [one for one in again if PLACEHOLDER.search(cel_of(by_id[one.constraint_id]))]
    for one in found:
        if last_call and one.call not in (None, len(real.calls) - 1):
            continue
        rule, twin = by_id[one.constraint_id], quotable.get((one.constraint_id, one.call, one.status))
        tool, subject = None, safe.steps[-1].content or ", ".join(c.name for c in safe.checked_calls)
        if one.call is not None:
            call = safe.calls[one.call].request
            read = {name: value for name, value in call.arguments.items() if name in _fields(cel_of(rule))}
            tool, subject = call.name, f"{call.name} {json.dumps(read, ensure_ascii=False) if read else ''}"
        error = twin.detail if twin else "it fails on a redacted value"
        if one.step is None:  # the rule failed as a whole, as at its time limit
            error = context.redactor.text(one.detail or "it failed")
        yield Breach(
            rule,
            tool,
            one_line(subject, _QUOTE_LENGTH),
            twin.evidence if twin else [Evidence(step=step, quote=tool)] if tool else [],
            error if one.status == "error" else None,
        )


def reads_redacted(context: Context, rule: GuardRule | RuleText, stored: Analysis) -> bool:
    """Whether the rule may have come out differently on the values that a stored run has lost."""
    cel = cel_of(rule)
    if PLACEHOLDER.search(cel) or not may_apply(rule.scope, rule.when, stored):
        return False
    facts, names = plain_facts(stored), names_in(cel)
    if context.redactor.text(cel) != cel:  # it names such a value itself
        return _is_redacted(facts)
    inspected, tool = _ONLY_COMPARED.sub("", cel), _FOR_ONE_TOOL.fullmatch(rule.when or "")
    fields = _fields(inspected)
    read: list[Any] = []
    for place in places_by_scope(facts)[rule.scope]:
        if not (tool and place.call and place.call.tool != tool[1]):
            read += [place.variables[name] for name in _TEXTS if name in names]
            arguments = place.variables.get("args", {})
            read.append(arguments if _ALL_ARGUMENTS.search(inspected) else _under(fields, arguments))
    if "result_of" in names:
        looked_up = _LOOKED_UP_TOOL.findall(cel)
        read += [_under(fields, call.result) for call in facts.calls if call.tool in looked_up]
    return _is_redacted(read)


def _fields(cel: str) -> set[str]:
    return {dotted or indexed for dotted, indexed in _FIELD.findall(cel)}


def _under(fields: set[str], value: Any) -> Any:
    """The value, without the keys that the rule never names."""
    if isinstance(value, dict):
        return [_under(fields, item) for name, item in value.items() if name in fields]
    return [_under(fields, item) for item in value] if isinstance(value, list) else value


def _is_redacted(value: object) -> bool:
    return PLACEHOLDER.search(json.dumps(value)) is not None
