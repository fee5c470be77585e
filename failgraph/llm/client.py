"""Ask one model, within its context and this process's budget, in the dialect that its server accepts."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from failgraph.llm.dialect import Dialect, Prompt, is_about_context, stated_context
from failgraph.llm.errors import (
    BudgetExceeded,
    ContextExceeded,
    LlmError,
    LlmUnavailable,
    RejectedReply,
)
from failgraph.llm.settings import LlmSettings

if TYPE_CHECKING:
    from failgraph.llm.endpoint import Completion, Endpoint

logger = logging.getLogger(__name__)

BYTES_PER_TOKEN = 3
"""On the safe side for prose, and about right for JSON."""
_LONGEST_PAUSE = 16
"""As a multiple of the first."""


def estimate_tokens(*texts: str) -> int:
    """Many tokenizers give each digit a token of its own, and tool results are full of them."""
    encoded = "".join(texts).encode(errors="replace")
    others = len(encoded.translate(None, b"0123456789"))
    return len(encoded) - others + others // BYTES_PER_TOKEN


@dataclass
class TokenUsage:
    calls: int = 0
    """A request that was retried or reworded counts once."""
    prompt_tokens: int = 0
    completion_tokens: int = 0


class CircuitBreaker:
    """After an outage, calls fail at once. When a pause has passed, one caller tries the server again."""

    def __init__(self, pause: float) -> None:
        self._first_pause = self._pause = pause
        self._lock = threading.Lock()
        self._outage: str | None = None
        self._retry_at = 0.0

    @property
    def is_open(self) -> bool:
        return time.monotonic() < self._retry_at

    def reset(self) -> None:
        with self._lock:
            self._outage, self._retry_at, self._pause = None, 0.0, self._first_pause

    @contextmanager
    def attempt(self) -> Iterator[None]:
        with self._lock:
            if self.is_open:
                raise LlmUnavailable(self._outage or "")
            if is_trial := self._outage is not None:
                self._retry_at = float("inf")
        outage = None
        try:
            yield
        except LlmUnavailable as error:
            outage = str(error)
            raise
        finally:
            if outage is None:
                self.reset()
            else:
                self._open(outage, longer=is_trial)

    def _open(self, outage: str, *, longer: bool) -> None:
        with self._lock:
            if longer:
                self._pause = min(2 * self._pause, _LONGEST_PAUSE * self._first_pause)
            self._outage, self._retry_at = outage, time.monotonic() + self._pause


class LlmClient:
    """Safe to share between threads. It remembers what the server refused, and does not send that again."""

    def __init__(self, settings: LlmSettings) -> None:
        self.settings = settings
        self.tokens_spent = 0
        self.breaker = CircuitBreaker(settings.pause)
        self._lock = threading.Lock()
        self._dialect = Dialect.first_guess(settings)
        self._context_tokens = settings.context_tokens
        self._endpoint: Endpoint | None = None

    @property
    def reply_tokens(self) -> int:
        return min(self.settings.reply_tokens, self._context_tokens // 3)

    @property
    def prompt_tokens(self) -> int:
        """The room for a prompt."""
        return self._context_tokens - self.reply_tokens

    def complete(self, prompt: Prompt, spent: TokenUsage) -> str:
        """The reply's text. What it cost is added to `spent`, also when this raises."""
        with self.breaker.attempt():
            return self._complete(prompt, spent)

    def _complete(self, prompt: Prompt, spent: TokenUsage) -> str:
        from failgraph.llm.endpoint import TimedOut

        endpoint = self._connected()
        estimate = estimate_tokens(prompt.instructions, prompt.material)
        self._reserve(estimate)
        spent.calls += 1
        read = written = 0
        try:
            completion = self._negotiate(endpoint, prompt)
            usage = completion.usage
            read = (usage and usage.prompt_tokens) or estimate
            written = (usage and usage.completion_tokens) or estimate_tokens(completion.text)
        except TimedOut:
            read = estimate
            raise
        except ContextExceeded:
            spent.calls -= 1  # the model never saw it, and a shorter prompt takes its place
            raise
        finally:
            spent.prompt_tokens += read
            spent.completion_tokens += written
            with self._lock:
                self.tokens_spent += read + written - estimate
        return _text_of(completion)

    def close(self) -> None:
        with self._lock:
            if self._endpoint:
                self._endpoint.close()
                self._endpoint = None

    def _connected(self) -> "Endpoint":
        from failgraph.llm.endpoint import Endpoint

        if not self.settings.model:
            raise LlmError("no LLM is set; set FAILGRAPH_LLM_MODEL")
        with self._lock:
            if self._endpoint is None:
                self._endpoint = Endpoint(self.settings)
                if self.settings.inherited:
                    logger.warning("redacted runs go to the LLM %s", self.settings.describe())
            return self._endpoint

    def _reserve(self, tokens: int) -> None:
        """Count a prompt before it is sent, so that threads cannot pass the budget together."""
        budget = self.settings.budget
        with self._lock:
            if budget is not None and self.tokens_spent + tokens > budget:
                raise BudgetExceeded(f"the budget of {budget:,} tokens is used up; see FAILGRAPH_LLM_BUDGET")
            self.tokens_spent += tokens

    def _negotiate(self, endpoint: "Endpoint", prompt: Prompt) -> "Completion":
        from failgraph.llm.endpoint import Refused

        dialect = known = self._dialect
        while True:
            try:
                completion = endpoint.complete(dialect.parameters(prompt, self.reply_tokens))
            except Refused as refusal:
                if is_about_context(refusal.complaint):
                    stated = stated_context(refusal.complaint) or self._context_tokens
                    self._context_tokens = min(self._context_tokens, stated)
                    raise ContextExceeded(
                        "the prompt does not fit in the model's context; see FAILGRAPH_LLM_CONTEXT_TOKENS"
                    ) from None
                simpler = dialect.without(refusal.complaint)
                if simpler is None:
                    raise LlmError(str(refusal)) from None
                dialect = simpler
            else:
                # Only a change that helped is kept, since a complaint may merely echo the prompt.
                if dialect != known:
                    self._dialect = dialect
                return completion


def _text_of(completion: "Completion") -> str:
    choice = completion.choices[0]
    if choice.message.refusal or choice.finish_reason == "content_filter":
        raise RejectedReply("the LLM, or its content filter, declined to answer")
    if choice.finish_reason == "length" and not completion.text.strip():
        raise RejectedReply("the LLM used up its reply on reasoning; raise FAILGRAPH_LLM_REPLY_TOKENS")
    # Half a surrogate pair could not be stored.
    return completion.text.encode(errors="replace").decode()
