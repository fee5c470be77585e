"""Mine rules in CEL from what held before a tool's calls in passed runs, and not before the critical ones."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from failgraph.analysis import Analysis, Call, is_reference
from failgraph.storage.models import RuleText
from failgraph.text import language

_LEAST_RUNS = 2
_KEPT = 0.8
"""The share of the passed runs that call a tool which must keep a rule. A replay then has the last word."""
_LEAST_THINGS = 3
"""A record has many fields, and one of them sets any two records apart from the rest by chance."""
_LOOK_BACK = 30
_LONGEST_LABEL = 30
_MOST_LABELS = 8
_MOST_TOOLS = 3


class Mistake(NamedTuple):
    run: Analysis
    step: int


class _Condition(NamedTuple):
    require: str
    description: str
    when: str = ""


class _Operand(NamedTuple):
    """Where a rule finds a value: an argument, or a field of what a lookup returned."""

    expression: str
    when: str
    name: str


_Label = str | bool


def mine_rules(mistakes: Sequence[Mistake], passed: Sequence[Analysis], most: int) -> list[RuleText]:
    """Those that the most mistakes break come first and, among equals, those that passed runs keep best."""
    critical: dict[str, list[tuple[Analysis, Call]]] = defaultdict(list)
    for run, step in mistakes:
        for call in {call.name: call for call in run.calls_at(step)}.values():
            critical[call.name].append((run, call))
    ranked = []
    for tool in sorted(critical, key=lambda tool: -len(critical[tool]))[:_MOST_TOOLS]:
        good = [(run, calls) for run in passed if (calls := _accepted(run, tool))]
        for merit, condition in _candidates(tool, critical[tool], good, len(passed)):
            when = " && ".join(filter(None, [f"tool == {_literal(tool)}", condition.when]))
            rule = RuleText(
                description=condition.description, when=when, require=condition.require, source="mined"
            )
            ranked.append((merit, len(rule.require), rule))
    return [rule for *_, rule in sorted(ranked, key=lambda entry: entry[:2], reverse=True)[:most]]


def _accepted(run: Analysis, tool: str) -> list[Call]:
    return [call for call in run.calls if call.name == tool and not call.failed][:_LOOK_BACK]


def _candidates(
    tool: str, bad: list[tuple[Analysis, Call]], good: list[tuple[Analysis, list[Call]]], passed: int
) -> Iterator[tuple[tuple[int, int], _Condition]]:
    """Each with the mistakes that break it, and the passed runs that do, negated."""
    if not good and passed >= _LEAST_RUNS:
        yield (len(bad), 0), _Condition("false", f"Do not call {tool}. Reach the goal another way.")
    if len(good) < _LEAST_RUNS:
        # That an id must come from somewhere needs no example.
        made_up = (field for run, c in bad for field, value in _names(c) if not run.origin(value, c.step))
        yield from (((times, 0), _supplied(tool, field)) for field, times in Counter(made_up).items())
        return
    kept = Counter(
        condition
        for run, calls in good
        for condition in set.intersection(*({*_conditions(run, call)} for call in calls))
    )
    met = Counter(condition for run, call in bad for condition in {*_conditions(run, call)})
    for condition in sorted(kept):
        if kept[condition] >= _KEPT * len(good) and met[condition] < len(bad):
            yield (len(bad) - met[condition], kept[condition] - len(good)), condition
    yield from _on_values(tool, bad, good)


def _conditions(run: Analysis, call: Call) -> Iterator[_Condition]:
    """What holds at a call."""
    tool, earlier = call.name, [one for one in run.calls_before(call.step, _LOOK_BACK) if one.succeeded]
    for other in (one for one in earlier if one.name != tool):
        yield _Condition(f"called({_literal(other.name)})", f"Call {other.name} before {tool}.")
        for lookup, field in _links(other, call):
            advice = f"Call {other.name} for this {field} before {tool}."
            yield _Condition(f"called({lookup})", advice, f"has(args.{field})")
    for field, value in _names(call):
        if run.origin(value, call.step):
            yield _supplied(tool, field)
        if not any(one.name == tool and one.request.arguments.get(field) == value for one in earlier):
            repeat = f"!called({_literal(tool)}, {{{_literal(field)}: args.{field}}})"
            yield _Condition(repeat, f"Call {tool} only once for each {field}.", f"has(args.{field})")
    turn = run.user_turn_before(call.step)
    if turn and (agreed := language.find("agrees", turn.content.lower())) and agreed[0].isalpha():
        word = agreed[0]
        advice = f'Say what {tool} will do, and wait for the user\'s "{word}" before you call it.'
        if word.isascii():
            yield _Condition(rf"last_user.matches(r'(?i)\b{word}\b')", advice)


def _supplied(tool: str, field: str) -> _Condition:
    advice = f"The {field} that you give {tool} must come from the user or a tool."
    return _Condition(f"seen(args.{field})", advice, f"has(args.{field})")


def _names(call: Call) -> Iterator[tuple[str, str]]:
    """The arguments that name one thing."""
    for field, value in call.request.arguments.items():
        if _is_field(field) and isinstance(value, str) and (is_reference(value) or value == call.path):
            yield field, value


def _links(earlier: Call, call: Call) -> Iterator[tuple[str, str]]:
    """The arguments of `called` or `result_of` that find a call about the same thing, and its field."""
    for field, value in _names(call):
        for name, given in earlier.request.arguments.items():
            if given == value:
                yield f"{_literal(earlier.name)}, {{{_literal(name)}: args.{field}}}", field


def _on_values(
    tool: str, bad: list[tuple[Analysis, Call]], good: list[tuple[Analysis, list[Call]]]
) -> Iterator[tuple[tuple[int, int], _Condition]]:
    """Labels that go with mistakes, and amounts above any that a passed run has."""
    usual: dict[_Operand, Counter[object]] = defaultdict(Counter)
    for run, calls in good:
        for operand, value in {pair for call in calls for pair in _values(run, call)}:
            usual[operand][value] += 1
    broken: dict[tuple[_Condition, int], list[Call]] = defaultdict(list)
    for run, call in bad:
        for operand, value in dict.fromkeys(_values(run, call)):
            if operand in usual and (condition := _ruling_out(tool, operand, value, usual[operand])):
                broken[condition, usual[operand][value]].append(call)
    for (condition, disturbed), calls in broken.items():
        things = len({call.target or call.signature for call in calls})
        if things >= _LEAST_THINGS and 2 * len(calls) >= len(bad) and disturbed <= (1 - _KEPT) * len(good):
            yield (len(calls), -disturbed), condition


def _ruling_out(tool: str, operand: _Operand, value: object, usual: Counter[object]) -> _Condition | None:
    expression, when, name = operand
    if isinstance(value, _Label):
        advice = f"Do not call {tool} when {name} is {json.dumps(value, ensure_ascii=False)}."
        is_a_kind = len(usual) <= min(_MOST_LABELS, usual.total() // 2)
        return _Condition(f"{expression} != {_literal(value)}", advice, when) if is_a_kind else None
    amounts = [one for one in usual if isinstance(one, float)]
    if isinstance(value, float) and amounts and value > (most := max(amounts)):
        advice = f"Do not call {tool} when {name} is above {most:,.15g}."
        return _Condition(f"double({expression}) <= {most!r}", advice, when)
    return None


def _values(run: Analysis, call: Call) -> Iterator[tuple[_Operand, _Label | float]]:
    for field, value in _plain(call.request.arguments):
        yield _Operand(f"args.{field}", f"has(args.{field})", field), value
    read: set[str] = set()
    for other in run.calls_before(call.step, _LOOK_BACK):
        is_a_record = other.result and other.records and other.result.content.lstrip().startswith("{")
        for lookup, name in _links(other, call) if is_a_record else ():
            # A result's outermost object is the last to be parsed, and CEL reads only the latest result.
            for field, value in _plain(other.records[-1]) if lookup not in read else ():
                expression = f"result_of({lookup}).{field}"
                when = f"has(args.{name}) && called({lookup}) && has({expression})"
                yield _Operand(expression, when, f"the {field} from {other.name}"), value
            read.add(lookup)


def _plain(record: object) -> Iterator[tuple[str, _Label | float]]:
    """Flags, amounts and short labels. Ids are left out, so that no rule holds one customer's."""
    for field, value in record.items() if isinstance(record, dict) else ():
        is_label = (
            isinstance(value, str) and len(value) <= _LONGEST_LABEL and _is_field(value.replace(" ", ""))
        )
        if _is_field(field) and (isinstance(value, bool) or (is_label and not is_reference(value))):
            yield field, value
        elif _is_field(field) and type(value) in (int, float) and abs(value) < 1e15:
            yield field, float(value)


def _is_field(name: str) -> bool:
    return name.isascii() and name.isidentifier()


def _literal(value: _Label) -> str:
    is_plain = isinstance(value, str) and _is_field(value.replace("-", "").replace(".", ""))
    return f"'{value}'" if is_plain else json.dumps(value, ensure_ascii=False)
