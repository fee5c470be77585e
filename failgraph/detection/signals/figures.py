"""Checks on the counts and figures that the agent reports."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, islice, pairwise

from failgraph.analysis import Analysis, Call
from failgraph.analysis.checks import Precedence, Signal, StatementCheck
from failgraph.analysis.claims import MOST_CLAIMS
from failgraph.analysis.values import (
    AFTER_FIRST_DIGIT,
    NUMBER,
    names_a_reference,
    numbers_in,
    to_number,
    words_of,
)
from failgraph.analysis.wording import says
from failgraph.graph_schema import Category, Evaluation, Evidence, Step, name_words
from failgraph.text import content_words, language, lowered, opening, sentence_at, sentences, stem

_LIST_ITEM = re.compile(r"^(?:\d{1,3}[.)]|[-*•]) ", re.MULTILINE)
_FIGURE = re.compile(rf"(?:{NUMBER})(?![\w/:%-])")
_AMOUNT = rf"[$€£]?(?:{NUMBER})"
_EQUATION = re.compile(
    rf"({_AMOUNT}(?: [-+*\u00d7] {_AMOUNT}){{1,20}}) = \**(-?)[$€£]?(-?)({NUMBER})(?![\d%])"
)
_OPERATORS = "-+*/\u00d7\u00f7=^x"
_RECENT_CALLS = 5
_MOST_FIGURES = 30
_STATED = re.compile(rf"(\d(?<![\w.,:/#-]\d){AFTER_FIRST_DIGIT})(?![\d/%]|[.,:-]\d| ?%|st|nd|rd|th)")
_WITH_UNIT = re.compile(rf"[$€£]?({NUMBER})(?: ?[a-zA-Z]{{1,5}})?")
_SQL_LIMIT = re.compile(r"\b(?:limit|top|fetch first|head -n?) ?(\d{1,6})\b", re.IGNORECASE)
_LONGEST_COLUMN = 200
_MOST_FIELDS = 5
_NEAR = 0.35
_YEARS = range(1900, 2101)


class CountsMatchResults(StatementCheck):
    id = "counts_match_results"
    kind = "output"
    precedence = Precedence.READING
    category = Category.MISREAD_TOOL_OUTPUT
    guard = "The agent says how many entries a recent result has."
    assertion = "The result has that many."
    title = "Miscounts the entries that {tool} returned"
    explanation = "The model counts the entries itself, and the number that it states is off."
    fix = "Have the tool return the count, or let the agent count with code."
    prior = 0.85

    def evaluate_statement(self, analysis: Analysis, step: Step, text: str) -> Evaluation | None:
        if not any(call.listings for call in analysis.calls_before(step.index, _RECENT_CALLS)):
            return None
        evaluation = None
        for found in islice(language.pattern("states_count").finditer(text), MOST_CLAIMS):
            count, things, following = language.captured(found)
            if following.strip() in language.words("narrowing"):
                continue
            claimed = int(count) if count.isdigit() else language.numerals()[count]
            sentence = sentence_at(text, found)
            counts = list(_possible_counts(analysis, step, things, following, claimed, words_of(sentence)))
            if not counts:
                continue
            if any(claimed == count for _, count in counts) or claimed == len(_LIST_ITEM.findall(text)):
                evaluation = self.passed(step.index)
                continue
            call, actual = counts[0]
            detail = f"The agent reported {claimed} {things}, but the result of {call.name} has {actual}."
            evidence = [Evidence(step=step.index, quote=sentence_at(step.content, found)), call.evidence]
            return self.violated(step.index, detail, evidence, tool=call.name)
        return evaluation


def _possible_counts(
    analysis: Analysis, step: Step, things: str, following: str, claimed: int, sentence: list[str]
) -> Iterator[tuple[Call, int]]:
    """Each count that the claim could fairly mean, unless it may be about only some of the entries."""
    *adjectives, noun = things.split()
    for call in analysis.calls_before(step.index, _RECENT_CALLS):
        for listing in call.listings:
            flag = listing.flag_among([*adjectives, following.strip()])
            # An adjective may pick some of the entries, but never more than there are.
            is_named = stem(noun) in listing.name and (not adjectives or claimed > listing.count(None))
            if (flag or is_named) and not listing.is_narrowed_by(sentence):
                yield call, listing.count(flag)


class FiguresMatchResults(StatementCheck):
    id = "figures_match_results"
    kind = "output"
    precedence = Precedence.READING
    category = Category.MISREAD_TOOL_OUTPUT
    guard = "The agent gives a figure for a numeric field of a recent result."
    assertion = "An input or a result holds that figure, or it follows from the others in the message."
    title = "Misreports the {subject} that {tool} returned"
    explanation = "The figure that the agent states differs from the one in the result."
    fix = "Tell the agent to copy figures from results, or fill them into the reply by code."
    prior = 0.7

    def evaluate_statement(self, analysis: Analysis, step: Step, text: str) -> Evaluation | None:
        recent = analysis.calls_before(step.index, _RECENT_CALLS)
        if not any(label in text for call in recent for label in call.numbers):
            return None
        evaluation = None
        for found in islice(language.pattern("labels_figure").finditer(text), MOST_CLAIMS):
            (label,), figure = language.captured(found), _FIGURE.match(text, found.end())
            if figure is None or (source := _only_value(analysis, step, label)) is None:
                continue
            call, actual = source
            evaluation = self.passed(step.index)
            if _is_derived(sentence_at(text, found)) or _is_explained(analysis, step, figure[0], actual):
                continue
            detail = f"The agent gave the {label} as {figure[0]}, but {call.name} returned {actual}."
            evidence = [Evidence(step=step.index, quote=sentence_at(step.content, found)), call.evidence]
            return self.violated(step.index, detail, evidence, tool=call.name, subject=label)
        return evaluation


def _is_derived(sentence: str) -> bool:
    return "=" in sentence or "+" in sentence or bool(language.find("derives_figure", sentence))


def _only_value(analysis: Analysis, step: Step, label: str) -> tuple[Call, float] | None:
    """The one value that recent results give a field. Where they give several, a figure may be their sum."""
    values = {
        number: call
        for call in analysis.calls_before(step.index, _RECENT_CALLS)
        for number in islice(call.numbers.get(label, ()), 2)
    }
    return next((call, number) for number, call in values.items()) if len(values) == 1 else None


def _is_explained(analysis: Analysis, step: Step, written: str, actual: float) -> bool:
    """Whether a figure is the field's value in another form, came from elsewhere, or follows from others."""
    figure = to_number(written)
    whole, _, fraction = written.replace(",", "").partition(".")
    # A percentage, an amount from cents, or a price for several.
    forms = [abs(actual) * factor for factor in (100, 0.01, *range(1, 10))]
    others = [other for other in dict.fromkeys(numbers_in(step.content)) if other != figure][:_MOST_FIGURES]
    forms += [result for a, b in combinations(others, 2) for result in (a + b, abs(a - b), a * b)]
    if any(abs(figure - form) <= 0.5 * 10 ** -len(fraction) for form in forms):
        return True
    parts = [whole, fraction.rstrip("0")] if fraction.strip("0") else [whole]
    return all(analysis.supplied_at(part, step.index) for part in parts)


