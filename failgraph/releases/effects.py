"""What the runs say about a fix, and whether a pattern is gone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from failgraph.graph_schema.nodes import FixNode
from failgraph.releases.change import Change
from failgraph.releases.counts import FEWEST_OF_EACH, Counts, Pool
from failgraph.releases.history import RECENT_RUNS, History, recent, showing
from failgraph.releases.rates import level_after

FixState = Literal["waiting", "held", "did_not_work", "regressed"]
Effect = Literal["removed", "reduced"]

CLEAN_RUNS_WITHOUT_A_RATE = 20
CHANCE_OF_DROP = 0.03
CHANCE_OF_RETURN = 0.025
CASES_TO_REFUTE = 3
CASES_EXPECTED = 4


@dataclass
class FixEvidence:
    """A fix, and the releases that put it to the test."""

    fix: FixNode
    prior: list[Counts]
    """The releases that give the rate before. Empty when that rate cannot be known."""
    previous: Counts | None
    """The release before the fix, which is what the fix changed."""
    was_seen: bool
    """Whether this agent had the pattern before the fix."""
    first: Counts | None = None
    """The first release with the fix that has runs."""
    good: list[Counts] = field(default_factory=list)
    """The releases since the fix, but for those in which the pattern had come back."""
    returns: list[Counts] = field(default_factory=list)
    doubts: list[Counts] = field(default_factory=list)
    """The unbroken row of releases with uncertain matches since the last clean one. They add up."""
    effect: Effect | None = None
    is_presumed: bool = False
    """Only silence speaks for the effect, which is enough to call a return and not to call the fix held."""
    is_back: bool = False

    def __post_init__(self) -> None:
        self.before = Pool(self.prior)
        self._count = self._sure = 0
        self._since_return: list[Counts] = []

    @property
    def after(self) -> Pool:
        return Pool(recent(self.good))

    @property
    def state(self) -> FixState:
        if self.effect and self.is_back:
            return "regressed"
        if self.effect and not self.is_presumed:
            return "held"
        return "did_not_work" if self._has_failed() else "waiting"

    @property
    def runs_to_review(self) -> int:
        """A random sample in which the old rate would show the pattern several times."""
        after = self.after
        if self.state != "waiting" or not after.unlabelled:
            return 0
        before = self.before.rate(self.fix.pattern_id)
        rate = before.estimate or before.rate
        wanted = max(CLEAN_RUNS_WITHOUT_A_RATE, round(CASES_EXPECTED / rate) if rate else 0)
        return min(max(wanted - after.sampled, FEWEST_OF_EACH), after.unlabelled)

    @property
    def proven_in(self) -> Counts | None:
        """The last release whose own runs were enough to show the fix at work."""
        return next((counts for counts in reversed(self.good) if self._proves([counts])), self.first)

    def add(self, counts: Counts) -> None:
        """Weigh the next release."""
        self.first = self.first or counts
        pattern_id = self.fix.pattern_id
        doubtful = self._was_gone and counts.patterns[pattern_id] and not counts.sure[pattern_id]
        if doubtful:
            self.doubts.append(counts)
        if self._returns_in(counts):
            self.returns.append(counts)
            self.is_back, self._since_return = True, []
        elif not doubtful:
            noise, self.doubts = [doubt for doubt in self.doubts if doubt not in self.returns], []
            for each in (*noise, counts):
                self._note_good(each)

    def chance_of_return(self, counts: Counts, baseline: Pool, *, light: bool = False) -> float:
        """Uncertain matches add up over releases, for as long as they keep coming at a like rate."""
        pattern_id = self.fix.pattern_id
        pools = [Pool([counts])]
        doubts = Pool(recent(self.doubts))
        if (
            counts in self.doubts
            and 2 * counts.patterns[pattern_id] * doubts.runs >= doubts.seen(pattern_id) * counts.runs
        ):
            pools.append(doubts)
        return min(Change(baseline, pool, light).rise(pattern_id) for pool in pools)

    @property
    def _was_gone(self) -> bool:
        return (
            self.effect == "removed" and bool(self.good) and not self.good[-1].patterns[self.fix.pattern_id]
        )

    def _note_good(self, counts: Counts) -> None:
        self.good.append(counts)
        self._count += counts.patterns[self.fix.pattern_id]
        self._sure += counts.sure[self.fix.pattern_id]
        if self.is_back:
            self._since_return.append(counts)
            self.is_back = not self._proves(self._since_return)
        if self.effect != "removed" or self.is_presumed:
            if self._proves(self.good):
                self.effect, self.is_presumed = "removed", False
            elif not self.is_presumed:
                self.effect = None
        if self.effect and self._sure:
            self.effect = "reduced"

    def _returns_in(self, counts: Counts) -> bool:
        pattern_id = self.fix.pattern_id
        if not self.effect or not counts.patterns[pattern_id]:
            return False
        if self.effect == "removed" and counts.sure[pattern_id]:
            return True
        level = level_after(CHANCE_OF_RETURN, counts.batches)
        return counts.has_rates and self.chance_of_return(counts, self.after, light=True) <= level

    def _proves(self, releases: Sequence[Counts]) -> bool:
        """Whether these runs show the pattern gone, or clearly rarer than before."""
        pattern_id = self.fix.pattern_id
        settled = [counts for counts in releases if counts.is_settled and counts.has_rates]
        if Pool(releases).seen(pattern_id):
            level = level_after(CHANCE_OF_DROP, sum(max(counts.batches, 1) for counts in settled))
            return Change(self.before, _informative(settled)).drop(pattern_id) <= level
        if self.prior:
            return is_absent(pattern_id, self.before, settled)
        return self.was_seen and Pool(settled).labelled >= CLEAN_RUNS_WITHOUT_A_RATE

    def _has_failed(self) -> bool:
        if not self._count:
            return False
        before, after = (pool.rate(self.fix.pattern_id) for pool in (self.before, self.after))
        if not self.prior or not after.runs:
            return self._sure > 0
        # A lower rate on few runs may yet prove to be a drop.
        old, new = (max(rate.estimate or 0, rate.rate) for rate in (before, after))
        return after.count >= CASES_TO_REFUTE and new > old / 2


def _informative(releases: Sequence[Counts]) -> Pool:
    """The recent releases. Those without outcomes do not dilute those that have them."""
    return Pool(recent([counts for counts in releases if counts.passed] or releases))


def is_absent(pattern_id: str, before: Pool, since: Sequence[Counts]) -> bool:
    """Whether these releases, which lack the pattern, would have shown it."""
    labelled = [counts for counts in since if counts.passed]
    groups = [since, labelled] if 0 < len(labelled) < len(since) else [since]
    return any(Change(before, Pool(releases)).shows_absence(pattern_id) for releases in groups)


def last_seen_in(pattern_id: str, releases: Sequence[Counts]) -> tuple[list[Counts], list[Counts]]:
    """The releases that give the pattern's last rate, and the diagnosed ones without it since."""
    cut = len(releases)
    while cut and not releases[cut - 1].patterns.get(pattern_id):
        cut -= 1
    since = [counts for counts in releases[cut:] if counts.has_rates and counts.is_settled]
    return showing(pattern_id, releases[:cut]) if since else [], since


