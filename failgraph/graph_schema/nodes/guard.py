"""Rules that the guard holds an agent's next step to."""

from typing import Literal

from pydantic import AwareDatetime, Field

from failgraph.graph_schema.base import Record, now
from failgraph.graph_schema.constraints import Constraint
from failgraph.graph_schema.nodes.node import AgentNode, Link
from failgraph.graph_schema.taxonomy import Category

RuleState = Literal["proposed", "shadow", "enabled", "disabled"]
RuleScope = Literal["call", "step"]
RuleEffect = Literal["blocked", "warned", "undecided"]


class RuleText(Record):
    description: str
    """What the agent is told when it is stopped."""
    scope: RuleScope = "call"
    when: str | None = None
    require: str
    """Like `when`, in CEL."""
    source: Literal["mined", "llm", "person"] = "person"

    def constraint(self, rule_id: str) -> Constraint:
        return Constraint(
            id=rule_id,
            source="user",
            kind="arguments" if self.scope == "call" else "output",
            category=Category.PLAN_ADHERENCE,
            guard=self.when or f"every {self.scope}",
            assertion=self.description,
            scope=self.scope,
            guard_cel=self.when,
            assertion_cel=self.require,
            in_any_order=True,
        )


class GuardRule(AgentNode, RuleText):
    label = "GuardRule"
    indexes = (("team", "agent", "state"), ("pattern_id",))
    links = (Link("pattern_id", "PREVENTS", "Pattern"),)

    state: RuleState = "proposed"
    since: AwareDatetime = Field(default_factory=now)
    """When it came into its state."""
    pattern_id: str | None = None
    fix_id: str | None = None
    """The fix that enabling it recorded."""
    created_at: AwareDatetime = Field(default_factory=now)


class RuleEvent(AgentNode):
    """An entry in the guard's log: one rule's objection to one call or reply."""

    label = "RuleEvent"
    indexes = (("team", "agent"), ("rule_id", "at"), ("rule_id", "effect", "at"))

    rule_id: str
    effect: RuleEffect
    at: AwareDatetime = Field(default_factory=now)
    subject: str
    """The tool and the arguments that the rule reads, redacted."""
    error: str | None = None
    """Why the rule could not be decided."""
