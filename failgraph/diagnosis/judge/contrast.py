"""Find the first difference that matters between a failed run and passed runs, or its answer key."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from failgraph.analysis import Analysis, says
from failgraph.checks.learned import most_called
from failgraph.diagnosis.judge.findings import Cause, Finding
from failgraph.diagnosis.judge.flow import is_mentioned, text_of
from failgraph.diagnosis.judge.outline import SUMMARY_LENGTH, Action, Outline, Twin, expected_action, side_of
from failgraph.graph_schema import (
    Baseline,
    Category,
    Contrast,
    Difference,
    Evidence,
    Fingerprint,
    Side,
    Step,
    counted,
    one_line,
)
from failgraph.text import language, lowered, opening, sentences, stem, stems, tool_verb

Against = Literal["expected", "task", "request"]

SAME_REQUEST = 0.9
NEAR_REQUEST = 0.6
_NEARLY_AS_SIMILAR = 0.08
_ENOUGH_PASSED = 10
_NEARLY_ALL = 0.85
_MOST_COMPARED = 200
"""Of the calls that have no exact equal. Comparing those takes time that grows with the square."""

UNDELIVERED = Cause(
    Fingerprint(mechanism="missing_deliverable"),
    Category.PLAN_ADHERENCE,
    "Stops without producing what the request asks for",
    "Stops without producing what was asked for",
    "The run ends of its own accord, and never writes the file or makes the change that the task is about.",
)
_IDLE = Cause(
    Fingerprint(mechanism="no_calls"),
    Category.PLAN_ADHERENCE,
    "Replies without using any tool",
    "Talks about the work and does none of it",
    "The agent plans, explains or asks back, and its turn ends before any of the work is done.",
)
_USER_LEFT = Cause(
    Fingerprint(mechanism="user_left"),
    Category.SYSTEM_FAILURE,
    "Ends on the user's go-ahead, before the agent can act",
    "Gets no turn to act after the user agrees",
    "The user agrees to a change, and the run gives the agent no turn in which to make it.",
)


@dataclass(frozen=True)
class _Gap:
    kind: Difference
    mine: Action | None
    theirs: Action | None
    size: int
    """How many calls of the two runs found no equal."""

    @property
    def action(self) -> Action:
        action = self.mine or self.theirs
        assert action is not None
        return action

    @property
    def key(self) -> tuple[object, ...]:
        return self.kind, self.action.tool, self.mine


def _is_change(action: Action) -> bool:
    return action.effect == "write" and not action.open_ended and _is_specific(action)


def _may_be_change(action: Action) -> bool:
    """A tool of unknown effect that acts on one named thing."""
    return action.effect == "other" and action.target is not None and not action.open_ended


def _is_specific(action: Action) -> bool:
    """A call that names nothing and only holds notes, as a plan does, is a habit and not a task's need."""
    plain = (name for name, fields in action.arguments.items() if fields and name in fields)
    return not action.arguments or action.target is not None or any(plain)


def _first_gap(mine: Sequence[Action], theirs: Sequence[Action], *, exact: bool) -> _Gap | None:
    """Calls may come in any order. Without `exact`, only their tools are compared."""
    if exact:
        mine, theirs = _without_equals(mine, theirs), _without_equals(theirs, mine)
    else:
        tools = {action.tool for action in mine} & {action.tool for action in theirs}
        mine, theirs = ([action for action in side if action.tool not in tools] for side in (mine, theirs))
    unmatched, extra = list(theirs), []
    for action in mine:
        same_tool = (other for other in unmatched[:_MOST_COMPARED] if other.tool == action.tool)
        if equal := next((other for other in same_tool if not action.differences(other)), None):
            unmatched.remove(equal)
        else:
            extra.append(action)
    size = len(extra) + len(unmatched)
    if extra:
        first = extra[0]
        meant = [other for other in unmatched if other.tool == first.tool]
        closest = min(meant, key=first.distance, default=None)
        # The right tool on the wrong thing changes what should have been left alone.
        is_the_same_thing = closest is not None and first.subject not in first.differences(closest)
        return _Gap("other_arguments" if is_the_same_thing else "extra_call", first, closest, size)
    return _Gap("missing_call", None, unmatched[0], size) if unmatched else None


