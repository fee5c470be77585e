"""Remove runs and agents, with their text and their vectors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, and_, or_

from failgraph.graph_schema import Run, stable_id
from failgraph.memory.baselines import withdraw_validation
from failgraph.memory.detectors import forget_features
from failgraph.memory.diagnoses import retire_diagnosis
from failgraph.memory.erasure import erase_words, forget_twins
from failgraph.memory.matching import forget_exemplars
from failgraph.memory.patterns import drop_unused_causes, forget_agent
from failgraph.memory.transcripts import delete_transcripts, load_run, load_runs
from failgraph.storage import Writer
from failgraph.storage.columns import one_of
from failgraph.storage.models import (
    NODE_KINDS,
    Agent,
    AgentConfig,
    AgentNode,
    BaselineNode,
    ConfigChange,
    DeletedTrace,
    DiagnosisNode,
    FixNode,
    HeldFeedback,
    LiveTrace,
    LlmReply,
    Model,
    PrunedRun,
    ReadingNode,
    Release,
    RootCause,
    RuleEvent,
    RunAlias,
    RunNode,
    SessionSecret,
    Tally,
    Task,
    TaskDomain,
    Tool,
    Validation,
    name_key,
)
from failgraph.storage.tallies import count, drop_empty_tallies, keep_sampled_reading


@dataclass(frozen=True)
class Owner:
    """Whose traces are to be erased, by their names as they are stored."""

    traces: Sequence[str] = ()
    sessions: Sequence[str] = ()
    users: Sequence[str] = ()
    """With these, a session counts only for what names no user."""
    agent: str | None = None

    def clause(self, kind: type[LiveTrace | RuleEvent | PrunedRun], team: str) -> ColumnElement[bool]:
        plain, columns = kind is LiveTrace, kind.__table__.c
        named = ("trace_id", "session", "user") if plain else ("trace_key", "session_key", "user_key")
        trace, session, user = (
            one_of(columns[column], names if plain else [name_key(team, name) for name in names])
            for column, names in zip(named, (self.traces, self.sessions, self.users), strict=True)
        )
        theirs = or_(trace, user, session & columns[named[2]].is_(None) if self.users else session)
        return and_(theirs, columns.agent == self.agent) if self.agent else theirs


def delete_runs(
    tx: Writer, team: str, nodes: Sequence[RunNode], *, for_good: bool = False, replaced: bool = False
) -> None:
    """As if the runs had never been sent.

    With `for_good` they are erased: no log or cache quotes them, and no pull or late span brings them back.
    `replaced` says that others are about to take their place.
    """
    if for_good:
        traces = {node.external_id or node.id: node.agent for node in nodes}
        aliases = tx.find(RunAlias, run_id=[node.id for node in nodes])
        traces |= {one.trace_id: one.agent for one in aliases if one.trace_id}
        tx.put(
            *(
                DeletedTrace(id=DeletedTrace.id_for(team, name), team=team, agent=traces[name])
                for name in traces
            )
        )
        _attribute_log(tx, team, nodes)
        tx.delete_where(RuleEvent, trace_key=[name_key(team, name) for name in traces])
        tx.delete(HeldFeedback, [HeldFeedback.id_for(team, name) for name in traces])
        _forget_replies(tx, team)
    for node in nodes:
        retire_diagnosis(tx, node)
        withdraw_validation(tx, node)
        count(tx, node, -1)
    drop_empty_tallies(tx, nodes)
    erase_words(tx, team, _remove_runs(tx, team, nodes), replaced=replaced)
    tx.delete_where(RunAlias, run_id=[node.id for node in nodes])
    for agent in {node.agent for node in nodes}:
        _drop_unused(tx, team, agent)
    _replace_prompts(tx, {node.config_id for node in nodes}, replaced=replaced)


def prune_runs(tx: Writer, team: str, nodes: Sequence[RunNode]) -> None:
    """Tallies and baselines keep counting the runs, so trends and learned rules stay as they are."""
    _attribute_log(tx, team, nodes)
    readings = tx.get_many(ReadingNode, [node.id for node in nodes if node.outcome == "unknown"])
    for node in nodes:
        if (reading := readings.get(node.id)) and reading.random:
            keep_sampled_reading(tx, node, "failure" if node.inferred_failure else reading.outcome)
    diagnoses = _remove_runs(tx, team, nodes)
    for node in nodes:
        causes = {one.root_cause_id for one in diagnoses if one.run_id == node.id and one.root_cause_id}
        pruned = PrunedRun(
            id=node.id, team=team, agent=node.agent, config_id=node.config_id, cause_ids=sorted(causes)
        )
        tx.put(pruned.attribute(node.external_id or node.id, node.session, node.user))
    drop_unused_causes(tx, team, {one.root_cause_id for one in diagnoses if one.root_cause_id})


def delete_agent(tx: Writer, agent: Agent) -> None:
    """Remove what is left of an agent once its runs are deleted."""
    team = agent.team
    for kind in NODE_KINDS:
        if issubclass(kind, AgentNode):
            tx.delete_where(kind, team=team, agent=agent.name)
    tx.delete(Agent, [agent.id])
    forget_agent(tx, team, agent.name)
    configs, tallies = tx.find(AgentConfig, team=team), tx.find(Tally, team=team)
    changes = tx.find(ConfigChange, team=team)
    linked = {cause.tool_id for cause in tx.find(RootCause, team=team)}
    linked |= {change.tool_id or change.model_id for change in changes}
    for named, used in (
        (Model, {config.model for config in configs}),
        (Tool, {tool.name for config in configs for tool in config.tools}),
        (TaskDomain, {tally.domain for tally in tallies}),
    ):
        nodes: Sequence[Model | Tool | TaskDomain] = tx.find(named, team=team)
        tx.delete(named, [node.id for node in nodes if node.name not in used and node.id not in linked])


def erase_traces(tx: Writer, team: str, owner: Owner) -> int:
    """Erase what is theirs and is no stored run, and return how many things that was.

    That is spans and feedback that wait, entries of the guard's log, and the words of pruned runs.
    """
    live = tx.find(LiveTrace, owner.clause(LiveTrace, team), team=team, run_id=None)
    names = [*owner.traces, *(trace.trace_id for trace in live)]
    sessions = {*owner.sessions, *(trace.session for trace in live if trace.session and owner.users)}
    held = [HeldFeedback.id_for(team, name) for name in names]
    held += [HeldFeedback.id_for(team, session, session=True) for session in sessions]
    tx.put(
        *(
            DeletedTrace(id=DeletedTrace.id_for(team, one.trace_id), team=team, agent=one.agent)
            for one in live
        )
    )
    tx.delete(LiveTrace, [trace.id for trace in live])
    erased = len(live) + tx.delete_where(HeldFeedback, id=held)
    erased += tx.delete_where(RuleEvent, owner.clause(RuleEvent, team))

    pruned = tx.find(
        PrunedRun, or_(owner.clause(PrunedRun, team), one_of(PrunedRun.id, owner.traces)), team=team
    )
    erase_words(tx, team, [], pruned)
    config_ids = {run.config_id for run in pruned if run.config_id}
    tx.put(*(PrunedRun(id=run.id, team=team, agent=run.agent) for run in pruned))
    _replace_prompts(tx, config_ids)
    if not owner.agent:
        tx.delete_where(SessionSecret, session_key=[name_key(team, session) for session in sessions])
    _forget_replies(tx, team)
    tx.deleted_sensitive = True
    return erased + len(pruned)


def _forget_replies(tx: Writer, team: str) -> None:
    """Any prompt may have quoted an erased run, as a passed twin or through a pattern's words."""
    tx.delete_where(LlmReply, team=team)


