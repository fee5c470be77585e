"""Match plain text with the descriptions of root causes, and with the errors of stored runs."""

import math
from collections import Counter
from collections.abc import Sequence

from failgraph.analysis import mask_error
from failgraph.graph_schema import one_line
from failgraph.memory.embeddings import cosines
from failgraph.memory.matching.index import TeamIndex
from failgraph.memory.matching.recognition import Support
from failgraph.memory.matching.signatures import error_term
from failgraph.memory.patterns.wording import differ_by_a_name, is_described
from failgraph.storage.models import Exemplar, RootCause
from failgraph.text import content_words, mask_values, words

_CHARACTERS = 1000
_EVEN_ODDS = 0.55  # at this cosine a cause is as likely as none
_STEEPNESS = 20.0
_QUOTED_WORDS = 3  # fewer are found in a longer text by chance
_GAP = 3  # a name may stand between two words of an error
_INCIDENTAL = 0.3  # what a run counts for whose error was not at its critical step


def gist_of(text: str) -> str:
    """A traceback names its error last, and the embedding reads only the start."""
    if len(text) > _CHARACTERS:
        text = f"{text[-_CHARACTERS // 2 :]} {text[: _CHARACTERS // 2]}"
    return mask_values(text)


def by_meaning(text: str, vector: bytes, causes: Sequence[RootCause], team: str) -> list[Support]:
    """One for each pattern, from its nearest cause, so that many wordings of one do not outvote another."""
    if not causes:
        return []
    title, nearness = one_line(text).lower().rstrip("."), {}
    for cause, cosine in zip(causes, cosines([vector], [one.vector for one in causes])[0], strict=True):
        nearness[cause.id] = 1.0 if (cause.team, cause.title.lower()) == (team, title) else float(cosine)
    best = {cause.pattern_id: cause for cause in sorted(causes, key=lambda cause: nearness[cause.id])}
    odds = {cause.id: math.exp(_STEEPNESS * (nearness[cause.id] - _EVEN_ODDS)) for cause in best.values()}
    total = 1 + sum(odds.values())
    return [
        Support(cause_id, odds[cause_id] / total, [f"The text is {near:.0%} like the root cause."])
        for cause_id in odds
        if (near := nearness[cause_id]) > 0
    ]


def by_error(text: str, causes: Sequence[RootCause], index: TeamIndex) -> list[Support]:
    """An error points to a cause as far as the runs that had it failed there, and for that cause.

    `causes` are the team's own that may have it in their fingerprint.
    """
    error, exemplars = _stored_error(text, index)
    named = [
        cause
        for cause in causes
        if cause.fingerprint.error and not is_described(cause.fingerprint)
        if differ_by_a_name(error, cause.fingerprint.error)
    ]
    at_fault = {cause.id for cause in named} | {e.root_cause_id for e in exemplars if _is_at_fault(error, e)}
    weights = Counter(exemplar.root_cause_id or "" for exemplar in exemplars)
    latest = {exemplar.root_cause_id: exemplar.id for exemplar in exemplars}
    others = index.runs_with(error_term(error)) - weights.total()
    for cause in named:  # whose runs may have been pruned
        weights[cause.id] = weights[cause.id] or 1
    # Of the causes that have this error, a text that names one's tool is about that one.
    if of_tool := [cause for cause in named if cause.fingerprint.tool and cause.fingerprint.tool in text]:
        for cause in named:
            weights[cause.id] *= cause in of_tool
    total = weights.total() + max(0, others) * _INCIDENTAL
    return [
        Support(
            cause_id,
            runs / total * (1 if cause_id in at_fault else _INCIDENTAL),
            [
                f"{runs} of the {weights.total()} failures with this error have this root cause."
                + " It was not at their critical step." * (cause_id not in at_fault)
            ],
            run_id=latest.get(cause_id),
        )
        for cause_id, runs in (+weights).items()
    ]


def _stored_error(text: str, index: TeamIndex) -> tuple[str, list[Exemplar]]:
    """The text's own error or, as when a log quotes one, the longest whose words it holds. And its runs."""
    masked = mask_error(text)
    terms, everything = content_words(gist_of(text)), {*words(text), *words(gist_of(text))}
    pairs = [(term, later) for place, term in enumerate(terms, 1) for later in terms[place : place + _GAP]]
    openings = (content_words(masked), *pairs)
    found = {entry.exemplar.id: entry.exemplar for one in openings for entry in index.with_error(one)}
    errors = {error: set(words(error)) for exemplar in found.values() for error in exemplar.errors}
    quoted = [error for error, own in errors.items() if len(own) >= _QUOTED_WORDS and own <= everything]
    error = masked if masked in errors else max(quoted, key=len, default=masked)
    return error, [exemplar for exemplar in found.values() if error in exemplar.errors]


def _is_at_fault(error: str, exemplar: Exemplar) -> bool:
    """It came at the critical step, or it is the only one and the fault is what the agent then said."""
    return any(
        event.error == error or (event.kind == "message" and exemplar.errors == [error])
        for event in exemplar.critical
    )
