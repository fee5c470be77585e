"""Put a comparison into words. They quote the run that was asked about and never the stored one."""

from failgraph.graph_schema import one_line
from failgraph.memory.matching.comparison import Comparison
from failgraph.memory.matching.peers import situation_similarity
from failgraph.memory.matching.signatures import Moment

SAME_FINGERPRINT = "The checks find exactly this root cause in this run."
BLAMED_ELSEWHERE = "However, the checks blame something that the earlier run did not show."
PASSED = "However, this run passed."

_ALIKE = 0.5
_MUCH_THE_SAME = 0.8


def reasons_for(comparison: Comparison, *, own_team: bool) -> list[str]:
    if not own_team:
        shared = f"It resembles a failure that team {comparison.entry.exemplar.team} has shared."
        return [shared, f"{_deed(comparison.counterpart.moment)}."] if comparison.counterpart else [shared]
    reasons = [*_for(comparison), *_against(comparison)]
    return reasons or ["It is only loosely like the earlier runs."]


def _for(comparison: Comparison) -> list[str]:
    reasons = []
    if comparison.entry.group == "corrected":
        reasons.append("A person gave this diagnosis to the closest earlier run.")
    if (found := comparison.counterpart) and found.fit >= _ALIKE:
        arguments = " with the very same arguments" if found.same_arguments and found.moment.worked else ""
        how = "as in" if found.fit == 1 else "somewhat like"
        reasons.append(f"{_deed(found.moment)}{arguments}, {how} an earlier run's critical step.")
    if comparison.lacking and comparison.lacking_share >= _ALIKE:
        reasons.append(
            f"Like an earlier run it never calls {comparison.lacking}, which similar passed runs do."
        )
    situation = situation_similarity(comparison.request, comparison.asked)
    if situation >= _ALIKE:
        how = "much the same" if situation >= _MUCH_THE_SAME else "similar"
        reasons.append(f"The request is {how} ({situation:.0%} alike).")
    if comparison.actions >= _ALIKE:
        reasons.append(f"The agent's calls, their order and their errors are {comparison.actions:.0%} alike.")
    if comparison.said >= _ALIKE:
        reasons.append(f"What the agent says is {comparison.said:.0%} alike.")
    return reasons


def _against(comparison: Comparison) -> list[str]:
    reasons = []
    marked = bool(comparison.entry.exemplar.marks)
    found = comparison.counterpart
    if marked and (found is None or found.fit < _ALIKE):
        so_far = " so far" if comparison.partial else ""
        reasons.append(f"However, no step{so_far} is like the earlier run's critical step.")
    if found and found.cleared:
        reasons.append("However, the very same call was sound in another run.")
    if not marked and comparison.extra_change:
        reasons.append("However, it makes a change that the earlier run did not make.")
    if comparison.other_error:
        reasons.append("However, it has an error that the earlier run did not have.")
    return reasons


def _deed(moment: Moment) -> str:
    if moment.kind in ("error", "recovered"):
        return f'Step {moment.step} gets "{one_line(moment.error, 100)}" from {moment.actor}'
    if moment.kind == "message":
        return f"Step {moment.step} is a message from {moment.actor}"
    return f"Step {moment.step} {'repeats a call of' if moment.kind == 'repeat' else 'calls'} {moment.actor}"
