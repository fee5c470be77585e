"""Findings from what the agent never saw: the expected answer, test output or a grader's reason."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from failgraph.analysis import Analysis
from failgraph.analysis.errors import error_line
from failgraph.diagnosis.judge.contrast import UNDELIVERED
from failgraph.diagnosis.judge.findings import Cause, Finding, suspect_at
from failgraph.diagnosis.judge.flow import is_mentioned, terms_of, text_of
from failgraph.diagnosis.judge.outline import SUMMARY_LENGTH, Outline, side_of
from failgraph.graph_schema import Category, Contrast, Evidence, Fingerprint, Side, Step, one_line
from failgraph.text import opening, sentences

_EVIDENCE_READ = 20_000
_MOST_NAMES = 200
_MOST_ANSWER_TERMS = 12
_DISTINCT_ANSWER = 3
"""A shorter answer, such as 7, turns up in results by chance."""
_MOST_ECHOES = 50
_TOKEN = re.compile(r"[\w.-]{3,120}")
_NAME_LIKE = re.compile(r"\d|\w[._]\w|[a-z][A-Z]")
_FILE = re.compile(r"[\w-]+\.[a-z]{1,5}")


def _remark(analysis: Analysis) -> str:
    """The line of the run's `evidence` that says what is wrong."""
    evidence = (analysis.run.evidence or "")[-_EVIDENCE_READ:]
    return one_line(opening(error_line(evidence)))


def against_expected_answer(analysis: Analysis, outline: Outline) -> Finding | None:
    """A wrong answer is a symptom of its own only where the run had the right one in hand."""
    expected = analysis.run.expected.answer if analysis.run.expected else None
    turns = [step for step in analysis.steps if step.role == "assistant" and text_of(analysis, step).strip()]
    if not expected or not turns or not (terms := terms_of(f"= {expected}")):
        return None
    last = analysis.step(outline.answer.step) if outline.answer else turns[-1]
    # In a conversation the answer may come at any turn.
    told = [last] if outline.answer else [step for step, _ in analysis.statements]
    if any(terms <= _asserted(analysis, step) for step in told):
        return None
    contrast = Contrast(
        against="expected",
        kind="other_answer",
        failed=Side(step=last.index, summary=outline.answer.text) if outline.answer else side_of(last),
        passed=Side(summary=one_line(expected, SUMMARY_LENGTH)),
    )
    wanted = f'the expected answer ("{one_line(expected, 80)}")'
    source = _result_holding(analysis, expected.strip()) if len(terms) <= _MOST_ANSWER_TERMS else None
    reaction = next((turn for turn in turns if source and turn.index > source[0].index), None)
    if source is None or reaction is None:
        detail = f"The agent does not give {wanted}, and no result holds it word for word."
        return replace(suspect_at(last, "expected", 0.1, detail), contrast=contrast)
    result, quote = source
    suspect = suspect_at(
        reaction,
        "expected",
        0.5,
        f"The result at step {result.index} holds {wanted}, and the agent gives another.",
    )
    cause = Cause(
        Fingerprint(mechanism="overlooked_answer"),
        Category.MISREAD_TOOL_OUTPUT,
        "Overlooks the right answer in a result",
        "Overlooks the right answer in a result that it had",
        "A result holds the expected answer, and the agent goes on to give another.",
    )
    evidence = [Evidence(step=result.index, quote=quote), *suspect.evidence]
    return replace(suspect, evidence=evidence, cause=cause, decisive=True, contrast=contrast)


def _asserted(analysis: Analysis, step: Step) -> set[str]:
    """The terms of what a step states. A question, or the user's own sentence said again, states nothing."""
    turn = analysis.user_turn_before(step.index)
    questions = [said for said in sentences(turn.content) if said.endswith("?")] if turn else []
    echoes = [terms_of(question) for question in questions[-_MOST_ECHOES:]]
    text, stated = text_of(analysis, step), set[str]()
    for said in sentences(text) or [text]:
        terms = terms_of(f"= {said}")
        if not said.endswith("?") and not any(echo <= terms for echo in echoes):
            stated |= terms
    return stated


def _result_holding(analysis: Analysis, answer: str) -> tuple[Step, str] | None:
    """An answer that the request itself offers, as one of several choices, proves nothing by turning up."""
    pattern = re.compile(rf"(?<![\w.,]){re.escape(answer)}(?!\w|[.,]\d)", re.IGNORECASE)
    if len(answer) <= _DISTINCT_ANSWER or (analysis.request and pattern.search(analysis.request.content)):
        return None
    found = ((step, pattern.search(step.content)) for step in analysis.observations if not step.is_error)
    return next(((step, match[0]) for step, match in found if match), None)


def named_by_evidence(analysis: Analysis) -> Iterator[Finding]:
    """The agent's steps that hold the tools, files, names and figures which the evidence mentions."""
    remark = _remark(analysis)
    if not remark:
        return
    evidence = (analysis.run.evidence or "")[-_EVIDENCE_READ:]
    words = {token.strip(".") for token in _TOKEN.findall(remark)}
    tools = [name for name in dict.fromkeys(call.name for call in analysis.calls) if name in words]
    stressed = [*tools, *_names(remark)]
    names = list(dict.fromkeys([*stressed, *_names(evidence)]))[:_MOST_NAMES]
    turns = [step for step in analysis.steps if step.role == "assistant"]
    texts = {t.index: "\n".join([*(call.name for call in t.tool_calls), text_of(analysis, t)]) for t in turns}
    scores: Counter[int] = Counter()
    mentioned: dict[int, str] = {}
    for name in names:
        holding = [index for index, text in texts.items() if name in text]
        changes = [index for index in holding if any(c.changes_state for c in analysis.calls_at(index))]
        # A file is as its last write left it. Anything else is at fault where it came in.
        for index in changes[-1:] if changes and _FILE.fullmatch(name) else (changes or holding)[:1]:
            scores[index] += (3 if name in stressed else 1) * (2 if changes else 1)
            mentioned.setdefault(index, name)
    for index, _ in scores.most_common(1):
        name = mentioned[index]
        detail = f"The evaluation mentions {one_line(name, 80)}, which comes from this step."
        yield suspect_at(analysis.step(index), "evidence", 0.55 if name in stressed else 0.3, detail, name)
    request = analysis.request.content if analysis.request else ""
    for name in stressed if turns and analysis.calls and not analysis.incomplete else ():
        if _FILE.fullmatch(name) and name in request and not is_mentioned(analysis, name):
            yield _untouched_file(turns[-1], name)
            return


def _names(text: str) -> list[str]:
    """Ids, figures, files and names from code. A path is taken apart, as tests run from other folders."""
    tokens = (token.strip(".-") for token in _TOKEN.findall(text))
    return [token for token in tokens if len(token) > 2 and _NAME_LIKE.search(token)]


def _untouched_file(last: Step, name: str) -> Finding:
    detail = f"The request and the evaluation both name {name}, and none of the agent's calls does."
    return replace(suspect_at(last, "evidence", 0.5, detail), cause=UNDELIVERED, decisive=True)
