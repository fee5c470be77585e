"""Keep the LLM's budget, costs and cached replies in the store, where every process sees them."""

import uuid
from dataclasses import dataclass
from datetime import timedelta

from failgraph.graph_schema import InvalidInput, now, stable_id
from failgraph.llm import BudgetExceeded, LlmClient, Session
from failgraph.llm.client import Completion
from failgraph.memory.usage import add_usage
from failgraph.service.runtime import Runtime
from failgraph.storage import Above, Below, Reader, Store
from failgraph.storage.models import LlmCall, LlmReply, RunNode

DAY = timedelta(days=1)


def llm_session(runtime: Runtime, team: str, agent: str, run_id: str | None = None) -> Session:
    """Its calls count against the agent's daily budget.

    Replies quote their run, so they are cached only for a question about the one stored run `run_id`, and
    are deleted with it.
    """
    client = require_llm(runtime)
    return Session(client, _Account(runtime.store, team, agent, run_id, client.settings.daily_calls))


def require_llm(runtime: Runtime) -> LlmClient:
    if runtime.llm is None:
        raise InvalidInput("no LLM is set; set FAILGRAPH_LLM_MODEL")
    return runtime.llm


def calls_today(tx: Reader, team: str, agent: str) -> int:
    return tx.count(LlmCall, team=team, agent=agent, created_at=Above(now() - DAY))


@dataclass(frozen=True)
class _Account:
    store: Store
    team: str
    agent: str
    run_id: str | None
    daily_calls: int

    def cached(self, key: str) -> str | None:
        with self.store.read() as tx:
            reply = tx.get(LlmReply, stable_id("reply", self.run_id, key))
        return reply.text if reply else None

    def cache(self, key: str, text: str) -> None:
        if self.run_id is None:
            return
        with self.store.write(self.team) as tx:
            if tx.get(RunNode, self.run_id):  # it may have been deleted while the model was thinking
                reply_id = stable_id("reply", self.run_id, key)
                tx.put(LlmReply(id=reply_id, team=self.team, agent=self.agent, run_id=self.run_id, text=text))

    def reserve(self) -> str:
        call = LlmCall(id=uuid.uuid4().hex, team=self.team, agent=self.agent)
        with self.store.write(self.team) as tx:
            if calls_today(tx, self.team, self.agent) >= self.daily_calls:
                raise BudgetExceeded(
                    f"the agent has had its {self.daily_calls:,} calls of the last 24 hours;"
                    " see FAILGRAPH_LLM_DAILY_CALLS"
                )
            tx.put(call)
        return call.id

    def settle(self, call_id: str, completion: Completion | None) -> None:
        with self.store.write(self.team) as tx:
            tx.delete_where(LlmCall, team=self.team, agent=self.agent, created_at=Below(now() - DAY))
            if completion:
                read, written = completion.prompt_tokens, completion.completion_tokens
                add_usage(tx, self.team, llm_calls=1, prompt_tokens=read, completion_tokens=written)
            else:
                tx.delete(LlmCall, [call_id])