def is_gone(history: History, pattern_id: str) -> bool:
    """Whether this agent's latest runs lack the pattern, and would have shown it at its last rate."""
    history = history.where_seen(pattern_id)
    timeline = history.days or history.lineage()
    prior, since = last_seen_in(pattern_id, timeline)
    if prior:
        return is_absent(pattern_id, Pool(prior), since)
    # Its rate is unknown: it is older than what was read, or came with failures alone or with no release.
    return Pool(since).labelled >= RECENT_RUNS


def weigh_fixes(history: History, pattern_id: str, lineage: Sequence[Counts]) -> list[FixEvidence]:
    """Each fix of the pattern, oldest first, weighed against these releases."""
    found = []
    start = cut = 0
    for fix in history.fixes_of(pattern_id):
        shipped = history.place[fix.release]
        earlier = sum(history.place[counts.release] < shipped for counts in lineage)
        if earlier > cut:
            start, cut = cut, earlier
        before = [*lineage[:cut], history.unreleased]
        evidence = FixEvidence(
            fix,
            prior=showing(pattern_id, lineage[start:cut]) or showing(pattern_id, [history.unreleased]),
            previous=lineage[cut - 1] if cut else None,
            was_seen=any(pattern_id in counts.patterns for counts in before),
        )
        for counts in lineage[cut:]:
            if _passed_in_silence(evidence, counts):
                evidence.effect, evidence.is_presumed = "removed", True
            evidence.add(counts)
        found.append(evidence)
    return found


def _passed_in_silence(evidence: FixEvidence, counts: Counts) -> bool:
    """Where only failures are sent, a fix that works leaves a release without the pattern or any runs."""
    previous = evidence.previous
    if evidence.effect or counts.release == evidence.fix.release or previous is None or previous.has_rates:
        return False
    return not any(earlier.patterns[evidence.fix.pattern_id] for earlier in evidence.good)


def working(found: Sequence[FixEvidence]) -> FixEvidence | None:
    """The newest fix that had an effect. A later one that had none does not excuse the pattern."""
    return next((evidence for evidence in reversed(found) if evidence.effect), None)
