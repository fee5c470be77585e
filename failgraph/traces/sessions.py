"""Join the traces of one conversation into one run, in whatever order and however often they come."""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import groupby, takewhile
from typing import Any

from failgraph.graph_schema import InvalidInput, Outcome, Rejection, Run, Step, Turn, stable_id
from failgraph.traces.limits import MAX_STEPS
from failgraph.traces.redaction import Redactor, secrets_in
from failgraph.traces.tool_specs import merged_tools
from failgraph.traces.usage import total_usage
from failgraph.traces.validation import checked, messages_digest, rejection

MAX_TURNS = 1_000
"""A session with more traces goes on in a new run."""
OPEN_CONVERSATIONS = 50
"""How many of a session's latest runs a trace may continue."""

_TRACE_FORMATS = {"otlp", "tempo", "jaeger", "spans", "langfuse", "langsmith", "mlflow", "braintrust"}
_NAMED_FACTS = ("model", "domain", "config", "task", "session", "user", "environment", "expected")
_SHORT_REPLY_WORDS = 3
_MOST_IDS = 20
_LATEST = datetime.max.replace(tzinfo=UTC)


def is_trace(run: Run) -> bool:
    """Whether it was made of one trace. A native run or a transcript is whole already."""
    return run.format in _TRACE_FORMATS and bool(run.external_id)


def join_sessions(
    runs: Iterable[Run], errors: list[Rejection], redactor: Redactor | None = None
) -> Iterator[Run]:
    """For runs that will not be stored. Conversations come last, since any trace may be followed by more."""
    sessions: dict[Hashable, list[Run]] = defaultdict(list)
    for run in runs:
        if run.session and is_trace(run):
            sessions[run.agent, run.release, run.session].append(run)
        else:
            yield run
    for traces in sessions.values():
        secrets = set[str]().union(*map(secrets_in, traces))
        joined: list[JoinedRun] = []
        for trace in (redactor.without(trace, secrets) if redactor else trace for trace in traces):
            number = continued(trace, joined[-OPEN_CONVERSATIONS:])
            joined.append(JoinedRun() if number is None else joined.pop(number))
            joined[-1].add(trace)
        for conversation in joined:
            try:
                yield conversation.run()
            except InvalidInput as error:
                errors.append(rejection(conversation.place, error))


def continued(trace: Run, conversations: Sequence["JoinedRun"]) -> int | None:
    """Which of a session's conversations, given oldest first, the trace belongs to, counted from the end.

    A session's id is not enough, since many applications give one to all of a user's or a process's requests.
    """
    part = _Part(_turn(trace), trace.steps)
    shared = {
        number: conversation.shared_with(part, is_latest=number == -1)
        for number, conversation in enumerate(conversations, -len(conversations))
        if conversation.takes(trace)
    }
    return max(filter(shared.get, shared), key=lambda number: (shared[number], number), default=None)


@dataclass(eq=False)
class _Part:
    turn: Turn
    steps: list[Step]
    changed: bool = False

    @cached_property
    def history(self) -> set[Hashable]:
        """What its first prompt repeats from before its own question."""
        return {_key(step) for step in self.steps[: self._own_from] if step.role in ("user", "assistant")}

    @cached_property
    def own(self) -> set[Hashable]:
        return {_key(step) for step in self.steps[self._own_from :] if step.role in ("user", "assistant")}

    @cached_property
    def given(self) -> str:
        """All that the agent was told."""
        return " ".join(step.content for step in self.steps if step.role != "assistant" and not step.is_error)

    @cached_property
    def borrowed_ids(self) -> set[str]:
        """The arguments with a digit that the agent was not told before it used them."""
        told: list[str] = []
        borrowed: dict[str, bool] = {}
        for step in self.steps:
            for value in (value for call in step.tool_calls for value in call.arguments.values()):
                is_id = isinstance(value, str) and len(value) > 2 and any(map(str.isdigit, value))
                if is_id and value not in borrowed and len(borrowed) < _MOST_IDS:
                    borrowed[str(value)] = not any(str(value) in text for text in told)
            told.append(step.content)
        return set(filter(borrowed.get, borrowed))

    @cached_property
    def _own_from(self) -> int:
        prompt = [*takewhile(lambda step: step.time == self.steps[0].time, self.steps)]
        if prompt and len(prompt) < len(self.steps) and (prompt[-1].tool_calls or prompt[-1].role == "tool"):
            return len(prompt)  # it was resumed at a call
        return max((number for number, step in enumerate(prompt) if step.role == "user"), default=0)

    def replies_to(self, earlier: "_Part") -> bool:
        """With the result of its last call, or with a few words to its question."""
        if not earlier.steps or self.history:
            return False
        last, asked = earlier.steps[-1], [step.content.strip() for step in self.steps if step.role == "user"]
        if not asked:
            return any(
                step.tool_call_id in {call.id or "" for call in last.tool_calls} for step in self.steps
            )
        is_short = len(asked[0].split(maxsplit=_SHORT_REPLY_WORDS)) <= _SHORT_REPLY_WORDS
        return is_short and not asked[0].endswith("?") and last.content.rstrip().endswith("?")


