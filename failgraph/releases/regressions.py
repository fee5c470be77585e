"""The gate's decision for one release, or for the last days' traffic, put into words."""

from collections.abc import Iterator
from datetime import timedelta
from typing import get_args

from pydantic import Field

from failgraph.graph_schema import Record, counted, now
from failgraph.graph_schema.nodes import Asks, ConfigDiff, DayTally, Release, Tally
from failgraph.releases.configs import Setups
from failgraph.releases.counts import ALL, FEWEST_OUTCOMES, Counts
from failgraph.releases.effects import FixEvidence, working
from failgraph.releases.gate import FindingKind, Gate, GateVerdict, Limits, Signal, judge
from failgraph.releases.history import MOST_TASKS, History, load_history, patterns_of, summed
from failgraph.releases.ledger import Fix, fix_view
from failgraph.releases.rates import Rate, percent
from failgraph.releases.shifts import CostChange, TaskChanges, notes_on_shifts, task_changes
from failgraph.storage.protocol import Above, Reader, Writer

TRAFFIC_DAYS = 2
TRAFFIC_WEEKS = 4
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
    """None for the overall failure rate, and for a cost."""
    key: str | None = None
    title: str
    blocking: bool
    muted: bool = False
    count: int
    rate: Rate | None
    """None for a cost, and when only failures were sent."""
    baseline: Rate | None = None
    p_value: float | None = None
    """How often an unchanged agent would show such a rise."""
    explanation: str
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
    summary: str
    runs: int
    pending: int
    runs_needed: int
    """How many more runs the release needs."""
    runs_to_review: int = 0
    """How many of its runs, picked at random, need an outcome."""
    failure_rate: Rate | None
    """With muted patterns. None when only failures were sent."""
    baseline_failure_rate: Rate | None
    baseline_releases: list[str]
    changes: ConfigDiff | None
    """How the release differs from the one before."""
    tasks: TaskChanges | None = None
    """Against the baseline. None when they share no task."""
    findings: list[Finding]
    """Those that block come first."""
    notes: list[str] = Field(default_factory=list)

    @property
    def subject(self) -> str:
        return f"{self.agent} {self.release}" + f" in {self.environment}" * bool(self.environment)


def check_release(
    tx: Reader,
    team: str,
    agent: str,
    release: str,
    *,
    environment: str | None = None,
    min_runs: int = 20,
    max_cost_increase: float | None = None,
    is_watched: bool = True,
) -> GateReport:
    """Without an `environment`, each of the release's is judged apart, and the worst is reported.

    A caller that records its asks with `record_asks` may say that the release is not watched.
    """
    history = load_history(tx, team, agent, until=release, tasks=MOST_TASKS, every_fix=False)
    own = {tally.environment for tally in history.counts(release).tallies}
    names = [environment] if environment or not own else sorted(own, key=lambda name: name or "")
    gates = {
        name: judge(history.within(name), release, Limits(min_runs, max_cost_increase), is_watched=is_watched)
        for name in names
    }
    worst = min(gates, key=lambda name: (_WORST_FIRST.index(gates[name].verdict), -gates[name].counts.runs))
    report = _report(tx, gates.pop(worst), worst)
    for name, gate in gates.items():
        where = f"in {name}" if name else "with no environment"
        report.notes.append(f"The runs {where} are judged apart: {gate.verdict.replace('_', ' ')}.")
    if not report.runs and (named := sorted(filter(None, own))):
        report.notes.insert(0, f"The release has runs in {', '.join(named)}.")
    return report


def unrecorded_asks(
    tx: Reader, team: str, agent: str, release: str, environment: str | None
) -> dict[str, Asks]:
    """By environment, the release's record of asks with this one, where it brings new evidence."""
    node = tx.get(Release, Release.id_for(team, agent, release))
    if node is None:
        return {}
    history = History(team, agent, [], nodes={release: node})
    tallies = [tally for tally in tx.find(Tally, team=team, agent=agent, release=release) if tally.runs]
    asks = {
        name or "": history.asks(summed(release, (each for each in tallies if each.environment == name), {}))
        for name in {tally.environment for tally in tallies}
        if environment in (None, name)
    }
    return {name: own for name, own in asks.items() if own != node.asks.get(name)}


