"""Have the LLM decide the close cases among patterns, and write their titles from several members."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from pydantic import Field, OnErrorOmit

from failgraph.graph_schema import Record, Unavailable, now
from failgraph.llm import LlmError, LlmUnavailable, Question, Reply
from failgraph.llm.material import DATA_NOTICE, as_data
from failgraph.memory.diagnoses import current_diagnoses
from failgraph.memory.patterns import causes_of, evolve_taxonomy, list_patterns, merge_patterns, name_pattern
from failgraph.memory.patterns.decisions import may_merge
from failgraph.memory.patterns.taxonomy import relate
from failgraph.memory.patterns.wording import is_described
from failgraph.service.llm_sessions import llm_session
from failgraph.service.runtime import Runtime
from failgraph.storage import Reader, Writer
from failgraph.storage.models import Pattern, RunNode
from failgraph.storage.selection import Selection

_MOST_GROUPS = 30
_SAMPLES = 3
_CLOSE = 0.3
"""The cosine from which the LLM is asked whether two patterns are one."""
_CLOSE_SHOWN = 3
_WORTH_A_CALL = 3
_LONGEST_WAIT = timedelta(minutes=10)
_LEAST_LINE, _LONGEST_LINE = 40, 300

_INSTRUCTIONS = f"""You tidy a catalogue of the ways in which AI agents fail.
{DATA_NOTICE}

Each numbered group has a working title and the diagnoses of a few of its runs.