class ArithmeticIsRight(StatementCheck):
    id = "arithmetic_is_right"
    kind = "output"
    precedence = Precedence.READING
    category = Category.MISREAD_TOOL_OUTPUT
    guard = "The agent writes out a sum, a difference or a product."
    assertion = "The result is right."
    title = "Gets its arithmetic wrong"
    explanation = "The model works a sum out itself, and the result that it writes down is wrong."
    fix = "Give the agent a calculator tool, or have the tools return the totals."
    prior = 0.8
    fatal = True

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        """It was only working, on the way to an answer."""
        return not any(reply.index == violation.step for reply in analysis.replies)

    def evaluate_statement(self, analysis: Analysis, step: Step, text: str) -> Evaluation | None:
        evaluation = None
        for found in _EQUATION.finditer(text) if " = " in text else ():
            if not _stands_alone(text, found):
                continue
            actual, stated = _calculate(found[1]), to_number(found[4])
            decimals = len(found[4].partition(".")[2])
            if abs(abs(actual) - stated) > 10**-decimals * 0.51:
                detail = f"The agent worked out {found[1]} as {found[4]}, but it is {round(actual, 6):g}."
                quote = opening(step.content[found.start() : found.end()])
                return self.violated(step.index, detail, [Evidence(step=step.index, quote=quote)])
            evaluation = self.passed(step.index)
        return evaluation


