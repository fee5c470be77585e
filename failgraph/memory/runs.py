"""Store runs, and keep the tallies in step with them."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from failgraph.graph_schema import Conflict, NotFound, Run, Step, one_line, stable_id
from failgraph.graph_schema.runs import OutcomeSource
from failgraph.memory.agents import ensure, ensure_agent, ensure_config, ensure_named, ensure_release
from failgraph.memory.labels import (
    BY_PERSON,
    comments_of,
    take_held,
    with_feedback,
    with_thumb,
    without_comments,
)
from failgraph.memory.transcripts import forget_answers, load_run, save_transcript
from failgraph.storage import Above, Reader, Store, Writer
from failgraph.storage.models import RunAlias, RunNode, Task, TaskDomain
from failgraph.storage.tallies import costs_of, count, ensure_tally, note_arrival, tools_called

Admission = Literal["created", "updated", "unchanged"]

_PAGE = 200
_SHORTEST_REQUEST, _REQUEST_CHARACTERS = 25, 160
_FACTS = (
    "outcome", "diagnosis", "model", "domain", "config", "tools", "task", "session", "user", "environment",
    "expected", "evidence",
)  # fmt: skip


def run_id(team: str, run: Run) -> str:
    identity = ("id", run.external_id) if run.external_id else ("content", run.content_id)
    return stable_id("run", team, run.agent, run.release, identity)


def require_run(tx: Reader, team: str, node_id: str) -> RunNode:
    """The run with our id, or the only one with the caller's, which may be that of any of its traces."""
    node = tx.get(RunNode, node_id)
    if node and node.team == team:
        return node
    named = tx.find(RunNode, team=team, external_id=node_id, limit=2)
    if not named:
        aliases = tx.find(RunAlias, team=team, trace_id=node_id, limit=2)
        named = [*tx.get_many(RunNode, [alias.run_id for alias in aliases]).values()]
    if len(named) > 1:
        raise Conflict(f"several runs have the id {node_id!r}; use Failgraph's id, such as {named[0].id}")
    if not named:
        raise NotFound(f"no run has the id {node_id!r}")
    return named[0]


def walk_runs(store: Store, where: Mapping[str, Any]) -> Iterator[list[RunNode]]:
    """Every matching run, a page a transaction, so that the caller can write in between."""
    last = ""
    while True:
        with store.read() as tx:
            page = tx.find(RunNode, limit=_PAGE, id=Above(last), **where)
        if not page:
            return
        last = page[-1].id
        yield page


def admit(tx: Writer, team: str, run: Run, *, replace: bool = False) -> tuple[RunNode, Admission]:
    """Store a new run, or add what is new in it to the stored one. Raises `Conflict` and stores nothing.

    With `replace`, it takes the stored one's place as it is, as when a late span fills a gap.
    """
    stored = tx.get(RunNode, run_id(team, run))
    thumbs, comments = take_held(tx, team, run)
    source: OutcomeSource = "sent"
    if stored:
        before, source = load_run(tx, stored), stored.outcome_source
        comments = [*comments_of(before), *comments]
        # A thumb that a turn holds is in the outcome already. Older stores kept it on the run alone.
        on_run = replace and source == "feedback" and all(turn.feedback == "unknown" for turn in before.turns)
        if stored.outcome != "unknown" and (source in BY_PERSON or on_run):
            run = run.model_copy(update={"outcome": stored.outcome})
        run = run if replace else _merge(without_comments(before), without_comments(run))
    # Feedback overrules what was only read off a trace, such as an error status.
    if thumbs and source not in BY_PERSON and (run.outcome == "unknown" or run.turns):
        source = "feedback"
        for outcome, name in thumbs:
            run = with_thumb(run, outcome, name)
    if comments:
        run = with_feedback(run, run.outcome, comments)
    if stored is None:
        return _save(tx, team, run, source), "created"
    node = relabel(tx, stored, run, source, before)
    return node, "unchanged" if node is stored else "updated"


def relabel(tx: Writer, stored: RunNode, run: Run, source: OutcomeSource, before: Run) -> RunNode:
    """Put `run` in the place of `before`, whatever their outcomes. If they differ, it is left pending."""
    source = "sent" if run.outcome == "unknown" else source
    if run == before and source == stored.outcome_source:
        return stored
    if run.steps[: len(before.steps)] != before.steps:
        forget_answers(tx, stored)
    count(tx, stored, -1)
    return _save(tx, stored.team, run, source, stored)


def _save(tx: Writer, team: str, run: Run, source: OutcomeSource, earlier: RunNode | None = None) -> RunNode:
    ensure_agent(tx, team, run.agent)
    config = ensure_config(tx, team, run)
    node = RunNode(
        id=run_id(team, run),
        team=team,
        agent=run.agent,
        external_id=run.external_id,
        release=run.release,
        model=run.model,
        domain=run.domain,
        task=run.task,
        session=run.session,
        user=run.user,
        environment=run.environment,
        tags=run.tags,
        outcome=run.outcome,
        outcome_source=source,
        step_count=len(run.steps),
        costs=costs_of(run),
        tools_called=tools_called(run),
        started_at=run.started_at,
        request=request_of(run),
        release_id=ensure_release(tx, team, run.agent, run.release).id if run.release else None,
        domain_id=ensure_named(tx, TaskDomain, team, run.domain).id if run.domain else None,
        config_id=config.id,
        tally_id=ensure_tally(tx, team, run, config.id).id,
    )
    if run.task:
        node.task_id = Task.id_for(team, run.agent, run.task)
        ensure(tx, Task(id=node.task_id, team=team, agent=run.agent, name=run.task))
    if earlier:
        node.version, node.diagnosis_id = earlier.version + 1, earlier.diagnosis_id
        if node.step_count <= earlier.step_count:  # a run that goes on is as young as its latest step
            node.received_at = earlier.received_at
    tx.put(node)
    save_transcript(tx, node, run)
    count(tx, node, 1)
    note_arrival(tx, node)
    return node


def request_of(run: Run) -> str:
    """What a list shows of a run. A greeting is followed by the user's next words."""
    asked = ""
    for step in run.steps:
        if step.role == "user" and len(asked) < _SHORTEST_REQUEST:
            asked += f" {step.content[: 2 * _REQUEST_CHARACTERS]}"
    return one_line(asked, _REQUEST_CHARACTERS)


def _merge(stored: Run, sent: Run) -> Run:
    """The longer of the two, with the facts of both."""
    for old, new in zip(stored.steps, sent.steps, strict=False):
        if _substance(old) != _substance(new):
            raise Conflict(f"run {_name(sent)} is already stored, and its step {old.index} differs")
    facts: dict[str, object] = {"tags": stored.tags | sent.tags, "usage": sent.usage or stored.usage}
    for field in _FACTS:
        old, new = getattr(stored, field), getattr(sent, field)
        known = [value for value in (old, new) if value and value != "unknown"]
        if len(known) == 2 and old != new:
            raise Conflict(f"run {_name(sent)} is already stored, and differs in its {field}")
        facts[field] = known[0] if known else old
    return (sent if len(sent.steps) > len(stored.steps) else stored).model_copy(update=facts)


def _substance(step: Step) -> object:
    calls = [(call.name, call.arguments, call.malformed_arguments) for call in step.tool_calls]
    return step.role, step.agent, step.content, step.is_error, calls


def _name(run: Run) -> str:
    return repr(run.external_id) if run.external_id else "without an id"
