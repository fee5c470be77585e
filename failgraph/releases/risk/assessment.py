"""Pool the past runs that bear on a candidate, and say which fixes it undoes."""

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass

from failgraph.graph_schema import NotFound, counted, percent, stable_id
from failgraph.memory.configs import Setup, difference
from failgraph.memory.patterns import text_to_share
from failgraph.memory.prompts import Prompt
from failgraph.releases.counts import MOST_RECENT_RELEASES, Counts, pooled, recent
from failgraph.releases.history import History
from failgraph.releases.ledger import FixEvidence, PatternFixes
from failgraph.releases.risk.impact import Impacts
from failgraph.releases.risk.report import Proposal, Risk, RiskReport, UndoneFix
from failgraph.releases.risk.undoing import FixChange, Rewordings
from failgraph.statistics import z_score
from failgraph.text import content_words, name_words, tool_effect

HAS_MOVED = 3.0
"""In standard errors."""
KEPT_WORDS, KNOWN_WORDS = 0.5, 0.25
"""A prompt is like an earlier one if it keeps so many of its words, and so many of its own are from there."""
SIMILAR_TOOLS, SIMILAR_DOMAIN = 0.3, 0.5
_MOST_NAMED = 20


def past_runs(history: History, environment: str | None = None) -> list[Counts]:
    """The shipped releases, or else the runs with no release. A candidate would replace the last."""
    where = environment or history.main_environment
    return history.timeline(where) or [history.counts("", where)]


def assess_risk(
    history: History, others: Iterable[History], proposal: Proposal, rewordings: Rewordings
) -> RiskReport:
    """`others` are the agents that may lend their patterns."""
    timeline = [each for each in past_runs(history, proposal.environment) if each.name != proposal.release]
    timeline = timeline or [Counts()]
    tried = history.counts(proposal.release, proposal.environment) if proposal.release else None
    if tried and not tried.runs:
        raise NotFound(f"agent {history.agent!r} has no runs of a release named {proposal.release!r}")
    latest = timeline[-1]
    given = history.setup(tried or latest)
    setup = Setup(
        models=frozenset([proposal.model]) if proposal.model else given.models,
        prompt=given.prompt if proposal.system_prompt is None else Prompt([proposal.system_prompt]),
        tools=tuple(proposal.tools or given.tools),
    )
    past = _Past(history, timeline, setup, rewordings, tried)
    pool = past.pool(timeline)
    risks, notes = [], []
    for name in past.patterns(pool):
        if gone := past.tools_gone(name):
            title = history.patterns[name].title
            notes.append(f'"{title}" is left out, since the candidate has no tool {gone}.')
        elif risk := past.risk(name, pool):
            risks.append(risk)
    undone = {risk.pattern_id: risk.undone_fix.changes if risk.undone_fix else [] for risk in risks}
    # What a fix decides replaces that pattern's part of the pooled rate.
    overall = pool.rate()
    shift = sum(r.expected_rate - pool.rate(r.pattern_id).expected for r in risks if r.undone_fix or r.fix)

    domains = {proposal.domain} if proposal.domain else set((tried or latest).domains)
    for other in others:
        lender = _Past(other, past_runs(other), setup, rewordings)
        if lender.is_like(domains):
            risks += lender.lend(history.team, pool, {risk.pattern_id for risk in risks})
    impacts = Impacts(history, timeline, setup, undone, rewordings)
    unfamiliar = list(past.novelties(proposal))
    report = RiskReport(
        agent=history.agent,
        has_history=bool(risks or pool.runs),
        coverage=overall.coverage if pool.runs else None,
        familiar=not unfamiliar,
        unfamiliar_because=unfamiliar,
        candidate_runs=tried.runs if tried else 0,
        latest_release=latest.name or None,
        changes=difference(history.setup(latest), setup) if latest.runs else None,
        impacts=impacts.changes if latest.runs else [],
        warnings=list(impacts.warnings()),
        smoke_test=impacts.smoke_test(),
        risks=sorted(risks, key=lambda risk: (risk.muted, not risk.undone_fix, -risk.expected_rate)),
        notes=[*unfamiliar, *past.caveats(proposal, pool), *notes],
    )
    if overall.estimate is not None:
        figures = (overall.estimate, *overall.interval)
        report.failure_rate, *report.failure_interval = (min(max(each + shift, 0), 1) for each in figures)
        report.unexplained_rate = overall.estimate * pool.unexplained / (pool.seen() or 1)
    report.summary = _summary(report)
    return report