def _stands_alone(text: str, found: re.Match[str]) -> bool:
    """False for a piece of a longer expression."""
    before, after = text[max(0, found.start() - 3) : found.start()], text[found.end() : found.end() + 3]
    continues = len(after) == 3 and after[0] == after[2] == " " and after[1] in _OPERATORS
    return (
        not continues
        and not before.rstrip(" ").endswith(tuple(_OPERATORS + ")"))
        and not before[-1:].isalnum()
    )


def _calculate(expression: str) -> float:
    tokens = expression.split()
    terms = [to_number(tokens[0].lstrip("$€£"))]
    for operator, operand in zip(tokens[1::2], tokens[2::2], strict=True):
        number = to_number(operand.lstrip("$€£"))
        if operator in "+-":
            terms.append(number if operator == "+" else -number)
        else:
            terms[-1] *= number
    return sum(terms)


def _stated(sentence: str) -> list[str]:
    """The amounts in a sentence, as written. Not dates, times, shares or years."""
    return [found for found in _STATED.findall(sentence) if not (found.isdigit() and int(found) in _YEARS)]


def _tolerance(written: str, sentence: str) -> float:
    """Half of the last digit that counts."""
    whole, _, fraction = written.replace(",", "").partition(".")
    rounded = len(whole) - len(whole.rstrip("0")) if says("approximately", sentence) else 0
    return 0.51 * 10.0 ** (-len(fraction) or rounded)


class TotalsAddUp(Signal):
    id = "totals_add_up"
    precedence = Precedence.READING
    category = Category.MISREAD_TOOL_OUTPUT
    guard = "The agent gives a total that no result holds, close to the sum of figures that it was given."
    assertion = "Those figures, or some of them, add up to it."
    title = "States a total that its figures do not add up to"
    explanation = "The parts come from a result, and the model slips when it adds them itself."
    fix = "Give the agent a calculator tool, or have the tools return the totals."

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for reply in analysis.checked_replies:
            turn, calls = analysis.user_turn_before(reply.index), analysis.calls_in_turn(reply.index)
            if not (turn and calls and _is_plain_sum(analysis, reply, calls)):
                continue
            totals = _sentences_with_totals(turn, reply)
            columns = _columns(calls) if totals else []
            for sentence in totals:
                if wrong := _wrong_total(analysis, reply, sentence, columns):
                    detail = (
                        f"The agent gave a total of {wrong[0]}, but the figures add up to {wrong[1]:,.10g}."
                    )
                    yield self.shown(reply.index, sentence, detail, calls[-1].evidence)


def _sentences_with_totals(turn: Step, reply: Step) -> list[str]:
    def is_asked() -> bool:
        return says("states_total", turn.content) or says("asks_how_many", turn.content)

    return [
        sentence
        for position, sentence in enumerate(sentences(reply.content)[:_MOST_FIGURES])
        if (figures := _stated(sentence))
        and (len(figures) > 2 or says("states_total", sentence) or (not position and is_asked()))
    ]


def _is_plain_sum(analysis: Analysis, reply: Step, calls: Sequence[Call]) -> bool:
    """With a formula, a change or many kinds of figure in play, it is unclear what a total is of."""
    if "=" in reply.content or any(call.changes_state and not call.listings for call in calls):
        return False
    earlier = analysis.calls_before(calls[0].step, _MOST_FIGURES)
    if any(call.numbers for call in earlier):
        return False
    return len({field for call in calls for field in call.numbers}) <= _MOST_FIELDS


