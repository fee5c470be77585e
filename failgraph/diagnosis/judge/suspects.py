"""Steps to suspect where nothing explains a failure. Each chance is a rough prior for its kind of suspect."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from failgraph.analysis import Analysis, Call, speaker
from failgraph.diagnosis.judge.contrast import closest_twins, others, unanswered_go_ahead
from failgraph.diagnosis.judge.findings import Finding, suspect_at
from failgraph.diagnosis.judge.flow import Answer, actor_at, is_idle_notice, is_team, steps_holding
from failgraph.diagnosis.judge.outline import Outline, Twin, action_of
from failgraph.graph_schema import Basis, Category, Contrast, Side, Step, one_line
from failgraph.text import language, lowered, sentence_at

_BRIEF_REACH = 300


def find_suspects(analysis: Analysis, outline: Outline, twins: Sequence[Twin]) -> Iterator[Finding]:
    turns = _contributions(analysis)
    turns = [turn for turn in turns if turn.index in (analysis.run.failed_turn or ())] or turns
    if not turns:
        return
    if go_ahead := unanswered_go_ahead(analysis):
        detail = "The run ends on the user's go-ahead, before the agent can act."
        yield replace(suspect_at(go_ahead, "flow", 0.45, detail), category=Category.SYSTEM_FAILURE)
    changes = [call for call in analysis.calls if call.changes_state]
    direct = (
        [] if outline.is_open_ended else [call for call in changes if not (call.runs_anything or call.path)]
    )
    in_team = is_team(analysis) and not direct
    # An agent that keeps notes in files is still judged by its answer, where it marks one.
    answers = not changes or bool(outline.answer and outline.answer.is_marked)
    if outline.answer and (in_team or (answers and (analysis.calls or twins))):
        yield from _answer_suspects(analysis, outline.answer, turns, twins)
    yield from _admissions(analysis, turns, in_team)
    yield from _first_error(analysis, in_team)
    if in_team:
        yield from _team_priors(analysis, turns)
    else:
        doubtful = [*islice(_not_vouched_for(analysis, direct, twins), 3)]
        yield from (
            _change_suspects(analysis, direct, doubtful) if direct else _edit_suspects(analysis, changes)
        )
        yield from _solo_priors(analysis, turns, bool(doubtful if direct else changes))


def _contributions(analysis: Analysis) -> list[Step]:
    """The agents' own turns: not the results of their calls, nor a brief that only hands out the task."""
    results = [call.result for call in analysis.calls if call.result]
    answered = {result.index for result in results}
    executors = {speaker(result) for result in results} - {
        speaker(analysis.step(c.step)) for c in analysis.calls
    }
    asked = analysis.request.index if analysis.request else 0
    turns = [
        step
        for step in analysis.steps
        if (step.role == "assistant" or (step.role == "user" and step.agent and step.index > asked))
        and step.index not in answered
        and not (step.agent and speaker(step) in executors)
        and (step.tool_calls or step.content.strip())
        and not is_idle_notice(step)
    ]
    if len(turns) > 1 and _is_brief(analysis, turns[0]):
        return turns[1:]
    return turns


def _is_brief(analysis: Analysis, turn: Step) -> bool:
    """A greeting before the request, or an agent that puts the request or assigns it to others."""
    request = analysis.request
    if turn.tool_calls:
        return False
    if request and turn.index < request.index:
        return True
    repeats = request.content.strip()[:_BRIEF_REACH] in turn.content if request else "?" in turn.content
    return bool(turn.agent) and (
        repeats or bool(language.find("assigns_work", lowered(turn.content[:_BRIEF_REACH])))
    )


