"""Runs as a question sees them: their hashed words, and how near their passages come to it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from failgraph.checks.questions import step_text
from failgraph.detection.linear import Columns, hash_tokens, pack_columns, unpack_columns
from failgraph.graph_schema import Run, stable_id
from failgraph.memory.embeddings import Embedder, Vectors
from failgraph.memory.transcripts import load_runs
from failgraph.storage import Store
from failgraph.storage.models import AnswerNode, DiagnosisNode, RunNode, RunProfile
from failgraph.text import name_words, stems

FIELDS = {"tool": 2, "failed": 1.5, "call": 1.5, "reading": 1.5, "user": 1, "assistant": 1, "result": 0.5}
"""Where a word can stand, and how much it says there about what happened."""
_MOST_WORDS = 5000
_PASSAGES, _PASSAGE_LENGTH = 10, 160
_NO_COLUMNS = np.empty(0, np.uint32)


class Example(NamedTuple):
    """A run as one question sees it."""

    columns: Columns
    nearness: float
    """The cosine of its nearest passage."""
    quoted: Columns = _NO_COLUMNS
    """Those of its columns that its answer quotes."""


class Examples:
    """Makes them for one question, and remembers them."""

    def __init__(self, store: Store, embedder: Embedder, team: str, question: str) -> None:
        self._store, self._embedder, self._team, self._question = store, embedder, team, question
        self._made: dict[str, Example] = {}
        self._quoted: dict[str, Columns] = {}

    def unread(self, run_ids: Sequence[str]) -> list[Example]:
        for run_id, profile in self._profiles([one for one in run_ids if one not in self._made]).items():
            vectors = np.frombuffer(profile.vectors, np.float16).reshape(-1, len(self._vector))
            self._made[run_id] = Example(unpack_columns(profile.columns), float(max(vectors @ self._vector)))
        return [self._made.get(run_id, Example(_NO_COLUMNS, 0.0)) for run_id in run_ids]

    def read(self, answers: Sequence[AnswerNode]) -> list[tuple[Example, bool]]:
        """Each with whether it matched."""
        examples = self.unread([answer.run_id for answer in answers])
        return [
            (example._replace(quoted=self._quoted_by(answer)), answer.matched)
            for example, answer in zip(examples, answers, strict=True)
        ]

    @cached_property
    def _vector(self) -> Vectors:
        vector: Vectors = self._embedder.embed([self._question])[0]
        return vector

    def _quoted_by(self, answer: AnswerNode) -> Columns:
        if answer.matched and answer.step and answer.quote and answer.run_id not in self._quoted:
            run = self._load(answer.run_id)
            if run and answer.step <= len(run.steps):
                self._quoted[answer.run_id] = step_columns(run, answer.step, answer.quote)
        return self._quoted.get(answer.run_id, _NO_COLUMNS)

    def _profiles(self, run_ids: Sequence[str]) -> dict[str, RunProfile]:
        """They are stored, since embedding is the slow part and serves every question."""
        with self._store.read() as tx:
            nodes, profiles = tx.get_many(RunNode, run_ids), tx.get_many(RunProfile, run_ids)
            diagnoses = tx.get_many(DiagnosisNode, [node.diagnosis_id or "" for node in nodes.values()])
        fresh = {}
        for node in nodes.values():
            diagnosis = diagnoses.get(node.diagnosis_id or "")
            is_read = diagnosis and diagnosis.source != "rules"
            reading = f"{diagnosis.mechanism or ''} {diagnosis.root_cause}" if diagnosis and is_read else ""
            stamp = stable_id("profile", self._embedder.name, node.step_count, reading)
            is_current = node.id in profiles and profiles[node.id].stamp == stamp
            if not is_current and (run := self._load(node.id)):
                fresh[node.id] = RunProfile(
                    id=node.id,
                    team=node.team,
                    agent=node.agent,
                    stamp=stamp,
                    columns=pack_columns(run_columns(run, reading)),
                    vectors=self._embedder.embed(passages(run, reading)).astype("float16").tobytes(),
                )
        if fresh:
            with self._store.write(self._team) as writer:
                for node in writer.get_many(RunNode, fresh).values():
                    if node.version == nodes[node.id].version:
                        writer.put(fresh[node.id].model_copy())
        return profiles | fresh

    def _load(self, run_id: str) -> Run | None:
        with self._store.read() as tx:
            return load_runs(tx, [run_id]).get(run_id)


def run_columns(run: Run, reading: str) -> Columns:
    """Without the system prompt, which tells what might happen and not what did."""
    fields = defaultdict(set, reading=stems(reading))
    for step in run.steps:
        if step.role == "tool" and step.is_error:
            fields["failed"] |= _stems(f"failed error {step.tool_name or ''} {step.content[:200]}")
            fields["failed"].add(f"{step.tool_name}()")
        if step.role != "system":
            fields["result" if step.role == "tool" else step.role] |= stems(step.content)
        for call in step.tool_calls:
            fields["tool"] |= {f"{call.name}()", *_stems(call.name)}
            fields["call"] |= _stems(call.written_arguments.replace("\\n", " "))
    hashed = (hash_tokens(block, fields[name], _MOST_WORDS) for block, name in enumerate(FIELDS))
    return np.array(sorted(column for block in hashed for column in block), np.uint32)


def step_columns(run: Run, step: int, quote: str) -> Columns:
    """The quote's words where they stand, and the tools of its step."""
    own = run.steps[step - 1]
    names = {f"{name}()" for name in (own.tool_name, *(call.name for call in own.tool_calls))}
    wanted = np.ravel([_in_each_field(word) for word in _stems(quote) | names])
    return np.intersect1d(run_columns(run.model_copy(update={"steps": [own]}), ""), wanted).astype(np.uint32)


def passages(run: Run, reading: str) -> list[str]:
    """What is embedded: the reading, each tool that was called, and steps from the first to the last."""
    calls = {call.name: call for step in run.steps for call in step.tool_calls}
    tools = [f"{' '.join(name_words(name))} {call.written_arguments[:40]}" for name, call in calls.items()]
    said = [step_text(step) for step in run.steps if step.role in ("user", "assistant")]
    chosen = [reading, *tools[-_PASSAGES // 2 :]]
    chosen += [said[round(place)] for place in np.linspace(0, len(said) - 1, _PASSAGES - len(chosen)) if said]
    return [text[:_PASSAGE_LENGTH] for text in dict.fromkeys(chosen) if text] or [""]


def question_columns(question: str) -> Columns:
    """A row for each word."""
    rows = [_in_each_field(word) for word in sorted(stems(question)) or [""]]
    return np.array(rows, np.uint32)


def _in_each_field(word: str) -> list[int]:
    return [next(iter(hash_tokens(block, [word], 1))) for block in range(len(FIELDS))]


def _stems(code: str) -> set[str]:
    return stems(f"{code} {' '.join(name_words(code))}")
