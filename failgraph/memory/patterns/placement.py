"""Give each new root cause a pattern. Embeddings propose, and the causes' own facts confirm."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from failgraph.analysis import mask_error
from failgraph.graph_schema import NOT_INSTALLED, Category, Run, Verdict, stable_id
from failgraph.memory.embeddings import Embedder, cosines
from failgraph.memory.index import VectorIndex, embed_description, mean_vector
from failgraph.memory.patterns.catalogue import (
    PATTERN_PREFIX,
    begin_change,
    cause_id_for,
    causes_of,
    is_watched,
    require_pattern,
)
from failgraph.memory.patterns.membership import ensure_categories, set_causes
from failgraph.memory.patterns.wording import (
    cause_descriptions,
    description_of,
    differ_by_a_name,
    is_described,
    is_small_edit,
    take_words,
)
from failgraph.storage import Reader, Store, Writer
from failgraph.storage.models import Pattern, RootCause, RunNode

SAME_MECHANISM = 0.59
"""From this mean cosine on, a mechanism joins a pattern. `benchmarks/mechanisms.py` shows the trade."""
NEIGHBOURS = 24

_DESCRIPTIONS = 6
_OUTDATED_COMPARED = 500
_LONG_ERROR = 70
_ABOUT_THE_TOOL = (Category.INTENT_PLAN_MISALIGNMENT, Category.PLAN_ADHERENCE)
_CHOSEN_BY = {"person": "A person put it here.", "llm": "The LLM found it to be this pattern."}


@dataclass
class Drafts:
    """The slow part of placing some failures, done before the write."""

    descriptions: dict[str, str] = field(default_factory=dict)
    """By run id."""
    vectors: dict[str, bytes] = field(default_factory=dict)
    """By description."""
    neighbours: dict[str, list[str]] = field(default_factory=dict)
    """By the id of each root cause that may be new, the ids of those to compare it with."""


def draft_causes(
    tx: Reader,
    embedder: Embedder,
    index: VectorIndex,
    team: str,
    failures: Mapping[str, tuple[Run, Verdict | None]],
) -> Drafts:
    """`failures` are by run id."""
    drafts = Drafts()
    for run_id, (run, verdict) in failures.items():
        if verdict is None:
            continue
        texts = []
        if description := description_of(run, verdict):
            drafts.descriptions[run_id] = description
            texts.append(description)
        if verdict.fingerprint:
            cause = new_cause(team, verdict, run_id)
            stored = tx.get(RootCause, cause.id)
            if stored and not (stored.superseded or stored.outdated):
                is_wanted = verdict.source != "memory" and _has_room(stored, description or "")
                texts = [*stored.descriptions, *texts] if is_wanted else []
            else:
                texts += cause.descriptions
                vector = mean_vector([embed_description(embedder, text) for text in cause.descriptions])
                drafts.neighbours[cause.id] = index.nearest(tx, team, vector, NEIGHBOURS)
        drafts.vectors |= {text: embed_description(embedder, text) for text in {*texts} - {*drafts.vectors}}
    return drafts


def place_cause(
    tx: Writer, drafts: Drafts, node: RunNode, verdict: Verdict, *, pattern_id: str | None = None
) -> RootCause:
    """The verdict's root cause. A new one joins `pattern_id`, or a pattern like it, or founds its own."""
    draft = new_cause(node.team, verdict, node.id)
    named = tx.get(Pattern, pattern_id) if pattern_id else None  # it may be deleted while the LLM thinks
    chosen = require_pattern(tx, node.team, named.id) if named else None
    stored = tx.get(RootCause, draft.id)
    cause = stored or draft
    # One that still has runs only lost its words to an erasure, and stays where it is.
    is_new = not stored or (stored.superseded and not stored.total_runs)
    if is_new or cause.superseded or (cause.outdated and verdict.source == "rules"):
        begin_change(tx, node.team)
        take_words(cause, verdict, node.id)
        cause.fingerprint, cause.outdated = draft.fingerprint, False
        _describe(tx, drafts, cause, draft.descriptions)
        if not is_new:
            cause.superseded = False
            pattern = require_pattern(tx, node.team, cause.pattern_id)
            set_causes(tx, pattern, causes_of(tx, pattern))
    if is_new:
        _join(tx, drafts, cause, node.agent, verdict, chosen)
    description = drafts.descriptions.get(node.id)
    if description and verdict.source != "memory" and _has_room(cause, description):
        begin_change(tx, node.team)
        _describe(tx, drafts, cause, [*cause.descriptions, description])
    return cause