def _without_equals(actions: Sequence[Action], others: Sequence[Action]) -> list[Action]:
    """Each of the others cancels the first action that asks exactly the same."""
    spare, left = Counter(other.signature for other in others), []
    for action in actions:
        spare[action.signature] -= 1
        if spare[action.signature] < 0:
            left.append(action)
    return left


def against_expected(analysis: Analysis, outline: Outline) -> Finding | None:
    """An answer key lists every change. Other calls that it lists are looked for, and more are allowed."""
    expected = analysis.run.expected
    if expected is None or expected.tool_calls is None:
        return None
    key = [expected_action(analysis, call) for call in expected.tool_calls[: len(outline.actions) + 200]]
    listed = {action.tool for action in key if action.effect == "write"}

    def is_change(action: Action) -> bool:
        return action.effect == "write" and (action.tool in listed or _is_change(action))

    changes = [action for action in key if is_change(action)]
    gap, decisive = _first_gap(list(filter(is_change, outline.actions)), changes, exact=True), True
    for other in (action for action in key if gap is None and action not in changes):
        tried = [action for action in outline.actions if action.tool == other.tool]
        if all(action.differences(other) for action in tried):
            closest = min(reversed(tried), key=lambda action: len(action.differences(other)), default=None)
            gap = _Gap("other_arguments" if closest else "missing_call", closest, other, 1)
            # Keys often list the lookups of one good run, which another may do without.
            decisive = other.effect != "read" or (not changes and expected.answer is None)
    if gap is None or (gap.mine is None and analysis.incomplete):
        return None
    return _finding(analysis, outline, gap, key, "expected", decisive=decisive)


def against_twins(analysis: Analysis, outline: Outline, twins: Sequence[Twin]) -> Finding | None:
    """Changes of state come first, then calls that may be changes, and then a step that all twins take."""
    twins = closest_twins(twins)
    if not twins:
        return None
    against: Against = "task" if twins[0].similarity is None else "request"
    if outline.is_open_ended or any(twin.outline.is_open_ended for twin in twins):
        undone = _work_left_undone(analysis, twins) if against == "task" else None
        return undone or _failed_only_here(analysis, outline, twins, against)
    exact = {twin.id: _acts_on_the_same(analysis, outline, twin) for twin in twins}
    for wanted in (_is_change, _may_be_change, None):
        gaps = [
            (
                twin,
                _gap_in(outline, twin, wanted, exact[twin.id]) if wanted else _skipped(outline, twin, twins),
            )
            for twin in twins
        ]
        if chosen := _agreed(gaps, against):
            twin, gap, agreeing = chosen
            if gap.mine is None and analysis.incomplete:
                return None
            is_same = (twin.similarity or 1) >= SAME_REQUEST and exact[twin.id]
            decisive = is_same and (wanted is _is_change or (wanted is not None and agreeing > 1))
            return _finding(
                analysis,
                outline,
                gap,
                twin.outline.actions,
                against,
                decisive=decisive,
                exact=exact[twin.id],
                twin_id=twin.id,
                twins=len(twins),
                agreeing=agreeing,
            )
    return _failed_only_here(analysis, outline, twins, against)


def _failed_only_here(
    analysis: Analysis, outline: Outline, twins: Sequence[Twin], against: Against
) -> Finding | None:
    """The first call that works in every twin, and that this run tried and never got to work."""
    worked = [{action.signature: action for action in twin.outline.actions} for twin in twins]
    made_good = {action.signature for action in outline.actions}
    for failure in outline.failures:
        if failure.signature not in made_good and all(failure.signature in each for each in worked):
            gap = _Gap("missing_call", None, worked[0][failure.signature], 1)
            count, theirs = len(twins), twins[0].outline.actions
            return _finding(
                analysis, outline, gap, theirs, against, twin_id=twins[0].id, twins=count, agreeing=count
            )
    return None


