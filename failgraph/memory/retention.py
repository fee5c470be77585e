"""Remove runs and agents, with their text and their vectors."""

from collections.abc import Sequence

from failgraph.memory.baselines import withdraw_validation
from failgraph.memory.detectors import forget_features
from failgraph.memory.diagnoses import retire_diagnosis
from failgraph.memory.erasure import erase_words, forget_twins
from failgraph.memory.matching import Matcher
from failgraph.memory.patterns import drop_unused_causes, forget_agent
from failgraph.memory.transcripts import delete_transcripts, load_run
from failgraph.storage import Writer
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
    LiveTrace,
    Model,
    PrunedRun,
    Release,
    RootCause,
    RunAlias,
    RunNode,
    Tally,
    Task,
    TaskDomain,
    Tool,
    Validation,
)
from failgraph.storage.tallies import count, drop_empty_tallies


def delete_runs(
    tx: Writer, matcher: Matcher, team: str, nodes: Sequence[RunNode], *, for_good: bool = False
) -> None:
    """As if the runs had never been sent. With `for_good`, no pull or late span brings their traces back."""
    if for_good:
        traces = {node.external_id: node.agent for node in nodes}
        traces |= {one.trace_id: one.agent for one in tx.find(RunAlias, run_id=[node.id for node in nodes])}
        for trace_id, agent in traces.items():
            if trace_id:
                tx.put(DeletedTrace(id=DeletedTrace.id_for(team, trace_id), team=team, agent=agent))
    for node in nodes:
        retire_diagnosis(tx, node)
        withdraw_validation(tx, node)
        count(tx, node, -1)
    drop_empty_tallies(tx, nodes)
    erase_words(tx, team, _remove_runs(tx, matcher, team, nodes))
    tx.delete_where(RunAlias, run_id=[node.id for node in nodes])
    for agent in {node.agent for node in nodes}:
        _drop_unused(tx, team, agent)
    _replace_prompts(tx, {node.config_id for node in nodes})


def prune_runs(tx: Writer, matcher: Matcher, team: str, nodes: Sequence[RunNode]) -> None:
    """Tallies and baselines keep counting the runs, so trends and learned rules stay as they are."""
    tx.put(*(PrunedRun(id=node.id, team=team, agent=node.agent) for node in nodes))
    diagnoses = _remove_runs(tx, matcher, team, nodes)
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


def delete_live_traces(tx: Writer, trace_ids: list[str]) -> None:
    tx.delete(LiveTrace, trace_ids)


def _remove_runs(tx: Writer, matcher: Matcher, team: str, nodes: Sequence[RunNode]) -> list[DiagnosisNode]:
    """Returns the diagnoses that went with them."""
    run_ids = [node.id for node in nodes]
    diagnoses = tx.find(DiagnosisNode, run_id=run_ids)
    matcher.forget(tx, run_ids)
    forget_twins(tx, run_ids)
    forget_features(tx, nodes)
    tx.delete(DiagnosisNode, [diagnosis.id for diagnosis in diagnoses])
    names = {node.external_id for node in nodes} | {one.trace_id for one in tx.find(RunAlias, run_id=run_ids)}
    traces = tx.get_many(LiveTrace, [LiveTrace.id_for(team, name) for name in names if name])
    delete_live_traces(tx, [trace.id for trace in traces.values() if trace.run_id in run_ids])
    delete_transcripts(tx, run_ids)
    tx.delete(Validation, run_ids)
    tx.delete(RunNode, run_ids)
    for task in tx.get_many(Task, {node.task_id for node in nodes if node.task_id}).values():
        if not tx.find(RunNode, team=team, agent=task.agent, task=task.name, limit=1):
            tx.delete(Task, [task.id])
    return diagnoses


def _replace_prompts(tx: Writer, config_ids: set[str]) -> None:
    """A config keeps its first run's prompt, and one that is filled in may name that run's user."""
    for config in tx.get_many(AgentConfig, config_ids).values():
        if config.template:
            left = tx.find(
                RunNode,
                team=config.team,
                agent=config.agent,
                config_id=config.id,
                limit=1,
                order_by="received_at",
            )
            config.system_prompt = load_run(tx, left[0]).system_prompt if left else config.template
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
