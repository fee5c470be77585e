"""Turn the worker's findings into entries of the validation log, with quotes."""

import re

from failgraph.diagnosis.cel.places import Place
from failgraph.diagnosis.cel.rules import Finding, Rule, names_in
from failgraph.graph_schema import Constraint, Evaluation, Evidence, Step

QUOTE_LENGTH = 200

_ARGUMENT = re.compile(r"""\bargs(?:\.\??|\[['"])([\w-]+)""")


def evaluation_of(
    constraint: Constraint, finding: Finding, places: list[Place], steps: dict[int, Step]
) -> Evaluation:
    evaluation = Evaluation(constraint_id=constraint.id, status=finding.status)
    if finding.status == "error":
        evaluation.detail = finding.text
    if finding.place is None:
        return evaluation
    place = places[finding.place]
    evaluation.step = None if constraint.scope == "run" else place.step
    evaluation.tool = place.call.tool if place.call else None
    if finding.status == "violated":
        evaluation.detail = f"Broke the rule: {constraint.assertion}"
        evaluation.evidence = _evidence(Rule.of(constraint), finding, place, steps)
    return evaluation


def _evidence(rule: Rule, finding: Finding, place: Place, steps: dict[int, Step]) -> list[Evidence]:
    """Quote what the assertion looked at."""
    names = names_in(rule.assertion)
    quotes: list[tuple[int, str]] = []
    if rule.scope == "run":
        replies = (step for step in reversed(steps.values()) if step.role == "assistant" and step.content)
        if last_reply := next(replies, None):
            quotes.append((last_reply.index, last_reply.content))
    elif call := place.call:
        quotes.append((place.step, call.tool))
        values = [call.args.get(name) for name in dict.fromkeys(_ARGUMENT.findall(rule.assertion))]
        quotes += [(place.step, str(value)) for value in values if type(value) in (str, int, float)]
        if call.result_step and names & {"result", "failed"}:
            quotes.append((call.result_step, steps[call.result_step].content))
    elif "tools" in names or not steps[place.step].content:
        quotes += [(place.step, tool) for tool in dict.fromkeys(place.variables["tools"])]
    if rule.scope == "step" or (rule.scope == "call" and "text" in names):
        quotes.append((place.step, finding.text or steps[place.step].content))
    if place.last_user_step and "last_user" in names:
        quotes.append((place.last_user_step, steps[place.last_user_step].content))
    # The sandbox writes U+FFFD for what CEL cannot hold, so only the text before it is word for word.
    excerpts = [(step, text.lstrip()[:QUOTE_LENGTH].partition("\ufffd")[0].rstrip()) for step, text in quotes]
    return [Evidence(step=step, quote=quote) for step, quote in excerpts if quote]