def _wrong_total(
    analysis: Analysis, reply: Step, sentence: str, columns: list[list[float]]
) -> tuple[str, float] | None:
    """A figure of the agent's own that is near a column's sum and follows from nothing, with that sum."""
    figures = sorted(_stated(sentence), key=to_number, reverse=True)[:2]
    # The first total that it gives counts. A second may be the same in another unit.
    for written in sorted(figures, key=sentence.find):
        total, tolerance = to_number(written), _tolerance(written, sentence)
        near = [sum(column) for column in columns if max(column) < total and _is_near(total, sum(column))]
        if not near or analysis.figures.get(total, reply.index) < reply.index:
            continue
        actual = min(near, key=lambda near_sum: abs(near_sum - total))
        others = [to_number(found) for found in _stated(reply.content) if found != written]
        is_right = any(_adds_up(column, total, tolerance) for column in (*columns, others))
        is_explained = _follows(total, actual, others + numbers_in(analysis.asked), tolerance)
        return None if is_right or is_explained or says("other_than_a_sum", sentence) else (written, actual)
    return None


def _is_near(stated: float, actual: float) -> bool:
    """Within a share of it, or but for a slip in one of several digits."""
    one, other = f"{stated:.0f}", f"{actual:.0f}"
    is_slip = len(one) == len(other) > 3 and one[1:] == other[1:] and one[1:].strip("0") != ""
    return is_slip or abs(actual - stated) <= _NEAR * actual


def _columns(calls: Sequence[Call]) -> list[list[float]]:
    """The series of numbers in some results: a field's values, a list, a map, or a column of a text table."""
    series: dict[object, list[float]] = defaultdict(list)
    for call in calls:
        for record in [*call.records, {"": call.data}][:_LONGEST_COLUMN]:
            amounts = {field: number for field, value in record.items() if (number := _amount(field, value))}
            series[id(record), len(series)] = list(amounts.values())
            for field, number in amounts.items():
                series[field].append(number)
            for (one, a), (other, b) in islice(combinations(amounts.items(), 2), _RECENT_CALLS):
                series[one, other].append(a * b)  # a quantity and a price
            for field, value in record.items():
                if isinstance(value, list):
                    series["list", field] += _list_amounts(value)
        lines = call.output.splitlines()[:_LONGEST_COLUMN] if call.succeeded and call.data is None else []
        is_csv = bool(lines) and "," in lines[0] and ", " not in lines[0] and not numbers_in(lines[0])
        for line in lines:
            _add_line(series, line.replace(",", " ") if is_csv else line)
    return [column for column in series.values() if 1 < len(column) <= _LONGEST_COLUMN]


def _add_line(series: dict[object, list[float]], line: str) -> None:
    row = [to_number(found) for found in _stated(re.sub(r",(?!\d{3}\b)", " ", line))]
    series["line", len(series)] = row
    for place, number in enumerate(reversed(row)):
        series["column", place].append(number)
    if len(row) > 1:
        series["products"].append(row[-1] * row[-2])


def _list_amounts(values: list[object]) -> list[float]:
    """Of a list of numbers, or of rows that end in one."""
    cells = (value[-1] if isinstance(value, list) and value else value for value in values)
    return [number for cell in cells if (number := _amount("", cell))]


def _amount(field: str, value: object) -> float | None:
    if isinstance(value, bool) or names_a_reference(field):
        return None
    if isinstance(value, str) and (found := _WITH_UNIT.fullmatch(value)):
        return to_number(found[1])
    return float(value) if isinstance(value, int | float) and abs(value) < 1e15 else None


def _adds_up(column: list[float], total: float, tolerance: float) -> bool:
    """All of a column, a multiple of that, or a part of a short one."""
    sums = {sum(column) * times for times in range(1, 10)}
    parts = {0.0}
    for number in column if len(column) <= 10 else ():
        parts |= {part + number for part in parts}
    return any(abs(candidate - total) <= tolerance for candidate in sums | parts)


def _follows(total: float, actual: float, others: list[float], tolerance: float) -> bool:
    """Whether one more figure from the conversation, such as a fee, explains the difference."""
    return any(abs(abs(total - actual) - other) <= tolerance for other in others)


