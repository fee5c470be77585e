"""Join thumbs, scores and comments to their runs, or hold them until the runs come."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, FiniteFloat, ValidationError, model_validator

from failgraph.graph_schema import Conflict, InvalidInput, Outcome, Record, Rejection, Run, TooLarge, now
from failgraph.memory.labels import BY_PERSON, held_task_id, limit_held, with_feedback, with_thumb
from failgraph.memory.runs import relabel
from failgraph.memory.transcripts import load_run
from failgraph.service.detect.retraining import train_if_due
from failgraph.service.ingest.pipeline import Pipeline, schedule
from failgraph.service.ingest.reading import read_runs
from failgraph.service.ingest.sources import PerRun
from failgraph.service.investigate.run_views import RunSummary, summaries
from failgraph.service.operations import Name, Prose, operation
from failgraph.service.runtime import TeamScope
from failgraph.storage import Reader, Writer
from failgraph.storage.models import HeldFeedback, RunAlias, RunNode
from failgraph.traces import known_outcome
from failgraph.traces.files.feedback import read_outcomes

MOST_AT_ONCE = 1_000

_PAGE = 200
_MOST_FILE_BYTES = 50_000_000
_TRACE_ID = re.compile(r"[0-9a-f]{32}", re.IGNORECASE)
_THUMBS: dict[str, Outcome] = {
    **dict.fromkeys(["up", "thumbs_up", "thumb_up", "👍", "yes", "good", "positive", "1"], "success"),
    **dict.fromkeys(
        ["down", "thumbs_down", "thumb_down", "👎", "no", "bad", "negative", "0", "-1"], "failure"
    ),
}


def _read_outcome(value: object) -> Outcome:
    word = re.sub(r"[\s-]{1,8}(?=[a-z])", "_", str(value).strip().lower())
    if outcome := _THUMBS.get(word) or known_outcome(word):
        return outcome
    raise ValueError(f"{str(value)[:40]!r} is no outcome; use success or failure, or up or down")


Thumb = Annotated[str | bool | int, BeforeValidator(_read_outcome)]
"""`success` or `failure`, or another word for one, such as `up`, `pass` or `false`."""
Id = Annotated[
    Name, BeforeValidator(lambda value: str(value).strip() if type(value) in (int, str) else value)
]


class FeedbackItem(Record):
    """About one run, named by one of `run`, `trace`, `session` and `task`."""

    run: Id | None = None
    """Failgraph's id, or the caller's."""
    trace: Id | None = None
    """Stands for that turn of its conversation."""
    session: Id | None = None
    """Stands for the session's latest turn."""
    task: Id | None = None
    """Stands for the only run of that task."""
    agent: Name | None = None
    release: Name | None = None
    """With `agent`, tells apart the runs that share an id."""
    outcome: Thumb | None = None
    score: FiniteFloat | None = None
    pass_score: FiniteFloat | None = None
    """The least score that passes. Without it, scores run up to 1 and pass from 0.5."""
    comment: Prose | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if sum(name is not None for name in (self.run, self.trace, self.session, self.task)) != 1:
            raise ValueError("feedback needs one of run, trace, session and task")
        if self.outcome in (None, "unknown"):
            if self.score is None and not (self.comment or "").strip():
                raise ValueError("feedback needs an outcome, a score or a comment")
            if self.score is not None and self.pass_score is None and not -1 <= self.score <= 1:
                raise ValueError(
                    f"the score {self.score:g} is not from -1 to 1; give pass_score, the least that passes"
                )
        return self

    def redacted(self, redact: Callable[[str], str]) -> Self:
        texts = self.model_dump(include={"session", "task", "comment"}, exclude_none=True)
        return self.model_copy(update={field: redact(text) for field, text in texts.items()})

    @property
    def name(self) -> str:
        return self.run or self.trace or self.session or self.task or ""

    @property
    def verdict(self) -> Outcome:
        if self.outcome not in (None, "unknown"):
            return _read_outcome(self.outcome)
        if self.score is None:
            return "unknown"
        return "success" if self.score >= (0.5 if self.pass_score is None else self.pass_score) else "failure"


class FeedbackReceipt(Record):
    name: str
    """The id or session that it named."""
    status: Literal["joined", "waiting", "overruled", "ambiguous"]
    """`overruled` means that the run keeps another outcome, which came with it or from a person."""
    outcome: Outcome
    """What the feedback says."""
    run: RunSummary | None = None
    detail: str = ""


class FeedbackReceipts(PerRun):
    receipts: list[FeedbackReceipt] = Field(default_factory=list)


