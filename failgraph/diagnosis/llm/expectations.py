"""The first call for a run: what should have happened in it."""

from pydantic import Field, OnErrorOmit

from failgraph.checks.cel import CelSandbox
from failgraph.diagnosis.llm.written_rules import RULE_FIELDS, WrittenRule, as_constraint
from failgraph.graph_schema import Category, Constraint, ConstraintKind, Run, one_line
from failgraph.llm.material import DATA_NOTICE, run_section, tools_section
from failgraph.llm.replies import Reply
from failgraph.llm.session import Question, Session

_MOST_MATERIAL = 24_000
"""A plan needs the gist of a long run. Its rules reach the full results through CEL."""

_INSTRUCTIONS = f"""You write down what a correct run of an AI agent would have done. Work from the user's \
requests, the system prompt and the tool results. The agent's own actions may be wrong.
{DATA_NOTICE}

Reply with one JSON object:
- expected_plan: the actions that the task needed, in order, in one short paragraph.
- expected_final_state: what should be true, and what the user should have been told, at the end.
- rules: up to 6 rules that tie this run's steps together, such as an argument that must equal what the user \
chose or a figure that must match a tool result. Do not repeat the system prompt's general rules.

Each rule has:
{RULE_FIELDS}"""


class ExpectationsReply(Reply):
    expected_plan: str = Field(max_length=800)
    expected_final_state: str = Field(default="", max_length=500)
    rules: list[OnErrorOmit[WrittenRule]] = Field(default_factory=list, max_length=6)


def expectations_for(session: Session, sandbox: CelSandbox, run: Run) -> list[Constraint]:
    """The expected plan, the expected final state and the relational rules."""

    def material(room: int) -> str:
        room = min(room, _MOST_MATERIAL)
        tools = tools_section(run.tools, room // 6, described=80)
        return tools + run_section(run, room - len(tools), {})

    reply = session.ask(Question("expectations", _INSTRUCTIONS, material, ExpectationsReply), lambda r: r)
    constraints = [
        _about_whole_run("plan", "order", "The agent follows this plan", reply.expected_plan),
        _about_whole_run("final_state", "output", "The run ends in this state", reply.expected_final_state),
        *(as_constraint(rule, "run", None, run.tools, sandbox) for rule in reply.rules if rule.must),
    ]
    return [constraint for constraint in constraints if constraint]


def _about_whole_run(name: str, kind: ConstraintKind, lead: str, expected: str) -> Constraint | None:
    if not expected:
        return None
    return Constraint(
        id=f"run.expected_{name}",
        source="run",
        kind=kind,
        category=Category.INTENT_PLAN_MISALIGNMENT,
        guard="always",
        assertion=f"{lead}: {one_line(expected)}",
        scope="run",
    )