def record_asks(tx: Writer, team: str, agent: str, release: str, asks: dict[str, Asks]) -> None:
    if node := tx.get(Release, Release.id_for(team, agent, release)):
        node.asks |= asks
        tx.put(node)


def check_traffic(tx: Reader, team: str, agent: str, *, min_runs: int = 20) -> list[GateReport]:
    """For each environment, the last two days against the weeks before, whatever their releases."""
    today = now().date()
    starts = [today - timedelta(days=TRAFFIC_DAYS - 1, weeks=weeks) for weeks in range(TRAFFIC_WEEKS, -1, -1)]
    tallies = tx.find(DayTally, team=team, agent=agent, day=Above(str(starts[0] - timedelta(days=1))))
    causes, patterns = patterns_of(tx, team, tallies)
    pattern_of_cause = {cause.id: name for name, own in causes.items() for cause in own}
    reports = []
    for environment in sorted({tally.environment for tally in tallies}, key=lambda name: name or ""):
        periods: dict[str, list[DayTally]] = {str(start): [] for start in starts}
        for tally in tallies:
            if tally.environment == environment:
                periods[max(start for start in periods if start <= tally.day)].append(tally)
        *weeks, latest = (summed(f"week of {start}", own, pattern_of_cause) for start, own in periods.items())
        latest.release, looks = str(today), sum(counter.batches for counter in latest.counters)
        earlier = [week for week in weeks if week.runs]
        if latest.runs:
            history = History(team, agent, [*earlier, latest], patterns, causes)
            reports.append(
                _report(tx, Gate(history, latest, earlier, earlier, Limits(min_runs), looks), environment)
            )
    return reports


def _report(tx: Reader, gate: Gate, environment: str | None) -> GateReport:
    counts, baseline = gate.counts, gate.baseline
    previous = gate.earlier[-1] if gate.earlier else None
    fixes = [signal.fix for signal in gate.signals if signal.fix]
    compared = [each for fix in fixes for each in (fix.previous, fix.first)]
    setups = Setups(
        tx, [counts, previous, *compared, *(_last_absent(signal, counts) for signal in gate.signals)]
    )
    findings = sorted((_finding(gate, signal, setups) for signal in gate.signals), key=_urgency)
    return GateReport(
        agent=gate.history.agent,
        release=counts.release,
        environment=environment,
        verdict=gate.verdict,
        summary=_summary(gate, findings),
        runs=counts.runs,
        pending=counts.pending,
        runs_needed=gate.runs_needed,
        runs_to_review=gate.runs_to_review,
        failure_rate=gate.now.rate() if counts.has_rates or gate.compares_rates else None,
        baseline_failure_rate=baseline.rate() if baseline.runs else None,
        baseline_releases=[earlier.release for earlier in baseline.releases],
        changes=setups.between(previous, counts),
        tasks=task_changes(baseline, gate.now),
        findings=findings,
        notes=[*_notes_on_data(gate), *_notes_on_baseline(gate), *_notes_on_fixes(gate)],
    )


def _urgency(finding: Finding) -> tuple[bool, int, int, str]:
    return not finding.blocking, get_args(FindingKind).index(finding.kind), -finding.count, finding.title


def _last_absent(signal: Signal, current: Counts) -> Counts | None:
    if signal.fix:
        return next((counts for counts in reversed(signal.fix.good) if counts is not current), None)
    return signal.gone_in


