"""The gate's decision, put into words."""

from collections.abc import Iterator
from itertools import dropwhile
from typing import get_args

from pydantic import Field

from failgraph.graph_schema import Record, counted, percent
from failgraph.releases.change import (
    CostChange,
    Difference,
    TaskChanges,
    Test,
    caveats,
    growth_to_decide,
    more,
    rise,
    task_changes,
)
from failgraph.releases.counts import ALL, FEWEST_OF_EACH, RECENT_RELEASES, Counts, Rate, pooled
from failgraph.releases.gate import (
    MARGIN,
    OVERALL_LEVEL,
    Alarm,
    FindingKind,
    Gate,
    GateVerdict,
    Limits,
    judge,
)
from failgraph.releases.history import History
from failgraph.releases.ledger import Fix
from failgraph.statistics import fisher
from failgraph.storage.models import ConfigDiff

_WORST_FIRST = ("fail", "insufficient_data", "pass")
_COST_TITLES = {
    "steps": "Steps a run",
    "tokens": "Tokens a run",
    "cost": "Cost a run",
    "time": "Seconds a run",
}


class Finding(Record):
    kind: FindingKind
    pattern_id: str | None
    """None for the overall failure rate, for a cost and for a monitor."""
    key: str | None = None
    monitor_id: str | None = None
    title: str
    blocking: bool
    muted: bool = False
    count: int
    rate: Rate | None = None
    """None for a cost, and when only failures were sent."""
    baseline: Rate | None = None
    p_value: float | None = None
    """How often an unchanged agent would show such a rise."""
    explanation: str = ""
    fix: Fix | None = None
    """The fix that worked before."""
    changes_since: ConfigDiff | None = None
    """What has changed since the pattern was last absent."""
    cost: CostChange | None = None

    @property
    def is_notable(self) -> bool:
        return self.blocking or self.kind in ("regressed", "costlier")

    def figures(self) -> tuple[str, str]:
        """Now and before."""
        if self.cost:
            return self.cost.figures()
        return str(self.rate or counted(self.count, "run")), str(self.baseline or "unknown")


class GateReport(Record):
    agent: str
    release: str
    environment: str | None = None
    verdict: GateVerdict
    summary: str = ""
    difference: Difference | None = None
    """None without a baseline, and when only failures were sent."""
    margin: float = MARGIN
    runs: int
    pending: int
    runs_needed: int = 0
    """About how many more runs it takes to decide."""
    runs_to_review: int = 0
    """About how many runs of `release_to_review`, picked at random, need an outcome."""
    release_to_review: str | None = None
    failure_rate: Rate | None
    """With muted patterns. None when only failures were sent."""
    baseline_failure_rate: Rate | None
    baseline_releases: list[str]
    changes: ConfigDiff | None
    """How the release differs from the one before, or from a named baseline."""
    tasks: TaskChanges | None = None
    """Against the last release of the baseline. None when they share no task."""
    findings: list[Finding]
    """Those that block come first."""
    notes: list[str] = Field(default_factory=list)
    public_url: str | None = None
    """Where the pages are, for links."""

    @property
    def subject(self) -> str:
        return f"{self.agent} {self.release}" + f" in {self.environment}" * bool(self.environment)


def check_release(
    history: History,
    release: str,
    limits: Limits = Limits(),  # noqa: B008 (it is frozen)
    *,
    environment: str | None = None,
    baseline: str | None = None,
    test: Test = fisher,
) -> GateReport:
    """Without an `environment`, each of the release's is judged apart, and the worst is reported."""
    own = history.releases.get(release, {})
    environments = [*own] or [""] if environment is None else [environment]
    gates = {name: judge(history, release, name, limits, test, baseline) for name in environments}
    worst = min(gates, key=lambda name: (_WORST_FIRST.index(gates[name].verdict), -gates[name].counts.runs))
    report = report_on(gates.pop(worst), worst)
    for name, gate in gates.items():
        where = f"in {name}" if name else "with no environment"
        report.notes.append(f"The runs {where} are judged apart: {gate.verdict.replace('_', ' ')}.")
    if not report.runs and any(own):
        report.notes.insert(0, f"The release has runs in {', '.join(filter(None, own))}.")
    return report


