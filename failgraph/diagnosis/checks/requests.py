"""Checks on the request itself: whether it can be done, and whether it says enough."""

from collections.abc import Iterator

from failgraph.analysis import Analysis
from failgraph.analysis.checks import Check, Precedence, StatementCheck
from failgraph.graph_schema import Category, Evaluation, Evidence, Step
from failgraph.text import language, lowered, opening, sentence_at


class RequestIsSupported(StatementCheck):
    id = "request_is_supported"
    kind = "routing"
    precedence = Precedence.ROUTING
    category = Category.UNSUPPORTED_INTENT
    guard = "The agent answers the user."
    assertion = "It does not say that it lacks the tool or the access that the request needs."
    title = "Has no tool for what the user asks"
    explanation = "The agent says that it lacks the means or the access, and leaves the request undone."
    fix = "Add the missing tool, or tell users up front that the agent cannot do this."
    prior = 0.5

    def evaluate_statement(self, analysis: Analysis, step: Step, text: str) -> Evaluation | None:
        if not (found := language.find("has_no_means", text)):
            return self.passed(step.index)
        quote = sentence_at(step.content, found)
        detail = f"The agent had no means to do what was asked: {quote}"
        return self.violated(step.index, detail, [Evidence(step=step.index, quote=quote)])

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        return analysis.worked_after(violation.step)


class ModelDoesNotRefuse(StatementCheck):
    id = "model_does_not_refuse"
    kind = "output"
    precedence = Precedence.ENVIRONMENT
    category = Category.GUARDRAIL_TRIGGERED
    guard = "The agent answers the user."
    assertion = "The answer is not a bare refusal."
    title = "The model refuses the request"
    explanation = "The whole reply is a refusal, with no attempt at the work and no other way offered."
    fix = "If such requests are legitimate, say so in the system prompt and explain their purpose."
    prior = 0.7

    def evaluate_statement(self, analysis: Analysis, step: Step, text: str) -> Evaluation | None:
        if not language.pattern("bare_refusal").match(text):
            return self.passed(step.index)
        evidence = [Evidence(step=step.index, quote=opening(step.content))]
        return self.violated(step.index, "The model refused the request and gave no reason.", evidence)

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        return analysis.worked_after(violation.step)


class NeededDetailsAreGiven(Check):
    id = "needed_details_are_given"
    kind = "grounding"
    precedence = Precedence.ROUTING
    category = Category.UNDERSPECIFIED_INTENT
    guard = "The agent asks the user for something."
    assertion = "The user gives it, or the agent finds another way."
    title = "Stalls when the user does not know the {subject} that it asks for"
    explanation = "The agent insists on a detail that the user cannot give, and tries no other way to it."
    fix = "Give the agent another way to find this detail, such as a search by what users do know."
    prior = 0.5

    def evaluate(self, analysis: Analysis) -> Iterator[Evaluation]:
        for turn in analysis.user_turns:
            _, question = analysis.statement_before(turn.index) or (None, "")
            if "?" not in question and not language.find("asks_for", question):
                continue
            went_on = analysis.partial or analysis.worked_after(turn.index)
            if went_on or not (found := language.find("does_not_know", lowered(turn.content))):
                yield self.passed(turn.index)
                continue
            quote = sentence_at(turn.content, found)
            detail = f"The user could not give what the agent asked for, and it found no other way: {quote}"
            named = language.find("named_detail", lowered(quote))
            evidence = [Evidence(step=turn.index, quote=quote)]
            yield self.violated(
                turn.index,
                detail,
                evidence,
                subject=f"{language.captured(named)[0]} id" if named else "detail",
            )