def new_cause(team: str, verdict: Verdict, run_id: str) -> RootCause:
    """Unsaved, and in no pattern."""
    assert verdict.fingerprint is not None, "a failure without evidence has no root cause"
    cause = RootCause(
        id=cause_id_for(team, verdict.fingerprint),
        team=team,
        pattern_id="",
        fingerprint=verdict.fingerprint,
        title="",
        description="",
        category=verdict.category,
    )
    take_words(cause, verdict, run_id)
    cause.descriptions = cause_descriptions(cause)
    return cause


def new_pattern(tx: Reader, first: RootCause) -> Pattern:
    """An unsaved pattern, with the first free id that derives from its first cause."""
    pattern_id = stable_id(PATTERN_PREFIX, first.id)
    while tx.get(Pattern, pattern_id):
        pattern_id = stable_id(PATTERN_PREFIX, pattern_id)
    return Pattern(id=pattern_id, team=first.team, title=first.title, category=first.category)


def embed_waiting(store: Store, embedder: Embedder, team: str) -> None:
    """Embed the causes that an upgrade, a re-index or a deletion left without a vector."""
    with store.read() as reader:
        waiting = reader.find(RootCause, team=team, revision=0)
    if not waiting:
        return
    texts = {text for cause in waiting for text in cause.descriptions or cause_descriptions(cause)}
    drafts = Drafts(vectors={text: embed_description(embedder, text) for text in texts})
    with store.write(team) as tx:
        begin_change(tx, team)
        for cause in tx.find(RootCause, team=team, revision=0):
            _describe(tx, drafts, cause, cause.descriptions or cause_descriptions(cause))


def same_problem(
    cause: RootCause, others: Sequence[RootCause], agent: str, *, is_symptom: bool
) -> list[tuple[RootCause, str]]:
    """Those that one fix would mend together with this cause, the nearest first, and why."""
    in_words = is_described(cause.fingerprint)
    others = [one for one in others if not one.superseded and is_described(one.fingerprint) == in_words]
    if not others:
        return []
    nearness = cosines([cause.vector], [other.vector for other in others])[0].tolist()
    ranked = sorted(zip(others, nearness, strict=True), key=lambda pair: -pair[1])
    if in_words:
        return _same_in_words(cause, ranked, agent)
    reasons = ((other, same_by_checks(cause, other, is_symptom=is_symptom)) for other, _ in ranked)
    return [(other, reason) for other, reason in reasons if reason]


def same_by_checks(cause: RootCause, other: RootCause, *, is_symptom: bool) -> str | None:
    """A fault is one whatever the tool. A bare difference is not, nor is a tool that is down."""
    ours, theirs = cause.fingerprint, other.fingerprint
    if ours.mechanism != theirs.mechanism:
        return None
    if ours.mechanism == NOT_INSTALLED:
        return f"Like {other.id}, it is something that the environment lacks."
    is_of_its_tool = (is_symptom and not ours.error) or cause.category is Category.SYSTEM_FAILURE
    if ours.tool != theirs.tool and is_of_its_tool:
        return None
    if not differ_by_a_name(ours.error or "", theirs.error or ""):
        return None
    how = "apart from a name" if ours.tool == theirs.tool else "with another tool"
    return f"It is the fault of {other.id}, {how}."


def _same_in_words(
    cause: RootCause, ranked: Sequence[tuple[RootCause, float]], agent: str
) -> list[tuple[RootCause, str]]:
    """A mechanism must be near a pattern's on average, or the pattern would drift along a chain of them."""
    apart = _about_other_tools(cause, [other for other, _ in ranked], agent)
    found, parts = [], defaultdict(list)
    for other, near in ranked:
        if other.pattern_id in apart:
            continue
        if cause.mechanism and other.mechanism:
            # What someone put into a pattern may be worded quite otherwise, so it is not averaged in.
            parts[other.pattern_id, other.id if other.anchor else other.merged_from].append((other, near))
        elif near >= SAME_MECHANISM and is_small_edit(cause.description, other.description):
            # In a domain's words, "refunded twice" is nearer to "refunded the wrong order" than to itself.
            found.append((near, other, f"It says what {other.id} says."))
    for part in parts.values():
        nearest, near = part[0]
        if (mean := fmean(near for _, near in part)) >= SAME_MECHANISM:
            found.append((mean, nearest, f"Its mechanism is {near:.0%} like that of {nearest.id}."))
    return [(other, reason) for _, other, reason in sorted(found, key=lambda one: -one[0])]


def _about_other_tools(cause: RootCause, others: Sequence[RootCause], agent: str) -> set[str]:
    """The patterns that it must not join. When an agent may use each of its tools is mended tool by tool."""
    tool = cause.fingerprint.tool
    if not tool or cause.category not in _ABOUT_THE_TOOL:
        return set()
    own = [other for other in others if agent in other.runs and other.fingerprint.tool]
    return {one.pattern_id for one in own} - {one.pattern_id for one in own if one.fingerprint.tool == tool}