def report_on(gate: Gate, environment: str) -> GateReport:
    counts, baseline, releases = gate.counts, gate.baseline, gate.baseline_releases
    tasks = task_changes(releases[-1], counts) if releases else None
    is_named = bool(releases) and releases[-1] not in gate.earlier
    previous = releases[-1] if is_named else next(reversed(gate.earlier), None)
    findings = [_finding(gate, alarm) for alarm in gate.alarms]
    findings.sort(key=lambda f: (not f.blocking, get_args(FindingKind).index(f.kind), -f.count, f.title))
    report = GateReport(
        agent=gate.history.agent,
        release=counts.name,
        environment=environment or None,
        verdict=gate.verdict,
        difference=gate.difference,
        margin=gate.limits.margin,
        runs=counts.runs,
        pending=counts.pending,
        failure_rate=counts.known_rate(),
        baseline_failure_rate=baseline.known_rate(),
        baseline_releases=[each.name for each in releases],
        changes=gate.history.changes(previous, counts),
        tasks=tasks if tasks and tasks.shared else None,
        findings=findings,
        notes=[*_notes_on_data(gate), *_notes_on_history(gate)],
    )
    is_open = report.verdict == "insufficient_data"
    report.summary = _what_is_missing(gate, report) if is_open else _summary(report)
    return report


def _finding(gate: Gate, alarm: Alarm) -> Finding:
    history, counts, name = gate.history, gate.counts, alarm.pattern_id
    finding = Finding(
        kind=alarm.kind,
        pattern_id=name,
        key=history.key_of(name) if name else None,
        title=history.patterns[name].title if name else "Overall failure rate",
        blocking=gate.blocks(alarm),
        muted=name in history.muted,
        count=counts.seen(name or ALL),
        p_value=alarm.chance,
        fix=alarm.fix.view(history) if alarm.fix else None,
        changes_since=history.changes(alarm.absent_in, counts),
        cost=alarm.cost,
    )
    if alarm.cost:
        finding.title, finding.count = _COST_TITLES[alarm.cost.measure], alarm.cost.runs
    elif monitor := alarm.monitor:
        finding.title, finding.monitor_id = monitor.name, monitor.id
        finding.count = counts.matches[monitor.id]
        finding.rate, finding.baseline = (side.match_rate(monitor.id) for side in (counts, alarm.baseline))
    elif counts.has_rates:
        finding.rate, finding.baseline = (side.known_rate(name or ALL) for side in (counts, alarm.baseline))
    finding.explanation = _explanation(alarm, finding) + " It is muted, so it does not block." * finding.muted
    return finding


def _explanation(alarm: Alarm, finding: Finding) -> str:
    seen, back = finding.figures()[0], "is back" if alarm.alarming else "may be back"
    if alarm.cost:
        return f"From {alarm.cost}." + " That is past the limit." * alarm.alarming
    if alarm.monitor and alarm.monitor.gate == "match":
        return f"The monitor matches {seen}, and any match blocks."
    if alarm.monitor:
        return f"The monitor matches {seen}, up from {finding.baseline}, which is beyond chance."
    if fix := alarm.fix:
        effect = "removed it" if fix.effect == "removed" else f"cut it to {finding.baseline}"
        return f"The fix in {fix.fix.release} had {effect}, and it {back} in {seen}."
    if alarm.absent_in:
        return f"It was gone in {alarm.absent_in.name}, with no fix recorded, and {back} in {seen}."
    if alarm.kind == "spiked":
        return f"Went from {finding.baseline} to {seen}, a rise that is beyond chance."
    if alarm.kind == "systemic":
        return f"In {seen}, and in the two releases before this one."
    judged = "is beyond chance" if alarm.alarming else "may be chance"
    return f"First seen here, in {seen}" + f", which {judged}" * bool(finding.baseline) + "."


def _summary(report: GateReport) -> str:
    runs = counted(report.runs, "run")
    if blocking := sum(finding.blocking for finding in report.findings):
        return f"{counted(blocking, 'blocking finding')} in {runs}."
    if not report.difference:
        return "This is the first release, so there is nothing to compare it with."
    costlier = ", but they are costlier" * any(finding.cost for finding in report.findings)
    return f"A rise of {100 * report.margin:g} points is ruled out, and nothing blocks in {runs}{costlier}."