@dataclass
class _Past:
    """One agent's runs, as they bear on the candidate's `setup`."""

    history: History
    timeline: Sequence[Counts]
    setup: Setup
    rewordings: Rewordings
    tried: Counts | None = None
    """The candidate's own first runs."""

    def pool(self, releases: Sequence[Counts]) -> Counts:
        """The latest with outcomes and the same model, back to where the failure rate clearly moved."""
        same_model = [each for each in releases if not self.setup.models.isdisjoint(each.models)]
        releases = [*(same_model or releases), *filter(None, [self.tried])]
        releases = [c for c in releases if c.basis] or [c for c in releases if c.has_rates] or releases
        total = Counts()
        for each in releases[: -MOST_RECENT_RELEASES - 1 : -1]:
            if abs(z_score(total.share(), each.share())) >= HAS_MOVED:
                break
            total = pooled([total, each])
        return total

    def patterns(self, pool: Counts) -> list[str]:
        """Those in the pool, and those that a fix may be keeping out of it."""
        fixed = {fix.pattern_id for fix in self.history.fixes} & self.history.causes.keys()
        return sorted(pool.patterns.keys() | fixed)

    def risk(self, name: str, pool: Counts) -> Risk | None:
        fixes = self._fixes(name)
        helped = fixes.working
        for evidence in reversed(fixes.fixes):
            change = self._change(evidence) if evidence.state != "did_not_work" else None
            if change and (ways := change.undone_by(self.setup)):
                without = evidence.before if evidence.before.runs else evidence.previous or pool
                risk = self._risk(name, pooled([without, *evidence.returns]), " without the fix", helped)
                risk.undone_fix = UndoneFix(fix=evidence.view(self.history), changes=ways)
                said = f"Undoes the fix from {evidence.fix.release}: the candidate"
                risk.reasons[:0] = [f"{said} {way}." for way in ways[:5]]
                return risk
        if not helped:
            return self._risk(name, pool) if pool.patterns[name] else None
        # A return says nothing against the fix if that release had dropped it.
        change = self._change(helped)
        in_spite = [c for c in helped.returns if not (change and change.undone_by(self.history.setup(c)))]
        since = self.pool([c for c in self.timeline if c in (*helped.good, *in_spite)])
        risk = self._risk(name, since, " with the fix", helped)
        fix = helped.fix
        risk.reasons.insert(0, f"The candidate keeps the fix from {fix.release}: {fix.description}")
        return risk

    def _fixes(self, name: str) -> PatternFixes:
        releases = [counts for counts in self.timeline if counts.name]
        return PatternFixes(self.history, name, releases).add(*releases)

    def _risk(self, name: str, pool: Counts, which: str = "", helped: FixEvidence | None = None) -> Risk:
        pattern, rate = self.history.patterns[name], pool.rate(name)
        reasons = [f"In {rate} of the past runs{which}."]
        if not pool.has_rates:
            reasons.append("Only failures were sent, so this is a share of them. The true rate is lower.")
        elif not pool.is_measured:
            reasons.append("Too few of those runs have an outcome, so the true rate may be higher.")
        return Risk(
            pattern_id=name,
            key=self.history.key_of(name),
            title=pattern.title,
            root_cause=min(self.history.causes[name], key=lambda cause: cause.created_at).description,
            category=pattern.category,
            muted=pattern.muted,
            expected_rate=rate.expected,
            interval=rate.interval,
            rate_known=pool.has_rates,
            reasons=reasons,
            fix=helped.view(self.history) if helped else None,
        )

    def _change(self, evidence: FixEvidence) -> FixChange | None:
        if evidence.previous is None or evidence.first is None:
            return None
        proven = next((c for c in reversed(evidence.good) if evidence.is_shown_by([c])), evidence.first)
        without, shipped, last = map(self.history.setup, (evidence.previous, evidence.first, proven))
        return FixChange(without, shipped, last, evidence.fix.description, self.rewordings)

    def tools_gone(self, name: str) -> str:
        """The tools that every cause of the pattern needs, if the candidate drops them all."""
        # A call to a tool that never existed can happen with any tool set.
        dropped = self.history.setup(pooled(recent(self.timeline))).tool_names - self.setup.tool_names
        by_id = {stable_id("tool", self.history.team, tool): tool for tool in dropped}
        causes = self.history.causes[name]
        needed = {cause.fingerprint.tool or by_id.get(cause.tool_id or "", "") for cause in causes}
        return ", ".join(sorted(needed)) if self.setup.tools and needed <= dropped else ""

    def is_like(self, domains: set[str]) -> bool:
        latest = self.timeline[-1]
        tools = _subjects(self.setup.tool_names), _subjects(self.history.setup(latest).tool_names)
        named = (({*name_words(one)}, {*name_words(other)}) for one in domains for other in latest.domains)
        return _overlap(*tools) >= SIMILAR_TOOLS or any(_overlap(*pair) >= SIMILAR_DOMAIN for pair in named)

    def lend(self, team: str, own: Counts, known: set[str]) -> Iterator[Risk]:
        """A lender's fix protects the candidate only if the candidate has what the fix changed."""
        history, is_ours = self.history, self.history.team == team
        pool = pooled(recent(self.timeline) or self.timeline[-1:])
        for name in self.patterns(pool):
            pattern = history.patterns[name]
            if name in known or not (is_ours or pattern.shared):
                continue
            theirs, helped = pool, self._fixes(name).working
            if helped:
                # A rate that moved with the candidate's prompt would give away another team's.
                change = self._change(helped) if is_ours else None
                theirs = helped.after if change and change.is_in(self.setup) else helped.before
            if not theirs.patterns[name]:
                continue
            # The agent's own runs never had it, which counts too.
            runs = pooled([theirs, own]) if own.basis and theirs.basis else theirs
            risk, source = self._risk(name, runs, "", helped), f"Borrowed from the agent {history.agent}"
            if not is_ours:
                source = f"Shared by the team {history.team}"
                risk.title = risk.root_cause = text_to_share(pattern, history.causes[name])
                risk.muted, risk.shared_by = False, history.team
                risk.fix = risk.fix and risk.fix.for_other_teams()
            risk.reasons[0] = f"{source}, which saw it with similar tools or a similar domain."
            yield risk

    def novelties(self, proposal: Proposal) -> Iterator[str]:
        """Each way in which the candidate is far from anything that the agent has run."""
        releases = [each for each in (*self.timeline[-30:], self.tried) if each and each.runs]
        setups, every = list(map(self.history.setup, releases)), pooled(releases)
        if not releases:
            yield f"The agent {proposal.agent} has no runs of its own."
            return
        if proposal.model and proposal.model not in every.models:
            yield f"The agent has never run on {proposal.model}, so the rates come from other models."
        if proposal.domain and proposal.domain not in every.domains:
            yield f"The agent has no runs in the domain {proposal.domain}."
        if proposal.system_prompt is not None:
            new, known = _words(self.setup.prompt), [_words(each.prompt) for each in setups if each.prompt]
            if not known:
                yield "No run shows its prompt."
            elif all(len(old & new) <= max(KEPT_WORDS * len(old), KNOWN_WORDS * len(new)) for old in known):
                yield "The prompt is unlike any that the agent has run."
        offered = [each.tool_names for each in setups if each.tools] or [set(every.tools)]
        if proposal.tools and max(_overlap(self.setup.tool_names, tools) for tools in offered) < 0.5:
            yield "Most of the tools differ from any set that the agent has run with."

    def caveats(self, proposal: Proposal, pool: Counts) -> Iterator[str]:
        if proposal.tools == []:
            yield "The list of tools is empty, and was taken as unchanged."
        if pool.basis and not self.timeline[-1].basis and not self.tried:
            yield "The latest runs have too few or one-sided outcomes, so the rates are of earlier ones."
        if pool.basis == "reported":
            yield "Only some runs have an outcome, and the rates are of those."
        tried = self.history.setup(pooled(recent(self.timeline))).tool_names
        if tried and (untried := sorted(self.setup.tool_names - tried)):
            more = f" and {len(untried) - _MOST_NAMED:,} more" * (len(untried) > _MOST_NAMED)
            yield f"Nothing is known of the new tools: {', '.join(untried[:_MOST_NAMED])}{more}."


