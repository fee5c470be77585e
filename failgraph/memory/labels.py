"""Outcomes and comments that come apart from their run, before it or after."""

from datetime import timedelta

from failgraph.graph_schema import Outcome, Run, TooLarge, now, one_line, stable_id
from failgraph.graph_schema.runs import OutcomeSource
from failgraph.storage import Below, Writer
from failgraph.storage.models import HeldFeedback
from failgraph.traces.sessions import outcome_of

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


def with_thumb(run: Run, outcome: Outcome, name: str) -> Run:
    """Give the outcome to the turn whose trace has that name, or else to the latest.

    A pass that names no turn also overrules the failures that the traces stated. With no name at all it
    is about the whole run, and takes back the thumbs on earlier turns too.
    """
    if not run.turns:
        return run.model_copy(update={"outcome": outcome})
    turns = [turn.model_copy() for turn in run.turns]
    named = [turn for turn in turns if turn.trace_id == name]
    (named or turns)[-1].feedback = outcome
    for turn in named or turns:
        if outcome == "success" and turn.verdict == "failure" and (turn.feedback == "unknown" or not name):
            turn.feedback = outcome
    return run.model_copy(update={"turns": turns, "outcome": outcome_of(turns)})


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


def held_ids(team: str, run: Run) -> dict[str, str]:
    """Under which ids feedback for the run may wait, each with the name that it gave."""
    names = filter(None, [run.external_id, *(turn.trace_id for turn in run.turns)])
    ids = {HeldFeedback.id_for(team, name): name for name in names}
    if run.session:
        ids[HeldFeedback.id_for(team, run.session, session=True)] = run.session
    if run.task:
        ids[held_task_id(team, run.task)] = run.task
    return ids


def held_task_id(team: str, task: str) -> str:
    return stable_id("held task", team, task)


def take_held(tx: Writer, team: str, run: Run) -> tuple[list[tuple[Outcome, str]], list[str]]:
    """The outcomes, each with the name that it gave, and the comments that waited for this run, in order."""
    names = held_ids(team, run)
    found = [
        held
        for held in tx.get_many(HeldFeedback, names).values()
        if held.agent in (None, run.agent) and held.release in (None, run.release)
    ]
    current = sorted(
        (held for held in found if now() - held.received_at < HELD_FOR), key=lambda held: held.received_at
    )
    thumbs: list[tuple[Outcome, str]] = [
        (held.outcome, names[held.id]) for held in current if held.outcome != "unknown"
    ]
    comments = [comment for held in current for comment in held.comments]
    if found:
        tx.delete(HeldFeedback, [held.id for held in found])
    return thumbs, comments
