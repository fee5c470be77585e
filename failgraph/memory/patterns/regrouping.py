"""Keep patterns, and all that people decided about them, when their runs are diagnosed anew."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from failgraph.memory.patterns.catalogue import (
    begin_change,
    causes_of,
    is_claimed,
    patterns_of_causes,
    require_pattern,
)
from failgraph.memory.patterns.decisions import may_merge, merge_patterns, set_muted
from failgraph.memory.patterns.membership import set_causes
from failgraph.memory.patterns.placement import same_by_checks
from failgraph.memory.patterns.wording import is_described
from failgraph.storage import Reader, Writer
from failgraph.storage.models import DiagnosisNode, Pattern, RootCause, RunNode

_RUNS_FOLLOWED = 200


def follow_rediagnosis(tx: Writer, team: str) -> None:
    """Let each pattern that has lost all its runs follow most of them, with its id, fixes, name and mute."""
    causes = tx.find(RootCause, team=team)
    lasting = {cause.pattern_id for cause in causes if cause.total_runs}
    emptied = tx.get_many(Pattern, sorted({cause.pattern_id for cause in causes} - lasting)).values()
    _follow(tx, team, emptied)
    for cause in causes:
        # A pattern that today's fingerprints have joined takes its title from them.
        if cause.outdated and not (cause.total_runs or cause.superseded) and cause.pattern_id in lasting:
            begin_change(tx, team)
            pattern, cause.superseded = require_pattern(tx, team, cause.pattern_id), True
            tx.put(cause)
            set_causes(tx, pattern, causes_of(tx, pattern))
    _regroup(tx, team, causes)


def follow_readings(tx: Writer, team: str, left: Iterable[str]) -> None:
    """The same for the root causes that runs have just `left`, where a person has claimed their pattern.

    Any other was the checks' first guess, and is not worth a merge.
    """
    patterns = {pattern.id: pattern for pattern in patterns_of_causes(tx, left).values()}.values()
    emptied = (one for one in patterns if not any(cause.total_runs for cause in causes_of(tx, one)))
    _follow(tx, team, [pattern for pattern in emptied if is_claimed(tx, pattern)])


def _follow(tx: Writer, team: str, emptied: Iterable[Pattern]) -> None:
    moves = [(pattern, *move) for pattern in emptied if (move := _heir(tx, pattern))]
    for pattern, heir_id, runs in sorted(moves, key=lambda move: -move[2]):
        heir = require_pattern(tx, team, heir_id)
        # A mute was meant for these runs. It must not come to hide a larger problem.
        muted = heir.muted or (pattern.muted and 2 * runs >= sum(c.total_runs for c in causes_of(tx, heir)))
        for cause in causes_of(tx, pattern):
            cause.superseded = True
        # The id that people know stays. That is the heir's, unless these very runs founded it.
        founded = heir.id == heir_id and all(c.last_seen < heir.created_at for c in causes_of(tx, pattern))
        source, target = (heir, pattern) if founded else (pattern, heir)
        merged = merge_patterns(tx, team, source.id, target.id, "Its runs were diagnosed anew.")
        set_muted(tx, merged, muted)


def _heir(tx: Reader, pattern: Pattern) -> tuple[str, int] | None:
    """The pattern where the judges have put most of the runs that this one had, and how many those are."""
    cause_ids = [cause.id for cause in causes_of(tx, pattern)]
    earlier = tx.find(DiagnosisNode, root_cause_id=cause_ids, limit=_RUNS_FOLLOWED)
    runs = tx.get_many(RunNode, {diagnosis.run_id for diagnosis in earlier}).values()
    current = tx.get_many(DiagnosisNode, [run.diagnosis_id for run in runs if run.diagnosis_id]).values()
    moved = [one.root_cause_id for one in current if one.root_cause_id and one.source != "person"]
    heirs = patterns_of_causes(tx, moved)
    for heir_id, count in Counter(heirs[cause_id].id for cause_id in moved).most_common(1):
        if 2 * count >= len(runs):
            return heir_id, count
    return None


def _regroup(tx: Writer, team: str, causes: Sequence[RootCause]) -> None:
    """Join the patterns of checks that an earlier Failgraph kept apart, into the oldest."""
    founders: dict[str, list[RootCause]] = defaultdict(list)
    for cause in sorted(causes, key=lambda cause: cause.created_at):
        pattern = require_pattern(tx, team, cause.pattern_id)
        if is_described(cause.fingerprint) or cause.id != pattern.first_cause_id or cause.outdated:
            continue
        kin = founders[cause.fingerprint.mechanism]
        for other in kin:
            reason = same_by_checks(cause, other, is_symptom=cause.votes.certainty != "explained")
            if reason and may_merge(pattern, require_pattern(tx, team, other.pattern_id)):
                merge_patterns(tx, team, pattern.id, other.pattern_id, reason)
                break
        else:
            kin.append(cause)
