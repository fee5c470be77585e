"""What answers add up to: the share of runs that match, and how far a classifier can be trusted."""

from collections.abc import Mapping, Sequence
from itertools import takewhile

from failgraph.graph_schema import Record
from failgraph.releases.counts import percent
from failgraph.statistics import Share, interval
from failgraph.storage.models import AnswerNode

LEAST_ACCURACY = 0.9


class MatchRate(Record):
    name: str = ""
    """A release or a day. Empty for all runs, or for those with no release."""
    runs: int
    matches: int
    """Those that were found."""
    estimate: float
    interval: list[float]
    """Low and high, at 90%. It allows for chance, and not for the reader's mistakes."""

    def __str__(self) -> str:
        low, high = map(percent, self.interval)
        return percent(self.estimate) + f" ({low} to {high})" * (low != high)


def counted_rate(name: str, share: Share) -> MatchRate:
    """Of runs that were all checked. The interval is for the agent's next runs."""
    runs, matches = int(share.runs), int(share.cases)
    return MatchRate(name=name, runs=runs, matches=matches, estimate=share.rate, interval=[*interval(share)])


def unranked(run_ids: Sequence[str], answers: Mapping[str, AnswerNode]) -> list[str]:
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
    overall = Share(sum(answers[run_id].matched for run_id in sample), len(sample))
    rates = []
    for name, run_ids in [("", everything), *groups.items()]:
        found = sum(answers[run_id].matched for run_id in run_ids if run_id in answers)
        unread = sum(run_id not in answers for run_id in run_ids)
        own = [answers[run_id].matched for run_id in run_ids if run_id in sample]
        # Chance acts on the unread runs as well as on the sample, so a few of them widen the interval.
        worth = unread / ((unread + len(own)) or 1)
        low, high = interval(Share(sum(own) * worth, len(own) * worth))
        shares = [
            (found + unread * rate) / len(run_ids)
            for rate in (overall.rate, min(low, overall.rate), max(high, overall.rate))
        ]
        rates.append(
            MatchRate(name=name, runs=len(run_ids), matches=found, estimate=shares[0], interval=shares[1:])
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


def accuracy_of(audits: Sequence[AnswerNode]) -> Accuracy:
    """An unclear run counts as right, since the monitor reads it."""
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