def _answer_suspects(
    analysis: Analysis, answer: Answer, turns: Sequence[Step], twins: Sequence[Twin]
) -> Iterator[Finding]:
    """Where the content of the final answer first appeared, and who took it up."""
    contrast, remark = _other_answer(answer, twins)
    named = f'the final answer ("{one_line(answer.text, 80)}")'

    def suspect(step: Step, chance: float, category: Category, detail: str) -> Finding:
        return replace(
            suspect_at(step, "flow", chance, detail + remark), contrast=contrast, category=category
        )

    own = {turn.index for turn in turns}
    holding = steps_holding(analysis, answer.terms, after=turns[0].index - 1)
    first = next(holding, analysis.step(answer.step))
    calls = [] if first.index in own else analysis.calls_at(first.index)
    who = _who(analysis, first)
    if first.index in own and first not in _reports(analysis):
        # An agent that is stopped has to guess, and the fault lies before that.
        chance = 0.12 if first.index in analysis.faults else 0.34
        category = Category.INVENTED_INFORMATION if analysis.observations else Category.INCONCLUSIVE
        yield suspect(
            first, chance, category, f"Here {who} first gives {named}, and no earlier result holds it."
        )
        return
    taken_up = next((step for step in holding if step.index in own), analysis.step(answer.step))
    computed = any(
        call.is_code or (call.effect != "read" and "\\n" in call.request.written_arguments) for call in calls
    )
    if calls:
        detail = (
            f"The result of this {calls[0].name} call, at step {first.index}, is where {named} comes from."
        )
        yield suspect(analysis.step(calls[0].step), 0.26 if computed else 0.14, Category.INCONCLUSIVE, detail)
    elif first.index in own:
        yield suspect(
            first, 0.1, Category.INCONCLUSIVE, f"This report from {who} is where {named} comes from."
        )
        taken_up = next((turn for turn in turns if turn.index > first.index), first)
    detail = f"Here {_who(analysis, taken_up)} takes {named} from step {first.index}."
    yield suspect(taken_up, 0.1 if computed else 0.28, Category.MISREAD_TOOL_OUTPUT, detail)


def _who(analysis: Analysis, step: Step) -> str:
    return actor_at(analysis, step.index) if is_team(analysis) else "the agent"


def _other_answer(answer: Answer, twins: Sequence[Twin]) -> tuple[Contrast | None, str]:
    answers = [
        (t, t.outline.answer) for t in closest_twins(twins) if t.similarity is None and t.outline.answer
    ]
    if not answers or any(theirs.terms == answer.terms for _, theirs in answers):
        return None, ""
    twin, theirs = answers[0]
    contrast = Contrast(
        against="task",
        kind="other_answer",
        failed=Side(step=answer.step, summary=answer.text),
        passed=Side(step=theirs.step, summary=theirs.text),
        twin_id=twin.id,
        twins=len(answers),
        agreeing=len(answers),
    )
    return contrast, f" It is not the answer of {others('task', len(answers), len(answers))}."


def _admissions(analysis: Analysis, turns: Sequence[Step], in_team: bool) -> Iterator[Finding]:
    if language.find("admits_making_up", analysis.asked):
        return  # a simulation is what the user wants
    for turn in turns:
        if found := language.find("admits_making_up", lowered(turn.content)):
            detail = "The agent says that it goes on with an assumption, or with data that it made up."
            suspect = suspect_at(
                turn, "flow", 0.4 if in_team else 0.15, detail, sentence_at(turn.content, found)
            )
            yield replace(suspect, category=Category.INVENTED_INFORMATION)
            return


def _first_error(analysis: Analysis, in_team: bool) -> Iterator[Finding]:
    """Even one that was mended shows whose work in a team was shaky."""
    if call := next((c for c in analysis.calls if c.error and (in_team or c in analysis.unrecovered)), None):
        assert call.error is not None
        detail = f"This {call.name} call is the first that failed: {call.error.line or 'no message'}"
        yield suspect_at(
            analysis.step(call.step), "flow", 0.14 if in_team else 0.08, detail, call.evidence.quote
        )


def _reports(analysis: Analysis) -> list[Step]:
    """The answers of agents that were addressed by name. In a group chat, agents just take turns."""
    addressed = (sent for sent in analysis.delegations if speaker(sent.request) != sent.request.agent)
    return [sent.reply for sent in addressed if sent.reply]


