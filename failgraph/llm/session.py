"""One piece of work with the LLM: its cache, and what it cost."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from failgraph.llm.client import BYTES_PER_TOKEN, LlmClient, TokenUsage, estimate_tokens
from failgraph.llm.dialect import Prompt
from failgraph.llm.errors import ContextExceeded
from failgraph.llm.replies import R, parse_reply, reply_schema

T = TypeVar("T")

_SHRINKS = 4
_SHRINK_TO = 0.7
_LEAST_ROOM = 500


class ReplyCache(Protocol):
    def get(self, key: str) -> str | None: ...

    def put(self, key: str, text: str) -> None: ...


@dataclass(frozen=True)
class Question(Generic[R]):
    name: str
    instructions: str
    """Our words alone. Text from a trace goes in the material."""
    material: Callable[[int], str]
    """Writes what the model is to read, in at most so many characters."""
    shape: type[R]


class Session(TokenUsage):
    def __init__(self, client: LlmClient, cache: ReplyCache) -> None:
        super().__init__()
        self._client, self._cache = client, cache

    def ask(self, question: Question[R], accept: Callable[[R], T]) -> T:
        """What `accept` makes of the reply. A reply that it rejects is not cached, so a retry asks afresh."""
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
        cached = self._cache.get(key)
        text = self._client.complete(prompt, self) if cached is None else cached
        result = accept(parse_reply(text, shape))
        if cached is None:
            self._cache.put(key, text)
        return result

    def _room(self, question: Question[R]) -> int:
        return (self._client.prompt_tokens - estimate_tokens(question.instructions)) * BYTES_PER_TOKEN

    def _fitted(self, question: Question[R], room: int) -> Prompt:
        material = question.material(max(room, _LEAST_ROOM))
        size = estimate_tokens(material) * BYTES_PER_TOKEN
        if size > max(self._room(question), 0):
            # Digits, and characters outside ASCII, take more tokens than the room allowed for.
            material = question.material(max(self._room(question) * len(material) // size, _LEAST_ROOM))
        return Prompt(question.name, question.instructions, material, question.shape)

    def _key(self, prompt: Prompt) -> str:
        settings = self._client.settings
        asked = [prompt.instructions, prompt.material, reply_schema(prompt.shape, bounded=True)]
        content = json.dumps([settings.base_url, settings.model, settings.temperature, *asked])
        return hashlib.sha256(content.encode()).hexdigest()
