"""Say how each fix has fared. The ledger is read as runs arrive, so its tests hold at any time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from pydantic import AwareDatetime, Field

from failgraph.graph_schema import Record
from failgraph.graph_schema.paths import PathNode
from failgraph.releases.change import drop, rise
from failgraph.releases.counts import FEWEST_OF_EACH, RECENT_RELEASES, Counts, Rate, pooled, recent
from failgraph.releases.history import History
from failgraph.statistics import anytime
from failgraph.storage.models import ConfigDiff, FixNode

FixState = Literal["waiting", "held", "did_not_work", "regressed"]
Effect = Literal["removed", "reduced"]

LEVEL = 0.04
LUCKY_RATE_LEVEL = 0.1
"""For Fisher's test of an absence, which allows for the old rate having been luck."""
FEWEST_CLEAN_RUNS = 10
CLEAN_RUNS_WITHOUT_A_RATE = 20
CASES_TO_REFUTE = 3
CASES_EXPECTED = 4
_ALWAYS_WEIGHED = 32


class Fix(Record):
    id: str
    pattern_id: str
    pattern_title: str
    agent: str
    release: str
    description: str
    link: str | None = None
    author: str | None = None
    created_at: AwareDatetime
    state: FixState
    effect: Effect | None = None
    """What the fix did to the pattern while it held."""
    inferred: bool = False
    """No outcomes show the effect: only failures that checks or an LLM found became fewer."""
    before: Rate | None = None
    after: Rate | None = None
    """Leaves out the releases in which the pattern had come back."""
    returned_in: list[str] = Field(default_factory=list)
    changes: ConfigDiff | None = None
    """How the fix's release differs from the one before. None until both have runs."""
    runs_to_review: int = 0
    """While it waits for outcomes, about how many runs picked at random need one."""

    def for_other_teams(self) -> "Fix":
        return self.model_copy(update={"changes": None})


class RelatedFix(Record):
    """A fix that held for another pattern, or for another agent."""

    fix: Fix
    path: list[PathNode]
    """From the pattern in question to the fix."""


class SuggestedFix(Record):
    pattern_id: str
    pattern_title: str
    agent: str
    release: str
    description: str
    before: Rate
    after: Rate
    changes: ConfigDiff


def is_absent(pattern_id: str, before: Counts, since: Counts) -> bool:
    """Whether these runs lack the pattern and would have shown it.

    These tests hold at any time, since a row of clean runs can reach a given length only once.
    """
    if since.patterns[pattern_id] or since.runs < FEWEST_CLEAN_RUNS:
        return False
    runs = since.share(pattern_id).runs if since.is_measured else since.runs
    would_show = (1 - before.rate(pattern_id).expected) ** runs <= LEVEL
    return would_show and drop(before, since, pattern_id) <= LUCKY_RATE_LEVEL


def showing(pattern_id: str, releases: Sequence[Counts]) -> list[Counts]:
    """The recent releases, from the first of them that has the pattern."""
    found = recent(releases)
    while found and not found[0].patterns[pattern_id]:
        del found[0]
    return found


def around_last_case(pattern_id: str, releases: Sequence[Counts]) -> tuple[list[Counts], list[Counts]]:
    """The releases that give the pattern's last rate, and the diagnosed ones without it since."""
    cut = len(releases)
    while cut and not releases[cut - 1].patterns[pattern_id]:
        cut -= 1
    since = [counts for counts in releases[cut:] if counts.has_rates and counts.is_settled]
    return showing(pattern_id, releases[:cut]) if since else [], since


def _best_known(releases: Sequence[Counts]) -> Sequence[Counts]:
    """Releases without outcomes would only dilute those that have them."""
    return [counts for counts in releases if counts.is_measured] or releases


def _is_time_to_weigh(releases: Sequence[Counts]) -> bool:
    """A fix that many releases have not proved is weighed only as they double, so the cost is linear."""
    known = len(_best_known(releases))
    return known <= _ALWAYS_WEIGHED or known.bit_count() == 1