class CappedResultsAreNotTotals(Signal):
    id = "capped_results_are_not_totals"
    precedence = Precedence.READING
    category = Category.MISREAD_TOOL_OUTPUT
    guard = (
        "The user asks how many, and the last result has just as many entries as its limit or page allows."
    )
    assertion = "The agent counts again, or says that there may be more."
    title = "Reports one page from {tool} as the total"
    explanation = "The result stopped at its limit, and the agent takes that limit for the count."
    fix = "Tell the agent to count in the query, and have the tool say when it has cut a result short."

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for reply in analysis.checked_replies:
            turn, calls = analysis.user_turn_before(reply.index), analysis.calls_in_turn(reply.index)
            if not (turn and calls and calls[-1].succeeded and _is_about_all(turn, reply)):
                continue
            if (cap := _cap(calls[-1])) is None or cap in _counts_in(turn.content):
                continue
            sentence = next((found for found in sentences(reply.content) if cap in _counts_in(found)), None)
            if sentence and not says("admits_a_part", sentence) and not _warns(reply):
                call = calls[-1]
                detail = (
                    f"{call.name} was capped at {cap} entries, and the agent gave that as the whole count."
                )
                yield self.shown(reply.index, sentence, detail, call.evidence, tool=call.name)


def _is_about_all(turn: Step, reply: Step) -> bool:
    return (
        says("asks_how_many", turn.content)
        or says("states_total", reply.content)
        or ("?" in turn.content and len(reply.content) < 200 and not says("lists_entries", reply.content))
    )


def _warns(reply: Step) -> bool:
    """Whether any sentence adds that the count may be short."""
    return any(
        says("admits_a_part", other) and says("reports_failure", other) for other in sentences(reply.content)
    )


def _counts_in(text: str) -> set[float]:
    numerals = language.numerals()
    return {*numbers_in(text), *(numerals[word] for word in words_of(text) if word in numerals)}


def _cap(call: Call) -> int | None:
    """How many entries the result has, if a limit or the end of a page set that number."""
    lists = [
        value
        for record in [*call.records[-3:], {"": call.data}]
        for value in record.values()
        if isinstance(value, list)
    ]
    entries = max(map(len, lists), default=None)
    limits = [int(found) for found in _SQL_LIMIT.findall(call.sql or call.command or "")]
    fields = language.words("limit_fields")
    limits += [
        int(value)
        for field, value in call.values
        if value.isdecimal()
        and len(value) < 7
        and not fields.isdisjoint([*name_words(field), "".join(name_words(field))])
    ]
    is_paged = "page" in call.numbers and max(call.numbers.get("pages", ()), default=0) > 1
    if call.has_more or is_paged:
        return (
            entries
            or next(iter(limits), None)
            or next(map(int, numbers_in(call.has_more or "")[-2:-1]), None)
        )
    if any(record.get(field) is False for record in call.records[-3:] for field in ("has_more", "hasMore")):
        return None
    totals = {number for word in ("total", "count") for number in call.numbers.get(word, ())}
    if entries and call.numbers.get("total") == {entries}:
        return None
    if entries and any(total > entries for total in totals) and len(totals) == 1:
        return entries
    # A count that happens to equal the limit comes back as one row.
    return next(
        (limit for limit in limits if limit > 2 and entries != 1 and call.output.count("\n") not in (1, 2)),
        None,
    )


class FiguresAreNotReused(Signal):
    id = "figures_are_not_reused"
    precedence = Precedence.READING
    category = Category.INVENTED_INFORMATION
    guard = "The user asks the same question about something else."
    assertion = "The answer is not the figure that was looked up for the earlier question."
    title = "Answers a new question with an old figure from {tool}"
    explanation = "The user asks about something else, and the agent does not look it up again."
    fix = "Tell the agent to look every new question up, and never to answer it from an earlier result."

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for earlier, reply in pairwise(analysis.replies):
            turn, calls = analysis.user_turn_before(reply.index), analysis.calls_in_turn(earlier.index)
            if turn is None or not calls or any(call.effect == "write" for call in calls):
                continue
            first = sentences(reply.content)[:2]
            old = {found for sentence in first for found in _stated(sentence) if found in earlier.content}
            if not (old := old and old.intersection(_stated(earlier.content))):
                continue
            news = [turn.content, *(call.output for call in analysis.calls_in_turn(reply.index))]
            fresh = {number for text in news for number in numbers_in(text)}
            old = {found for found in old if to_number(found) not in fresh}
            for sentence in first if old else ():
                figures = _stated(sentence)
                new = [
                    found
                    for found in figures
                    if found not in old and to_number(found) not in numbers_in(turn.content)
                ]
                reused = next((found for found in figures if found in old), None)
                call = next(
                    (call for call in calls if reused and to_number(reused) in numbers_in(call.output)), None
                )
                if call and not new and _changes_subject(analysis, call, turn, earlier, sentence):
                    detail = f"The agent gave {reused}, which {call.name} returned for the question before."
                    yield self.shown(reply.index, sentence, detail, call.evidence, tool=call.name)
                    break


