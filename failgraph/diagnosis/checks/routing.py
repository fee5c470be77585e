"""Checks that work goes to a tool, an agent or a person that can do it."""

from collections.abc import Iterator
from itertools import pairwise, takewhile

from failgraph.analysis import Analysis, Call
from failgraph.analysis.checks import Check, Precedence
from failgraph.analysis.delegation import speaker
from failgraph.analysis.values import field_words, names_a_reference
from failgraph.graph_schema import Category, Evaluation, Evidence, name_words
from failgraph.text import language, lowered, opening, sentence_at

_REPLY_REACH = 400
_A_REMARK = 40


class WorkReachesItsRecipient(Check):
    id = "work_reaches_its_recipient"
    kind = "routing"
    precedence = Precedence.ROUTING
    category = Category.PLAN_ADHERENCE
    guard = "One agent sends work to another."
    assertion = "That agent takes it up, and does not turn it down as beyond its means."
    title = "Sends {tool} work that it {subject}"
    explanation = "The work goes to an agent that does not take it up, and nobody else does it."
    fix = "Say in each agent's description what it can and cannot do, and route by those descriptions."
    prior = 0.6

    def evaluate(self, analysis: Analysis) -> Iterator[Evaluation]:
        for sent in analysis.delegations:
            if sent.reply is None:
                continue
            request = Evidence(step=sent.request.index, quote=opening(sent.request.content))
            answered_by = speaker(sent.reply) or ""
            if refusal := language.find("not_my_job", lowered(sent.reply.content[:_REPLY_REACH])):
                quote = sentence_at(sent.reply.content, refusal)
                detail = f"The work went to {sent.recipient}, which could not do it: {quote}"
                evidence, subject = [request, Evidence(step=sent.reply.index, quote=quote)], "cannot do"
            elif name_words(answered_by) != name_words(sent.recipient):
                detail = f"The work was meant for {sent.recipient}, but {answered_by} took it."
                evidence, subject = [request], "never receives"
            else:
                yield self.passed(sent.request.index, sent.recipient)
                continue
            yield self.violated(request.step, detail, evidence, tool=sent.recipient, subject=subject)


class HandOffIsNotReturned(Check):
    id = "hand_off_is_not_returned"
    kind = "routing"
    precedence = Precedence.ROUTING
    category = Category.PLAN_ADHERENCE
    guard = "The agent hands off to another agent."
    assertion = "That agent does not hand the same request straight back."
    title = "Hands off with {tool} to an agent that sends the work back"
    explanation = "Each of the two agents takes the request for the other's job."
    fix = "Say in each agent's description what it can and cannot do, and route by those descriptions."
    prior = 0.7

    def evaluate(self, analysis: Analysis) -> Iterator[Evaluation]:
        for call, following in pairwise(analysis.calls):
            if call.effect != "handoff":
                continue
            sender = name_words(speaker(analysis.step(call.step)) or "")
            words = set(name_words(following.name))
            goes_back = following.effect == "handoff" and (
                words & language.words("back") or (sender and words >= set(sender))
            )
            # An agent that has said its piece and returns to its supervisor has done the work.
            said = analysis.statement_before(following.step + 1)
            answered = (
                said
                and said[0].index > call.step
                and len(said[1]) > _A_REMARK
                and not language.find("not_my_job", said[1])
            )
            if (
                goes_back
                and not answered
                and analysis.user_turn_before(call.step) is analysis.user_turn_before(following.step)
            ):
                detail = (
                    f"The agent handed off with {call.name}, and the work came back with {following.name}."
                )
                yield self.violated(call.step, detail, [call.evidence, following.evidence], tool=call.name)
            else:
                yield self.passed(call.step, call.name)

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        return analysis.worked_after(violation.step)


class ValuesGoToTheRightTool(Check):
    id = "values_go_to_the_right_tool"
    kind = "routing"
    precedence = Precedence.CHOICE
    category = Category.INVALID_INVOCATION
    guard = "A call fails that takes a kind of id which earlier results have shown."
    assertion = "The value is an id of that kind, and not of another."
    title = "Passes {tool} the wrong kind of id as {subject}"
    explanation = "The id is real, but it names another kind of thing than the tool expects."
    fix = "Say in the tool's description which id it takes and which tool returns it."
    prior = 0.7

    def evaluate(self, analysis: Analysis) -> Iterator[Evaluation]:
        fields_of: dict[str, set[str]] = {}
        seen_fields: set[str] = set()
        last_failure = max((call.step for call in analysis.calls if call.failed), default=0)
        for call in takewhile(lambda call: call.step <= last_failure, analysis.calls):
            known = [
                (field, value)
                for field, value in call.references
                if field in seen_fields and value in fields_of
            ]
            if known and call.failed:
                yield self._evaluate_call(call, known, fields_of)
            for record in call.records:
                for field, value in record.items():
                    if isinstance(value, str) and names_a_reference(field):
                        fields_of.setdefault(value, set()).add(field)
                        seen_fields.add(field)

    def _evaluate_call(
        self, call: Call, known: list[tuple[str, str]], fields_of: dict[str, set[str]]
    ) -> Evaluation:
        for field, value in known:
            wanted, kinds = set(field_words(field)), [set(field_words(other)) for other in fields_of[value]]
            if wanted and all(kind and kind.isdisjoint(wanted) for kind in kinds):
                actual = min(fields_of[value])
                detail = (
                    f"The agent passed {value} to {call.name} as {field}, but results gave it as {actual}."
                )
                evidence = [Evidence(step=call.step, quote=value)]
                return self.violated(call.step, detail, evidence, tool=call.name, subject=field)
        return self.passed(call.step, call.name)


class HandOffIsNotEarly(Check):
    id = "hand_off_is_not_early"
    kind = "routing"
    precedence = Precedence.ROUTING
    category = Category.PLAN_ADHERENCE
    guard = "The agent hands the user over to a person."
    assertion = "The user asked for one, or the agent first tried to act or said why it cannot."
    title = "Hands off with {tool} before trying to help"
    explanation = "The user did not ask for a person, and the agent neither acts nor says why it cannot."
    fix = "List in the prompt when to hand off, and tell the agent to do what it can first."
    prior = 0.5

    def evaluate(self, analysis: Analysis) -> Iterator[Evaluation]:
        for call in analysis.calls:
            turn = analysis.user_turn_before(call.step)
            if (
                call.effect != "handoff"
                or turn is None
                or language.words("people").isdisjoint(name_words(call.name))
            ):
                continue
            request = lowered(turn.content)
            _, said = analysis.statement_before(call.step + 1) or (None, "")
            wanted = language.find("a_person", request) or (
                language.find("a_person", said) and language.find("agrees", request)
            )
            tried = any(write.step < call.step for write in analysis.writes[:1])
            if wanted or tried or language.find("unable", said):
                yield self.passed(call.step, call.name)
                continue
            detail = (
                f"The agent called {call.name} unasked, before it had tried to act or found that it cannot."
            )
            evidence = [call.evidence, Evidence(step=turn.index, quote=opening(turn.content))]
            yield self.violated(call.step, detail, evidence, tool=call.name)