class Feedback(TeamScope):
    @operation("POST", "/feedback", "send_feedback", deferred=lambda receipt: receipt.status == "waiting")
    def send(
        self,
        *,
        run: Id | None = None,
        trace: Id | None = None,
        session: Id | None = None,
        task: Id | None = None,
        outcome: Thumb | None = None,
        score: FiniteFloat | None = None,
        pass_score: FiniteFloat | None = None,
        comment: Prose | None = None,
        agent: Name | None = None,
        release: Name | None = None,
        wait: bool = True,
    ) -> FeedbackReceipt:
        """Give a run a thumb, a score or a comment. Feedback that comes before its run waits for a week."""
        names = {"run": run, "trace": trace, "session": session, "task": task}
        names |= {"agent": agent, "release": release}
        said = {"outcome": outcome, "score": score, "pass_score": pass_score, "comment": comment or None}
        (receipt,) = self.send_many([feedback_item({**names, **said})], wait=wait).receipts
        if receipt.status == "ambiguous":
            raise Conflict(receipt.detail)
        return receipt

    @operation("POST", "/feedback/batch", "send_feedback_batch", slow=True)
    def send_many(
        self, items: Annotated[list[FeedbackItem], Field(max_length=MOST_AT_ONCE)], *, wait: bool = True
    ) -> FeedbackReceipts:
        """A receipt for each item, in order. Later feedback on a turn replaces earlier feedback."""
        return FeedbackReceipts(receipts=self.join(items, wait=wait))

    def send_file(
        self,
        file: str | os.PathLike[str] | bytes,
        *,
        pass_score: float | None = None,
        agent: str | None = None,
        release: str | None = None,
    ) -> FeedbackReceipts:
        """Join a CSV or JSON Lines file by id. A bad row is in `errors`, and stops nothing."""
        result, rows = FeedbackReceipts(), []
        options = {"pass_score": pass_score, "agent": agent, "release": release}
        given = {name: value for name, value in options.items() if value is not None}
        for row in read_outcomes(*_read_file(file)):
            if isinstance(row, Rejection):
                result.errors.append(row)
                continue
            place, fields = row
            try:
                rows.append((place, feedback_item(fields | given)))
            except InvalidInput as error:
                result.errors.append(Rejection(place=place, detail=str(error)))
        scores = [item.score for _, item in rows if item.outcome is None and item.score is not None]
        if scores and any("pass_score" in error.detail for error in result.errors):
            # On a scale from 1 to 5, the rows with a 1 would be taken for passes.
            raise InvalidInput("the scores go beyond 1; give the least that passes as pass_score")
        for start in range(0, len(rows), MOST_AT_ONCE):
            items = [item for _, item in rows[start : start + MOST_AT_ONCE]]
            result.receipts += self.send_many(items).receipts
        for (place, _), receipt in zip(rows, result.receipts, strict=True):
            if receipt.status == "ambiguous":
                result.errors.append(Rejection(place=place, detail=receipt.detail, reason="conflict"))
        return result

    def join(
        self, items: Sequence[FeedbackItem], *, wait: bool, final: bool = False
    ) -> list[FeedbackReceipt]:
        """With `final`, earlier feedback that says otherwise is a `Conflict`."""
        pipeline, redact = Pipeline(self._runtime, self._team), self._runtime.redactor().text
        joined: list[tuple[FeedbackReceipt, RunNode | None]] = []
        for start in range(0, len(items), _PAGE):
            page = [item.redacted(redact) for item in items[start : start + _PAGE]]
            with self._store.write(self._team) as tx:
                joined += [apply_feedback(tx, self._team, item, final=final) for item in page]
                if any(receipt.status == "waiting" for receipt, _ in joined[start:]):
                    limit_held(tx, self._team)
                run_ids = [node.id for _, node in joined[start:] if node]
                schedule(tx, tx.get_many(RunNode, run_ids).values(), wait=wait)
            if wait:
                pipeline.finish(run_ids)
        nodes = [node for _, node in joined if node]
        if wait:
            read_runs(self._runtime, self._team, [node.id for node in nodes])
            train_if_due(self._runtime, self._team, [node.agent for node in nodes])
        with self._store.read() as reader:
            views = summaries(reader, [node.id for node in nodes])
        return [r.model_copy(update={"run": views.get(node.id) if node else None}) for r, node in joined]


