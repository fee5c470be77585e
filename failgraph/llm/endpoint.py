"""One request to an OpenAI-compatible server. The SDK retries it, and honours `Retry-After`."""

import asyncio
import os
import re
from concurrent.futures import CancelledError
from contextlib import ExitStack
from typing import Any
from urllib.parse import urlsplit

import openai
from anyio.from_thread import start_blocking_portal
from openai.types.chat import ChatCompletion

from failgraph.integrations.connection import is_this_machine
from failgraph.llm.errors import LlmError, LlmUnavailable, Refused, TimedOut
from failgraph.llm.settings import LlmSettings

_ADVICE = {
    401: "check FAILGRAPH_LLM_API_KEY",
    402: "the account has no credit left",
    403: "check FAILGRAPH_LLM_API_KEY and its access to the model",
    404: "check FAILGRAPH_LLM_MODEL, and FAILGRAPH_LLM_BASE_URL, which usually ends in /v1",
    429: "the rate limit or the quota is used up",
}
# Gemini, Anthropic and some gateways answer these with 400, though no other question would fare better.
_ABOUT_ACCOUNT = re.compile(
    r"api.key.(?:not valid|invalid|expired)|(?:a valid|incorrect) api key|credit balance|api usage limits"
    r"|location is not supported|invalid model|not a valid model|model.not.found"
)
_NO_COMPLETION = "the server's answer is not a chat completion; check FAILGRAPH_LLM_BASE_URL"


class Endpoint:
    """Requests run on an event loop, where a deadline can also end an answer that trickles in."""

    def __init__(self, settings: LlmSettings) -> None:
        self._settings, self._sdk = settings, _sdk_for(settings)
        self._open = ExitStack()
        self._loop = self._open.enter_context(start_blocking_portal())

    def complete(self, parameters: dict[str, Any]) -> ChatCompletion:
        try:
            completion = self._loop.call(self._request, parameters)
        except TimeoutError:
            raise TimedOut(
                f"the LLM did not answer within {self._settings.timeout:g} s; see FAILGRAPH_LLM_TIMEOUT"
            ) from None
        except openai.APIStatusError as error:
            raise _status_error(error.status_code, error.response.text.lower()) from None
        except (openai.OpenAIError, CancelledError, RuntimeError):  # the last two: it is being closed
            raise LlmUnavailable("the LLM server cannot be reached; check FAILGRAPH_LLM_BASE_URL") from None
        except ValueError:
            raise LlmUnavailable(_NO_COMPLETION) from None
        match completion:  # the SDK passes on whatever came with HTTP 200
            case ChatCompletion(choices=[first, *_]) if hasattr(getattr(first, "message", None), "content"):
                return completion
        raise LlmUnavailable(_NO_COMPLETION)

    def close(self) -> None:
        self._loop.call(self._sdk.close)
        self._loop.call(self._loop.stop, True)
        self._open.close()

    async def _request(self, parameters: dict[str, Any]) -> object:
        async with asyncio.timeout(self._settings.timeout):
            return await self._sdk.chat.completions.create(model=self._settings.model or "", **parameters)


def _sdk_for(settings: LlmSettings) -> openai.AsyncOpenAI:
    # OPENAI_API_KEY is for OpenAI alone, so it never goes to another base URL.
    variable = "AZURE_OPENAI_API_KEY" if settings.api_version else "OPENAI_API_KEY"
    inherited = os.environ.get(variable, "") if settings.api_version or not settings.base_url else ""
    key = settings.api_key.get_secret_value() if settings.api_key else inherited.strip()
    if not key and not settings.base_url:
        raise LlmUnavailable(
            "set FAILGRAPH_LLM_API_KEY for OpenAI, or FAILGRAPH_LLM_BASE_URL for another server"
        )
    is_local = is_this_machine(urlsplit(settings.url).hostname or "")
    common: dict[str, Any] = {
        "api_key": key or "none",
        "timeout": openai.Timeout(None, connect=10),
        "max_retries": settings.retries,
        "http_client": openai.DefaultAsyncHttpxClient(trust_env=not is_local),
    }
    sdk: openai.AsyncOpenAI
    if settings.api_version and settings.base_url:
        resource = settings.base_url.partition("/openai/")[0].removesuffix("/openai")
        sdk = openai.AsyncAzureOpenAI(azure_endpoint=resource, api_version=settings.api_version, **common)
    else:
        sdk = openai.AsyncOpenAI(base_url=settings.url, **common)
    if settings.base_url:  # the SDK fills these from OpenAI's variables, whichever server it talks to
        sdk.organization = sdk.project = None
        sdk._custom_headers = {}
    return sdk


def _status_error(status: int, complaint: str) -> LlmError:
    message = f"the LLM server answered HTTP {status}"
    if "content_filter" in complaint:
        return LlmError(f"{message}; its content filter blocked the prompt")
    if status == 413:
        return LlmError(f"{message}; lower FAILGRAPH_LLM_CONTEXT_TOKENS")
    if status == 400 and _ABOUT_ACCOUNT.search(complaint):
        return LlmUnavailable(f"{message}; check FAILGRAPH_LLM_API_KEY, its credit, and FAILGRAPH_LLM_MODEL")
    if status in (400, 422):
        return Refused(f"{message}; its own log has the reason", complaint)
    return LlmUnavailable(f"{message}; {_ADVICE[status]}" if status in _ADVICE else message)