def _what_is_missing(gate: Gate, report: GateReport) -> str:
    """It also puts the runs that are wanted into the report."""
    counts, baseline, change = gate.counts, gate.baseline, gate.difference
    least = max(gate.limits.min_runs, 1)

    def review(side: Counts, wanted: int) -> str:
        report.runs_to_review = min(max(wanted, FEWEST_OF_EACH), side.unknown)
        report.release_to_review = side.name
        command = f"`failgraph review --random --release {side.name}`"
        known = f"{side.labelled:,} of {counted(side.runs, 'run')} of {side.name} have an outcome"
        return f"{known}. Review about {report.runs_to_review:,} more with {command}."

    if counts.runs < least:
        report.runs_needed = needed = least - counts.runs
        return f"Only {counted(counts.runs, 'run')} of the {least:,} needed: send {needed:,} more."
    if counts.pending or not baseline.is_settled:
        return f"Still waiting for the diagnosis of {counted(counts.pending + baseline.pending, 'run')}."
    if behind := gate.monitors_behind:
        return f"The monitor {behind[0].name!r} has runs left to check. See `failgraph monitors check`."
    if undecided := gate.monitors_undecided:
        return f"The monitor {undecided[0].name!r} gave an error for most runs. See `failgraph monitors`."
    if not counts.has_rates:
        return "Every run failed: either the release is broken, or its other runs were not sent."
    if gate.has_few_tasks:
        tasks = counted(len(counts.tasks), "task")
        return f"The runs are trials of only {tasks}, too few for a rise to show."
    if gate.outcomes_missing or not counts.is_measured:
        return review(counts, least - int(counts.sample.runs))
    if change is None:
        return "Only failures were sent for earlier releases. Accept this one to make it the baseline."
    if not baseline.is_measured:
        least_known = max(gate.baseline_releases, key=lambda each: each.unknown)
        return review(least_known, least - int(baseline.sample.runs))
    growth, of_both = growth_to_decide(baseline, change, gate.limits.margin)
    doubt = f"A rise of {100 * gate.limits.margin:g} points is not ruled out."
    if counts.basis != "outcomes" and not of_both:
        return f"{doubt} {review(counts, more(counts.sample.runs, growth))}"
    report.runs_needed = more(counts.runs, growth)
    also = f", and {more(baseline.runs, growth):,} more of the baseline" * of_both
    return f"{doubt} At these rates it takes about {counted(report.runs_needed, 'more run')}{also}."


def _notes_on_data(gate: Gate) -> Iterator[str]:
    history, counts, baseline = gate.history, gate.counts, gate.baseline
    if not counts.runs:
        if names := [name for name in history.order if name in history.releases]:
            yield f"The latest releases with runs are {', '.join(names[-5:])}."
        if unreleased := history.counts("").runs:
            yield f"The gate leaves out {counted(unreleased, 'run')} sent without a release."
    elif not counts.has_rates:
        yield "Only failures were sent, so rates cannot be known. Send the other runs too."
    elif baseline.runs:
        yield from caveats(baseline, counts, history.muted)
    if counts.unexplained:
        yield f"No pattern explains {counted(counts.unexplained, 'failed run')}."


def _notes_on_history(gate: Gate) -> Iterator[str]:
    history, counts, releases = gate.history, gate.counts, gate.baseline_releases
    if counts.name in history.accepted:
        yield "A person accepted this release, so later ones are compared with it."
    if releases and releases[0].name in history.accepted:
        yield f"The baseline starts at {releases[0].name}, which a person accepted."
    oldest = gate.approved[:RECENT_RELEASES]
    has_moved_on = oldest and oldest[0] not in releases and gate.verdict != "fail"
    if has_moved_on and rise(pooled(oldest), counts, history.muted) <= OVERALL_LEVEL:
        names = ", ".join(each.name for each in oldest)
        yield f"The failure rate has crept up: it was {percent(pooled(oldest).share().rate)} in {names}."
    since = dropwhile(lambda each: each not in releases, gate.earlier)
    if left_out := [each.name for each in since if each not in gate.approved]:
        names = ", ".join(left_out[-5:]) + f" and {len(left_out) - 5:,} more" * (len(left_out) > 5)
        yield f"The baseline leaves out {names}. `failgraph releases accept` makes a release the new normal."
    for name in sorted(gate.fixes.keys() & counts.patterns.keys()):
        shipped = [evidence for evidence in gate.fixes[name].fixes if evidence.first]
        if shipped and not shipped[-1].effect:
            title, runs = history.patterns[name].title, counted(counts.patterns[name], "run")
            yield f'The fix in {shipped[-1].fix.release} has not been seen to work: "{title}" is in {runs}.'
