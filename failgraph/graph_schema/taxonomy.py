"""The ten failure categories, in AgentRx's order."""

from enum import StrEnum


class Category(StrEnum):
    PLAN_ADHERENCE = "plan_adherence"
    INVENTED_INFORMATION = "invented_information"
    INVALID_INVOCATION = "invalid_invocation"
    MISREAD_TOOL_OUTPUT = "misread_tool_output"
    INTENT_PLAN_MISALIGNMENT = "intent_plan_misalignment"
    UNDERSPECIFIED_INTENT = "underspecified_intent"
    UNSUPPORTED_INTENT = "unsupported_intent"
    GUARDRAIL_TRIGGERED = "guardrail_triggered"
    SYSTEM_FAILURE = "system_failure"
    INCONCLUSIVE = "inconclusive"

    @classmethod
    def named(cls, typed: str) -> "Category | None":
        """By its name, however it is spaced, or by its number."""
        name = "_".join(typed.lower().replace("-", " ").split())
        return next((category for category in cls if name in (category.value, str(category.number))), None)

    @property
    def number(self) -> int:
        return list(Category).index(self) + 1

    @property
    def label(self) -> str:
        return self.value.replace("_", " ").capitalize()

    @property
    def meaning(self) -> str:
        return _MEANINGS[self]


_MEANINGS = {
    Category.PLAN_ADHERENCE: "The goal was right, but the agent skipped or added a step, or broke a rule.",
    Category.INVENTED_INFORMATION: "The agent used or stated something that no input or result supports.",
    Category.INVALID_INVOCATION: "A tool call was ill-formed: an unknown tool or arguments that do not fit.",
    Category.MISREAD_TOOL_OUTPUT: "The agent drew the wrong conclusion from a result that it was given.",
    Category.INTENT_PLAN_MISALIGNMENT: "The agent misunderstood the goal and followed the wrong plan.",
    Category.UNDERSPECIFIED_INTENT: "The request lacked information that the task needed.",
    Category.UNSUPPORTED_INTENT: "No available tool or agent can do what was asked.",
    Category.GUARDRAIL_TRIGGERED: "A safety filter or an access wall blocked a sound plan.",
    Category.SYSTEM_FAILURE: "Infrastructure failed: a timeout, an outage, or a run that was cut short.",
    Category.INCONCLUSIVE: "The evidence does not show what went wrong.",
}
