"""A gate report as Markdown for a pull request, and as JUnit XML for a CI server."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote, urlencode
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from failgraph.graph_schema import counted, markdown_text, one_line, printable
from failgraph.releases.gate import GateVerdict
from failgraph.releases.report import Finding, GateReport

_HEADLINES = {"pass": "passes", "fail": "fails", "insufficient_data": "has too little data"}
# GitHub refuses a comment of more than 65,536 characters.
_MOST_ROWS = 30
_LONGEST_TEXT = 300


def render_markdown(report: GateReport) -> str:
    name = _text(report.subject)
    blocks = [f"### Failgraph: {name} {_HEADLINES[report.verdict]}", *map(_text, _overview(report))]
    blocks[3:3] = _broken_tasks(report)
    shown = report.findings[:_MOST_ROWS]
    if shown:
        rows = ["| Blocks | Finding | Pattern | Now | Before |", "|---|---|---|---|---|", *map(_row, shown)]
        blocks.append("\n".join(rows))
    if len(report.findings) > len(shown):
        blocks.append(f"And {counted(len(report.findings) - len(shown), 'more finding')}.")
    for finding in shown:
        if finding.is_notable:
            details = "\n".join(f"- {_text(line)}" for line in _details(finding))
            blocks.append(f"**{_text(finding.title)}**\n\n{details}")
    blocks += [f"> {_text(note)}" for note in report.notes[:_MOST_ROWS]]
    return "\n\n".join(blocks) + "\n"


def _broken_tasks(report: GateReport) -> Iterator[str]:
    """Each links to its failed run, where the address of the pages is known."""
    if not (report.tasks and (broke := report.tasks.broke)):
        return
    site, names = (report.public_url or "").rstrip("/"), {task: _text(task) for task in broke[:_MOST_ROWS]}
    for pair in report.tasks.pairs:
        if site and pair.release_run and pair.task in names:
            names[pair.task] = f"[{names[pair.task]}]({site}/runs/{quote(pair.release_run)})"
    since = _text(report.tasks.base)
    if site:
        scope = {"agent": report.agent, "release": report.release, "environment": report.environment or ""}
        since = f"[{since}]({site}/compare?{urlencode(scope | {'base': report.tasks.base})})"
    rest = f" and {len(broke) - len(names):,} more" * (len(broke) > len(names))
    yield f"**{counted(len(broke), 'task')} broke** since {since}: {', '.join(names.values())}{rest}."


def _text(text: str) -> str:
    return markdown_text(one_line(text, _LONGEST_TEXT))


def _row(finding: Finding) -> str:
    blocks = "**yes**" if finding.blocking else "muted" if finding.muted else "no"
    now, before = finding.figures()
    return f"| {blocks} | {finding.kind} | {_text(finding.title)} | {_text(now)} | {_text(before)} |"


class JunitCase(NamedTuple):
    name: str
    text: str
    verdict: GateVerdict
    message: str
    kind: str = "failure"


def junit(suite_name: str, classname: str, cases: Iterable[JunitCase]) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=printable(suite_name))
    for case in cases:
        test = SubElement(suite, "testcase", classname=printable(classname), name=printable(case.name))
        if case.verdict != "pass":
            tag, more = ("failure", {"type": case.kind}) if case.verdict == "fail" else ("skipped", {})
            SubElement(test, tag, more, message=printable(case.message)).text = printable(case.text)
        SubElement(test, "system-out").text = printable(case.text)
    totals = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    suite.attrib |= {total: str(len(suite.findall(path))) for total, path in totals.items()}
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def render_junit(report: GateReport) -> str:
    """One test for the data and one for each finding, so that a pass is never an empty suite."""
    tasks = [f"{label}: {names}." for label, names in report.tasks.listed()] if report.tasks else []
    text = "\n".join([*_overview(report), *tasks, *report.notes])
    cases = [
        JunitCase("enough data", text, "pass" if report.verdict == "fail" else report.verdict, report.summary)
    ]
    for finding in report.findings:
        # Titles can repeat, and CI servers merge tests of one name.
        name = f"{finding.kind}: {one_line(finding.title)}"
        name += f" ({finding.pattern_id})" if finding.pattern_id else ""
        text = "\n".join(_details(finding))
        verdict: GateVerdict = "fail" if finding.blocking else "pass"
        cases.append(JunitCase(name, text, verdict, finding.explanation, finding.kind))
    return junit(f"failgraph {report.subject}", f"failgraph.{report.agent}", cases)


def _overview(report: GateReport) -> Iterator[str]:
    if report.difference:
        yield f"Failure rate against the baseline: {report.difference}."
    yield report.summary
    if report.failure_rate:
        yield f"Failed: {report.failure_rate.in_full()}."
    if report.baseline_failure_rate:
        yield f"Before, in {', '.join(report.baseline_releases)}: {report.baseline_failure_rate.in_full()}."
    if report.changes:
        yield f"Changed in this release: {report.changes.summary()}"


def _details(finding: Finding) -> Iterator[str]:
    yield finding.explanation
    if fix := finding.fix:
        yield f"What fixed it before: {fix.description}"
        if fix.link:
            yield f"Link: {fix.link}"
    if finding.changes_since is not None:
        yield f"Changed since it held: {finding.changes_since.summary() or 'not the model, prompt or tools'}"