def _join(
    tx: Writer, drafts: Drafts, cause: RootCause, agent: str, verdict: Verdict, chosen: Pattern | None
) -> None:
    ensure_categories(tx)
    left = require_pattern(tx, cause.team, cause.pattern_id) if cause.pattern_id else None
    joined: tuple[Pattern, str | None] | None = (chosen, _CHOSEN_BY.get(verdict.source)) if chosen else None
    if not joined:
        # The index has not seen what this write, or one beside it, has just placed.
        latest = tx.find(RootCause, team=cause.team, order_by="revision", descending=True, limit=NEIGHBOURS)
        others = tx.get_many(RootCause, [*drafts.neighbours.get(cause.id, []), *drafts.neighbours])
        others |= {other.id: other for other in latest}
        others.pop(cause.id, None)
        alike = same_problem(cause, [*others.values()], agent, is_symptom=verdict.certainty != "explained")
        joined = _open_pattern(tx, cause, [*_predecessors(tx, cause), *alike])
    pattern, cause.joined_because = joined or (_own_pattern(tx, cause), None)
    cause.anchor = chosen is not None
    cause.pattern_id, cause.superseded, cause.merged_from = pattern.id, False, None
    pattern.reviewed &= pattern.summary is not None
    tx.put(pattern, cause)
    for changed in filter(None, (pattern, left)):
        set_causes(tx, changed, causes_of(tx, changed))


def _open_pattern(
    tx: Reader, cause: RootCause, alike: Iterable[tuple[RootCause, str]]
) -> tuple[Pattern, str] | None:
    """Two keys are two patterns, since whoever gave them said so."""
    for other, reason in alike:
        pattern = require_pattern(tx, cause.team, other.pattern_id)
        if not (pattern.keyed and cause.fingerprint.key):
            return pattern, reason
    return None


def _predecessors(tx: Reader, cause: RootCause) -> Iterable[tuple[RootCause, str]]:
    """The causes that an earlier Failgraph's checks gave the failures that now have this fingerprint.

    One that lumped several errors together goes on taking them only while a fix or a mute rests on it.
    """
    ours = cause.fingerprint
    if is_described(ours):
        return
    outdated = tx.find(RootCause, team=cause.team, outdated=True, limit=_OUTDATED_COMPARED)
    for old in sorted(outdated, key=lambda old: -old.total_runs):
        theirs = old.fingerprint
        error = mask_error(theirs.error) if theirs.error else ""
        same_error = differ_by_a_name((ours.error or "")[:_LONG_ERROR], error[:_LONG_ERROR])
        same_check = ours.mechanism == theirs.mechanism and ours.tool in (theirs.tool, None)
        if old.superseded or not (same_check or (ours.mechanism == NOT_INSTALLED and same_error)):
            continue
        # A made-up value once went by its argument's name, and now goes by its shape.
        is_lumped = not error or "…" in error or cause.category is Category.INVENTED_INFORMATION
        if same_error or (is_lumped and is_watched(tx, old.team, old.pattern_id)):
            yield old, f"It is how today's checks name {old.id}."


def _own_pattern(tx: Reader, cause: RootCause) -> Pattern:
    """A cause that returns after its runs were deleted finds the pattern that was kept for it."""
    if earlier := tx.get(Pattern, stable_id(PATTERN_PREFIX, cause.id)):
        pattern = require_pattern(tx, cause.team, earlier.id)
        if (earlier.merged_into and not cause.superseded) or earlier.first_cause_id is None:
            return pattern
    return new_pattern(tx, cause)


def _has_room(cause: RootCause, description: str) -> bool:
    return len(cause.descriptions) < _DESCRIPTIONS and description not in cause.descriptions


def _describe(tx: Writer, drafts: Drafts, cause: RootCause, descriptions: list[str]) -> None:
    """Where the drafts were overtaken by another write and lack a vector, `embed_waiting` makes it up."""
    cause.descriptions = descriptions
    if all(text in drafts.vectors for text in descriptions):
        latest = tx.find(RootCause, team=cause.team, order_by="revision", descending=True, limit=1)
        # By the clock, so that the revision of a deleted cause is never given out again.
        cause.revision = max([time.time_ns() // 1000, *(other.revision + 1 for other in latest)])
        cause.vector = mean_vector([drafts.vectors[text] for text in descriptions])
    else:
        cause.revision = 0
    if cause.pattern_id:
        tx.put(cause)
