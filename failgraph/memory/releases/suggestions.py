"""Config changes after which a pattern vanished, and that nobody recorded as its fix."""

from collections.abc import Iterator

from failgraph.graph_schema import Record
from failgraph.memory.releases.configs import ConfigDiff, Setups
from failgraph.memory.releases.effects import CHANCE_OF_DROP, showing
from failgraph.memory.releases.history import RECENT_RELEASES, Counts, History, rate_of
from failgraph.memory.releases.loading import load_history
from failgraph.memory.releases.rates import Rate, chance_of_rise
from failgraph.memory.stores.protocol import Reader


class SuggestedFix(Record):
    pattern_id: str
    pattern_title: str
    agent: str
    release: str
    description: str
    before: Rate
    after: Rate
    changes: ConfigDiff


def suggest_fixes(tx: Reader, team: str, agent: str) -> list[SuggestedFix]:
    """The most common pattern first."""
    history = load_history(tx, team, agent)
    vanished = list(_vanished(history))
    setups = Setups(tx, [counts for _, earlier, since in vanished for counts in (earlier[-1], since[0])])
    suggestions = [
        SuggestedFix(
            pattern_id=pattern_id,
            pattern_title=history.patterns[pattern_id].title,
            agent=agent,
            release=since[0].release,
            description=changes.summary(),
            before=rate_of(pattern_id, earlier),
            after=rate_of(pattern_id, since),
            changes=changes,
        )
        for pattern_id, earlier, since in vanished
        if (changes := setups.between(earlier[-1], since[0]))
    ]
    return sorted(suggestions, key=lambda suggestion: (-suggestion.before.rate, suggestion.pattern_id))


def _vanished(history: History) -> Iterator[tuple[str, list[Counts], list[Counts]]]:
    """Each such pattern, with the last releases that had it and those since."""
    lineage = history.lineage(history.releases[-1].release) if history.releases else []
    last_seen = {pattern_id: place for place, counts in enumerate(lineage) for pattern_id in counts.patterns}
    for pattern_id, place in last_seen.items():
        last = lineage[place]
        if any(
            history.place[fix.release] > history.place[last.release] for fix in history.fixes_of(pattern_id)
        ):
            continue
        earlier = showing(pattern_id, lineage[: place + 1])
        since = [counts for counts in lineage[place + 1 :] if counts.has_rates and counts.is_settled]
        # Clean runs of much later releases would credit a change that a rare pattern merely skipped.
        after = rate_of(pattern_id, since[:RECENT_RELEASES])
        if last.has_rates and chance_of_rise(after, rate_of(pattern_id, earlier)) <= CHANCE_OF_DROP:
            yield pattern_id, earlier, since