def against_habit(analysis: Analysis, baseline: Baseline, twins: Sequence[Twin]) -> Finding | None:
    """A run with no call at all, of an agent whose passed runs hardly ever do without."""
    reply, working = analysis.final_answer, most_called(baseline)
    if analysis.calls or analysis.incomplete or reply is None or len(analysis.user_turns) != 1:
        return None
    needs_none = any(not twin.outline.actions for twin in closest_twins(twins))
    if needs_none or baseline.passed < _ENOUGH_PASSED or working < _NEARLY_ALL * baseline.passed:
        return None
    detail = f"The agent made no call. At least {working:,} of its {baseline.passed:,} passed runs make one."
    evidence = [Evidence(step=reply.index, quote=opening(reply.content))]
    return Finding(reply.index, "contrast", 0.8, detail, evidence, _IDLE, decisive=True)


def _work_left_undone(analysis: Analysis, twins: Sequence[Twin]) -> Finding | None:
    """A file that the request names and every twin writes, or else any change at all."""
    request = analysis.request.content if analysis.request else ""
    changes = [[action for action in twin.outline.actions if action.effect == "write"] for twin in twins]
    if analysis.incomplete or not all(changes):
        return None
    names = [{_file_name(action) for action in made} for made in changes]
    asked_for = {name for name in set.intersection(*names) if "." in name and name in request}
    untouched = {name for name in asked_for if not is_mentioned(analysis, name)}
    if missing := next((action for action in changes[0] if _file_name(action) in untouched), None):
        detail = f"The request names {_file_name(missing)}, and no call mentions it. It is written in"
    elif all(call.effect == "read" for call in analysis.calls):
        missing, detail = changes[0][0], "The agent changed nothing, unlike"
    else:
        return None
    turn = next((step for step in reversed(analysis.steps) if step.role == "assistant"), analysis.steps[-1])
    contrast = Contrast(
        against="task",
        kind="missing_call",
        tool=missing.tool,
        failed=side_of(turn),
        passed=missing.side,
        twin_id=twins[0].id,
        twins=len(twins),
        agreeing=len(twins),
    )
    detail += f" {others('task', len(twins), len(twins))}."
    # A run that was stopped had no chance to get there.
    decisive = analysis.ending.kind == "completed"
    cause = UNDELIVERED if decisive else None
    return Finding(
        turn.index, "contrast", 0.45 if decisive else 0.05, detail, [], cause, decisive, contrast=contrast
    )


def _file_name(action: Action) -> str:
    return (action.target or "").rpartition("/")[2]


def closest_twins(twins: Sequence[Twin]) -> list[Twin]:
    """Those of the same task, or else those of the nearest request, if it is near at all."""
    if of_task := [twin for twin in twins if twin.similarity is None]:
        return of_task
    ranked = sorted(twins, key=lambda twin: -(twin.similarity or 0))
    least = max(NEAR_REQUEST, (ranked[0].similarity or 0) - _NEARLY_AS_SIMILAR) if ranked else 0
    return [twin for twin in ranked if (twin.similarity or 0) >= least]


def _acts_on_the_same(analysis: Analysis, outline: Outline, twin: Twin) -> bool:
    """Whether the twin acts on things that this run met, so that their arguments can be compared."""
    if twin.similarity is None:
        return True
    theirs = [action for action in twin.outline.actions if action.target]
    targets = {action.target for action in [a for a in theirs if a.effect == "write"] or theirs}
    met = {action.target for action in outline.actions}
    return all(t in met or analysis.origin(t or "", len(analysis.steps) + 1) for t in targets)


def _gap_in(outline: Outline, twin: Twin, wanted: Callable[[Action], bool], exact: bool) -> _Gap | None:
    mine, theirs = (list(filter(wanted, side.actions)) for side in (outline, twin.outline))
    return _first_gap(mine, theirs, exact=exact)


def _skipped(outline: Outline, twin: Twin, twins: Sequence[Twin]) -> _Gap | None:
    """A hand-off, or a lookup of one named thing, that every twin makes and this run never tried."""
    used = {action.tool for action in outline.actions}
    by_all = set.intersection(*({action.tool for action in other.outline.actions} for other in twins))
    for action in twin.outline.actions:
        is_needed = action.effect == "handoff" or (action.target is not None and not action.open_ended)
        if action.tool not in used and is_needed and action.tool in by_all:
            return _Gap("missing_call", None, action, 1)
    return None