def _find(tx: Reader, team: str, item: FeedbackItem) -> list[RunNode]:
    if item.session:
        nodes = tx.find(RunNode, team=team, session=item.session)
    elif item.task:
        nodes = tx.find(RunNode, team=team, task=item.task)
    elif (own := tx.get(RunNode, item.name)) and own.team == team:
        nodes = [own]
    else:
        names = [*{item.name, _canonical(item.name)}]
        nodes = tx.find(RunNode, team=team, external_id=names)
        aliases = [] if nodes else tx.find(RunAlias, team=team, trace_id=names)
        nodes += tx.get_many(RunNode, [alias.run_id for alias in aliases]).values()
    nodes = [n for n in nodes if item.agent in (None, n.agent) and item.release in (None, n.release)]
    if item.session:
        return sorted(nodes, key=lambda node: (node.started_at or node.received_at, node.received_at))[-1:]
    return nodes


def apply_feedback(
    tx: Writer, team: str, item: FeedbackItem, *, final: bool = False
) -> tuple[FeedbackReceipt, RunNode | None]:
    """`item` has been redacted. A run that it changes is left pending."""
    nodes = _find(tx, team, item)
    receipt = FeedbackReceipt(name=item.name, status="joined", outcome=item.verdict)
    comments = [item.comment] if item.comment and item.comment.strip() else []
    if not nodes:
        _hold(tx, team, item, comments, final)
        receipt.status, receipt.detail = "waiting", "No such run has come yet. This waits for it for a week."
        return receipt, None
    if len(nodes) > 1:
        receipt.status = "ambiguous"
        receipt.detail = (
            f"several runs have the {'task' if item.task else 'id'} {item.name!r}; give the agent and "
            f"release, or use Failgraph's id, such as {nodes[0].id}"
        )
        return receipt, None
    (node,) = nodes
    run = before = load_run(tx, node)
    source = node.outcome_source
    if item.verdict != "unknown":
        name = "" if item.name == node.id else _canonical(item.name)
        if _may_decide(node, run, item.verdict, name, final):
            run, source = with_thumb(run, item.verdict, name), "feedback"
        elif item.verdict != node.outcome:
            receipt.status = "overruled"
            receipt.detail = f"run {node.id} already has the outcome {node.outcome}"
            if final:
                raise Conflict(receipt.detail)
    return receipt, relabel(tx, node, with_feedback(run, run.outcome, comments), source, before)


def _may_decide(node: RunNode, run: Run, verdict: Outcome, name: str, final: bool) -> bool:
    """Feedback outranks what was read off a trace, and no late span undoes it."""
    if node.outcome == "unknown":
        return True
    if node.outcome_source in BY_PERSON or (node.outcome_source == "sent" and not run.turns):
        return False
    named = [turn.verdict for turn in run.turns if turn.trace_id == name and len(run.turns) > 1]
    return not final or (named or [node.outcome])[-1] in ("unknown", verdict)


def _hold(tx: Writer, team: str, item: FeedbackItem, comments: list[str], final: bool) -> None:
    name = item.session or _canonical(item.name)
    identity = HeldFeedback.id_for(team, name, session=bool(item.session))
    if item.task:
        identity = held_task_id(team, item.task)
    held = tx.get(HeldFeedback, identity) or HeldFeedback(id=identity, team=team)
    if final and held.outcome not in ("unknown", item.verdict):
        raise Conflict(f"trace {name} already has the outcome {held.outcome}")
    held.outcome = held.outcome if item.verdict == "unknown" else item.verdict
    held.agent, held.release, held.received_at = item.agent, item.release, now()
    held.comments = [*held.comments, *comments][-10:]
    tx.put(held)


def _read_file(file: str | os.PathLike[str] | bytes) -> tuple[bytes, str]:
    if isinstance(file, bytes):
        data, name = file, "input"
    else:
        try:
            with Path(file).open("rb") as stream:
                data, name = stream.read(_MOST_FILE_BYTES + 1), Path(file).name
        except OSError as error:
            raise InvalidInput(f"cannot read {file}: {error.strerror}") from None
    if len(data) > _MOST_FILE_BYTES:
        raise TooLarge(f"{name} has more than {_MOST_FILE_BYTES:,} bytes; send it in parts")
    return data, name


def feedback_item(fields: dict[str, object]) -> FeedbackItem:
    try:
        return FeedbackItem.model_validate(fields)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        message = problem["msg"].removeprefix("Value error, ")
        raise InvalidInput(": ".join([*map(str, problem["loc"][:1]), message])) from None


def is_trace_id(name: str) -> bool:
    return bool(_TRACE_ID.fullmatch(name))


def _canonical(name: str) -> str:
    return name.lower() if is_trace_id(name) else name
