"""What answers add up to: the share of runs that match, and how far a classifier can be trusted."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from math import hypot

from failgraph.graph_schema import Record, percent
from failgraph.memory.order import release_order
from failgraph.statistics import Share, interval
from failgraph.storage import Above, Reader
from failgraph.storage.models import AnswerNode, MonitorNode

LEAST_ACCURACY = 0.9
_AUDITS_COUNTED = 300


class MatchRate(Record):
    name: str = ""
    """A release or a day. Empty for all runs, or for those with no release."""
    runs: int
    matches: int
    """Those that were found."""
    estimate: float
    interval: list[float]
    """Low and high, at 90%, for more runs like these. It does not allow for the reader's mistakes."""

    def __str__(self) -> str:
        low, high = map(percent, self.interval)
        return f"{percent(self.estimate)} ({low} to {high})"


def counted_rate(name: str, share: Share) -> MatchRate:
    """Of runs that were all checked."""
    runs, matches = int(share.runs), int(share.cases)
    return MatchRate(name=name, runs=runs, matches=matches, estimate=share.rate, interval=[*interval(share)])


def in_release_order(
    tx: Reader, team: str, agents: Iterable[str], rates: Iterable[MatchRate]
) -> list[MatchRate]:
    """Oldest first, after the runs with no release."""
    order = [name for agent in sorted(agents) for name in release_order(tx, team, agent)]
    return sorted(rates, key=lambda rate: order.index(rate.name) if rate.name in order else -1)


def unranked(run_ids: Iterable[str], answers: Mapping[str, AnswerNode]) -> list[str]:
    """The runs that were not picked as likely. Ids are digests, so their order is a random one."""
    return sorted(run_id for run_id in run_ids if run_id not in answers or answers[run_id].sampled)


def estimated_rates(
    groups: Mapping[str, Sequence[str]], answers: Mapping[str, AnswerNode]
) -> list[MatchRate]:
    """For all the runs, and then for each group. Nothing while the unread runs have no sample."""
    everything = [run_id for run_ids in groups.values() for run_id in run_ids]
    sample = set(takewhile(answers.__contains__, unranked(everything, answers)))
    if not everything or (not sample and len(answers) < len(everything)):
        return []
    missed = Share(sum(answers[run_id].matched for run_id in sample), len(sample)).rate
    rates = []
    for name, run_ids in [("", everything), *groups.items()]:
        found = sum(answers[run_id].matched for run_id in run_ids if run_id in answers)
        unread = sum(run_id not in answers for run_id in run_ids) / len(run_ids)
        estimate = found / len(run_ids) + unread * missed
        # Two doubts add up as variances do: what the unread runs hold, and the luck of these runs as a whole.
        own = [answers[run_id].matched for run_id in run_ids if run_id in sample]
        fewest, most = interval(Share(sum(own), len(own)))
        low, high = interval(Share(estimate * len(run_ids), len(run_ids)))
        below = hypot(estimate - low, unread * max(missed - fewest, 0))
        above = hypot(high - estimate, unread * max(most - missed, 0))
        # A run that gave no usable answer may match too.
        above += sum(bool(answers[run_id].error) for run_id in run_ids if run_id in answers) / len(run_ids)
        bounds = [max(estimate - below, 0), min(estimate + above, 1)]
        rates.append(
            MatchRate(name=name, runs=len(run_ids), matches=found, estimate=estimate, interval=bounds)
        )
    return rates


class Accuracy(Record):
    """A monitor with a classifier, against the LLM on the random audit."""

    runs: int
    matches: int
    missed: int
    wrong: int
    precision: float | None
    recall: float | None

    @property
    def is_poor(self) -> bool:
        """One mistake may be the reader's."""
        pairs = (self.missed, self.recall), (self.wrong, self.precision)
        return any(mistakes > 1 and (share or 0) < LEAST_ACCURACY for mistakes, share in pairs)


def audit_of(tx: Reader, monitor: MonitorNode) -> Accuracy | None:
    """Of its present classifier, or the last that it had. An unclear run is read, so it counts as right."""
    if monitor.trusted_since is None:
        return None
    audits = tx.find(
        AnswerNode,
        *monitor.answers,
        audited=True,
        error=None,
        created_at=Above(monitor.trusted_since),
        order_by="created_at",
        descending=True,
        limit=_AUDITS_COUNTED,
    )
    matches = sum(answer.matched for answer in audits)
    missed = sum(answer.matched and answer.guess is False for answer in audits)
    wrong = sum(not answer.matched and answer.guess is True for answer in audits)
    found = matches - missed
    return Accuracy(
        runs=len(audits),
        matches=matches,
        missed=missed,
        wrong=wrong,
        precision=found / (found + wrong) if found + wrong else None,
        recall=found / matches if matches else None,
    )
