"""Store runs so that each trace is in one run, and each conversation is one run."""

from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from failgraph.fixes.proposals import take_up_proposals
from failgraph.graph_schema import Conflict, InvalidInput, Rejection, Run, stable_id
from failgraph.memory.labels import held_ids
from failgraph.memory.retention import delete_runs
from failgraph.memory.runs import Admission, admit, run_id
from failgraph.memory.secrets import session_secrets
from failgraph.memory.transcripts import load_runs
from failgraph.releases import record_fix_changes
from failgraph.service.runtime import Runtime
from failgraph.storage import Writer
from failgraph.storage.models import DeletedTrace, HeldFeedback, PrunedRun, RunAlias, RunNode
from failgraph.traces import JoinedRun, call_keys, is_trace
from failgraph.traces.redaction import secrets_in
from failgraph.traces.sessions import OPEN_CONVERSATIONS, continued

_OCCASION = "keyed-occasion"
"""Opens a content id that takes in when, where and by whom the words were said."""


class Admitted(NamedTuple):
    id: str
    sent: Run
    """For a conversation, the first of its traces that were sent."""
    run: Run
    """As it was handed to the store."""
    node: RunNode | None
    """None for a run that was pruned."""
    status: Admission


class Admitter:
    """Admits runs in one transaction. Each conversation is written once, however many traces it gains."""

    def __init__(
        self, tx: Writer, runtime: Runtime, team: str, *, live: bool = False, fragments: Container[str] = ()
    ) -> None:
        """With `live`, each run is a trace as its source has it now, and replaces the earlier reading.

        `fragments` names the traces among them that may be less than was read before.
        """
        self._tx, self._runtime, self._team = tx, runtime, team
        self.redactor = runtime.redactor()
        self._live, self._fragments = live, fragments
        self._joins = runtime.settings.join_sessions
        self._open: dict[str, JoinedRun | None] = {}
        self._sent: dict[str, Run] = {}
        self._sessions: dict[tuple[str, str | None, str], list[str]] = {}
        """The latest runs of each agent, release and session, oldest first."""
        self._secrets: dict[str, set[str]] = defaultdict(set)
        """The placeholders of what each session has named as a secret."""
        self._shrunk: set[str] = set()
        self.homes: dict[str, str] = {}
        """The id of the run that each trace went to."""
        self.rejections: list[Rejection] = []

    def admit_all(self, runs: Sequence[Run]) -> list[Admitted]:
        """In the order sent, with one answer for each conversation."""
        runs = self._without_session_secrets([self._told_apart(run) for run in self._undeleted(runs)])
        tx, own_ids = self._tx, [run_id(self._team, run) for run in runs]
        tx.get_many(RunNode, own_ids)
        pruned = tx.get_many(PrunedRun, own_ids)
        tx.get_many(RunAlias, [self._trace_alias(run) for run in runs if is_trace(run)])
        tx.get_many(HeldFeedback, [held for run in runs for held in held_ids(self._team, run)])
        answers: list[Admitted | str | None] = []
        for own_id, run in zip(own_ids, runs, strict=True):
            if own_id in pruned:
                answers.append(Admitted(own_id, run, run, None, "unchanged"))
            elif home := self._home(own_id, run):
                answers.append(None if home in self._sent else home)
                self._add(home, run)
            else:
                answers.append(self._save(run, run.model_copy(update={"turns": []}), replace=False))
        for home in self._shrunk - self._sent.keys():
            self._save_conversation(home)
        saved = (self._save_conversation(one) if isinstance(one, str) else one for one in answers)
        return list(filter(None, saved))

    def _undeleted(self, runs: Sequence[Run]) -> list[Run]:
        """Only a person who sends a deleted trace again means to have it back."""
        ids = [DeletedTrace.id_for(self._team, run.external_id or "") for run in runs]
        deleted = self._tx.get_many(DeletedTrace, ids) if self._live else {}
        return [run for run, identity in zip(runs, ids, strict=True) if identity not in deleted]

    def _told_apart(self, run: Run) -> Run:
        """With no id, the same words at another time, in another session or from another user are new."""
        occasion = [run.started_at and run.started_at.timestamp(), run.session, run.user]
        if run.external_id or not any(occasion) or run.content_id.startswith(_OCCASION):
            return run
        # Stores of formats 1 and 2 knew such a run by its words alone.
        stored = self._tx.get(RunNode, run_id(self._team, run))
        if stored and (stored.started_at, stored.session) == (run.started_at, run.session) and not run.user:
            return run
        return run.model_copy(update={"content_id": stable_id(_OCCASION, run.content_id, occasion)})

    def _without_session_secrets(self, runs: list[Run]) -> list[Run]:
        for run in runs:
            if run.session and is_trace(run):
                self._session(run)
            if run.session:
                self._secrets[run.session] |= secrets_in(run)
        for session, found in self._secrets.items():
            found |= session_secrets(self._tx, self.redactor, self._team, session, found)
        return [self._concealed(run) for run in runs]

    def _concealed(self, run: Run) -> Run:
        secrets = self._secrets.get(run.session or "")
        return self.redactor.without(run, secrets) if secrets else run

    def _session(self, trace: Run) -> list[str]:
        key = trace.agent, trace.release, trace.session or ""
        if key not in self._sessions:
            nodes = self._tx.latest_runs(team=self._team, session=trace.session, limit=OPEN_CONVERSATIONS)
            stored = load_runs(self._tx, [node.id for node in nodes])
            self._sessions[key] = []
            for node in reversed(nodes):
                if run := stored.get(node.id):
                    self._secrets[key[2]] |= secrets_in(run)
                    if run.turns and (run.agent, run.release) == key[:2]:
                        self._open.setdefault(node.id, JoinedRun(run))
                        self._sessions[key].append(node.id)
        return self._sessions[key]

    def _home(self, own_id: str, trace: Run) -> str | None:
        """The id of the run that the trace belongs in. None for a run that is stored as it was sent."""
        if not is_trace(trace):
            return None
        known = self._tx.get(RunAlias, self._trace_alias(trace))
        if known and (known.linked or not self._is_linked(trace)):
            return known.run_id
        if not known and self._tx.get(RunNode, own_id):
            # It was stored before traces were joined, or with joining off. It stays a run of its own.
            return own_id if self._revises(trace) else None
        if self._joins and trace.session:
            homes = self._session(trace)
            open_ones = {home: one for home in homes[-OPEN_CONVERSATIONS:] if (one := self._open.get(home))}
            number = continued(trace, [*open_ones.values()])
            home = own_id if number is None else [*open_ones][number]
            homes[:] = [*(other for other in homes[-OPEN_CONVERSATIONS:] if other != home), home]
            return home
        for alias in self._tx.get_many(RunAlias, self._links(trace)).values():
            if (conversation := self._conversation(alias.run_id)) and conversation.takes(trace):
                self._tx.delete(RunAlias, [alias.id])  # two conversations may open alike; a call follows one
                return alias.run_id
        return own_id if known or self._live or self._links(trace) else None

    def _is_linked(self, trace: Run) -> bool:
        return bool((self._joins and trace.session) or self._links(trace))

    def _links(self, trace: Run, *, onward: bool = False) -> list[str]:
        """With no session: the alias of the call that it goes on from or, with `onward`, of its own."""
        key = call_keys(trace)[onward] if self._joins and self._live and not trace.session else None
        return [stable_id("calls", self._team, trace.agent, trace.release, key)] if key else []

    def _add(self, home: str, trace: Run) -> None:
        trace_id = trace.external_id or ""
        self._sent.setdefault(home, trace)
        self.homes[trace_id] = home
        if self._tx.get(PrunedRun, home):
            return
        self._leave_other_runs(home, trace)
        conversation = self._conversation(home)
        if conversation is None:
            conversation = self._open[home] = JoinedRun()
        is_new = trace_id not in conversation
        conversation.add(trace, revise=self._revises(trace))
        owner: dict[str, Any] = {
            "team": self._team,
            "agent": trace.agent,
            "run_id": home,
            "live": self._live,
        }
        linked = self._is_linked(trace)
        self._tx.put(RunAlias(id=self._trace_alias(trace), trace_id=trace_id, linked=linked, **owner))
        if is_new:
            self._tx.put(*(RunAlias(id=link, **owner) for link in self._links(trace, onward=True)))

    def _leave_other_runs(self, home: str, trace: Run) -> None:
        """A late root span may name another agent, release or session than its children did."""
        own = self._trace_alias(trace)
        aliases = (
            self._tx.find(RunAlias, team=self._team, trace_id=trace.external_id)
            if self._revises(trace)
            else self._tx.get_many(RunAlias, [own]).values()
        )
        for alias in aliases:
            if alias.run_id != home and (alias.live or alias.id == own):
                self._tx.delete(RunAlias, [alias.id])
                if conversation := self._conversation(alias.run_id):
                    conversation.remove(trace.external_id or "")
                    self._shrunk.add(alias.run_id)

    def _conversation(self, home: str) -> JoinedRun | None:
        if home not in self._open:
            stored = load_runs(self._tx, [home]).get(home)
            self._open[home] = JoinedRun(stored) if stored else None
        return self._open[home]

    def _save_conversation(self, home: str) -> Admitted | None:
        conversation, sent = self._open.get(home), self._sent.get(home)
        if not conversation:
            if node := self._tx.get(RunNode, home):
                delete_runs(self._tx, self._team, [node], replaced=True)
            return Admitted(home, sent, sent, None, "unchanged") if sent and not node else None
        try:
            run = self._concealed(conversation.run())
        except InvalidInput as error:
            self.rejections.append(Rejection(place=conversation.place, detail=str(error), reason="too_large"))
            return None
        return self._save(sent or run, run, replace=True)

    def _save(self, sent: Run, run: Run, *, replace: bool) -> Admitted | None:
        try:
            node, status = admit(self._tx, self._team, run, replace=replace)
        except Conflict as conflict:
            self.rejections.append(Rejection(place=sent.place, detail=str(conflict), reason="conflict"))
            return None
        take_up_proposals(self._tx, node, run)
        record_fix_changes(self._tx, node)
        return Admitted(node.id, sent, run, node, status)

    def _revises(self, trace: Run) -> bool:
        return self._live and trace.external_id not in self._fragments

    def _trace_alias(self, trace: Run) -> str:
        return stable_id("trace", self._team, trace.agent, trace.release, trace.external_id)
