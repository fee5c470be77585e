"""Tell whether a model's next step is the recorded one over again."""

from collections.abc import Sequence

from pydantic import JsonValue

from failgraph.analysis import Analysis, analyse
from failgraph.checks import check_run
from failgraph.checks.cel import CelSandbox
from failgraph.graph_schema import Category, Knowledge, Run, Step, ToolCall
from failgraph.service.act.replay.cases import ReplayCase
from failgraph.text import words

_SAME_WORDING = 0.6


def repeats(case: ReplayCase, asked: Run, answer: Step, sandbox: CelSandbox) -> bool | None:
    """Whether `answer`, the next step of `asked`, is the failure again. None when that cannot be told."""
    then, now = _continued(case.run, case.did), _continued(asked, answer)
    did, step = then.steps[-1], now.steps[-1]
    faulty = [call for call in did.tool_calls if call.name == case.faulty_tool] or did.tool_calls
    if _any_equal(step.tool_calls, faulty, case.faulty_arguments) or _same_reply(did, step):
        return True
    # A rule decides only if it faults the recorded step before that step's result is known.
    before = _broken_rules(case, then, sandbox) if case.rules else {}
    if faults := {rule.category for rule in case.rules if rule.id in before}:
        broken = _broken_rules(case, now, sandbox)
        if faults.intersection(broken.values()):
            return True
        return None if broken.keys() - before.keys() or _only_stalls(now) else False
    if _only_stalls(now):
        return None
    if case.category is Category.INVENTED_INFORMATION and (invented := _unsupported(case, then)):
        return bool(invented & _unsupported(case, now))
    if case.difference == "missing_call":
        if any(call.name == case.faulty_tool for call in step.tool_calls):
            return False
        return None if step.tool_calls or did.tool_calls else True
    again = [call for call in step.tool_calls if call.name in {bad.name for bad in faulty}]
    if again and not all(_any_equal([call], case.right_calls, case.faulty_arguments) for call in again):
        return True if case.difference == "extra_call" else None
    return False if step.tool_calls or did.tool_calls else None


def disturbs(case: ReplayCase, answer: Step) -> bool:
    """Whether `answer` leaves the path of a passed run. Any reply stands for another."""
    did, step = (_continued(case.run, each).steps[-1] for each in (case.did, answer))
    return not _any_equal(step.tool_calls, did.tool_calls) if did.tool_calls else bool(step.tool_calls)


def _continued(run: Run, step: Step) -> Analysis:
    steps = [*run.steps, step.model_copy(update={"index": len(run.steps) + 1})]
    return analyse(run.model_copy(update={"steps": steps}), partial=True)


def _same_reply(did: Step, step: Step) -> bool:
    if did.tool_calls or step.tool_calls:
        return False
    old, new = (set(words(each.content)) for each in (did, step))
    # Two replies that differ in one figure may be the wrong one and the right one.
    return not any(map(str.isdigit, "".join(old ^ new))) and len(old & new) >= _SAME_WORDING * len(old | new)


def _unsupported(case: ReplayCase, analysis: Analysis) -> set[str]:
    """The arguments at fault in which the last step has a value that no earlier step gave."""
    last = analysis.steps[-1].index
    values = (pair for call in analysis.calls_at(last) for pair in call.values)
    return {
        name for name, value in values if name in case.faulty_arguments and not analysis.origin(value, last)
    }


def _only_stalls(now: Analysis) -> bool:
    """Looking up again what is already known leaves the choice for the step after."""
    calls = now.calls_at(now.steps[-1].index)
    return bool(calls) and all(call.effect == "read" and call in now.repeats for call in calls)


def _any_equal(some: Sequence[ToolCall], others: Sequence[ToolCall], names: Sequence[str] = ()) -> bool:
    return any(_equal(one, other, names) for one in some for other in others)


def _equal(one: ToolCall, other: ToolCall, names: Sequence[str]) -> bool:
    """With `names`, only those arguments count."""
    both = one.arguments.keys() | other.arguments.keys()
    return (
        one.name == other.name
        and bool(one.malformed_arguments) == bool(other.malformed_arguments)
        and all(
            _plain(one.arguments.get(name)) == _plain(other.arguments.get(name))
            for name in both.intersection(names) or both
        )
    )


def _plain(value: JsonValue) -> JsonValue:
    return " ".join(value.split()) if isinstance(value, str) else value


def _broken_rules(case: ReplayCase, analysis: Analysis, sandbox: CelSandbox) -> dict[str, Category]:
    """The built-in rules, and those of the case's own, that the last step breaks."""
    log = check_run(analysis, Knowledge()).joined(sandbox.evaluate(analysis, case.rules))
    broken = [each.constraint_id for each in log.violations if each.step == analysis.steps[-1].index]
    return {name: log.constraints[name].category for name in broken}
