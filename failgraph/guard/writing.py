"""Ask for rules that would have stopped a pattern's runs at their critical step."""

from collections.abc import Sequence

from pydantic import Field, OnErrorOmit

from failgraph.analysis import Analysis
from failgraph.checks.cel import CelSandbox
from failgraph.checks.policy import RULE_FIELDS, WrittenRule, as_constraint
from failgraph.guard.mining import Mistake
from failgraph.llm.material import DATA_NOTICE, as_data, run_section, tools_section
from failgraph.llm.replies import Reply
from failgraph.llm.session import Question, Session
from failgraph.storage.models import RuleText

_MOST_MATERIAL = 30_000
_SHOWN = 2

_INSTRUCTIONS = f"""You write rules that stop an AI agent just before it repeats a known mistake. You are \
shown the mistake's cause, failed runs that end with it, and runs that passed.
{DATA_NOTICE}

Reply with one JSON object, {{"rules": [...]}}, of up to 3 rules. The last step of each failed run must \
break a rule, and the passed runs must keep it. A rule is checked before the step happens, so its scope is \
call or step, and it cannot use result or failed. Name no id of one customer or task. The agent reads `must` \
when it is stopped, so write that as an instruction. Each rule has:
{RULE_FIELDS}"""


class RulesReply(Reply):
    rules: list[OnErrorOmit[WrittenRule]] = Field(max_length=3)


def write_rules(
    session: Session, sandbox: CelSandbox, cause: str, mistakes: Sequence[Mistake], passed: Sequence[Analysis]
) -> list[RuleText]:
    """Only those that are in CEL, and compile."""
    tools = mistakes[0].run.run.tools
    blamed = {call.name for run, step in mistakes for call in run.calls_at(step)}
    alike = sorted(passed, key=lambda run: blamed.isdisjoint(run.first_successes))
    shown = [("failed", run.run.model_copy(update={"steps": run.run.steps[:at]})) for run, at in mistakes]
    shown = [*shown[:_SHOWN], *(("passed", run.run) for run in alike[:_SHOWN])]

    def material(room: int) -> str:
        room = min(room, _MOST_MATERIAL)
        text = f"# Cause\n{as_data(cause, 400)}\n\n" + tools_section(tools, room // 6, described=80)
        share = (room - len(text)) // len(shown) - 30
        return text + "\n\n".join(f"This run {end}.\n{run_section(run, share, {})}" for end, run in shown)

    reply = session.ask(Question("guard_rules", _INSTRUCTIONS, material, RulesReply), lambda reply: reply)
    written = (as_constraint(rule, "run", None, tools, sandbox) for rule in reply.rules if rule.must)
    return [
        RuleText(
            description=rule.assertion,
            scope=rule.scope,
            when=rule.guard_cel,
            require=rule.assertion_cel,
            source="llm",
        )
        for rule in written
        if rule.assertion_cel and rule.scope != "run"
    ]