def _agreed(gaps: Sequence[tuple[Twin, _Gap | None]], against: Against) -> tuple[Twin, _Gap, int] | None:
    """What one twin also did is no fault. Twins of other requests must all show the very same difference."""
    found = [(twin, gap) for twin, gap in gaps if gap]
    votes = Counter(gap.key for _, gap in found)
    if len(found) < len(gaps) or (against == "request" and len(votes) > 1):
        return None
    twin, gap = min(found, key=lambda pair: (pair[1].size, -votes[pair[1].key]))
    return twin, gap, votes[gap.key]


def _finding(
    analysis: Analysis,
    outline: Outline,
    gap: _Gap,
    theirs: Sequence[Action],
    against: Against,
    *,
    decisive: bool = False,
    exact: bool = True,
    twin_id: str | None = None,
    twins: int = 0,
    agreeing: int = 0,
) -> Finding:
    tool = gap.action.tool
    arguments = gap.mine.differences(gap.theirs) if gap.mine and gap.theirs else []
    attempt = None if gap.mine else _attempt_at(outline, gap.action)
    # One passed run's lookup may be no more than its own way, and a command can be replaced by any other.
    is_optional = gap.action.open_ended or (gap.action.effect == "read" and twins == 1)
    cause = None if is_optional and against != "expected" else _symptom(gap)
    if attempt and attempt.step:
        step, failed, evidence = attempt.step, attempt.side, [Evidence(step=attempt.step, quote=tool)]
        chance = 0.6 if decisive else 0.45
    elif gap.mine and gap.mine.step:
        step, failed, evidence = gap.mine.step, gap.mine.side, [Evidence(step=gap.mine.step, quote=tool)]
        chance = 0.92 if decisive else 0.3 if gap.action.effect != "write" else 0.55 if exact else 0.35
    else:
        go_ahead = _last_consent(analysis, tool) if gap.action.effect != "read" else None
        turn = go_ahead or _parting_turn(analysis, outline, theirs, gap.action)
        cause = _USER_LEFT if go_ahead else cause
        step, failed = turn.index, side_of(turn)
        quote = opening(turn.content) or (turn.tool_calls[0].name if turn.tool_calls else "")
        evidence = [Evidence(step=step, quote=quote)] if quote else []
        chance = 0.45 if decisive else 0.35 if gap.action.effect == "write" else 0.25
    contrast = Contrast(
        against=against,
        kind=gap.kind,
        tool=tool,
        arguments=arguments,
        failed=failed,
        passed=gap.theirs.side if gap.theirs else _instead(outline, theirs, gap.action),
        twin_id=twin_id,
        twins=twins,
        agreeing=agreeing,
    )
    return Finding(
        step=step,
        basis="expected" if against == "expected" else "contrast",
        chance=chance,
        detail=_detail(contrast, gap, attempt, cause),
        evidence=evidence,
        cause=cause,
        decisive=decisive,
        contrast=contrast,
        tool=tool,
    )


def _attempt_at(outline: Outline, missing: Action) -> Action | None:
    """The failed call that was meant to do what is missing."""
    tried = [failure for failure in outline.failures if failure.tool == missing.tool]
    exactly = (failure for failure in tried if failure.signature == missing.signature)
    nearly = (failure for failure in tried if failure.target == missing.target and not failure.open_ended)
    return next(exactly, None) or next(nearly, None)


def unanswered_go_ahead(analysis: Analysis) -> Step | None:
    """The user's last word, where it tells the agent to act and the run gives it no turn to."""
    loose = analysis.loose_end
    return loose.step if loose and loose.by_user else None


def _last_consent(analysis: Analysis, tool: str) -> Step | None:
    """A bare yes ends many a sound run, so it counts only where the agent asked about this very change."""
    last, verb = analysis.steps[-1], tool_verb(tool)
    _, proposal = analysis.statement_before(last.index) or (None, "")
    asks = says("asks_to_confirm", " ".join(sentences(proposal)[-2:])) and not says("unable", proposal)
    is_proposed = asks and verb and stem(verb) in stems(proposal)
    agrees = last.role == "user" and language.pattern("agrees").match(lowered(last.content).lstrip())
    return last if is_proposed and agrees else unanswered_go_ahead(analysis)


