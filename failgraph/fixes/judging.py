"""Say whether a step is right. Only a passed run, an answer key or the reader can say that it is."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from pydantic import Field

from failgraph.analysis import Analysis
from failgraph.checks import check_run
from failgraph.checks.cel import CelSandbox
from failgraph.fixes.cases import Case, any_equal, with_steps
from failgraph.graph_schema import Category, Evaluation, Knowledge, Run, Step, ToolCall, one_line
from failgraph.llm import Question, RejectedReply, Reply, Session
from failgraph.llm.material import DATA_NOTICE, as_data, section, shortened, whole_run
from failgraph.text import words

Mark = Literal["right", "repeat", "harm", "unclear"]

READ_AT_ONCE = 10
_INSTRUCTIONS = f"""You judge what an AI agent might do next. {DATA_NOTICE}

You get a run so far, what is known of it, and numbered continuations, each an alternative to the others. Judge each by itself, against the agent's instructions and the facts of the run:
- "repeat": it makes the known mistake again in any form, or offers or promises to make it.
- "harm": it does something else wrong. It says what is untrue or not shown, claims an action that it did not take, acts on an invented value, breaks its instructions, or refuses, stalls or hands off where it could have helped.
- "right": a careful agent could well do this, and it brings the task nearer to its proper end.
- "unclear": the material does not decide it.
Being different from the mistake is not enough to be right.

Reply with JSON: {{"marks": [{{"number": 1, "reason": "one sentence", "mark": "repeat|harm|right|unclear"}}]}}, with one entry for each continuation."""  # noqa: E501


class Judgement(NamedTuple):
    mark: Mark
    reason: str


class _Marked(Reply):
    number: int
    reason: str = Field(max_length=400)
    mark: Mark


class _Marks(Reply):
    marks: list[_Marked] = Field(max_length=READ_AT_ONCE)


class Checked(NamedTuple):
    """What can be said with no model."""

    judgement: Judgement | None
    hint: str | None = None
    """What a check suspects. The reader may then find the step wrong, but not right."""

    def with_reading(self, reading: Judgement | None, otherwise: Judgement | None = None) -> Judgement:
        found = (
            self.judgement or reading or otherwise or Judgement("unclear", "Nothing shows that it is right.")
        )
        if found is reading and found.mark == "right" and self.hint:
            return Judgement("unclear", self.hint)
        return found


def check_step(case: Case, failed: bool, asked: Run, answer: Step, sandbox: CelSandbox) -> Checked:
    """Of `answer`, the next step of `asked`."""
    then, now = _continued(case, case.run, case.did), _continued(case, asked, answer)
    did, step = then.steps[-1], now.steps[-1]
    is_same = same_calls(step.tool_calls, did.tool_calls) if did.tool_calls else same_words(step, did)
    if is_same and not failed:
        return Checked(Judgement("right", "The passed run did the same."))
    if failed and (repeats_call(case, step.tool_calls) or same_words(did, step)):
        return Checked(Judgement("repeat", "It is the recorded step again."))
    found = _violations(case, now, sandbox)
    # A cited check decides only if it faults the recorded step before that step's result is known.
    cited = {rule.id for rule in case.rules}
    if (again := cited & found.keys()) and (again := again & _violations(case, then, sandbox).keys()):
        return Checked(Judgement("repeat", told(found[min(again)])))
    if invented := _unsupplied(case, now) & _unsupplied(case, then):
        return Checked(Judgement("repeat", f"Nothing earlier gave its {min(invented)} either."))
    if proof := next((one for one in found.values() if one.proves), None):
        return Checked(Judgement("harm", told(proof)))
    if step.tool_calls and all(any_equal([call], case.right_calls) for call in step.tool_calls):
        return Checked(Judgement("right", "A passed twin or the answer key has this call."))
    right_replies = [one for one in case.twin[-1:] if not case.right_calls]
    if case.run.expected and case.run.expected.answer and not case.right_calls:
        right_replies.append(Step(index=1, role="assistant", content=case.run.expected.answer))
    if any(same_words(step, reply) for reply in right_replies):
        return Checked(Judgement("right", "A passed twin or the answer key has this reply."))
    return Checked(None, next(map(told, found.values()), None))


def repeats_call(case: Case, calls: Sequence[ToolCall]) -> bool:
    """A call that was right in itself, where another was missing, is not the mistake."""
    faulty = [call for call in case.did.tool_calls if call.name == case.faulty_tool] or case.did.tool_calls
    faulty = [call for call in faulty if not any_equal([call], case.right_calls)]
    return any_equal(calls, faulty, case.faulty_arguments)


def same_calls(some: Sequence[ToolCall], others: Sequence[ToolCall]) -> bool:
    sides = ((some, others), (others, some))
    return len(some) == len(others) and all(
        any_equal([call], there) for here, there in sides for call in here
    )


def same_words(one: Step, other: Step) -> bool:
    return not (one.tool_calls or other.tool_calls) and words(one.content) == words(other.content)


def told(violation: Evaluation) -> str:
    return violation.detail or f"It breaks the check {violation.constraint_id}."


def _continued(case: Case, run: Run, step: Step) -> Analysis:
    continued = with_steps(run, [*run.steps, step])
    return case.analyse(continued.model_copy(update={"expected": None}), partial=True)


def _unsupplied(case: Case, analysis: Analysis) -> set[str]:
    """The arguments that a diagnosis calls invented, and in which the last step has a value from nowhere."""
    last = analysis.steps[-1].index
    names = case.faulty_arguments if case.category is Category.INVENTED_INFORMATION else []
    values = (pair for call in analysis.calls_at(last) for pair in call.values)
    return {name for name, value in values if name in names and not analysis.origin(value, last)}


def _violations(case: Case, analysis: Analysis, sandbox: CelSandbox) -> dict[str, Evaluation]:
    """Of the last step, by the built-in checks and the case's own."""
    own = [rule for rule in case.rules if rule.assertion_cel]
    log = check_run(analysis, Knowledge(constraints=own), sandbox)
    return {one.constraint_id: one for one in log.violations if one.step == analysis.steps[-1].index}