class JoinedRun:
    """A run that traces can be added to, replaced in and taken from. It keeps the first one's identity."""

    def __init__(self, stored: Run | None = None) -> None:
        self._facts = stored
        self._parts: list[_Part] = []
        # An outcome or a comment that no trace accounts for was sent apart, and outlasts any change to them.
        self._sent_outcome: Outcome = "unknown"
        self._comments: list[str] = []
        if stored:
            steps = iter(stored.steps)
            for turn in stored.turns:
                self._parts.append(_Part(turn, [next(steps) for _ in range(turn.steps)]))
            if stored.outcome != outcome_of(stored.turns):
                self._sent_outcome = stored.outcome
            known = set(_evidence(stored.turns))
            self._comments = [line for line in (stored.evidence or "").splitlines() if line not in known]

    def __len__(self) -> int:
        return len(self._parts)

    def __contains__(self, trace_id: str) -> bool:
        return any(part.turn.trace_id == trace_id for part in self._parts)

    @property
    def place(self) -> str:
        return self._facts.place if self._facts else ""

    def takes(self, trace: Run) -> bool:
        """Traces that name different tasks are different runs, whatever their session."""
        tasks = {trace.task, self._facts.task if self._facts else None} - {None}
        return len(tasks) < 2 and len(self) < MAX_TURNS

    def shared_with(self, new: _Part, *, is_latest: bool) -> int:
        """How much shows that a trace is of this conversation. Where a provider keeps the history, little."""
        if new.turn.trace_id in self:
            return MAX_STEPS
        earlier = [part for part in self._parts if _start(part) <= _start(new)]
        later = [part for part in self._parts if _start(part) >= _start(new)]
        repeated = sum(len(part.own & new.history) for part in earlier)
        repeated += sum(len(part.history & new.own) for part in later)
        if repeated or not earlier or new.history:
            return repeated
        replies = is_latest and new.replies_to(max(earlier, key=_start))
        return replies + any(value in part.given for value in new.borrowed_ids for part in earlier)

    def add(self, trace: Run, *, revise: bool = False) -> None:
        """A trace that comes again replaces itself if it is no shorter, unless it goes on after a pause.

        With `revise` it always does, and it takes back an outcome that it no longer has.
        """
        turn = _turn(trace)
        part = _Part(turn, trace.steps, changed=True)
        same = [
            one for one in self._parts if one.turn.trace_id == turn.trace_id and not _follows(turn, one.turn)
        ]
        if earlier := min(same, key=_start, default=None):
            turn.feedback = earlier.turn.feedback
            if not revise and turn.outcome == "unknown" and not earlier.turn.crashed:
                turn.outcome, turn.evidence = earlier.turn.outcome, turn.evidence or earlier.turn.evidence
            if not revise and turn.length < earlier.turn.length:
                if earlier.turn.outcome == "unknown" and not turn.crashed:
                    earlier.turn = earlier.turn.model_copy(update={"outcome": turn.outcome})
                return
            if turn.digest == earlier.turn.digest:
                part = _Part(turn, earlier.steps, earlier.changed)
        replaced = [one for one in same if one is earlier or not _follows(one.turn, turn)]
        place = self._parts.index(earlier) if earlier else len(self)
        self._parts = [one for one in self._parts if one not in replaced]
        self._parts.insert(place, part)
        self._add_facts(trace, is_first=min(self._parts, key=_start) is part)

    def remove(self, trace_id: str) -> None:
        gone = [part for part in self._parts if part.turn.trace_id == trace_id]
        self._parts = [part for part in self._parts if part not in gone]
        if gone and self._parts:
            first = min(self._parts, key=_start)
            steps = [*takewhile(lambda step: step.role == "system", gone[0].steps), *first.steps]
            self._parts[self._parts.index(first)] = _Part(first.turn, steps, changed=True)

    def run(self) -> Run:
        """Raises `InvalidInput` if the conversation is past a limit."""
        assert self._facts is not None, "a trace has been added"
        transcript, turns, changed = _Transcript(), [], False
        for part in sorted(self._parts, key=_start):
            changed |= part.changed
            steps = transcript.unseen(part.steps) if changed else part.steps
            transcript.extend(steps)
            turns.append(part.turn.model_copy(update={"steps": len(steps)}))
        whole = {
            "steps": transcript.steps,
            "turns": turns,
            "outcome": outcome_of(turns) if self._sent_outcome == "unknown" else self._sent_outcome,
            "evidence": "\n".join(dict.fromkeys([*_evidence(turns), *self._comments])) or None,
            "usage": total_usage(turn.usage for turn in turns),
            "incomplete": any({turn.trace_id: turn.incomplete for turn in turns}.values()),
            "started_at": turns[0].started_at,
            "ended_at": max((turn.ended_at for turn in turns if turn.ended_at), default=None),
        }
        return checked(self._facts.model_copy(update=whole))

    def _add_facts(self, trace: Run, *, is_first: bool) -> None:
        """Where traces disagree the earliest counts, so that the order of arrival changes nothing."""
        known = self._facts or trace
        first, second = (trace, known) if is_first else (known, trace)
        facts: dict[str, Any] = {name: getattr(first, name) or getattr(second, name) for name in _NAMED_FACTS}
        facts["tags"] = second.tags | first.tags
        facts["tools"] = merged_tools(first.tools, second.tools)
        facts["notes"] = [*dict.fromkeys([*(known.notes if len(self) > 1 else []), *trace.notes])]
        self._facts = known.model_copy(update=facts)


