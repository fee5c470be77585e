"""Keep the text of runs. A prompt or a set of tools is kept once, however many runs have it."""

import hashlib
from collections.abc import Iterable, Sequence
from datetime import timedelta
from itertools import takewhile

from pydantic_core import to_json

from failgraph.graph_schema import NotFound, Run, Step, stable_id
from failgraph.storage import Reader, Writer, search
from failgraph.storage.models import AnswerNode, MonitorNode, Prompt, RunNode, RunProfile, ToolSet, Transcript


def save_transcript(tx: Writer, node: RunNode, run: Run) -> None:
    team, agent = node.team, node.agent
    texts = [step.content for step in takewhile(lambda step: step.role == "system", run.steps)]
    bare = run.model_copy(update={"steps": _opening_with(run.steps, [""] * len(texts)), "tools": []})
    transcript = Transcript(id=node.id, team=team, agent=agent, run=bare)
    if texts:
        transcript.prompt_id = _shared_id("prompt", node, texts)
        if not tx.get(Prompt, transcript.prompt_id):
            tx.put(Prompt(id=transcript.prompt_id, team=team, agent=agent, texts=texts))
    if run.tools:
        transcript.tool_set_id = _shared_id("tools", node, run.tools)
        if not tx.get(ToolSet, transcript.tool_set_id):
            tx.put(ToolSet(id=transcript.tool_set_id, team=team, agent=agent, tools=run.tools))
    if node.version > 1:
        search.unindex(tx, tx.get_many(Transcript, [node.id]).values())
    tx.put(transcript)
    search.index(tx, transcript)


def load_runs(tx: Reader, run_ids: Iterable[str]) -> dict[str, Run]:
    """Those that are still stored, by id."""
    transcripts = tx.get_many(Transcript, run_ids)
    prompts = tx.get_many(Prompt, {each.prompt_id for each in transcripts.values() if each.prompt_id})
    tool_sets = tx.get_many(ToolSet, {each.tool_set_id for each in transcripts.values() if each.tool_set_id})
    runs = {}
    for run_id, transcript in transcripts.items():
        run = runs[run_id] = transcript.run.model_copy()
        if prompt := prompts.get(transcript.prompt_id or ""):
            run.steps = _opening_with(run.steps, prompt.texts)
        if tool_set := tool_sets.get(transcript.tool_set_id or ""):
            run.tools = tool_set.tools
    return runs


def load_run(tx: Reader, node: RunNode) -> Run:
    if run := load_runs(tx, [node.id]).get(node.id):
        return run
    raise NotFound(f"run {node.id} has been deleted")


def delete_transcripts(tx: Writer, run_ids: Sequence[str]) -> None:
    """With the prompts and tools that no other run has."""
    transcripts = tx.get_many(Transcript, run_ids).values()
    search.unindex(tx, transcripts)
    tx.delete(Transcript, run_ids)
    prompt_ids = {each.prompt_id for each in transcripts if each.prompt_id}
    tool_set_ids = {each.tool_set_id for each in transcripts if each.tool_set_id}
    tx.delete(Prompt, [one for one in prompt_ids if not tx.find(Transcript, prompt_id=one, limit=1)])
    tx.delete(ToolSet, [one for one in tool_set_ids if not tx.find(Transcript, tool_set_id=one, limit=1)])


def forget_answers(tx: Writer, node: RunNode) -> None:
    """For a run whose steps were rewritten. Monitors check it again, and a person's mark loses its quote."""
    tx.delete_where(AnswerNode, AnswerNode.source != "person", run_id=node.id)
    tx.delete(RunProfile, [node.id])
    for mark in tx.find(AnswerNode, AnswerNode.quote.is_not(None), run_id=node.id):
        mark.quote, tx.deleted_sensitive = None, True
        tx.put(mark)
    for monitor in tx.find(MonitorNode, team=node.team, agent=node.agent):
        monitor.checked_until = min(monitor.checked_until, node.received_at - timedelta(seconds=1))
        monitor.revision += 1
        tx.put(monitor)


def _opening_with(steps: Sequence[Step], texts: Sequence[str]) -> list[Step]:
    opening = (step.model_copy(update={"content": text}) for step, text in zip(steps, texts, strict=False))
    return [*opening, *steps[len(texts) :]]


def _shared_id(prefix: str, node: RunNode, content: object) -> str:
    return stable_id(prefix, node.team, node.agent, hashlib.sha256(to_json(content)).hexdigest())