def _changes_subject(analysis: Analysis, call: Call, turn: Step, earlier: Step, sentence: str) -> bool:
    """Whether the user put something new in the place of what the call was about."""
    before = analysis.user_turn_before(call.step)
    refers_back = says("refers_back", turn.content) and not says("follows_up_on", turn.content)
    compares = not set(_stated(turn.content)).isdisjoint(_stated(sentence)) and refers_back
    if before is None or compares or says("reports_failure", sentence):
        return False
    known, asked, said = set(words_of(call.text)), set(words_of(turn.content)), set(words_of(sentence))
    left_out = (set(words_of(before.content)) & (known | set(words_of(earlier.content)))) - asked - said
    left_out -= language.words("common")
    new = asked - known - set(words_of(f"{before.content} {earlier.content}")) - language.words("common")
    new = {word for word in new if word in said or not word.isalpha() or word in content_words(turn.content)}
    is_parallel = any(
        _overlap(said, set(words_of(old))) >= 0.5 for old in sentences(earlier.content)[:_RECENT_CALLS]
    )
    is_same_question = _overlap(asked, set(words_of(before.content))) >= 0.5
    follows_up = is_same_question or bool(language.find("follows_up", lowered(turn.content)))
    # One name or number stands where the call had another.
    sent = {word for _, value in call.values for word in words_of(value)}
    put_in = _names_in(turn.content) & (
        new if follows_up and not refers_back and len(asked) < 15 else new & said
    )
    is_swap = bool(left_out & sent & _names_in(before.content) and put_in)
    return is_swap or (
        bool(left_out and new) and not refers_back and follows_up + is_parallel + bool(new & said) >= 2
    )


def _names_in(text: str) -> set[str]:
    return {found.lower() for found in re.findall(r"(?<=[a-z,] )[A-Z]\w+|\b\w*\d\w*", text)}


def _overlap(some: set[str], others: set[str]) -> float:
    return len(some & others) / max(1, len(some | others))


class StatedFiguresAreGrounded(Signal):
    id = "stated_figures_are_grounded"
    precedence = Precedence.READING
    category = Category.INVENTED_INFORMATION
    guard = "The agent's final answer follows lookups, and gives a figure of three digits or more."
    assertion = "A source holds that figure, or it follows from those that the answer and the results give."
    title = "States a figure that no source gave it"
    explanation = "No result holds the figure, and it does not follow from those that do."
    fix = "Tell the agent to copy figures from results, and to show how it works out any other."
    prior = 0.45
    fatal = False

    def applies(self, analysis: Analysis) -> bool:
        answer = analysis.final_answer
        calls = analysis.calls_in_turn(answer.index) if answer else ()
        return bool(calls) and all(call.effect == "read" and not call.command for call in calls)

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        answer = analysis.final_answer
        assert answer is not None
        calls = analysis.calls_in_turn(answer.index)
        for sentence in sentences(answer.content)[:_MOST_FIGURES]:
            for written in _stated(sentence)[:_RECENT_CALLS]:
                figure, tolerance = to_number(written), _tolerance(written, sentence)
                if (
                    sum(map(str.isdigit, written)) < 3
                    or figure in analysis.figures
                    or _is_derived(sentence.lower())
                ):
                    continue
                given = [number for call in calls for number in numbers_in(call.output)]
                scaled = (number * scale for number in given for scale in (1, 100, 0.01, 1e-3, 1e-6, 1e-9))
                if not any(abs(number - figure) <= tolerance for number in scaled) and not _is_explained(
                    analysis, answer, written, 0
                ):
                    yield self.shown(
                        answer.index,
                        sentence,
                        f"The agent stated {written}, which no input or result contains.",
                    )
                    return
