"""Ask one model, several questions at once, in the dialect that its server accepts."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from failgraph.llm.dialect import Dialect, Prompt, is_about_context, stated_context
from failgraph.llm.errors import BudgetExceeded, ContextExceeded, LlmError, LlmUnavailable, Refused, TimedOut
from failgraph.llm.settings import LlmSettings

if TYPE_CHECKING:
    from openai.types.chat import ChatCompletion

    from failgraph.llm.endpoint import Endpoint

logger = logging.getLogger(__name__)

BYTES_PER_TOKEN = 3
"""On the safe side for prose, and about right for JSON."""
_LONGEST_PAUSE = 16
"""As a multiple of the first."""
_MOST_NONSENSE = 5
"""So many unusable replies in a row are an outage."""


def estimate_tokens(*texts: str) -> int:
    """Many tokenizers give each digit a token of its own, and tool results are full of them."""
    encoded = "".join(texts).encode(errors="replace")
    others = len(encoded.translate(None, b"0123456789"))
    return len(encoded) - others + others // BYTES_PER_TOKEN


class Completion(NamedTuple):
    text: str
    prompt_tokens: int
    completion_tokens: int
    problem: str | None = None
    """Why the text is no answer."""


class CircuitBreaker:
    """After an outage, calls fail at once. When a pause has passed, one caller tries the server again."""

    def __init__(self, pause: float) -> None:
        self._first_pause = pause
        self._lock = threading.RLock()
        self.reset()

    @property
    def is_open(self) -> bool:
        return time.monotonic() < self._retry_at

    def reset(self) -> None:
        with self._lock:
            self.outage: str | None = None
            self._retry_at, self._pause, self._unusable = 0.0, self._first_pause, 0

    @contextmanager
    def attempt(self) -> Iterator[None]:
        with self._lock:
            if self.is_open:
                raise LlmUnavailable(self.outage or "")
            if is_trial := self.outage is not None:
                self._retry_at = float("inf")
        try:
            yield
        except LlmError as error:
            self._count(error, is_trial)
            raise
        else:
            self.reset()
        finally:
            if is_trial and self._retry_at == float("inf"):  # the trial told nothing about the server
                self._retry_at = 0.0

    def _count(self, error: LlmError, is_trial: bool) -> None:
        if isinstance(error, BudgetExceeded | ContextExceeded):
            return
        with self._lock:
            is_down = isinstance(error, LlmUnavailable)
            self._unusable += not is_down
            if is_down or self._unusable >= _MOST_NONSENSE:
                self.outage = str(error) if is_down else f"the LLM keeps giving unusable replies: {error}"
                self._pause = min((1 + is_trial) * self._pause, _LONGEST_PAUSE * self._first_pause)
                self._retry_at = time.monotonic() + self._pause


class LlmClient:
    """Safe to share between threads. It remembers what the server refused, and does not send that again."""

    def __init__(self, settings: LlmSettings) -> None:
        self.settings = settings
        self.tokens_spent = 0
        self.breaker = CircuitBreaker(settings.pause)
        self._lock = threading.Lock()
        self._slots = threading.Semaphore(settings.parallel)
        self._dialect = Dialect.first_guess(settings)
        self._context_tokens = settings.context
        self._endpoint: Endpoint | None = None

    @property
    def reply_tokens(self) -> int:
        return min(self.settings.reply_tokens, self._context_tokens // 3)

    @property
    def prompt_tokens(self) -> int:
        """The room for a prompt."""
        return self._context_tokens - self.reply_tokens

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Held while one question is asked and its reply is checked, so that the breaker sees both."""
        with self._slots, self.breaker.attempt():
            yield

    def complete(self, prompt: Prompt) -> Completion:
        estimate, spent = estimate_tokens(prompt.instructions, prompt.material), 0
        with self._lock:  # counted before it is sent, so that threads cannot pass the budget together
            if (budget := self.settings.budget) is not None and self.tokens_spent + estimate > budget:
                raise LlmUnavailable(f"the budget of {budget:,} tokens is used up; see FAILGRAPH_LLM_BUDGET")
            self.tokens_spent += estimate
        try:
            completion = _completion(self._negotiate(prompt), estimate)
            spent = completion.prompt_tokens + completion.completion_tokens
            return completion
        except TimedOut:
            spent = estimate
            raise
        finally:
            with self._lock:
                self.tokens_spent += spent - estimate

    def close(self) -> None:
        with self._lock:
            if self._endpoint:
                self._endpoint.close()
                self._endpoint = None

    def _connected(self) -> "Endpoint":
        from failgraph.llm.endpoint import Endpoint

        with self._lock:
            if self._endpoint is None:
                self._endpoint = Endpoint(self.settings)
                if self.settings.inherited:
                    logger.warning("redacted runs go to the LLM %s", self.settings.describe())
            return self._endpoint

    def _negotiate(self, prompt: Prompt) -> "ChatCompletion":
        dialect = known = self._dialect
        while True:
            try:
                answer = self._connected().complete(dialect.parameters(prompt, self.reply_tokens))
            except Refused as refusal:
                if is_about_context(refusal.complaint):
                    stated = stated_context(refusal.complaint) or self._context_tokens
                    self._context_tokens = min(self._context_tokens, stated)
                    raise ContextExceeded(
                        "the prompt does not fit in the model's context; see FAILGRAPH_LLM_CONTEXT_TOKENS"
                    ) from None
                simpler = dialect.without(refusal.complaint)
                if simpler is None:
                    raise
                dialect = simpler
            else:
                # Only a change that helped is kept, since a complaint may merely echo the prompt.
                if dialect != known:
                    self._dialect = dialect
                return answer


def _completion(answer: "ChatCompletion", estimate: int) -> Completion:
    choice, usage = answer.choices[0], answer.usage
    content: object = choice.message.content or ""
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content if isinstance(part, dict))
    text, problem = str(content).encode(errors="replace").decode(), None  # half a surrogate cannot be stored
    if choice.message.refusal or choice.finish_reason == "content_filter":
        problem = "the LLM, or its content filter, declined to answer"
    elif choice.finish_reason == "length" and not text.strip():
        problem = "the LLM used up its reply on reasoning; raise FAILGRAPH_LLM_REPLY_TOKENS"
    read, written = (usage.prompt_tokens, usage.completion_tokens) if usage else (0, 0)
    return Completion(text, read or estimate, written or estimate_tokens(text), problem)