def log_keys(team: str, run: Run) -> Iterator[tuple[str | None, str]]:
    """For each of the assistant's steps, digests of what the user had said and of each call or the reply."""
    request = None
    for step in run.steps:
        if step.role == "user":
            request = stable_id("request", team, request, step.content)
        elif step.role == "assistant":
            for act in [(call.name, call.arguments) for call in step.tool_calls] or [(step.content, {})]:
                yield request, stable_id("step", team, act)


def _attribute_log(tx: Writer, team: str, nodes: Sequence[RunNode]) -> None:
    """Mark the guard's entries about these runs as theirs, while the runs' words can still tell."""
    runs = load_runs(tx, [node.id for node in nodes]) if tx.find(RuleEvent, team=team, limit=1) else {}
    for node in nodes:
        if keys := [*log_keys(team, runs[node.id])] if node.id in runs else None:
            requests, steps = {request for request, _ in keys if request}, {step for _, step in keys}
            same = one_of(RuleEvent.request_key, requests) | one_of(RuleEvent.step_key, steps)
            for event in tx.find(RuleEvent, same):
                if not node.user or event.user_key in (None, name_key(team, node.user)):
                    tx.put(event.attribute(node.external_id or node.id, node.session, node.user))


def _remove_runs(tx: Writer, team: str, nodes: Sequence[RunNode]) -> list[DiagnosisNode]:
    """Returns the diagnoses that went with them."""
    run_ids = [node.id for node in nodes]
    diagnoses = tx.find(DiagnosisNode, run_id=run_ids)
    forget_exemplars(tx, run_ids)
    forget_twins(tx, run_ids)
    forget_features(tx, nodes)
    tx.delete(DiagnosisNode, [diagnosis.id for diagnosis in diagnoses])
    names = {node.external_id for node in nodes} | {one.trace_id for one in tx.find(RunAlias, run_id=run_ids)}
    traces = tx.get_many(LiveTrace, [LiveTrace.id_for(team, name) for name in names if name])
    tx.delete(LiveTrace, [trace.id for trace in traces.values() if trace.run_id in run_ids])
    delete_transcripts(tx, run_ids)
    tx.delete(Validation, run_ids)
    tx.delete(RunNode, run_ids)
    for task in tx.get_many(Task, {node.task_id for node in nodes if node.task_id}).values():
        if not tx.find(RunNode, team=team, agent=task.agent, task=task.name, limit=1):
            tx.delete(Task, [task.id])
    return diagnoses