Reply with one JSON object, {{"names": [...], "merges": [...], "relatives": [...]}}.
Each of "names" is for one group:
- group: its number.
- title: at most twelve words that say what the agent did wrong, such as "Refunds before checking the order".
- root_cause: one sentence on why, or on what follows, that adds to the title.
Both must hold for all of the group's runs, with no name, id or amount from any of them.
Each of "merges" is for two groups that one and the same change would fix, in whichever agent:
- group, into: their numbers.
- reason: one sentence.
The same tool or topic is not enough. A wrong merge hides a problem, so when in doubt propose none.
Each of "relatives" has the same fields, for two groups that fail in the same way but need separate fixes."""


class _Name(Reply):
    group: int
    title: str = Field(min_length=1, max_length=120)
    root_cause: str = Field(max_length=400)


class _Pair(Reply):
    group: int
    into: int
    reason: str = Field(max_length=300)


class _Tidied(Reply):
    names: list[OnErrorOmit[_Name]] = Field(max_length=_MOST_GROUPS)
    merges: list[OnErrorOmit[_Pair]] = Field(max_length=_MOST_GROUPS, default_factory=list)
    relatives: list[OnErrorOmit[_Pair]] = Field(max_length=_MOST_GROUPS, default_factory=list)


class SuggestedName(Record):
    pattern_id: str
    old_title: str
    title: str
    root_cause: str
    applied: bool = False


class SuggestedMerge(Record):
    pattern_id: str
    into: str
    reason: str


class Suggestions(Record):
    names: list[SuggestedName] = Field(default_factory=list)
    merges: list[SuggestedMerge] = Field(default_factory=list)
    """Never applied, since a wrong merge hides a problem."""


@dataclass
class _Group:
    pattern: Pattern
    samples: dict[str, str]
    """By run id."""
    close: list[str] = field(default_factory=list)
    is_due: bool = False
    """False when it is shown only because another is close to it."""


def suggest_names(runtime: Runtime, team: str, agent: str | None, rename: bool) -> Suggestions:
    """For the top patterns, whoever found them."""
    with runtime.store.read() as reader:
        shown = list_patterns(reader, team, Selection(team, {"agent": agent}), limit=_MOST_GROUPS).patterns
        patterns = reader.get_many(Pattern, [one.id for one in shown])
        groups = [_group(reader, patterns[one.id]) for one in shown]
    try:
        suggestions, _ = _ask(runtime, team, agent or "", groups)
    except LlmError as error:
        raise Unavailable(f"the LLM could not name the patterns: {error}") from None
    with runtime.store.write(team) as tx:
        for name in suggestions.names if rename and _still_stored(tx, groups) else ():
            name.applied = name_pattern(tx, team, name.pattern_id, name.title, name.root_cause)
    return suggestions


def tidy_patterns(runtime: Runtime, team: str) -> None:
    """Review the patterns that readings have founded or grown, several at a call."""
    while runtime.llm and (groups := _due(runtime, team)):
        try:
            suggestions, relatives = _ask(runtime, team, "", groups)
        except LlmUnavailable:
            return
        except LlmError:  # asking again would cost the same, and the embeddings' answer stands
            suggestions, relatives = Suggestions(), []
        with runtime.store.write(team) as tx:
            if _still_stored(tx, groups):
                _apply(tx, team, groups, suggestions, relatives)


def _due(runtime: Runtime, team: str) -> list[_Group]:
    """Patterns with a close neighbour, or with several wordings and no title for them all."""
    groups: dict[str, _Group] = {}
    due, settled = [], []
    with runtime.store.read() as tx:
        for pattern in tx.find(Pattern, team=team, reviewed=False):
            if len(groups) + _CLOSE_SHOWN >= _MOST_GROUPS:
                break
            causes = [one for one in causes_of(tx, pattern) if one.total_runs and one.mechanism]
            causes = [one for one in causes if is_described(one.fingerprint)]
            close = runtime.matcher.related(tx, pattern, _CLOSE)[:_CLOSE_SHOWN] if causes else []
            wants_title = len(causes) > 1 and not (pattern.summary or pattern.renamed)
            if not (close or wants_title):
                settled.append(pattern.id)
                continue
            due.append(pattern)
            for one in (pattern, *close):
                groups[one.id] = groups.get(one.id) or _group(tx, one)
            groups[pattern.id].close, groups[pattern.id].is_due = [one.id for one in close], True
    if settled:
        with runtime.store.write(team) as writer:
            _mark_reviewed(writer, settled)
    is_time = len(due) >= _WORTH_A_CALL or any(one.created_at < now() - _LONGEST_WAIT for one in due)
    return [*groups.values()] if is_time else []


def _ask(
    runtime: Runtime, team: str, agent: str, groups: Sequence[_Group]
) -> tuple[Suggestions, list[SuggestedMerge]]:
    """One call, which is not cached: it rests on many runs, and none of it may outlive any of them."""
    session, redact = llm_session(runtime, team, agent), runtime.redactor().text
    patterns = {number: group.pattern for number, group in enumerate(groups, 1)}
    numbers = {pattern.id: number for number, pattern in patterns.items()}

    def material(room: int) -> str:
        lines = sum(2 + len(group.samples) for group in groups)
        width = min(_LONGEST_LINE, max(_LEAST_LINE, room // lines - len("# Group 99: ")))
        return "\n".join(
            f"# Group {numbers[group.pattern.id]}: {as_data(group.pattern.title, width)}"
            + "".join(f"\n- {as_data(sample, width)}" for sample in group.samples.values())
            + f"\nClose to: {', '.join(str(numbers[one]) for one in group.close)}" * bool(group.close)
            for group in groups
        )

    def pairs(given: Sequence[_Pair]) -> list[SuggestedMerge]:
        """Each group goes at most one way."""
        kept: dict[int, SuggestedMerge] = {}
        for pair in given:
            both = {pair.group, pair.into}
            if len(both & patterns.keys()) == 2 and both.isdisjoint(kept):
                ids = {"pattern_id": patterns[pair.group].id, "into": patterns[pair.into].id}
                kept[pair.group] = SuggestedMerge(**ids, reason=redact(pair.reason))
        return [*kept.values()]

    def accept(reply: _Tidied) -> tuple[Suggestions, list[SuggestedMerge]]:
        names = [
            SuggestedName(
                pattern_id=patterns[number].id,
                old_title=patterns[number].title,
                title=redact(name.title),
                root_cause=redact(name.root_cause),
            )
            for number, name in {name.group: name for name in reply.names if name.group in patterns}.items()
        ]
        return Suggestions(names=names, merges=pairs(reply.merges)), pairs(reply.relatives)

    question = Question("catalogue", _INSTRUCTIONS, material, _Tidied)
    return session.ask(question, accept) if groups else (Suggestions(), [])


def _apply(
    tx: Writer,
    team: str,
    groups: Sequence[_Group],
    suggestions: Suggestions,
    relatives: Sequence[SuggestedMerge],
) -> None:
    """Only pairs that the embeddings proposed are joined, the newer into the older."""
    close = {frozenset((group.pattern.id, other)) for group in groups for other in group.close}
    patterns = tx.get_many(Pattern, [group.pattern.id for group in groups])
    for pair in [*suggestions.merges, *relatives]:
        ids = frozenset((pair.pattern_id, pair.into))
        if ids not in close or not ids <= patterns.keys():
            continue
        older, newer = sorted((patterns[one] for one in ids), key=lambda pattern: pattern.created_at)
        if pair in suggestions.merges and may_merge(newer, older):
            merge_patterns(tx, team, newer.id, older.id, "The LLM found that one fix would mend both.")
            continue
        loose, other = sorted((newer, older), key=lambda pattern: bool(pattern.subcategory_id))
        is_free = not (loose.subcategory_id or loose.merged_into or other.merged_into)
        if is_free and loose.category == other.category:
            relate(tx, loose, other)
    for name in suggestions.names:
        pattern = patterns.get(name.pattern_id)
        if pattern and not pattern.summary and len(causes_of(tx, pattern)) > 1:
            name_pattern(tx, team, pattern.id, name.title, name.root_cause)
    evolve_taxonomy(tx, team)
    _mark_reviewed(tx, [group.pattern.id for group in groups if group.is_due])


def _mark_reviewed(tx: Writer, pattern_ids: Sequence[str]) -> None:
    for pattern in tx.get_many(Pattern, pattern_ids).values():
        pattern.reviewed = True
        tx.put(pattern)


def _group(tx: Reader, pattern: Pattern) -> _Group:
    """With the latest run of each of its first root causes, and more where it has few."""
    causes = causes_of(tx, pattern)[:_SAMPLES]
    each = _SAMPLES // max(1, len(causes))
    runs = [run for cause in causes for run in tx.latest_runs(root_cause_id=cause.id, limit=each)]
    diagnoses = current_diagnoses(tx, runs).values()
    samples = {one.run_id: ". ".join(filter(None, [one.mechanism, one.root_cause])) for one in diagnoses}
    return _Group(pattern, samples)


def _still_stored(tx: Reader, groups: Sequence[_Group]) -> bool:
    """A run may be deleted while the LLM is reading it."""
    run_ids = {run_id for group in groups for run_id in group.samples}
    return len(tx.get_many(RunNode, run_ids)) == len(run_ids)