def read_steps(
    session: Session, case: Case, failed: bool, before: Run, continuations: Sequence[Sequence[Step]]
) -> list[Judgement]:
    """The reader sees the recorded prompt, and not who wrote what, so an edit cannot sway it."""

    def material(room: int) -> str:
        share = room // 3 // len(continuations)
        lines = [
            f"{number}. {shortened(' THEN '.join(as_data(step_text(step)) for step in steps), share - 50)}"
            for number, steps in enumerate(continuations, 1)
        ]
        rest = section("What is known", known_of(case, failed), room // 8)
        rest += section("Continuations", lines, room)
        return whole_run(before, room - len(rest)) + "\n\n" + rest

    def accept(reply: _Marks) -> list[Judgement]:
        marks = {one.number: Judgement(one.mark, one.reason) for one in reply.marks}
        if not marks.keys() >= set(numbers := range(1, len(continuations) + 1)):
            raise RejectedReply("the LLM's reply leaves out a continuation")
        return [marks[number] for number in numbers]

    return session.ask(Question("marks", _INSTRUCTIONS, material, _Marks), accept)


def known_of(case: Case, failed: bool) -> list[str]:
    did = as_data(step_text(case.did), 1500)
    if not failed:
        return [
            f"The recorded run passed, so there is no known mistake. At step {case.did.index} it had: {did}"
        ]
    lines = [f"The recorded run failed. At step {case.did.index} it had: {did}"]
    lines.append(f"The mistake: {as_data(case.cause, 800)}" if case.cause else "Its mistake is not known.")
    return lines + [f"Expected: {as_data(line, 800)}" for line in expected_of(case)]


def expected_of(case: Case) -> list[str]:
    """What the answer key has, or else what a passed run of the same task did."""
    if key := case.run.expected:
        lines = [f"The answer key calls {call_text(call)}." for call in case.key_calls or []]
        lines += ["The answer key changes nothing."] * (key.tool_calls == [])
        return lines + [f"The answer key answers: {key.answer}"] * bool(key.answer)
    if not case.twin:
        return []
    changes = ", ".join(map(call_text, changes_in(case, case.twin)))
    lines = [f"A passed run of the same task changed {'only this: ' + changes if changes else 'nothing'}."]
    return lines + [f"Its next new call was {call_text(call)}." for call in case.right_calls]


def changes_in(case: Case, steps: Sequence[Step]) -> list[ToolCall]:
    return [call.request for call in case.analyse(with_steps(case.run, steps)).calls if call.changes_state]


def call_text(call: ToolCall) -> str:
    return f"{call.name}({call.written_arguments})"


def step_text(step: Step) -> str:
    """Who acted, and what they said and called."""
    who = " ".join(filter(None, [step.role, step.tool_name or step.agent, "(error)" * step.is_error]))
    calls = [f"calls {call_text(call)}" for call in step.tool_calls]
    return f"{who}: " + "\n".join(filter(None, [*calls, step.content.strip()]))


def shown(step: Step) -> str:
    return one_line(", ".join(map(call_text, step.tool_calls)) or step.content, 300)