def _finding(gate: Gate, signal: Signal, setups: Setups) -> Finding:
    if cost := signal.cost:
        return Finding(
            kind="costlier",
            pattern_id=None,
            title=_COST_TITLES[cost.measure],
            blocking=signal.alarming,
            count=cost.runs,
            rate=None,
            p_value=cost.p_value,
            explanation=f"From {cost}." + " That is past the limit." * signal.alarming,
            cost=cost,
        )
    history, failures = gate.history, signal.pattern_id or ALL
    pattern = history.patterns[signal.pattern_id] if signal.pattern_id else None
    has_rates = gate.counts.has_rates or gate.compares_rates
    rate = gate.now.rate(failures)
    finding = Finding(
        kind=signal.kind,
        pattern_id=signal.pattern_id,
        key=history.key_of(pattern.id) if pattern else None,
        title=pattern.title if pattern else "Overall failure rate",
        blocking=gate.blocks(signal),
        muted=bool(pattern and pattern.muted),
        count=rate.count,
        rate=rate if has_rates else None,
        baseline=signal.baseline.rate(failures) if has_rates and signal.baseline.runs else None,
        p_value=signal.chance,
        explanation="",
        fix=fix_view(history, signal.fix, setups) if signal.fix else None,
        changes_since=setups.between(_last_absent(signal, gate.counts), gate.counts),
    )
    finding.explanation = (
        _explanation(gate, signal, finding) + " It is muted, so it does not block." * finding.muted
    )
    return finding


def _explanation(gate: Gate, signal: Signal, finding: Finding) -> str:
    seen = str(finding.rate or counted(finding.count, "run"))
    if signal.fix:
        return _return_explained(signal, signal.fix, seen)
    if signal.gone_in:
        back = "is back" if signal.alarming else "may be back"
        return f"It was gone in {signal.gone_in.release}, with no fix recorded, and {back} in {seen}."
    if signal.kind == "spiked":
        paired = f" over {len(gate.change.shared_tasks):,} shared tasks" * gate.change.is_paired
        return f"Went from {finding.baseline} to {seen}, a rise that is beyond chance{paired}."
    if signal.kind == "systemic":
        return f"In {seen}, and in the two releases before this one."
    if signal.chance is None:
        return f"First seen here, in {seen}."
    return f"First seen here, in {seen}, which {_judged(signal)}."


def _judged(signal: Signal) -> str:
    return "is beyond chance" if signal.alarming else "may be chance"


def _return_explained(signal: Signal, evidence: FixEvidence, seen: str) -> str:
    story = f"The fix in {evidence.fix.release} had"
    if evidence.effect == "reduced":
        reduced = percent(evidence.after.rate(evidence.fix.pattern_id).rate)
        return f"{story} cut it to {reduced}, and it is in {seen}, which {_judged(signal)}."
    if signal.alarming:
        return f"{story} removed it, and it is back in {seen}."
    return f"{story} removed it. It may be back in {seen}, but no match is sure."


def _summary(gate: Gate, findings: list[Finding]) -> str:
    counts = gate.counts
    if blocking := sum(finding.blocking for finding in findings):
        return f"{counted(blocking, 'blocking finding')} in {counted(counts.runs, 'run')}."
    if gate.runs_needed:
        needed = counts.runs + gate.runs_needed
        return f"Only {counted(counts.runs, 'run')} of the {needed:,} needed: send {gate.runs_needed:,} more."
    if counts.pending:
        return f"Still waiting for the diagnosis of {counted(counts.pending, 'run')}."
    if gate.baseline_pending:
        return (
            f"Still waiting for the diagnosis of {counted(gate.baseline_pending, 'run')} of earlier releases."
        )
    if gate.all_failed:
        return "Every run failed: either the release is broken, or its other runs were not sent."
    if gate.runs_to_review:
        known = f"{gate.now.labelled:,} of {counted(counts.runs, 'run')} have an outcome"
        why = ", and the rate may have moved only because that share did" * gate.is_unsettled
        return f"{known}{why}. Review {gate.runs_to_review:,} more with {_review_command(gate, counts)}."
    if gate.has_few_tasks:
        tasks = counted(len(counts.tasks.trials), "task")
        return f"The runs are trials of only {tasks}, and a rise could not show among so few."
    if gate.has_blind_baseline:
        return (
            "Earlier runs have too few outcomes to compare with. "
            f"Review {FEWEST_OUTCOMES} or more with {_review_command(gate, gate.baseline.releases[-1])}."
        )
    if gate.is_suspect:
        return "The failure rate may have risen, and it takes more runs to tell after so many asks."
    if not gate.earlier:
        first = next((name for name, node in gate.history.nodes.items() if not node.announced), None)
        apart = " in its environment" * (first not in (None, counts.release))
        return f"This is the first release{apart}, so there is nothing to compare it with."
    costlier = ", but they are costlier" * any(finding.cost for finding in findings)
    return f"Nothing blocks in {counted(counts.runs, 'run')}{costlier}."