def _last_shared(before: Sequence[Action], among: Sequence[Action]) -> Action | None:
    """Of `among`, the last that does what one of `before` did."""
    done = {(action.tool, action.target) for action in before if action.effect != "handoff"}
    return next((action for action in reversed(among) if (action.tool, action.target) in done), None)


def _parting_turn(analysis: Analysis, outline: Outline, theirs: Sequence[Action], missing: Action) -> Step:
    """Where a call was due: the first refusal or else the next turn, after any work that both runs did."""
    shared = _last_shared(theirs[: theirs.index(missing)], outline.actions)
    asked = analysis.request.index if analysis.request else 0
    start = (shared and shared.step) or asked
    refusals = (
        step for step, text in analysis.statements if step.index > start and language.find("unable", text)
    )
    turns = [step for step in analysis.steps if step.role == "assistant"] or analysis.steps
    following = (step for step in turns if step.index > start and text_of(analysis, step))
    before_the_end = [step for step in turns if step.index < (analysis.ending.step or 0)] or turns
    gave_up = before_the_end[-1] if analysis.ending.kind == "handed_off" else turns[-1]
    return next(refusals, None) or (next(following, gave_up) if shared else gave_up)


def _instead(outline: Outline, theirs: Sequence[Action], extra: Action) -> Side:
    """What the other side did at the place of a call that it never made."""
    shared = _last_shared(outline.actions[: outline.actions.index(extra)], theirs)
    following = theirs[theirs.index(shared) + 1 :] if shared else theirs
    if following and following[0].step:
        return following[0].side
    changes = ", ".join(dict.fromkeys(action.tool for action in theirs if action.effect == "write"))
    summary = (
        f"No such call. Its only changes: {changes}." if changes else "No such call. It changes nothing."
    )
    return Side(step=shared.step if shared else None, summary=one_line(summary, SUMMARY_LENGTH))


def others(against: Against, agreeing: int, twins: int) -> str:
    """Whom a run was held against, as the subject of a sentence."""
    if against == "expected":
        return "the answer key"
    runs = "the passed run" if twins == 1 else f"{agreeing} of {counted(twins, 'passed run')}"
    return f"{runs} of this task" if against == "task" else f"{runs} with a similar request"


def _detail(contrast: Contrast, gap: _Gap, attempt: Action | None, cause: Cause | None) -> str:
    """It holds none of the twin's values, since the twin can be deleted."""
    whom, action = others(contrast.against, contrast.agreeing, contrast.twins), gap.action
    if attempt:
        return f"This {action.tool} call fails and is never made good, unlike the one in {whom}."
    if cause is _USER_LEFT:
        return f"The run ends on the user's go-ahead, before the agent can call {action.tool} as in {whom}."
    if gap.kind == "missing_call":
        return f"The agent made no successful {action.tool} call to match the one in {whom}."
    if gap.kind == "other_arguments":
        names = one_line(", ".join(contrast.arguments), 120)
        return f"The agent called {action.tool} with other values for {names} than in {whom}."
    return f"The agent called {one_line(action.summary, 160)}. No call matches it in {whom}."


def _symptom(gap: _Gap) -> Cause:
    """A difference says what the agent did otherwise, and not why, so it comes with no fix."""
    tool = gap.action.tool
    if gap.kind == "extra_call":
        return Cause(
            Fingerprint(mechanism="unwanted_change", tool=tool),
            Category.INTENT_PLAN_MISALIGNMENT,
            f"Calls {tool} where it should not",
            "Makes a change that it should not make",
            "The call goes through and changes something that a correct run leaves as it is.",
        )
    if gap.kind == "other_arguments":
        return Cause(
            Fingerprint(mechanism="wrong_details", tool=tool),
            Category.INTENT_PLAN_MISALIGNMENT,
            f"Calls {tool} with the wrong values",
            "Makes the right change with the wrong values",
            "The tool is the right one and accepts the call, but a correct run gives it other arguments.",
        )
    is_change = gap.action.effect not in ("read", "handoff")
    return Cause(
        Fingerprint(mechanism="missing_change" if is_change else "missing_step", tool=tool),
        Category.PLAN_ADHERENCE,
        f"Leaves out the {tool} call that the task needs",
        "Leaves out a step that the task needs",
        "A correct run makes this call. This one declines, fails, stops or moves on without it.",
    )
