"""Outcomes and comments that come apart from their run, before it or after."""

from datetime import timedelta

from failgraph.graph_schema import Outcome, Run, TooLarge, now, one_line
from failgraph.graph_schema.nodes import HeldFeedback
from failgraph.graph_schema.runs import OutcomeSource
from failgraph.storage.protocol import Below, Writer

HELD_FOR = timedelta(days=7)
MOST_HELD = 100_000
BY_PERSON: tuple[OutcomeSource, ...] = ("person", "review", "sample")

_COMMENT = "Feedback: "
_MOST_COMMENTS = 10


def with_feedback(run: Run, outcome: Outcome, comments: list[str]) -> Run:
    """Comments join the run's evidence as marked lines, to be told from what it came with."""
    lines = dict.fromkeys([*comments_of(run), *map(one_line, comments)])
    marked = [_COMMENT + line for line in lines][-_MOST_COMMENTS:]
    evidence = "\n".join(filter(None, [without_comments(run).evidence, *marked])) if marked else run.evidence
    return run.model_copy(update={"outcome": outcome, "evidence": evidence})


def comments_of(run: Run) -> list[str]:
    lines = (run.evidence or "").split("\n")
    return [line.removeprefix(_COMMENT) for line in lines if line.startswith(_COMMENT)]


def without_comments(run: Run) -> Run:
    if not run.evidence or _COMMENT not in run.evidence:
        return run
    own = "\n".join(line for line in run.evidence.split("\n") if not line.startswith(_COMMENT))
    return run.model_copy(update={"evidence": own or None})


def limit_held(tx: Writer, team: str) -> None:
    """Drop the feedback whose run never came, and refuse more than can be kept."""
    expired = tx.find(HeldFeedback, team=team, received_at=Below(now() - HELD_FOR))
    tx.delete(HeldFeedback, [held.id for held in expired])
    if tx.count(HeldFeedback, team=team) > MOST_HELD:
        raise TooLarge(
            f"at most {MOST_HELD:,} pieces of feedback can wait for their runs; send the runs first"
        )


def held_ids(team: str, run: Run) -> list[str]:
    names = dict.fromkeys(filter(None, [run.external_id, *(turn.trace_id for turn in run.turns)]))
    sessions = [HeldFeedback.id_for(team, run.session, session=True)] if run.session else []
    return [*sessions, *(HeldFeedback.id_for(team, name) for name in names)]


def take_held(tx: Writer, team: str, run: Run) -> tuple[Outcome, list[str]]:
    """The latest outcome and every comment that waited for this run. They wait no more."""
    found = [
        held
        for held in tx.get_many(HeldFeedback, held_ids(team, run)).values()
        if held.agent in (None, run.agent) and held.release in (None, run.release)
    ]
    if found:
        tx.delete(HeldFeedback, [held.id for held in found])
    current = sorted(
        (held for held in found if now() - held.received_at < HELD_FOR), key=lambda held: held.received_at
    )
    outcomes = [held.outcome for held in current if held.outcome != "unknown"]
    return outcomes[-1] if outcomes else "unknown", [comment for held in current for comment in held.comments]