def _words(prompt: Prompt) -> set[str]:
    return {word for sentence in prompt.sentences for word in content_words(sentence.text) or [sentence.key]}


def _overlap(one: Set[str], other: Set[str]) -> float:
    return len(one & other) / (len(one | other) or 1)


def _subjects(tools: Set[str]) -> set[str]:
    """What the tools act on, so that `getOrder` is near `fetch_order`."""
    words = (word.removesuffix("s") for name in tools for word in name_words(name) if len(word) > 2)
    return {word for word in words if tool_effect(word) != "read"}


def _summary(report: RiskReport) -> str:
    if not report.has_history:
        return "No relevant history, so the risk is unknown: no past run has this agent, tools or domain."
    watched = [risk for risk in report.risks if not risk.muted]
    parts = []
    if undone := sum(risk.undone_fix is not None for risk in watched):
        parts.append(f"The candidate undoes the fix of {counted(undone, 'pattern')}.")
    if not report.familiar:
        parts.append("It is far from anything that ran, so the rates may not hold for it.")
    if report.failure_rate is None or report.failure_interval is None:
        parts.append("The failure rate is unknown, since outcomes are too few or one-sided.")
    else:
        low, high = map(percent, report.failure_interval)
        rate = percent(report.failure_rate)
        parts.append(f"At the rates of like past runs, {rate} would fail ({low} to {high}).")
    if expected := [risk.expected_rate for risk in watched if risk.expected_rate]:
        known = counted(len(expected), "known pattern")
        parts.append(f"Of {known}, the most common is in {percent(max(expected))}.")
    else:
        parts.append("No known pattern is expected. Failures that were never seen cannot be foreseen.")
    return " ".join(parts)
