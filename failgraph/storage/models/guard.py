"""Rules that the guard holds an agent's next step to."""

from datetime import datetime
from typing import Literal

from sqlalchemy.orm import Mapped, mapped_column

from failgraph.graph_schema.base import Record, now
from failgraph.graph_schema.constraints import Constraint
from failgraph.graph_schema.taxonomy import Category
from failgraph.storage.columns import references
from failgraph.storage.models.base import AgentNode, Attributed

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


class GuardRule(AgentNode):
    __tablename__ = "guard_rules"
    label = "GuardRule"
    indexes = (("team", "agent", "state"), ("pattern_id",))

    description: Mapped[str]
    scope: Mapped[RuleScope] = mapped_column(default="call")
    when: Mapped[str | None] = mapped_column(default=None)
    require: Mapped[str]
    source: Mapped[Literal["mined", "llm", "person"]] = mapped_column(default="person")
    state: Mapped[RuleState] = mapped_column(default="proposed")
    since: Mapped[datetime] = mapped_column(default_factory=now)
    """When it came into its state."""
    pattern_id: Mapped[str | None] = mapped_column(references("patterns"), default=None)
    fix_id: Mapped[str | None] = mapped_column(default=None)
    """The fix that enabling it recorded."""
    created_at: Mapped[datetime] = mapped_column(default_factory=now)

    @property
    def text(self) -> RuleText:
        return RuleText(**{field: getattr(self, field) for field in RuleText.model_fields})

    def constraint(self, rule_id: str) -> Constraint:
        return self.text.constraint(rule_id)


class RuleEvent(Attributed):
    """An entry in the guard's log: one rule's objection to one call or reply."""

    __tablename__ = "rule_events"
    label = "RuleEvent"
    indexes = (("team", "agent"), ("rule_id", "at"), ("rule_id", "effect", "at"))

    rule_id: Mapped[str]
    effect: Mapped[RuleEffect]
    at: Mapped[datetime] = mapped_column(default_factory=now)
    subject: Mapped[str]
    """The tool and the arguments that the rule reads, redacted."""
    error: Mapped[str | None] = mapped_column(default=None)
    """Why the rule could not be decided."""
    request_key: Mapped[str | None] = mapped_column(default=None, index=True)
    step_key: Mapped[str | None] = mapped_column(default=None, index=True)
    """Digests of what the user had said, and of the step. They find a run that was not named."""