def _team_priors(analysis: Analysis, turns: Sequence[Step]) -> Iterator[Finding]:
    """Agents build on each other's work and seldom undo it, so the earliest work is the likeliest fault."""
    opener = next((step for step in analysis.steps if step.agent), None)
    chances: tuple[float, ...] = (0.28, 0.1)
    if reports := _reports(analysis):
        turns, chances = reports, (0.16, 0.08)
    elif turns[0] is opener and not opener.tool_calls:
        chances = (0.18, 0.25, 0.08)  # whoever opens a chat often only frames the task
    for turn, chance in zip(turns, chances, strict=False):
        detail = f"This is early work by {actor_at(analysis, turn.index)}, on which the rest builds."
        yield suspect_at(turn, "position", chance, detail)


def _not_vouched_for(analysis: Analysis, calls: Sequence[Call], twins: Sequence[Twin]) -> Iterator[Call]:
    """The changes that no passed run of the task made too."""
    theirs = [action for twin in twins if twin.similarity is None for action in twin.outline.actions]
    signatures = {action.signature for action in theirs}
    for call in calls:
        mine = action_of(analysis, call)
        if mine.signature not in signatures and all(
            a.tool != mine.tool or mine.differences(a) for a in theirs
        ):
            yield call


def _change_suspects(
    analysis: Analysis, changes: Sequence[Call], doubtful: Sequence[Call]
) -> Iterator[Finding]:
    """A run that changes things is judged by those changes."""
    for call, chance in zip(doubtful, (0.4, 0.15, 0.08), strict=False):
        which = "only" if len(changes) == 1 else "first" if call is changes[0] else "next"
        detail = f"This {call.name} call is the run's {which} change of state."
        yield suspect_at(analysis.step(call.step), "position", chance, detail, call.evidence.quote)


def _edit_suspects(analysis: Analysis, changes: Sequence[Call]) -> Iterator[Finding]:
    def suspect(call: Call, basis: Basis, chance: float, detail: str) -> Finding:
        return suspect_at(analysis.step(call.step), basis, chance, detail, call.evidence.quote)

    request = analysis.request.content if analysis.request else ""
    edits = [call for call in changes if call.path]
    if asked_for := [call for call in edits if (call.path or "").rpartition("/")[2] in request]:
        last = asked_for[-1]
        yield suspect(
            last, "flow", 0.27, f"This is the last write to {last.path}, a file that the request names."
        )
    if edits:
        # A file that the agent read before it wrote to it is the project's own, and not a scratch script.
        read = {call.path for call in analysis.calls if call.effect == "read"}
        edit = next((call for call in edits if call.path in read), edits[0])
        yield suspect(
            edit, "position", 0.22, f"This is the first change to {edit.path}. The later work builds on it."
        )
    elif commands := [call for call in changes if call.runs_anything]:
        yield suspect(commands[-1], "position", 0.15, "This is the last command that changed anything.")


def _solo_priors(analysis: Analysis, turns: Sequence[Step], changed: bool) -> Iterator[Finding]:
    for step, text in analysis.statements:
        if not step.tool_calls and (found := language.find("unable", text)):
            detail = "This is where the agent first says that something cannot be done."
            yield suspect_at(
                step, "position", 0.08 if changed else 0.2, detail, sentence_at(step.content, found)
            )
            break
    if analysis.ending.kind == "handed_off":
        before = [turn for turn in turns if turn.index < (analysis.ending.step or 0)]
        if tried := [turn for turn in before if turn.tool_calls] or before:
            what = "call" if tried[-1].tool_calls else "turn"
            detail = f"This is the agent's last {what} before it handed the task off."
            yield suspect_at(tried[-1], "position", 0.16, detail)
            return
    detail = "This is the agent's last turn, where it left the task as it is."
    yield suspect_at(turns[-1], "position", 0.12, detail)
    if len(turns) > 1 and not changed:
        yield suspect_at(turns[0], "position", 0.1, "This is where the agent chose its approach.")