def _review_command(gate: Gate, counts: Counts) -> str:
    return "`failgraph review --random" + f" --release {counts.release}" * bool(gate.history.nodes) + "`"


def _notes_on_data(gate: Gate) -> Iterator[str]:
    counts, baseline = gate.counts, gate.baseline
    if not counts.runs:
        if names := [other.release for other in gate.history.with_runs]:
            yield f"The latest releases with runs are {', '.join(names[-5:])}."
        if unreleased := gate.history.unreleased.runs:
            yield f"The gate leaves out {counted(unreleased, 'run')} sent without a release."
    elif not counts.has_rates and not gate.compares_rates:
        yield "Only failures were sent, so rates cannot be known. Send the other runs too."
    elif gate.approved and not baseline.runs:
        yield "Only failures were sent for earlier releases, so their rates cannot be known or compared."
    elif baseline.runs:
        if baseline.runs < gate.limits.min_runs:
            yield f"The baseline has only {counted(baseline.runs, 'run')}, so even a large rise may not show."
        if gate.change.hides_failures:
            yield "The drop may be only in which runs got an outcome, so this release will be no baseline."
        yield from notes_on_shifts(baseline, gate.now)
    if gate.rests_on_reports and counts.has_rates:
        yield "Only failures get an outcome, so the verdict is about the failures that were reported."
    if gate.looks > 1 and gate.compares_rates:
        yield f"The runs were tested {gate.looks:,} times as they grew, so a rise must be clearer to block."
    if counts.unexplained:
        yield f"No pattern explains {counted(counts.unexplained, 'failed run')}."


def _notes_on_baseline(gate: Gate) -> Iterator[str]:
    history, releases = gate.history, gate.baseline.releases
    if history.is_accepted(gate.counts.release):
        yield "A person accepted this release, so later ones are compared with it."
    if not releases:
        return
    if gate.is_provisional:
        yield "No earlier release has passed, so the baseline is those that did not fail."
    if history.is_accepted(releases[0].release):
        yield f"The baseline starts at {releases[0].release}, which a person accepted."
    if gate.verdict != "fail" and (oldest := gate.drifted_from):
        yield (
            f"The failure rate has crept up: it was {oldest.rate()} in "
            f"{', '.join(counts.release for counts in oldest.releases)}."
        )
    since = gate.earlier[gate.earlier.index(releases[0]) :]
    if left_out := [counts.release for counts in since if counts not in gate.approved]:
        yield (
            f"The baseline leaves out {', '.join(left_out)}, which did not pass. "
            "`failgraph releases accept` makes a release the new normal."
        )


def _notes_on_fixes(gate: Gate) -> Iterator[str]:
    for pattern_id in sorted(gate.history.fixed & gate.counts.patterns.keys()):
        shipped = [evidence for evidence in gate.fixes_of(pattern_id) if evidence.first]
        if shipped and working(shipped) is not shipped[-1]:
            title, runs = gate.history.patterns[pattern_id].title, gate.counts.patterns[pattern_id]
            yield (
                f"The fix in {shipped[-1].fix.release} has not been seen to work: "
                f'"{title}" is in {counted(runs, "run")}.'
            )
