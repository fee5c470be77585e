"""One request to an OpenAI-compatible server. The SDK retries it, and honours `Retry-After`."""

import json
import os
from typing import Any

import openai
from pydantic import BaseModel, Field

from failgraph.llm.errors import LlmError, LlmUnavailable
from failgraph.llm.settings import LlmSettings

_ADVICE = {
    401: "check FAILGRAPH_LLM_API_KEY",
    402: "the account has no credit left",
    403: "check FAILGRAPH_LLM_API_KEY and its access to the model",
    404: "check FAILGRAPH_LLM_MODEL, and FAILGRAPH_LLM_BASE_URL, which usually ends in /v1",
    413: "lower FAILGRAPH_LLM_CONTEXT_TOKENS",
    429: "the rate limit or the quota is used up",
}
# llama.cpp answers 500 when it cannot use a schema or a role.
_MAY_NAME_A_PARAMETER = {400, 422, 500, 501}
_PASSING = {408, 429, 502, 503, 504, 529}


class Refused(LlmError):
    """The server did not take the request as it was written."""

    def __init__(self, message: str, complaint: str) -> None:
        super().__init__(message)
        self.complaint = complaint
        """The server's words. They may echo the prompt or the key, so they are never shown."""


class TimedOut(LlmUnavailable):
    """The server may have read, and billed, the prompt."""


class _Part(BaseModel):
    text: str = ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    tool_calls: list[dict[str, Any]] | None = None


class _Choice(BaseModel):
    message: _Message = _Message()
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None

    @property
    def text(self) -> str:
        content = self.choices[0].message.content or ""
        return content if isinstance(content, str) else "".join(part.text for part in content)


class Endpoint:
    def __init__(self, settings: LlmSettings) -> None:
        self._settings = settings
        # OPENAI_API_KEY is for OpenAI alone, so it never goes to another base URL.
        variable = "AZURE_OPENAI_API_KEY" if settings.api_version else "OPENAI_API_KEY"
        inherited = os.environ.get(variable, "") if settings.api_version or not settings.base_url else ""
        key = settings.api_key.get_secret_value() if settings.api_key else inherited.strip()
        if not key and not settings.base_url:
            raise LlmError(
                "set FAILGRAPH_LLM_API_KEY for OpenAI, or FAILGRAPH_LLM_BASE_URL for another server"
            )
        common: dict[str, Any] = {
            "api_key": key or "none",
            "timeout": openai.Timeout(settings.timeout, connect=min(settings.timeout, 10)),
            "max_retries": settings.retries,
        }
        self._sdk: openai.OpenAI
        if settings.api_version and settings.base_url:
            resource = settings.base_url.partition("/openai/")[0].removesuffix("/openai")
            self._sdk = openai.AzureOpenAI(
                azure_endpoint=resource, api_version=settings.api_version, **common
            )
        else:
            self._sdk = openai.OpenAI(base_url=settings.url, **common)
        if settings.base_url:  # the SDK takes these from OpenAI's variables, whichever server it talks to
            self._sdk.organization = self._sdk.project = None

    def complete(self, parameters: dict[str, Any]) -> Completion:
        create = self._sdk.chat.completions.with_raw_response.create
        try:
            response = create(model=self._settings.model or "", **parameters)
            return Completion.model_validate(json.loads(response.content))
        except openai.APITimeoutError:
            raise TimedOut(
                f"the LLM did not answer within {self._settings.timeout:g} s; see FAILGRAPH_LLM_TIMEOUT"
            ) from None
        except openai.APIStatusError as error:
            raise _status_error(error.status_code, error.response.text.lower()) from None
        except openai.OpenAIError:
            raise LlmUnavailable("the LLM server cannot be reached; check FAILGRAPH_LLM_BASE_URL") from None
        except ValueError:
            raise LlmError(
                "the server's answer is not a chat completion; check FAILGRAPH_LLM_BASE_URL"
            ) from None

    def close(self) -> None:
        self._sdk.close()


def _status_error(status: int, complaint: str) -> LlmError:
    message = f"the LLM server answered HTTP {status}"
    if "content_filter" in complaint:
        return LlmError(f"{message}; its content filter blocked the prompt")
    if status in _MAY_NAME_A_PARAMETER:
        return Refused(f"{message}; its own log has the reason", complaint)
    kind = LlmUnavailable if status in _PASSING else LlmError
    return kind(f"{message}; {_ADVICE[status]}" if status in _ADVICE else message)