def _replace_prompts(tx: Writer, config_ids: set[str], *, replaced: bool = False) -> None:
    """A config keeps its first run's prompt, which may name that run's user."""
    for config in tx.get_many(AgentConfig, config_ids).values():
        may_vary = config.template or config.name
        if replaced and not may_vary:
            continue
        own: dict[str, Any] = {"team": config.team, "agent": config.agent, "config_id": config.id}
        if left := tx.find(RunNode, **own, limit=1, order_by="received_at"):
            config.system_prompt = load_run(tx, left[0]).system_prompt
        elif may_vary or not tx.find(PrunedRun, **own, limit=1):
            config.system_prompt = config.template or ""
        tx.put(config)


def _drop_unused(tx: Writer, team: str, agent: str) -> None:
    """Drop the tallies, configs and releases that no run or fix refers to any more."""
    tallies = tx.find(Tally, team=team, agent=agent)
    tx.delete(Tally, [tally.id for tally in tallies if not tally.runs])
    configs = {tally.config_id for tally in tallies if tally.runs}
    unused = [
        config.id for config in tx.find(AgentConfig, team=team, agent=agent) if config.id not in configs
    ]
    tx.delete(AgentConfig, unused)
    tx.delete(BaselineNode, unused)
    releases = {tally.release for tally in tallies if tally.runs}
    releases |= {fix.release for fix in tx.find(FixNode, team=team, agent=agent)}
    # A candidate stays, since its next runs may be on their way and must not arrive as shipped.
    shipped = [release for release in tx.find(Release, team=team, agent=agent) if not release.candidate]
    tx.delete(Release, [release.id for release in shipped if release.name not in releases])
