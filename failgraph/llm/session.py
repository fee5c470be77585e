"""The one way to ask a model for a typed reply: fitted to its context, cached, and within the budget."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from failgraph.llm.client import BYTES_PER_TOKEN, Completion, LlmClient, estimate_tokens
from failgraph.llm.dialect import Prompt
from failgraph.llm.errors import ContextExceeded, RejectedReply, TimedOut
from failgraph.llm.replies import R, parse_reply, reply_schema

T = TypeVar("T")

_SHRINKS = 4
_SHRINK_TO = 0.7
_LEAST_ROOM = 500


class Account(Protocol):
    """Where replies are cached, and calls are counted."""

    def cached(self, key: str) -> str | None: ...

    def cache(self, key: str, text: str) -> None: ...

    def reserve(self) -> str:
        """The id of one call out of the budget. Raises `BudgetExceeded`."""

    def settle(self, call_id: str, completion: Completion | None) -> None:
        """Count what the call cost. With None the model never saw it, and it goes back to the budget."""


class Meter:
    """An account that also adds up the tokens that go through it."""

    def __init__(self, account: Account) -> None:
        self._account, self.tokens = account, 0
        self.cached, self.cache, self.reserve = account.cached, account.cache, account.reserve

    def settle(self, call_id: str, completion: Completion | None) -> None:
        self.tokens += completion.prompt_tokens + completion.completion_tokens if completion else 0
        self._account.settle(call_id, completion)


@dataclass(frozen=True)
class Question(Generic[R]):
    name: str
    instructions: str
    """Our words alone, which describe the reply too: some servers ignore its schema."""
    material: Callable[[int], str]
    """Writes what the model is to read, in at most so many characters. Text from a trace goes here."""
    shape: type[R]


@dataclass(frozen=True)
class Session:
    client: LlmClient
    account: Account

    def ask(self, question: Question[R], accept: Callable[[R], T]) -> T:
        """What `accept` makes of the reply. It may raise `RejectedReply`, and then nothing is cached."""
        room = self._room(question)
        for _ in range(_SHRINKS):
            prompt = self._fitted(question, room)
            try:
                return self._answer(prompt, question.shape, accept)
            except ContextExceeded:
                # The server has either told the client its context's size, or left us to guess.
                stated = self._room(question)
                room = stated if stated < room else int(len(prompt.material) * _SHRINK_TO)
        return self._answer(self._fitted(question, room), question.shape, accept)

    def _answer(self, prompt: Prompt, shape: type[R], accept: Callable[[R], T]) -> T:
        key = self._key(prompt)
        if (cached := self.account.cached(key)) is not None:
            return accept(parse_reply(cached, shape))
        with self.client.turn():
            completion = self._paid_for(prompt)
            if completion.problem:
                raise RejectedReply(completion.problem)
            result = accept(parse_reply(completion.text, shape))
        self.account.cache(key, completion.text)
        return result

    def _paid_for(self, prompt: Prompt) -> Completion:
        call_id, completion = self.account.reserve(), None
        try:
            completion = self.client.complete(prompt)
            return completion
        except TimedOut:
            completion = Completion("", estimate_tokens(prompt.instructions, prompt.material), 0)
            raise
        finally:
            self.account.settle(call_id, completion)

    def _room(self, question: Question[R]) -> int:
        return (self.client.prompt_tokens - estimate_tokens(question.instructions)) * BYTES_PER_TOKEN

    def _fitted(self, question: Question[R], room: int) -> Prompt:
        material = question.material(max(room, _LEAST_ROOM))
        size = estimate_tokens(material) * BYTES_PER_TOKEN
        if size > max(self._room(question), 0):
            # Digits, and characters outside ASCII, take more tokens than the room allowed for.
            material = question.material(max(self._room(question) * len(material) // size, _LEAST_ROOM))
        return Prompt(question.name, question.instructions, material, question.shape)

    def _key(self, prompt: Prompt) -> str:
        settings = self.client.settings
        asked = [prompt.instructions, prompt.material, reply_schema(prompt.shape, bounded=True)]
        content = json.dumps([settings.base_url, settings.model, settings.temperature, *asked])
        return hashlib.sha256(content.encode()).hexdigest()