def outcome_of(turns: Iterable[Turn]) -> Outcome:
    """One failed turn fails the conversation. Only a crash is made good by a later success."""
    outcome: Outcome = "unknown"
    for turn in turns:
        if turn.verdict == "failure":
            return "failure"
        if turn.verdict == "success" or turn.crashed:
            outcome = "success" if turn.verdict == "success" else "failure"
    return outcome


def call_keys(trace: Run) -> tuple[str | None, str | None]:
    """For a trace of one model call: keys of the exchange that it goes on from, and of its own.

    An instrumented client makes a trace of each call, and only the history in its prompt links them.
    """
    *prompt, reply = trace.steps
    if reply.role != "assistant" or not prompt or len({step.time for step in prompt}) > 1:
        return None, None
    said = [repr(_key(step)) for step in trace.steps if step.role != "system"]
    roles = [step.role for step in prompt if step.role != "system"]
    earlier = max((number for number, role in enumerate(roles, 1) if role == "assistant"), default=0)
    return stable_id("exchange", said[:earlier]) if earlier else None, stable_id("exchange", said)


def _turn(trace: Run) -> Turn:
    last = trace.steps[-1]
    return Turn(
        trace_id=trace.external_id or "",
        digest=stable_id("turn", messages_digest(trace), [step.is_error for step in trace.steps]),
        length=len(trace.steps),
        outcome=trace.outcome,
        crashed=trace.outcome == "failure" and last.role == "assistant" and last.is_error,
        evidence=trace.evidence,
        usage=trace.usage,
        incomplete=trace.incomplete,
        started_at=trace.started_at,
        ended_at=trace.ended_at,
    )


def _follows(turn: Turn, earlier: Turn) -> bool:
    """Whether these are other spans of the same trace, which all began after the earlier ones had ended."""
    if not (turn.started_at and earlier.started_at and earlier.ended_at) or turn.digest == earlier.digest:
        return False
    return turn.started_at > max(earlier.started_at, earlier.ended_at)


def _start(part: _Part) -> datetime:
    return part.turn.started_at or _LATEST


def _evidence(turns: Iterable[Turn]) -> list[str]:
    return [line for turn in turns for line in (turn.evidence or "").splitlines()]


def _key(step: Step) -> Hashable:
    """Applications trim and reword what they keep of a call and its result, but they keep its id."""
    if step.tool_calls:
        return tuple(
            (call.name, call.id, json.dumps(call.arguments, sort_keys=True)) for call in step.tool_calls
        )
    return step.role, step.tool_call_id or step.content.strip()


class _Transcript:
    """The steps so far, against which the history in a later trace's prompts is recognised."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._seen: Counter[Hashable] = Counter()

    def extend(self, steps: list[Step]) -> None:
        for step in steps:
            self.steps.append(step.model_copy(update={"index": len(self.steps) + 1}))
            self._seen[_key(step)] += 1

    def unseen(self, steps: list[Step]) -> list[Step]:
        """A trace's steps, less the instructions and the history that the run already has."""
        kept: list[Step] = []
        shown: Counter[Hashable] = Counter()
        is_answered = (
            bool(self.steps) and self.steps[-1].role == "assistant" and not self.steps[-1].tool_calls
        )
        # The messages that were first seen in one prompt have one time.
        groups = [list(group) for _, group in groupby(steps, key=lambda step: step.time)]
        for group in groups:
            history, follows_known = self._history_in(group, is_last=group is groups[-1]), False
            for number, step in enumerate(group):
                key = _key(step)
                shown[key] += 1
                if step.role == "system":
                    is_known = key in self._seen
                elif number >= history:
                    is_known = False
                else:
                    # An application may keep its own wording of an answer that the run has from the model.
                    is_retold = follows_known and is_answered and step.role == "assistant"
                    is_known = shown[key] <= self._seen[key] or (is_retold and not step.tool_calls)
                    follows_known = is_known
                if not is_known:
                    kept.append(step)
        return kept

    def _history_in(self, group: list[Step], *, is_last: bool) -> int:
        """How many of the steps may be history. The last question is new, though it was asked before."""
        asked = max((number for number, step in enumerate(group) if step.role == "user"), default=0)
        reply = next((step for step in group[asked:] if step.role == "assistant"), None)
        if group[asked].role != "user" or reply is None or _key(reply) not in self._seen:
            return asked
        # The prompt goes on past a known reply, as when a call is resumed. In the last group that may be
        # a new exchange with the same words, which only a call's id rules out.
        return len(group) if not is_last or any(call.id for call in reply.tool_calls) else asked