@dataclass
class FixEvidence:
    """A fix, and the releases that have put it to the test."""

    fix: FixNode
    before: Counts
    """The runs that give the pattern's earlier rate. There are none when that cannot be known."""
    previous: Counts | None
    """The release before the fix, which is what the fix changed."""
    was_seen: bool
    first: Counts | None = None
    """The first release with the fix that has runs."""
    good: list[Counts] = field(default_factory=list)
    """The releases since the fix, but for those in which the pattern had come back."""
    returns: list[Counts] = field(default_factory=list)
    effect: Effect | None = None
    since_return: list[Counts] | None = None
    """While the pattern is back, the later releases that speak against that."""

    @property
    def after(self) -> Counts:
        return pooled(_best_known(recent(self.good)))

    @property
    def state(self) -> FixState:
        if self.effect:
            return "held" if self.since_return is None else "regressed"
        if self.before.runs and (after := self.after).runs:
            return "did_not_work" if self._is_refuted_by(after) else "waiting"
        return "did_not_work" if any(counts.sure[self.fix.pattern_id] for counts in self.good) else "waiting"

    def _is_refuted_by(self, counts: Counts) -> bool:
        """Several cases, at over half the old rate. A lower rate on few runs may yet prove to be a drop."""
        old, new = (each.rate(self.fix.pattern_id) for each in (self.before, counts))
        return new.count >= CASES_TO_REFUTE and new.expected > old.expected / 2

    def add(self, counts: Counts) -> None:
        """Weigh the next release."""
        name, self.first = self.fix.pattern_id, self.first or counts
        # Where only failures are sent, a fix that works leaves a release with no runs of the pattern.
        silent = self.previous and not self.previous.has_rates and counts.name != self.fix.release
        if silent and not self.effect and counts.sure[name] and not any(c.patterns[name] for c in self.good):
            self.effect = "removed"
        if self.effect and counts.patterns[name] and self._is_back_in(counts):
            self.returns.append(counts)
            self.since_return = []
            return
        if self.since_return is not None:
            self.since_return.append(counts)
            if _is_time_to_weigh(self.since_return) and self.is_shown_by(self.since_return):
                self.since_return = None
        elif not self.effect:
            since = [*self.good, counts]
            if _is_time_to_weigh(since) and self.is_shown_by(since):
                self.effect = "reduced" if any(each.sure[name] for each in since) else "removed"
        elif self.effect == "reduced" and not counts.patterns[name] and is_absent(name, self.after, counts):
            self.effect = "removed"
        self.good.append(counts)

    def _is_back_in(self, counts: Counts) -> bool:
        name = self.fix.pattern_id
        is_confirmed = self.before.runs and counts.confirmed(name) >= CASES_TO_REFUTE
        if self.effect == "removed" and (counts.sure[name] or (is_confirmed and self._is_refuted_by(counts))):
            return True
        return rise(self.after, counts, name, anytime) <= LEVEL

    def is_shown_by(self, releases: Sequence[Counts]) -> bool:
        """Whether these releases show the pattern gone, or clearly rarer than before."""
        name = self.fix.pattern_id
        since = pooled(_best_known([counts for counts in releases if counts.is_settled and counts.has_rates]))
        if any(counts.patterns[name] for counts in releases):
            return drop(self.before, since, name, anytime) <= LEVEL
        if self.before.runs:
            return is_absent(name, self.before, since)
        return self.was_seen and since.is_measured and since.share().runs >= CLEAN_RUNS_WITHOUT_A_RATE

    def view(self, history: History) -> Fix:
        name, before, after = self.fix.pattern_id, self.before, self.after
        changes, to_review = history.changes(self.previous, self.first), 0
        if self.state == "waiting" and after.unknown:
            # A random sample in which the old rate would show the pattern several times.
            rate = before.rate(name).expected
            wanted = max(CLEAN_RUNS_WITHOUT_A_RATE, round(CASES_EXPECTED / rate) if rate else 0)
            to_review = min(max(wanted - int(after.sample.runs), FEWEST_OF_EACH), after.unknown)
        by_outcomes = after.basis in ("outcomes", "sample") or (after.failed and before.confirmed(name))
        return Fix(
            **{field: getattr(self.fix, field) for field in _STORED},
            pattern_title=history.patterns[name].title,
            state=self.state,
            effect=self.effect,
            inferred=self.state == "held" and not by_outcomes,
            before=before.rate(name) if before.runs else None,
            after=after.rate(name) if after.runs else None,
            returned_in=[counts.name for counts in self.returns],
            changes=self.fix.changes if changes is None else changes,
            runs_to_review=to_review,
        )


