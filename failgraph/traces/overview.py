"""What was understood of some input, and what would help most to send next."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from pydantic import Field, computed_field

from failgraph.graph_schema import DEFAULT_AGENT, Outcome, Record, Rejection, Run
from failgraph.traces.conversation import DROPPED_NOTE
from failgraph.traces.sessions import join_sessions

_MOST_NAMES = 1_000
_OTHERS = "(others)"
_ENOUGH_OF_EACH_OUTCOME = 30


class Overview(Record):
    """Only counts, so that it stays small however many runs pass through."""

    runs: int = 0
    formats: Counter[str] = Field(default_factory=Counter)
    agents: Counter[str] = Field(default_factory=Counter)
    releases: Counter[str] = Field(default_factory=Counter)
    outcomes: Counter[Outcome] = Field(default_factory=Counter)
    have: Counter[str] = Field(default_factory=Counter)
    """How many of the runs in `formats` have each optional part."""
    steps: Counter[str] = Field(default_factory=Counter)
    """By role, and the number of `calls`."""
    incomplete: int = 0
    to_read: int = 0
    reading_tokens: int = 0
    """The prompt tokens if a model read all of those. Memory and the budget make it less."""
    dropped: Counter[str] = Field(default_factory=Counter)
    """How many things of each kind the readers left out."""
    notes: Counter[str] = Field(default_factory=Counter)
    errors: list[Rejection] = Field(default_factory=list)

    def add(self, run: Run) -> None:
        """Count what was read. Traces may yet be joined into fewer runs, which `count` is told of."""
        _count(self.formats, run.format)
        parts = ("task", "session", "user", "environment", "tags", "tools", "expected", "evidence", "usage")
        self.have.update(part for part in parts if getattr(run, part))
        self.steps.update(step.role for step in run.steps)
        if calls := sum(len(step.tool_calls) for step in run.steps):
            self.have["calls"] += 1
            self.steps["calls"] += calls
        self.incomplete += run.incomplete
        for note in run.notes:
            if dropped := DROPPED_NOTE.fullmatch(note):
                number = int(dropped["number"].replace(",", ""))
                noun = dropped["noun"].removesuffix("s" * (number != 1))
                _count(self.dropped, noun + (dropped["rest"] or ""), number)
            else:
                _count(self.notes, note)

    def count(self, agent: str, release: str | None, outcome: Outcome) -> None:
        self.runs += 1
        self.outcomes[outcome] += 1
        _count(self.agents, agent)
        if release:
            _count(self.releases, release)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def advice(self) -> str | None:
        """The first thing lacking, in the order of how much depends on it."""
        read, passed, failed = self.formats.total(), self.outcomes["success"], self.outcomes["failure"]
        few_outcomes = 2 * (passed + failed) < self.runs and min(passed, failed) < _ENOUGH_OF_EACH_OUTCOME
        needs = (
            (
                5 * self.incomplete > read,
                "Whole messages, since a run is not judged on what it lacks. The notes say how.",
            ),
            (
                few_outcomes,
                "Outcomes, in each run or with `failgraph feedback`. Failures are learned from them, "
                "and no fix counts as held without them.",
            ),
            (
                failed == self.runs > 1,
                "The runs that passed. Rates need them, and a failure is best explained beside a success.",
            ),
            (
                2 * self.releases.total() < self.runs,
                "A release, in each run or with --release. The gate leaves out runs with no release.",
            ),
            (
                2 * self.have["task"] < read and failed > 0,
                "A `task` for each run, so that a failure is compared with passed runs of the same task.",
            ),
            (
                2 * self.have["tools"] < self.have["calls"],
                "The `tools` that the agent had, so that calls are checked against their schemas.",
            ),
            (
                failed > 0 and not self.have["evidence"] and not self.have["expected"],
                "What the evaluation knows of a failure: test output as `evidence`, or `expected`.",
            ),
            (
                2 * self.agents[DEFAULT_AGENT] > self.runs,
                "The agent's name, in each run or with --agent, so that each agent is learned by itself.",
            ),
        )
        return next((advice for lacking, advice in needs if lacking), None)


def overview_of(
    items: Iterable[Run | Rejection], *, join: bool, tokens: Callable[[Run], int] | None = None
) -> Overview:
    """With `join`, the traces of a conversation count as the one run that they would be stored as.

    `tokens` estimates what a reading of a run sends.
    """
    overview = Overview()

    def runs() -> Iterator[Run]:
        for item in items:
            if isinstance(item, Run):
                yield item
            else:
                overview.errors.append(item)

    for run in join_sessions(runs(), overview.errors) if join else runs():
        overview.add(run)
        overview.count(run.agent, run.release, run.outcome)
        if tokens and run.outcome != "success" and not run.diagnosis:
            overview.to_read += 1
            overview.reading_tokens += tokens(run)
    return overview


def _count(counts: Counter[str], name: str, number: int = 1) -> None:
    counts[name if name in counts or len(counts) < _MOST_NAMES else _OTHERS] += number