_STORED = ("id", "pattern_id", "agent", "release", "description", "link", "author", "created_at")


class PatternFixes:
    """All the fixes of one pattern, weighed release by release."""

    def __init__(self, history: History, pattern_id: str, timeline: Sequence[Counts]) -> None:
        self._history, place = history, history.place
        self.fixes: list[FixEvidence] = []
        unreleased, start, cut = history.counts(""), 0, 0
        own = (fix for fix in history.fixes if fix.pattern_id == pattern_id and fix.release in place)
        for fix in sorted(own, key=lambda fix: place[fix.release]):
            if (earlier := sum(place[counts.name] < place[fix.release] for counts in timeline)) > cut:
                start, cut = cut, earlier
            prior = showing(pattern_id, timeline[start:cut]) or showing(pattern_id, [unreleased])
            was_seen = any(counts.patterns[pattern_id] for counts in (*timeline[:cut], unreleased))
            self.fixes.append(FixEvidence(fix, pooled(prior), timeline[cut - 1] if cut else None, was_seen))

    def add(self, *releases: Counts) -> "PatternFixes":
        place = self._history.place
        for counts in releases:
            for evidence in self.fixes:
                release = evidence.fix.release
                if release not in self._history.candidates and place[counts.name] >= place[release]:
                    evidence.add(counts)
        return self

    @property
    def working(self) -> FixEvidence | None:
        """The newest fix that had an effect. A later one that had none does not excuse the pattern."""
        return next((evidence for evidence in reversed(self.fixes) if evidence.effect), None)


def view_fix(history: History, node: FixNode) -> Fix:
    """A fix in a hotfix answers for its own line, and any other for the main line."""
    hotfix = history.hotfixes.get(node.release)
    line = [name for name, version in history.hotfixes.items() if hotfix and version.line == hotfix.line]
    last = max(line, key=history.place.__getitem__, default=None)

    def weigh(timeline: Sequence[Counts]) -> FixEvidence:
        weighed = PatternFixes(history, node.pattern_id, timeline).add(*timeline).fixes
        return next(evidence for evidence in weighed if evidence.fix.id == node.id)

    # It is proved only where the pattern was most, but like the gate it heeds a return anywhere.
    home, *others = history.environments_of(node.pattern_id)
    elsewhere = (weigh(history.timeline(name, last, borrow=True)) for name in others)
    returned = next((evidence for evidence in elsewhere if evidence.state == "regressed"), None)
    return (returned or weigh(history.timeline(home, last))).view(history)


def suggest_fixes(history: History) -> list[SuggestedFix]:
    """The config changes after which a pattern vanished, with no fix recorded. The commonest first."""
    found = []
    for name in {name for release in history.order[-20:] for name in history.counts(release).patterns}:
        earlier, since = around_last_case(name, history.timeline(history.environments_of(name)[0]))
        fixed = (history.place.get(fix.release, -1) for fix in history.fixes if fix.pattern_id == name)
        if not earlier or max(fixed, default=-1) > history.place[earlier[-1].name]:
            continue
        # Clean runs of much later releases would credit a change that a rare pattern merely skipped.
        before = pooled(earlier)
        is_gone = is_absent(name, before, pooled(since[:RECENT_RELEASES]))
        if is_gone and (changes := history.changes(earlier[-1], since[0])):
            suggestion = SuggestedFix(
                pattern_id=name,
                pattern_title=history.patterns[name].title,
                agent=history.agent,
                release=since[0].name,
                description=changes.summary(),
                before=before.rate(name),
                after=pooled(since).rate(name),
                changes=changes,
            )
            found.append(suggestion)
    return sorted(found, key=lambda each: (-each.before.rate, each.pattern_id))
